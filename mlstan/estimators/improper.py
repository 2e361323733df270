"""Detect a posterior whose integral is infinite."""

from contextlib import suppress

import numpy as np

from mlstan.estimators.modes import Mode, probe_log_density
from mlstan.estimators.protocols import Density
from mlstan.exceptions import ComputationError, InputError
from mlstan.utils.types import FloatArray

# A direction is accepted as integrable once the log density is this far below that of the mode.
_MIN_DECREASE = 40.0
_DISTANCES = (10, 100, 1e3, 1e4, 1e6, 1e8, 1e10)
# Two coordinate values for which exp() is finite, and one for which it overflows (above 709).
_OVERFLOW_PROBES = (600, 700, 750)
# A component of a direction, or an axis of a mode, is negligible below this relative size.
_MIN_RELATIVE_SIZE = 1e-3
_RELATIVE_TUBE_RADIUS = 1e-5
_LOG_DENSITY_TOLERANCE = 1e-4


class ImproperPosteriorError(InputError):
    """The density does not decay along the unconstrained `coordinates` (zero-based indices)."""

    def __init__(self, coordinates: tuple[int, ...]) -> None:
        super().__init__(coordinates)
        self.coordinates = coordinates

    def __str__(self) -> str:
        return (
            "The posterior is improper, so the evidence is undefined: the density does not decay "
            f"along the unconstrained coordinates {list(self.coordinates)}. Give those "
            "parameters proper priors."
        )


def check_posterior_is_proper(model: Density, mode: Mode) -> None:
    """Raise ImproperPosteriorError if a straight tube of infinite mass extends from `mode`.

    The test uses a tube because a line is not enough: the density increases without bound along
    the neck of a funnel, which nevertheless has finite mass.
    """
    directions = _list_directions(mode)
    for distance in _DISTANCES[:2]:
        log_densities = probe_log_density(model, mode.point + distance * directions)
        directions = directions[log_densities > mode.log_density - _MIN_DECREASE]
    improper_directions = [
        direction
        for direction in directions
        if _persists_until_overflow(model, mode, direction)
        or _persists_at_all_distances(model, mode, direction)
    ]
    if not improper_directions:
        return
    is_involved = np.abs(improper_directions) > _MIN_RELATIVE_SIZE
    # Prefer coordinate axes, because an oblique direction may also involve proper coordinates.
    is_axis = is_involved.sum(axis=1) == 1
    if is_axis.any():
        is_involved = is_involved[is_axis]
    raise ImproperPosteriorError(tuple(np.flatnonzero(is_involved.any(axis=0)).tolist()))


def _list_directions(mode: Mode) -> FloatArray:
    """Return the coordinate axes, the two flattest axes of `mode` and its position vector.

    Each is scaled to a largest component of 1, and appears with both signs.
    """
    oblique_directions = np.vstack([mode.axes.T[:2], mode.point])
    oblique_directions = oblique_directions[oblique_directions.any(axis=1)]
    oblique_directions /= np.abs(oblique_directions).max(axis=1, keepdims=True)
    directions = np.vstack([np.eye(len(mode.point)), oblique_directions])
    return np.vstack([directions, -directions])


def _persists_at_all_distances(model: Density, mode: Mode, direction: FloatArray) -> bool:
    """Return whether the density along `direction` is still not decaying at distance 1e10."""
    path = [mode.point]
    for distance in _DISTANCES:
        point, log_density = _project_onto_ridge(model, mode, mode.point + distance * direction)
        if log_density < mode.log_density - _MIN_DECREASE:
            return False
        direction = (point - mode.point) / np.abs(point - mode.point).max()
        path.append(point)
    return _is_nondecreasing(model, mode, path[-2], path[-1])


def _project_onto_ridge(model: Density, mode: Mode, point: FloatArray) -> tuple[FloatArray, float]:
    """Correct `point` for an inexact direction, and return it with its log density.

    The correction is one Newton step along the strongly curved axes of `mode`.
    """
    axis_lengths = np.abs(mode.axes).max(axis=0)
    curved_axes = mode.axes[:, axis_lengths < _MIN_RELATIVE_SIZE * axis_lengths.max()]
    trial_points = [point]
    with suppress(ComputationError), np.errstate(all="ignore"):
        _, gradient = model.gradient(point)
        trial_points.append(point + curved_axes @ (gradient @ curved_axes))
    log_densities = probe_log_density(model, np.array(trial_points))
    return trial_points[log_densities.argmax()], float(log_densities.max())


def _persists_until_overflow(model: Density, mode: Mode, direction: FloatArray) -> bool:
    """Return whether the density along a log-scale coordinate ends only when exp() overflows."""
    if np.count_nonzero(direction) > 1:
        return False
    near_point, far_point, overflow_point = (
        np.where(direction, direction * value, mode.point) for value in _OVERFLOW_PROBES
    )
    before_overflow, after_overflow = probe_log_density(
        model, np.array([far_point, overflow_point])
    )
    return (
        before_overflow > mode.log_density - _MIN_DECREASE
        and after_overflow == -np.inf
        and _is_nondecreasing(model, mode, near_point, far_point)
    )


def _is_nondecreasing(
    model: Density, mode: Mode, near_point: FloatArray, far_point: FloatArray
) -> bool:
    """Return whether the density on a thin tube is as high at `far_point` as at `near_point`."""
    offset = _RELATIVE_TUBE_RADIUS * (1 + np.abs(mode.point)) * np.cos(np.arange(model.dimension))
    near_log_density, far_log_density = probe_log_density(
        model, np.array([near_point + offset, far_point + offset])
    )
    return bool(
        np.isfinite(near_log_density)
        and far_log_density > near_log_density - _LOG_DENSITY_TOLERANCE
    )
