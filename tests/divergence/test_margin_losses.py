"""Losses, in closed form and numerically, against golden numbers and direct minimisation."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr

from sklearn_twostage.divergence import f_divergence, get_loss, universally_equivalent

INF, LN2 = np.inf, np.log(2)
MU, PI = np.array([0.05, 0.15, 0.25]), np.array([0.3, 0.2, 0.05])
LOG_ODDS = np.array([-1.7917594692, -0.2876820725, 1.6094379124])
SQUARES = {
    "f": [-0.8, -2, -3.2],
    "psi": [2.25, 1.6715728753, 0.6010205144],
    "points": [1, 0, 4],
    "risks": [0.6809523810, 0.5],
    "discriminant": [-5 / 7, -1 / 7, 2 / 3],
}
# f at 0.25, 1, 4; Psi at 0.25, 0.5, 1.5; u*, beta1, beta2; the risk of MU, PI and of pure cells.
GOLDEN = {
    "zero_one": {
        "f": [-0.25, -1, -1],
        "psi": [0.75, 0.5, 0],
        "points": [0.5, 0, 1],
        "risks": [0.25, 0.25],
        "discriminant": [-1, -1, 1],
    },
    "hinge": {
        "f": [-0.5, -2, -2],
        "psi": [1.75, 1.5, 0.5],
        "points": [1, 0, 2],
        "risks": [0.5, 0.5],
        "discriminant": [-1, -1, 1],
    },
    "exponential": {
        "f": [-1, -2, -4],
        "psi": [4, 2, 2 / 3],
        "points": [1, 0, INF],
        "risks": [0.8149659335, 0.5],
        "discriminant": LOG_ODDS / 2,
    },
    "logistic": {
        "f": [-0.6255030294, -1.3862943611, -2.5020121177],
        "psi": [1.5086915494, 0.9327521296, 0.2524824589],
        "points": [LN2, 0, INF],
        "risks": [0.5177269107, 0.3465735903],
        "discriminant": LOG_ODDS,
    },
    "least_squares": SQUARES,
    "squared_hinge": SQUARES,
    "modified_huber": SQUARES,
    "savage": {
        "f": [-0.2, -0.5, -0.8],
        "psi": [0.25, 0.0857864376, 0],
        "points": [0.25, 0, 1],
        "risks": [0.1702380952, 0.125],
        "discriminant": LOG_ODDS / 2,
    },
    "symmetric_kl": {
        "f": [1.0397207708, 0, 4.1588830834],
        "psi": [-0.2352983515, -0.4445012737, -1.0933494990],
        "points": [0, -INF, INF],
        "risks": [-0.7842115534, -INF],
        "discriminant": LOG_ODDS,
    },
}
NAMES = list(GOLDEN)

masses = st.lists(st.tuples(*[st.floats(0.01, 1)] * 2), min_size=2, max_size=5).map(
    lambda cells: np.transpose(cells) / np.sum(cells)
)
seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def assert_golden(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("numeric", [False, True], ids=["closed", "numeric"])
@pytest.mark.parametrize("name", NAMES)
def test_golden_values(name, numeric):
    loss, golden = get_loss(get_loss(name).phi if numeric else name), GOLDEN[name]
    assert_golden(loss.f([0.25, 1, 4]), golden["f"])
    assert_golden(loss.psi([0.25, 0.5, 1.5]), golden["psi"])
    assert_golden([loss.fixed_point, loss.beta1, loss.beta2], golden["points"])
    with_pure_cells = loss.optimal_risk([0.2, 0, 0.25, 0], [0, 0.3, 0.25, 0])
    assert_golden([loss.optimal_risk(MU, PI), with_pure_cells], golden["risks"])
    discriminant = loss.discriminant(MU, PI)
    if not numeric:
        assert_golden(discriminant, golden["discriminant"])
    attained = MU @ loss.phi(discriminant) + PI @ loss.phi(-discriminant)
    assert_golden(attained, golden["risks"][0])


@seeded
@given(name=st.sampled_from(NAMES), cells=masses)
def test_least_risk_is_minus_the_divergence(name, cells):
    loss = get_loss(name)

    def least(mu, pi):
        def risk(a):
            return mu * loss.phi(a) + pi * loss.phi(-a)

        options = {"method": "bounded", "options": {"xatol": 1e-10}}
        return min(minimize_scalar(risk, bounds=b, **options).fun for b in [(-5, 0), (0, 5)])

    direct = sum(least(mu, pi) for mu, pi in cells.T)
    assert loss.optimal_risk(*cells) == pytest.approx(direct, abs=1e-7)
    assert f_divergence(name, *cells) == pytest.approx(-direct, abs=1e-7)


@seeded
@given(cells=masses)
def test_merging_cells_never_raises_the_divergence(cells):
    merged = np.column_stack([cells[:, :2].sum(axis=1), cells[:, 2:]])
    for f in [*NAMES, lambda u: u * np.log(u)]:
        assert f_divergence(f, *merged) <= f_divergence(f, *cells) + 1e-12


@pytest.mark.parametrize(
    ("names", "divergence_name", "terms"),
    [
        (["zero_one", "hinge"], "variational", abs(MU - PI)),
        (["exponential"], "hellinger", (MU**0.5 - PI**0.5) ** 2),
        (["logistic"], "capacitory", rel_entr([MU, PI], (MU + PI) / 2)),
        (NAMES[4:8], "triangular", (MU - PI) ** 2 / (MU + PI)),
        (["symmetric_kl"], "symmetric_kl", (MU - PI) * np.log(MU / PI)),
    ],
)
def test_named_divergences(names, divergence_name, terms):
    for loss in map(get_loss, names):
        assert loss.divergence_name == divergence_name
        assert loss.named_divergence(3 * MU, 3 * PI) == pytest.approx(3 * terms.sum())
    assert get_loss(loss.phi).named_divergence(MU, PI) is None


@pytest.mark.parametrize(
    ("name", "pure", "tie"),
    [("zero_one", 1, 1), ("hinge", 1, 0), ("least_squares", 1, 0), ("logistic", INF, 0)],
)
def test_discriminant_of_pure_tied_and_empty_cells(name, pure, tie):
    discriminant = get_loss(name).discriminant([0.2, 0, 0.25, 0], [0, 0.3, 0.25, 0])
    assert_array_equal(discriminant, [pure, -pure, tie, tie])


@pytest.mark.parametrize("name", NAMES[:-1])
def test_psi_is_infinite_below_beta1(name):
    loss = get_loss(name)
    assert_array_equal(loss.psi([-1, -1e-3, np.nan]), [INF, INF, np.nan])
    assert loss.psi(0) == loss.psi(-0.0) == loss.beta2


def test_losses_at_their_kinks():
    assert_array_equal(get_loss("zero_one").phi([-1, 0, 1e-300]), [1, 1, 0])
    assert_array_equal(get_loss("modified_huber").phi([-3, -1, 0, 2]), [12, 4, 1, 0])
    assert_array_equal(get_loss("squared_hinge").phi([-3, 2]), [16, 0])
    assert_array_equal(get_loss("least_squares").phi([-3, 2]), [16, 1])
    assert_array_equal(get_loss("exponential").phi([-1e4, 1e4]), [INF, 0])


def test_logistic_is_accurate_for_nearly_pure_cells():
    u = 1e-20
    assert get_loss("logistic").f(u) == pytest.approx(u * np.log(u) - u, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda a: max(0, 1 - a), "hinge"),
        (lambda a: math.exp(-a), "exponential"),
        (lambda a: np.log(1 + np.exp(-a)), "logistic"),
        (lambda a: np.exp(-a / 1000), "exponential"),
        (lambda a: np.exp(-1000 * a), "exponential"),
        (lambda a: np.clip(1 - a, 0, 2), "hinge"),
        (lambda a: 1 - np.tanh(a), "hinge"),
    ],
    ids=["scalar", "raises", "overflows", "wide", "narrow", "ramp", "sigmoid"],
)
def test_functions_as_people_write_them(function, name):
    u = np.array([[0, 1e-3, 0.5], [1, 1.01, 300]])
    assert_golden(get_loss(function).f(u), get_loss(name).f(u))


def test_numeric_loss_on_more_cells_than_one_chunk():
    mu, pi = np.random.default_rng(0).random((2, 5000))
    assert_golden(get_loss(lambda a: (1 - a) ** 2).cell_risk(mu, pi), 4 * mu * pi / (mu + pi))


@pytest.mark.parametrize("name", [*NAMES, np.square])
def test_losses_pickle_and_compare(name):
    loss = get_loss(name)
    assert {pickle.loads(pickle.dumps(loss))} == {loss}
    assert get_loss(loss) is loss
    assert loss.name is None or repr(loss) == f"get_loss({name!r})"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: get_loss("log"), ValueError, "loss must be one of.*'logistic'"),
        (lambda: get_loss(None), TypeError, "loss must be one of"),
        (lambda: get_loss(lambda a: -math.log(a)), ValueError, "for every margin"),
        (lambda: get_loss(lambda a: -a * a), ValueError, "falls without bound"),
        (lambda: get_loss("hinge").f(-1), ValueError, "u must be finite and not negative"),
        (lambda: get_loss("hinge").cell_risk([np.nan], [1]), ValueError, "mu must be finite"),
        (lambda: get_loss("hinge").cell_risk([1], [1, 2]), ValueError, "one mass for each cell"),
        (lambda: f_divergence(np.sqrt, MU, PI), ValueError, "f must be convex"),
        (lambda: f_divergence(lambda u: -np.log(u - 1), MU, PI), ValueError, "f must be finite"),
        (lambda: f_divergence(MU, MU, PI), TypeError, "f must be a convex function"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("mu", "pi"), [(MU, PI), ([0.5, 0.5, 0, 0], [0.2, 0.3, 0.5, 0]), ([0.5, 0.5], [1, 0])]
)
def test_any_convex_f_with_its_limits(mu, pi):
    assert f_divergence(lambda u: u * math.log(u), mu, pi) == pytest.approx(rel_entr(mu, pi).sum())
    assert f_divergence(lambda u: -math.log(u), mu, pi) == pytest.approx(rel_entr(pi, mu).sum())
    variational = np.abs(np.subtract(mu, pi)).sum()
    assert f_divergence(lambda u: abs(u - 1), mu, pi) == pytest.approx(variational)


def test_the_only_equivalences():
    families = [{"zero_one", "hinge"}, set(NAMES[4:8])]
    for a in NAMES:
        for b in NAMES:
            expected = a == b or any({a, b} <= family for family in families)
            assert universally_equivalent(a, b) is expected


def test_equivalence_of_functions():
    assert universally_equivalent(lambda a: 1e-6 * np.exp(-3 * a) + 2e-6, "exponential")
    assert universally_equivalent(lambda a: np.clip(1 - a, 0, 2), "zero_one")
    assert not universally_equivalent(lambda a: np.maximum(1 - a, 0) ** 2.01, "squared_hinge")
    assert not universally_equivalent(lambda a: 1, "hinge")
    assert universally_equivalent(lambda a: 1, np.square)


def test_hinge_and_exponential_rank_two_quantizers_in_opposite_order():
    quantizers = np.array([[[1, 19], [7, 13]], [[9, 11], [16, 4]]]) / 40
    assert_golden([get_loss("hinge").optimal_risk(*q) for q in quantizers], [0.70, 0.65])
    risks = [get_loss("exponential").optimal_risk(*q) for q in quantizers]
    assert_golden(risks, [0.9180992478, 0.9316624790])
