"""The forest plot of the target's shared parameters."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from mlstan.records.selection import LearnerEstimate, SelectionRecord
from mlstan.reporting.plots.figure import (
    LearnerStatus,
    Plot,
    classify_learners,
    compute_panel_height,
    create_plot,
    draw_interval,
    draw_legend,
    label_rows,
    shorten_label,
)

_FIT_LABELS = frozendict(robust="robust", selected="selected set, tied")
_MAX_PANELS = 12
_MAX_PANEL_COLUMNS = 4
_LEGEND_INCHES = 0.3
# A taller panel repeats its tick labels at the top.
_MAX_SHORT_PANEL_ROWS = 40


def plot_forest(selection: SelectionRecord, estimates: Sequence[LearnerEstimate]) -> Plot:
    """Plot `estimates`, with a panel for each parameter and a row for each learner."""
    learners = [estimate.learner for estimate in estimates if estimate.learner is not None]
    statuses = classify_learners(selection, learners)
    parameters = list(dict.fromkeys(estimate.parameter for estimate in estimates))
    panel_count = min(len(parameters), _MAX_PANELS)
    row_count = max(math.ceil(panel_count / _MAX_PANEL_COLUMNS), 1)
    column_count = max(math.ceil(panel_count / row_count), 1)
    width = min(4 + 2.4 * column_count, 10.5)
    panel_height = (
        compute_panel_height(len(statuses) + len(_list_borrowing_fits(estimates))) - _LEGEND_INCHES
    )
    with create_plot(width, row_count * panel_height + _LEGEND_INCHES) as plot:
        panels = plot.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
        for axes, parameter in zip(panels[:panel_count], parameters, strict=False):
            _draw_panel(axes, parameter, estimates, statuses)
        for axes in panels[panel_count:]:
            axes.set_axis_off()
        has_unreliable = not all(estimate.reliable for estimate in estimates)
        draw_legend(plot, set(statuses.values()), has_unreliable=has_unreliable)
        if panel_count < len(parameters) or not parameters:
            plot.supxlabel(f"{panel_count} of {len(parameters)} shared parameters", fontsize=9)
    return plot


def _list_borrowing_fits(estimates: Sequence[LearnerEstimate]) -> list[str]:
    return [fit for fit in _FIT_LABELS if any(estimate.fit == fit for estimate in estimates)]


def _draw_panel(
    axes: Axes,
    parameter: str,
    estimates: Sequence[LearnerEstimate],
    statuses: Mapping[str, LearnerStatus],
) -> None:
    """Draw the `estimates` of `parameter`. The reported posterior is the first row, and a band."""
    fits = _list_borrowing_fits(estimates)
    row_indices = {name: index for index, name in enumerate(statuses, len(fits))}
    for estimate in estimates:
        if estimate.parameter != parameter:
            continue
        interval = (estimate.low, estimate.mean, estimate.high)
        if (name := estimate.learner) is None:
            if estimate.fit == fits[0]:
                colour = LearnerStatus.SELECTED.colour
                axes.axvspan(estimate.low, estimate.high, color=colour, alpha=0.15, linewidth=0)
            draw_interval(axes, fits.index(estimate.fit), interval, None, estimate.reliable)
        else:
            draw_interval(axes, row_indices[name], interval, statuses[name], estimate.reliable)
    axes.axhline(len(fits) - 0.5, color=LearnerStatus.NOT_CONSIDERED.colour, linewidth=0.8)
    labels = [*map(_FIT_LABELS.__getitem__, fits), *(f"{shorten_label(x)} alone" for x in statuses)]
    axes.set_title(shorten_label(parameter, 30))
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(labeltop=len(labels) > _MAX_SHORT_PANEL_ROWS)
    label_rows(axes, labels)
