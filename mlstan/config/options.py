"""The options of a run, and their valid ranges."""

from dataclasses import dataclass
from typing import Annotated, Any

lazy from pydantic import Field

from mlstan.config.limits import MAX_DRAWS
from mlstan.config.validation import (
    Integer,
    Number,
    describe_requirement,
    require_predicate,
    validate_arguments,
    validate_instance,
)

type Method = Annotated[
    str,
    require_predicate(lambda method: method in ("bridge", "laplace")),
    describe_requirement('"bridge" or "laplace"'),
]
type Borrowing = Annotated[
    str,
    require_predicate(lambda borrowing: borrowing in ("robust", "selected")),
    describe_requirement('"robust" or "selected"'),
]
type OutlierProbability = Annotated[
    Number, Field(ge=0, le=1), describe_requirement("a probability from 0 to 1")
]
type Layout = Annotated[
    str,
    require_predicate(lambda layout: layout in ("named", "packed")),
    describe_requirement('"named" or "packed"'),
]
type ConflictThreshold = Annotated[
    Number, Field(ge=0, lt=1), describe_requirement("a number from 0 up to, but not including, 1")
]
type Probability = Annotated[
    Number, Field(gt=0, lt=1), describe_requirement("a probability above 0 and below 1")
]
type PositiveNumber = Annotated[Number, Field(gt=0), describe_requirement("a number above 0")]
type SoftTieSd = Annotated[
    Annotated[Number, Field(gt=0, allow_inf_nan=False)] | str | None,
    describe_requirement('a number above 0, or a prior such as "normal(0, 0.5)"'),
]
type LinkSd = Annotated[
    Annotated[Number, Field(ge=0, allow_inf_nan=False)] | str | None,
    describe_requirement('a number, 0 or more, or a prior such as "normal(0, 0.5)"'),
]
type Seed = Annotated[Integer, Field(ge=0), describe_requirement("an integer, 0 or more")]
type RowCount = Annotated[Integer, Field(ge=1), describe_requirement("an integer, 1 or more")]
type ReplicationCount = Annotated[
    Integer, Field(ge=2), describe_requirement("an integer, 2 or more")
]
type EvidenceDrawCount = Annotated[
    Integer, Field(ge=200, le=10**7), describe_requirement("an integer from 200 to 10,000,000")
]
type PosteriorDrawCount = Annotated[
    Integer, Field(ge=100, le=10**6), describe_requirement("an integer from 100 to 1,000,000")
]


@dataclass(frozen=True)
class Options:
    """The options that a result records. `Study.select` describes each of them.

    The defaults are those of a fit as linked, with no guard. `Study` has the user's defaults.
    """

    method: Method = "bridge"
    max_conflict: ConflictThreshold = 0.0
    seed: Seed = 1
    max_draws: EvidenceDrawCount = MAX_DRAWS
    draws: PosteriorDrawCount = 4000
    borrowing: Borrowing = "selected"
    outlier_probability: OutlierProbability = 0.1

    def __post_init__(self) -> None:
        validate_instance(Options, self)


@dataclass(frozen=True, kw_only=True)
class _AllOptions(Options):
    """The schema of `validate_option`. It adds the options that only some commands take."""

    layout: Layout
    inclusion: Probability
    error: PositiveNumber
    sd: SoftTieSd
    min_rows: RowCount
    detailed: bool
    replications: ReplicationCount


def validate_option(name: str, value: Any) -> None:
    """Raise `InputError` if `value` is not valid for the option `name`."""
    validate_arguments(_AllOptions, {name: value})
