"""The data that say what a reported posterior rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlstan.records.selection import PosteriorMoments


@dataclass(frozen=True)
class Heterogeneity(PosteriorMoments):
    """The posterior of tau for the shared element `parameter`, on the unconstrained scale."""

    parameter: str
    median: float


@dataclass(frozen=True)
class BorrowingRecord:
    """The weights of the models `all` and `selected`, and the heterogeneity of each element."""

    model_weights: Mapping[str, float]
    heterogeneity: Sequence[Heterogeneity]
    reliable: bool
