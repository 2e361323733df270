"""Section 4.5 of Zhou et al. (2021): the HPV survey and registry, on simulated counts."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import special, stats

from mlstan import Fit, Learner, Scenario, Study

from .. import experiment

HPV_DIRECTORY = Path(__file__).parent.parent / "hpv"
STUDY = Study.from_file(HPV_DIRECTORY / "study.toml")
REGISTRY_MODEL_PATH = Path(__file__).with_name("registry_alone.stan")
POPULATION_COUNT = 13
TEST_DATASET_COUNT = 1000
POSTERIOR_DRAW_COUNT = 2000
# The registry alone mixes so slowly that the default of 40,000 draws takes 10 s for each search.
MAX_EVIDENCE_DRAWS = 500
# The unit of `rate` is cases per this many woman-years of infected women.
RATE_WOMAN_YEARS = 1000


@dataclass(frozen=True)
class Case:
    """The sizes of the populations, and the true means of their counts."""

    sample_sizes: np.ndarray
    prevalence: np.ndarray
    woman_years: np.ndarray
    expected_cases: np.ndarray

    @classmethod
    def from_rate(
        cls, sample_sizes: np.ndarray, prevalence: np.ndarray, woman_years: np.ndarray, rate: float
    ) -> Self:
        """Return a case in which the registry's model holds, with this `rate`."""
        expected_cases = rate * prevalence * woman_years / RATE_WOMAN_YEARS
        return cls(sample_sizes, prevalence, woman_years, expected_cases)

    def generate_scenario(self, rng: np.random.Generator) -> Scenario:
        """Draw one data set for each learner, and the test data sets."""
        shape = (1 + TEST_DATASET_COUNT, POPULATION_COUNT)
        infected = rng.binomial(self.sample_sizes, self.prevalence, shape)
        cases = rng.poisson(self.expected_cases, shape)
        data = {
            "survey": {"N": shape[1], "sampled": self.sample_sizes, "infected": infected[0]},
            "registry": {"N": shape[1], "woman_years": self.woman_years, "cases": cases[0]},
        }
        return Scenario(data, test={"survey": infected[1:], "registry": cases[1:]})

    def compute_scores(self, fit: Fit, scenario: Scenario) -> dict[str, float]:
        """Return the mean log predictive probability of one new count, for each learner.

        Between two learners the gain and the conflict are symmetric, so one search decides for
        both targets: if the survey stays alone, so does the registry.
        """
        registry_fit = fit
        if "registry" not in fit.members:
            study = Study([Learner("registry", REGISTRY_MODEL_PATH, scenario.data["registry"])])
            registry_fit = study.fit(["registry"], draws=POSTERIOR_DRAW_COUNT, progress=False)
        return {
            "survey": self._compute_log_score(fit, "survey", scenario),
            "registry": self._compute_log_score(registry_fit, "registry", scenario),
            "registry's draws unreliable": bool(registry_fit.warnings),
        }

    def _compute_log_score(self, fit: Fit, learner: str, scenario: Scenario) -> float:
        draws, population_scores = fit.posterior[learner], []
        for population, test_counts in enumerate(scenario.test[learner].T):
            y, frequencies = np.unique(test_counts, return_counts=True)
            prevalence = draws["prevalence"][:, [population]]
            # For speed, the factor that does not depend on the draws is computed only once.
            if learner == "survey":
                sample_size = self.sample_sizes[population]
                log_constant = stats.binom.logpmf(y, sample_size, 0.5) + sample_size * np.log(2)
                log_kernels = y * special.logit(prevalence) + sample_size * np.log1p(-prevalence)
            else:
                woman_years = self.woman_years[population]
                mean = draws["rate"][:, None] * prevalence * woman_years / RATE_WOMAN_YEARS
                log_constant, log_kernels = -special.gammaln(y + 1), y * np.log(mean) - mean
            log_mean_kernel = special.logsumexp(log_kernels, axis=0) - np.log(len(log_kernels))
            population_scores.append(
                np.average(log_constant + log_mean_kernel, weights=frequencies)
            )
        return float(np.mean(population_scores))


def build_cases() -> dict[int, Case]:
    """Return the four cases by number. The last two have the sizes of the real data."""
    observed = {
        key: np.array(value)
        for name in ("survey", "registry")
        for key, value in json.loads((HPV_DIRECTORY / f"{name}.json").read_text()).items()
    }
    sampled, woman_years = observed["sampled"], observed["woman_years"]
    draws = STUDY.fit(["survey", "registry"]).posterior["registry"]
    fitted_prevalence, fitted_rate = draws["prevalence"].mean(axis=0), draws["rate"].mean()
    sample_sizes = np.array([20] + [100] * (POPULATION_COUNT - 1))
    prevalence = np.full(POPULATION_COUNT, 0.1)
    return {
        1: Case.from_rate(10 * sample_sizes, prevalence, np.full(POPULATION_COUNT, 1e6), rate=10),
        2: Case.from_rate(sample_sizes, prevalence, np.full(POPULATION_COUNT, 1e5), rate=10),
        3: Case(sampled, observed["infected"] / sampled, woman_years, observed["cases"]),
        4: Case.from_rate(sampled, fitted_prevalence, woman_years, fitted_rate),
    }


def build_setting(case: Case) -> experiment.Setting:
    """Return the setting that simulates `case`."""
    return experiment.Setting(
        study=STUDY,
        generate=case.generate_scenario,
        score=case.compute_scores,
        fixed={"alone": [], "joint": ["registry"]},
        method="bridge",
        draws=POSTERIOR_DRAW_COUNT,
        searches={
            name: {**options, "max_draws": MAX_EVIDENCE_DRAWS}
            for name, options in experiment.SEARCHES.items()
        },
    )


if __name__ == "__main__":
    options = experiment.build_parser(__doc__, default_replications=100).parse_args()
    settings = {number: build_setting(case) for number, case in build_cases().items()}
    experiment.run_experiment(settings, options)
