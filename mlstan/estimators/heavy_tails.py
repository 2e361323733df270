"""Reparameterise the coordinates whose posterior tails are about as heavy as a Cauchy's.

NUTS visits such tails too rarely, which biases a bridge estimate without failing a diagnostic. With
x = centre + scale * sinh((z - centre) / scale), the tails of z are exponential, so a random walk
explores them quickly and a Student t covers them. Near the centre z equals x, so the mode and the
curvature there remain valid initial values.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlstan.estimators.modes import Mode, probe_log_density
from mlstan.estimators.protocols import Chains, Density, Sampler, SamplerTuning
from mlstan.utils.types import FloatArray, IntArray

# The decay of the density is measured between these distances, in conditional sds.
_PROBE_DISTANCES = (8, 40)
# A tail is heavy if it decays like that of a Student t with fewer degrees of freedom than this.
_MAX_DEGREES_OF_FREEDOM = 2.5
# A multivariate tail in more coordinates than this is not distinguished from an exponential one.
_MAX_GROUP_SIZE = 5
# The scale of the transformation in conditional sds, and the sd of a random walk step in scales.
_SCALE_FACTOR = 2
_STEP_SIZE = 2
_SWEEP_COUNT = 8
# The limit on the argument of sinh, which prevents overflow.
_MAX_ARGUMENT = 200


class HeavyTails(NamedTuple):
    """The heavy-tailed `coordinates`, with the centre and the scale of the transform of each."""

    coordinates: IntArray
    centres: FloatArray
    scales: FloatArray

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Return z for the values of x in `points`."""
        transformed = points.copy()
        ratios = (points[..., self.coordinates] - self.centres) / self.scales
        transformed[..., self.coordinates] = self.centres + self.scales * np.arcsinh(ratios)
        return transformed

    def restore_points(self, points: FloatArray) -> FloatArray:
        """Return x for the values of z in `points`."""
        restored = points.copy()
        offsets = self.scales * np.sinh(self.standardize_points(points))
        restored[..., self.coordinates] = self.centres + offsets
        return restored

    def standardize_points(self, points: FloatArray) -> FloatArray:
        """Return the argument of sinh for each heavy-tailed coordinate of z in `points`."""
        arguments = (points[..., self.coordinates] - self.centres) / self.scales
        return np.asarray(arguments.clip(-_MAX_ARGUMENT, _MAX_ARGUMENT))


class TailTransform:
    """The density of z, for a `model` of x."""

    def __init__(self, model: Density, tails: HeavyTails) -> None:
        self._model, self._tails, self.dimension = model, tails, model.dimension
        self._coordinates, self._centres, self._scales = tails

    def log_density(self, points: FloatArray) -> FloatArray:
        log_densities = self._model.log_density(self._tails.restore_points(points))
        return log_densities + self._compute_log_jacobians(points)

    def gradient(self, point: FloatArray) -> tuple[float, FloatArray]:
        log_density, gradient = self._model.gradient(self._tails.restore_points(point))
        arguments = self._tails.standardize_points(point)
        gradient[self._coordinates] *= np.cosh(arguments)
        gradient[self._coordinates] += np.tanh(arguments) / self._scales
        return log_density + float(self._compute_log_jacobians(point)), gradient

    def hessian(self, point: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        _, model_gradient, hessian = self._model.hessian(self._tails.restore_points(point))
        coordinates, arguments = self._coordinates, self._tails.standardize_points(point)
        derivatives = np.ones(self.dimension)
        derivatives[coordinates] = np.cosh(arguments)
        hessian *= np.outer(derivatives, derivatives)
        hessian[coordinates, coordinates] += (
            model_gradient[coordinates] * np.sinh(arguments) / self._scales
            + (self._scales * np.cosh(arguments)) ** -2
        )
        return *self.gradient(point), hessian

    def transform_chains(self, chains: Chains, seed: int) -> Chains:
        """Convert `chains` of x to z, and apply Metropolis updates to the heavy coordinates.

        The updates leave the posterior invariant, and restore tails that `chains` has missed.
        """
        points = self._tails.transform_points(chains.draws.reshape(-1, self.dimension))
        log_densities = chains.log_density.ravel() + self._compute_log_jacobians(points)
        rng = np.random.default_rng([seed, 5])

        def update_points(trial_points: FloatArray, log_corrections: FloatArray | float) -> None:
            trial_log_densities = self.log_density(trial_points)
            log_ratios = trial_log_densities - log_densities + log_corrections
            is_accepted = log_ratios > -rng.exponential(size=len(points))
            points[is_accepted] = trial_points[is_accepted]
            log_densities[is_accepted] = trial_log_densities[is_accepted]

        for _ in range(_SWEEP_COUNT):
            for coordinate, scale in zip(self._coordinates, self._scales, strict=True):
                trial_points = points.copy()
                trial_points[:, coordinate] += rng.normal(0, _STEP_SIZE * scale, len(points))
                update_points(trial_points, 0.0)
            update_points(*self._scale_points(points, rng.normal(0, _STEP_SIZE, len(points))))
        return replace(
            chains,
            draws=points.reshape(chains.draws.shape),
            log_density=log_densities.reshape(chains.log_density.shape),
        )

    def _scale_points(
        self, points: FloatArray, log_factors: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Scale the heavy coordinates of x together, which moves along a multivariate tail.

        Return the new values of z, and the log Jacobian of the move.
        """
        scaled = self._tails.restore_points(points)
        offsets = scaled[:, self._coordinates] - self._centres
        scaled[:, self._coordinates] = self._centres + np.exp(log_factors)[:, None] * offsets
        scaled = self._tails.transform_points(scaled)
        log_jacobians = self._compute_log_jacobians(points) - self._compute_log_jacobians(scaled)
        return scaled, log_jacobians + len(self._coordinates) * log_factors

    def _compute_log_jacobians(self, points: FloatArray) -> FloatArray:
        return np.asarray(np.log(np.cosh(self._tails.standardize_points(points))).sum(axis=-1))


class TransformedSampler(TailTransform):
    """A `Sampler` of z, which runs NUTS on the `model` of x."""

    def __init__(self, model: Sampler, tails: HeavyTails) -> None:
        super().__init__(model, tails)
        self._sampler = model

    def sample(self, starts: FloatArray, tuning: SamplerTuning, *, draws: int, seed: int) -> Chains:
        chains = self._sampler.sample(
            self._tails.restore_points(starts), tuning, draws=draws, seed=seed
        )
        return self.transform_chains(chains, seed)


def find_heavy_tails(model: Density, modes: Sequence[Mode]) -> HeavyTails | None:
    """Return the heavy-tailed coordinates, if there are any and `modes` is one smooth mode.

    A multivariate t with nu degrees of freedom in k coordinates decays along each of them with the
    exponent nu + k. The heavy coordinates are the largest group whose exponents fit that form.
    """
    if len(modes) != 1 or not modes[0].converged:
        return None
    mode = modes[0]
    conditional_sds = 1 / np.linalg.norm(np.linalg.inv(mode.axes), axis=0)
    steps = np.vstack([np.diag(conditional_sds), -np.diag(conditional_sds)])
    near_values, far_values = (
        probe_log_density(model, mode.point + distance * steps) for distance in _PROBE_DISTANCES
    )
    with np.errstate(invalid="ignore"):
        decreases = np.where(np.isfinite(far_values), near_values - far_values, np.inf)
    log_distance_ratio = math.log(_PROBE_DISTANCES[1] / _PROBE_DISTANCES[0])
    exponents = decreases.reshape(2, -1).min(axis=0) / log_distance_ratio
    order, counts = exponents.argsort(), np.arange(1, model.dimension + 1)
    is_heavy_group = (
        exponents[order] < np.minimum(counts, _MAX_GROUP_SIZE) + _MAX_DEGREES_OF_FREEDOM
    )
    if not is_heavy_group.any():
        return None
    coordinates = np.sort(order[: counts[is_heavy_group].max()])
    scales = _SCALE_FACTOR * conditional_sds[coordinates]
    return HeavyTails(coordinates, mode.point[coordinates], scales)
