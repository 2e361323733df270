import pytest

from mlstan import InputError, Link
from mlstan.linkage.planning import CompilationRequiredError

# The mass of a gumbel prior above 0 has no closed form if its scale is a parameter.
HIERARCHICAL_PROGRAM = """
data { vector[3] y; }
parameters { real mu; vector<lower=0>[2] theta; real<lower=0> tau; }
model {
  mu ~ normal(0, 1); tau ~ gamma(2, 2); theta ~ gumbel(0, tau);
  y ~ normal(mu + sum(theta), 1);
}
"""
CUSTOM_PRIOR_PROGRAM = """
functions { real custom_lpdf(real x) { return -x^4; } }
data { vector[3] y; }
parameters { real a, b; }
model { a ~ custom(); b ~ custom(); y ~ normal(a + b, 1); }
"""


def create_hierarchical_plan(create_plan, *links):
    """Return the partial plan, in which the scale of the prior on theta is a pending value."""
    with pytest.raises(CompilationRequiredError) as exception_info:
        create_plan(*links, program=HIERARCHICAL_PROGRAM)
    return exception_info.value.plan


def test_estimated_mass_group_includes_hyperparameter(create_plan):
    plan = create_hierarchical_plan(create_plan, Link(["mu", "theta", "tau"]))
    assert [group.elements for group in plan.estimated_mass_groups] == [(1, 2, 3)]


def test_estimated_mass_groups_share_key_if_independent_priors_are_equal(create_plan):
    first, second = create_plan(
        Link(["a", "b"]), program=CUSTOM_PRIOR_PROGRAM
    ).estimated_mass_groups
    assert (first.elements, second.elements) == ((0,), (1,))
    assert first.key == second.key


def test_estimated_mass_groups_raise_if_hyperparameter_has_other_learners(create_plan):
    links = Link("tau"), Link("theta", edges=[("A", "B"), ("C", "D")])
    plan = create_hierarchical_plan(create_plan, *links)
    with pytest.raises(InputError, match=r"'tau', 'theta', which are shared by different sets"):
        _ = plan.estimated_mass_groups
