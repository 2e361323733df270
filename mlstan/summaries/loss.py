"""The loss by which both forms of a surrogate are fitted, and its optimiser."""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import minimize

from mlstan.backend.executors import limit_blas_threads
from mlstan.utils.types import FloatArray

_LBFGS_HISTORY_SIZE = 20


def compute_huber_loss(residuals: FloatArray, weights: FloatArray) -> tuple[float, FloatArray]:
    """Return the pseudo-Huber loss, which is robust to outliers, and its gradient."""
    terms = np.sqrt(1 + weights * residuals**2)
    return float((terms - 1).sum()), weights * residuals / terms


def minimise_loss(
    compute_loss: Callable[[FloatArray], tuple[float, FloatArray]],
    initial: FloatArray,
    bounds: FloatArray,
    max_iterations: int,
) -> FloatArray:
    """Minimise `compute_loss`, which also returns its gradient, by L-BFGS-B from `initial`.

    `bounds` has one row for each parameter, with its lower and its upper bound.
    """
    # SciPy loads its own BLAS, so the lazy import must resolve before the limit is applied.
    run_optimiser = minimize
    with limit_blas_threads():
        solution = run_optimiser(
            compute_loss,
            initial,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds.tolist(),
            options={"maxiter": max_iterations, "maxcor": _LBFGS_HISTORY_SIZE},
        )
    return np.asarray(solution.x)
