"""Measure, with a compiled program, what the text of a prior does not show."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import stanio

from mlstan.backend.model import BoundModel, CompiledProgram, StanRejectionError
from mlstan.codegen.single import render_single
from mlstan.codegen.templates import RenderedProgram
from mlstan.estimators.bridge_sampling import run_bridge_sampling
from mlstan.estimators.estimate import Estimate
from mlstan.estimators.improper import ImproperPosteriorError
from mlstan.estimators.laplace import UndefinedDensityError, run_laplace
from mlstan.exceptions import InputError, prefix_errors
from mlstan.inference.stan_errors import compile_rendered, translate_message, translate_stan_errors
from mlstan.learners.base import ResolvedLearner
from mlstan.linkage.audit import PriorAudit
from mlstan.stan.inlining import Effect
from mlstan.stan.prior_program import PriorFragment
from mlstan.stan.syntax import get_declarations

MASS_TARGET_ERROR = 0.003
"""The standard error to which a prior's log mass is estimated."""

_COMPARISON_TARGET_ERROR = 0.005
_COMPARISON_SCALES = (0.5, 2, 2, 2)
# Two log masses are equal if they differ by less than this many standard errors, plus a tolerance.
_MAX_STANDARD_ERRORS, _LOG_MASS_TOLERANCE = 4, 0.01
_MAX_TOLERATED_ERROR = 0.02
# Larger scales apply only to unconstrained parameters, because a transform would overflow.
_CONSTRAINT_SCALES, _MAX_TRANSFORMED_SCALE = (0.5, 2, 6, 100, 1e4), 6
_POINTS_PER_SCALE = 20
_STRUCTURED_SCALE = 2
# A solver's error can put a value this far outside a bound of 0 or 1.
_ROUNDING_TOLERANCE = 1e-4
_INVALID_VALUE_PATTERN = re.compile(r"has the value (\S+),")


def estimate_prior_mass(
    prior: BoundModel, description: str, *, seed: int, error: float = MASS_TARGET_ERROR
) -> Estimate:
    """Return the mass of `prior`, which is its evidence with no likelihood."""
    try:
        laplace_estimate = run_laplace(prior, seed=seed)
    except ImproperPosteriorError:
        raise InputError(
            f"{description} has infinite mass, so the evidence is not defined. Make it proper."
        ) from None
    return run_bridge_sampling(prior, laplace_estimate, seed=seed, error=error)


def bind_fragment(
    learner: ResolvedLearner, fragment: PriorFragment, values: Mapping[str, Any]
) -> tuple[RenderedProgram, BoundModel]:
    """Compile `fragment`, and bind it to `values`: data, and the parameters that it reads."""
    with prefix_errors(f"Learner '{learner.name}'"):
        program = fragment.build_program(learner.shapes)
    rendered = render_single(program)
    data = {name: values[name] for name in get_declarations(program.data)}
    with translate_stan_errors(rendered, [learner.name], str):
        return rendered, BoundModel(compile_rendered(rendered), stanio.dump_stan_json(data))


def is_mass_constant(audit: PriorAudit, fragment: PriorFragment) -> bool:
    """Return whether `fragment` has one finite mass at several values of its inputs."""
    learner, rng = audit.learner, np.random.default_rng(0)
    fixed_values = {
        name: value
        for name, value in audit.supports.draw_values(rng, _COMPARISON_SCALES[0]).items()
        if name not in audit.affected
    }
    estimates: list[Estimate] = []
    for scale in _COMPARISON_SCALES:
        rendered, model = bind_fragment(
            learner, fragment, audit.supports.draw_values(rng, scale, fixed_values)
        )
        with translate_stan_errors(rendered, [learner.name], str):
            estimate = _measure_mass(model.compiled, model.data)
        if estimate is None:
            return False
        for other in estimates:
            error = min(math.hypot(estimate.error or 0, other.error or 0), _MAX_TOLERATED_ERROR)
            tolerance = _MAX_STANDARD_ERRORS * error + _LOG_MASS_TOLERANCE
            if abs(estimate.log_evidence - other.log_evidence) > tolerance:
                return False
        estimates.append(estimate)
    return True


@lru_cache(256)
def _measure_mass(compiled: CompiledProgram, data: str) -> Estimate | None:
    """Return the evidence of `compiled` with `data`, or None unless it is finite and positive.

    The result is cached, because learners, workflows and simulations repeat the same measurement.
    """
    try:
        estimate = estimate_prior_mass(
            BoundModel(compiled, data), "", seed=1, error=_COMPARISON_TARGET_ERROR
        )
    except InputError, UndefinedDensityError:
        return None
    return estimate if math.isfinite(estimate.log_evidence) else None


def find_violated_constraint(
    audit: PriorAudit, model: BoundModel, rendered: RenderedProgram
) -> Effect | None:
    """Return one of `audit.constraints` that a random point violates, or None.

    `model` is the packed program `rendered`, with the unconstrained coordinates of the learner.
    """
    learner, rng = audit.learner, np.random.default_rng(0)
    max_scales = np.full(learner.dimension, math.inf)
    for name, leaf_type in learner.leaf_types.items():
        if leaf_type.is_constrained:
            max_scales[learner.coordinates[name]] = _MAX_TRANSFORMED_SCALE
    for scale in np.repeat(_CONSTRAINT_SCALES, _POINTS_PER_SCALE):
        try:
            model.gradient(rng.uniform(-1, 1, learner.dimension) * np.minimum(scale, max_scales))
        except StanRejectionError as error:
            message = translate_message(str(error), rendered)
            for effect in audit.constraints:
                if _is_violation(message, effect, scale):
                    return effect
    return None


def _is_violation(message: str, constraint: Effect, scale: float) -> bool:
    """Return whether `message` reports a violation of `constraint` beyond rounding error."""
    declaration = constraint.statement
    if f"({declaration.origin})" not in message:
        return False
    if match := _INVALID_VALUE_PATTERN.search(message):
        value = float(match[1])
        is_rounding = (
            not math.isfinite(value) or min(abs(value), abs(abs(value) - 1)) < _ROUNDING_TOLERANCE
        )
        return message.startswith(declaration.name) and not is_rounding
    is_structure_check = message.startswith((f"{declaration.name} is not", "cholesky_decompose"))
    return is_structure_check and scale <= _STRUCTURED_SCALE
