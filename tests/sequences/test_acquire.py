"""Buying on demand gives what the full table would, and nothing is lost or bought twice."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sequence_data import COSTLY, GROUPS, PRICES, Lab, ward
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import (
    AcquisitionError,
    BudgetedDeferral,
    MultiStageClassifier,
    TwoStageClassifier,
    inspection,
)
from sklearn_twostage.baselines import ConfidenceCascade

TABLE, Y = ward(400)
NEW, _ = ward(200, seed=1)
CHEAP = NEW[["age"]]
LABS = ["iron", "shadow"]


@pytest.fixture(scope="module")
def model():
    return MultiStageClassifier(PRICES, costly_features=GROUPS, random_state=0).fit(TABLE, Y)


def test_acquire_buys_what_predict_would_read_and_no_cell_twice(model):
    lab, cheap = Lab(NEW), CHEAP.copy()
    done = model.acquire(cheap, lab)
    assert_array_equal(done.predictions, model.predict(NEW))
    assert_array_equal(lab.asked, model.purchases(NEW))
    assert_array_equal(done.bought, lab.asked)
    assert_array_equal(done.propensity, lab.asked)
    assert_allclose(done.spend, lab.asked @ list(PRICES.values()))
    assert len(lab.calls) <= 4
    assert f"{lab.asked.sum()} purchases" in repr(done)
    pd.testing.assert_frame_equal(cheap, CHEAP)
    assert list(done.table) == list(NEW)
    pd.testing.assert_series_equal(done.table.shadow, NEW.shadow.where(done.bought[:, 1]))
    assert_array_equal(model.predict(done.table), done.predictions)


def test_cells_that_x_holds_are_not_ordered(model):
    lab = Lab(NEW)
    done = model.acquire(NEW[["age", "salt", "iron"]], lab)
    assert "blood" not in lab.calls
    assert_array_equal(done.predictions, model.predict(NEW))


def test_next_purchase_leads_to_the_same_place(model):
    table, ordered = NEW.assign(iron=np.nan, salt=np.nan, shadow=np.nan, germ=None), 0
    while (wanted := model.next_purchase(table)).any():
        for name, columns in GROUPS.items():
            table.loc[wanted == name, columns] = NEW.loc[wanted == name, columns]
            ordered += (wanted == name).sum()
    assert ordered == model.purchases(NEW).sum()
    assert_array_equal(model.predict(table), model.predict(NEW))


@pytest.mark.parametrize("call", [1, 2])
def test_a_failure_loses_nothing_and_can_be_resumed(model, call):
    lab = Lab(NEW, fails_at=call)
    with pytest.raises(AcquisitionError, match="the line is down") as caught:
        model.acquire(CHEAP, lab)
    assert isinstance(caught.value.__cause__, ConnectionError)
    so_far = pickle.loads(pickle.dumps(caught.value)).acquisition
    assert_array_equal(so_far.bought, lab.asked)
    done = model.acquire(so_far.table, lab, bought=so_far.bought)
    assert_array_equal(lab.asked, model.purchases(NEW))
    assert_array_equal(done.predictions, model.predict(NEW))
    assert_allclose(done.spend, lab.asked @ list(PRICES.values()))


def test_an_interrupt_keeps_the_purchases_too(model):
    lab = Lab(NEW)

    def impatient(group, rows):
        if lab.calls:
            raise KeyboardInterrupt
        return lab(group, rows)

    with pytest.raises(KeyboardInterrupt) as caught:
        model.acquire(CHEAP, impatient)
    assert caught.value.acquisition.bought.sum() == lab.asked.sum() > 0


def test_an_unusable_result_is_handed_back(model):
    with pytest.raises(AcquisitionError, match="rows were asked for") as caught:
        model.acquire(CHEAP, lambda group, rows: NEW.iloc[rows[1:]][GROUPS[group]])
    assert len(caught.value.result) > 0
    assert not caught.value.acquisition.bought.any()
    with pytest.raises(AcquisitionError, match=r"'shadow'.*infinity") as caught:
        model.acquire(CHEAP, Lab(NEW.assign(shadow=np.inf)))
    assert np.isinf(caught.value.acquisition.table.shadow).any()


def test_one_empty_result_spoils_no_other_and_is_not_ordered_again(model):
    row = model.purchases(NEW)[:, 1].argmax()
    lab = Lab(NEW.assign(shadow=NEW.shadow.mask(np.arange(len(NEW)) == row)))
    done = model.acquire(CHEAP, lab)
    assert_array_equal(np.delete(done.predictions, row), np.delete(model.predict(NEW), row))
    assert done.bought[row, 1]
    assert model.next_purchase(done.table)[row] == "scan"
    marks = pd.DataFrame(done.bought, NEW.index, list(GROUPS)).iloc[:, ::-1]
    assert not model.next_purchase(done.table, bought=marks).any()
    model.acquire(done.table, lab, bought=done.bought)
    assert lab.asked.max() == 1
    everything = np.ones_like(done.bought)
    assert not model.next_purchase(CHEAP, bought=everything).any()


def test_results_may_come_in_any_container_and_with_further_columns(model):
    for buy in (
        lambda group, rows: NEW.iloc[rows, ::-1],
        lambda group, rows: NEW.iloc[rows][GROUPS[group]].to_numpy(),
        lambda group, rows: pl.from_pandas(NEW.iloc[rows][GROUPS[group]]),
    ):
        done = model.acquire(CHEAP, buy)
        assert_array_equal(done.predictions, model.predict(NEW))
        assert_array_equal(model.predict(done.table), done.predictions)


def test_earlier_purchases_count_towards_the_cap(model):
    capped = clone(model).set_params(max_spend=0.05).fit(TABLE, Y)
    swabbed = np.tile([False, False, True], (len(NEW), 1))
    assert capped.acquire(CHEAP, Lab(NEW)).spend.max() == pytest.approx(0.05)
    assert capped.acquire(NEW[["age", "germ"]], Lab(NEW), bought=swabbed).spend.max() < 0.05


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray, pl.from_pandas])
@pytest.mark.parametrize("kind", [ConfidenceCascade, BudgetedDeferral])
def test_a_separate_z_is_the_group_z_and_follows_x_in_the_table(kind, container):
    X, Z = container(TABLE[["age"]]), container(TABLE[LABS])
    model = ConfidenceCascade(random_state=0).fit(X, Z, Y)
    if kind is BudgetedDeferral:
        model = BudgetedDeferral(FrozenEstimator(model), 0.3).fit(X)
    done = model.acquire(container(CHEAP), Lab(NEW, {"Z": LABS}))
    assert_array_equal(done.predictions, model.predict(container(CHEAP), container(NEW[LABS])))
    assert_array_equal(done.bought, model.purchases(container(CHEAP)))
    expected = NEW[["age", *LABS]].to_numpy().copy()
    expected[~done.bought[:, 0], 1:] = np.nan
    assert_array_equal(np.asarray(done.table), expected)
    assert not model.next_purchase(done.table, bought=done.bought[:, 0]).any()


def test_a_pipelines_steps_apply_to_what_is_bought():
    numbers, groups = ["age", *LABS], {name: [name] for name in LABS}
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(
        scaler, MultiStageClassifier(0.02, costly_features=LABS, random_state=0)
    )
    search = GridSearchCV(pipeline, {}, cv=[(np.arange(40), np.arange(40, 50))])
    search.fit(100 * TABLE[numbers] + 7, Y)
    new = 100 * NEW[numbers] + 7
    done = inspection.acquire(search, new[["age"]], Lab(new, groups))
    assert_array_equal(done.predictions, search.predict(new))
    pd.testing.assert_series_equal(done.table.iron, new.iron.where(done.bought[:, 0]))
    assert not inspection.next_purchase(search, done.table).any()


def test_a_separate_z_passes_no_step():
    pipeline = make_pipeline(StandardScaler(), TwoStageClassifier(random_state=0))
    pipeline.fit(TABLE[["age"]], Y, twostageclassifier__Z=TABLE[LABS])
    done = inspection.acquire(pipeline, CHEAP, Lab(NEW, {"Z": LABS}))
    assert_array_equal(done.predictions, pipeline.predict(CHEAP, Z=NEW[LABS]))
    assert not inspection.next_purchase(pipeline, done.table).any()


@pytest.mark.parametrize(
    ("X", "keywords", "message"),
    [
        (CHEAP, {"buy": NEW}, "buy must be a function"),
        (CHEAP, {"bought": np.ones((200, 2), dtype=bool)}, "each of the groups"),
        (CHEAP, {"bought": np.full((200, 3), np.nan)}, "True or False"),
        (CHEAP, {"bought": NEW[LABS] > 0}, "Name its columns after the groups"),
        (NEW[COSTLY], {}, r"lacks the cheap columns \['age'\]"),
        (CHEAP.assign(age=np.inf), {}, "'age'.*infinity"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_bought(model, X, keywords, message):
    lab = Lab(NEW)
    with pytest.raises((TypeError, ValueError), match=message):
        model.acquire(X, **{"buy": lab} | keywords)
    assert not lab.calls


def test_score_checks_y_before_it_buys_and_charges_the_c_of_fit():
    model, paid = ConfidenceCascade(random_state=0).fit(TABLE[["age"]], TABLE[LABS], Y), []
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.score(TABLE[["age"]], Y[1:], Z=paid.append)
    assert not paid
    before = model.score(TABLE[["age"]], Y, Z=TABLE[LABS])
    assert model.set_params(c=0.4).score(TABLE[["age"]], Y, Z=TABLE[LABS]) == before
