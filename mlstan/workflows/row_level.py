"""Identify everything in a search's result that could reveal a single row."""

from collections.abc import Iterator, Sequence

from mlstan.codegen.variables import parse_output_element
from mlstan.inference.engine import Engine
from mlstan.learners.base import ResolvedLearner
from mlstan.learners.row_level import find_row_level_variables, is_small_learner
from mlstan.linkage.plan import Plan
from mlstan.records.snapshot import RowLevelRecord, is_part_of


def build_row_level_record(
    engine: Engine, selected: Sequence[str], names: Sequence[str], quantity_names: Sequence[str]
) -> RowLevelRecord:
    """Return the row-level variables of the learners `names`, which include the `selected` ones."""
    learners = {name: engine.plan.structure.learners[name] for name in names}
    variables = {name: find_row_level_variables(learner) for name, learner in learners.items()}
    parameters = {name: list(entry.parameters) for name, entry in variables.items()}
    outputs = {name: list(entry.outputs) for name, entry in variables.items()}
    for name, parameter in dict.fromkeys(_iter_exposed_copies(engine.plan, selected, parameters)):
        parameters[name].append(parameter)
        if not learners[name].get_regression_spec():
            other_names = (
                learners[name].analysis.program.outputs.keys() - learners[name].analysis.parameters
            )
            outputs[name] = sorted(other_names)
    small_names = [name for name, learner in learners.items() if is_small_learner(learner)]
    has_row_level_input = any(
        name in small_names
        or not parse_output_element(learners[name], element).names.isdisjoint(
            [*parameters[name], *outputs[name]]
        )
        for name, element in engine.program.requested_outputs
        if name in selected
    )
    target_names = engine.plan.sharing.get_element_names(selected[0])
    has_row_level_tie = any(is_part_of(x, parameters[selected[0]]) for x in target_names.values())
    return RowLevelRecord(
        parameters={name: entry for name, entry in parameters.items() if entry},
        outputs={name: entry for name, entry in outputs.items() if entry and name in selected},
        quantities=[
            name
            for name in quantity_names
            if not name.startswith("tie_sd") and (has_row_level_input or has_row_level_tie)
        ],
        small_learners=small_names,
    )


def _iter_exposed_copies(
    plan: Plan, selected: Sequence[str], parameters: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """Yield each learner and parameter whose draws only repeat another's row-level parameter.

    That is so if no selected learner has aggregate information about their shared element.
    """
    row_level_elements, informed_elements = set(), set()
    element_names = {name: plan.sharing.get_element_names(name) for name in parameters}
    for name, names_by_element in element_names.items():
        for element, element_name in names_by_element.items():
            if is_part_of(element_name, parameters[name]):
                row_level_elements.add(element)
            elif name in selected and _has_information(plan.structure.learners[name], element_name):
                informed_elements.add(element)
    for name in selected:
        is_formula = plan.structure.learners[name].get_formula_parameters() is not None
        for element in sorted(
            (row_level_elements - informed_elements) & element_names[name].keys()
        ):
            element_name = element_names[name][element]
            if not is_part_of(element_name, parameters[name]):
                yield name, element_name if is_formula else element_name.split("[")[0]


def _has_information(learner: ResolvedLearner, element_name: str) -> bool:
    spec = learner.get_regression_spec()
    if spec and element_name in spec.coefficient_names:
        return bool(learner.data["X"][:, spec.coefficient_names.index(element_name)].any())
    return learner.count_observations() != 0
