"""The sampler's statistics, the observations and their replications, for ArviZ."""

import numpy as np

from mlstan.backend.sampler import MAX_TREE_DEPTH
from mlstan.inference.posterior import LazyPosterior
from mlstan.inference.robust.posterior import RobustPosterior
from mlstan.stan.dataflow import find_output_dependencies
from mlstan.stan.syntax import get_declarations, walk_statements
from mlstan.utils.types import Variables

_ARVIZ_STATISTICS = frozendict(
    lp__=("lp", float),
    energy__=("energy", float),
    accept_stat__=("acceptance_rate", float),
    stepsize__=("step_size", float),
    treedepth__=("tree_depth", int),
    n_leapfrog__=("n_steps", int),
    divergent__=("diverging", bool),
)


def collect_sampler_statistics(posterior: LazyPosterior) -> Variables:
    """Return the statistics that hold for every draw of `posterior`, under ArviZ's names.

    `repeated` marks a draw of the target that equals an earlier one, as resampling can give.
    """
    statistics: Variables = {
        name: posterior.draws.sampler_statistics[key].ravel().astype(dtype)
        for key, (name, dtype) in _ARVIZ_STATISTICS.items()
        if key in posterior.draws.sampler_statistics
    }
    if "tree_depth" in statistics:
        statistics["reached_max_treedepth"] = statistics["tree_depth"] >= MAX_TREE_DEPTH
    if isinstance(posterior, RobustPosterior) and len(posterior.groups.all) > 1:
        # The draws come from several programs, whose densities and energies are not comparable.
        statistics = {name: statistics[name] for name in statistics if name not in ("lp", "energy")}
        points = posterior.compute_coordinates(posterior.members[0])
        _, first_indices = np.unique(points, axis=0, return_index=True)
        statistics["repeated"] = ~np.isin(np.arange(len(points)), first_indices)
    return statistics


def collect_observations(posterior: LazyPosterior, name: str) -> tuple[Variables, Variables]:
    """Return the observed data of the learner `name`, and replications under the same names.

    In a Stan program, the replication of `y` is a random generated quantity of the same shape
    whose name starts with `y`, and which reads no data that the likelihood does not.
    """
    learner = posterior.engine.plan.structure.learners[name]
    if learner.get_summary():
        return {}, {}
    if learner.get_regression_spec():
        return {"y": learner.data["y"]}, {"y": posterior.predict(name, None).draws["y_new"]}
    analysis = learner.analysis
    dependencies = [term.dependencies for term in analysis.terms.values()]
    variate_names = set().union(*(names for entry in dependencies for names in entry.variates))
    variate_names -= analysis.dataflow.size_variables
    observed = {
        key: np.asarray(learner.data[key]) for key in sorted(variate_names & learner.data.keys())
    }
    modelled_names = analysis.dataflow.size_variables.union(*(x.sources for x in dependencies))
    random_names = {
        assigned_name
        for statement in walk_statements(analysis.program.generated_quantities)
        if any(node.is_call and node.text.endswith("_rng") for node in statement.nodes)
        for assigned_name in statement.assigned_names
    }
    variables = posterior.compute_variables(name)
    output_dependencies = find_output_dependencies(analysis.program)
    replications: Variables = {}
    for output in get_declarations(analysis.program.generated_quantities):
        if output in random_names and output_dependencies[output].sources <= modelled_names:
            key = max(
                filter(output.lower().startswith, map(str.lower, observed)), key=len, default=""
            )
            for observed_name, values in observed.items():
                if observed_name.lower() == key and variables[output].shape[1:] == values.shape:
                    replications.setdefault(observed_name, variables[output])
    return observed, replications
