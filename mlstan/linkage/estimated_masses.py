"""Group the shared elements whose prior mass has no closed form and must be estimated."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from mlstan.exceptions import InputError
from mlstan.linkage.element_priors import SharedPrior
from mlstan.linkage.factorisation import find_ancestors
from mlstan.linkage.sharing import PRIVATE, Sharing
from mlstan.utils.disjoint_set import DisjointSet
from mlstan.utils.messages import format_names


@dataclass(frozen=True, eq=False)
class EstimatedMassGroup:
    """Shared `elements` whose joint prior mass is estimated as one integral.

    Groups with an equal `key` have equal masses, so one estimate applies to all of them.
    """

    elements: tuple[int, ...]
    key: Hashable


def group_estimated_masses(
    sharing: Sharing, priors: Sequence[SharedPrior]
) -> list[EstimatedMassGroup]:
    """Partition the elements whose `priors` have no closed-form mass into independent groups.

    Raises
    ------
    InputError
        If a mass depends on a parameter that is private, or is shared by different learners.
    """
    partition = DisjointSet[int]()
    for element, shared_prior in enumerate(priors):
        reference = sharing.references[element][0]
        prior = shared_prior.get_effective_prior(reference.learner)
        if prior.log_mass is None:
            partition.merge_items(_find_coupled_elements(sharing, shared_prior, element))
    return [_build_group(sharing, priors, sorted(subset)) for subset in partition.list_subsets()]


def _find_coupled_elements(sharing: Sharing, shared_prior: SharedPrior, element: int) -> set[int]:
    """Return the elements that must be integrated together with `element`.

    These are its cell, the unit of its multivariate prior and its transitive hyperparameters.
    """
    reference = sharing.references[element][0]
    prior = shared_prior.get_effective_prior(reference.learner)
    coupled = {*sharing.get_cell_elements(reference).tolist(), *prior.unit}
    if prior.is_constant:
        return coupled
    analysis = sharing.get_learner(reference).analysis
    dependencies = find_ancestors(analysis, [reference.parameter])
    if not dependencies:
        return coupled
    elements = sharing.elements[reference.learner]
    if private_names := sorted(dependencies - elements.keys()):
        verb = "is" if len(private_names) == 1 else "are"
        raise InputError(
            f"Learner '{reference.learner}': the normalising constant of the prior on"
            f" '{reference.parameter}' depends on {format_names(map(repr, private_names))}, which"
            f" {verb} not shared. Truncate the prior at its bounds with T[,]."
        )
    for name in dependencies | {reference.parameter}:
        coupled |= set(elements[name].tolist()) - {PRIVATE}
    return coupled


def _build_group(
    sharing: Sharing, priors: Sequence[SharedPrior], elements: list[int]
) -> EstimatedMassGroup:
    """Return the group of `elements`, after checking that the same learners share all of them."""
    learner_name = sharing.references[elements[0]][0].learner
    if len({sharing.get_learner_names(element) for element in elements}) > 1:
        names = dict.fromkeys(sharing.references[element][0].parameter for element in elements)
        raise InputError(
            f"Learner '{learner_name}': the normalising constant of the prior depends jointly on"
            f" {format_names(map(repr, names))}, which are shared by different sets of learners."
            " Share them among the same learners, or truncate the prior at its bounds with T[,]."
        )
    prior = priors[elements[0]].get_effective_prior(learner_name)
    if len(elements) == 1 and prior.is_constant and prior.statement:
        return EstimatedMassGroup(tuple(elements), key=(prior.family, prior.symbolic_values))
    return EstimatedMassGroup(tuple(elements), key=tuple(elements))
