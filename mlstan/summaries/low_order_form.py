"""Fit the low-order form of a surrogate, in which no term can follow a row.

Its energy is q |A z|^2 / 2 + w softplus(a z + sqrt(1 + |A z|^2)), with one matrix A, one vector a
and the scalars q and w. The second term is a smooth elliptical cone around the direction a. It
gives the skew, and the flat side of the likelihood of separable rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.special import logsumexp, softmax

from mlstan.summaries.loss import compute_huber_loss, minimise_loss
from mlstan.summaries.points import LikelihoodValues
from mlstan.summaries.surrogate import LikelihoodSurrogate
from mlstan.utils.types import FloatArray

# The logs of the quadratic's scale sqrt(q), the cone's weight w and the tail weight.
_INITIAL_LOG_SCALARS = (-1.5, 0.0, -5.0)
_LOG_SCALAR_BOUNDS = (-14, 14)
_MAX_ITERATIONS = 300


def fit_low_order_form(
    training: LikelihoodValues,
    loss_weights: FloatArray,
    proposal: LikelihoodValues,
    fitting_basis: tuple[FloatArray, FloatArray],
    output_basis: tuple[FloatArray, FloatArray],
) -> LikelihoodSurrogate:
    """Fit the low-order form to the ratio of posterior to prior.

    A gain divides the likelihood by the learner's own evidence. A form this simple has mass where
    the likelihood has none, so an ordinary regression would bias every gain downwards. Its constant
    is therefore not free: it gives the surrogate the same evidence as the likelihood.

    Parameters
    ----------
    training, loss_weights
        The values to fit, and the weight of each in the loss.
    proposal
        The values at an importance sample of the posterior, which estimates both evidences.
    fitting_basis, output_basis
        The centre and the whitening matrix for the optimiser, and those of the result.

    Returns
    -------
    LikelihoodSurrogate
        The surrogate, with one softplus term.
    """
    centre, whitening = fitting_basis
    dimension, training_count = len(centre), len(loss_weights)
    log_evidence = logsumexp(proposal.log_prior_weights + proposal.log_likelihood)

    def unpack_surrogate(parameters: FloatArray) -> LikelihoodSurrogate:
        log_scalars, rows = np.split(parameters, [len(_INITIAL_LOG_SCALARS)])
        quadratic_scale, cone_weight, tail_weight = np.exp(log_scalars)
        direction, matrix = np.split(rows.reshape(dimension + 1, dimension + 1), [1])
        return LikelihoodSurrogate(
            centre=centre,
            whitening=whitening,
            log_scale=0,
            tail_weight=float(tail_weight),
            quadratic_factor=quadratic_scale * matrix,
            term_weights=np.array([cone_weight]),
            term_coefficients=direction,
            curvature_factors=matrix[:, None],
        )

    def compute_log_scale(proposal_values: FloatArray) -> float:
        return float(log_evidence - logsumexp(proposal.log_prior_weights + proposal_values))

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        surrogate = unpack_surrogate(parameters)
        forward = surrogate.run_forward_pass(z)
        values, proposal_values = np.split(forward.log_likelihood, [training_count])
        residuals = values + compute_log_scale(proposal_values) - training.log_likelihood
        loss, d_values = compute_huber_loss(residuals, loss_weights)
        d_proposal_values = -d_values.sum() * softmax(proposal.log_prior_weights + proposal_values)
        gradient = surrogate.run_backward_pass(z, forward, np.append(d_values, d_proposal_values))
        blocks: list[Any] = [
            (gradient.quadratic_factor * surrogate.quadratic_factor).sum(),
            gradient.log_term_weights,
            gradient.tail_weight * surrogate.tail_weight,
            gradient.term_coefficients,
            gradient.quadratic_factor * np.exp(parameters[0]) + gradient.curvature_factors[:, 0],
        ]
        return loss, np.concatenate([np.ravel(block) for block in blocks])

    initial = np.concatenate(
        [_INITIAL_LOG_SCALARS, np.zeros(dimension + 1), np.eye(dimension, dimension + 1).ravel()]
    )
    z = unpack_surrogate(initial).standardise_points(np.vstack([training.points, proposal.points]))
    bounds = np.tile([-np.inf, np.inf], (len(initial), 1))
    bounds[: len(_INITIAL_LOG_SCALARS)] = _LOG_SCALAR_BOUNDS
    parameters = minimise_loss(compute_loss, initial, bounds, _MAX_ITERATIONS)
    surrogate = unpack_surrogate(parameters).change_basis(*output_basis)
    # Only the norm of A z matters. The triangular factor drops the rotation, which the optimiser's
    # path determines, so that the rows of the stored matrix hold no further information.
    triangle = np.linalg.qr(surrogate.curvature_factors[:, 0], mode="r")
    triangle *= np.copysign(1, triangle.diagonal())[:, None]
    return replace(
        surrogate,
        log_scale=compute_log_scale(surrogate(proposal.points)),
        quadratic_factor=np.exp(parameters[0]) * triangle,
        curvature_factors=triangle[:, None],
    )
