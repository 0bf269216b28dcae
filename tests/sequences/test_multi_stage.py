"""What MultiStageClassifier buys, on tasks whose best policy is known."""

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sequence_data import COSTLY, GROUPS, PRICES, normals, ward
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator

from sklearn_twostage import (
    MissingCostlyFeaturesError,
    MultiStageClassifier,
    TwoStageClassifier,
    cost_path,
)

TABLE, Y = ward(600)
NEW, NEW_Y = ward(1500, seed=1)
NUMBERS = ["age", "iron", "salt", "shadow"]


def make(**params):
    defaults = {"c": PRICES, "costly_features": GROUPS, "random_state": 0}
    return MultiStageClassifier(**defaults | params)


def quick(**params):
    """A logistic stage on two groups of numbers, for tests of the rules of buying."""
    groups = {name: GROUPS[name] for name in ("blood", "scan")}
    defaults = {"c": {"blood": 0.01, "scan": 0.04}, "costly_features": groups}
    return make(**defaults | {"stage": LogisticRegression()} | params).fit(TABLE[NUMBERS], Y)


@pytest.fixture(scope="module")
def model():
    return make().fit(TABLE, Y)


def on_normals(label, width, costly, c=0.03):
    """Fit the default. Return it, new rows, their purchases, and its accuracy on them."""
    X, new = normals(900, width, 0), normals(2000, width, 1)
    model = MultiStageClassifier(c, costly_features=costly, random_state=0).fit(X, label(X))
    return model, new, model.purchases(new), (model.predict(new) == label(new)).mean()


def test_rows_stop_when_the_answer_is_clear(model):
    blood, scan, swab = model.purchases(NEW).T
    margin = np.abs(NEW.age + 1.5 * NEW.iron)
    assert blood.mean() > 0.8
    assert scan[margin < 0.5].mean() > 0.9
    assert scan[margin > 3].mean() < 0.1
    assert swab.mean() < 0.02
    assert (model.predict(NEW) == NEW_Y).mean() > 0.92


def test_score_is_one_minus_errors_and_spend(model):
    risk = (model.predict(NEW) != NEW_Y) + model.purchases(NEW) @ list(PRICES.values())
    assert model.score(NEW, NEW_Y) == pytest.approx(1 - risk.mean())


@pytest.mark.parametrize("seed", range(3))
def test_a_cell_that_was_not_bought_never_changes_a_decision(model, seed):
    bought, other = model.purchases(NEW), ward(len(NEW), seed + 10)[0].set_axis(NEW.index)
    other = other.mask(np.random.default_rng(seed).random(other.shape) < 0.3)
    changed = NEW.copy()
    for paid, columns in zip(bought.T, GROUPS.values(), strict=True):
        changed.loc[~paid, columns] = other.loc[~paid, columns]
    assert_array_equal(model.purchases(changed), bought)
    assert_array_equal(model.predict_proba(changed), model.predict_proba(NEW))


@pytest.mark.slow
def test_two_tests_that_help_only_together_are_found_among_noise():
    *_, bought, accuracy = on_normals(lambda X: X[:, 3] * X[:, 7] > 0, 9, slice(1, None))
    assert accuracy > 0.9
    assert np.delete(bought, [2, 6], axis=1).mean() < 0.01


def test_a_result_says_which_test_comes_next_without_any_cheap_column():
    def label(X):
        return np.where(X[:, 0] > 0, X[:, 1], X[:, 2]) > 0

    model, new, bought, accuracy = on_normals(label, 3, [0, 1, 2], c={0: 0.01, 1: 0.08, 2: 0.08})
    assert accuracy > 0.92
    assert bought[new[:, 0] > 0.5, 2].mean() < 0.15
    assert bought[new[:, 0] < -0.5, 1].mean() < 0.15
    done = model.acquire(np.empty((len(new), 0)), lambda group, rows: new[rows, group])
    assert_array_equal(done.bought, bought)


def test_rows_skip_the_test_that_is_not_for_them():
    def label(X):
        return np.where(X[:, 0] > 0, X[:, 1], X[:, 2]) > 0

    _, new, bought, accuracy = on_normals(label, 3, [1, 2], c=0.08)
    assert accuracy > 0.92
    assert bought[np.abs(new[:, 0]) > 0.5].sum(axis=1).mean() < 1.15


def test_one_group_does_as_well_as_two_stages():
    one = {"c": 0.08, "costly_features": {"all": COSTLY}, "random_state": 0}
    kinds = (MultiStageClassifier, TwoStageClassifier)
    ours, theirs = (kind(**one).fit(TABLE, Y).score(NEW, NEW_Y) for kind in kinds)
    assert ours == pytest.approx(theirs, abs=0.01)


def test_a_shared_fee_is_charged_once_and_deters_buying():
    model = quick(shared_costs={("blood", "scan"): lambda cheap: 0.1 + 0.5 * (cheap.age > 0)})
    new = NEW[NUMBERS]
    bought = model.purchases(new)
    spend = bought @ [0.01, 0.04] + (0.1 + 0.5 * (new.age > 0)) * bought.any(axis=1)
    risk = (model.predict(new) != NEW_Y) + spend
    assert model.score(new, NEW_Y) == pytest.approx(1 - risk.mean())
    assert bought.all(axis=1).any()
    assert not bought[new.age > 0].any()


def test_a_useless_prerequisite_is_bought_first():
    model = make(requires={"scan": "blood", "blood": ["swab"]}).fit(TABLE, Y)
    blood, scan, swab = model.purchases(NEW).T
    assert scan.any()
    assert (scan <= blood).all()
    assert (blood <= swab).all()


def test_no_row_spends_more_than_the_cap():
    def scan(cheap):
        return np.where(cheap.age > 0, 0.02, 0.04)

    model = quick(c={"blood": 0.01, "scan": scan}, shared_costs={"blood": 0.01}, max_spend=0.04)
    both = model.purchases(NEW[NUMBERS]).all(axis=1)
    assert both[NEW.age > 0].any()
    assert not both[NEW.age <= 0].any()
    with pytest.warns(UserWarning, match="below the price of every group"):
        assert not quick(max_spend=0.005).purchases(NEW[NUMBERS]).any()


def test_a_fee_in_the_wrong_unit_is_named():
    with pytest.warns(UserWarning, match=r"fee of 2\.1 .* \['blood'\] can never pay"):
        assert not quick(shared_costs={"blood": 2.1}).purchases(NEW[NUMBERS])[:, 0].any()


def by_logistic_stages(X, y, c, **params):
    """Fit on the first half of the rows, in which all but the first column are costly."""
    costly, half = list(range(1, X.shape[1])), len(y) // 2
    model = make(c=c, costly_features=costly, stage=LogisticRegression(), **params)
    return model.fit(X[:half], y[:half]).purchases(X[half:]), 1 - model.score(X[half:], y[half:])


@pytest.mark.parametrize("max_spend", [None, 0.5])
def test_each_row_goes_to_the_one_of_many_labs_that_is_cheap_for_it(max_spend):
    region, y = np.arange(2100) % 7, np.arange(2100) % 2
    X = np.column_stack([region, y[:, None] + 0.1 * normals(2100, 7, 0)])
    c = {1 + k: lambda cheap, k=k: np.where(cheap[:, 0] == k, 0.01, 0.4) for k in range(7)}
    bought, risk = by_logistic_stages(X, y, c, max_spend=max_spend)
    assert_array_equal(bought, np.eye(7)[region[1050:]])
    assert risk == pytest.approx(0.01)


@pytest.mark.parametrize("before", [0, 7], ids=["cheap", "costly"])
def test_a_change_between_two_measurements_is_found_among_noise(before):
    X, y = normals(3000, 21, 1), np.arange(3000) % 2
    X[:, before] *= 30
    X[:, 20] = X[:, before] + y + 0.1 * X[:, 20]
    bought, risk = by_logistic_stages(X, y, 0.01)
    assert set(1 + bought.nonzero()[1]) == {before, 20} - {0}
    assert risk < 0.03


def test_the_users_stages_see_their_own_columns_in_the_tables_order():
    names = {key: list(stage.feature_names_in_) for key, stage in quick().stages_.items()}
    assert names[()] == ["age"]
    assert names["blood", "scan"] == NUMBERS


def test_a_missing_group_raises_or_stops(model):
    partial = NEW.assign(shadow=np.nan)
    needs = model.purchases(NEW)[:, 1]
    with pytest.raises(MissingCostlyFeaturesError) as caught:
        model.predict(partial)
    assert_array_equal(caught.value.rows, np.flatnonzero(needs))
    stopping = quick(on_missing="stop")
    alone = stopping.stages_["blood",].predict(NEW[NUMBERS[:3]])
    assert (stopping.predict(partial[NUMBERS]) == alone).mean() > 0.95


def test_an_empty_result_can_be_the_information():
    X = normals(300, 2, 0)
    y = X[:, 1] > 0
    X[:, 1] = np.where(y, np.nan, 1.0)
    for kind in (MultiStageClassifier, TwoStageClassifier):
        model = kind(costly_features=[1], empty_means="result", random_state=0).fit(X, y)
        done = model.acquire(X[:, :1], lambda group, rows: X[rows, 1:])
        assert_array_equal(done.predictions, y)
        assert_array_equal(model.predict(X), y)
        assert set(model.next_purchase(done.table, bought=done.bought)) == {None}


def test_rows_that_lack_a_group_still_teach_the_other_stages():
    gaps = np.random.default_rng(0).random(len(TABLE)) < 0.5
    table = TABLE.assign(shadow=TABLE.shadow.mask(gaps), germ=None)
    with pytest.warns(UserWarning, match="'swab'.* missing in every row"):
        model = make().fit(table, Y)
    assert not model.purchases(NEW)[:, 2].any()
    assert model.score(NEW, NEW_Y) > 0.88


@pytest.mark.slow
def test_a_path_holds_the_models_of_separate_fits():
    template, cs = quick(), [0.01, 0.3]
    for c, fitted in zip(cs, cost_path(template, TABLE[NUMBERS], Y, cs=cs), strict=True):
        assert_allclose(fitted.predict_proba(NEW[NUMBERS]), quick(c=c).predict_proba(NEW[NUMBERS]))


def test_groups_may_come_as_separate_tables_and_be_wide_and_sparse():
    X = normals(300, 2, 0)
    words = sparse.hstack([X[:, 1:] > 0, sparse.random(300, 600, 0.002, random_state=0)], "csr")
    model = MultiStageClassifier(random_state=0).fit(X[:, :1], X[:, 1] > 0, Z={"text": words})
    assert (model.predict(X[:, :1], {"text": words}) == (X[:, 1] > 0)).mean() > 0.95


def test_jobs_change_nothing_and_progress_is_shown(model, capsys):
    with parallel_config("threading"):
        parallel = make(n_jobs=2, verbose=1).fit(TABLE, Y)
    assert_allclose(parallel.predict_proba(NEW), model.predict_proba(NEW))
    assert "sets of groups" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"costly_features": {"a": ["iron"], "b": ["iron"]}}, "'a' and 'b' overlap.*'iron'"),
        ({"costly_features": {"a": ["zinc"]}}, "'zinc'.*no column"),
        ({"costly_features": {"a": []}}, r"\['a'\] matches no column"),
        ({"costly_features": []}, "matches no column"),
        ({"c": {"blood": 0.1, "scan": 0.1}}, "'swab'"),
        ({"c": PRICES | {"scan": -1}}, r"c\['scan'\].*not negative"),
        ({"shared_costs": {("blood", "Scan"): 1}}, r"unknown group\(s\) \['Scan'\]"),
        ({"shared_costs": {("blood", "scan"): -1}}, "shared_costs.*not negative"),
        ({"shared_costs": 2.1}, "shared_costs must be a dict"),
        ({"requires": {"scan": ["x-ray"]}}, "requires.*'x-ray'"),
        ({"requires": {"scan": "swab", "swab": "scan"}}, "circular: 's.*' -> 's"),
        ({"max_spend": -1}, "max_spend"),
        ({"stage": LinearRegression()}, "stage must be.*classifier"),
        ({"empty_means": "zero"}, "empty_means"),
        ({"on_missing": "first_stage"}, "'raise', 'stop'"),
    ],
)
def test_bad_terms_name_their_cause(params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**params).fit(TABLE, Y)


def test_too_many_groups_are_refused():
    with pytest.raises(ValueError, match="501 costly groups, and at most 500"):
        MultiStageClassifier(costly_features=slice(None)).fit(
            normals(10, 501, 0), np.arange(10) % 2
        )


CHECKED = MultiStageClassifier(costly_features=[-1], on_missing="stop", cv=2)


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, id=check.func.__name__)
        for _, check in estimator_checks_generator(CHECKED)
        # The learners depend on the number of rows, as boosted trees do.
        if "sample_weight_equivalence" not in check.func.__name__
    ],
)
def test_scikit_learn_checks(check):
    check(clone(CHECKED))


def test_too_many_classes_are_refused():
    with pytest.raises(ValueError, match="at most 1,000 classes"):
        MultiStageClassifier(costly_features=[1]).fit(normals(3003, 2, 0), np.arange(3003) // 3)
