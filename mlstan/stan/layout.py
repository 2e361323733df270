"""Stan's storage layout: the unconstrained size of a type, and the order of its elements."""

from typing import Any

from numpy.typing import NDArray

from mlstan.stan.syntax import Type
from mlstan.utils.types import Shape


def count_unconstrained_values(type_name: str, sizes: Shape) -> int:
    """Return the unconstrained dimension of a non-array type named `type_name` with `sizes`."""
    row_count, column_count = (*sizes, 1, 1)[:2]
    match type_name:
        case "simplex" | "sum_to_zero_vector" | "column_stochastic_matrix":
            return max(row_count - 1, 0) * column_count
        case "row_stochastic_matrix":
            return row_count * max(column_count - 1, 0)
        case "sum_to_zero_matrix":
            return max(row_count - 1, 0) * max(column_count - 1, 0)
        case "corr_matrix" | "cholesky_factor_corr":
            return row_count * (row_count - 1) // 2
        case "cov_matrix" | "cholesky_factor_cov":
            triangle_size = column_count * (column_count + 1) // 2
            return triangle_size + (row_count - column_count) * column_count
    values_per_element = 2 if type_name.startswith("complex") else 1
    return row_count * column_count * values_per_element


def flatten_array(array: NDArray[Any], declared_type: Type) -> NDArray[Any]:
    """Flatten `array`, a value of `declared_type`, in Stan's storage order.

    Array dimensions are row-major, and each matrix is column-major.
    """
    if len(declared_type.sizes) == 2:
        row_axis = len(declared_type.dims)
        array = array.swapaxes(row_axis, row_axis + 1)
    return array.ravel()


def unflatten_array(values: NDArray[Any], declared_type: Type, shape: Shape) -> NDArray[Any]:
    """Invert `flatten_array` along the last axis of `values`, which expands to `shape`."""
    leading_shape = values.shape[:-1]
    if len(declared_type.sizes) < 2:
        return values.reshape((*leading_shape, *shape))
    *array_dims, row_count, column_count = shape
    return values.reshape(*leading_shape, *array_dims, column_count, row_count).swapaxes(-1, -2)
