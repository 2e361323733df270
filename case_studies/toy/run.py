"""Section 5 of Zhou et al. (2021): the selected set depends on which learner is the target."""

from pathlib import Path

import pandas as pd

from mlstan import Study


def tabulate_decisions() -> pd.DataFrame:
    """Return the best candidate at each step, for each target, without and with the guard."""
    study = Study.from_file(Path(__file__).with_name("study.toml"))
    best_candidates = {}
    for target in ("L1", "L2", "L3"):
        for search, max_conflict in (("published", 0), ("guarded", None)):
            steps = study.select(target, max_conflict=max_conflict).steps
            best_candidates[target, search] = steps.groupby("step").first()
    table = pd.concat(best_candidates, names=["target", "search"])
    return table[["learner", "gain", "error", "conflict", "added"]]


if __name__ == "__main__":
    print(tabulate_decisions().round(3))
