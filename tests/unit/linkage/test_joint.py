import math

import pytest

from mlstan import Link
from mlstan.linkage.joint import JointModel, PriorRole

CHAIN_LINKS = Link("b[1]", among=["A", "B"]), Link("b[2]", among=["B", "C"], prior="normal(0, 2)")


@pytest.mark.parametrize(
    ("members", "expected_owners"),
    [("A", {0: "A"}), ("ABC", {0: "A", 1: "B"}), ("BC", {0: "B", 1: "B"}), ("D", {})],
)
def test_prior_owners_are_first_members_with_each_element(create_plan, members, expected_owners):
    assert JointModel(create_plan(*CHAIN_LINKS), list(members)).prior_owners == expected_owners


def test_get_parameter_roles_counts_each_shared_prior_once(create_plan):
    joint = JointModel(create_plan(*CHAIN_LINKS), ["A", "B", "C"])
    assert {name: joint.get_parameter_roles(name, "b").tolist() for name in joint.members} == {
        "A": [PriorRole.LEARNER_PRIOR, PriorRole.PRIVATE, PriorRole.PRIVATE],
        "B": [PriorRole.COUNTED_ELSEWHERE, PriorRole.LINK_PRIOR, PriorRole.PRIVATE],
        "C": [PriorRole.PRIVATE, PriorRole.COUNTED_ELSEWHERE, PriorRole.PRIVATE],
    }


def test_joint_model_has_only_requested_elements_if_prior_only(create_plan):
    joint = JointModel(create_plan(*CHAIN_LINKS), ["B"], prior_only_elements=[1])
    assert joint.prior_owners == {1: "B"}
    assert joint.keys.tolist() == [1]


@pytest.mark.parametrize(
    ("sd", "expected_blocks"),
    [
        (None, (-1, 0, 0, 0, 2, 2, 2)),
        (0.5, (-1, 0, 0, 0, 0, 2, 2, 2, 2)),
        ("normal(0, 1)", (-1, -1, 0, 0, 0, 0, 2, 2, 2, 2)),
    ],
)
def test_hessian_blocks_include_deviations_and_sd_of_soft_tie(create_plan, sd, expected_blocks):
    joint = JointModel(create_plan(Link("b[1]", sd=sd)), ["A", "C"])
    assert joint.hessian_blocks == expected_blocks


@pytest.mark.parametrize("members", ["A", "AB", "ABCD"])
def test_log_mass_counts_half_normal_prior_once(create_plan, members):
    joint = JointModel(create_plan(Link("sigma")), list(members))
    assert joint.log_mass == pytest.approx(math.log(0.5))
