"""Tests of log masses against closed forms and quadrature of Stan's documented densities."""

import math
from math import exp, inf, log, pi, sqrt

import pytest
from scipy import integrate, special

from mlstan.stan.distributions import (
    FLAT,
    REAL_LINE,
    canonicalise_distribution,
    compute_flat_log_mass,
    compute_iid_log_mass,
    compute_log_mass,
    intersect_intervals,
)

# Arguments, support and unnormalised density, from the Stan Functions Reference. They avoid
# scipy.stats, because the conversion to its parameterisations is under test.
POSITIVE_REALS = (0, inf)
KERNELS = {
    "std_normal": ((), REAL_LINE, lambda y: exp(-(y**2) / 2)),
    "normal": ((1, 2), REAL_LINE, lambda y: exp(-((y - 1) ** 2) / 8)),
    "student_t": ((3, 1, 2), REAL_LINE, lambda y: (1 + (y - 1) ** 2 / 12) ** -2),
    "cauchy": ((1, 2), REAL_LINE, lambda y: 1 / (1 + (y - 1) ** 2 / 4)),
    "logistic": ((1, 2), (-99, 99), lambda y: exp((1 - y) / 2) / (1 + exp((1 - y) / 2)) ** 2),
    "double_exponential": ((1, 2), REAL_LINE, lambda y: exp(-abs(y - 1) / 2)),
    "gumbel": ((1, 2), (-20, 99), lambda y: exp((1 - y) / 2 - exp((1 - y) / 2))),
    "skew_normal": (
        (1, 2, 3),
        REAL_LINE,
        lambda y: exp(-((y - 1) ** 2) / 8) * special.ndtr(3 * (y - 1) / 2),
    ),
    "lognormal": ((1, 2), POSITIVE_REALS, lambda y: exp(-((log(y) - 1) ** 2) / 8) / y),
    "exponential": ((2,), POSITIVE_REALS, lambda y: exp(-2 * y)),
    "chi_square": ((4,), POSITIVE_REALS, lambda y: y * exp(-y / 2)),
    "gamma": ((3, 2), POSITIVE_REALS, lambda y: y**2 * exp(-2 * y)),
    "inv_chi_square": ((4,), POSITIVE_REALS, lambda y: y**-3 * exp(-0.5 / y)),
    "scaled_inv_chi_square": ((4, 1.5), POSITIVE_REALS, lambda y: y**-3 * exp(-4.5 / y)),
    "inv_gamma": ((3, 2), POSITIVE_REALS, lambda y: y**-4 * exp(-2 / y)),
    "weibull": ((3, 2), POSITIVE_REALS, lambda y: y**2 * exp(-((y / 2) ** 3))),
    "frechet": ((3, 0.5), POSITIVE_REALS, lambda y: y**-4 * exp(-((2 * y) ** -3))),
    "rayleigh": ((2,), POSITIVE_REALS, lambda y: y * exp(-(y**2) / 8)),
    "loglogistic": ((2, 3), POSITIVE_REALS, lambda y: y**2 / (1 + (y / 2) ** 3) ** 2),
    "pareto": ((0.25, 3), (0.25, inf), lambda y: y**-4),
    "pareto_type_2": ((-1, 2, 3), (-1, inf), lambda y: (1 + (y + 1) / 2) ** -4),
    "beta": ((2, 3), (0, 1), lambda y: y * (1 - y) ** 2),
    "beta_proportion": ((0.4, 5), (0, 1), lambda y: y * (1 - y) ** 2),
    "uniform": ((-1, 3), (-1, 3), lambda y: 1),
}


@pytest.mark.parametrize("family", KERNELS)
def test_compute_log_mass_matches_quadrature(family):
    args, support, kernel = KERNELS[family]
    bounds = (0.3, 0.9)
    expected = log(integrate.quad(kernel, *bounds)[0] / integrate.quad(kernel, *support)[0])
    canonical_form = canonicalise_distribution(family, tuple(map(float, args)))
    assert compute_log_mass(*canonical_form, REAL_LINE, bounds) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "args", "truncation", "bounds", "expected"),
    [
        pytest.param("gamma", (1.0, 2.0), (1.0, inf), (3.0, inf), -4, id="truncated"),
        pytest.param("gamma", (1.0, 2.0), REAL_LINE, (50.0, inf), -100, id="far tail"),
        pytest.param("gamma", ("a", "b"), REAL_LINE, (0.0, inf), 0, id="whole support"),
        pytest.param("normal", (0.0, "s"), REAL_LINE, (0.0, inf), -log(2), id="half"),
        pytest.param("von_mises", (0.0, 1.0), REAL_LINE, (-pi, pi), 0, id="one period"),
        pytest.param(FLAT, (), REAL_LINE, (1.0, 4.0), log(3), id="flat"),
        pytest.param(FLAT, (), REAL_LINE, (0.0, inf), inf, id="improper"),
    ],
)
def test_compute_log_mass_matches_closed_form(family, args, truncation, bounds, expected):
    assert compute_log_mass(family, args, truncation, bounds) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("family", "args", "bounds"),
    [
        ("normal", ("mu", 1.0), (0.0, inf)),
        (FLAT, (), (0.0, "upper")),
        ("von_mises", (0.0, 1.0), (0.0, pi)),
        ("user_defined", (), REAL_LINE),
    ],
)
def test_compute_log_mass_returns_none_without_closed_form(family, args, bounds):
    assert compute_log_mass(family, args, REAL_LINE, bounds) is None


@pytest.mark.parametrize(
    ("type_name", "sizes", "expected_mass"),
    [
        ("simplex", (4,), 1 / 6),
        ("column_stochastic_matrix", (3, 2), 1 / 4),
        ("row_stochastic_matrix", (3, 4), 1 / 216),
        ("unit_vector", (2,), 2 * pi),
        ("corr_matrix", (2, 2), 2),
        ("corr_matrix", (3, 3), pi**2 / 2),
        ("cholesky_factor_corr", (3, 3), 2 * pi),
        ("cov_matrix", (2, 2), inf),
    ],
)
def test_compute_flat_log_mass_matches_closed_form(type_name, sizes, expected_mass):
    assert compute_flat_log_mass(type_name, sizes) == pytest.approx(log(expected_mass))


@pytest.mark.parametrize(
    ("type_name", "expected_mass"),
    [
        ("ordered", 1 / math.factorial(3)),
        ("positive_ordered", 0.5**3 / math.factorial(3)),
        ("sum_to_zero_vector", 1 / (2 * sqrt(2 * pi))),
    ],
)
def test_compute_iid_log_mass_matches_closed_form(type_name, expected_mass):
    log_mass = compute_iid_log_mass(type_name, 3, "normal", (0.0, 2.0), REAL_LINE)
    assert log_mass == pytest.approx(log(expected_mass))


def test_intersect_intervals_combines_symbolic_and_numeric_endpoints():
    assert intersect_intervals((0.0, 5.0), (1.0, inf)) == (1.0, 5.0)
    assert intersect_intervals(("a", "b"), (0.0, inf)) == (frozenset({"a", 0.0}), "b")
