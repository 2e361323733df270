"""The data of a single model's evidence, and of a Bayes factor."""

from dataclasses import dataclass

from mlstan.estimators.estimate import Diagnostics


@dataclass(frozen=True)
class EvidenceRecord:
    """A log marginal likelihood. `error` is its Monte Carlo standard error, if it has one."""

    log_evidence: float
    error: float | None
    method: str
    reliable: bool
    warnings: list[str]
    diagnostics: Diagnostics


@dataclass(frozen=True)
class BayesFactorRecord:
    """The difference of two log evidences. It is `too_close` if its sign is uncertain."""

    log_bayes_factor: float
    error: float | None
    reliable: bool
    too_close: bool
