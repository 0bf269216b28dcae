"""SurrogateDivergence on every kind of quantizer, and its held-out score."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mutual_info_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_twostage import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
Y = (X[:, 0] + RNG.normal(size=300) / 2 > 0).astype(int)
WEIGHT = RNG.uniform(0.5, 2, 300)
KMEANS = KMeans(4, n_init=1, random_state=0)
TREE = DecisionTreeClassifier(max_depth=2, random_state=0)
FOREST = RandomForestClassifier(2, max_depth=1, random_state=0)


def identity(X):
    return X


def bins(encode):
    return KBinsDiscretizer(3, strategy="uniform", encode=encode)


def fit_masses(masses, quantizer=identity, **parameters):
    cells, labels = np.indices(np.shape(masses)).reshape(2, -1)
    model = SurrogateDivergence(quantizer, **parameters)
    return model.fit(cells[:, None], labels, sample_weight=np.ravel(masses))


def test_attributes():
    model = fit_masses([[6, 1], [4, 3], [1, 5]], loss="exponential")
    assert_allclose(model.masses_, [[0.3, 0.05], [0.2, 0.15], [0.05, 0.25]])
    assert model.risk_ == -model.divergence_ == pytest.approx(0.8149659335, abs=1e-8)
    assert model.information_ == pytest.approx(2 * np.sqrt(0.55 * 0.45) - model.risk_)
    assert_allclose(model.discriminant_, [-0.8958797346, -0.1438410362, 0.8047189562], atol=1e-8)
    assert_allclose(model.contributions_, -2 * np.sqrt(model.masses_.prod(axis=1)))
    assert model.divergence_name_ == "hellinger"
    assert model.named_divergence_ == pytest.approx(2 * 0.0925170332, abs=1e-8)
    assert_array_equal(model.cells_, [[0], [1], [2]])


@pytest.mark.parametrize(
    ("loss", "risk", "information", "second_cell"),
    [
        ("zero_one", 0.38, 0.12, [-0.5, 1, -0.5]),
        ("hinge", 0.57, 0.18, [-0.5, 1, -0.5]),
        ("logistic", 0.8256981914, 0.2039548227, np.log([0.2, 0.44, 0.36])),
        ("least_squares", 2 * 0.4848, 2 * 0.1352, [0.2, 0.44, 0.36]),
    ],
)
def test_three_classes(loss, risk, information, second_cell):
    masses = np.array([[0.4, 0.08, 0.02], [0.1, 0.22, 0.18]])
    model = fit_masses(masses, loss=loss)
    assert_allclose([model.risk_, model.information_], [risk, information], atol=1e-8)
    assert_allclose(model.discriminant_[1], second_cell)
    assert model.named_divergence_ is model.divergence_name_ is None
    cells, labels = np.indices(masses.shape).reshape(2, -1)
    assert model.score(cells[:, None], labels, masses.ravel()) == pytest.approx(-risk, abs=1e-8)


@pytest.mark.parametrize("loss", ["exponential", "squared_hinge", np.square])
def test_other_losses_refuse_three_classes(loss):
    with pytest.raises(ValueError, match="defined for two classes, but y has 3"):
        fit_masses(np.eye(3), loss=loss)


@pytest.mark.parametrize(
    ("quantizer", "cells"),
    [
        (KMEANS, lambda q: q.labels_),
        (TREE, lambda q: q.apply(X)),
        (FOREST, lambda q: q.apply(X) @ [10, 1]),
        (LogisticRegression(), lambda q: q.predict(X)),
        (GridSearchCV(TREE, {"max_depth": [2]}, cv=2), lambda q: q.best_estimator_.apply(X)),
        (bins("ordinal"), lambda q: q.transform(X) @ [3, 1]),
        (bins("onehot"), lambda q: q.transform(X) @ 2 ** np.arange(6)),
        (OptimalQuantizer(3), lambda q: q.transform(X) @ [3, 1]),
        (QuantizedClassifier(n_restarts=0), lambda q: q.transform(X) @ [3, 1]),
        (make_pipeline(StandardScaler(), "passthrough", KMEANS), lambda q: q[-1].labels_),
        (make_pipeline(bins("ordinal"), None), lambda q: q.transform(X) @ [3, 1]),
        (lambda X: X > 0, lambda q: q(X) @ [2, 1]),
        (lambda X: np.where(X[:, 0] > 0, "high", "low"), lambda q: q(X)),
        (lambda X: [None if x > 0 else 1.0 for x in X[:, 0]], lambda q: X[:, 0] > 0),
        (lambda X: np.where(X > 0, np.nan, 1), lambda q: (X > 0) @ [2, 1]),
        (None, lambda q: q[-1].apply(q[0].transform(X))),
    ],
)
def test_hard_quantizers_give_the_mutual_information(quantizer, cells):
    model = SurrogateDivergence(quantizer, loss="logistic").fit(X, Y)
    cells = np.unique(cells(model.quantizer_), return_inverse=True)[1]
    assert model.information_ == pytest.approx(mutual_info_score(Y, cells))
    memberships = model.transform(X)
    assert memberships.shape == (300, cells.max() + 2)
    assert_array_equal(memberships @ memberships.T, cells[:, None] == cells)
    assert_allclose(memberships[:, :-1].T @ np.eye(2)[Y] / 300, model.masses_)
    assert_array_equal(model.transform(X[7:8]), memberships[7:8])


def test_mixture_gives_soft_cells():
    mixture = GaussianMixture(3, random_state=0).fit(X)
    proba = mixture.predict_proba(X)
    for quantizer in (mixture, FrozenEstimator(mixture), mixture.predict_proba):
        model = SurrogateDivergence(quantizer).fit(X, Y)
        assert_allclose(model.masses_, proba.T @ np.eye(2)[Y] / 300)
        assert_allclose(model.transform(X), np.c_[proba, np.zeros(300)])
        assert model.score(X, Y) == pytest.approx(model.divergence_)


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_matrix])
def test_stochastic_matrix(container):
    counts, matrix = np.array([[7, 1], [9, 8], [4, 11]]), np.array([[1, 0], [0.25, 0.75], [0, 1]])
    model = fit_masses(counts, container(matrix), sparse_output=True)
    assert_allclose(model.masses_, matrix.T @ counts / 40)
    assert_allclose(model.transform(container(np.array([[1]]))).toarray(), [[0.25, 0.75, 0]])
    for code in (3, -1, 0.5, None, "a"):
        with pytest.raises(ValueError, match="integer codes from 0 to 2, but row 1"):
            model.transform([[0], [code]])


def test_stochastic_matrix_reads_the_values_of_a_categorical_column():
    pd = pytest.importorskip("pandas")
    codes = pd.Series([2, 10, 1], dtype="category")
    model = SurrogateDivergence(np.eye(11)).fit(codes, [0, 1, 0])
    assert_array_equal(model.transform(codes).argmax(axis=1), [2, 10, 1])


def test_frozen_quantizer_is_not_refitted():
    pipeline = make_pipeline(StandardScaler(), clone(TREE)).fit(X[:50], Y[:50])
    model = SurrogateDivergence(FrozenEstimator(pipeline)).fit(X, Y, WEIGHT)
    leaves = pipeline[-1].apply(StandardScaler().fit(X[:50]).transform(X))
    shares = np.bincount(leaves, WEIGHT)[np.unique(leaves)] / WEIGHT.sum()
    assert_allclose(model.masses_.sum(axis=1), shares)


def test_clusterer_without_predict_is_measured_but_not_scored():
    model = SurrogateDivergence(AgglomerativeClustering(3), loss="logistic").fit(X, Y)
    assert model.information_ == pytest.approx(mutual_info_score(Y, model.quantizer_.labels_))
    with pytest.raises(TypeError, match="cannot assign new rows"):
        model.score(X, Y)


def test_texts_reach_a_pipeline_as_a_vector():
    texts = ["good film", "bad film", "good", "bad"]
    model = SurrogateDivergence(CountVectorizer(vocabulary=["good"])).fit(texts, [1, 0, 1, 0])
    assert model.risk_ == 0
    assert_array_equal(model.transform(["so so", "good", "good good"]), np.eye(3))


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_each_step(routing):
    pipeline = make_pipeline(StandardScaler(), TREE)
    with config_context(enable_metadata_routing=routing):
        model = SurrogateDivergence(pipeline).fit(X, Y, WEIGHT)
    assert_allclose(model.quantizer_[0].mean_, np.average(X, axis=0, weights=WEIGHT))
    assert model.quantizer_[1].tree_.weighted_n_node_samples[0] == pytest.approx(WEIGHT.sum())
    assert not hasattr(TREE, "tree_")


def test_quantizer_without_weights_warns():
    model = SurrogateDivergence(make_pipeline(StandardScaler(), GaussianMixture()))
    with pytest.warns(UserWarning, match="GaussianMixture takes no sample_weight"):
        model.fit(X, Y, WEIGHT)
    assert_allclose(model.masses_[0], np.bincount(Y, WEIGHT) / WEIGHT.sum())


@pytest.mark.parametrize("encode", ["ordinal", "onehot"])
def test_only_occupied_joint_cells_are_stored(encode):
    wide = np.random.default_rng(0).normal(size=(400, 80))
    model = SurrogateDivergence(bins(encode), sparse_output=True).fit(wide[:300], Y)
    assert model.masses_.shape == (300, 2)
    assert_array_equal(model.transform(wide[300:]).indices, 300)
    assert model.get_feature_names_out()[[0, -1]].tolist() == ["cell_0", "cell_unseen"]


def test_huge_dense_result_is_refused():
    ids = np.arange(40_000)[:, None]
    model = SurrogateDivergence(identity).fit(ids, ids.ravel() % 2)
    with pytest.raises(ValueError, match="sparse_output=True"):
        model.transform(ids)


def test_codes_keep_their_cells_when_their_type_changes():
    model = SurrogateDivergence(identity).fit([[1], [2]], [0, 1])
    assert_array_equal(model.transform([[1.0], [2], [None]]), np.eye(3))


@pytest.mark.parametrize(
    ("quantizer", "error", "message"),
    [
        (StandardScaler(), ValueError, "output is continuous.*KBinsDiscretizer"),
        (make_pipeline(StandardScaler(), PCA()), ValueError, "output is continuous"),
        (LinearRegression(), ValueError, "output is continuous"),
        (identity, ValueError, "output is continuous"),
        (lambda X: X.astype(object), ValueError, "output is continuous"),
        (lambda X: sparse.csr_matrix(X), ValueError, "output is continuous"),
        (lambda X: [0, 1], ValueError, "a cell for each of the 300 rows"),
        (KMeans, TypeError, r"pass KMeans\(\)"),
        ("kmeans", TypeError, "quantizer must be None, an estimator"),
        ([[0.5, 0.2]], ValueError, "rows that sum to 1"),
        (8, ValueError, r"shape \(n_codes, n_cells\)"),
        (np.eye(2), ValueError, "X has 2 columns"),
    ],
)
def test_unfit_quantizers_are_refused(quantizer, error, message):
    with pytest.raises(error, match=message):
        SurrogateDivergence(quantizer).fit(X, Y)


def test_output_must_keep_its_form():
    model = SurrogateDivergence(lambda X: np.eye(len(X))).fit(X[:4], [0, 1, 0, 1])
    with pytest.raises(ValueError, match="4 columns in fit, but now 3"):
        model.transform(X[:3])
    model = SurrogateDivergence(identity).fit([[0.5, 0.5], [1, 0]], [0, 1])
    with pytest.raises(ValueError, match="probabilities that sum to 1"):
        model.transform([[0.5, 0.7]])
    with pytest.raises(TypeError, match="sparse_output must be True or False"):
        SurrogateDivergence(sparse_output="no").fit(X, Y)


def test_score_smooths_only_pure_and_unseen_cells():
    model = fit_masses([[3, 0], [3, 2]], loss="logistic")
    proba = [0.25 / 3.25, 0.4, 0.25]  # the pure cell gains the prior's share of one row
    expected = -log_loss([1, 0, 1], proba, sample_weight=[1, 2, 3])
    assert model.score([[0], [1], [2]], [1, 0, 1], [1, 2, 3]) == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"classes \[2\], which fit did not see"):
        model.score([[0], [1]], [1, 2])


@pytest.mark.parametrize(
    "loss", ["zero_one", "hinge", "exponential", "savage", "symmetric_kl", lambda a: np.exp(-a)]
)
def test_score_is_finite_and_equals_the_divergence_on_mixed_training_cells(loss):
    assert np.isfinite(fit_masses([[3, 0], [0, 2]], loss=loss).score([[0], [1], [2]], [1, 0, 0]))
    model = SurrogateDivergence(lambda X: X > 0, loss=loss).fit(X, Y, WEIGHT)
    assert model.score(X, Y, WEIGHT) == pytest.approx(model.divergence_)


def test_smoothing_never_changes_the_class():
    model = fit_masses([[1000, 1], [0, 1]], loss="zero_one")
    assert model.score([[0], [1], [2]], [0, 1, 0]) == 0


def test_logistic_score_penalises_useless_cells():
    cv = ShuffleSplit(1, test_size=0.5, random_state=0)
    kmeans = KMeans(init="random", n_init=1, max_iter=5, random_state=0)
    grid = {"quantizer__n_clusters": [2, 4, 8, 16, 32, 64]}
    search = GridSearchCV(SurrogateDivergence(kmeans, loss="logistic"), grid, cv=cv, refit=False)

    def chosen(y):
        return search.fit(X, y).best_params_["quantizer__n_clusters"]

    rng = np.random.default_rng(0)
    assert sum(chosen(rng.permutation(Y)) <= 4 for _ in range(15)) >= 12
    assert chosen(np.hypot(*X.T) > 1.2) > 4
