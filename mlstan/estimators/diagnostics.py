"""R-hat, effective sample size (ESS) and Pareto k.

They are implemented here because importing arviz-stats takes longer than most estimates.
R-hat and ESS follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), and Pareto k
follows Vehtari, Simpson, Gelman, Yao and Gabry (2024).
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from mlstan.utils.types import BoolArray, FloatArray

# Above this shape parameter, a sample mean and its standard error are unreliable.
MAX_PARETO_K = 0.7

_MIN_DRAWS_PER_CHAIN = 4
_MIN_TAIL_SIZE = 5
# The weakly informative prior on k of Vehtari et al. (2024): ten observations at 0.5.
_PRIOR_SAMPLE_SIZE = 10
_PRIOR_PARETO_K = 0.5


def compute_rhat(draws: FloatArray) -> FloatArray:
    """Compute the rank-normalised split R-hat: the larger of the bulk and folded statistics.

    Parameters
    ----------
    draws
        An array with shape (chains, draws, quantities).

    Returns
    -------
    FloatArray
        One value per quantity. It is NaN if the quantity is constant or not finite, or if a
        chain has fewer than 4 draws.
    """
    if draws.shape[1] < _MIN_DRAWS_PER_CHAIN or not draws.size:
        return np.full(draws.shape[2], np.nan)
    split_draws = _split_chains(draws)
    with np.errstate(invalid="ignore"):
        folded_draws = np.abs(split_draws - np.median(split_draws, axis=(1, 2), keepdims=True))
    bulk_rhat = _compute_scale_reduction(_normalize_ranks(split_draws))
    folded_rhat = _compute_scale_reduction(_normalize_ranks(folded_draws))
    return np.where(_is_finite_and_varying(split_draws), np.fmax(bulk_rhat, folded_rhat), np.nan)


def compute_ess(draws: FloatArray, *, ranked: bool = True) -> FloatArray:
    """Compute the effective sample size.

    Parameters
    ----------
    draws
        An array with shape (chains, draws, quantities).
    ranked
        If true, compute the bulk ESS from normalised ranks. Otherwise compute the ESS of the mean.

    Returns
    -------
    FloatArray
        One value per quantity, which is NaN in the same cases as for `compute_rhat`.
    """
    if draws.shape[1] < _MIN_DRAWS_PER_CHAIN or not draws.size:
        return np.full(draws.shape[2], np.nan)
    split_draws = _split_chains(draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = _compute_geyer_ess(_normalize_ranks(split_draws) if ranked else split_draws)
    return np.where(_is_finite_and_varying(split_draws), ess, np.nan)


def compute_capped_ess(values: FloatArray, *, ranked: bool) -> float:
    """Return the ESS of `values`, with shape (chains, draws), capped at the number of draws.

    The cap is needed because short chains often appear antithetic by chance.
    """
    return float(np.fmin(compute_ess(values[..., None], ranked=ranked)[0], values.size))


def compute_pareto_k(log_weights: FloatArray) -> float:
    """Estimate the shape of a generalised Pareto distribution for the largest weights.

    Parameters
    ----------
    log_weights
        Unnormalised log weights, in an array of any shape.

    Returns
    -------
    float
        The shape k. It is inf if the tail has fewer than 5 weights, and -inf if they are equal.
    """
    sorted_log_weights = np.sort(log_weights, axis=None)
    tail_size = math.ceil(min(log_weights.size / 5, 3 * math.sqrt(log_weights.size)))
    if tail_size < _MIN_TAIL_SIZE or not np.isfinite(sorted_log_weights[-1]):
        return math.inf
    tail = np.exp(sorted_log_weights[-tail_size - 1 :] - sorted_log_weights[-1])
    cutoff = tail[0]
    if cutoff > 1 - 1e-9:
        return -math.inf
    exceedances = tail[tail > max(cutoff, 1e-300)] - cutoff
    if len(exceedances) < _MIN_TAIL_SIZE:
        return math.inf
    return _fit_pareto_shape(exceedances)


def _fit_pareto_shape(exceedances: FloatArray) -> float:
    """Estimate k from sorted `exceedances`, by the method of Zhang and Stephens (2009).

    It computes the posterior mean of theta = -k / sigma on a grid.
    """
    sample_size = len(exceedances)
    grid_size = 30 + int(math.sqrt(sample_size))
    offsets = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    first_quartile = exceedances[int(sample_size / 4 + 0.5) - 1]
    thetas = 1 / exceedances[-1] + offsets / (3 * first_quartile)
    shapes = np.log1p(-np.outer(thetas, exceedances)).mean(axis=1)
    log_likelihoods = sample_size * (np.log(-thetas / shapes) - shapes - 1)
    theta = np.average(thetas, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    total = np.log1p(-theta * exceedances).sum() + _PRIOR_SAMPLE_SIZE * _PRIOR_PARETO_K
    return float(total / (sample_size + _PRIOR_SAMPLE_SIZE))


def _split_chains(draws: FloatArray) -> FloatArray:
    """Split each chain in half, into an array with shape (quantities, 2 chains, draws / 2).

    This layout keeps the draws of each quantity contiguous in memory.
    """
    half_length = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half_length], draws[:, -half_length:]])
    return np.ascontiguousarray(halves.transpose(2, 0, 1), dtype=np.float64)


def _is_finite_and_varying(split_draws: FloatArray) -> BoolArray:
    is_finite = np.isfinite(split_draws).all(axis=(1, 2))
    is_varying = (split_draws != split_draws[:, :1, :1]).any(axis=(1, 2))
    return np.asarray(is_finite & is_varying)


@lru_cache(maxsize=8)
def _compute_normal_scores(sample_size: int) -> FloatArray:
    """Return Blom's normal scores for the ranks 1, 1.5, 2, ..., `sample_size`."""
    ranks = np.arange(2, 2 * sample_size + 1) / 2
    probabilities = (ranks - 3 / 8) / (sample_size + 1 / 4)
    return np.fromiter(map(NormalDist().inv_cdf, probabilities.tolist()), np.float64)


def _normalize_ranks(split_draws: FloatArray) -> FloatArray:
    """Replace each draw with the normal score of its rank. Tied draws get their mean rank."""
    rows = split_draws.reshape(len(split_draws), -1)
    score_table = _compute_normal_scores(rows.shape[1])
    scores = np.empty_like(rows)
    for row, row_scores in zip(rows, scores, strict=True):
        order = row.argsort()
        sorted_row = row[order]
        first_indices = sorted_row.searchsorted(sorted_row)
        last_indices = sorted_row.searchsorted(sorted_row, "right") - 1
        row_scores[order] = score_table[first_indices + last_indices]
    return scores.reshape(split_draws.shape)


def _compute_scale_reduction(split_draws: FloatArray) -> FloatArray:
    """Return the potential scale reduction factor of each quantity."""
    within_variance = split_draws.var(axis=2, ddof=1).mean(axis=1)
    between_variance = split_draws.mean(axis=2).var(axis=1, ddof=1)
    length = split_draws.shape[2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(1 - 1 / length + between_variance / within_variance))


def _compute_autocorrelations(split_draws: FloatArray) -> FloatArray:
    """Return the multi-chain autocorrelations, with shape (quantities, lags)."""
    length = split_draws.shape[2]
    chain_means = split_draws.mean(axis=2, keepdims=True)
    fft_length = 1 << (2 * length - 1).bit_length()
    spectrum = (np.abs(np.fft.rfft(split_draws - chain_means, fft_length)) ** 2).mean(axis=1)
    autocovariances = np.fft.irfft(spectrum, fft_length)[:, :length] / length
    variance = autocovariances[:, :1]
    within_variance = variance * length / (length - 1)
    total_variance = variance + chain_means.var(axis=1, ddof=1)
    autocorrelations = 1 - (within_variance - autocovariances) / total_variance
    autocorrelations[:, 0] = 1
    return np.asarray(autocorrelations)


def _compute_geyer_ess(split_draws: FloatArray) -> FloatArray:
    """Return the ESS from Geyer's initial monotone sequence of paired autocorrelations."""
    quantity_count, chain_count, length = split_draws.shape
    autocorrelations = _compute_autocorrelations(split_draws)
    lag_count = 2 * max((length - 1) // 2, 1)
    even_lags = autocorrelations[:, 0:lag_count:2]
    pair_sums = even_lags + autocorrelations[:, 1:lag_count:2]
    pair_sums[:, -1] = 0
    is_initial_positive = np.logical_and.accumulate(pair_sums > 0, axis=1)
    monotone_sums = np.minimum.accumulate(pair_sums, axis=1) * is_initial_positive
    correlation_time = 2 * monotone_sums.sum(axis=1) - 1
    # As in Stan, the next even lag reduces the variance of the estimate for antithetic chains.
    next_even_lag = even_lags[np.arange(quantity_count), is_initial_positive.sum(axis=1)]
    correlation_time += np.maximum(next_even_lag, 0)
    draw_count = chain_count * length
    return np.asarray(draw_count / np.maximum(correlation_time, 1 / math.log10(draw_count)))
