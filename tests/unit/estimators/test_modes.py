"""The search for modes, on densities that are written in Python."""

import numpy as np
import pytest

from mlstan.estimators.heavy_tails import HeavyTails, TailTransform
from mlstan.estimators.laplace import run_laplace
from mlstan.estimators.mode_search import find_modes_from_starts, search_suggested_points


class StandardNormal:
    """A standard normal kernel, whose Hessian has `invalid_value` where a coordinate exceeds 5."""

    dimension = 3

    def __init__(self, invalid_value=np.nan):
        self.invalid_value = invalid_value
        self.evaluation_count = 0

    def log_density(self, points):
        self.evaluation_count += len(points)
        return -(points**2).sum(axis=1) / 2

    def gradient(self, point):
        return -(point @ point) / 2, -point

    def hessian(self, point):
        hessian = -np.eye(self.dimension)
        if point.max() > 5:
            hessian[:, :] = self.invalid_value
        return *self.gradient(point), hessian


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_start_with_invalid_hessian_is_skipped(invalid_value):
    model = StandardNormal(invalid_value)
    (mode,) = find_modes_from_starts(model, (), np.array([[9.0, 0, 0], [1, 1, 1]]))
    assert mode.point == pytest.approx([0, 0, 0])
    estimate = run_laplace(model, seed=1, start=np.full(3, 9.0))
    assert estimate.log_evidence == pytest.approx(1.5 * np.log(2 * np.pi))


def test_suggested_points_cost_one_evaluation_each_if_density_is_log_concave():
    model = StandardNormal()
    modes = run_laplace(model, seed=1).modes
    model.evaluation_count = 0
    points = np.array([[0.0, 1, 0], [20, 0, 0], [0, -300, 5]])
    assert search_suggested_points(model, modes, points) == modes
    assert model.evaluation_count == 2


def test_tail_transform_derivatives_match_finite_differences():
    tails = HeavyTails(np.array([0, 2]), centres=np.array([0.5, -1]), scales=np.array([2.0, 3]))
    density = TailTransform(StandardNormal(), tails)
    point, steps = np.array([1.5, 0.3, -4]), 1e-5 * np.eye(3)
    log_density, gradient, hessian = density.hessian(point)
    differences = density.log_density(point + steps) - density.log_density(point - steps)
    gradient_differences = [
        density.gradient(point + step)[1] - density.gradient(point - step)[1] for step in steps
    ]
    assert log_density == pytest.approx(density.log_density(point[None])[0])
    assert gradient == pytest.approx(differences / 2e-5)
    assert hessian == pytest.approx(np.array(gradient_differences) / 2e-5, abs=1e-6)
    assert tails.transform_points(tails.restore_points(point)) == pytest.approx(point)
