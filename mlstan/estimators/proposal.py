"""The proposal distribution, and the Warp-III ratio of a posterior to it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from mlstan.estimators.protocols import Density
from mlstan.utils.types import FloatArray

# The values from which a fit chooses. The last is effectively a Gaussian.
DEGREES_OF_FREEDOM_GRID = (4.0, 8.0, 16.0, 40.0, 100.0, 400.0, 1e4)

# Beyond about 20 draws per coordinate, further gradients add more cost than precision.
_GRADIENTS_PER_COORDINATE = 20
_MIN_GRADIENT_COUNT = 600
_MAX_ABSOLUTE_GRADIENT = 1e50
_SHRINKAGE_GRID = (0.0, 0.05, 0.3, 1.0)
# With more training draws per coordinate than this, correlations are not shrunk.
_MAX_SHRINKAGE_DRAWS_PER_COORDINATE = 30
_MIN_RELATIVE_EIGENVALUE = 1e-12


@dataclass(frozen=True, eq=False)
class Proposal:
    """The multivariate Student t of mean + axes @ z, where z has mean 0 and covariance I."""

    mean: FloatArray
    axes: FloatArray
    degrees_of_freedom: float

    @property
    def covariance(self) -> FloatArray:
        """The covariance matrix."""
        return np.asarray(self.axes @ self.axes.T)

    def draw_points(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return `count` independent draws, one per row."""
        chi_square_draws = rng.chisquare(self.degrees_of_freedom, (count, 1))
        scales = np.sqrt((self.degrees_of_freedom - 2) / chi_square_draws)
        standard_draws = scales * rng.standard_normal((count, len(self.mean)))
        return np.asarray(self.mean + standard_draws @ self.axes.T)

    def reflect_points(self, points: FloatArray) -> FloatArray:
        """Return `points` reflected in the mean, which preserves their proposal density."""
        return 2 * self.mean - points

    def log_density(self, points: FloatArray) -> FloatArray:
        """Return the normalised log density at each row of `points`."""
        squared_distances = self.compute_squared_distances(points)
        return self.compute_radial_log_density(squared_distances, self.degrees_of_freedom)

    def compute_squared_distances(self, points: FloatArray) -> FloatArray:
        """Return the squared Mahalanobis distance of each row of `points` from the mean."""
        return np.asarray((((points - self.mean) @ self._inverse_axes.T) ** 2).sum(axis=-1))

    def compute_radial_log_density(
        self, squared_distances: FloatArray, degrees_of_freedom: float
    ) -> FloatArray:
        """Return the log density at `squared_distances` under the given `degrees_of_freedom`."""
        half_dimension = len(self.mean) / 2
        exponent = degrees_of_freedom / 2 + half_dimension
        squared_scale = degrees_of_freedom - 2
        log_constant = math.lgamma(exponent) - math.lgamma(degrees_of_freedom / 2)
        log_constant -= half_dimension * math.log(squared_scale * math.pi) + self._log_determinant
        return log_constant - exponent * np.log1p(squared_distances / squared_scale)

    @cached_property
    def _inverse_axes(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self.axes), dtype=np.float64)

    @cached_property
    def _log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.axes).logabsdet)


def compute_warped_log_ratios(
    model: Density, proposal: Proposal, points: FloatArray, log_densities: FloatArray | None = None
) -> tuple[FloatArray, int]:
    """Compute the log ratios of the symmetrised posterior to the proposal.

    Averaging the density with its reflection preserves its integral and removes its skewness.
    This is the Warp-III transformation of Meng and Schilling (2002).

    Parameters
    ----------
    model
        The unnormalised posterior.
    proposal
        The proposal, whose mean is the centre of the reflection.
    points
        The evaluation points, one per row.
    log_densities
        The log density of `model` at `points`, if it is already known.

    Returns
    -------
    tuple
        The log ratio at each point, and the number of density evaluations that failed.
    """
    if log_densities is None:
        log_densities = model.log_density(points)
    pairs = np.stack([log_densities, model.log_density(proposal.reflect_points(points))])
    log_ratios = np.logaddexp(*pairs) - math.log(2) - proposal.log_density(points)
    return log_ratios, int(np.isinf(pairs).sum())


def fit_proposal_to_draws(model: Density, draws: FloatArray) -> Proposal:
    """Fit a proposal to `draws` of `model`, which have shape (chains, draws, dimension).

    The use of gradients, the shrinkage and the degrees of freedom are chosen to maximise the
    log density of the last third of each chain, under a fit to the first two thirds.
    """
    chain_count, length, dimension = draws.shape
    gradient_count = max(_MIN_GRADIENT_COUNT, _GRADIENTS_PER_COORDINATE * dimension)
    thinned_draws = draws[:, :: max(1, chain_count * length // gradient_count)]
    gradients = np.array([[model.gradient(point)[1] for point in chain] for chain in thinned_draws])
    gradients = np.nan_to_num(gradients).clip(-_MAX_ABSOLUTE_GRADIENT, _MAX_ABSOLUTE_GRADIENT)
    training_length = 2 * thinned_draws.shape[1] // 3
    training_draws = thinned_draws[:, :training_length]
    held_out_draws = thinned_draws[:, training_length:].reshape(-1, dimension)

    may_shrink = chain_count * training_length <= _MAX_SHRINKAGE_DRAWS_PER_COORDINATE * dimension
    scores = {}
    for use_gradients, shrinkage in product((False, True), _SHRINKAGE_GRID if may_shrink else [0]):
        training_gradients = gradients[:, :training_length] if use_gradients else None
        mean, axes = _match_moments(training_draws, training_gradients, shrinkage)
        trial = Proposal(mean, axes, DEGREES_OF_FREEDOM_GRID[0])
        squared_distances = trial.compute_squared_distances(held_out_draws)
        for degrees_of_freedom in DEGREES_OF_FREEDOM_GRID:
            log_densities = trial.compute_radial_log_density(squared_distances, degrees_of_freedom)
            scores[use_gradients, shrinkage, degrees_of_freedom] = log_densities.mean()

    use_gradients, shrinkage, degrees_of_freedom = max(scores, key=scores.__getitem__)
    if use_gradients:
        mean, axes = _match_moments(thinned_draws, gradients, shrinkage)
    else:
        mean, axes = _match_moments(draws, None, shrinkage)
    return Proposal(mean, axes, degrees_of_freedom)


def compute_sample_covariance(draws: FloatArray) -> FloatArray:
    """Return the covariance of the last axis of `draws`, pooled over the other axes."""
    return np.atleast_2d(np.cov(draws.reshape(-1, draws.shape[-1]), rowvar=False))


def factorize_covariance(covariance: FloatArray) -> FloatArray:
    """Return a matrix A with A A' = `covariance`, regularised if `covariance` is singular.

    The correlation matrix is factorised, so the precision does not depend on the scales.
    """
    scales = np.sqrt(np.maximum(covariance.diagonal(), 1e-200))
    return scales[:, None] * _compute_matrix_power(covariance / scales / scales[:, None], 0.5)


def _match_moments(
    draws: FloatArray, gradients: FloatArray | None, shrinkage: float
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and axes of `draws`, with correlations multiplied by 1 - `shrinkage`.

    For a Gaussian in d dimensions, the covariance of the `gradients` is the precision. The
    geometric mean of its inverse and the covariance of the draws is then exact from d + 1 draws,
    whereas the covariance alone needs about d squared.
    """
    mean = draws.mean(axis=(0, 1))
    axes = factorize_covariance(_compute_shrunk_covariance(draws, shrinkage))
    if gradients is not None:
        whitened_precision = axes.T @ _compute_shrunk_covariance(gradients, shrinkage) @ axes
        axes = axes @ _compute_matrix_power(whitened_precision, -0.25)
        # The gradient has expectation 0, so it is a control variate for the mean.
        mean = mean + axes @ (gradients.mean(axis=(0, 1)) @ axes)
    return mean, axes


def _compute_shrunk_covariance(draws: FloatArray, shrinkage: float) -> FloatArray:
    covariance = compute_sample_covariance(draws)
    return (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal())


def _compute_matrix_power(matrix: FloatArray, exponent: float) -> FloatArray:
    """Raise a symmetric `matrix` to `exponent`, with a lower bound on its eigenvalues."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    eigenvalues = np.maximum(eigenvalues, _MIN_RELATIVE_EIGENVALUE * max(eigenvalues[-1], 1))
    return np.asarray((eigenvectors * eigenvalues**exponent) @ eigenvectors.T)
