"""Validation of user input by pydantic, with errors reported as `InputError`.

A schema is a plain dataclass whose annotations carry the constraints. The annotations are `type`
aliases, which Python evaluates lazily, so pydantic is imported at the first validation.
"""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypedDict

import numpy as np
lazy import pydantic
lazy import pydantic_core

from mlstan.exceptions import raise_input_errors
from mlstan.utils.messages import format_suggestion
from mlstan.utils.types import FilePath

UNVALIDATED = frozendict(is_validated=False)
"""Metadata for a dataclass field whose value is neither inspected nor copied."""

_REQUIREMENT_ERROR = "requirement"
_ABBREVIATED_REPR = reprlib.Repr(maxstring=80, maxother=80)


def describe_requirement(requirement: str) -> pydantic.WrapValidator:
    """Create an annotation that reports any error of its type as "It must be `requirement`".

    Errors that an inner annotation has already described are more specific, and are kept.
    """

    def validate_or_describe(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError as error:
            if all(details["type"] == _REQUIREMENT_ERROR for details in error.errors()):
                raise
            raise pydantic_core.PydanticCustomError(_REQUIREMENT_ERROR, requirement) from None

    return pydantic.WrapValidator(validate_or_describe)


def require_predicate(predicate: Callable[[Any], bool]) -> pydantic.AfterValidator:
    """Create an annotation that rejects a value for which `predicate` is false."""

    def check_predicate(value: Any) -> Any:
        if not predicate(value):
            raise ValueError("The predicate is false.")
        return value

    return pydantic.AfterValidator(check_predicate)


def _convert_numpy_scalar(value: Any) -> Any:
    # A NumPy scalar has a different repr, which would change the seeds derived from it.
    return value.item() if isinstance(value, np.generic) else value


def _resolve_path(path: FilePath, info: pydantic.ValidationInfo) -> FilePath:
    return path if info.context is None else info.context / Path(path).expanduser()


type Integer = Annotated[int, pydantic.BeforeValidator(_convert_numpy_scalar)]
type Number = Annotated[float, pydantic.BeforeValidator(_convert_numpy_scalar)]
type Text = Annotated[str, pydantic.Field(min_length=1), describe_requirement("non-empty text")]
type PriorText = Annotated[str, describe_requirement('text, such as "normal(0, 1)"')]
type ResolvedPath = Annotated[
    str | pydantic.InstanceOf[PathLike[str]], pydantic.AfterValidator(_resolve_path)
]
"""A path that `validate_arguments` resolves against its `base_directory`."""


def validate_arguments(
    schema: type, arguments: Mapping[str, Any], base_directory: Path | None = None
) -> dict[str, Any]:
    """Validate keyword arguments against the fields of a dataclass.

    Parameters
    ----------
    schema
        The dataclass. It is not instantiated.
    arguments
        The values of some or all of the fields, by name.
    base_directory
        The directory that relative paths start from. By default, paths are left unchanged.

    Returns
    -------
    dict
        The validated `arguments`. Defaults are not added.

    Raises
    ------
    InputError
        With one message for each unknown key and invalid value.
    """
    validated: dict[str, Any] = {}
    errors: list[str] = []
    try:
        validated = _build_adapter(schema).validate_python(dict(arguments), context=base_directory)
    except pydantic.ValidationError as error:
        errors = [_format_error(schema, details) for details in error.errors()]
    raise_input_errors(errors)
    return validated


def validate_instance(schema: type, instance: object) -> None:
    """Validate the fields of `schema` on a frozen `instance`, and store the converted values."""
    arguments = {field.name: getattr(instance, field.name) for field in fields(schema)}
    vars(instance).update(validate_arguments(schema, arguments))


def format_value(value: Any) -> str:
    """Return the repr of `value`, abbreviated if it is long."""
    return _ABBREVIATED_REPR.repr(value)


@cache
def _build_adapter(schema: type) -> pydantic.TypeAdapter[dict[str, Any]]:
    annotations = {
        field.name: field.type if field.metadata.get("is_validated", True) else Any
        for field in fields(schema)
    }
    arguments_type = TypedDict(schema.__name__, annotations, total=False)  # type: ignore[misc]
    configured_type: Any = pydantic.with_config(strict=True, extra="forbid")(arguments_type)
    return pydantic.TypeAdapter(configured_type)


def _format_error(schema: type, details: pydantic_core.ErrorDetails) -> str:
    key, *subscripts = details["loc"]
    if details["type"] == "extra_forbidden":
        suggestion = format_suggestion(str(key), [field.name for field in fields(schema)])
        return f"unknown key '{key}'. {suggestion}"
    location = str(key) + "".join(f"[{subscript!r}]" for subscript in subscripts)
    is_described = details["type"] == _REQUIREMENT_ERROR
    remedy = f"It must be {details['msg']}" if is_described else details["msg"]
    return f"{location} is {format_value(details['input'])}. {remedy}."
