"""The data of a study's static check."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CheckRecord:
    """The structure of a study in which no error can be found without compiling.

    Attributes
    ----------
    graph
        The groups of learners in which every pair is linked.
    ties
        For each tie, a line that names its parameters, followed by a line for each prior.
    unsettled
        The values that only the compiled program can compute.
    """

    learners: list[str]
    graph: list[tuple[str, ...]]
    ties: list[list[str]]
    unsettled: list[str]
    warnings: list[str]
