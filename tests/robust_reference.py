"""The robust posterior of one shared element, by quadrature on a grid. It uses no mlstan code."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Reference(NamedTuple):
    """The posterior `probabilities` of the grid's values by selected learner, and the weights."""

    probabilities: dict
    weight_of_all: float


def compute_sd(grid, probabilities):
    return math.sqrt(probabilities @ grid**2 - (probabilities @ grid) ** 2)


def compute_reference(
    grid, prior, likelihoods, selected, outlier_probability=0.1, sd=None, remainder_likelihoods=None
):
    """Return the posterior for `likelihoods` by learner, each a function on the uniform `grid`.

    `prior` is the shared prior's density there, and `selected` has the target first. `sd` fixes
    tau. `remainder_likelihoods` apply alone and without the target, where they differ.
    """
    target, prior = selected[0], prior / prior.sum()
    own_likelihoods = remainder_likelihoods or likelihoods
    prior_sd = compute_sd(grid, prior)
    sds = {
        name: compute_sd(grid, prior * values / (prior @ values))
        for name, values in own_likelihoods.items()
    }
    scale = sds.pop(target)
    if is_uninformed := scale > 0.8 * prior_sd:
        scale = math.sqrt(np.median(np.square(list(sds.values()))))
    quantiles = (np.arange(60) + 0.5) / 60
    taus = np.minimum(scale * quantiles / (1 - quantiles), prior_sd) if sd is None else [sd]

    def smooth_values(values, tau):
        """Convolve `values` with a normal density whose sd is `tau`."""
        return (
            ndimage.gaussian_filter1d(values, tau / (grid[1] - grid[0]), mode="nearest", truncate=8)
            if tau
            else values
        )

    def apply_tie(values, tau, name):
        if name != target or not tau:
            return smooth_values(values, tau)
        outlier_values = smooth_values(values, max(tau, min(math.hypot(tau, 3 * scale), prior_sd)))
        return np.average(
            [smooth_values(values, tau), outlier_values],
            axis=0,
            weights=[1 - outlier_probability, outlier_probability],
        )

    def fit_group(names, functions):
        """Return each learner's unnormalised posterior, and that of the centre."""
        if len(names) == 1:
            return {names[0]: prior * functions[names[0]]}, prior * functions[names[0]]
        posteriors, centre = dict.fromkeys(names, 0), 0
        for tau in taus:
            messages = {name: apply_tie(functions[name], tau, name) for name in names}
            centre = centre + prior * np.prod(list(messages.values()), axis=0) / len(taus)
            for name in names:
                cavity = prior * np.prod([messages[x] for x in names if x != name], axis=0)
                posteriors[name] += apply_tie(cavity, tau, name) * functions[name] / len(taus)
        return posteriors, centre

    posteriors, centre = fit_group(list(likelihoods), likelihoods)
    total = centre.sum()
    if remainder := [name for name in likelihoods if name not in selected]:
        _, other_centre = fit_group(remainder, own_likelihoods)
        selected_posteriors, selected_centre = fit_group(selected, likelihoods)
        centre_sds = [compute_sd(grid, x / x.sum()) for x in (other_centre, selected_centre)]
        source_count = len(likelihoods) - 1
        factor = other_centre.sum() * max(1, prior_sd / max(16 * scale, *centre_sds))
        factor *= 0.05 if is_uninformed and len(selected) == 1 else 1
        factor /= source_count * math.comb(source_count, len(remainder))
        posteriors = {x: posteriors[x] + factor * selected_posteriors[x] for x in selected}
        total += factor * selected_centre.sum()
    return Reference({name: x / total for name, x in posteriors.items()}, centre.sum() / total)
