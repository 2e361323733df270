"""Replace some entries of a Stan program's data, for prediction."""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from mlstan.config.limits import LOG_LIK
from mlstan.exceptions import InputError, raise_input_errors
from mlstan.learners.observations import select_data_arrays
from mlstan.learners.prediction import PredictionData
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.dataflow import Dependencies, find_output_dependencies
from mlstan.stan.evaluation import try_evaluate
from mlstan.stan.syntax import Statement, get_declarations
from mlstan.utils.messages import format_names, format_suggestion

_MIN_TYPO_SIMILARITY = 0.75


def build_stan_prediction_data(
    learner_name: str,
    analysis: ProgramAnalysis,
    old_data: Mapping[str, Any],
    new_data: Mapping[str, Any],
    stale_names: Collection[str] = (),
) -> PredictionData:
    """Merge `new_data` into `old_data`, and find the generated quantities that stay valid.

    A size that `new_data` omits is taken from its arrays. An old entry whose size no longer
    matches, such as the outcome, is replaced by a placeholder. Generated quantities that depend on
    a placeholder or on one of `stale_names` are omitted.

    Raises
    ------
    InputError
        If `new_data` has an unknown name, or leaves no generated quantity valid.
    """
    program, declarations = analysis.program, get_declarations(analysis.program.data)
    quantity_names = list(get_declarations(program.generated_quantities))
    if not quantity_names:
        raise InputError(
            f"Learner '{learner_name}': {program.file} has no generated quantities, so it predicts"
            " nothing. Add some, as in `array[N] real y_new = normal_rng(mu, sigma);`."
        )
    raise_input_errors(_find_misspelt_names(learner_name, old_data, new_data))
    data = dict(old_data) | {name: new_data[name] for name in declarations if name in new_data}
    for name in declarations.keys() & new_data.keys():
        shape = np.shape(np.asarray(new_data[name], dtype=object))
        for size, length in zip(declarations[name].type.shape, shape, strict=False):
            if size.kind == "name" and size.text not in new_data:
                data[size.text] = length
    placeholders = {}
    for name, declaration in declarations.items():
        if name not in new_data and (value := _build_placeholder(declaration, data)) is not None:
            data[name] = placeholders[name] = value

    dependencies = find_output_dependencies(program)
    valid_names = [
        name for name in quantity_names if dependencies[name].sources.isdisjoint(placeholders)
    ]
    if not valid_names:
        raise InputError(
            f"The new data for '{learner_name}' changes the size of {format_names(placeholders)},"
            " which every generated quantity needs. Give new values for it."
        )
    valid_names = [
        name for name in valid_names if dependencies[name].sources.isdisjoint(stale_names)
    ]
    # log_lik scores the new data only if that data has the outcome.
    log_lik = dependencies.get(LOG_LIK, Dependencies())
    outcome_names = frozenset().union(*log_lik.variates) or log_lik.sources
    has_outcome = not (select_data_arrays(analysis, outcome_names) or outcome_names).isdisjoint(
        new_data
    )
    return PredictionData(data, valid_names, is_scored=has_outcome or not new_data)


def _find_misspelt_names(
    learner_name: str, old_data: Mapping[str, Any], new_data: Mapping[str, Any]
) -> Iterator[str]:
    """Yield an error for each likely typo, since ignoring it would leave old data in use."""
    unchanged_names = [name for name in old_data if name not in new_data]
    unknown_names = [str(name) for name in new_data if name not in old_data]
    prefix = f"Learner '{learner_name}' has no data"
    if new_data and len(unknown_names) == len(new_data):
        yield f"{prefix} '{unknown_names[0]}'. {format_suggestion(unknown_names[0], old_data)}"
        return
    for name in unknown_names:
        if matches := get_close_matches(name, unchanged_names, 1, _MIN_TYPO_SIMILARITY):
            yield f"{prefix} '{name}'. {format_suggestion(name, matches)}"


def _build_placeholder(declaration: Statement, data: Mapping[str, Any]) -> Any:
    """Return values within the declared bounds if the old ones have the wrong size, else None."""
    declared_type = declaration.type
    sizes = [try_evaluate(size, data) for size in declared_type.shape]
    if declared_type.members or any(size is None or size.size != 1 or size < 0 for size in sizes):
        return None
    shape = tuple(int(size.item()) for size in sizes if size is not None)
    if shape == np.shape(data[declaration.name])[: len(shape)]:
        return None
    bounds = (
        try_evaluate(bound, data) for bound in (declared_type.lower, declared_type.upper) if bound
    )
    return np.full(shape, next((bound for bound in bounds if bound is not None), 1))
