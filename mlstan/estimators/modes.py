"""Find one mode of a density by Newton's method."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mlstan.estimators.protocols import Density
from mlstan.exceptions import ComputationError
from mlstan.utils.types import FloatArray

# Above this dimension a Hessian is expensive, so fewer of them are computed.
LARGE_DIMENSION = 100

# In a Hessian scaled to a unit diagonal, smaller eigenvalues are finite-difference error.
_MIN_EIGENVALUE = 1e-10
# Below this limit, scaling the Hessian cannot overflow.
_MAX_ABSOLUTE_DERIVATIVE = 1e100
_MAX_STEPS = 200
# A step with an indefinite Hessian counts as this many, because the Hessian in the neck of a
# funnel never becomes definite.
_INDEFINITE_STEP_COST = 3
_LARGE_INDEFINITE_STEP_COST = 16
# Thresholds on the Newton decrement. The limit for convergence is looser than the target, because
# numerical noise from a solver in the model can stall the line search just below the maximum.
_TARGET_DECREMENT = 1e-7
_MAX_CONVERGED_DECREMENT = 1e-3
# Above this dimension, a Hessian is reused while each step multiplies the decrement by less than
# the given factor, down to the given target.
_HESSIAN_REUSE_DIMENSION = 15
_MAX_REUSE_DECREMENT_RATIO = 0.7
_REUSE_TARGET_DECREMENT = 1e-8
_MAX_LINE_SEARCH_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Mode:
    """The end point of Newton's method, and the Gaussian with the curvature at that point.

    Attributes
    ----------
    point
        The location.
    log_density
        The log density at `point`.
    axes
        A square root of the Gaussian's covariance. Its columns are in ascending order of curvature.
    log_determinant
        The log of the absolute determinant of `axes`.
    converged
        Whether `point` is a stationary point with a negative definite Hessian.
    has_concave_path
        Whether the Hessian was negative definite at every step.
    """

    point: FloatArray
    log_density: float
    axes: FloatArray
    log_determinant: float
    converged: bool
    has_concave_path: bool

    @property
    def log_mass(self) -> float:
        """The Laplace approximation to the log of the integral around this mode."""
        log_constant = len(self.point) / 2 * math.log(2 * math.pi)
        return self.log_density + self.log_determinant + log_constant

    @property
    def covariance(self) -> FloatArray:
        """The covariance of the Gaussian."""
        return np.asarray(self.axes @ self.axes.T)

    def compute_squared_distances(self, points: FloatArray) -> FloatArray:
        """Return the squared Mahalanobis distance of each row of `points` from the mode."""
        return np.asarray((np.linalg.solve(self.axes, (points - self.point).T) ** 2).sum(axis=0))


def find_mode(model: Density, start: FloatArray, known_mode: Mode | None = None) -> Mode:
    """Maximise the log density by Newton's method with a line search.

    Parameters
    ----------
    model
        The density.
    start
        The initial point.
    known_mode
        A mode that is returned as soon as an iterate is within one standard deviation of it.

    Returns
    -------
    Mode
        The last iterate, whether or not the method converged.

    Raises
    ------
    ComputationError
        If the Hessian is undefined at `start`.
    """
    is_large = model.dimension > LARGE_DIMENSION
    indefinite_step_cost = _LARGE_INDEFINITE_STEP_COST if is_large else _INDEFINITE_STEP_COST
    point, has_concave_path, remaining_steps = start, True, _MAX_STEPS
    log_density, gradient, hessian = _compute_finite_hessian(model, point)
    while True:
        axes, log_determinant, is_definite = _decompose_hessian(hessian)
        has_concave_path &= is_definite
        whitened_gradient = gradient @ axes
        # The Newton decrement is twice the predicted increase, and is invariant to scaling.
        decrement = float(whitened_gradient @ whitened_gradient)
        if decrement < _TARGET_DECREMENT or remaining_steps <= 0:
            break
        next_point = _search_line(model, point, log_density, axes @ whitened_gradient, decrement)
        if next_point is None:
            break
        if is_definite and model.dimension > _HESSIAN_REUSE_DIMENSION:
            next_point = _step_with_fixed_hessian(model, next_point, axes, decrement)
        if (
            known_mode
            and known_mode.converged
            and known_mode.compute_squared_distances(next_point[None])[0] < 1
        ):
            return known_mode
        try:
            log_density, gradient, hessian = _compute_finite_hessian(model, next_point)
        except ComputationError:
            break
        point = next_point
        remaining_steps -= 1 if is_definite else indefinite_step_cost
    converged = is_definite and decrement < _MAX_CONVERGED_DECREMENT
    return Mode(point, log_density, axes, log_determinant, converged, has_concave_path)


def probe_log_density(model: Density, points: FloatArray) -> FloatArray:
    """Return the log density at `points`, with -inf for each that raises ComputationError.

    Use it for extreme points, at which even a fatal error does not indicate a faulty model.
    """
    try:
        return model.log_density(points)
    except ComputationError:
        if len(points) == 1:
            return np.array([-np.inf])
        return np.concatenate([probe_log_density(model, point[None]) for point in points])


def _compute_finite_hessian(
    model: Density, point: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """Return `model.hessian(point)`, or raise ComputationError if a value is NaN or too large."""
    values = model.hessian(point)
    if not all((np.abs(value) < _MAX_ABSOLUTE_DERIVATIVE).all() for value in values):
        raise ComputationError("The log density or one of its derivatives is not finite.")
    return values


def _decompose_hessian(hessian: FloatArray) -> tuple[FloatArray, float, bool]:
    """Return a Mode's `axes` and `log_determinant`, and whether `hessian` is negative definite.

    The absolute eigenvalues are used, so that a step from a saddle point also ascends.
    """
    root_diagonal = np.sqrt(np.abs(hessian.diagonal()))
    scales = 1 / np.where(root_diagonal > 1e-100, root_diagonal, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(-hessian * scales * scales[:, None])
    axis_lengths = np.maximum(np.abs(eigenvalues), _MIN_EIGENVALUE) ** -0.5
    axes = scales[:, None] * eigenvectors * axis_lengths
    log_determinant = float(np.log(scales * axis_lengths).sum())
    return axes, log_determinant, bool(eigenvalues[0] > _MIN_EIGENVALUE)


def _step_with_fixed_hessian(
    model: Density, point: FloatArray, axes: FloatArray, decrement: float
) -> FloatArray:
    """Take Newton steps with fixed `axes` while they converge, and return the best point.

    Each step costs one gradient, whereas a new Hessian costs two per coordinate.
    """
    best_point, best_log_density = point, -math.inf
    with suppress(ComputationError), np.errstate(all="ignore"):
        while decrement > _REUSE_TARGET_DECREMENT:
            log_density, gradient = model.gradient(point)
            whitened_gradient = gradient @ axes
            next_decrement = float(whitened_gradient @ whitened_gradient)
            is_converging = next_decrement < _MAX_REUSE_DECREMENT_RATIO * decrement
            if not (is_converging and log_density > best_log_density):
                break
            best_point, best_log_density, decrement = point, log_density, next_decrement
            point = point + axes @ whitened_gradient
    return best_point


def _search_line(
    model: Density, point: FloatArray, log_density: float, step: FloatArray, decrement: float
) -> FloatArray | None:
    """Return the best point among multiples of `step`, or None if none exceeds `log_density`."""
    # Far from the mode, a Newton step on an exponential term is much too short.
    multipliers = np.array([1.0] if decrement < 1 else [0.5, 1, 2, 4])
    for _ in range(_MAX_LINE_SEARCH_ROUNDS):
        trial_points = point + multipliers[:, None] * step
        trial_log_densities = probe_log_density(model, trial_points)
        if trial_log_densities.max() > log_density:
            return np.asarray(trial_points[trial_log_densities.argmax()])
        multipliers = multipliers.min() * np.array([1 / 64, 1 / 16, 1 / 4])
    return None
