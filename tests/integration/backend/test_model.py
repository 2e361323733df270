"""The densities, derivatives and transforms of BoundModel, against closed forms."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from mlstan.backend.model import RejectionLog, StanRejectionError

# The values of `part` in features.stan.
CONSTRAINED, NORMAL, SCALED, ODE, ORDINAL, PARALLEL, EMPTY = range(1, 8)


def get_noise(model):
    """Return the random number that features.stan prints in transformed data."""
    return float(model.printed_output.split()[-1])


def test_log_density_includes_constants_of_sampling_statements(bind_model):
    model = bind_model(NORMAL, 3.0)
    points = np.random.default_rng(0).normal(size=(700, 2))
    expected = stats.norm(get_noise(model), 3).logpdf(points).sum(axis=1)
    assert_allclose(model.log_density(points), expected, rtol=1e-13)
    log_density, gradient = model.gradient(points[0])
    assert log_density == pytest.approx(expected[0], rel=1e-13)
    assert_allclose(gradient, (get_noise(model) - points[0]) / 9)


def test_log_density_includes_jacobian(bind_model):
    model = bind_model(CONSTRAINED)
    points = np.zeros((2, model.dimension))
    points[1, model.get_unconstrained_names().index("pair.1:1")] = 0.7
    gamma_logpdf = stats.gamma(3, scale=0.5).logpdf
    expected = gamma_logpdf(np.exp(0.7)) - gamma_logpdf(1) + 0.7
    assert np.diff(model.log_density(points)) == pytest.approx(expected)


def test_log_density_is_minus_infinity_at_rejected_points(bind_model):
    log_density = bind_model(NORMAL).log_density([[0, 0], [6, 0], [np.nan, 0]])
    assert np.isneginf(log_density).tolist() == [False, True, True]


@pytest.mark.parametrize("method", ["gradient", "hessian", "capture_prints"])
def test_single_point_method_raises_with_line_number_if_rejected(bind_model, features_text, method):
    line = features_text[: features_text.index("reject(")].count("\n") + 1
    with pytest.raises(StanRejectionError, match=rf"too large: 6.*'model.stan', line {line}\b"):
        getattr(bind_model(NORMAL), method)([6, 0])


def test_log_density_raises_if_index_is_out_of_range(bind_model):
    with pytest.raises(StanRejectionError, match="out of range"):
        bind_model(NORMAL).log_density([[0, 0], [0, 60]])


def test_constructor_raises_stan_message_if_data_is_invalid(bind_model):
    with pytest.raises(StanRejectionError, match="part is 9"):
        bind_model(9)


@pytest.mark.parametrize("points", [np.zeros((1, 3)), np.zeros(2)])
def test_log_density_raises_if_shape_is_wrong(bind_model, points):
    with pytest.raises(ValueError, match="the last of length 2"):
        bind_model(NORMAL).log_density(points)


@pytest.mark.parametrize("scale", [1, 1e3, 1e7])
def test_hessian_is_accurate_at_any_scale(bind_model, scale):
    scales = np.array([scale, 1 / scale])
    probability = special.expit(0.8)
    expected = -2 * probability * (1 - probability) * np.eye(2)
    hessian = bind_model(SCALED, scale).hessian(0.8 * scales)[2]
    assert_allclose(hessian * np.outer(scales, scales), expected, atol=1e-4)


def test_hessian_is_accurate_for_ode(bind_model):
    start, rate = 2.0, 0.7
    end = start * np.exp(-rate)
    end_gradient = np.array([end / start, -end])
    end_hessian = np.array([[0, -end / start], [-end / start, end]])
    expected = ((0.5 - end) * end_hessian - np.outer(end_gradient, end_gradient)) / 0.01
    assert_allclose(bind_model(ODE, 0.1).hessian([start, rate])[2], expected, rtol=1e-3, atol=1e-2)


def test_hessian_is_accurate_for_ordered_logistic(bind_model):
    probabilities = special.expit(np.array([0.3 + 1, 0.4 - 1]))
    expected = np.diag(probabilities * (probabilities - 1))
    assert_allclose(bind_model(ORDINAL).hessian([0.3, 0.4])[2], expected, atol=1e-6)


def test_gradient_supports_reduce_sum_map_rect_and_profile(bind_model):
    log_density, gradient = bind_model(PARALLEL).gradient([0.0, 3.0])
    assert log_density == pytest.approx(stats.norm.logpdf([0.5, 1.5, 2.5, 1.5]).sum())
    assert_allclose(gradient, [2, -4])


def test_prints_are_captured_at_full_precision(bind_model, capfd):
    model = bind_model(NORMAL)
    assert float(model.printed_output.split()[1]) == 1 / 3
    point = [np.pi, -1e-7 / 3]
    printed_numbers = model.capture_prints(point).strip("at []\n").split(",")
    assert [float(number) for number in printed_numbers] == point
    model.log_density([point])
    model.hessian(point)
    assert capfd.readouterr() == ("", "")


def test_constrain_and_unconstrain_are_inverses(bind_model):
    model = bind_model(CONSTRAINED)
    points = np.random.default_rng(1).normal(size=(300, model.dimension))
    values, names = model.constrain(points, seed=1), model.get_names()
    assert names[-1] == "jitter"
    assert_allclose(values[:, ["shares" in name for name in names]].sum(axis=1), 1)
    assert_allclose(model.unconstrain(values[-1, :-1]), points[-1], atol=1e-9)
    assert stats.kstest(values[:, -1] - points[:, :2].sum(axis=1), "norm").pvalue > 1e-4
    assert_array_equal(values, model.constrain(points, seed=1))
    assert values[0, -1] != model.constrain(points, seed=2)[0, -1]
    assert_array_equal(bind_model(NORMAL).unconstrain({"x": [1.0, 2.0]}), [1, 2])


def test_constrain_raises_by_default_if_generated_quantities_are_rejected(bind_model):
    with pytest.raises(StanRejectionError, match="normal_rng"):
        bind_model(NORMAL, -1.0).constrain([[0, 0]], seed=1)


def test_constrain_returns_nan_for_rejected_draws_if_given_a_log(bind_model):
    points = np.ones((600, 2))
    points[[3, 4, 599], 0] = [np.inf, -np.inf, -np.inf]
    rejections = RejectionLog()
    values = bind_model(NORMAL).constrain(points, seed=1, rejections=rejections)
    assert_array_equal(values[:, :2], points)
    assert np.flatnonzero(np.isnan(values[:, 2])).tolist() == [3, 4, 599]
    assert rejections.count == 3
    assert "normal_rng: Location parameter is inf" in rejections.first_message


def test_model_supports_program_without_parameters(bind_model):
    model = bind_model(EMPTY, 2.5)
    assert (model.dimension, model.get_names()) == (0, ["jitter"])
    assert model.log_density(np.zeros((2, 0))).tolist() == [-2.5, -2.5]
    assert model.gradient(np.zeros(0))[0] == -2.5


def test_log_density_keeps_row_order_if_divided_among_cores(bind_model, monkeypatch):
    monkeypatch.setattr("mlstan.backend.model._SECONDS_PER_CHUNK", 1e-9)
    monkeypatch.setattr("mlstan.backend.model.get_available_core_count", lambda: 3)
    model, points = bind_model(NORMAL), np.random.default_rng(0).normal(size=(101, 2))
    expected = stats.norm(get_noise(model)).logpdf(points).sum(axis=1)
    assert_allclose(model.log_density(points), expected, rtol=1e-13)
    with pytest.raises(StanRejectionError, match="out of range"):
        model.log_density(np.vstack([points, [0, 60]]))


def test_hessian_is_identical_in_concurrent_threads(bind_model):
    def compute_hessians(model):
        points = [np.full(model.dimension, value) for value in np.linspace(-1, 1, 30)]
        return [model.hessian(point)[2] for point in points]

    models = [bind_model(CONSTRAINED, scale) for scale in (1.0, 2.0, 3.0, 4.0)]
    with ThreadPoolExecutor(4) as pool:
        threaded_hessians = list(pool.map(compute_hessians, models))
    assert_array_equal(threaded_hessians, [compute_hessians(model) for model in models])
