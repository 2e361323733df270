"""The input and the output of a prediction, for every kind of learner."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlstan.config.limits import LOG_LIK
from mlstan.utils.types import BoolArray, Variables


class PredictiveDraws(NamedTuple):
    """Generated quantities by name.

    `is_scored` says that `log_lik` is that of the new outcomes. `row_labels` is set for a formula,
    whose arrays have one column for each row.
    """

    draws: Variables
    is_scored: bool
    row_labels: NDArray[Any] | None = None


@dataclass(frozen=True, eq=False)
class PredictedRows:
    """The `indices`, among all the `labels` of a table, of the rows that can be predicted.

    `has_outcome` has one entry for each of `indices`.
    """

    labels: NDArray[Any]
    indices: NDArray[np.intp]
    has_outcome: BoolArray


@dataclass(frozen=True, eq=False)
class PredictionData:
    """The Stan data entries to replace, and the outputs that are valid with them."""

    data: Mapping[str, Any]
    output_names: Collection[str]
    is_scored: bool
    rows: PredictedRows | None = None

    def collect_draws(self, variables: Variables) -> PredictiveDraws:
        """Select the valid outputs from `variables`. A row that cannot be predicted gets NaN."""
        draws = {
            name: values
            for name, values in variables.items()
            if name.split(".")[0] in self.output_names
        }
        if (rows := self.rows) is None:
            return PredictiveDraws(draws, self.is_scored)
        for name, values in draws.items():
            is_valid = rows.has_outcome if name == LOG_LIK else np.ones_like(rows.has_outcome)
            if is_valid.sum() < len(rows.labels):
                draws[name] = np.full((len(values), len(rows.labels)), np.nan)
                draws[name][:, rows.indices[is_valid]] = values[:, is_valid]
        return PredictiveDraws(draws, self.is_scored, rows.labels)
