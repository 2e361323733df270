import math

import numpy as np
import pytest

from mlstan import Link
from mlstan.linkage.soft_ties import parse_soft_tie_scale


@pytest.mark.parametrize("sd", [2, 2.0, np.int8(2), np.int64(2), np.float32(2), np.float64(2)])
def test_link_accepts_python_and_numpy_numbers_as_sd(create_plan, sd):
    (scale,) = create_plan(Link("b", sd=sd)).structure.soft_tie_scales
    assert type(scale.sd) is float
    assert (scale.constrain_sd(0.3), str(scale)) == (2.0, "sd 2")


@pytest.mark.parametrize(
    ("prior", "expected_mass"),
    [("normal(0, 0.5)", 0.5), ("exponential(2)", 1.0), ("uniform(-1, 4)", 0.8)],
)
def test_parse_soft_tie_scale_restricts_prior_to_positive_values(prior, expected_mass):
    scale = parse_soft_tie_scale(prior, "sd")
    assert scale.log_mass == pytest.approx(math.log(expected_mass))
    # Both exp(log 3) and 4 * inv_logit(log 3) equal 3.
    assert scale.constrain_sd(math.log(3)) == pytest.approx(3)
