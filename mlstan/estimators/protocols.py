"""The interfaces through which the estimators access a model.

Every point is on the unconstrained scale.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mlstan.utils.types import FloatArray


@dataclass(frozen=True, eq=False)
class SamplerTuning:
    """The settings of a NUTS run.

    Attributes
    ----------
    inverse_metric
        An estimate of the posterior covariance matrix, or of its diagonal.
    warmup_count
        The number of warm-up iterations per chain.
    adapt_metric
        Whether warm-up adapts the metric as well as the step size.
    step_size
        The initial step size.
    target_acceptance
        The acceptance rate that step size adaptation targets (Stan's `adapt_delta`).
    """

    inverse_metric: FloatArray
    warmup_count: int
    adapt_metric: bool = False
    step_size: float = 1.0
    target_acceptance: float = 0.8


@dataclass(frozen=True, eq=False)
class Chains:
    """The output of a NUTS run.

    Attributes
    ----------
    draws
        The draws, with shape (chains, draws, dimension).
    log_density
        The log density at each draw, with shape (chains, draws).
    divergences
        The number of divergent transitions, including those of the dropped draws.
    step_size
        The adapted step size.
    dropped_count
        The total number of draws that `drop_draws` has removed from these chains.
    """

    draws: FloatArray
    log_density: FloatArray
    divergences: int = 0
    step_size: float = 1.0
    dropped_count: int = 0

    def drop_draws(self, count: int) -> Chains:
        """Return a copy without the first `count` draws of each chain."""
        return replace(
            self,
            draws=self.draws[:, count:].copy(),
            log_density=self.log_density[:, count:].copy(),
            dropped_count=self.dropped_count + count * len(self.draws),
        )

    def append_draws(self, continuation: Chains) -> Chains:
        """Return a copy in which each chain is followed by its counterpart in `continuation`."""
        return Chains(
            draws=np.concatenate([self.draws, continuation.draws], axis=1),
            log_density=np.hstack([self.log_density, continuation.log_density]),
            divergences=self.divergences + continuation.divergences,
            step_size=continuation.step_size,
            dropped_count=self.dropped_count,
        )


class Density(Protocol):
    """An unnormalised posterior density with `dimension` coordinates."""

    dimension: int

    def log_density(self, points: FloatArray) -> FloatArray:
        """Return the log density at each row of `points`, or -inf where the evaluation fails."""

    def gradient(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Return the log density and its gradient at `point`, or raise ComputationError."""

    def hessian(self, point: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the log density, gradient and Hessian at `point`, or raise ComputationError."""


class Sampler(Density, Protocol):
    """A density that NUTS can sample."""

    def sample(self, starts: FloatArray, tuning: SamplerTuning, *, draws: int, seed: int) -> Chains:
        """Run one chain of `draws` draws from each row of `starts`."""
