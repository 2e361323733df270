"""Fit the detailed form of a surrogate, whose terms are free and can follow influential rows."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlstan.summaries.loss import compute_huber_loss, minimise_loss
from mlstan.summaries.points import LikelihoodValues
from mlstan.summaries.surrogate import LikelihoodSurrogate
from mlstan.utils.types import FloatArray

_CURVATURE_RANK = 3
_INITIAL_TERM_SD = 0.3
_INITIAL_TAIL_WEIGHT = 1e-3
# With several terms, the quadratic starts small so that the terms fit most of the curvature.
_INITIAL_QUADRATIC_SCALE = 0.1
# The optimiser's unit for `tail_weight`, which makes it as sensitive as the other parameters.
_TAIL_WEIGHT_UNIT = 0.01
_SCALED_TAIL_WEIGHT_BOUNDS = (1e-7, 1e3)
_LOG_TERM_WEIGHT_BOUNDS = (-15, 15)
_ITERATIONS_PER_TERM, _MIN_ITERATIONS = 200, 600
_BATCH_SIZE = 1000


class _Batch(NamedTuple):
    """Training points. `z` has one column for each, in single precision."""

    z: NDArray[Any]
    log_likelihood: FloatArray
    loss_weights: FloatArray


def fit_detailed_form(
    training: LikelihoodValues,
    loss_weights: FloatArray,
    basis: tuple[FloatArray, FloatArray],
    term_count: int,
    rng: np.random.Generator,
) -> LikelihoodSurrogate:
    """Fit a surrogate with `term_count` terms to `training`, from random initial values.

    `loss_weights` has one weight for each point. `basis` is the centre and the whitening matrix.
    """
    centre, whitening = basis
    dimension = len(centre)
    coefficients = rng.normal(0, _INITIAL_TERM_SD, (1 + _CURVATURE_RANK, term_count, dimension + 1))
    quadratic_scale = _INITIAL_QUADRATIC_SCALE if term_count > 1 else 1
    initial = LikelihoodSurrogate(
        centre=centre,
        whitening=whitening,
        log_scale=0,
        tail_weight=_INITIAL_TAIL_WEIGHT,
        quadratic_factor=np.eye(dimension, dimension + 1) * quadratic_scale,
        term_weights=np.ones(term_count),
        term_coefficients=coefficients[0],
        curvature_factors=coefficients[1:],
    )
    return _optimise_surrogate(initial, training, loss_weights)


def _optimise_surrogate(
    initial: LikelihoodSurrogate, training: LikelihoodValues, loss_weights: FloatArray
) -> LikelihoodSurrogate:
    """Minimise the loss by L-BFGS-B, from `initial` and with its standardisation."""
    # Single precision and small batches make each iteration several times faster.
    z, point_count = (
        initial.standardise_points(training.points).astype(np.float32),
        len(loss_weights),
    )
    batches = [
        _Batch(np.ascontiguousarray(z[:, rows]), training.log_likelihood[rows], loss_weights[rows])
        for rows in np.array_split(np.arange(point_count), math.ceil(point_count / _BATCH_SIZE))
    ]
    # The parameter vector is these blocks in order, and `_compute_loss` uses the same order.
    blocks = [
        np.array([initial.log_scale, initial.tail_weight / _TAIL_WEIGHT_UNIT]),
        initial.quadratic_factor,
        np.log(initial.term_weights),
        initial.term_coefficients,
        initial.curvature_factors,
    ]
    block_ends = np.cumsum([block.size for block in blocks])

    def unpack_surrogate(parameters: FloatArray) -> LikelihoodSurrogate:
        scalars, quadratic_factor, log_term_weights, term_coefficients, curvature_factors = (
            values.reshape(block.shape)
            for values, block in zip(np.split(parameters, block_ends[:-1]), blocks, strict=True)
        )
        return replace(
            initial,
            log_scale=float(scalars[0]),
            tail_weight=float(scalars[1]) * _TAIL_WEIGHT_UNIT,
            quadratic_factor=quadratic_factor,
            term_weights=np.exp(log_term_weights),
            term_coefficients=term_coefficients,
            curvature_factors=curvature_factors,
        )

    def compute_total_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        surrogate = unpack_surrogate(parameters.astype(np.float32))
        total = np.sum([_compute_loss(surrogate, batch) for batch in batches], axis=0)
        return float(total[0]), total[1:]

    bounds = np.tile([-np.inf, np.inf], (block_ends[-1], 1))
    scalar_bounds, _, log_term_weight_bounds, _, _ = np.split(bounds, block_ends[:-1])
    scalar_bounds[1] = _SCALED_TAIL_WEIGHT_BOUNDS
    log_term_weight_bounds[:] = _LOG_TERM_WEIGHT_BOUNDS
    max_iterations = max(_ITERATIONS_PER_TERM * len(initial.term_weights), _MIN_ITERATIONS)
    initial_parameters = np.concatenate([block.ravel() for block in blocks])
    return unpack_surrogate(
        minimise_loss(compute_total_loss, initial_parameters, bounds, max_iterations)
    )


def _compute_loss(surrogate: LikelihoodSurrogate, batch: _Batch) -> FloatArray:
    """Return the loss, followed by its gradient."""
    forward = surrogate.run_forward_pass(batch.z)
    residuals = forward.log_likelihood - batch.log_likelihood
    loss, d_value = compute_huber_loss(residuals, batch.loss_weights)
    gradient = surrogate.run_backward_pass(batch.z, forward, d_value)
    blocks = [
        np.array([loss, d_value.sum(), gradient.tail_weight * _TAIL_WEIGHT_UNIT]),
        gradient.quadratic_factor,
        gradient.log_term_weights,
        gradient.term_coefficients,
        gradient.curvature_factors,
    ]
    return np.concatenate([np.ravel(block) for block in blocks])
