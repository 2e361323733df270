"""Detection of shared coefficients that the rows do not identify."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlstan.exceptions import InputError
from mlstan.formulas.links import TiedNames
from mlstan.utils.messages import format_names
from mlstan.utils.types import FloatArray

_TOLERANCE = 1e-11


class LearnerDesign(NamedTuple):
    """The coefficient `names` and the design matrix of one learner."""

    names: Sequence[str]
    values: FloatArray


def check_shared_coefficients(
    ties: Sequence[TiedNames], designs: Mapping[str, LearnerDesign]
) -> dict[str, list[str]]:
    """Raise `InputError` if a shared coefficient is aliased in all the learners that share it.

    Return the learners in which each of the other coefficients is aliased with private ones.
    Constant columns, and learners with no more rows than coefficients, are not judged.
    """
    shared_names: dict[str, set[str]] = {}
    for tie in ties:
        for learner in tie.keys() & designs.keys():
            shared_names.setdefault(learner, set()).update(tie[learner])
    aliased_names = {
        learner: _find_aliased_names(designs[learner], names, allows_shared=False)
        for learner, names in shared_names.items()
    }
    learners_by_name: dict[str, dict[str, None]] = {}
    for tie in ties:
        learners = [learner for learner in tie if learner in designs]
        is_local = len(learners) == len(tie)
        for names in zip(*(tie[learner] for learner in learners), strict=False):
            aliased = [
                x for x, name in zip(learners, names, strict=True) if name in aliased_names[x]
            ]
            if is_local and len(aliased) == len(learners):
                raise InputError(_describe_aliasing(names[:1]))
            if aliased:
                learners_by_name.setdefault(names[0], {}).update(dict.fromkeys(aliased))

    # Shared columns can be aliased within each learner but not between learners, as x and x:z are
    # if z describes the learner. They are unidentified only if the stacked rows alias them.
    if len({tuple(designs[learner].names) for learner in shared_names}) == 1 and all(
        tie.keys() <= designs.keys() for tie in ties
    ):
        stacked_design = designs[next(iter(shared_names))]._replace(
            values=np.vstack([designs[learner].values for learner in shared_names])
        )
        all_shared_names = set().union(*shared_names.values())
        if unidentified := _find_aliased_names(
            stacked_design, all_shared_names, allows_shared=True
        ):
            raise InputError(_describe_aliasing(unidentified))
    return {name: list(learners) for name, learners in learners_by_name.items()}


def _find_aliased_names(
    design: LearnerDesign, shared_names: Collection[str], allows_shared: bool
) -> list[str]:
    """Return the `shared_names` whose columns vary, but are linear combinations of other columns.

    The other columns include shared ones only if `allows_shared`.
    """
    row_count, column_count = design.values.shape
    if row_count <= column_count:
        return []
    norms = np.linalg.norm(design.values, axis=0)
    # The triangular factor has the same linear dependencies as the rows, and is small.
    triangle = np.linalg.qr(design.values, mode="r") / np.where(norms, norms, 1)
    _, singular_values, right_vectors = np.linalg.svd(triangle)
    null_space = right_vectors[singular_values < _TOLERANCE]
    is_shared = np.array([name in shared_names for name in design.names])
    is_aliased = is_shared & (np.linalg.norm(null_space, axis=0) > np.sqrt(_TOLERANCE))
    if is_aliased.any() and not allows_shared:
        private_columns = triangle[:, ~is_shared]
        weights = np.linalg.lstsq(private_columns, triangle, rcond=_TOLERANCE)[0]
        is_aliased &= np.linalg.norm(triangle - private_columns @ weights, axis=0) < _TOLERANCE
    is_aliased &= np.ptp(design.values, axis=0) > 0
    return [design.names[index] for index in np.flatnonzero(is_aliased).tolist()]


def _describe_aliasing(names: Sequence[str]) -> str:
    return (
        f"The design is rank deficient: the shared {format_names(names)} is aliased with other"
        " terms of the formula, so the rows do not identify it. Remove the redundant term, or"
        " merge the levels of a combination that no row has."
    )
