"""Recovering unconstrained chains from the user's CmdStanPy fit."""

from functools import cache

import pytest
from cmdstanpy import CmdStanModel
from numpy.testing import assert_allclose

from mlstan.backend.user_fits import extract_chains
from mlstan.exceptions import InputError

CONSTRAINED, NORMAL = 1, 2


@pytest.fixture(scope="module")
def sample_fit(bind_model):
    """Return a function that samples features.stan with `sig_figs` digits, as a user would."""

    @cache
    def sample_with_precision(sig_figs, save_warmup=False):
        program = CmdStanModel(exe_file=bind_model(CONSTRAINED).compiled.executable)
        options = {"iter_warmup": 200, "iter_sampling": 100, "show_progress": False}
        data = {"part": CONSTRAINED, "scale": 1.0}
        return program.sample(
            data, chains=2, seed=1, sig_figs=sig_figs, save_warmup=save_warmup, **options
        )

    return sample_with_precision


@pytest.mark.parametrize("sig_figs", [8, 7])
def test_extract_chains_recovers_exact_draws_from_rounded_fit(bind_model, sample_fit, sig_figs):
    model, exact_fit = bind_model(CONSTRAINED), sample_fit(17)
    chains = extract_chains(model, sample_fit(sig_figs))
    assert_allclose(chains.draws, extract_chains(model, exact_fit).draws, atol=1e-3)
    assert_allclose(chains.draws[..., :2], exact_fit.draws()[..., 7:9].swapaxes(0, 1), atol=1e-5)
    assert_allclose(chains.log_density, exact_fit.method_variables()["lp__"].T, atol=1e-3)


def test_extract_chains_ignores_saved_warmup(bind_model, sample_fit):
    fit = sample_fit(17, save_warmup=True)
    chains = extract_chains(bind_model(CONSTRAINED), fit)
    assert_allclose(chains.log_density, fit.method_variables()["lp__"][200:].T, atol=1e-3)
    assert chains.divergences == fit.divergences.sum()


def test_extract_chains_raises_if_fit_is_of_other_data(bind_model, sample_fit):
    with pytest.raises(InputError, match="lp__ is not this model's"):
        extract_chains(bind_model(CONSTRAINED, 1.1), sample_fit(8))


def test_extract_chains_raises_if_fit_is_not_from_nuts(bind_model):
    with pytest.raises(InputError, match="CmdStanMCMC"):
        extract_chains(bind_model(NORMAL), {"x": [1, 2]})
