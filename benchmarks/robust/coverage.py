"""Simulate the coverage and width of the default 95% intervals, through `mlstan.simulate`.

Each learner's effects are normal about a common centre, with an sd of tau. The target has 30
observations, and each source 30 to 120. Selection is by Laplace's method.

A replication's coverage is the probability that the target's effect lies in the interval, given its
data and the true centre and tau. That has the same mean as the indicator, and much less variance.
"""

import argparse
import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special, stats

import mlstan

DIRECTORY = Path(__file__).parent
TARGET_SIZE, MAX_SOURCE_SIZE = 30, 120
# Tau in standard errors of a target of TARGET_SIZE observations.
HETEROGENEITY = frozendict(none=0.0, small=0.5, moderate=1.5)
CENTRE_MEAN, CENTRE_SD = -0.5, 0.5
DRAW_COUNT = 1000
NORMAL_QUANTILES = special.ndtri((np.arange(2000) + 0.5) / 2000)


@dataclass(frozen=True)
class Design:
    """One simulated setting. `learner_count` includes the target."""

    family: str
    element_count: int
    learner_count: int
    heterogeneity: str
    target_size: int = TARGET_SIZE

    def generate_scenario(self, rng: np.random.Generator) -> mlstan.Scenario:
        """Draw every learner's effects and data."""
        centre = rng.normal(CENTRE_MEAN, CENTRE_SD, self.element_count)
        rate = special.expit(centre)
        unit_sd = np.where(self.family == "normal", 1, 1 / np.sqrt(rate * (1 - rate)))
        tau = HETEROGENEITY[self.heterogeneity] * unit_sd / math.sqrt(TARGET_SIZE)
        effects = rng.normal(centre, tau, (self.learner_count, self.element_count))
        source_sizes = rng.integers(TARGET_SIZE, MAX_SOURCE_SIZE + 1, self.learner_count - 1)
        data = {}
        for index, size in enumerate([self.target_size, *source_sizes]):
            if self.family == "normal":
                y = rng.normal(effects[index], 1 / math.sqrt(size))
            else:
                y = rng.binomial(size, special.expit(effects[index]))
            data[f"L{index}"] = {"K": self.element_count, "n": size, "y": y}
        return mlstan.Scenario(data, test=centre + np.outer(NORMAL_QUANTILES, tau))

    def score_fit(self, fit: mlstan.Fit, scenario: mlstan.Scenario) -> dict[str, float]:
        """Return the coverage and width of the 95% intervals, averaged over the elements."""
        effects, data = scenario.test, scenario.data["L0"]
        if self.family == "normal":
            likelihoods = stats.norm.pdf(data["y"], effects, 1 / math.sqrt(data["n"]))
        else:
            likelihoods = stats.binom.pmf(data["y"], data["n"], special.expit(effects))
        lower, upper = np.quantile(fit.posterior["L0"]["effect"], [0.025, 0.975], axis=0)
        coverage = np.average((lower <= effects) & (effects <= upper), 0, likelihoods)
        return {"coverage": coverage.mean(), "width": np.mean(upper - lower)}

    def run_simulation(self, replications: int, with_alone: bool, seed: int) -> mlstan.Simulation:
        """Simulate the default analysis, and the target alone if `with_alone`."""
        path = DIRECTORY / f"{self.family}.stan"
        learners = [mlstan.Learner(f"L{index}", path) for index in range(self.learner_count)]
        return mlstan.simulate(
            mlstan.Study(learners, [mlstan.Link("effect")], target="L0"),
            self.generate_scenario,
            replications,
            searches={"robust": {}},
            fixed={"alone": []} if with_alone else {},
            score=self.score_fit,
            method="laplace",
            draws=DRAW_COUNT,
            seed=seed,
            progress=False,
        )


def report_design(design: Design, replications: int, with_alone: bool, seed: int) -> None:
    """Print one line for `design`."""
    simulation = design.run_simulation(replications, with_alone, seed)
    measures = simulation.measures
    coverage = measures.loc["coverage", "robust"]
    line = f"{design}: coverage {coverage['mean']:.3f} ({coverage['error']:.3f})"
    if with_alone:
        widths = measures.loc["width", "mean"]
        line += f", width {widths['robust'] / widths['alone']:.2f} of the target's alone"
    unreliable_count = (~simulation.outcomes.reliable).sum()
    print(
        f"{line}; {simulation.completed} replications, {simulation.failed} failed,"
        f" {unreliable_count} unreliable",
        flush=True,
    )


def main() -> None:
    """Run the designs that the arguments select."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", type=int, nargs="*", default=[2, 11, 30])
    parser.add_argument(
        "--replications", type=int, default=100, help="for one element; seven get a quarter of it"
    )
    parser.add_argument("--widths", action="store_true", help="run the designs that compare widths")
    options = parser.parse_args()
    shapes = list(itertools.product(("normal", "binomial"), (1, 7)))
    designs = [
        Design(*shape, count, level)
        for count, shape, level in itertools.product(options.learners, shapes, HETEROGENEITY)
    ]
    if options.widths:
        designs = [Design(*shape, 11, "none") for shape in shapes]
        designs += [
            Design("binomial", 1, 11, level, target_size=size)
            for size in (0, 1)
            for level in ("none", "moderate")
        ]
    for design in designs:
        seed = 1000 * design.learner_count + designs.index(design) % (3 * len(shapes))
        replications = options.replications // (1 if design.element_count == 1 else 4)
        report_design(design, replications, options.widths, seed)


if __name__ == "__main__":
    main()
