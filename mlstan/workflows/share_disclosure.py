"""Reject a summary in which a shared parameter rests on a few rows, and so reveals them.

The messages complete "Learner 'A' cannot be summarised:".
"""

from collections.abc import Iterator, Sequence

import numpy as np

from mlstan.learners.base import ResolvedLearner
from mlstan.linkage.plan import Plan
from mlstan.summaries.leverage import find_dominant_rows
from mlstan.utils.messages import format_names
from mlstan.workflows.share_designs import Design, iter_designs
from mlstan.workflows.share_rules import list_element_references

_MIN_ROWS_REMEDY = "If those rows may be disclosed, lower min_rows (--min-rows)."


def iter_disclosure_errors(plan: Plan, learner: ResolvedLearner, min_rows: int) -> Iterator[str]:
    """Yield an error for each way in which a shared element rests on fewer than `min_rows` rows."""
    references = list_element_references(plan, learner.name)
    shared_elements = {(parameter, position) for _, parameter, position in references}
    row_counts: dict[str, int] = {}
    for design in iter_designs(learner, shared_elements):
        for parameter in design.parameters:
            row_counts[parameter] = row_counts.get(parameter, 0) + int(design.trials.sum())
        yield from _iter_leverage_errors(design, min_rows)
        yield from _iter_outcome_errors(design, min_rows)
    for parameter, row_count in row_counts.items():
        if 0 < row_count < min_rows:
            yield f"{_describe_support([parameter], row_count, min_rows)}. {_MIN_ROWS_REMEDY}"


def _describe_support(names: Sequence[str], row_count: int, min_rows: int) -> str:
    return (
        f"the estimate of {format_names(dict.fromkeys(names))} rests on {row_count} row(s), fewer"
        f" than {min_rows}, and could reveal them"
    )


def _iter_leverage_errors(design: Design, min_rows: int) -> Iterator[str]:
    if design.trials.sum() < min_rows:
        return  # Other outcomes may add rows, so the total for each parameter decides.
    # A binomial trial counts as a row. More than `min_rows` copies of one would change nothing.
    copy_counts = np.minimum(design.trials, min_rows)
    row_indices = np.repeat(np.arange(len(copy_counts)), copy_counts)
    scales = np.sqrt(design.trials[row_indices] / copy_counts[row_indices])
    matrix = np.column_stack([column.values for column in design.columns])
    is_shared = np.array([column.is_shared for column in design.columns])
    dominant = find_dominant_rows(matrix[row_indices] * scales[:, None], is_shared, min_rows - 1)
    if dominant is not None:
        names = [design.columns[index].name for index in dominant.columns]
        numbers = format_names(map(str, np.unique(row_indices[dominant.rows]) + 1))
        yield (
            f"{_describe_support(names, len(dominant.rows), min_rows)}. Among the rows in use, see"
            f" {numbers}. Merge a rare level, transform or drop a sparse or extreme covariate, or"
            f" leave those rows out. {_MIN_ROWS_REMEDY}"
        )


def _iter_outcome_errors(design: Design, min_rows: int) -> Iterator[str]:
    """The slopes of a regression with a few events point at the covariates of those rows."""
    outcome, trials = design.outcome, design.trials
    names = [
        column.name
        for column in design.columns
        if column.is_shared and len(np.unique(column.values)) > 1
    ]
    if not names:
        return
    if (trials == 1).all():
        rare_count = len(outcome) - int(np.unique(outcome, return_counts=True)[1].max())
    else:
        rare_count = int(min(outcome.sum(), (trials - outcome).sum()))
    if 0 < rare_count < min_rows:
        yield (
            f"{_describe_support(names, rare_count, min_rows)}: all the other rows have the"
            f" same outcome. Share no coefficient of a covariate. {_MIN_ROWS_REMEDY}"
        )
