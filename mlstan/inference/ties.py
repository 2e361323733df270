"""Draws of the ties of a joint model: each centre, each sd, and each learner's copy."""

from typing import NamedTuple

import numpy as np

from mlstan.inference.engine import Engine
from mlstan.inference.outputs import compute_variables
from mlstan.inference.sampling import UnconstrainedDraws
from mlstan.linkage.joint import JointModel
from mlstan.linkage.sharing import PRIVATE
from mlstan.linkage.variants import untie_plan
from mlstan.utils.types import FloatArray, Variables


class TieDraws(NamedTuple):
    """Unconstrained `centres` and their `sds`, as [draws, shared elements of the study].

    An exact tie has an sd of 0. An element that the model does not have is NaN.
    """

    centres: FloatArray
    sds: FloatArray


def extract_tie_draws(joint: JointModel, draws: UnconstrainedDraws) -> TieDraws:
    """Return the centres and the links' sds in `draws` of the model `joint`."""
    plan, points = joint.plan, draws.select_coordinates(joint)
    elements = joint.keys[joint.keys < len(plan.priors)]
    centres, sds = np.full((2, len(points), len(plan.priors)), np.nan)
    centres[:, elements], sds[:, elements] = points[:, : len(elements)], 0.0
    for element in plan.sharing.soft_tie_scales.keys() & set(elements.tolist()):
        scale = plan.sharing.soft_tie_scales[element]
        column = np.searchsorted(joint.keys, plan.get_scale_key(scale)) if scale.prior else 0
        sds[:, element] = scale.constrain_sd(points[:, column])
    return TieDraws(centres, sds)


def extract_coordinates(
    engine: Engine, learner: str, draws: UnconstrainedDraws, sds: FloatArray
) -> FloatArray:
    """Return the unconstrained coordinates of the program of `learner`, with one row a draw.

    `sds` has the sd of its copies by shared element. This inverts the parameterisation of soft
    ties in packed.stan.jinja.
    """
    joint, keys = engine.build_joint_model([learner]), engine.plan.get_coordinate_keys(learner)
    points = draws.select_coordinates(joint)
    coordinate_keys = np.where(keys.shared == PRIVATE, keys.private, keys.shared)
    coordinates = points[:, np.searchsorted(joint.keys, coordinate_keys)]
    if (is_soft := keys.is_soft).any():
        centring = engine.build_settings(joint).soft_tie_centring[learner]
        precisions, modes = (values[is_soft] for values in centring)
        offsets = points[:, np.searchsorted(joint.keys, keys.private[is_soft])]
        prior_variances = sds[:, keys.shared[is_soft]] ** 2
        variances = prior_variances / (1 + precisions * prior_variances)
        shifts = variances * precisions * (modes - coordinates[:, is_soft])
        coordinates[:, is_soft] += shifts + np.sqrt(variances) * offsets
    return coordinates


def untie_engine(engine: Engine) -> Engine:
    """Return an engine on the same compiled program, in which no learner is tied."""
    return Engine(untie_plan(engine.plan), engine.program, engine.seed, engine.target)


def constrain_shared_values(
    engine: Engine, learner_name: str, coordinates: FloatArray, values: FloatArray
) -> Variables:
    """Return unconstrained `values` of the shared elements as parameters of one learner.

    `coordinates` supplies its private coordinates. A private element of a partly shared parameter
    is NaN in the result.
    """
    plan = engine.plan
    learner, elements = plan.structure.learners[learner_name], plan.sharing.elements[learner_name]
    shared_elements = learner.map_shared_coordinates(elements)
    points = np.where(shared_elements == PRIVATE, coordinates, values[:, shared_elements])
    draws = UnconstrainedDraws(plan.get_coordinate_keys(learner_name).private, points[None])
    variables = compute_variables(untie_engine(engine), learner, draws)
    for name in variables:
        is_shared = name in elements and elements[name][learner.get_positions(name)] != PRIVATE
        variables[name] = np.where(is_shared, variables[name], np.nan)
    labelled = learner.label_draws(variables)
    return {name: draws for name, draws in labelled.items() if not np.isnan(draws).all()}
