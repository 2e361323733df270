"""A parametric approximation to a log likelihood, and its measured accuracy.

summary.stan.jinja implements the same function in Stan. All points are on the unconstrained scale.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mlstan.utils.types import BoolArray, FloatArray

# exp(-37) is below the precision of a double, relative to 1.
_MAX_SOFTPLUS_EXPONENT = 37


class ForwardPass(NamedTuple):
    """A surrogate's value and the intermediates of its gradient. The last axis runs over points."""

    quadratic_projections: FloatArray
    curvature_projections: FloatArray
    curvature_norms: FloatArray
    softplus_values: FloatArray
    softplus_derivatives: FloatArray
    energy: FloatArray
    log_likelihood: FloatArray


class SurrogateGradient(NamedTuple):
    """The derivatives of a loss with respect to the fields of a `LikelihoodSurrogate`."""

    tail_weight: float
    quadratic_factor: FloatArray
    log_term_weights: FloatArray
    term_coefficients: FloatArray
    curvature_factors: FloatArray


@dataclass(frozen=True, eq=False)
class LikelihoodSurrogate:
    """A log likelihood up to a constant, which is the log ratio of posterior to prior.

    With z = (whitening (u - centre), 1), its value at the point u is

        log_scale - log(1 + tail_weight energy) / tail_weight, where
        energy = |quadratic_factor z|^2 / 2 + sum over terms m of term_weights[m]
            softplus(term_coefficients[m] z + sqrt(1 + |curvature_factors[:, m] z|^2))

    The energy is never negative, so any product of surrogates is bounded, and has a proper
    posterior under a proper prior. The low-order form and the detailed form are both instances.

    Attributes
    ----------
    centre, whitening
        The standardisation, with shapes [K] and [K, K] for K shared elements.
    log_scale
        The log of the likelihood's constant factor, which is an upper bound on the value.
    tail_weight
        A positive number. The value tends to `log_scale - energy` as it tends to 0.
    quadratic_factor
        Shape [K, K + 1].
    term_weights, term_coefficients, curvature_factors
        The M softplus terms, with shapes [M], [M, K + 1] and [rank, M, K + 1].
    """

    centre: FloatArray
    whitening: FloatArray
    log_scale: float
    tail_weight: float
    quadratic_factor: FloatArray
    term_weights: FloatArray
    term_coefficients: FloatArray
    curvature_factors: FloatArray

    def __call__(self, points: FloatArray) -> FloatArray:
        """Return the log likelihood at each row of `points`."""
        return self.run_forward_pass(self.standardise_points(points)).log_likelihood

    def standardise_points(self, points: FloatArray) -> FloatArray:
        """Return a matrix whose columns are z for the rows of `points`."""
        return np.vstack([self.whitening @ (points - self.centre).T, np.ones(len(points))])

    def compute_distances(self, points: FloatArray) -> FloatArray:
        """Return the Mahalanobis distance of each of `points` from `centre`."""
        return np.asarray(np.linalg.norm(self.standardise_points(points)[:-1], axis=0))

    def change_basis(self, centre: FloatArray, whitening: FloatArray) -> Self:
        """Return the same function, parameterised for another `centre` and `whitening`."""
        transform = np.eye(len(centre) + 1)
        transform[:-1, :-1] = self.whitening @ np.linalg.inv(whitening)
        transform[:-1, -1] = self.whitening @ (centre - self.centre)
        return replace(
            self,
            centre=centre,
            whitening=whitening,
            quadratic_factor=self.quadratic_factor @ transform,
            term_coefficients=self.term_coefficients @ transform,
            curvature_factors=self.curvature_factors @ transform,
        )

    def run_forward_pass(self, z: FloatArray) -> ForwardPass:
        """Evaluate the surrogate at the columns of `z`, from `standardise_points`."""
        quadratic, curvature = self.quadratic_factor @ z, self.curvature_factors @ z
        curvature_norms = np.sqrt(1 + np.einsum("rmn,rmn->mn", curvature, curvature))
        softplus_inputs = self.term_coefficients @ z + curvature_norms
        # This form avoids NumPy's log1p and subnormal numbers, both of which are slow.
        exponentials = np.exp(-np.minimum(np.abs(softplus_inputs), _MAX_SOFTPLUS_EXPONENT))
        softplus_values = np.maximum(softplus_inputs, 0) + np.log(1 + exponentials)
        quadratic_energy = np.einsum("kn,kn->n", quadratic, quadratic) / 2
        energy = (quadratic_energy + self.term_weights @ softplus_values).astype(float)
        return ForwardPass(
            quadratic_projections=quadratic,
            curvature_projections=curvature,
            curvature_norms=curvature_norms,
            softplus_values=softplus_values,
            softplus_derivatives=np.maximum(exponentials, softplus_inputs > 0) / (1 + exponentials),
            energy=energy,
            log_likelihood=self.log_scale - np.log1p(self.tail_weight * energy) / self.tail_weight,
        )

    def run_backward_pass(
        self, z: FloatArray, forward: ForwardPass, d_value: FloatArray
    ) -> SurrogateGradient:
        """Return the gradient of a loss, given its derivative `d_value` at each column of `z`.

        A variable `d_name` is the derivative of the loss with respect to `name`.
        """
        d_energy = -d_value / (1 + self.tail_weight * forward.energy)
        deficits = self.log_scale - forward.log_likelihood
        d_tail_weight = (d_energy @ forward.energy + d_value @ deficits) / self.tail_weight
        d_energy = d_energy.astype(z.dtype)
        d_softplus_input = self.term_weights[:, None] * forward.softplus_derivatives * d_energy
        d_curvature = forward.curvature_projections * (d_softplus_input / forward.curvature_norms)
        d_curvature_factors = d_curvature.reshape(-1, len(d_value)) @ z.T
        return SurrogateGradient(
            tail_weight=float(d_tail_weight),
            quadratic_factor=(forward.quadratic_projections * d_energy) @ z.T,
            log_term_weights=self.term_weights * (forward.softplus_values @ d_energy),
            term_coefficients=d_softplus_input @ z.T,
            curvature_factors=d_curvature_factors.reshape(self.curvature_factors.shape),
        )


@dataclass(frozen=True, eq=False)
class SurrogateAccuracy:
    """The root mean square errors of a surrogate at validation points.

    Attributes
    ----------
    error
        The error over the learner's own posterior.
    max_distance
        The Mahalanobis distance from the posterior mean up to which errors were measured.
    bin_edges, bin_errors
        The errors by the surrogate's value, which is about 0 at the likelihood's maximum. Bin n
        has the points where minus that value is between `bin_edges[n - 1]` and `bin_edges[n]`.
    """

    error: float
    max_distance: float
    bin_edges: FloatArray
    bin_errors: FloatArray

    def estimate_errors(
        self, surrogate: LikelihoodSurrogate, points: FloatArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return the expected error of `surrogate` at `points`, and whether it was measured there.

        Where it was not measured, it is the largest measured error, which may be far too small.
        """
        bin_indices = np.searchsorted(self.bin_edges, -surrogate(points))
        is_measured = bin_indices < len(self.bin_edges)
        is_measured &= surrogate.compute_distances(points) <= self.max_distance
        errors = np.append(self.bin_errors, self.bin_errors.max(initial=self.error))
        return errors[np.where(is_measured, bin_indices, -1)], is_measured


def unconstrain_values(values: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Transform `values` with the bounds `lower` and `upper` to Stan's unconstrained scale."""
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    with np.errstate(all="ignore"):
        log_above_lower, log_below_upper = np.log(values - lower), np.log(upper - values)
        return np.select(
            [has_lower & has_upper, has_lower, has_upper],
            [log_above_lower - log_below_upper, log_above_lower, log_below_upper],
            default=values,
        )
