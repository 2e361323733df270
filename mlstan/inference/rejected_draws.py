"""Keep the draws at which a program's generated quantities throw an exception."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlstan.backend.compiler import compile_program
from mlstan.backend.model import BoundModel, RejectionLog
from mlstan.codegen.packed import render_packed
from mlstan.codegen.templates import RenderedProgram, Templates
from mlstan.exceptions import MlstanWarning
from mlstan.inference.stan_errors import translate_message
from mlstan.linkage.structure import StudyStructure
from mlstan.utils.messages import format_names
from mlstan.utils.types import FloatArray


def restore_parameters(
    structure: StudyStructure, model: BoundModel, points: FloatArray, values: FloatArray
) -> None:
    """Fill in the parameters and transformed parameters of the rejected rows of `values`.

    `values` is the result of `model.constrain(points)`, where `model` is the packed program of
    `structure` for one learner. That program computes every output as a generated quantity, so a
    rejection loses them all. They are computed again by a program without the learners' own
    generated quantities, which takes the same data, and whose columns are a prefix of `values`.
    """
    is_rejected = np.isnan(values[:, model.dimension :]).all(axis=1)
    source = render_packed(_remove_generated_quantities(structure), Templates())
    reduced_model = BoundModel(compile_program(source.rendered.text), model.data)
    reduced_values = reduced_model.constrain(points[is_rejected], seed=0)
    values[is_rejected, : reduced_values.shape[1]] = reduced_values


def warn_of_rejections(
    rendered: RenderedProgram, learners: Sequence[str], rejections: RejectionLog, draw_count: int
) -> None:
    """Issue an MlstanWarning with the number of `rejections` and the cause of the first."""
    warnings.warn(
        f"The generated quantities of {format_names(map(repr, learners))} are NaN in"
        f" {rejections.count} of {draw_count} draws, at which Stan stopped with:"
        f" {translate_message(rejections.first_message, rendered)}. The parameters are not"
        " affected. Correct the program at that line to keep these values.",
        MlstanWarning,
        stacklevel=2,
    )


def _remove_generated_quantities(structure: StudyStructure) -> StudyStructure:
    analyses = {analysis: copy.copy(analysis) for analysis in structure.analyses}
    for analysis in analyses.values():
        analysis.program = replace(analysis.program, generated_quantities=())
    learners = {name: copy.copy(learner) for name, learner in structure.learners.items()}
    for learner in learners.values():
        learner.analysis = analyses[learner.analysis]
    return replace(structure, learners=learners)
