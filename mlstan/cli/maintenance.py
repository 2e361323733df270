"""The commands that inspect the installation: `doctor` and `cache`."""

import math
import sys
from collections.abc import Sequence
from datetime import datetime

from mlstan.backend.cache import CacheEntry, get_cache_size_limit, list_cache_entries, prune_cache
from mlstan.backend.directories import get_cache_directory
from mlstan.backend.toolchain import get_toolchain
from mlstan.config.learner import Learner
from mlstan.config.link import Link
from mlstan.exceptions import ComputationError
from mlstan.reporting.text import format_table
from mlstan.utils.resources import get_resource_directory
from mlstan.utils.version import __version__
from mlstan.workflows.study import Study

_BYTES_PER_MEGABYTE = 10**6
# The self-test has two baskets of patients, which share a response rate.
_RESPONDER_COUNTS = frozendict(A=8, B=6)
_PATIENT_COUNT = 20
_GAIN_TOLERANCE = 0.1


def run_doctor() -> None:
    """Print the toolchain, and raise ComputationError if it misestimates a closed-form gain."""
    versions = {"mlstan": __version__, "Python": sys.version.split()[0]}
    rows = versions | get_toolchain().describe()
    print(format_table(["", ""], rows.items(), "<<").lstrip("\n"), flush=True)

    model = get_resource_directory("case_studies") / "baskets" / "basket.stan"
    learners = [
        Learner(name, model, {"responders": responder_count, "patients": _PATIENT_COUNT})
        for name, responder_count in _RESPONDER_COUNTS.items()
    ]
    # With a new seed, the sampler runs and no evidence comes from the cache.
    result = Study(learners, [Link("p")]).select("A", seed=datetime.now().microsecond)
    gain = result.to_dict()["steps"][0]["candidates"][0]["gain"]
    counts = list(_RESPONDER_COUNTS.values())
    separate_log_evidence = sum(_compute_log_evidence([count]) for count in counts)
    expected_gain = _compute_log_evidence(counts) - separate_log_evidence
    comparison = f"gain known to be {expected_gain:.3f} was estimated as {gain:.3f}."
    if not math.isclose(gain, expected_gain, abs_tol=_GAIN_TOLERANCE):
        raise ComputationError(f"A {comparison} Reinstall mlstan and CmdStan.")
    print(f"OK: a {comparison}")


def _compute_log_evidence(responder_counts: Sequence[int]) -> float:
    """Return log Z of pooled baskets with a beta(1/2, 1/2) prior, without binomial coefficients."""
    y, n = sum(responder_counts), _PATIENT_COUNT * len(responder_counts)
    return math.lgamma(y + 0.5) + math.lgamma(n - y + 0.5) - math.lgamma(n + 1) - math.log(math.pi)


def run_cache(clear: bool = False) -> None:
    """List the cache's entries. If `clear` is true, first remove those that are not in use."""
    if clear:
        prune_cache(0)
    entries = sorted(list_cache_entries(), key=lambda entry: entry.last_used, reverse=True)
    rows = [
        _format_cache_row(f"program {entry.path.name}", [entry])
        for entry in entries
        if entry.kind == "programs"
    ]
    if evidence_entries := [entry for entry in entries if entry.kind == "evidences"]:
        label = f"{len(evidence_entries)} finished evidences"
        rows.append(_format_cache_row(label, evidence_entries))
    size_limit = get_cache_size_limit() // _BYTES_PER_MEGABYTE
    print(f"{get_cache_directory()} holds {_format_size(entries)} MB of at most {size_limit} MB.")
    if rows:
        print(format_table(["entry", "MB", "last used"], rows, "<><"))


def _format_cache_row(label: str, entries: Sequence[CacheEntry]) -> list[str]:
    last_used = datetime.fromtimestamp(max(entry.last_used for entry in entries))
    return [label, _format_size(entries), f"{last_used:%F %R}"]


def _format_size(entries: Sequence[CacheEntry]) -> str:
    return f"{sum(entry.byte_count for entry in entries) / _BYTES_PER_MEGABYTE:.1f}"
