"""Validate a learner's data against its program's declarations, and convert it to their types."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mlstan.exceptions import InputError
from mlstan.stan.evaluation import Value, try_evaluate
from mlstan.stan.printer import DEFAULT_PRINTER, quote_statement
from mlstan.stan.syntax import Body, Expr, Type, get_declarations
from mlstan.utils.files import read_text
from mlstan.utils.messages import format_suggestion
from mlstan.utils.types import Shape

_MAX_STAN_INT = 2**31 - 1
# In an expected shape, a size that cannot be evaluated without the compiled program.
_UNKNOWN_SIZE = -1
# The strings that CmdStan's JSON format accepts as numbers, in lower case.
_NONFINITE_STRINGS = frozenset({"nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"})
_MISSING_VALUE_STRINGS = ("<NA>", "NA")


def read_json_data(path: Path) -> dict[str, Any]:
    """Read the data file at `path`, which is in CmdStan's JSON format.

    Raise `InputError` if the file is unreadable, is not a JSON object, or repeats a key.
    """

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(
                    f"The data file {path} defines the key '{key}' twice. Remove the duplicate."
                )
        return dict(pairs)

    try:
        data = json.loads(read_text(path, "The data file"), object_pairs_hook=build_object)
    except json.JSONDecodeError as error:
        raise InputError(
            f"The data file {path} is not valid JSON: {error.msg} at line {error.lineno},"
            f" column {error.colno}. Write it in CmdStan's JSON format."
        ) from None
    if not isinstance(data, dict):
        raise InputError(
            f'The data file {path} must contain one JSON object, as in {{"N": 3, ...}}.'
        )
    return data


def coerce_data(
    declarations: Body, raw_data: Mapping[str, Any], nan_allowed: bool
) -> tuple[dict[str, Any], list[str]]:
    """Convert data to the declared types, and check its shapes and bounds.

    Parameters
    ----------
    declarations
        The program's data block.
    raw_data
        The user's values, by variable name. Undeclared names are ignored, and a variable of
        size 0 may be omitted.
    nan_allowed
        Whether real variables may contain NaN.

    Returns
    -------
    values : dict
        Each valid variable as a NumPy array. A Stan tuple becomes a tuple, and an array of
        tuples becomes a list. A complex value has a last axis of real and imaginary parts.
    errors : list of str
        One message for each variable that is missing or invalid.
    """
    values: dict[str, Any] = {}
    errors = []
    for declaration in declarations:
        name, declared_type = declaration.name, declaration.type
        try:
            if name not in raw_data and not _is_empty(declared_type, values):
                remedy = _format_missing_variable_remedy(name, declarations, raw_data)
                raise InputError(f"'{name}' is missing from the data. {remedy}")
            raw_value = raw_data.get(name, [])
            values[name] = _coerce_value(name, declared_type, raw_value, values, nan_allowed)
        except InputError as error:
            errors.append(f"{error} It is declared as {quote_statement(declaration)}.")
    return values, errors


def iter_leaf_values(declared_type: Type, value: Any) -> Iterator[Value]:
    """Yield the coerced `value` as one array for each item of `declared_type.iter_leaves`."""
    if not declared_type.members:
        yield value
    elif isinstance(value, tuple):
        for member_type, member_value in zip(declared_type.members, value, strict=True):
            yield from iter_leaf_values(member_type, member_value)
    elif value:
        leaves_by_element = (iter_leaf_values(declared_type, element) for element in value)
        yield from map(np.array, zip(*leaves_by_element, strict=True))
    else:
        yield from (np.zeros(0) for _ in declared_type.iter_leaves(""))


def format_element(name: str, index: tuple[Any, ...]) -> str:
    """Return Stan's 1-based notation for the element of `name` at the 0-based `index`."""
    if len(index) == 0:
        return name
    return f"{name}[{','.join(str(position + 1) for position in index)}]"


def format_shape(shape: Shape) -> str:
    """Describe `shape` for an error message, as in "of size 2 x 3". A negative size is "any"."""
    if not shape:
        return "a scalar"
    return "of size " + " x ".join("any" if size < 0 else str(size) for size in shape)


def _evaluate_data_expression(expr: Expr, variables: Mapping[str, Any]) -> Value | None:
    """Like `try_evaluate`, but also evaluate a member of a tuple variable, such as `n.1`."""
    values = dict(variables)

    def replace_member(node: Expr) -> Expr:
        if node.kind != "member" or node.args[0].unparenthesised.kind != "name":
            return node
        tuple_name = node.args[0].unparenthesised.text
        member_name = f"{tuple_name}.{node.text}"
        if tuple_name in values:
            values[member_name] = values[tuple_name][int(node.text) - 1]
        return Expr("name", member_name)

    return try_evaluate(expr.rewrite(replace_member), values)


def _evaluate_size(name: str, size: Expr, variables: Mapping[str, Any]) -> int:
    """Return a declared `size` of the variable `name`, or `_UNKNOWN_SIZE`."""
    value = _evaluate_data_expression(size, variables)
    if value is not None and value < 0:
        raise InputError(
            f"'{name}' has a negative size, as {DEFAULT_PRINTER(size)} is {value}. Correct it."
        )
    return _UNKNOWN_SIZE if value is None else int(value)


def _is_empty(declared_type: Type, variables: Mapping[str, Any]) -> bool:
    return any(_evaluate_data_expression(size, variables) == 0 for size in declared_type.shape)


def _format_missing_variable_remedy(
    name: str, declarations: Body, raw_data: Mapping[str, Any]
) -> str:
    """Suggest an undeclared key of `raw_data` that resembles `name`, or else adding `name`."""
    declared_names = get_declarations(declarations)
    undeclared_keys = [str(key) for key in raw_data if key not in declared_names]
    suggestion = format_suggestion(name, undeclared_keys)
    return suggestion if suggestion.startswith("Did you mean") else "Add it to the data."


def _coerce_value(
    name: str, declared_type: Type, raw_value: Any, variables: Mapping[str, Any], nan_allowed: bool
) -> Any:
    """Convert `raw_value` to `declared_type`, whose sizes and bounds may use `variables`."""
    if declared_type.members:
        return _coerce_tuple(name, declared_type, raw_value, variables, nan_allowed)

    array = _convert_to_numeric_array(name, raw_value)
    expected_shape = tuple(_evaluate_size(name, size, variables) for size in declared_type.shape)
    if declared_type.name.startswith("complex"):
        expected_shape += (2,)
        if np.iscomplexobj(array):
            array = np.stack([array.real, array.imag], axis=-1)
    elif np.iscomplexobj(array):
        raise InputError(f"'{name}' contains complex numbers. Pass real numbers.")
    array = _coerce_shape(name, array, expected_shape)

    is_integer = declared_type.name == "int"
    if is_integer or not nan_allowed:
        _check_elements(name, array, np.isnan(array), "a missing value. Remove or impute it")
    if is_integer:
        _check_elements(name, array, array != np.round(array), "not a whole number. Correct it")
        is_too_large = abs(array) > _MAX_STAN_INT
        _check_elements(name, array, is_too_large, "too large for a Stan int. Rescale it")
    _check_bounds(name, array, declared_type, variables)
    return array.astype(int if is_integer else float)


def _coerce_tuple(
    name: str, declared_type: Type, raw_value: Any, variables: Mapping[str, Any], nan_allowed: bool
) -> Any:
    """Convert `raw_value` to a tuple, or to nested lists of tuples for an array type."""
    if declared_type.dims:
        outer_dim, *inner_dims = declared_type.dims
        size = _evaluate_size(name, outer_dim, variables)
        if not isinstance(raw_value, list) or size not in (_UNKNOWN_SIZE, len(raw_value)):
            raise InputError(f"'{name}' must be a list of {DEFAULT_PRINTER(outer_dim)} elements.")
        element_type = Type("tuple", dims=tuple(inner_dims), members=declared_type.members)
        return [
            _coerce_tuple(f"{name}[{number}]", element_type, element, variables, nan_allowed)
            for number, element in enumerate(raw_value, 1)
        ]

    if isinstance(raw_value, Mapping):
        # CmdStan's JSON keys are "1", "2", ...; zero padding sorts them numerically.
        raw_value = [raw_value[key] for key in sorted(raw_value, key=lambda key: str(key).zfill(9))]
    member_types = declared_type.members
    if not isinstance(raw_value, list | tuple) or len(raw_value) != len(member_types):
        raise InputError(f"'{name}' must be a tuple of {len(member_types)} elements.")
    members = enumerate(zip(member_types, raw_value, strict=True), 1)
    return tuple(
        _coerce_value(f"{name}.{number}", member_type, member_value, variables, nan_allowed)
        for number, (member_type, member_value) in members
    )


def _convert_to_numeric_array(name: str, raw_value: Any) -> Value:
    """Convert `raw_value` to a float or complex array, with NaN for each missing value."""
    if isinstance(raw_value, np.ma.MaskedArray):
        raw_value = np.ma.filled(raw_value.astype(float), np.nan)
    try:
        array = np.asarray(raw_value)
    except ValueError:
        raise InputError(
            f"The rows of '{name}' differ in length. Pass a rectangular array."
        ) from None
    if array.dtype.kind == "c":
        return array
    if array.dtype.kind in "biuf":
        return array.astype(float)
    if array.dtype.kind in "mM":
        raise InputError(f"'{name}' contains dates or durations. Convert them to numbers.")

    elements = np.asarray(raw_value, dtype=object)
    numbers = np.empty(elements.shape)
    for index, element in np.ndenumerate(elements):
        is_number = isinstance(element, int | float | np.number | np.bool_)
        if element is None or str(element) in _MISSING_VALUE_STRINGS:
            numbers[index] = np.nan
        elif is_number or str(element).lower() in _NONFINITE_STRINGS:
            numbers[index] = float(element)
        else:
            raise InputError(
                f"{format_element(name, index)} is {element!r}, which is no number. Correct it."
            )
    return numbers


def _coerce_shape(name: str, array: Value, expected_shape: Shape) -> Value:
    """Return `array` with `expected_shape`, in which `_UNKNOWN_SIZE` matches any size."""
    has_expected_ndim = array.ndim == len(expected_shape)
    if has_expected_ndim and all(
        expected_size in (_UNKNOWN_SIZE, size)
        for expected_size, size in zip(expected_shape, array.shape, strict=True)
    ):
        return array
    if array.size == 0 and (0 in expected_shape or _UNKNOWN_SIZE in expected_shape):
        return array.reshape([max(size, 0) for size in expected_shape])
    # R does not distinguish a scalar from a vector of length 1 when it writes JSON.
    squeezed_shape = tuple(size for size in expected_shape if size != 1)
    if not has_expected_ndim and array.squeeze().shape == squeezed_shape:
        return array.reshape(expected_shape)
    raise InputError(
        f"'{name}' is {format_shape(array.shape)}, but must be {format_shape(expected_shape)}."
        " Correct the value or its declared sizes."
    )


def _check_bounds(
    name: str, array: Value, declared_type: Type, variables: Mapping[str, Any]
) -> None:
    """Check `array` against each bound of `declared_type` that can be evaluated."""
    for bound, violates_bound, description in (
        (declared_type.lower, np.less, "below its lower bound"),
        (declared_type.upper, np.greater, "above its upper bound"),
    ):
        if bound is None:
            continue
        bound_value = _evaluate_data_expression(bound, variables)
        # A vector bound applies to each vector of an array.
        if bound_value is not None and bound_value.shape in (
            array.shape[axis:] for axis in range(array.ndim + 1)
        ):
            message = f"{description}, {DEFAULT_PRINTER(bound)}. Correct the value or the bound"
            _check_elements(name, array, violates_bound(array, bound_value), message)


def _check_elements(name: str, array: Value, is_invalid: Value, message: str) -> None:
    """Raise `InputError` with `message` for the first element of `array` where `is_invalid`."""
    if np.any(is_invalid):
        index = tuple(np.argwhere(is_invalid)[0])
        raise InputError(
            f"{format_element(name, index)} is {array[index]:.10g}, which is {message}."
        )
