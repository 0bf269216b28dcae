"""Classifiers and transformers of the user's as stages."""

import numpy as np
import pandas as pd
import pytest
from classifier_tasks import (
    PAPER,
    assert_same_model,
    excess_risk,
    model,
    quick,
    sample,
    three_classes,
)
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

from sklearn_twostage import TwoStageClassifier

X_NEW, Z_NEW, Y_NEW = sample(500, seed=99)


def both(stage, **params):
    return model(first_stage=stage, second_stage=stage, **params)


@pytest.mark.parametrize(
    ("stage", "router"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), "surrogate"),
        (RidgeClassifier(), "gain"),
        (KNeighborsClassifier(25), "gain"),
    ],
    ids=["pipeline", "no predict_proba", "neighbours"],
)
def test_a_classifier_serves_as_a_stage(stage, router):
    fitted = both(stage, router=router).fit(*sample(600))
    assert fitted.kernel_ == ["classifier"] * 2
    assert excess_risk(fitted) < 0.035
    assert not hasattr(stage, "classes_")


# LightGBM invents feature names for an array, and scikit-learn then misses them.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_lightgbm_reads_raw_categories_and_gaps():
    lightgbm = pytest.importorskip("lightgbm")

    def as_frames(X, Z):
        kind = pd.Categorical(np.where(X[:, 1] > 0, "a", "b"))
        cheap = pd.DataFrame({"x": X[:, 0], "kind": kind, "gaps": np.where(X[:, 1] > 1, np.nan, 1)})
        return cheap, pd.DataFrame({"z": Z[:, 0]})

    X, Z, y = sample(1000)
    stage = lightgbm.LGBMClassifier(n_estimators=40, num_leaves=8, n_jobs=1, verbose=-1)
    fitted = both(stage).fit(*as_frames(X, Z), y)
    assert excess_risk(fitted, as_input=as_frames) < 0.035


def test_a_classifier_that_only_predicts_serves_as_a_stage():
    stage = OutputCodeClassifier(LogisticRegression(), code_size=4, random_state=0)
    assert not hasattr(stage, "predict_proba")
    assert not hasattr(stage, "decision_function")
    fitted = both(stage, cv=2).fit(*three_classes(300))
    X, Z, y = three_classes(500, seed=1)
    assert np.mean(fitted.predict(X, Z) == y) > 0.8


def test_a_stage_that_memorises_is_judged_out_of_fold():
    # On its own rows a full tree is never wrong, so Z would seem to add nothing.
    fitted = model(first_stage=DecisionTreeClassifier()).fit(*sample(600))
    assert fitted.expected_gain(X_NEW).mean() > 0.1
    assert fitted.stage_proba(X_NEW).max(axis=1).mean() < 0.9


def reviews(n_rows, seed):
    """Half the titles give the verdict away; every body does."""
    rng = np.random.default_rng(seed)
    y, plain = rng.integers(2, size=n_rows), rng.random(n_rows) < 0.5
    verdict = np.array(["awful", "superb"])[y]
    filler = rng.choice(["film", "book", "play"], n_rows)
    titles = np.where(plain, verdict, "another")
    table = {
        "title": [f"{word} {kind}" for word, kind in zip(titles, filler, strict=True)],
        "body": [f"it was {word}" for word in verdict],
    }
    return pd.DataFrame(table), np.array(["bad", "good"])[y], plain


TEXT = make_pipeline(TfidfVectorizer(), MultinomialNB())


@pytest.mark.parametrize(
    "first_stage",
    [
        TEXT,
        CountVectorizer(),
        make_union(CountVectorizer(), TfidfVectorizer(analyzer="char")),
        Pipeline([("clean", "passthrough"), ("text", TEXT)]),
        GridSearchCV(TEXT, {"multinomialnb__alpha": [1.0]}, cv=2),
        CalibratedClassifierCV(TEXT, cv=2),
        VotingClassifier([("off", "drop"), ("text", TEXT)], voting="soft"),
        FrozenEstimator(clone(TEXT).fit(reviews(50, 2)[0]["title"], reviews(50, 2)[1])),
    ],
    ids=lambda stage: type(stage).__name__,
)
def test_a_text_model_reads_the_body_only_when_the_title_is_vague(first_stage):
    second_stage = make_column_transformer((CountVectorizer(), "body"))
    stages = {"first_stage": first_stage, "second_stage": second_stage}
    fitted = model(costly_features=["body"], alpha=1e-3, cv=2, max_rounds=0, **stages)
    fitted.fit(*reviews(150, 0)[:2])
    table, y, plain = reviews(100, 1)
    assert_array_equal(fitted.defer(table), ~plain)
    assert_array_equal(fitted.predict(table), y)


def test_a_vectorizer_on_two_columns_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"TfidfVectorizer reads one column.*ColumnTransformer"):
        both(TEXT, costly_features=["body"]).fit(*reviews(30, 0)[:2])


def test_a_transformer_supplies_the_features_of_a_linear_head():
    X, Z, _ = sample(400)
    ring = (X**2).sum(axis=1) > 1.4
    fitted = model(first_stage=PolynomialFeatures(2), **PAPER).fit(X, Z, ring)
    assert np.mean(fitted.predict(X_NEW, Z_NEW) == ((X_NEW**2).sum(axis=1) > 1.4)) > 0.95
    assert fitted.defer(X_NEW).mean() < 0.05


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_kernel_applies_after_a_transformer(kernel):
    settings = {"kernel": kernel, "n_components": 200, **PAPER}
    scaled, default = both(StandardScaler(), **settings), model(**settings)
    data = sample(100)
    assert_same_model(scaled.fit(*data), default.fit(*data), X_NEW, Z_NEW, atol=1e-4)


class BestColumns(BaseEstimator):
    """Reads y, and has no tag that says so."""

    def fit(self, X, y):
        self.kept_ = np.argsort(-np.abs((y - y.mean()) @ X))[:20]
        return self

    def transform(self, X):
        return X[:, self.kept_]


@pytest.mark.parametrize(
    ("selector", "kernel"),
    [(SelectKBest(k=20), "auto"), (BestColumns(), "linear"), (make_pipeline(SelectKBest()), "rbf")],
)
def test_a_transformer_that_reads_y_buys_signal_and_no_noise(selector, kernel):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=700)
    X, Z = (y + rng.normal(size=700))[:, None], rng.normal(size=(700, 300))
    fitted = TwoStageClassifier(second_stage=selector, kernel=kernel, random_state=0)
    assert fitted.fit(X[:200], Z[:200], y[:200]).defer(X[200:]).mean() < 0.1
    assert type(fitted.stages_[1]) is type(selector)
    Z[:, :3] += 3 * y[:, None]
    assert fitted.fit(X[:200], Z[:200], y[:200]).score(X[200:], Z[200:], y[200:]) > 0.88


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_stage_that_was_fitted_on_a_frame_gets_one_for_an_array(library):
    X, Z, y = sample(200)
    cells = {"town": np.where(X[:, 0] > 0, "Ely", "Hull"), "z": Z[:, 0], "x": X[:, 1]}
    table = pytest.importorskip(library).DataFrame(cells)
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
    fitted = both(make_pipeline(encoder, LogisticRegression()), costly_features=["z"]).fit(table, y)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_array_equal(fitted.predict_proba(table.to_numpy()), fitted.predict_proba(table))


def test_a_stage_receives_the_raw_columns_in_the_order_of_the_table():
    X, Z, y = sample(100)
    table = pd.DataFrame({"b": X[:, 0], "z": Z[:, 0], "a": X[:, 1]})
    seen = set()

    def note(frame):
        seen.add(tuple(frame.columns))
        pd.testing.assert_frame_equal(frame, table.loc[frame.index, frame.columns])
        return frame

    both(FunctionTransformer(note), costly_features=["z"], **PAPER).fit(table, y).predict(table)
    assert seen == {("b", "a"), ("b", "z", "a")}


def shift_in_place(X):
    X += 10
    return X


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
@pytest.mark.parametrize("rest", [[StandardScaler()], [LogisticRegression()]])
def test_a_step_that_works_in_place_harms_neither_the_caller_nor_the_other_stage(rest, container):
    X, Z, y = sample(200)
    table = container(X.copy())
    careless, careful = (
        model(first_stage=make_pipeline(FunctionTransformer(step), *rest), **PAPER).fit(table, Z, y)
        for step in (shift_in_place, lambda X: X + 10)
    )
    assert_same_model(careless, careful, table, Z)
    assert_array_equal(table, X)


def test_frozen_classifiers_are_used_as_they_are():
    X, Z, y = sample(500, seed=1)
    first, second = LogisticRegression().fit(X, y), LogisticRegression().fit(np.hstack([X, Z]), y)
    before = first.coef_.copy()
    fitted = model(first_stage=FrozenEstimator(first), second_stage=FrozenEstimator(second))
    assert excess_risk(clone(fitted).fit(*sample(600))) < 0.02
    assert_array_equal(first.coef_, before)


def test_a_frozen_transformer_is_not_refitted():
    X, Z, y = sample(100)
    scaler = StandardScaler().fit(5 * X + 1)
    frozen, function = (
        model(first_stage=stage, **PAPER).fit(X, Z, y)
        for stage in (FrozenEstimator(scaler), FunctionTransformer(scaler.transform))
    )
    assert_same_model(frozen, function, X_NEW, Z_NEW)


def test_a_frozen_classifier_may_know_more_or_fewer_classes_but_not_only_others():
    X, Z, y = three_classes(400)
    for known, learned in [(y < 2, y >= 0), (y >= 0, y > 0)]:
        stage = FrozenEstimator(LogisticRegression().fit(X[known], y[known]))
        fitted = quick(0.02, first_stage=stage).fit(X[learned], Z[learned], y[learned])
        assert np.mean(fitted.predict(X[learned], Z[learned]) == y[learned]) > 0.85
    with pytest.raises(ValueError, match=r"knows the classes.*same labels"):
        model(first_stage=stage).fit(X, Z, np.array(["a", "b", "c"])[y])


@pytest.mark.parametrize(
    "stage",
    [
        LogisticRegression(),
        make_pipeline(StandardScaler(), LogisticRegression()),
        GridSearchCV(LogisticRegression(), {"tol": [1e-4]}, cv=2),
    ],
    ids=lambda stage: type(stage).__name__,
)
@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_classifier(stage, routing):
    # Most rows follow x1, but the heavy ones follow x0. No head can undo an unweighted stage.
    X, Z, _ = sample(400)
    heavy = np.arange(400) < 80
    y = np.where(heavy, X[:, 0], X[:, 1]) > 0
    with config_context(enable_metadata_routing=routing):
        fitted = model(first_stage=stage, cv=2, **PAPER)
        fitted.fit(X, Z, y, sample_weight=np.where(heavy, 50, 1))
    assert np.mean(fitted.stage_proba(X_NEW).argmax(axis=1) == (X_NEW[:, 0] > 0)) > 0.9


def test_a_classifier_without_weights_warns_only_if_they_differ():
    X, Z, y = sample(100)
    estimator = model(first_stage=KNeighborsClassifier(), **PAPER)
    estimator.fit(X, Z, y, sample_weight=np.full(100, 3))
    with pytest.warns(UserWarning, match="KNeighborsClassifier takes no sample_weight"):
        estimator.fit(X, Z, y, sample_weight=1 + y)


def test_random_state_seeds_a_stage_unless_it_has_its_own_seed():
    X, Z, y = sample(100)

    def log_odds(own_seed):
        stage = make_pipeline(ExtraTreesClassifier(3, random_state=own_seed))
        fitted = model(first_stage=stage, **PAPER).fit(X, Z, y)
        assert stage[0].random_state == own_seed
        return fitted.stage_proba(X_NEW)

    assert_array_equal(log_odds(None), log_odds(None))
    assert not np.allclose(log_odds(1), log_odds(2))


def test_a_search_reaches_the_parameters_of_a_stage():
    X, Z, y = sample(200)
    estimator = model(first_stage=DecisionTreeClassifier(), costly_features=[2], c=0.9, **PAPER)
    search = GridSearchCV(estimator, {"first_stage__min_samples_leaf": [100, 10]}, cv=2)
    scores = search.fit(np.hstack([X, Z]), y).cv_results_["mean_test_score"]
    assert scores[0] < 0.6 < 0.75 < scores[1]


class Undecided(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.full((len(X), 2), np.nan)


@pytest.mark.parametrize(
    ("stage", "error", "message"),
    [
        (LinearRegression(), TypeError, "first_stage must be.*classifier"),
        (LogisticRegression, TypeError, "first_stage must be.*classifier"),
        (Undecided(), ValueError, "Undecided must give one finite score"),
        (FunctionTransformer(lambda X: X * np.nan), ValueError, "finite numbers.*imputer"),
        (FunctionTransformer(lambda X: X[1:]), ValueError, "must keep all 30 rows"),
    ],
)
def test_a_broken_stage_is_refused(stage, error, message):
    with pytest.raises(error, match=message):
        model(first_stage=stage).fit(*sample(30))
