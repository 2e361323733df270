"""Search for all the modes of a density, by Newton's method from many initial points."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from mlstan.estimators.modes import Mode, find_mode, probe_log_density
from mlstan.estimators.protocols import Density
from mlstan.exceptions import ComputationError
from mlstan.utils.types import FloatArray

# A mode with a smaller mass, relative to the largest, changes the log evidence by less than this.
_MIN_RELATIVE_MASS = 0.005
# A larger fourth difference of the log density over very short steps is rounding error.
_MAX_FOURTH_DIFFERENCE = 0.01
_STARTS_PER_STRATEGY = 8
_POINTS_PER_PATH = 7
# Smaller first and second differences of the log density along a path are ignored.
_PATH_TOLERANCE = 1e-3
# The maximum number of optimisations, with and without a path on which the density decreases.
_MAX_RUNS_WITH_DECREASE = 16
_MAX_RUNS_WITHOUT_DECREASE = 6
# An optimisation costs about 30 gradients per coordinate, so runs times dimension is limited.
# In a larger model, only the dispersed NUTS chains can detect other modes.
_MAX_OPTIMIZED_COORDINATES = 150
# The bulk of a Gaussian extends this many standard deviations beyond the typical distance.
_BULK_MARGIN = 3
_MAX_SUGGESTED_PATHS = 8
_MAX_AXIS_POINTS = 300
# No chain starts in the basin of a mode with less than this relative mass.
_MIN_START_RELATIVE_MASS = 1e-4


def find_modes_from_starts(
    model: Density, known_modes: Iterable[Mode], starts: FloatArray
) -> tuple[Mode, ...]:
    """Optimise from each row of `starts`, and merge the results with `known_modes`.

    Returns
    -------
    tuple of Mode
        The distinct converged modes with non-negligible mass, in descending order of mass. One
        unconverged result follows them if its log density exceeds all of theirs by more than 1.
    """
    optima = list(known_modes)
    for start in starts:
        with suppress(ComputationError):
            optima.append(find_mode(model, start, optima[0] if optima else None))
    optima = [
        mode for mode in optima if not is_rounding_error(model, mode.point, mode.log_density)
    ] or optima
    converged_modes = [mode for mode in optima if mode.converged]
    max_log_density = max((mode.log_density for mode in converged_modes), default=-math.inf)
    higher_points = [
        mode for mode in optima if not mode.converged and mode.log_density > max_log_density + 1
    ]
    return (*_select_distinct_modes(converged_modes), *higher_points[:1])


def search_other_modes(
    model: Density, modes: Sequence[Mode], rng: np.random.Generator
) -> tuple[Mode, ...]:
    """Return `modes` and any further modes, as `find_modes_from_starts` does.

    The log density is evaluated on straight paths from dispersed points to the first mode.
    An optimisation starts only on a path along which it is not concave.
    """
    valley_starts, convex_starts = _scan_paths(
        model, modes[0], _draw_dispersed_points(modes[0], rng)
    )
    run_count = min(
        _MAX_RUNS_WITH_DECREASE if len(valley_starts) else _MAX_RUNS_WITHOUT_DECREASE,
        _MAX_OPTIMIZED_COORDINATES // model.dimension,
    )
    starts = np.vstack([valley_starts, convex_starts])
    return find_modes_from_starts(model, modes, starts[:run_count])


def search_suggested_points(
    model: Density, modes: Sequence[Mode], points: FloatArray
) -> tuple[Mode, ...]:
    """Return `modes` and any further modes near the rows of `points`.

    A log-concave density decreases at least about linearly with the distance from its mode. Only a
    point above that line is examined further, so such a density costs one evaluation per point.
    """
    main_mode = modes[0]
    if not (main_mode.converged and len(points)):
        return tuple(modes)
    points = select_distant_points(modes, points)
    decreases = main_mode.log_density - probe_log_density(model, points)
    is_high = decreases < np.sqrt(main_mode.compute_squared_distances(points))
    endpoints = points[is_high][decreases[is_high].argsort()[:_MAX_SUGGESTED_PATHS]]
    if not len(endpoints):
        return tuple(modes)
    starts, _ = _scan_paths(model, main_mode, endpoints)
    run_count = max(_MAX_OPTIMIZED_COORDINATES // model.dimension, 1)
    return find_modes_from_starts(model, modes, starts[:run_count]) if len(starts) else tuple(modes)


def select_distant_points(modes: Iterable[Mode], points: FloatArray) -> FloatArray:
    """Return the rows of `points` that lie outside the bulk of the Gaussian of every mode."""
    min_distance = math.sqrt(points.shape[1]) + _BULK_MARGIN
    for mode in modes:
        if mode.converged:
            points = points[mode.compute_squared_distances(points) > min_distance**2]
    return points


def leads_to_negligible_mode(model: Density, main_mode: Mode, start: FloatArray) -> bool:
    """Return whether a chain from `start` could be trapped in a mode with almost no mass."""
    if main_mode.converged and model.dimension <= _MAX_OPTIMIZED_COORDINATES:
        with suppress(ComputationError):
            mode = find_mode(model, start, main_mode)
            log_relative_mass = mode.log_mass - main_mode.log_mass
            return mode.converged and log_relative_mass < math.log(_MIN_START_RELATIVE_MASS)
    return False


def create_axis_points(mode: Mode, values: FloatArray) -> FloatArray:
    """Return copies of the point of `mode`, each with one coordinate set to one of `values`."""
    coordinate_count = min(len(mode.point), _MAX_AXIS_POINTS // max(len(values), 1))
    points = np.tile(mode.point, (coordinate_count, len(values), 1))
    coordinates = np.arange(coordinate_count)
    points[coordinates, :, coordinates] = values
    return points.reshape(-1, len(mode.point))


def _scan_paths(model: Density, mode: Mode, endpoints: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return initial points from the straight paths that lead from `endpoints` to `mode`.

    Returns
    -------
    tuple of FloatArray
        The point before the first decrease of the density, for each path that has one. And the
        endpoints of the other paths along which the log density is not concave.
    """
    fractions = np.linspace(0, 1, _POINTS_PER_PATH)[:, None]
    paths = endpoints[:, None] + fractions * (mode.point - endpoints[:, None])
    log_densities = probe_log_density(model, paths.reshape(-1, model.dimension))
    log_densities = log_densities.reshape(len(paths), -1)
    with np.errstate(invalid="ignore"):
        differences = np.diff(log_densities, axis=1)
        is_decreasing = differences < -_PATH_TOLERANCE
        convexity_tolerance = _PATH_TOLERANCE + 1e-9 * np.abs(log_densities[:, :-2])
        has_convex_part = (np.diff(differences, axis=1) > convexity_tolerance).any(axis=1)
    has_decrease = is_decreasing.any(axis=1)
    starts = paths[np.arange(len(paths)), is_decreasing.argmax(axis=1)]
    return starts[has_decrease], starts[has_convex_part & ~has_decrease]


def _select_distinct_modes(modes: Iterable[Mode]) -> list[Mode]:
    """Sort `modes` by descending mass, and drop duplicates and those with negligible mass."""
    distinct_modes: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: -mode.log_mass):
        point = mode.point[None]
        if all(other.compute_squared_distances(point)[0] > 1 for other in distinct_modes):
            distinct_modes.append(mode)
    return [
        mode
        for mode in distinct_modes
        if mode.log_mass > distinct_modes[0].log_mass + math.log(_MIN_RELATIVE_MASS)
    ]


def is_rounding_error(model: Density, point: FloatArray, log_density: float) -> bool:
    """Return whether the `log_density` at `point` is an artefact of floating-point arithmetic.

    Next to a true mode, even the cusp of a funnel, fourth differences over short steps vanish.
    """
    directions = np.cos(np.outer(np.arange(1, 5), np.arange(1, model.dimension + 1)))
    step_lengths = 1e-7 * np.arange(100, 105)
    steps = step_lengths[:, None, None] * directions * (1 + np.abs(point))
    points = (point + steps).reshape(-1, model.dimension)
    log_densities = probe_log_density(model, points).reshape(len(step_lengths), -1)
    decreases = log_density - log_densities[:, np.isfinite(log_densities).all(axis=0)]
    tolerance = _MAX_FOURTH_DIFFERENCE + 1e-6 * np.abs(decreases[0])
    return bool((np.abs(np.diff(decreases, 4, axis=0)) > tolerance).any())


def _draw_dispersed_points(mode: Mode, rng: np.random.Generator) -> FloatArray:
    """Draw points on many scales, including sign changes and permutations of `mode`.

    Those transformations map the modes of a symmetric model, such as a mixture, to each other.
    """
    dimension = len(mode.point)
    shape = (_STARTS_PER_STRATEGY, dimension)
    repeated_mode = np.tile(mode.point, (_STARTS_PER_STRATEGY, 1))
    swapped_points = repeated_mode.copy()
    swap_indices = rng.permutation(max(shape)) % dimension
    for point, index in zip(swapped_points, swap_indices, strict=False):
        point[[index - 1, index]] = point[[index, index - 1]]
    scales = np.geomspace(5, 300, _STARTS_PER_STRATEGY)[:, None]
    points_by_strategy = [
        swapped_points,
        rng.uniform(-2, 2, shape),
        mode.point * rng.choice([-1, 1], shape),
        rng.permuted(repeated_mode, axis=1),
        mode.point + scales * rng.standard_normal(shape) @ mode.axes.T,
    ]
    # Interleave the strategies, because only the first few points may be optimised.
    return np.vstack([-mode.point, *np.stack(points_by_strategy, axis=1)])
