"""Fit a surrogate to the values of a log likelihood, and measure its error on a validation set."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlstan.summaries.detailed_form import fit_detailed_form
from mlstan.summaries.low_order_form import fit_low_order_form
from mlstan.summaries.points import LikelihoodValues, compute_whitening
from mlstan.summaries.surrogate import LikelihoodSurrogate, SurrogateAccuracy
from mlstan.utils.types import FloatArray

MAX_TERMS = 16
_TERM_COUNTS = (1, 4, MAX_TERMS)
# More terms are tried while the error exceeds the target, and kept if they reduce it by a fifth.
_TARGET_ERROR, _MAX_ERROR_RATIO = 0.01, 0.8

_RESCALED_POINT_WEIGHT = 0.2
# A point's loss weight is a quarter where its log likelihood is this far below a typical draw's.
_WEIGHT_DECAY_SCALE = 5

# The significant digits of each array in the summary file.
_STORED_DIGITS = frozendict(
    centre=12,
    whitening=9,
    quadratic_factor=7,
    term_weights=7,
    term_coefficients=7,
    curvature_factors=7,
)

_VALIDATION_STRIDE = 5
_ERROR_BIN_COUNT = 12
# The validation points with the lowest likelihood are too sparse to measure an error.
_BINNED_PERCENT = 99
_MAX_DISTANCE_QUANTILE = 0.995
# The error assigned where the likelihood is 0, which no surrogate can represent.
_ZERO_LIKELIHOOD_ERROR = 10.0


def fit_surrogate(
    likelihood: LikelihoodValues, max_terms: int | None, rng: np.random.Generator
) -> tuple[LikelihoodSurrogate, SurrogateAccuracy]:
    """Fit the low-order form, or the detailed form with as many terms as reduce its error.

    Parameters
    ----------
    likelihood
        The values to fit. Every fifth point is reserved for validation.
    max_terms
        The maximum number of softplus terms of the detailed form, or None for the low-order form.
    rng
        The source of the initial values of the detailed form's terms.

    Returns
    -------
    surrogate
        The surrogate, standardised by the posterior draws and rounded for the file.
    accuracy
        Its errors at the validation points.
    """
    points, log_likelihood = likelihood.points, likelihood.log_likelihood
    likelihood = replace(likelihood, log_likelihood=log_likelihood - log_likelihood.max())
    loss_weights = _compute_loss_weights(likelihood)
    is_proposal = np.isfinite(likelihood.log_prior_weights)
    is_validation = (np.arange(len(points)) % _VALIDATION_STRIDE == 0) & ~is_proposal
    is_training = ~is_validation & ~is_proposal & np.isfinite(log_likelihood)
    training = likelihood.select_points(is_training)
    validation = likelihood.select_points(is_validation)
    # The optimiser converges much faster in the ridge's basis than in the posterior's.
    ridge_basis = compute_whitening(points[likelihood.is_ridge])
    posterior_basis = compute_whitening(points[likelihood.is_draw])

    if max_terms is None:
        proposal = likelihood.select_points(is_proposal)
        surrogate = fit_low_order_form(
            training, loss_weights[is_training], proposal, ridge_basis, posterior_basis
        )
        surrogate = _round_surrogate(surrogate)
        return surrogate, _measure_accuracy(surrogate, validation)

    def fit_terms(term_count: int) -> tuple[float, LikelihoodSurrogate]:
        surrogate = fit_detailed_form(
            training, loss_weights[is_training], ridge_basis, term_count, rng
        )
        surrogate = _round_surrogate(surrogate.change_basis(*posterior_basis))
        errors = _compute_errors(surrogate, validation) * np.sqrt(loss_weights[is_validation])
        return _compute_rms(np.minimum(errors, 1)), surrogate

    best_error, best_surrogate = fit_terms(0)
    for term_count in sorted({min(count, max_terms) for count in _TERM_COUNTS}):
        if best_error > _TARGET_ERROR:
            error, surrogate = fit_terms(term_count)
            if error < _MAX_ERROR_RATIO * best_error:
                best_error, best_surrogate = error, surrogate
    return best_surrogate, _measure_accuracy(best_surrogate, validation)


def _compute_loss_weights(likelihood: LikelihoodValues) -> FloatArray:
    """An error matters less at a rescaled point, and where the likelihood is far below typical."""
    typical_value = np.median(likelihood.log_likelihood[likelihood.is_draw])
    deficits = np.maximum(typical_value - likelihood.log_likelihood, 0)
    base_weights = np.where(likelihood.is_draw | likelihood.is_ridge, 1, _RESCALED_POINT_WEIGHT)
    return np.asarray(base_weights / (1 + deficits / _WEIGHT_DECAY_SCALE) ** 2)


def _round_surrogate(surrogate: LikelihoodSurrogate) -> LikelihoodSurrogate:
    """Round to the stored digits, so that the measured accuracy is that of the file's surrogate."""
    round_array = np.vectorize(lambda value, digits: float(f"{value:.{digits}g}"), otypes=[float])
    arrays: dict[str, Any] = {
        name: round_array(getattr(surrogate, name), digits)
        for name, digits in _STORED_DIGITS.items()
    }
    return replace(surrogate, **arrays)


def _compute_errors(surrogate: LikelihoodSurrogate, likelihood: LikelihoodValues) -> FloatArray:
    errors = np.abs(surrogate(likelihood.points) - likelihood.log_likelihood)
    return np.where(np.isfinite(likelihood.log_likelihood), errors, _ZERO_LIKELIHOOD_ERROR)


def _measure_accuracy(
    surrogate: LikelihoodSurrogate, validation: LikelihoodValues
) -> SurrogateAccuracy:
    errors, deficits = _compute_errors(surrogate, validation), -surrogate(validation.points)
    order = np.argsort(deficits)
    bins = np.array_split(order[: len(order) * _BINNED_PERCENT // 100], _ERROR_BIN_COUNT)
    bin_edges = np.round([deficits[indices[-1]] for indices in bins], 4)
    # The edges of a flat likelihood are all about 0, and its points must still fall in a bin.
    bin_edges[-1] = max(bin_edges[-1], 1)
    distances = surrogate.compute_distances(validation.points)
    return SurrogateAccuracy(
        error=round(_compute_rms(errors[validation.is_draw]), 4),
        max_distance=round(float(np.quantile(distances, _MAX_DISTANCE_QUANTILE)), 2),
        bin_edges=bin_edges,
        bin_errors=np.round([_compute_rms(errors[indices]) for indices in bins], 4),
    )


def _compute_rms(values: FloatArray) -> float:
    return float(np.sqrt(np.mean(values**2)))
