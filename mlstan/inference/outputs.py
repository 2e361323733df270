"""Convert unconstrained draws into the variables of the learners' programs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import stanio
from numpy.typing import NDArray

from mlstan.backend.model import RejectionLog, StanRejectionError
from mlstan.codegen.variables import parse_output_element
from mlstan.exceptions import InputError
from mlstan.inference.engine import Engine
from mlstan.inference.rejected_draws import restore_parameters, warn_of_rejections
from mlstan.inference.sampling import UnconstrainedDraws
from mlstan.learners.base import ResolvedLearner
from mlstan.linkage.joint import JointModel
from mlstan.stan.evaluation import UnknownValueError, evaluate_expression
from mlstan.stan.layout import unflatten_array
from mlstan.stan.syntax import Type
from mlstan.utils.types import IntArray, Shape, Variables


class _Output(NamedTuple):
    """One output of a learner, with its `indices` among the packed program's output columns."""

    name: str
    type: Type
    shape: Shape
    indices: range

    @property
    def is_complex(self) -> bool:
        return self.type.name.startswith("complex")


def compute_variables(
    engine: Engine, learner: ResolvedLearner, draws: UnconstrainedDraws
) -> Variables:
    """Return the parameters, transformed parameters and generated quantities of `learner`.

    `learner` may hold other data than the study's learner of that name. If Stan rejects the
    generated quantities of a draw, they are NaN, and integer ones have a floating-point type.
    """
    joint = engine.build_joint_model([learner.name])
    settings = replace(engine.build_settings(joint), report_outputs=True)
    model = engine.program.bind_model(joint, settings, learner)
    seed = engine.derive_seed("outputs", learner.name)
    points, rejections = draws.select_coordinates(joint), RejectionLog()
    with engine.program.translate_errors(joint):
        values = model.constrain(points, seed, rejections=rejections)
        is_new_data = learner is not engine.plan.structure.learners[learner.name]
        if is_new_data and rejections.count == len(points) > 0:
            raise StanRejectionError(rejections.first_message)
        if rejections.count:
            restore_parameters(engine.plan.structure, model, points, values)
            warn_of_rejections(engine.program.rendered, [learner.name], rejections, len(points))
    variables: Variables = {}
    for output in _iter_outputs(engine, learner, len(joint.keys)):
        columns: NDArray[Any] = values[:, output.indices.start : output.indices.stop]
        if output.is_complex:  # Each cell stores its real parts, then its imaginary parts.
            cell_size = math.prod(output.shape[len(output.type.dims) :])
            parts = columns.reshape(len(columns), -1, 2, cell_size)
            columns = (parts[:, :, 0] + 1j * parts[:, :, 1]).reshape(len(columns), -1)
        array = unflatten_array(columns, output.type, output.shape)
        is_integer = output.type.name == "int" and not np.isnan(array).any()
        variables[output.name] = array.astype(int) if is_integer else array.copy()
    return variables


def compute_joint_quantities(
    engine: Engine, joint: JointModel, draws: UnconstrainedDraws
) -> Variables:
    """Return the sds of the soft ties in `joint`, and a custom template's generated quantities."""
    points = draws.select_coordinates(joint)
    quantities: Variables = {}
    estimated_scales = (scale for scale in joint.soft_tie_scales if scale.prior)
    for index, scale in enumerate(estimated_scales):
        column = np.searchsorted(joint.keys, engine.plan.get_scale_key(scale))
        name = f"tie_sd_{index + 1}" if index else "tie_sd"
        quantities[name] = scale.constrain_sd(points[:, column])
    if not engine.program.is_customised:
        return quantities

    learners, output_count, index_arrays = engine.plan.structure.learners, 0, {}
    for member in engine.program.packer.sort_by_slot(joint.members):
        for output in _iter_outputs(engine, learners[member], output_count):
            if not output.is_complex:
                indices = np.array(output.indices) + 1
                index_arrays[member, output.name] = unflatten_array(
                    indices, output.type, output.shape
                )
            output_count = output.indices.stop
    requested_indices = [
        _find_output_index(learners[member], element, index_arrays)
        for member, element in engine.program.requested_outputs
    ]
    settings = replace(
        engine.build_settings(joint), report_outputs=True, output_indices=requested_indices
    )
    model = engine.program.bind_model(joint, settings)
    if column_names := model.get_names()[len(joint.keys) + output_count :]:
        seed, rejections = engine.derive_seed("spanning"), RejectionLog()
        with engine.program.translate_errors(joint):
            values = model.constrain(points, seed, rejections=rejections)
        if rejections.count:
            warn_of_rejections(engine.program.rendered, joint.members, rejections, len(points))
        for name, variable in stanio.parse_header(",".join(column_names)).items():
            quantities[name] = variable.extract_reshape(values[:, -len(column_names) :])
    return quantities


def _find_output_index(
    learner: ResolvedLearner, element: str, index_arrays: Mapping[tuple[str, str], IntArray]
) -> int:
    """Return the 1-based index of `element` among the outputs, or 0 if `learner` is no member."""
    expression = parse_output_element(learner, element)
    (name,) = expression.names
    if (learner.name, name) not in index_arrays:
        return 0
    try:
        return int(evaluate_expression(expression, {name: index_arrays[learner.name, name]}))
    except UnknownValueError:
        raise InputError(
            f"A template asks for {element} of '{learner.name}', which is out of range."
        ) from None


def _iter_outputs(engine: Engine, learner: ResolvedLearner, start: int) -> Iterator[_Output]:
    """Yield the outputs of `learner`, whose first column is at index `start`."""
    shapes = engine.program.probe_shapes(learner)
    for declaration in learner.analysis.program.outputs.values():
        for name, leaf_type in declaration.type.iter_leaves(declaration.name):
            size = math.prod(shapes[name]) * (2 if leaf_type.name.startswith("complex") else 1)
            yield _Output(name, leaf_type, shapes[name], range(start, start + size))
            start += size
