"""The gain router and the defaults."""

import numpy as np
import pytest
from classifier_tasks import (
    COST,
    assert_same_model,
    excess_risk,
    model,
    sample,
    three_classes,
    true_gain,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_twostage import TwoStageClassifier
from sklearn_twostage.oracles import GaussianTask

X_NEW, Z_NEW, Y_NEW = sample(2000, seed=99)


@pytest.fixture(scope="module", params=["linear", "rbf", "auto"])
def fitted(request):
    settings = {} if request.param == "auto" else {"n_components": 60}
    return model(kernel=request.param, **settings).fit(*sample(1500))


def test_the_risk_is_close_to_the_best_possible(fitted):
    assert excess_risk(fitted) < 0.02


def test_the_expected_gain_follows_the_true_gain(fitted):
    gain = fitted.expected_gain(X_NEW)
    assert gain.shape == (2000,)
    assert np.abs(gain - true_gain(X_NEW)).mean() < 0.05


def test_a_row_is_deferred_when_its_gain_exceeds_the_cost(fitted):
    gain, soft = fitted.expected_gain(X_NEW), fitted.defer_proba(X_NEW)
    assert_array_equal(fitted.defer(X_NEW), gain > COST)
    assert_array_equal(fitted.defer(X_NEW), soft >= 0.5)
    assert (np.diff(soft[gain.argsort()]) >= 0).all()
    assert_allclose(fitted.route_proba(X_NEW), np.column_stack([1 - soft, soft]), atol=1e-12)


def test_first_stage_probabilities_are_calibrated(fitted):
    truth = np.where(X_NEW[:, 0] > 0, 1 - true_gain(X_NEW), true_gain(X_NEW))
    assert np.abs(fitted.stage_proba(X_NEW)[:, 1] - truth).mean() < 0.07


def test_answers_are_as_sure_as_they_are_right(fitted):
    sureness = fitted.predict_proba(X_NEW, Z_NEW).max(axis=1)
    right, deferred = fitted.predict(X_NEW, Z_NEW) == Y_NEW, fitted.defer(X_NEW)
    for rows in (deferred, ~deferred):
        assert sureness[rows].mean() == pytest.approx(right[rows].mean(), abs=0.03)


def test_the_answering_stage_gives_probabilities_and_log_odds(fitted):
    first, second = (fitted.stage_proba(X_NEW, Z_NEW, option=stage) for stage in (0, 1))
    proba = fitted.predict_proba(X_NEW, Z_NEW)
    assert_allclose(proba, np.where(fitted.defer(X_NEW)[:, None], second, first), atol=1e-9)
    assert_allclose(expit(fitted.decision_function(X_NEW, Z_NEW)), proba[:, 1], atol=1e-12)
    assert_array_equal(fitted.predict(X_NEW, Z_NEW), proba.argmax(axis=1))


def test_fitted_attributes_say_what_was_chosen(fitted):
    assert fitted.router_ == "gain"
    assert fitted.kernel_ == ["blend" if fitted.kernel == "auto" else fitted.kernel] * 2
    has_heads = fitted.kernel != "auto"
    assert fitted.solver_ == ["newton" if has_heads else "closed form"] * 2
    assert (fitted.alpha_ > 0).tolist() == [has_heads] * 2
    assert len(fitted.objective_history_) == fitted.n_rounds_ + 1


def test_the_history_estimates_the_risk_on_new_rows(fitted):
    risk = 1 - fitted.score(X_NEW, Z_NEW, Y_NEW)
    assert fitted.objective_history_[-1] == pytest.approx(risk, abs=0.02)


def test_with_cost_moves_only_the_threshold(fitted):
    before, gain = fitted.defer(X_NEW), fitted.expected_gain(X_NEW)
    repriced = fitted.with_cost(0.3)
    assert_array_equal(repriced.defer(X_NEW), gain > 0.3)
    assert_array_equal(repriced.hinge_scores(X_NEW, Z_NEW), fitted.hinge_scores(X_NEW, Z_NEW))
    assert excess_risk(repriced, 0.3) < 0.02
    right = repriced.predict(X_NEW, Z_NEW) == Y_NEW
    assert repriced.score(X_NEW, Z_NEW, Y_NEW) == pytest.approx(np.mean(right - 0.3 * (gain > 0.3)))
    assert (clone(repriced).c, fitted.c) == (0.3, COST)
    assert_array_equal(fitted.defer(X_NEW), before)


def dear_on_the_right(X):
    return np.where(X[:, 1] > 0, 0.4, 0.03)


def test_with_cost_takes_a_function_and_checks_a_number(fitted):
    deferred = fitted.with_cost(dear_on_the_right).defer(X_NEW)
    assert_array_equal(deferred, fitted.expected_gain(X_NEW) > dear_on_the_right(X_NEW))
    with pytest.raises(ValueError, match="not negative"):
        fitted.with_cost(-0.1)
    with pytest.warns(UserWarning, match="units"):
        assert not fitted.with_cost(320).defer(X_NEW).any()


@pytest.mark.parametrize("router", ["gain", "surrogate"])
def test_a_cost_for_each_row_steers_the_router_and_the_score(router):
    fitted = model(dear_on_the_right, router=router).fit(*sample(1500))
    costs, deferred = dear_on_the_right(X_NEW), fitted.defer(X_NEW)
    for rows in (costs > 0.1, costs < 0.1):
        best_share = np.mean(true_gain(X_NEW)[rows] > costs[rows])  # 0.10 and 0.65
        assert deferred[rows].mean() == pytest.approx(best_share, abs=0.15)
    right = fitted.predict(X_NEW, Z_NEW) == Y_NEW
    assert fitted.score(X_NEW, Z_NEW, Y_NEW) == pytest.approx(np.mean(right - costs * deferred))


@pytest.mark.parametrize("method", ["expected_gain", "with_cost"])
def test_gain_methods_need_a_fitted_gain_router(method):
    assert not hasattr(model(router="surrogate"), method)
    with pytest.raises(NotFittedError):
        getattr(model(), method)(X_NEW if method == "expected_gain" else 0.1)


@pytest.mark.parametrize("kernel", ["linear", "auto"])
def test_noise_is_not_bought_even_when_it_is_cheap(kernel):
    X, _, y = sample(400)
    noise = np.random.default_rng(1).normal(size=(400, 10))
    assert model(0.01, kernel=kernel).fit(X, noise, y).defer(X_NEW).mean() < 0.1


def test_a_small_gain_is_found_where_errors_alone_cannot_show_it():
    """Z lowers the Bayes error from 0.252 to 0.232, which the errors on 1,000 rows often hide."""
    task = GaussianTask([[0, 0], [4 / 3, 0.6]], n_cheap=1)
    for seed in range(5):
        X, Z, y = task.sample(1000, random_state=seed)
        assert model(c=0.005).fit(X, Z, y).defer(X).mean() > 0.3


def test_every_row_is_bought_when_only_z_tells():
    X, Z, _ = sample(400)
    assert model().fit(X, Z, Z[:, 0] > 0).defer(X_NEW).all()


def test_an_overfitted_second_stage_does_not_earn_purchases():
    X, _, y = sample(150)
    noise = np.random.default_rng(1).normal(size=(150, 200))
    fitted = model(0.02, alpha=1e-3).fit(X, noise, y)
    assert_array_equal(fitted.hinge_scores(X, noise)[:, 1].argmax(axis=1), y)
    assert not fitted.defer(X_NEW).any()


def test_joint_rounds_are_kept_where_they_help_out_of_fold():
    X, Z, _ = sample(3000)
    y = np.where(X[:, 1] > 0, Z[:, 0] - X[:, 0] > 0, X[:, 0] > 0)
    joint, separate = (
        model(max_rounds=rounds).fit(X[:1000], Z[:1000], y[:1000]) for rounds in (10, 0)
    )
    assert joint.n_rounds_ > 0 == separate.n_rounds_
    assert (np.diff(joint.objective_history_) < 0).all()
    held_out = X[1000:], Z[1000:], y[1000:]
    assert joint.score(*held_out) > separate.score(*held_out) + 0.01


def test_with_more_classes_the_decision_function_gives_log_probabilities():
    fitted = model().fit(*three_classes(400))
    X, Z, y = three_classes(500, seed=1)
    scores = fitted.decision_function(X, Z)
    assert_allclose(softmax(scores, axis=1), fitted.predict_proba(X, Z), atol=1e-12)
    assert_allclose(np.exp(scores).sum(axis=1), 1)
    assert np.mean(scores.argmax(axis=1) == y) > 0.85


def test_rows_of_weight_zero_change_nothing_in_the_default_model():
    X, Z, y = sample(150)
    weight = np.random.default_rng(0).choice([0, 1, 2.5], size=150)
    kept = weight > 0
    X[~kept], y[~kept] = 1e6, 7
    whole = model(kernel="auto", cv=2).fit(X, Z, y, sample_weight=weight)
    part = model(kernel="auto", cv=2).fit(X[kept], Z[kept], y[kept], sample_weight=weight[kept])
    assert whole.kernel_ == ["blend"] * 2
    assert_array_equal(whole.classes_, [0, 1])
    assert_same_model(whole, part, X_NEW, Z_NEW)


def test_the_defaults_learn_from_a_table_whose_z_was_bought_for_half_the_rows():
    X, Z, y = sample(600)
    Z[::2] = np.nan
    assert excess_risk(TwoStageClassifier(COST, random_state=0).fit(X, Z, y)) < 0.03


def test_the_defaults_follow_the_heavy_rows():
    X, Z, _ = sample(400)
    heavy = np.arange(400) < 150
    y = np.where(heavy, X[:, 0], X[:, 1]) > 0
    fitted = model(kernel="auto", cv=2).fit(X, Z, y, sample_weight=np.where(heavy, 20, 1))
    assert np.mean(fitted.predict(X_NEW, Z_NEW) == (X_NEW[:, 0] > 0)) > 0.9


def test_the_defaults_find_the_signal_among_more_columns_than_rows():
    """They beat a perfect first stage that never buys."""
    X, Z, y = sample(150)
    noise = np.random.default_rng(1).normal(size=(2150, 200))
    fitted = model(kernel="auto").fit(np.hstack([X, noise[:150]]), Z, y)
    assert excess_risk(fitted, as_input=lambda X, Z: (np.hstack([X, noise[150:]]), Z)) < 0.09


def test_the_defaults_take_more_classes_than_they_boost():
    y = np.arange(400) % 40
    X, Z = np.random.default_rng(0).normal([[y // 2], [y % 2]], 0.05).transpose(0, 2, 1)
    fitted = model(kernel="auto").fit(X[:320], Z[:320], y[:320])
    assert fitted.defer(X[320:]).all()
    assert np.mean(fitted.predict(X[320:], Z[320:]) == y[320:]) > 0.9


def test_the_defaults_fit_a_handful_of_rows():
    fitted = TwoStageClassifier(random_state=0).fit(*sample(20))
    assert np.mean(fitted.predict(X_NEW, Z_NEW) == Y_NEW) > 0.7
