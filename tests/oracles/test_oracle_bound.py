"""The excess-risk bound, and the hinge_c risk that it rests on."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sklearn_twostage.oracles import FiniteTask, excess_risk_bound


@dataclass
class TabularModel:
    """Router weights `r[x, l]`, first-stage scores `t[x]` and costly scores `v[l][x, z]`."""

    r: np.ndarray
    t: np.ndarray
    v: list

    def route_proba(self, X):
        return self.r[X[:, 0]]

    def route(self, X):
        return len(self.v) - self.route_proba(X)[:, ::-1].argmax(axis=1)

    def defer(self, X):
        return self.route(X) > 0

    def hinge_scores(self, X, Z):
        blocks = Z.values() if isinstance(Z, dict) else [Z]
        costly = [v[X[:, 0], z[:, 0]] for v, z in zip(self.v, blocks, strict=True)]
        return np.stack([self.t[X[:, 0]], *costly], axis=1)

    def predict(self, X, Z):
        return self.hinge_scores(X, Z)[np.arange(len(X)), self.route(X)].argmax(axis=1)


@st.composite
def problems(draw):
    def numbers(shape, low, high):
        return draw(arrays(np.int64, shape, elements=st.integers(low, high))).astype(float)

    def scores(shape):
        raw = numbers(shape, -20, 20) * draw(st.sampled_from([1e-3, 0.05, 1]))
        return raw - raw.mean(axis=-1, keepdims=True)

    K, n_x, L = draw(st.integers(2, 5)), draw(st.integers(1, 3)), draw(st.integers(1, 2))
    joint = numbers((n_x, *[2] * L, K), 0, 5) ** 3
    joint.flat[0] += 1
    task = FiniteTask(joint / joint.sum(), options=["a", "b"][:L])
    r = numbers((n_x, L + 1), 0, 9) + 1e-9
    model = TabularModel(
        r / r.sum(axis=1, keepdims=True), scores((n_x, K)), [scores((n_x, 2, K)) for _ in range(L)]
    )
    c = dict(zip(task.options, numbers(L, 0, 10) / 25, strict=True))
    costs = (1 - np.eye(K)) * (numbers((K, K), 1, 6) if draw(st.booleans()) else 1)
    return task, model, c, costs


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(problems())
def test_the_bound_holds_for_any_scores(problem):
    task, model, c, costs = problem
    report, K = task.evaluate(model, c, cost_matrix=costs), task.n_classes

    X, Z, y, mass = task.support()
    prices = np.array([0, *c.values()])
    hinges = (costs[y][:, None] * np.maximum(model.hinge_scores(X, Z) + 1 / (K - 1), 0)).sum(axis=2)
    hinge_risk = mass @ (model.route_proba(X) * (hinges + K / (K - 1) * prices)).sum(axis=1)
    assert report.hinge_risk == pytest.approx(hinge_risk)
    assert report.risk == pytest.approx(
        mass @ (costs[y, model.predict(X, Z)] + prices[model.route(X)])
    )
    assert report.hinge_excess == pytest.approx(
        hinge_risk - task.optimal_hinge_risk(c, cost_matrix=costs), abs=1e-9
    )
    assert report.excess <= excess_risk_bound(report.hinge_excess, K, n_options=len(c)) + 1e-12


@pytest.mark.parametrize(
    ("joint_zy", "t", "v", "r", "c", "excess", "hinge_excess"),
    [
        ([[1, 0]], [-0.1, 0.1], [[1, -1]], 0.4, 0.05, 1, 0.7),
        ([[0, 0.5, 0.5]], [0.02, -0.01, -0.01], [[0, 0, 0]], 0, 0.05, 0.5, 0.26),
        ([[0.9, 0], [0, 0.1]], [-1e-6, 1e-6], [[1, -1], [-1, 1]], 0.499999, 0.1, 0.8, 0.4000012),
    ],
)
def test_the_published_constant_fails(joint_zy, t, v, r, c, excess, hinge_excess):
    model, K = TabularModel(np.array([[1 - r, r]]), np.array([t]), [np.array([v])]), len(t)
    report = FiniteTask([joint_zy]).evaluate(model, c)
    assert report.excess == pytest.approx(excess, abs=1e-8)
    assert report.hinge_excess == pytest.approx(hinge_excess, abs=1e-8)
    assert 2 * (K - 1) / K * hinge_excess < excess <= excess_risk_bound(hinge_excess, K)


@pytest.mark.parametrize("n_options", [1, 2, 3])
@pytest.mark.parametrize("K", [2, 3, 5, 10])
def test_the_bound_is_attained(K, n_options):
    posterior = np.r_[0, np.full(K - 1, 1 / (K - 1))]
    task = FiniteTask(posterior.reshape(*[1] * (n_options + 1), K), options=list("abc"[:n_options]))
    optimal = (K * np.eye(K)[1] - 1) / (K - 1)
    v = [optimal[None, None]] * (n_options - 1) + [np.zeros((1, 1, K))]
    model = TabularModel(np.full((1, n_options + 1), 1 / (n_options + 1)), optimal[None], v)
    report = task.evaluate(model, dict.fromkeys(task.options, 0))
    assert report.excess == pytest.approx(1 / (K - 1), abs=1e-12)
    bound = excess_risk_bound(report.hinge_excess, K, n_options=n_options)
    assert bound == pytest.approx(report.excess, abs=1e-12)


@pytest.mark.parametrize(
    ("excess", "n_classes", "n_options", "name"),
    [
        (-1, 2, 1, "hinge_excess"),
        (np.nan, 2, 1, "hinge_excess"),
        (1, 1, 1, "n_classes"),
        (1, 2, 0, "n_options"),
    ],
)
def test_bad_arguments_are_refused(excess, n_classes, n_options, name):
    with pytest.raises(ValueError, match=name):
        excess_risk_bound(excess, n_classes, n_options=n_options)
