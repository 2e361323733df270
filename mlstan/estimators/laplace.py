"""The Laplace approximation: the sum of the integrals of Gaussians fitted at the modes."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mlstan.estimators.estimate import Diagnostics, Estimate
from mlstan.estimators.improper import check_posterior_is_proper
from mlstan.estimators.mode_search import (
    create_axis_points,
    find_modes_from_starts,
    search_other_modes,
    search_suggested_points,
    select_distant_points,
)
from mlstan.estimators.modes import LARGE_DIMENSION, Mode, find_mode
from mlstan.estimators.protocols import Density
from mlstan.exceptions import ComputationError
from mlstan.utils.types import FloatArray

# Intervals that are tried in order for random initial points. The first is Stan's default.
_START_INTERVALS = ((-2, 2), (-0.1, 0.1), (0, 2), (-10, 10), (0, 100), (-1000, 1000))
_POINTS_PER_INTERVAL = 100
_RESTART_COUNT = 4
# The shape check compares the log density with the Gaussian's. In the evidence benchmark, every
# model with a mean absolute deviation below this limit has a Laplace error below 1.
_MAX_MEAN_DEVIATION = 1.8
# The cap prevents a single point with negligible density from dominating the mean.
_DEVIATION_CAP = 10
_SHAPE_CHECK_PAIR_COUNT = 32


class UndefinedDensityError(ComputationError):
    """The density is zero or undefined at every point that was evaluated."""


def run_laplace(
    model: Density,
    *,
    seed: int,
    start: FloatArray | None = None,
    thorough: bool = True,
    suggested_points: FloatArray | None = None,
    data_values: FloatArray | None = None,
) -> Estimate:
    """Approximate the log evidence by Laplace's method.

    Parameters
    ----------
    model
        The unnormalised posterior.
    seed
        The seed for random initial points and for the shape check.
    start
        The initial point of the optimisation. The default is the origin.
    thorough
        Whether to check that the posterior is proper and close to Gaussian.
    suggested_points
        Points near which there may be other modes, one per row.
    data_values
        Values that any coordinate may have at another mode, from `select_data_values`.

    Returns
    -------
    Estimate
        The approximation, with `reliable=False` if a check failed.

    Raises
    ------
    ImproperPosteriorError
        If `thorough` is true and the density does not decay in some direction.
    ComputationError
        If no point with a finite log density is found. It is the model's error, if it raises one.
    """
    if model.dimension == 0:
        return _evaluate_constant_model(model)
    rng = np.random.default_rng(seed)
    modes = _find_modes(model, start, rng)
    if data_values is not None:
        modes = search_suggested_points(model, modes, create_axis_points(modes[0], data_values))
    if suggested_points is not None:
        modes = search_suggested_points(model, modes, suggested_points)
    return _check_modes(model, modes, thorough, rng)


def extend_laplace(
    model: Density, modes: tuple[Mode, ...], points: FloatArray, *, seed: int, thorough: bool
) -> Estimate | None:
    """Search for modes near `points` that are not in `modes`.

    Return the result of `run_laplace` for all the modes, or None if no further one has mass.
    """
    all_modes = search_suggested_points(model, modes, points)
    if not has_further_mode(modes, all_modes):
        return None
    return _check_modes(model, all_modes, thorough, np.random.default_rng(seed))


def has_further_mode(known_modes: Sequence[Mode], modes: Sequence[Mode]) -> bool:
    """Return whether one of `modes` is smooth and lies outside the bulk of all `known_modes`."""
    points = np.array([mode.point for mode in modes if mode.converged])
    return bool(len(points) and len(select_distant_points(known_modes, points)))


def _check_modes(
    model: Density, modes: tuple[Mode, ...], thorough: bool, rng: np.random.Generator
) -> Estimate:
    warnings = list_mode_warnings(modes)
    if thorough:
        check_posterior_is_proper(model, modes[0])
        warnings = warnings or _list_shape_warnings(model, modes[0], rng)
    return create_laplace_estimate(modes, warnings)


def create_laplace_estimate(modes: tuple[Mode, ...], warnings: tuple[str, ...]) -> Estimate:
    """Return the sum of the masses of `modes`, which is reliable if there are no `warnings`."""
    main_mode = modes[0]
    log_masses = [mode.log_mass for mode in modes if mode.converged] or [main_mode.log_mass]
    return Estimate(
        log_evidence=float(np.logaddexp.reduce(log_masses)),
        error=None,
        method="laplace",
        reliable=not warnings,
        warnings=warnings,
        diagnostics=Diagnostics(),
        mode=main_mode.point,
        mean=main_mode.point,
        covariance=main_mode.covariance,
        modes=modes,
    )


def list_mode_warnings(modes: Sequence[Mode]) -> tuple[str, ...]:
    """Return a warning if `modes` invalidate an estimate that assumes one smooth mode."""
    if not all(mode.converged for mode in modes):
        return (
            "The posterior has no smooth mode. Typical causes are a funnel, a flat ridge and a "
            "maximum on a boundary. Use bridge sampling.",
        )
    if len(modes) > 1:
        return (f"The posterior has at least {len(modes)} modes. Use bridge sampling.",)
    return ()


def _evaluate_constant_model(model: Density) -> Estimate:
    """Return the exact evidence of a model without parameters, which is its density."""
    empty_point = np.zeros(0)
    log_density, _ = model.gradient(empty_point)
    if not np.isfinite(log_density):
        raise UndefinedDensityError(
            f"The log density is {log_density}. Check the data against the model."
        )
    return Estimate(
        log_evidence=log_density,
        error=None,
        method="laplace",
        reliable=True,
        warnings=(),
        diagnostics=Diagnostics(),
        mode=empty_point,
        mean=empty_point,
        covariance=np.zeros((0, 0)),
    )


def _find_modes(
    model: Density, start: FloatArray | None, rng: np.random.Generator
) -> tuple[Mode, ...]:
    """Optimise from `start`, and search further unless the density was concave on the path."""
    start = np.zeros(model.dimension) if start is None else np.array(start, dtype=float)
    modes: tuple[Mode, ...] = ()
    with suppress(ComputationError):
        modes = (find_mode(model, start),)
    if not (modes and modes[0].converged):
        restart_count = 1 if model.dimension > LARGE_DIMENSION else _RESTART_COUNT
        starts = _draw_feasible_points(model, restart_count, rng)
        modes = find_modes_from_starts(model, modes, starts)
        if not modes:
            return (_create_placeholder_mode(model, starts[0]),)
    elif modes[0].has_concave_path:
        return modes
    return search_other_modes(model, modes, rng) if modes[0].converged else modes


def _draw_feasible_points(model: Density, max_count: int, rng: np.random.Generator) -> FloatArray:
    """Draw between 1 and `max_count` random points with a finite log density."""
    for lower, upper in _START_INTERVALS:
        points = rng.uniform(lower, upper, (_POINTS_PER_INTERVAL, model.dimension))
        feasible_points = points[np.isfinite(model.log_density(points))]
        if len(feasible_points):
            return feasible_points[:max_count]
    # Unlike log_density, gradient raises the model's error, which names the cause.
    log_density, _ = model.gradient(np.zeros(model.dimension))
    raise UndefinedDensityError(
        f"The log density is {log_density} at every initial point. Check the data against the "
        "model, and that each parameter's declared bounds match its prior's support."
    )


def _create_placeholder_mode(model: Density, point: FloatArray) -> Mode:
    """Return an unconverged mode from which sampling can start if no Hessian is available."""
    return Mode(
        point=point,
        log_density=float(model.log_density(point[None])[0]),
        axes=np.eye(model.dimension),
        log_determinant=0.0,
        converged=False,
        has_concave_path=False,
    )


def _list_shape_warnings(model: Density, mode: Mode, rng: np.random.Generator) -> tuple[str, ...]:
    """Return a warning if the density deviates from the Gaussian of `mode` at antithetic draws."""
    steps = rng.standard_normal((_SHAPE_CHECK_PAIR_COUNT, model.dimension))
    steps = np.vstack([steps, -steps])
    gaussian_log_densities = mode.log_density - (steps**2).sum(axis=1) / 2
    log_densities = model.log_density(mode.point + steps @ mode.axes.T)
    deviations = np.abs(log_densities - gaussian_log_densities)
    if np.minimum(deviations, _DEVIATION_CAP).mean() < _MAX_MEAN_DEVIATION:
        return ()
    return ("The posterior is far from Gaussian around its mode. Use bridge sampling.",)
