"""Parallel fits, predictions in chunks, and progress."""

import tracemalloc

import joblib
import numpy as np
import pytest
from classifier_tasks import (
    COST,
    PAPER,
    assert_same_model,
    excess_risk,
    model,
    one_table,
    quick,
    sample,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from sklearn_twostage import MultiStageClassifier, TwoStageClassifier, TwoStageClassifierCV
from sklearn_twostage.baselines import LearningToDefer

TABLE, Y = one_table(200)


def default_model(**params):
    return model(kernel="auto", costly_features=[2], cv=2, **params)


@pytest.fixture(scope="module")
def serial():
    return default_model().fit(TABLE, Y)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_n_jobs_gives_the_same_model(backend, serial):
    with joblib.parallel_config(backend):
        assert_same_model(default_model(n_jobs=2).fit(TABLE, Y), serial, TABLE, atol=1e-7)


def test_n_jobs_gives_the_same_scores_in_cross_validation():
    settings = {"kernel": "linear", "costly_features": [2], "cv": 2, "random_state": 0, **PAPER}
    one, two = (
        TwoStageClassifierCV([0.02, 0.2], price=COST, n_jobs=n, **settings).fit(TABLE, Y)
        for n in (1, 2)
    )
    assert_allclose(one.scores_, two.scores_)
    assert_same_model(one, two, TABLE, atol=1e-7)


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        # Tasks and results are serialised as between machines, yet no new Python must start.
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        # Even without a dashboard the scheduler serves its health page, by default on a fixed port.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def on_dask(client, fit):
    """Return what ``fit`` returns, and the number of tasks that the workers ran for it."""

    def n_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = n_tasks()
    with joblib.parallel_config("dask", client=client):
        return fit(), n_tasks() - before


def test_a_fit_on_dask_gives_the_same_model(dask_client, serial):
    fitted, n_tasks = on_dask(dask_client, lambda: default_model(n_jobs=2).fit(TABLE, Y))
    assert n_tasks > 1
    assert_same_model(fitted, serial, TABLE, atol=1e-7)


def test_a_sequence_on_dask_gives_the_same_model(dask_client):
    def fit(n_jobs):
        settings = {"costly_features": [1, 2], "cv": 2, "n_jobs": n_jobs, "random_state": 0}
        return MultiStageClassifier(0.01, **settings).fit(TABLE[:200], Y[:200])

    (spread, n_tasks), alone = on_dask(dask_client, lambda: fit(2)), fit(None)
    assert n_tasks > 1
    assert alone.purchases(TABLE).any()
    assert_array_equal(spread.purchases(TABLE), alone.purchases(TABLE))
    assert_allclose(spread.predict_proba(TABLE), alone.predict_proba(TABLE), atol=1e-7)


def test_a_search_on_dask_gives_the_same_scores(dask_client):
    def search(n_jobs):
        estimator = model(price=COST, costly_features=[2], n_jobs=n_jobs, **PAPER)
        return GridSearchCV(estimator, {"c": [0.02, 0.2]}, cv=2, n_jobs=n_jobs).fit(TABLE, Y)

    remote, n_tasks = on_dask(dask_client, lambda: search(2))
    assert n_tasks > 1
    scores = [found.cv_results_["mean_test_score"] for found in (remote, search(None))]
    assert_allclose(*scores)


def test_a_large_batch_is_answered_like_its_parts():
    fitted = quick(lambda X: 0.1 * (X[:, 1] > 1), costly_features=[2]).fit(TABLE, Y)
    table, _ = one_table(20_001, seed=1)
    for call in fitted.predict_proba, fitted.defer_proba, fitted.expected_gain, fitted.hinge_scores:
        parts = [call(part) for part in np.array_split(table, 7)]
        assert_allclose(call(table), np.concatenate(parts), atol=1e-9)


def test_prediction_never_holds_the_kernel_features_of_all_rows_and_buys_once():
    fitted = model(kernel="rbf", n_components=100, **PAPER).fit(TABLE[:, :2], TABLE[:, 2:], Y)
    X, Z, _ = sample(100_000, seed=1)
    orders = []
    tracemalloc.start()
    try:
        fitted.predict(X, lambda rows: orders.append(rows) or Z[rows])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(X) * 100 * 8 / 3
    assert len(orders) == 1
    assert_array_equal(orders[0], np.flatnonzero(fitted.defer(X)))


def test_a_table_too_large_to_tune_on_whole_is_learned():
    assert excess_risk(model().fit(*sample(60_000))) < 0.005


@pytest.mark.parametrize("router", ["gain", "surrogate"])
def test_verbose_reports_progress_and_changes_nothing(router, capsys):
    quiet = quick(router=router, costly_features=[2]).fit(TABLE, Y)
    assert capsys.readouterr() == ("", "")
    loud = quick(router=router, costly_features=[2], verbose=True).fit(TABLE, Y)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) > 2
    assert all(line.startswith("[TwoStageClassifier]") for line in lines)
    assert_same_model(loud, quiet, TABLE)


def test_a_large_table_is_sampled_and_gives_the_same_model_on_threads(monkeypatch):
    for limit in (
        "_training.stage_learner._THREADED",
        "_stages.blend.jobs._LEAST",
        "_stages.blend.jobs._FOREST",
    ):
        monkeypatch.setattr(f"sklearn_twostage.{limit}_ROWS", 500)
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1000, 2))
    y = table.sum(axis=1) > 0
    one, two = (
        TwoStageClassifier(0.1, costly_features=[1], cv=2, n_jobs=n_jobs, random_state=0).fit(
            table, y
        )
        for n_jobs in (1, 2)
    )
    new = rng.normal(size=(2000, 2))
    np.testing.assert_array_equal(one.predict_proba(new), two.predict_proba(new))
    # Z settles every row, so it pays exactly where the first stage errs more than once in ten.
    assert np.mean(one.defer(new) == (np.abs(new[:, 0]) < 1.2816)) > 0.9


@pytest.mark.parametrize(
    ("estimator", "n_rows", "n_classes", "message"),
    [
        (MultiStageClassifier(), 2002, 1001, "at most 1,000 classes"),
        (TwoStageClassifier(), 25_001, 1000, "25,000,000 rows x classes"),
        (TwoStageClassifier(kernel="rbf", n_components=5001), 6000, 2, "5,000 components"),
        (TwoStageClassifier(kernel="rbf", solver="cvxpy"), 20_000, 2, "solver='newton'"),
        (LearningToDefer(kernel="rbf", n_components=5001), 6000, 2, "5,000 components"),
    ],
)
def test_a_problem_past_a_limit_is_refused_before_any_cell_is_read(
    estimator, n_rows, n_classes, message
):
    unreadable = np.full((n_rows, 2), "1,5", dtype=object)
    unreadable[::2, 1] = None
    with pytest.raises(ValueError, match=message):
        estimator.set_params(costly_features=[1]).fit(unreadable, np.arange(n_rows) % n_classes)
