"""The monitor, on populations whose faults and true risks are known."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from watched_models import (
    COSTS,
    GROUPS,
    PRICES,
    amounts,
    queries,
    regressor,
    router,
    screening,
    sequence,
    two_stage,
    ward,
)

from sklearn_twostage import (
    AcquisitionError,
    BudgetedDeferral,
    GroupUnavailable,
    GuaranteedRecall,
    MultiStageClassifier,
    MultiStageScorecard,
    TwoStageClassifier,
    TwoStageWarning,
    inspection,
)
from sklearn_twostage.inspection import Monitor

CHEAP, TESTS = ["age", "sex"], {"blood", "scan", "iron", "salt", "size"}
STAGES = dict.fromkeys(
    ["first_stage", "second_stage"], LogisticRegression(solver="newton-cholesky")
)


@cache
def monitor():
    return Monitor(sequence()).fit(*ward(2000, 1))


def serve(table, **options):
    return sequence().acquire(table[CHEAP], lambda group, rows: table.iloc[rows], **options)


def subjects(report):
    return [alarm.subject for alarm in report.alarms]


@pytest.mark.slow
def test_clean_batches_raise_no_more_alarms_than_alpha():
    alarms = []
    for seed in range(10):
        own = Monitor(sequence(), alpha=0.2).fit(*ward(400, 1000 + seed))
        alarms += [bool(own.check(*ward(200, 2000 + 5 * seed + k)).alarms) for k in range(5)]
    assert 0 < np.mean(alarms) <= 0.2


@pytest.mark.parametrize(
    ("fault", "named", "words"),
    [
        ({"iron": lambda t: 0.7 * t.iron}, ["iron"], "'iron' in the group 'blood'"),
        ({"size": lambda t: t["size"] - 0.8}, ["size"], "reads lower: typically"),
        ({"salt": lambda t: 140 + 2 * (t.salt - 140)}, ["salt"], "varies more"),
        ({"size": lambda t: 10 * t["size"]}, ["size"], "unlike the reference's values"),
        ({"iron": np.nan, "salt": np.nan}, ["blood"], "no result for 100.0%"),
        ({"age": lambda t: 12 * t.age}, ["age"], "The cheap column 'age'"),
    ],
)
def test_a_fault_is_named_and_nothing_else(fault, named, words):
    report = monitor().check(ward(500, 2)[0].assign(**fault))
    assert subjects(report) == named
    assert words in report.alarms[0].message == str(report.alarms[0])
    assert "don't rely on it" in report.assumption


def test_swapped_columns_are_both_named():
    table, _ = ward(500, 2)
    report = monitor().check(table.assign(iron=table.salt, salt=table.iron))
    assert sorted(subjects(report)) == ["iron", "salt"]


def test_results_of_other_rows_break_the_belief_though_no_column_moves():
    model = two_stage(0.001).fit(*ward(1500, 100))
    own, (table, _) = Monitor(model).fit(ward(2000, 1)[0]), ward(1000, 2)
    assert own.check(table).alarms == []
    buyers = np.flatnonzero(model.defer(table))
    table.iloc[buyers, 2:] = table.iloc[np.random.default_rng(0).permutation(buyers), 2:].to_numpy()
    assert subjects(own.check(table)) == ["Z"]


@pytest.mark.parametrize("age", [-1.0, 0.8])
def test_another_population_is_not_blamed_on_a_test(age):
    report = monitor().check(ward(1000, 3, age=age)[0])
    assert subjects(report) == [None]
    assert "population has changed: 'age'" in report.alarms[0].message
    table, ill = ward(30_000, 4, age=age)
    assert report.expected_risk == pytest.approx(1 - sequence().score(table, ill), rel=0.1)


def test_a_fault_is_found_in_another_population_too():
    table, _ = ward(1000, 3, age=0.8)
    assert subjects(monitor().check(table.assign(size=0.8 * table["size"]))) == ["size", None]


def test_the_figures_are_those_of_the_acquisition():
    table, ill = ward(300, 2)
    done = serve(table)
    for batch in (done, done.table, table, pl.from_pandas(done.table.astype(float))):
        report = monitor().check(batch, ill)
        assert report.spend == pytest.approx(done.spend.mean())
        assert list(report.shares.values()) == pytest.approx(done.bought.mean(axis=0))
        assert report.observed_risk == pytest.approx(1 - sequence().score(table, ill))
        assert report.alarms == []
    assert report.reference_shares == monitor().reference_.shares
    assert f"{report.shares['scan']:.1%}" in str(report)


def test_without_labels_the_risk_is_the_models_own_expectation():
    table, _ = ward(400, 2, base=-3.5)
    report = Monitor(screening()).fit(ward(400, 1, base=-3.5)[0]).check(table)
    cost = (screening().predict_proba(table) @ COSTS).min(axis=1) + 10 * screening().defer(table)
    assert report.expected_risk == pytest.approx(cost.mean())


def test_the_references_labels_correct_an_overconfident_model():
    model = two_stage().fit(*ward(1500, 100))

    def noisy(n, seed):
        table, ill = ward(n, seed)
        return table, ill ^ (np.random.default_rng(seed + 9).random(n) < 0.2)

    truth = 1 - model.score(*noisy(20_000, 3))
    plain, corrected = (Monitor(model).fit(*noisy(3000, 1)[:k]) for k in (1, 2))
    assert plain.check(ward(500, 2)[0]).expected_risk < 0.7 * truth
    assert corrected.check(ward(500, 2)[0]).expected_risk == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize("with_labels", [1, 2])
def test_labels_count_as_far_as_they_have_come_in(with_labels):
    own, (table, ill) = Monitor(sequence()).fit(*ward(1000, 1)[:with_labels]), ward(500, 2)
    late = np.arange(500) >= 150
    report = own.check(table, np.where(late, np.nan, ill))
    assert (report.n_labelled, report.alarms) == (150, [])
    report = own.check(table, pd.Series(1 - ill, dtype="Int64").mask(late))
    assert subjects(report) == [None]
    assert "150 labelled rows" in report.alarms[0].message
    assert report.observed_risk > 0.7 > 0.3 > report.expected_risk
    assert np.isnan(own.check(table, [None] * 500).observed_risk)


def test_exploring_results_in_hand_and_open_orders_are_no_fault():
    table, _ = ward(600, 2)
    waiting = sequence().start(table[CHEAP])
    for group, rows in waiting.order().items():
        waiting.receive(group, rows[::2], table.iloc[rows[::2]])
    in_hand = sequence().acquire(table[[*CHEAP, "size"]], lambda group, rows: table.iloc[rows])
    for run in (serve(table, explore=0.3, random_state=0), in_hand, waiting):
        report = monitor().check(run)
        assert report.alarms == []
        assert report.spend == pytest.approx(run.spend.mean())
    assert "wait for a result" in report.notes[-1]


def test_a_source_that_is_down_is_named():
    table, _ = ward(400, 2)

    def buy(group, rows):
        if group == "scan":
            raise GroupUnavailable
        return table.iloc[rows]

    report = monitor().check(sequence().acquire(table[CHEAP], buy))
    assert (subjects(report), report.shares["scan"]) == (["scan"], 0)
    assert subjects(monitor().check(table.drop(columns="size"))) == ["scan"]


def test_an_acquisition_is_as_good_a_reference_as_complete_rows():
    table, ill = ward(2000, 1)
    batch = ward(500, 2)[0].assign(size=lambda t: t["size"] - 0.8)
    assert str(Monitor(sequence()).fit(serve(table), ill).check(batch)) == str(
        monitor().check(batch)
    )


def test_rows_that_depend_on_one_another_count_once():
    table, _ = ward(50, 5)
    copies = table.loc[table.index.repeat(20)].reset_index(drop=True)
    assert monitor().check(copies).alarms == []
    visits = copies + np.random.default_rng(0).normal(0, 0.01, copies.shape) * [1, 0, 1, 1, 1]
    visits["patient"] = np.arange(1000) // 20
    assert monitor().check(visits).alarms
    assert monitor().check(visits, groups="patient").alarms == []


@pytest.mark.parametrize("n_rows", [0, 1, 19])
def test_a_small_batch_says_that_it_cannot_be_judged(n_rows):
    table = ward(30, 2)[0].assign(iron=0.0).iloc[:n_rows]
    report = monitor().check(table)
    assert report.alarms == []
    assert f"too few rows to judge: {n_rows}" in str(report)


def test_a_group_that_few_rows_bought_is_reported_as_unjudged():
    table, _ = ward(25, 2)
    counts = dict(zip(sequence().groups_, sequence().purchases(table).sum(axis=0), strict=True))
    report = monitor().check(table)
    assert report.unjudged == [name for name, n in counts.items() if 0 < n < 20] != []
    assert "not all could be judged" in str(report)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.drop(columns="salt"), r"reference lacks the columns \['salt'\].*'blood'"),
        (lambda t: t.assign(size=np.nan), r"no result of 'scan', in the columns \['size'\]"),
        (lambda t: t.drop(columns="age"), r"lacks the cheap columns \['age'\]"),
        (lambda t: t.iloc[:10], "too few rows: 10"),
        (lambda t: t.iloc[:0], "too few rows: 0"),
    ],
)
def test_a_reference_that_cannot_serve_is_refused(spoil, message):
    with pytest.raises(ValueError, match=message):
        Monitor(sequence()).fit(spoil(ward(200, 1)[0]))


def test_another_policys_log_is_a_doubtful_reference_but_raises_no_false_alarm():
    table, _ = ward(1500, 1)
    log = table.assign(size=table["size"].where(table.age > 0))
    with pytest.warns(TwoStageWarning, match="'scan' for .*log of another policy"):
        own = Monitor(sequence()).fit(log)
    assert own.check(ward(500, 6)[0]).alarms == []


def test_a_refit_of_the_model_leaves_the_monitor_as_it_was():
    model, batch = two_stage().fit(*ward(300, 100)), ward(200, 6)[0]
    own = Monitor(model).fit(ward(300, 1)[0])
    before = str(own.check(batch))
    model.set_params(c=0.2).fit(*ward(300, 101))
    assert str(own.check(batch)) == before


def test_a_few_values_in_another_unit_show_in_a_column_that_is_mostly_zero():
    def rare(n, seed):
        table, ill = ward(n, seed)
        return table.assign(salt=table.salt.where(table.index % 40 == 0, 0)), ill

    own, batch = Monitor(two_stage(0.001).fit(*rare(600, 100))).fit(*rare(2000, 1)), rare(600, 6)[0]
    assert own.check(batch).alarms == []
    assert subjects(own.check(batch.assign(salt=batch.salt / 2.2))) == ["salt"]


def test_bad_arguments():
    table, ill = ward(100, 1)
    with pytest.raises(NotFittedError):
        Monitor(sequence()).check(table)
    with pytest.raises(NotFittedError):
        Monitor(two_stage()).fit(table)
    with pytest.raises(ValueError, match="alpha must be"):
        Monitor(sequence(), alpha=5).fit(table)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        monitor().check(table, ill[:50])
    with pytest.raises(ValueError, match="different indexes"):
        monitor().check(table, pd.Series(ill)[::-1])
    with pytest.raises(ValueError, match="this model started"):
        monitor().check(screening().start(table))


def test_a_regressor():
    own, (table, y) = Monitor(regressor()).fit(*amounts(1500, 1)), amounts(500, 3)
    report = own.check(table, y.mask(np.arange(500) % 2 == 0))
    many, truth = amounts(20_000, 5)
    risk = ((regressor().predict(many) - truth) ** 2 + 0.3 * regressor().defer(many)).mean()
    assert (report.alarms, report.n_labelled) == ([], 250)
    assert report.expected_risk == pytest.approx(risk, rel=0.1)
    assert subjects(own.check(table.assign(iron=0.9 * table.iron))) == ["iron"]


def test_a_vendor_that_switches_to_probabilities():
    own, (log, losses) = Monitor(router()).fit(*queries(1500, 4)), queries(500, 5)
    called = router().purchases(log)
    report = own.check(log, losses.where(called))
    assert (report.alarms, report.n_labelled) == ([], 500)
    assert report.observed_risk == pytest.approx(1 - router().score(log, losses))
    assert report.expected_risk == pytest.approx(1 - router().score(*queries(20_000, 3)), rel=0.1)
    assert subjects(own.check(log.assign(logprob=np.exp(log.logprob)))) == ["logprob"]
    down = router().acquire(log[["words"]], lambda _, rows: log.iloc[rows], unavailable="large")
    assert subjects(own.check(down)) == ["large"]


def by_row(cheap):
    return np.exp(cheap["age"].to_numpy() / 2)[:, None, None] * np.array([[0.1, 1], [2, 0.3]])


@pytest.mark.parametrize(
    "model",
    [
        BudgetedDeferral(two_stage(), 0.5, cv=2, random_state=0),
        GuaranteedRecall(two_stage(), 0.9, cv=2, random_state=0),
        make_pipeline(StandardScaler().set_output(transform="pandas"), two_stage()),
        two_stage(cost_matrix=by_row),
        MultiStageScorecard(PRICES, costly_features=GROUPS, max_rules=8, random_state=0),
    ],
)
def test_wrappers_pipelines_cards_and_stakes_by_row(model):
    model, (table, ill) = clone(model).fit(*ward(800, 100)), ward(600, 6)
    own = Monitor(model).fit(*ward(1500, 1))
    report = own.check(inspection.acquire(model, table[CHEAP], lambda _, r: table.iloc[r]), ill)
    assert report.alarms == []
    assert report.observed_risk == pytest.approx(1 - model.score(table, ill))
    assert report.expected_risk == pytest.approx(1 - model.score(*ward(10_000, 3)), rel=0.12)
    assert subjects(own.check(table.assign(iron=0.7 * table.iron))) == ["iron"]


def test_a_pipeline_that_renames_its_columns():
    steps = make_column_transformer((StandardScaler(), ["age"]), (StandardScaler(), ["iron"]))
    model = make_pipeline(steps, TwoStageClassifier(0.01, costly_features=[1], **STAGES))
    own = Monitor(model.fit(*ward(600, 100)), costly_features=["iron"]).fit(ward(800, 1)[0])
    assert subjects(own.check(ward(400, 2)[0].eval("iron = 0.7 * iron"))) == ["iron"]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_arrays_with_a_separate_z(container):
    table, ill = ward(2000, 1)
    X, Z = container(table.to_numpy()[:, :2]), table.to_numpy()[:, 2:]
    model = TwoStageClassifier(0.02, **STAGES).fit(X[:600], Z[:600] - 8, ill[:600])
    own = Monitor(model).fit(model.acquire(X[600:1500], lambda _, rows: Z[600:][rows] - 8))
    assert subjects(own.check(container(table.to_numpy()[1500:] - [0, 0, 8, 8, 9]))) == [4]
    with pytest.raises(ValueError, match=r"lacks the columns \[2, 3, 4\]"):
        Monitor(model).fit(X[600:])


def with_text(n, seed):
    table, ill = ward(n, seed)
    table["size"] = np.where(table["size"] > 9, "large", "small")
    table["ward"] = [f"bed {seed}-{row}" if row % 9 == 0 else "east" for row in range(n)]
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(seed * 99 + table.index % 9, "D")
    return table, ill


def test_categories_are_watched_dates_are_not_and_no_rare_value_is_kept():
    model = TwoStageClassifier(0.01, costly_features=["size"], cv=2, random_state=0)
    model.fit(*with_text(300, 0))
    own = Monitor(FrozenEstimator(model)).fit(with_text(600, 1)[0])
    table, _ = with_text(400, 2)
    assert own.check(table).alarms == []
    assert subjects(own.check(table.replace({"large": "L"}))) == ["size"]
    assert "'ward' is missing in 100.0%" in own.check(table.assign(ward=None)).alarms[0].message
    assert b"bed 1-" not in pickle.dumps(own)


def test_a_monitor_keeps_no_rows_and_survives_pickling():
    sizes = [len(pickle.dumps(Monitor(sequence()).fit(*ward(n, 1)))) for n in (1000, 8000)]
    assert sizes[1] < sizes[0] + 500
    batch = ward(300, 2)[0].assign(salt=0.0)
    before, report = batch.copy(), monitor().check(batch)
    assert str(pickle.loads(pickle.dumps(monitor())).check(batch)) == str(report)
    assert pickle.loads(pickle.dumps(report)).alarms == report.alarms
    assert b"_monitoring" not in pickle.dumps((monitor(), report))  # only public names
    pd.testing.assert_frame_equal(batch, before)


def test_the_plot_shows_each_batch_and_keeps_text_as_text():
    plt = pytest.importorskip("matplotlib.pyplot")
    table, ill = ward(300, 2)
    reports = {"$1^$": monitor().check(table, ill), "b": monitor().check(table.assign(salt=0.0))}
    reports["c"] = monitor().check(table.iloc[:0])
    figure = monitor().plot(reports)
    figure.canvas.draw()
    risk, _, alarms = figure.axes
    np.testing.assert_equal(risk.lines[0].get_ydata(), [r.expected_risk for r in reports.values()])
    assert [label.get_text() for label in alarms.get_yticklabels()] == ["salt"]
    assert list(alarms.lines[0].get_xdata()) == [1]
    plt.close(figure)
    with pytest.raises(TypeError, match="what check returned"):
        monitor().plot([table])


def test_a_result_in_hand_that_decides_who_buys_an_earlier_test_raises_no_alarm():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    table = pd.DataFrame(np.outer(y, [1, 1.5, 3]) + rng.normal(size=(4000, 3)))
    table.columns = ["signs", "quick", "scan"]
    terms = {"costly_features": ["quick", "scan"], "requires": {"scan": ["quick"]}}
    model = MultiStageClassifier({"quick": 0.005, "scan": 0.05}, random_state=0, **terms)
    watcher = Monitor(model.fit(table[:1000], y[:1000])).fit(table[1000:2500])
    month = table[2500:]
    done = model.acquire(month[["signs", "scan"]], lambda group, rows: month[group].iloc[rows])
    assert 0.02 < done.bought[:, 0].mean() < 0.6
    report = watcher.check(done)
    assert (report.alarms, report.unjudged) == ([], ["quick"])


def test_the_correction_in_another_population_is_unbiased_and_its_error_is_honest():
    model = two_stage().fit(*ward(1500, 100))

    def noisy(n, seed, age=0.0):
        table, ill = ward(n, seed, age=age)
        return table, ill ^ (np.random.default_rng(seed + 99).random(n) < 0.07)

    batch, ill = noisy(20_000, 0, age=1.0)
    reports = [Monitor(model).fit(*noisy(2000, seed)).check(batch[:4000]) for seed in range(1, 13)]
    risks = np.array([report.expected_risk for report in reports])
    assert risks.mean() == pytest.approx(1 - model.score(batch, ill), rel=0.06)
    assert 0.5 < np.mean([report.standard_error for report in reports]) / risks.std(ddof=1) < 2


def test_a_blank_label_is_not_in_yet_unless_it_is_a_class():
    table, ill = ward(600, 100)
    labels = np.where(ill, "A", "NA")
    own = Monitor(two_stage().fit(table, labels)).fit(ward(300, 1)[0])
    report = own.check(table, np.where(np.arange(600) < 100, labels, ""))
    assert (report.n_labelled, report.alarms) == (100, [])


def test_a_source_whose_results_cannot_be_read_is_named():
    table, _ = ward(400, 2)
    with pytest.raises(AcquisitionError) as caught:
        sequence().acquire(table[CHEAP], lambda _, rows: table.assign(size="8 mm").iloc[rows])
    assert subjects(monitor().check(caught.value.acquisition)) == ["scan"]
