"""The joint model of one linkage set: its coordinates, and the owner of each shared prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mlstan.linkage.plan import Plan
from mlstan.linkage.sharing import PRIVATE
from mlstan.linkage.soft_ties import SoftTieScale
from mlstan.stan.link_prior import LinkPrior
from mlstan.utils.types import IntArray

_NO_OWNER = ""


class PriorRole(IntEnum):
    """How one learner contributes to the prior of one of its elements.

    The Stan templates use the integer values.
    """

    PRIVATE = 0
    """The element is not shared, so the learner's prior statement applies."""
    LEARNER_PRIOR = 1
    """The element is shared, and this learner's prior statement is the one that is counted."""
    LINK_PRIOR = 2
    """The element is shared, and the link's prior is counted for this learner."""
    COUNTED_ELSEWHERE = 3
    """The element is shared, and this learner does not own its prior."""


@dataclass(frozen=True, eq=False)
class JointModel:
    """The likelihoods of a set of learners, with each shared element's prior counted once.

    Attributes
    ----------
    plan
        The plan of the study.
    members
        The names of the learners in the set.
    prior_only_elements
        If not None, the model has no likelihood and consists of the prior of these shared
        elements. `members` then only supply the prior statements.
    log_masses
        The log mass of each `EstimatedMassGroup` in the model, by the group's elements.
    """

    plan: Plan
    members: Sequence[str]
    prior_only_elements: Sequence[int] | None = None
    log_masses: Mapping[tuple[int, ...], float] = field(default_factory=dict)

    @cached_property
    def prior_owners(self) -> dict[int, str]:
        """The first member that has each shared element, in ascending order of element."""
        owners = {
            element: name
            for name in reversed(self.members)
            for element in self.plan.shared_elements[name]
        }
        elements = owners if self.prior_only_elements is None else self.prior_only_elements
        return {element: owners[element] for element in sorted(elements)}

    def get_parameter_roles(self, learner_name: str, parameter: str) -> IntArray:
        """Return the `PriorRole` of the learner `learner_name` for each element of `parameter`."""
        elements = self.plan.sharing.elements[learner_name][parameter]
        return self.get_element_roles(elements, learner_name)

    def get_element_roles(
        self, elements: IntArray, learner_names: str | NDArray[np.str_]
    ) -> IntArray:
        """Return the `PriorRole` of each of `elements`, which are shared indices or `PRIVATE`.

        `learner_names` is the learner that each element belongs to, or one name for all.
        """
        priors = self.plan.priors
        owners = [self.prior_owners.get(element, _NO_OWNER) for element in range(len(priors))]
        roles = [
            PriorRole.LINK_PRIOR if prior.link_prior else PriorRole.LEARNER_PRIOR
            for prior in priors
        ]
        # PRIVATE is -1, so it indexes the entry that is appended to each lookup table.
        element_owners = np.array([*owners, _NO_OWNER])[elements]
        owner_roles = np.array([*roles, PriorRole.PRIVATE])[elements]
        is_owner = (elements == PRIVATE) | (element_owners == learner_names)
        return np.where(is_owner, owner_roles, PriorRole.COUNTED_ELSEWHERE)

    @cached_property
    def soft_tie_scales(self) -> list[SoftTieScale]:
        """The distinct scales of the soft ties in the model."""
        if self.prior_only_elements is not None:
            return []
        scales = self.plan.sharing.soft_tie_scales
        return list(
            dict.fromkeys(scales[element] for element in self.prior_owners if element in scales)
        )

    @cached_property
    def keys(self) -> IntArray:
        """The plan's key for each unconstrained coordinate of the model, in ascending order."""
        member_keys = [self.plan.get_coordinate_keys(name) for name in self.members]
        shared_keys = np.concatenate([keys.shared for keys in member_keys])
        if self.prior_only_elements is not None:
            return np.intersect1d(shared_keys, self.prior_only_elements)
        scale_keys = [
            self.plan.get_scale_key(scale) for scale in self.soft_tie_scales if scale.prior
        ]
        key_arrays = [shared_keys[shared_keys != PRIVATE], np.array(scale_keys, dtype=int)]
        key_arrays += [keys.active_private for keys in member_keys]
        return np.unique(np.concatenate(key_arrays))

    @property
    def hessian_blocks(self) -> tuple[int, ...]:
        """For each coordinate, the index of its learner in the study, or -1 if it is shared."""
        offsets = list(self.plan.key_offsets.values())
        return tuple((np.searchsorted(offsets, self.keys, side="right") - 1).tolist())

    @cached_property
    def link_priors(self) -> dict[LinkPrior, list[int]]:
        """The elements under each link prior. Those of a multivariate prior are ordered by unit."""
        elements_by_prior: dict[LinkPrior, dict[int, None]] = {}
        for element in self.prior_owners:
            prior = self.plan.priors[element]
            if prior.link_prior and prior.link_element_prior:
                unit = prior.link_element_prior.unit or [element]
                elements_by_prior.setdefault(prior.link_prior, {}).update(dict.fromkeys(unit))
        return {prior: list(elements) for prior, elements in elements_by_prior.items()}

    @cached_property
    def log_mass(self) -> float:
        """The log normalising constant of the shared priors and the priors on soft ties' sds."""
        estimated_elements = {*group.elements for group in self.plan.estimated_mass_groups}
        closed_form_log_mass = sum(
            self.plan.priors[element].get_effective_prior(owner).log_mass or 0.0
            for element, owner in self.prior_owners.items()
            if element not in estimated_elements
        )
        scale_log_mass = sum(scale.log_mass for scale in self.soft_tie_scales)
        return closed_form_log_mass + sum(self.log_masses.values()) + scale_log_mass
