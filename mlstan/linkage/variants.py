"""Plans that tie the same learners in another way, and run on the same compiled program."""

from dataclasses import fields, replace
from functools import cached_property
from typing import override

import numpy as np

from mlstan.linkage.plan import CoordinateKeys, Plan
from mlstan.linkage.sharing import PRIVATE


class _UntiedPlan(Plan):
    @override
    @cached_property
    def shared_elements(self) -> dict[str, list[int]]:
        return {name: [] for name in self.structure.learners}

    @override
    def get_coordinate_keys(self, learner_name: str) -> CoordinateKeys:
        keys = super().get_coordinate_keys(learner_name).private
        return CoordinateKeys(np.full(len(keys), PRIVATE), keys, np.zeros(len(keys), bool))


def untie_plan(plan: Plan) -> Plan:
    """Return a plan in which each learner has its own coordinates, and no shared prior applies.

    The density of a learner is then its likelihood times its private priors.
    """
    return _UntiedPlan(**{field.name: getattr(plan, field.name) for field in fields(plan)})


def remove_soft_ties(plan: Plan) -> Plan:
    """Return `plan` with every tie exact. The keys stay the same."""
    return replace(plan, sharing=replace(plan.sharing, soft_tie_scales={}))
