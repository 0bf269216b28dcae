"""From a divergence back to a loss."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import lambertw

from sklearn_twostage.divergence import check_conditions, get_loss, loss_from_divergence

NAMES = ["zero_one", "hinge", "exponential", "logistic", "least_squares", "savage", "symmetric_kl"]
RATIOS = [0.02, 0.25, 1, 1.05, 4]


def kl(u):
    return u * np.log(u)


def shifted_exp(u):
    return np.exp(u - 1)


@pytest.mark.parametrize(
    ("name", "g", "golden"),
    [
        ("hinge", None, [2, 1, 0.5, 0]),
        ("hinge", shifted_exp, [2.7182818285, 1, 0.3512787293, 0]),
        ("hinge", np.square, [4, 1, 0, 0]),
        ("exponential", None, [2, 1, 2 / 3, 1 / 3]),
        ("least_squares", None, [2, 1, 0.6010205144, 0.0717967697]),
        ("logistic", None, [1.6931471806, 0.6931471806, 0.3613506148, 0.0700659202]),
        ("symmetric_kl", None, [1, 0, -0.4445012737, -1.3391491168]),
    ],
)
def test_golden_losses_and_round_trip(name, g, golden):
    loss = pickle.loads(pickle.dumps(loss_from_divergence(get_loss(name).f, g)))
    assert_allclose(loss.phi([-1, 0, 0.5, 2]), golden, rtol=0, atol=1e-8)
    assert loss.phi(0.5) == pytest.approx(golden[2])
    assert_allclose(loss.f([0, *RATIOS]), get_loss(name).f([0, *RATIOS]), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("name", "g"), [("hinge", np.square), ("symmetric_kl", None)])
def test_minimising_the_constructed_loss_afresh_leads_back_to_f(name, g):
    loss = loss_from_divergence(get_loss(name).f, g)
    assert_allclose(get_loss(loss.phi).f(RATIOS), get_loss(name).f(RATIOS), rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("f", "g", "name"),
    [
        (lambda u: -2 * min(u, 1), None, "hinge"),
        (lambda u: -2 * np.sqrt(u), shifted_exp, "exponential"),
        (lambda u: -4 * u / (1 + u), np.square, "squared_hinge"),
        (lambda u: kl(u) - kl(1 + u), lambda u: np.log(1 + np.exp(u) / 2), "logistic"),
        (lambda u: (u - 1) * np.log(u), lambda u: np.exp(u) + u - 1, "symmetric_kl"),
    ],
)
def test_familiar_losses_are_recovered(f, g, name):
    loss, margins = loss_from_divergence(f, g), np.linspace(-5, 5, 41)
    assert_allclose(loss.phi(margins), get_loss(name).phi(margins), rtol=0, atol=1e-8)
    mu, pi = [0.3, 0.2, 0], [0.1, 0.3, 0.1]
    assert loss.optimal_risk(mu, pi) == pytest.approx(get_loss(name).optimal_risk(mu, pi))


def test_constructed_loss_has_a_discriminant():
    loss = loss_from_divergence("exponential", shifted_exp)
    assert loss.discriminant(0.4, 0.1) == pytest.approx(np.log(2))


@pytest.mark.parametrize("name", NAMES)
def test_default_construction_is_convex_and_decreasing(name):
    steps = np.diff(loss_from_divergence(name).phi(np.linspace(-4, 4, 81)))
    assert steps.max() < 1e-12
    assert np.diff(steps).min() > -1e-12


@pytest.mark.parametrize("name", NAMES)
def test_named_losses_meet_the_conditions(name):
    loss, conditions = get_loss(name), check_conditions(name)
    assert conditions.satisfied
    assert_allclose(
        [conditions.fixed_point, conditions.beta1, conditions.beta2],
        [loss.fixed_point, loss.beta1, loss.beta2],
        atol=1e-8,
    )
    b = [-np.inf, -0.5, 0, 0.3, 2.5, 30]
    assert_allclose(conditions.psi(b), loss.psi(b), atol=1e-8)


def test_kl_has_a_fixed_point_but_no_involution():
    conditions = check_conditions(kl)
    assert conditions.fixed_point == pytest.approx(lambertw(1 / np.e).real, abs=1e-10)
    assert conditions.psi(conditions.psi(1)) == pytest.approx(0.3213143719, abs=1e-8)
    assert conditions.decreasing_and_convex
    assert not conditions.involution
    assert not conditions.satisfied
    assert_array_equal(conditions.psi([np.nan, np.inf]), [np.nan, 0])


def test_psi_may_have_no_fixed_point():
    conditions = check_conditions(lambda u: np.maximum(u - 1, 0))
    assert (conditions.beta1, conditions.beta2, conditions.fixed_point) == (-1, 0, None)


@pytest.mark.parametrize("f", [kl, lambda u: -np.log(u), lambda u: (u - 1) ** 2])
def test_asymmetric_divergences_are_refused(f):
    with pytest.raises(ValueError, match=r"must be symmetric.*No affine term"):
        loss_from_divergence(f)
    assert check_conditions(lambda u: f(u) + u * f(1 / u)).satisfied


def test_refusal_names_the_affine_repair():
    with pytest.raises(ValueError, match=r"Add 1 \* \(u - 1\) to f"):
        loss_from_divergence(lambda u: 2 - 2 * np.sqrt(u))
    assert loss_from_divergence(lambda u: 2 - 2 * np.sqrt(u) + (u - 1)).fixed_point == 0


@pytest.mark.parametrize(
    ("f", "g", "error", "message"),
    [
        (lambda u: u + 1, None, ValueError, "f is affine"),
        (np.sqrt, None, ValueError, "f must be convex"),
        ("hinge", np.exp, ValueError, r"g\(1\) = 2.718"),
        ("hinge", np.sqrt, ValueError, "g must be convex"),
        ("hinge", np.reciprocal, ValueError, "increasing"),
        ("hinge", lambda u: 1 + (u - 1) ** 2, ValueError, "positive slope"),
        ("hinge", "u", TypeError, "g must be a function"),
    ],
)
def test_unfit_functions_are_refused(f, g, error, message):
    with pytest.raises(error, match=message):
        loss_from_divergence(f, g)
