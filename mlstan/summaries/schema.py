"""The JSON schema of summary files of version 1, which every later release must read.

The field names are the JSON keys, in the file's order. Never rename one: add a new version instead.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from mlstan.config.limits import MAX_PARAMETERS
from mlstan.formulas.priors import ScalarPrior, parse_scalar_prior
from mlstan.stan.distributions import UNIVARIATE_DISTRIBUTIONS
from mlstan.utils.types import Shape

type Vector = list[float]
type Matrix = list[Vector]


class _Schema(BaseModel):
    # Validation is lax, because a JSON tool may rewrite 1 as 1.0 without changing the checksum.
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)


class ParameterV1(_Schema):
    """One summarised element. `index` is 1-based, and an infinite bound is null."""

    name: str
    variable: str
    index: tuple[PositiveInt, ...]
    prior: str
    arguments: tuple[float, ...]
    bounds: tuple[float | None, float | None]

    def build_prior(self) -> ScalarPrior:
        """Return the element's prior, truncated at its bounds."""
        lower, upper = self.bounds
        truncation = (-math.inf if lower is None else lower, math.inf if upper is None else upper)
        return ScalarPrior(self.prior, self.arguments, truncation)

    @model_validator(mode="after")
    def _check_prior(self) -> Self:
        # The distribution's name is the only part of a file that becomes Stan code.
        if self.prior not in UNIVARIATE_DISTRIBUTIONS:
            raise ValueError(f"the prior of {self.name} is no distribution that mlstan supports")
        # The parser checks the number and the range of the arguments.
        parse_scalar_prior(f"{self.prior}({', '.join(map(repr, self.arguments))})", self.name)
        prior = self.build_prior()
        lower, upper = prior.truncation
        if lower >= upper or prior.bounds != prior.truncation:
            raise ValueError(
                f"the bounds of {self.name} are not an interval in its prior's support"
            )
        return self


class FormulaV1(_Schema):
    """A formula's coefficients, their 0-based indices by term, and its other parameters."""

    names: list[str]
    terms: dict[str, list[NonNegativeInt]]
    others: list[str]

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        for term, indices in self.terms.items():
            if any(index >= len(self.names) for index in indices):
                raise ValueError(f"an index of the term {term} is out of range")
        return self


class FitV1(_Schema):
    """A `SurrogateAccuracy`."""

    error: float
    reach: float
    drops: Vector
    errors: Vector

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        _check_shape("errors", self.errors, (len(self.drops),))
        if self.drops != sorted(self.drops):
            raise ValueError("'drops' is not in ascending order")
        return self


class RatioV1(_Schema):
    """A `LikelihoodSurrogate`."""

    centre: Vector
    whitening: Matrix
    level: float
    tail_weight: PositiveFloat
    quadratic: Matrix
    weights: list[PositiveFloat]
    slopes: Matrix
    bends: list[Matrix]


class SummaryV1(_Schema):
    """A summary file, without the keys `format`, `version`, `mlstan` and `checksum`."""

    learner: str
    parameters: Annotated[list[ParameterV1], Field(min_length=1)]
    variables: dict[str, tuple[NonNegativeInt, ...]]
    sizes: dict[str, int]
    formula: FormulaV1 | None
    fit: FitV1
    ratio: RatioV1

    @model_validator(mode="after")
    def _check_variables(self) -> Self:
        # The zero size of an empty variable must not hide its other sizes from the limit.
        element_count = sum(math.prod(filter(None, shape)) for shape in self.variables.values())
        if element_count > MAX_PARAMETERS:
            raise ValueError(f"its variables have more than {MAX_PARAMETERS:,} elements")
        if self.formula is not None and "b" in self.variables:
            _check_shape("names", self.formula.names, self.variables["b"])
        return self

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        for parameter in self.parameters:
            shape = self.variables.get(parameter.variable)
            if shape is None:
                raise ValueError(f"'variables' has no '{parameter.variable}'")
            if len(parameter.index) != len(shape) or any(
                index > size for index, size in zip(parameter.index, shape, strict=True)
            ):
                raise ValueError(f"the index of {parameter.name} is out of range")
        elements = {(parameter.variable, parameter.index) for parameter in self.parameters}
        if len(elements) < len(self.parameters):
            raise ValueError("it must list each parameter once")
        return self

    @model_validator(mode="after")
    def _check_ratio_shapes(self) -> Self:
        ratio, dimension = self.ratio, len(self.parameters)
        term_count, rank = len(ratio.weights), len(ratio.bends)
        _check_shape("centre", ratio.centre, (dimension,))
        _check_shape("whitening", ratio.whitening, (dimension, dimension))
        _check_shape("quadratic", ratio.quadratic, (dimension, dimension + 1))
        _check_shape("slopes", ratio.slopes, (term_count, dimension + 1))
        _check_shape("bends", ratio.bends, (rank, term_count, dimension + 1))
        return self


def _check_shape(key: str, values: Sequence[Any], shape: Shape) -> None:
    if not _has_shape(values, shape):
        raise ValueError(f"'{key}' has a wrong size. Its shape must be {list(shape)}")


def _has_shape(values: Any, shape: Shape) -> bool:
    """Unlike NumPy's shape, this accepts an empty list for any shape that starts with 0."""
    if not isinstance(values, list):
        return not shape
    return shape[:1] == (len(values),) and all(_has_shape(row, shape[1:]) for row in values)
