"""Find the parameters that only a source which the guard barred could identify.

A set's data do not identify a parameter if its posterior sd is set by the shared prior. It then
grows when that prior is widened, or is close to the prior's own sd.
"""

from collections.abc import Sequence

import numpy as np

from mlstan.estimators.estimate import Estimate
from mlstan.estimators.laplace import run_laplace
from mlstan.exceptions import MlstanError
from mlstan.inference.evidence_store import EvidenceStore
from mlstan.inference.robust.factors import estimate_prior_sds, get_exact_store
from mlstan.linkage.sharing import PRIVATE
from mlstan.records.selection import BarredEstimate
from mlstan.selection.steps import Step
from mlstan.utils.types import FloatArray, IntArray
from mlstan.workflows.estimates import iter_element_draws
from mlstan.workflows.posteriors import SearchPosteriors, compute_moments

_WIDE_PRIOR_SCALE = 10
# One sd is clearly smaller than another if it is below this fraction of it.
_MAX_SD_RATIO = 0.5
# A private parameter is confounded with a shared one if their correlation exceeds this.
_MIN_CORRELATION = 0.7


def list_barred_estimates(
    posteriors: SearchPosteriors, steps: Sequence[Step]
) -> list[BarredEstimate]:
    """Return both estimates of each parameter that only a barred source identifies.

    Nothing is computed unless the guard barred a candidate with a positive gain at the last step.
    """
    selected = posteriors.groups.selected
    barred_names = [
        candidate.learner
        for step in steps[-1:]
        for candidate in step.candidates
        if candidate.passed_over
        and candidate.has_positive_gain
        and candidate.learner not in selected
    ]
    if not barred_names:
        return []
    store = get_exact_store(posteriors.store)
    plan, target = store.engine.plan, selected[0]
    coordinates, learner = plan.get_coordinate_keys(target), plan.structure.learners[target]
    keys = np.where(coordinates.shared == PRIVATE, coordinates.private, coordinates.shared)
    names = [
        learner.format_element(
            parameter, index * learner.get_positions(parameter).size // len(indices)
        )
        for parameter, indices in learner.coordinates.items()
        for index in range(len(indices))
    ]
    free_sds = _estimate_unidentified_sds(store, selected, keys)
    estimates: list[BarredEstimate] = []
    for source in barred_names:
        if np.isnan(free_sds).all():
            break
        members = [*selected, source]
        sds = np.sqrt(_get_covariance(store, members, keys).diagonal())
        is_identified = sds < _MAX_SD_RATIO * free_sds
        free_sds[is_identified] = np.nan
        if is_identified.any():
            # Private parameters come first, as they are usually what the target is studied for.
            indices = sorted(np.flatnonzero(is_identified), key=lambda i: coordinates.shared[i])
            without, linked = (
                {name: draws for name, _, draws in iter_element_draws(posteriors.get_linked(x))}
                for x in (selected, members)
            )
            estimates += (
                BarredEstimate(
                    name, source, compute_moments(without[name]), compute_moments(linked[name])
                )
                for name in dict.fromkeys(names[index] for index in indices)
                if name in linked
            )
    return list(filter(_changes_answer, estimates))


def _changes_answer(estimate: BarredEstimate) -> bool:
    """Return whether linking moves the estimate out of its interval, or narrows that greatly.

    A count of 0 does not identify a log odds, but it bounds the probability, so neither holds.
    """
    without, linked = estimate.without, estimate.linked
    is_narrower = linked.sd < _MAX_SD_RATIO**2 * without.sd
    return is_narrower or not without.low <= linked.mean <= without.high


def _estimate_unidentified_sds(
    store: EvidenceStore, members: Sequence[str], keys: IntArray
) -> FloatArray:
    """Return the sd of each of `keys` under a wide shared prior, or NaN if the data identify it."""
    engine, linkage_set = store.engine, frozenset(members)
    covariance = _get_covariance(store, members, keys)
    sds = np.sqrt(covariance.diagonal())
    job = EvidenceStore(engine, _WIDE_PRIOR_SCALE).create_job(
        linkage_set, run_laplace, start=store[linkage_set].mode, thorough=False
    )
    try:
        wide_estimate: Estimate = engine.run_jobs([job])[0]
    except MlstanError:  # There is no mode under the wide prior, so only the second rule applies.
        wide_estimate = store.get_laplace_estimate(linkage_set)
    wide_sds = np.sqrt(wide_estimate.covariance.diagonal())[np.searchsorted(job.keys, keys)]
    is_shared = keys < len(engine.plan.priors)
    prior_sds = np.full(len(keys), np.inf)
    prior_sds[is_shared] = estimate_prior_sds(engine, members[:1])[keys[is_shared]]
    is_free = (sds < _MAX_SD_RATIO * wide_sds) | (sds > _MAX_SD_RATIO * prior_sds)
    correlations = np.abs(covariance / np.outer(sds, sds))
    is_free |= ~is_shared & (correlations[:, is_free & is_shared] > _MIN_CORRELATION).any(axis=1)
    return np.where(is_free, np.fmax(sds, wide_sds), np.nan)


def _get_covariance(store: EvidenceStore, members: Sequence[str], keys: IntArray) -> FloatArray:
    """Return the covariance of the coordinates `keys` in a set, by Laplace's method."""
    linkage_set = frozenset(members)
    store.run_laplace([linkage_set])
    indices = np.searchsorted(store.get_joint_model(linkage_set).keys, keys)
    return np.asarray(store.get_laplace_estimate(linkage_set).covariance[np.ix_(indices, indices)])
