"""The standard deviation (sd) of a soft tie."""

from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np

from mlstan.exceptions import InputError
from mlstan.stan.distributions import (
    REAL_LINE,
    canonicalise_distribution,
    compute_log_mass,
    get_support,
    intersect_intervals,
)
from mlstan.stan.link_prior import LinkPrior, parse_prior


@dataclass(frozen=True, eq=False)
class SoftTieScale:
    """The sd of a soft tie: either a constant or a parameter with a prior.

    Attributes
    ----------
    sd
        The constant value. It is unused if `prior` is set.
    prior
        The prior on the sd, or None if the sd is constant.
    lower, upper
        The bounds of the sd parameter.
    log_mass
        The log mass of `prior` between `lower` and `upper`.
    """

    sd: float = 0.0
    prior: LinkPrior | None = None
    lower: float = 0.0
    upper: float = np.inf
    log_mass: float = 0.0

    def __str__(self) -> str:
        return f"sd ~ {self.prior}" if self.prior else f"sd {self.sd:g}"

    def constrain_sd(self, unconstrained: Any) -> Any:
        """Apply Stan's constraining transform to `unconstrained`, a number or an array.

        A constant sd is returned regardless of `unconstrained`.
        """
        if not self.prior:
            return self.sd
        if self.upper == np.inf:
            return self.lower + np.exp(unconstrained)
        return self.lower + (self.upper - self.lower) / (1 + np.exp(-unconstrained))


def parse_soft_tie_scale(sd: SupportsFloat | str, context: str) -> SoftTieScale:
    """Convert the `sd` argument of a link to a `SoftTieScale`.

    Parameters
    ----------
    sd
        A Python or NumPy number, or a Stan distribution such as ``"normal(0, 0.5)"``.
    context
        The prefix of error messages.

    Raises
    ------
    InputError
        If `sd` is not a valid prior, or has no computable, positive mass above 0.
    """
    if not isinstance(sd, str):
        return SoftTieScale(sd=float(sd))
    prior = parse_prior(sd, context, scalar=True)
    family, args = canonicalise_distribution(prior.family, tuple(map(float, prior.args)))
    lower, upper = intersect_intervals((0.0, np.inf), prior.truncation, get_support(family, args))
    assert isinstance(lower, float) and isinstance(upper, float)
    log_mass = compute_log_mass(family, args, REAL_LINE, (lower, upper))
    if log_mass is None or not np.isfinite(log_mass) or lower >= upper:
        raise InputError(
            f"{context}: '{prior}' is not a valid prior for an sd, because its mass above 0 is"
            " zero or has no closed form. Use a prior such as normal(0, 0.5), exponential(2) or"
            " lognormal(-1, 1)."
        )
    return SoftTieScale(prior=prior, lower=lower, upper=upper, log_mass=log_mass)
