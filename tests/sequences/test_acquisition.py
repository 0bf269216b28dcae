"""Ordering and receiving: results that come late, twice, wrong, or never."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sequence_data import COSTLY, GROUPS, PRICES, Lab, ward
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_twostage import (
    BudgetedDeferral,
    GroupUnavailable,
    ModelRouter,
    MultiStageClassifier,
    MultiStageRegressor,
    TwoStageClassifier,
    TwoStageWarning,
    inspection,
)

TRAIN, Y = ward(600)
NEW = ward(120, 1)[0].rename(index=lambda label: label + 1000)
CHEAP = NEW[["age"]]
FEE, CAP = 0.005, 0.06


@pytest.fixture(scope="module")
def model():
    return MultiStageClassifier(PRICES, costly_features=GROUPS, random_state=0).fit(TRAIN, Y)


@pytest.fixture(scope="module")
def models(model):
    """Each kind of policy, on the same groups."""
    terms = {"shared_costs": {("blood", "swab"): FEE}, "requires": {"scan": ["blood"]}}
    amount = TRAIN.age + 1.5 * TRAIN.iron + TRAIN.shadow
    wrong = 1.0 * (TRAIN[["iron", "shadow"]] > 0).ne(Y == "ill", axis=0)
    losses = wrong.set_axis(["blood", "scan"], axis=1).assign(swab=0.5)
    common = {"costly_features": GROUPS, "random_state": 0}
    return {
        "sequence": model,
        "terms": clone(model).set_params(**terms, max_spend=CAP).fit(TRAIN, Y),
        "options": TwoStageClassifier(PRICES, **common).fit(TRAIN, Y),
        "regressor": MultiStageRegressor(PRICES, **common).fit(TRAIN, amount),
        "router": ModelRouter(PRICES, **common).fit(TRAIN, losses),
        "budget": BudgetedDeferral(FrozenEstimator(model), 0.02, unit="spend").fit(TRAIN),
    }


def cells(group, rows, table=NEW):
    return table.iloc[rows][GROUPS[group]]


def first_order(model, X=CHEAP, **options):
    run = model.start(X, **options)
    return run, run.order()["blood"]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32 - 1))
def test_any_schedule_orders_once_bills_once_and_reads_only_what_came(models, seed):
    rng = np.random.default_rng(seed)
    kind = rng.choice(list(models))
    model, table, names = models[kind], NEW[:12], list(GROUPS)
    held, unavailable, fails = rng.random((3, 12, 3)) < rng.choice([0, 0.25], (3, 1, 1))
    bills = rng.choice([0.5, 1.0], (12, 3)) * list(PRICES.values())

    def serve(truth, rng):
        X = truth.copy()
        for g, columns in enumerate(GROUPS.values()):
            X.loc[~held[:, g], columns] = np.nan
        run, ordered, waiting = model.start(X, unavailable=unavailable), np.zeros((12, 3)), []
        while not run.finished:
            for group, rows in run.order().items():
                ordered[rows, names.index(group)] += 1
                waiting += [(group, part) for part in np.array_split(rng.permutation(rows), 2)]
            assert run.pending.sum() == sum(len(rows) for _, rows in waiting)
            if rng.random() < 0.15:
                run = pickle.loads(pickle.dumps(run))
            group, rows = waiting.pop(rng.integers(len(waiting)))
            g = names.index(group)
            run.fail(group, rows[fails[rows, g]])
            rows = rows[~fails[rows, g]]
            for _ in range(rng.integers(1, 3)):
                run.receive(group, rows, cells(group, rows, truth), charged=bills[rows, g])
        return run, ordered

    run, ordered = serve(table, rng)
    assert ordered.max() <= 1
    assert not ordered[held | unavailable].any()
    assert_array_equal(run.bought, (ordered > 0) & ~fails)
    fees = FEE * run.bought[:, [0, 2]].any(axis=1) * (kind == "terms")
    assert_allclose(run.spend, (bills * run.bought).sum(axis=1) + fees)
    if kind == "terms":
        assert run.spend.max() <= CAP
        assert (run.bought | held)[ordered[:, 1] > 0, 0].all()

    # Neither the schedule nor a cell that a row never got changes anything.
    other = ward(12, 2)[0].set_index(table.index).assign(age=table.age)
    for g, columns in enumerate(GROUPS.values()):
        has = (run.bought | held)[:, g]
        other.loc[has, columns] = table.loc[has, columns]
    again = serve(other, rng)[0]
    assert_array_equal(again.bought, run.bought)
    same = assert_allclose if kind == "regressor" else assert_array_equal
    same(again.predictions, run.predictions)


def test_the_usual_path_is_that_of_predict(models):
    for model in models.values():
        done = model.acquire(CHEAP, Lab(NEW))
        assert_array_equal(done.bought, model.purchases(NEW))
        assert (pd.Series(done.predictions) == model.predict(NEW)).mean() == 1


def test_threads_share_an_acquisition(model):
    run, counts = model.start(CHEAP), []

    def deliver(group, row):
        run.receive(group, [row], cells(group, [row]))
        work()

    def work():
        for group, rows in run.order().items():
            counts.extend((group, row) for row in rows)
            jobs.extend(pool.submit(deliver, group, row) for row in rows)

    with ThreadPoolExecutor(4) as pool:
        jobs = []
        work()
        for job in jobs:  # it grows until the last delivery has ordered nothing
            job.result()
    assert run.finished
    assert len(counts) == len(set(counts)) == model.purchases(NEW).sum()
    assert_array_equal(run.predictions, model.predict(NEW))


def test_there_is_an_answer_at_any_time(model):
    run, rows = first_order(model)
    before = run.probabilities
    assert not run.finished
    assert run.order() == {}
    run.receive("blood", rows[:5], cells("blood", rows[:5]))
    assert_array_equal(np.flatnonzero((run.probabilities != before).any(axis=1)), rows[:5])
    assert_array_equal(run.predictions, model.classes_[run.probabilities.argmax(axis=1)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows, own: ("blood", rows[1:], own), "rows"),
        (lambda rows, own: ("blood", rows, own[["iron"]]), "salt"),
        (lambda rows, own: ("blood", rows, own + 1), "contradicts"),
        (lambda rows, own: ("swab", rows, cells("swab", rows)), "never ordered"),
        (lambda rows, own: ("urine", rows, own), "urine"),
        (lambda rows, own: ("blood", rows + 1000, own), "position"),
    ],
)
def test_a_bad_delivery_changes_nothing(model, spoil, message):
    run, rows = first_order(model)
    run.receive("blood", rows[:1], cells("blood", rows[:1]))
    before = run.steps, run.table.copy()
    group, named, own = spoil(rows, cells("blood", rows))
    with pytest.raises(ValueError, match=message):
        run.receive(group, named, own.reset_index(drop=True))
    assert run.steps == before[0]
    pd.testing.assert_frame_equal(run.table, before[1])


def test_a_real_bill_replaces_the_price_and_counts_towards_the_cap(models):
    run, rows = first_order(models["terms"])
    with pytest.raises(ValueError, match="charged must be"):
        run.receive("blood", rows, cells("blood", rows), charged=-1)
    run.receive("blood", rows, cells("blood", rows), charged=0.03)
    assert run.finished  # the scan's 0.04 no longer fits
    assert_allclose(run.spend[rows], 0.03 + FEE)
    assert models["terms"].purchases(NEW)[:, 1].any()
    with pytest.raises(ValueError, match="contradicts"):
        run.receive("blood", rows, cells("blood", rows), charged=0.01)


def test_an_outage_is_not_charged_and_not_asked_again(model):
    lab, asked = Lab(NEW), []

    def buy(group, rows):
        if group == "blood":
            asked.extend(rows)
            raise GroupUnavailable
        return lab(group, rows)

    done, planned = model.acquire(CHEAP, buy), model.acquire(CHEAP, buy, unavailable=["blood"])
    assert len(asked) == len(set(asked)) > 0
    assert_allclose(done.spend, 0.04 * done.bought[:, 1] + 0.02 * done.bought[:, 2])
    assert_array_equal(done.predictions, planned.predictions)
    assert "blood" not in model.next_purchase(CHEAP, unavailable=["blood"])


def test_a_source_that_returns_nothing_is_named(model):
    run, rows = first_order(model)
    with pytest.warns(TwoStageWarning, match="'blood' came back empty.*GroupUnavailable"):
        run.receive("blood", rows, np.full((len(rows), 2), np.nan))
    assert run.bought[rows, 0].all()
    assert "blood" not in run.order()


def test_the_audit_trail_tells_each_decision(model):
    run, rows = first_order(model)
    run.receive("blood", rows[:1], cells("blood", rows[:1]), charged=0.5)
    run.fail("blood", rows[1:2])
    steps = pd.DataFrame(json.loads(json.dumps(run.steps, allow_nan=False)))
    first = steps[steps.step == 1].set_index("row").loc[rows]
    assert first.outcome.tolist()[:3] == ["received", "failed", "pending"]
    assert first.charged.iloc[0] == 0.5
    assert (first.price == 0.01).all()
    assert (first.expected_saving >= first.price).all()
    assert steps.row.nunique() == len(NEW)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("n_rows", [0, 30])
def test_batches_come_empty_in_any_frame_and_with_a_key(models, container, n_rows):
    new = NEW[:n_rows].reset_index(drop=True)
    X = container(new[["age"]].assign(patient=np.arange(n_rows) + 500))
    for model in models.values():
        done = model.acquire(X, Lab(new))
        assert done.finished
        assert list(done.table["patient"]) == list(range(500, 500 + n_rows))
        assert set(done.table.columns) == {"age", "patient", *COSTLY}
        assert_array_equal(done.bought, model.purchases(NEW)[:n_rows])
        assert len(done.predictions) == len(done.spend) == n_rows


@pytest.mark.parametrize("by", ["key", "index"])
def test_results_in_the_sources_own_order_reach_their_rows(model, by):
    X = CHEAP.assign(patient=CHEAP.index).reset_index(drop=True) if by == "key" else CHEAP

    def query(group, rows):
        found = cells(group, rows).sort_index()
        return found.rename_axis("patient").reset_index() if by == "key" else found

    assert_array_equal(model.acquire(X, query).predictions, model.predict(NEW))


def test_a_pipeline_is_started_on_raw_cells(model):
    def halved(table):
        return table.assign(iron=table.iron / 2)

    step = FunctionTransformer(halved, feature_names_out="one-to-one")
    pipeline = make_pipeline(step, clone(model)).fit(TRAIN, Y)
    run = inspection.start(pipeline, CHEAP)
    while not run.finished:
        for group, rows in run.order().items():
            run.receive(group, rows, cells(group, rows))
    assert_allclose(run.probabilities, pipeline.predict_proba(NEW))
    assert_allclose(run.table.iron.dropna(), NEW.iron[run.bought[:, 0]])


def test_single_rows_explore_as_often_as_their_log_says(model):
    row = CHEAP[:1]
    runs = [model.acquire(row, Lab(NEW), explore=0.5, random_state=0) for _ in range(40)]
    assert {run.propensity[0, 2] for run in runs} == {0.5}
    assert 0 < sum(run.bought[0, 2] for run in runs) < 40


@pytest.mark.parametrize("by", ["key", "index", "own index"])
def test_bills_in_the_sources_own_order_reach_their_rows(model, by):
    run, rows = first_order(model, CHEAP.assign(patient=CHEAP.index))
    bills = np.linspace(0.01, 0.02, len(rows))
    found = cells("blood", rows).assign(bill=bills).sort_index()
    if by == "key":
        found = found.rename_axis("patient").reset_index()
    run.receive(
        "blood", rows, cells("blood", rows) if by == "own index" else found, charged=found.bill
    )
    assert_allclose(run.spend[rows], bills)


def test_bills_that_may_follow_either_order_are_refused(model):
    run, rows = first_order(model, CHEAP.assign(patient=CHEAP.index))
    bills = np.linspace(0.01, 0.02, len(rows))
    found = pl.from_pandas(cells("blood", rows).assign(bill=bills, patient=CHEAP.index[rows]))
    with pytest.raises(ValueError, match="charged may follow either"):
        run.receive("blood", rows, found.reverse(), charged=found.reverse()["bill"])
    assert not run.bought.any()
    run.receive("blood", rows, found, charged=found["bill"])
    assert_allclose(run.spend[rows], bills)


def test_unreadable_cells_keep_their_bill_if_corrected_and_lose_it_if_they_fail(model):
    run, rows = first_order(model)
    with pytest.raises(ValueError, match="'<5'"):
        run.receive("blood", rows, cells("blood", rows).assign(salt="<5"), charged=0.3)
    run.receive("blood", rows[:5], cells("blood", rows[:5]))
    assert (run.table.salt.iloc[rows[5:]] == "<5").all()
    run.fail("blood", rows[5:])
    assert_allclose(run.spend[rows], 0.3 * (np.arange(len(rows)) < 5))
    assert_array_equal(run.table.salt.notna(), run.bought[:, 0])
    assert model.acquire(pickle.loads(pickle.dumps(run)), Lab(NEW)).finished


@pytest.mark.parametrize("explore", [0, 1])
def test_a_result_that_comes_after_its_order_failed_counts_at_once(model, explore):
    run, rows = first_order(model, explore=explore, random_state=0)
    run.fail("blood", rows)
    run.order()
    pending = run.pending
    assert pending[rows].any()
    run.receive("blood", rows, cells("blood", rows))
    assert_allclose(run.probabilities[rows], model.start(run.table).probabilities[rows])
    assert_array_equal(run.pending, pending)


def test_among_options_a_row_goes_by_its_best_result_and_may_buy_a_better_one():
    groups = {name: GROUPS[name] for name in ("swab", "blood")}  # the useless one comes first
    model = TwoStageClassifier(0.01, costly_features=groups, random_state=0)
    model.fit(TRAIN.drop(columns="shadow"), Y)
    table, y = ward(1000, 3)

    def risk(*held):
        done = model.acquire(table[["age", *held]], Lab(table, groups))
        again = model.start(done.table, bought=done.bought)
        assert again.finished
        assert_array_equal(again.predictions, done.predictions)
        return np.mean(done.predictions != y) + done.spend.mean()

    assert risk("germ") < risk() + 0.01
    assert risk("germ", "iron", "salt") < risk("iron", "salt") + 0.01 < risk() + 0.01
    waiting = model.start(table[["age", "germ"]])
    assert_array_equal(list(waiting.order()), ["blood"])
    alone = model.start(table[["age", "germ"]], unavailable="blood")
    assert_allclose(waiting.probabilities, alone.probabilities)


def test_a_polars_frame_may_hold_nothing_but_a_key():
    losses = 1.0 * (TRAIN[["iron", "shadow"]] > 0).ne(Y == "ill", axis=0)
    groups = {"iron": ["iron"], "shadow": ["shadow", "germ"]}
    router = ModelRouter(0.01, costly_features=groups, random_state=0)
    router.fit(TRAIN[["iron", "shadow", "germ"]], losses)
    done = router.acquire(pl.DataFrame({"query": range(len(NEW))}), Lab(NEW, groups))
    assert done.table.columns == ["query", "iron", "shadow", "germ"]
    assert done.table["iron"].dtype == pl.Float64
    assert_allclose(done.table["iron"].to_numpy(), NEW.iron.where(done.bought[:, 0]))
    assert_array_equal(router.start(done.table).predictions, done.predictions)


@pytest.mark.parametrize("kind", ["sequence", "terms", "router", "budget", "share"])
def test_a_loop_of_next_purchase_buys_what_the_policy_does_without_being_told(models, kind):
    share = BudgetedDeferral(FrozenEstimator(models["sequence"]), 0.3)
    model = share.fit(TRAIN) if kind == "share" else models[kind]
    waiting, ordered = NEW.mask(np.tile(NEW.columns != "age", (len(NEW), 1))), 0
    while set(wanted := model.next_purchase(waiting)) != {None}:
        ordered += wanted[:, None] == np.array(model.groups_, dtype=object)
        for group, columns in GROUPS.items():
            waiting.loc[wanted == group, columns] = NEW.loc[wanted == group, columns]
    assert_array_equal(ordered, model.purchases(NEW))
    assert_array_equal(model.predict(waiting), model.predict(NEW))


def test_exploring_with_nothing_to_buy():
    with pytest.warns(TwoStageWarning, match="No costly features"):
        model = TwoStageClassifier(random_state=0).fit(TRAIN, Y)
    done = model.acquire(NEW, cells, explore=0.05)
    assert_array_equal(done.predictions, model.predict(NEW))


def test_only_the_model_that_started_an_acquisition_resumes_it(model):
    def buy(group, rows):
        return NEW.iloc[rows][GROUPS[group]]

    budgets = [BudgetedDeferral(FrozenEstimator(model), share).fit(TRAIN) for share in (0.15, 0.3)]
    refits = [
        clone(model).fit(TRAIN[:300], Y[:300]),
        clone(model).set_params(max_spend=CAP).fit(TRAIN, Y),
    ]
    for own in (everyone := [model, *budgets, *refits]):
        stored = pickle.dumps(own.start(CHEAP, explore=0.05, random_state=0))
        for other in everyone:
            run, loaded = pickle.loads(stored), pickle.loads(pickle.dumps(other))
            if other is own:
                whole = own.acquire(CHEAP, buy, explore=0.05, random_state=0)
                assert_array_equal(loaded.acquire(run, buy).bought, whole.bought)
                continue
            with pytest.raises(ValueError, match="another model started"):
                loaded.acquire(run, buy)
            assert not run.bought.any()


def _without_cheap_columns():
    groups = {"blood": ["salt", "iron"], "scan": ["shadow"]}
    inner = MultiStageClassifier(0.01, costly_features=groups, random_state=0)
    return inner, TRAIN[COSTLY[:3]], Y, NEW[COSTLY[:3]], groups


def _with_a_silent_model():
    inner = ModelRouter({"small": 0.01, "large": 0.1}, costly_features={"small": ["iron"]})
    losses = pd.DataFrame({"small": 1.0 * (TRAIN.iron > 0), "large": 0.0})
    table, new = TRAIN[["age", "iron"]], NEW[["age", "iron"]]
    return inner.set_params(random_state=0), table, losses, new, {"small": ["iron"], "large": []}


def _with_numbers_as_labels():
    table, new = (own.iloc[:, :4].set_axis([1, 2, 3, 4], axis=1) for own in (TRAIN, NEW))
    inner = MultiStageClassifier(0.01, costly_features={"blood": [0], "scan": [3]}, random_state=0)
    return inner, table, Y, new, {"blood": [1], "scan": [4]}


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    "case", [_without_cheap_columns, _with_a_silent_model, _with_numbers_as_labels]
)
def test_whatever_starts_through_a_pipeline_can_be_stored_and_watched(case, is_named):
    inner, table, y, new, groups = case()
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), inner).fit(table, y)
    masks = {group: lambda X, own=own: X.columns.isin(own) for group, own in groups.items()}
    bare = new.copy()
    bare[[column for own in groups.values() for column in own]] = np.nan
    run = inspection.start(pipeline, bare, costly_features=masks if is_named else None)
    while orders := run.order():
        for group, rows in orders.items():
            run = pickle.loads(pickle.dumps(run))
            run.receive(group, rows, new.iloc[rows][new.columns.intersection(groups[group])])
    assert run.bought.any()
    assert_array_equal(run.predictions, pipeline.predict(new))
    assert not inspection.Monitor(pipeline).fit(run).check(run).alarms


def test_a_stored_acquisition_resumes_in_whatever_order_the_categories_hash():
    table = TRAIN.assign(germ=[f"strain {k % 60}" for k in range(len(TRAIN))])
    model = TwoStageClassifier(0.01, costly_features=COSTLY, random_state=0).fit(table, Y)
    run = pickle.loads(pickle.dumps(model.start(table[["age"]])))
    done = model.acquire(run, Lab(table, {"Z": COSTLY}))
    assert_array_equal(done.predictions, model.predict(table))


def test_a_wrapper_is_fitted_on_an_arrow_table_as_on_a_frame():
    inner = TwoStageClassifier(0.01, costly_features=COSTLY, random_state=0)
    budget = BudgetedDeferral(inner, 0.2, cv=2, random_state=0)
    expected = clone(budget).fit(TRAIN, Y).purchases(NEW)
    table = pa.Table.from_pandas(TRAIN, preserve_index=False)
    assert_array_equal(budget.fit(table, Y).purchases(NEW), expected)
