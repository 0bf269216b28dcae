"""The oracles against golden numbers, brute force and large samples."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.stats import multivariate_normal, norm

from sklearn_twostage.oracles import FiniteTask, GaussianTask, SlantedSigmoidTask

COSTS = np.array([[0.0, 1, 4], [2, 0, 1], [6, 3, 0]])
MEANS = np.array([[0.0, 1, -1, 0.5], [0.8, 0.5, -0.2, 0.5]])
COVARIANCE = 0.6 ** np.abs(np.subtract.outer(range(4), range(4))) * np.outer(*[[1, 2, 1, 0.5]] * 2)


def random_joint(shape, seed=0):
    return np.random.RandomState(seed).dirichlet(np.full(np.prod(shape), 0.5)).reshape(shape)


def gaussian():
    return GaussianTask(MEANS, COVARIANCE, n_cheap=2, prior=0.3)


CASES = {
    "slanted": (SlantedSigmoidTask(5), 0.05, None),
    "slanted-matrix": (SlantedSigmoidTask(3), 0.04, COSTS),
    "slanted-row-cost": (SlantedSigmoidTask(3), lambda X: 0.1 * X[:, 0] ** 2, None),
    "finite": (FiniteTask(random_joint((4, 3, 3))), 0.1, None),
    "finite-rewards": (FiniteTask(random_joint((4, 3, 3))), 0.3, COSTS - [[1], [0], [2]]),
    "gaussian": (gaussian(), 0.05, None),
    "gaussian-matrix": (gaussian(), 0.2, np.array([[0.5, 1], [5, 0]])),
    "gaussian-swapped": (gaussian(), 0.05, np.array([[1, 0], [0, 2]])),
    "gaussian-row-cost": (gaussian(), lambda X: 0.05 * np.abs(X[:, 1]), None),
}


@pytest.mark.parametrize(
    ("n_classes", "c", "risk"),
    [
        (2, 0, 0.3474199062051006),
        (2, 0.03, 0.36759252212642773),
        (3, 0.05, 0.37623246027148655),
        (5, 0.07, 0.38225271642946),
        (40, 0.1, 0.3871930718394287),
        (3, 0.3, 0.3880917626658163),
    ],
)
def test_slanted_bayes_risk(n_classes, c, risk):
    task = SlantedSigmoidTask(n_classes)
    assert task.bayes_risk(c) == pytest.approx(risk, abs=1e-8)
    assert task.optimal_hinge_risk(c) == pytest.approx(risk * n_classes / (n_classes - 1), abs=1e-8)


@pytest.mark.parametrize(
    ("c", "rate"),
    [
        (0.03, 0.5076489268998706),
        (0.05, 0.3622610649875423),
        (0.07, 0.2429081987260706),
        (0.1, 0.09059382971892871),
    ],
)
def test_slanted_strip_ends_at_the_golden_deferral_rate(c, rate):
    edges = np.array([-rate - 1e-8, -rate + 1e-8, rate - 1e-8, rate + 1e-8])
    deferred = SlantedSigmoidTask(2).bayes_defer(edges[:, None], c)
    assert_array_equal(deferred, [False, True, True, False])


@pytest.mark.parametrize(
    ("x", "z", "posterior"),
    [
        (0.3, -0.5, [0.45016600268752205, 0.549833997312478]),
        (-0.8, 0.1, [0.3775406687981454, 0.6224593312018547, 0]),
        (0.0, 0.5, [0, 0, 0.3775406687981454, 0.6224593312018546, 0]),
        (0.25, 0.5, [0, 0, 0.6224593312018546, 0.3775406687981454, 0]),
        (0.9, -1.0, [0, 0, 0, 0.40131233988754794, 0.5986876601124521]),
        (1.0, -1.0, [0, 0.5, 0.5]),
    ],
)
def test_slanted_posterior(x, z, posterior):
    task = SlantedSigmoidTask(len(posterior))
    assert_allclose(task.posterior([[x]], [[z]]), [posterior], atol=1e-12)


def test_slanted_gain_and_first_stage_error():
    task, X = SlantedSigmoidTask(2), [[0], [0.25], [-0.5], [1]]
    errors = [0.5, 0.44247096238476347, 0.3863318530986771, 0.2831095847584864]
    gains = [0.12011450695827745, 0.06872382555495467, 0.030929803620161386, 0]
    assert_allclose(1 - task.posterior(X).max(axis=1), errors, atol=1e-12)
    assert_allclose(task.expected_gain(X), gains, atol=1e-12)
    assert_array_equal(task.bayes_defer(X, c=0), [True, True, True, False])


@pytest.mark.parametrize("seed", range(6))
def test_slanted_gain_with_a_cost_matrix_matches_a_sum_over_z(seed):
    rng, task = np.random.RandomState(seed), SlantedSigmoidTask(5)
    # Small integers make ties and parallel lines; a cheap third class makes three pieces.
    costs = rng.randint(3, 6, (5, 5)) * (1 - np.eye(5)) * [1, 1, 0.45, 1, 1]
    Z = (np.arange(4000)[:, None] + 0.5) / 2000 - 1
    for x in rng.uniform(-1, 1, 5):
        class_costs = task.posterior(np.full_like(Z, x), Z) @ costs
        gain = class_costs.mean(axis=0).min() - class_costs.min(axis=1).mean()
        assert task.expected_gain([[x]], cost_matrix=costs)[0] == pytest.approx(gain, abs=1e-7)


def test_finite_cost_matrix_golden_numbers():
    task = FiniteTask([[[0.4, 0.08, 0.02], [0.1, 0.22, 0.18]]])
    assert task.bayes_risk(5, cost_matrix=COSTS) == pytest.approx(1.1, abs=1e-12)
    assert task.bayes_risk(0, cost_matrix=COSTS) == pytest.approx(0.9, abs=1e-12)
    assert task.optimal_hinge_risk(5, cost_matrix=COSTS) == pytest.approx(1.65, abs=1e-12)
    assert task.optimal_hinge_risk(0, cost_matrix=COSTS + 7) == pytest.approx(1.35, abs=1e-12)
    assert task.bayes_defer([[0]], 0.2 - 1e-9, cost_matrix=COSTS)[0]
    assert not task.bayes_defer([[0]], 0.2, cost_matrix=COSTS)[0]


@pytest.mark.parametrize("seed", range(3))
def test_two_options_match_the_best_of_all_policies(seed):
    joint, c = random_joint((3, 2, 3, 3), seed), {"scan": 0.15, "blood": 0.05}
    task = FiniteTask(joint, options=["blood", "scan"])
    totals = np.zeros((3, 3))
    for x, table in enumerate(joint):
        views = [table.sum(axis=(0, 1))[None], table.sum(axis=1), table.sum(axis=0)]
        for option, (view, price) in enumerate(zip(views, [0, 0.05, 0.15], strict=True)):
            rules = product(range(3), repeat=len(view))
            totals[x, option] = price * table.sum() + min(
                (view * COSTS[:, rule].T).sum() for rule in rules
            )
    X = [[0], [1], [2]]
    assert task.bayes_risk(c, cost_matrix=COSTS) == pytest.approx(totals.min(axis=1).sum())
    assert_array_equal(task.bayes_route(X, c, cost_matrix=COSTS), totals.argmin(axis=1))
    per_row = totals / joint.sum(axis=(1, 2, 3))[:, None]
    gains = per_row[:, :1] - per_row[:, 1:] + [0.05, 0.15]
    assert_allclose(task.expected_gain(X, cost_matrix=COSTS), gains, atol=1e-12)
    assert task.evaluate(task.bayes_model(c), c).excess == pytest.approx(0, abs=1e-15)


def test_support_is_the_table():
    joint = random_joint((2, 2, 3, 2))
    joint[0, 1] = 0
    joint /= joint.sum()
    X, Z, y, weights = FiniteTask(joint, options=["a", "b"]).support()
    rebuilt = np.zeros_like(joint)
    rebuilt[X[:, 0], Z["a"][:, 0], Z["b"][:, 0], y] = weights
    assert_allclose(rebuilt, joint)
    assert weights.min() > 0


def test_gaussian_posteriors_follow_from_the_densities():
    task = gaussian()
    X, Z, _ = task.sample(20, random_state=0)
    for rows, posterior in [(X, task.posterior(X)), (np.hstack([X, Z]), task.posterior(X, Z))]:
        d = rows.shape[1]
        masses = np.column_stack(
            [multivariate_normal(mean[:d], COVARIANCE[:d, :d]).pdf(rows) for mean in MEANS]
        ) * [0.7, 0.3]
        assert_allclose(posterior, masses / masses.sum(axis=1, keepdims=True), atol=1e-12)


def test_gaussian_bayes_risk_at_both_ends_is_the_textbook_error():
    task, shift = GaussianTask(MEANS, COVARIANCE, n_cheap=2), MEANS[1] - MEANS[0]
    for c, d in [(1, 2), (0, 4)]:
        distance = np.sqrt(shift[:d] @ np.linalg.solve(COVARIANCE[:d, :d], shift[:d]))
        assert task.bayes_risk(c) == pytest.approx(norm.cdf(-distance / 2), abs=1e-8)


def test_gaussian_gain_matches_quadrature():
    task, x = GaussianTask([[0, 0], [1, 0.3]], [[1, 0.7], [0.7, 1]], n_cheap=1, prior=0.4), 0.6
    laws = [multivariate_normal(mean, task.covariance) for mean in task.means]
    at_x = np.array([0.6 * norm.pdf(x), 0.4 * norm.pdf(x - 1)])
    second, _ = quad(lambda z: min(0.6 * laws[0].pdf([x, z]), 0.4 * laws[1].pdf([x, z])), -9, 9)
    gain = (at_x.min() - second) / at_x.sum()
    assert task.expected_gain([[x]])[0] == pytest.approx(gain, abs=1e-7)


def test_gaussian_degenerate_cases():
    assert GaussianTask([[0, 0], [1, 0]], n_cheap=1).expected_gain([[0.5]])[0] == 0
    assert gaussian().expected_gain([[0, 0]], cost_matrix=[[0, 1], [1, 2]])[0] == 0
    useless_x = GaussianTask([[0, 0], [0, 2]], n_cheap=1)
    assert useless_x.bayes_risk(0.1) == pytest.approx(0.1 + norm.cdf(-1), abs=1e-8)


def poor_model(task):
    """A model that is wrong in all three ways."""

    def defer(X):
        return np.sin(3 * X[:, 0]) > 0.1

    def predict(X, Z):
        return np.floor(2 * X[:, 0] + np.where(defer(X), Z[:, 0], 0)) % task.n_classes

    return SimpleNamespace(defer=defer, predict=predict)


@pytest.mark.parametrize(("task", "c", "costs"), CASES.values(), ids=CASES)
def test_risks_agree_with_a_large_sample(task, c, costs):
    X, Z, y = task.sample(100_000, random_state=0)
    matrix = 1 - np.eye(task.n_classes) if costs is None else costs
    best, poor = task.bayes_model(c, cost_matrix=costs), poor_model(task)
    for model in (best, poor):
        report = task.evaluate(model, c, cost_matrix=costs, n_points=2**13)
        deferred = model.defer(X)
        losses = matrix[y, model.predict(X, Z).astype(int)] + deferred * (
            c(X) if callable(c) else c
        )
        noise = losses.std() / np.sqrt(len(y))
        assert abs(report.risk - losses.mean()) < 3.5 * np.hypot(noise, report.error["risk"])
        assert report.deferral_rate == pytest.approx(deferred.mean(), abs=0.01)
        parts = [report.first_stage_excess, report.second_stage_excess, report.routing_excess]
        assert sum(parts) == pytest.approx(report.risk - report.bayes_risk, abs=1e-12)
        assert min(parts) > 0 if model is poor else max(parts) < 1e-12


@pytest.mark.parametrize("task", [SlantedSigmoidTask(5), gaussian()], ids=repr)
def test_the_reported_error_is_honest(task):
    coarse, fine = (task.evaluate(poor_model(task), 0.05, n_points=n) for n in (2**11, 2**17))
    assert fine.error["risk"] < coarse.error["risk"] / 5
    assert abs(coarse.risk - fine.risk) < 4 * coarse.error["risk"]
    assert fine.error["bayes_risk"] < 1e-8


def test_each_fault_is_charged_to_its_own_part():
    task = FiniteTask([[[0.25, 0], [0.15, 0.1]], [[0.15, 0.1], [0.1, 0.15]]])
    always_one = SimpleNamespace(defer=lambda X: X[:, 0] == 1, predict=lambda X, Z: [1] * len(X))
    report = task.evaluate(always_one, 0.05)
    assert report.first_stage_excess == pytest.approx(0.5 * (0.8 - 0.2))
    assert report.second_stage_excess == pytest.approx(0.25 * (0.6 - 0.4))
    assert report.routing_excess == 0
    assert set(report.error.values()) == {0}
    assert report.hinge_risk is None
    assert str(report).splitlines()[0].split() == ["risk", "0.675000", "+/-", "0e+00"]
    for deferred, risk in [([], 0.35), ([0], 0.375), ([1], 0.325), ([0, 1], 0.35)]:
        model = task.bayes_model(lambda X, chosen=deferred: 1.0 - np.isin(X[:, 0], chosen))
        if 0 in deferred:  # Z gains nothing there, so even a free Z is not bought.
            model = SimpleNamespace(
                defer=lambda X, chosen=deferred: np.isin(X[:, 0], chosen), predict=model.predict
            )
        assert task.risk(model, 0.05) == pytest.approx(risk, abs=1e-12)


def test_looking_at_z_without_paying_gains_nothing():
    task = SlantedSigmoidTask(3)
    cheat = SimpleNamespace(defer=lambda X: np.zeros(len(X), bool), predict=task.bayes_predict)
    assert task.risk(cheat, 0.05, n_points=2**12) > task.bayes_risk(c=1)


def test_samples_and_risks_are_reproducible():
    task = SlantedSigmoidTask(4)
    for a, b in zip(task.sample(5, 1), task.sample(5, 1), strict=True):
        assert_array_equal(a, b)
    first, second = (task.risk(poor_model(task), 0.1, n_points=100) for _ in range(2))
    assert type(first) is float
    assert first == second


def test_reprs():
    assert repr(TWO_OPTIONS) == "FiniteTask(<table of shape (2, 2, 2, 2)>, options=('a', 'b'))"
    assert repr(gaussian()) == "GaussianTask(<4 features>, n_cheap=2, prior=0.3)"


TWO_OPTIONS = FiniteTask(np.full((2, 2, 2, 2), 1 / 16), options=["a", "b"])
ONE_CELL = FiniteTask([[[1, 0], [0, 0]], [[0, 0], [0, 0]]])
SLANTED = SlantedSigmoidTask(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FiniteTask(np.ones((2, 2, 2))), "sums to 8"),
        (lambda: FiniteTask([[[1.5, -0.5]]]), "negative"),
        (lambda: FiniteTask([[[np.nan, 1]]]), "non-finite"),
        (lambda: FiniteTask([[0.5, 0.5]]), r"\[x, z, y\]"),
        (lambda: FiniteTask([[[1.0]]]), "two classes"),
        (lambda: FiniteTask([[[0.5, 0.25], [0.25]]]), "rectangular"),
        (lambda: FiniteTask(TWO_OPTIONS.joint), "2 different names"),
        (lambda: FiniteTask(TWO_OPTIONS.joint, options="ab"), "2 different names"),
        (lambda: FiniteTask(TWO_OPTIONS.joint, options=["a", "a"]), "2 different names"),
        (lambda: ONE_CELL.posterior([[0], [1]]), "Row 1 of X has probability 0"),
        (lambda: ONE_CELL.posterior([[0]], [[1]]), "Row 0 of X and Z has probability 0"),
        (lambda: ONE_CELL.posterior([[0.5]]), "integer codes from 0 to 1"),
        (lambda: ONE_CELL.posterior([[0]], [[-1]]), "Z must hold integer codes"),
        (lambda: TWO_OPTIONS.posterior([[0]], [[0]]), "exactly one of the options"),
        (lambda: TWO_OPTIONS.posterior([[0]], {"z": [[0]]}), "exactly one of the options"),
        (lambda: SlantedSigmoidTask(1), "n_classes"),
        (lambda: SLANTED.sample(0), "n must be"),
        (lambda: SLANTED.posterior([[1.1]]), "outside"),
        (lambda: SLANTED.posterior([[0, 0]]), "X has 2 columns"),
        (lambda: SLANTED.posterior([[0]], [[0], [0]]), "Z has 2 rows"),
        (lambda: SLANTED.risk(poor_model(SLANTED), 0.1, n_points=3), "n_points"),
        (lambda: GaussianTask([[0, 0]], n_cheap=1), "means"),
        (lambda: GaussianTask(MEANS, n_cheap=4), "n_cheap"),
        (lambda: GaussianTask(MEANS, n_cheap=1, prior=1), "prior"),
        (lambda: GaussianTask(MEANS, np.eye(3), n_cheap=1), "shape"),
        (lambda: GaussianTask(MEANS, np.tri(4), n_cheap=1), "symmetric"),
        (lambda: GaussianTask(MEANS, np.ones((4, 4)), n_cheap=1), "positive definite"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
