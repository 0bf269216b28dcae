"""The oracles on fitted estimators: every way of fitting, and fits that must reach the optimum."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_twostage import TwoStageClassifier
from sklearn_twostage.baselines import ConfidenceCascade, CrossEntropyTwoStage
from sklearn_twostage.losses import hinge_c_loss
from sklearn_twostage.oracles import FiniteTask, GaussianTask, SlantedSigmoidTask

TASK = GaussianTask([[0, 0, 0], [1, 1, 2]], n_cheap=2)
X, Z, y = TASK.sample(300, random_state=0)
TABLE = np.hstack([X, Z])
CASCADE = ConfidenceCascade(random_state=0)
ON_TABLE = clone(CASCADE).set_params(costly_features=[2])
WITNESS = FiniteTask([[[0.25, 0], [0.15, 0.1]], [[0.15, 0.1], [0.1, 0.15]]])
COSTS = np.array([[0.0, 1, 4], [2, 0, 1], [6, 3, 0]])
#: A kernel so narrow that every value of the codes has scores of its own.
FLEXIBLE = {"kernel": "rbf", "gamma": 10, "alpha": 1e-6, "random_state": 0}


def risk(model):
    return TASK.risk(model, 0.05, n_points=256)


def random_task(seed, options=None):
    shape = (4, *[3] * len(options or "Z"), 3)
    joint = np.random.RandomState(seed).dirichlet(np.full(np.prod(shape), 0.3))
    return FiniteTask(joint.reshape(shape), options=options)


def fit_on_support(model, task):
    X, Z, y, mass = task.support()
    return model.fit(X, Z, y, sample_weight=mass)


def test_every_way_of_fitting_has_the_same_risk():
    search = GridSearchCV(ON_TABLE, {"rule": ["tuned"]}, cv=2)
    swap = make_column_transformer(("passthrough", [2, 0, 1]))
    models = [
        clone(ON_TABLE).fit(TABLE, y),
        make_pipeline(StandardScaler(), search).fit(TABLE, y),
        make_pipeline(swap, clone(CASCADE).set_params(costly_features=[0])).fit(TABLE, y),
        make_pipeline(StandardScaler(), clone(CASCADE)).fit(X, y, confidencecascade__Z=Z),
    ]
    expected = risk(clone(CASCADE).fit(X, Z, y))
    assert [risk(model) for model in models] == pytest.approx([expected] * 4, abs=1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_models_fitted_on_frames(library, monkeypatch):
    frame = pytest.importorskip(library).DataFrame(dict(zip("abz", TABLE.T, strict=True)))
    models = [
        clone(CASCADE).set_params(costly_features=["z"]).fit(frame, y),
        clone(CASCADE).fit(frame[["a", "b"]], frame[["z"]], y),
    ]
    expected = risk(clone(CASCADE).fit(X, Z, y))
    if library == "polars":
        monkeypatch.setitem(sys.modules, "pandas", None)
    assert [risk(model) for model in models] == pytest.approx([expected] * 2, abs=1e-9)


def test_a_plain_object_can_take_one_table():
    best = TASK.bayes_model(0.05)
    model = SimpleNamespace(
        costly_features_={"costly": [2]},
        defer=lambda table: best.defer(table[:, :2]),
        predict=lambda table: best.predict(table[:, :2], table[:, 2:]),
    )
    assert risk(model) == pytest.approx(TASK.bayes_risk(0.05), abs=1e-12)


def test_a_model_without_z_never_defers():
    with pytest.warns(UserWarning, match="No costly features"):
        model = TwoStageClassifier(kernel="linear").fit(X, y)
    report = TASK.evaluate(model, 0.05, n_points=1024)
    assert report.deferral_rate == 0
    assert report.risk == pytest.approx(TASK.bayes_risk(1), abs=0.02)
    assert report.hinge_excess > report.excess / 2


def test_hinge_risk_agrees_with_a_large_sample():
    task = SlantedSigmoidTask(3)
    model = TwoStageClassifier(kernel="linear", alpha=1e-3, router="surrogate", random_state=0)
    model.fit(*task.sample(500, random_state=0))
    X, Z, y = task.sample(100_000, random_state=1)
    scores = model.hinge_scores(X, Z)
    losses = hinge_c_loss(scores[:, 0], scores[:, 1], model.defer_proba(X), y, 0.05)
    # Without route_proba, the weights come from defer_proba.
    methods = ("defer", "defer_proba", "predict", "hinge_scores")
    for judged in (model, SimpleNamespace(**{name: getattr(model, name) for name in methods})):
        hinge_risk = task.evaluate(judged, 0.05, n_points=4096).hinge_risk
        assert abs(hinge_risk - losses.mean()) < 3.5 * losses.std() / np.sqrt(len(y))


def test_a_model_that_lacks_a_class_has_no_hinge_risk():
    task = SlantedSigmoidTask(3)
    X, Z, y = task.sample(100, random_state=0)
    model = TwoStageClassifier(kernel="linear", alpha=1e-2).fit(X, Z, np.minimum(y, 1))
    assert task.evaluate(model, 0.05, n_points=64).hinge_risk is None


def never(X):
    return np.zeros(len(X), dtype=bool)


def plain(predict=lambda X, Z: never(X), **methods):
    return SimpleNamespace(**{"defer": never, "predict": predict, **methods})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: CASCADE, NotFittedError, "not fitted"),
        (lambda: PCA().fit(X), TypeError, "no defer method"),
        (lambda: plain(lambda X, Z: np.full(len(X), 2)), ValueError, "from 0 to 1, but returned 2"),
        (lambda: plain(lambda X, Z: np.full(len(X), "1")), ValueError, "but returned '1'"),
        (lambda: plain(defer=lambda X: np.full(len(X), 0.3)), ValueError, "defer must return int"),
        (lambda: plain(defer=lambda X: X > 0), ValueError, "one value a row"),
        (lambda: plain(hinge_scores=lambda X, Z: np.ones((len(X), 2, 2))), ValueError, "to zero"),
        (
            lambda: ConfidenceCascade(costly_features=[0]).fit(TABLE, y),
            ValueError,
            "costly columns are not the task's Z",
        ),
        (
            lambda: make_pipeline(PCA(), clone(ON_TABLE).set_params(c=0.01, rule="cost")).fit(
                TABLE, y
            ),
            ValueError,
            "costly columns are not the task's Z",
        ),
    ],
)
def test_models_that_cannot_be_judged_are_refused(make, error, message):
    model = make()
    with pytest.raises(error, match=message):
        TASK.evaluate(model, 0.05, n_points=512)


def test_options_are_matched_by_name():
    task, c = random_task(0, ["blood", "scan"]), {"blood": 0.02, "scan": 0.06}
    X, Z, y, mass = task.support()
    table = np.hstack([X, Z["blood"], Z["scan"]])

    def report(X, Z=None, c=c, judged_at=c, **params):
        model = TwoStageClassifier(c, router="surrogate", **FLEXIBLE, **params)
        return task.evaluate(model.fit(X, y, Z=Z, sample_weight=mass), judged_at)

    expected = report(X, Z)
    for other in [
        report(X, {"scan": Z["scan"], "blood": Z["blood"]}),
        report(table, costly_features={"scan": [2], "blood": [1]}),
    ]:
        assert other.risk == pytest.approx(expected.risk)
        assert other.hinge_risk == pytest.approx(expected.hinge_risk, abs=5e-3)
    scan_only = report(X, {"scan": Z["scan"]}, c=0.06)
    assert scan_only.risk == pytest.approx(task.bayes_risk({**c, "blood": 9}), abs=0.005)
    with pytest.raises(ValueError, match="costly columns are not the task's Z"):
        report(table, costly_features={"scan": [1], "blood": [2]})
    with pytest.raises(ValueError, match="Use the task's names"):
        report(X, Z["scan"], c=0.06)
    with pytest.raises(TypeError, match="needs a route method"):
        task.risk(plain(), c)


def test_hinge_c_reaches_the_bayes_risk_on_the_witness():
    model = fit_on_support(TwoStageClassifier(0.05, router="surrogate", **FLEXIBLE), WITNESS)
    assert WITNESS.risk(model, 0.05) == pytest.approx(0.325, abs=1e-12)


def test_cross_entropy_misses_it_whatever_it_charges():
    routes = set()
    for charge in [0, 0.005, 0.015, 0.02, 0.025, 0.05, 0.1, 0.15, 0.164, 0.18, 0.3, 1, 10]:
        model = fit_on_support(CrossEntropyTwoStage(0.05, charge=charge, **FLEXIBLE), WITNESS)
        assert WITNESS.risk(model, 0.05) >= 0.325 + 0.025 - 1e-12
        routes.add(tuple(model.defer([[0], [1]])))
        if abs(charge - 0.0201) > 0.005 and abs(charge - 0.1639) > 0.01:  # Z's information, in nats
            assert list(model.defer([[0], [1]])) == [charge < 0.1639, charge < 0.0201]
    assert routes == {(True, True), (True, False), (False, False)}


@pytest.mark.parametrize("router", ["surrogate", "gain"])
@pytest.mark.parametrize(
    ("options", "c", "costs"),
    [
        (None, 0.3, COSTS),
        (["blood", "scan"], {"blood": 0.04, "scan": 0.08}, 1 - np.eye(3)),
        (["blood", "scan"], {"blood": 0.1, "scan": 0.2}, COSTS),
    ],
    ids=["matrix", "options", "both"],
)
def test_fits_reach_the_oracle_in_any_unit_of_cost(options, c, costs, router):
    task, models = random_task(0, options), []
    for unit in (1, 1000):
        price = unit * c if options is None else {name: unit * c[name] for name in c}
        model = TwoStageClassifier(price, cost_matrix=unit * costs, router=router, random_state=0)
        if router == "surrogate":
            models.append(fit_on_support(model.set_params(**FLEXIBLE), task))
        else:  # Cross-fitting needs every cell in every fold.
            X, Z, y, mass = task.support()
            rows = np.tile(np.arange(len(y)), 2)
            halves = np.split(np.arange(len(rows)), 2)
            Z = Z[rows] if options is None else {name: Z[name][rows] for name in Z}
            tree = DecisionTreeClassifier()
            model.set_params(cv=[halves, halves[::-1]], first_stage=tree, second_stage=tree)
            models.append(model.fit(X[rows], Z, y[rows], sample_weight=1e5 * mass[rows]))
    assert task.evaluate(models[0], c, cost_matrix=costs).excess <= 0.005 * costs.max()
    X, Z, _, _ = task.support()
    assert np.array_equal(*(model.route(X) for model in models))
    assert np.array_equal(*(model.predict(X, Z) for model in models))


def test_the_defaults_reach_the_oracle_from_a_sample():
    task, c = random_task(0, ["blood", "scan"]), {"blood": 100, "scan": 200}
    model = TwoStageClassifier(c, cost_matrix=1000 * COSTS, random_state=0)
    model.fit(*task.sample(8000, random_state=0))
    assert task.evaluate(model, c, cost_matrix=1000 * COSTS).excess <= 0.005 * 6000
