"""Draw random values that satisfy the constraints of a Stan type."""

import numpy as np
from numpy.typing import ArrayLike

from mlstan.stan.syntax import Type
from mlstan.utils.types import FloatArray, Shape


def draw_value(
    declared_type: Type,
    shape: Shape,
    bounds: tuple[ArrayLike, ArrayLike],
    rng: np.random.Generator,
    scale: float,
) -> FloatArray:
    """Return a value of `declared_type` and `shape` whose unconstrained values are within `scale`.

    `bounds` are the lower and upper bounds of an unstructured type, and may be infinite.
    """
    values = np.asarray(rng.uniform(-scale, scale, shape))
    if declared_type.is_structured:
        return _apply_structure(declared_type.name, values)
    lower, upper = map(np.asarray, bounds)
    with np.errstate(invalid="ignore"):
        values = np.select(
            [np.isfinite(lower) & np.isfinite(upper), np.isfinite(lower), np.isfinite(upper)],
            [
                lower + (upper - lower) / (1 + np.exp(-values)),
                lower + np.exp(values),
                upper - np.exp(values),
            ],
            values,
        )
    return np.asarray(values)


def _apply_structure(type_name: str, values: FloatArray) -> FloatArray:
    """Map unconstrained `values` to the structured type `type_name`, along their last axes."""
    positive = np.exp(values)
    match type_name:
        case "simplex" | "row_stochastic_matrix" | "column_stochastic_matrix":
            axis = -2 if type_name.startswith("column") else -1
            return np.asarray(positive / positive.sum(axis, keepdims=True))
        case "ordered" | "positive_ordered":
            return np.sort(values if type_name == "ordered" else positive)
        case "unit_vector":
            return np.asarray(values / np.linalg.norm(values, axis=-1, keepdims=True))
        case "sum_to_zero_vector" | "sum_to_zero_matrix":
            centred = values - values.mean(-1, keepdims=True)
            return np.asarray(
                centred - centred.mean(-2, keepdims=True) if "matrix" in type_name else centred
            )
    factor = np.tril(values, -1) + positive * np.eye(*values.shape[-2:])
    if "corr" in type_name:
        factor /= np.linalg.norm(factor, axis=-1, keepdims=True)
    return np.asarray(factor if "cholesky" in type_name else factor @ factor.swapaxes(-1, -2))
