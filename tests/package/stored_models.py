"""A model of every kind that each release can store, and the answers that it gives.

A release runs ``store`` in a process of its own, so this file uses only its public names.
"""

import inspect
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
from public_objects import HAS_TORCH, public_estimators
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import sklearn_twostage as ts
from sklearn_twostage import baselines, divergence, inspection, neural
from sklearn_twostage.metrics import make_risk_scorer

N = 150
rng = np.random.default_rng(0)
NUMBERS = rng.normal(size=(N, 4))
SIGNAL = NUMBERS[:, 0] + np.sin(2 * NUMBERS[:, 1]) + NUMBERS[:, 2] + NUMBERS[:, 3] / 2
TWO = (rng.normal(SIGNAL, 0.2) > 0).astype(int)
THREE = np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-0.7, 0.7])]
PLAIN = pd.DataFrame(NUMBERS, columns=["a", "b", "z", "w"])
FRAME = PLAIN.assign(
    b=PLAIN["b"].mask(np.arange(N) % 11 == 0),
    word=rng.choice(["u", "v"], N),
    level=pd.Categorical(rng.choice(["p", "q", "r"], N)),
    flag=rng.random(N) < 0.5,
    day=pd.date_range("2020-01-01", periods=N),
)
POLARS = pl.DataFrame(
    {name: FRAME[name].tolist() for name in ("a", "b", "z", "w", "word", "level", "flag")}
).with_columns(pl.col("level").cast(pl.Categorical), day=FRAME["day"].to_numpy())
WIDE = sparse.hstack([NUMBERS, sparse.eye(N)], format="csr")
# Z helps only in a box, whose edges a router's ridge can't follow. Elsewhere y is noise.
LONG = rng.uniform(-1, 1, (800, 4))
IN_BOX = 1 * (np.where((LONG[:, :2] > -0.3).all(axis=1), LONG[:, 2], rng.normal(size=800)) > 0)
MATRIX = pd.DataFrame([[0, 1, 4], [2, 0, 1], [3, 1, 0]], *[["low", "mid", "high"]] * 2)


def unbought(rows):
    return np.where(rows[:, None] & [False, False, True, True], np.nan, NUMBERS)


def row_cost(cheap):
    return np.where(np.asarray(cheap)[:, 0] > 0, 0.02, 0.1)


def laplace(a, b):
    return np.exp(-np.abs(a - b).sum())


def logistic_loss(margin):
    return np.logaddexp(0, -margin)


def case(model, X=NUMBERS, y=TWO, **Z):
    return model, {"X": X, "y": y, **Z}


def cases(version):
    """Return, by name, a model that is not fitted yet and the arguments of its ``fit``."""
    shared = {"costly_features": [2, 3], "random_state": 0}
    options = {"c": {"z": 0.03, "w": 0.01}, "costly_features": {"z": [2], "w": [3]}}
    linear = {**shared, "kernel": "linear", "alpha": 0.02, "max_rounds": 1, "cv": 2}
    paper = {**linear, "router": "surrogate"}
    small = {**shared, "n_components": 10}
    stages = {"first_stage": LogisticRegression(), "second_stage": LogisticRegression(), "cv": 2}
    frozen = {
        "first_stage": FrozenEstimator(LogisticRegression().fit(NUMBERS[:, :2], TWO)),
        "second_stage": FrozenEstimator(LogisticRegression().fit(NUMBERS, TWO)),
    }
    tree = DecisionTreeClassifier(max_depth=3)
    trees = {"first_stage": tree, "second_stage": DecisionTreeClassifier(max_depth=5), "cv": 2}
    apart = {"X": PLAIN[["a", "b"]], "Z": PLAIN[["z", "w"]]}

    def model(settings, **changes):
        return ts.TwoStageClassifier(**settings | changes)

    found = {
        "default": case(model(shared), FRAME),
        "default, options, cost matrix": case(
            model(shared | options, cost_matrix=MATRIX, cv=2), y=THREE
        ),
        "router with a forest": case(model(shared | trees), LONG, IN_BOX),
        "default, few rows": case(model(shared), NUMBERS[:30], TWO[:30]),
        "polars": case(model(linear, costly_features=["z", "w"]), POLARS, THREE),
        "separate Z": case(model(linear, costly_features=None), **apart),
        "dict of Z": case(
            model(linear | options, costly_features=None),
            NUMBERS[:, :2],
            Z={"z": NUMBERS[:, 2:3], "w": NUMBERS[:, 3:]},
        ),
        "callable c": case(model(linear, c=row_cost, price=0.05)),
        "rbf": case(model(linear | small, kernel="rbf", alpha="auto"), y=THREE),
        "polynomial": case(model(paper | small, kernel="poly", degree=2)),
        "callable kernel": case(model(paper, kernel=laplace, n_components=4)),
        "cvxpy": case(model(paper, solver="cvxpy")),
        "subgradient, sparse": case(model(paper, solver="subgradient", tol=0.05), WIDE),
        "sparse": case(model(linear), WIDE),
        "surrogate, options": case(model(paper | options, cost_matrix=MATRIX), y=THREE),
        "surrogate, blend": case(model(paper, kernel="auto", c=row_cost)),
        "classifiers": case(model(linear, first_stage=LinearSVC(), second_stage=tree), y=THREE),
        "transformer": case(
            model(paper, first_stage=LogisticRegression(), second_stage=StandardScaler())
        ),
        "frozen": case(model(shared | frozen)),
        "rows not bought": case(
            model(linear | stages, on_missing="first_stage"), unbought(np.arange(N) % 4 == 0)
        ),
        "one class bought": case(
            model(paper | stages, on_missing="first_stage"),
            unbought(np.arange(N) > 0),
        ),
        "CV": case(ts.TwoStageClassifierCV([0.02, 0.1], price=0.05, **linear)),
        "CV, surrogate": case(ts.TwoStageClassifierCV([0.05], price=0.05, **paper)),
        "budget": case(ts.BudgetedDeferral(model(linear), 0.2, cv=2, random_state=0)),
        "budget, pipeline": case(
            ts.BudgetedDeferral(
                make_pipeline(StandardScaler(), model(paper)), 0.3, confidence=0.9, random_state=0
            )
        ),
        "budget, frozen cascade": case(
            ts.BudgetedDeferral(
                FrozenEstimator(baselines.ConfidenceCascade(**shared | stages).fit(NUMBERS, TWO)),
                0.2,
                random_state=0,
            )
        ),
        "search": case(
            GridSearchCV(model(paper), {"c": [0.02, 0.1]}, scoring=make_risk_scorer(row_cost), cv=2)
        ),
        "cascade": case(baselines.ConfidenceCascade(cv=2, **shared), FRAME, THREE),
        "cascade, soft": case(baselines.ConfidenceCascade(rule="soft", **shared | stages)),
        "cross-entropy": case(baselines.CrossEntropyTwoStage(kernel="rbf", max_rounds=1, **small)),
        "learning to defer": case(baselines.LearningToDefer(cv=2, **small), y=THREE),
        "quantizer": case(ts.OptimalQuantizer(3), FRAME),
        "quantizer, one-hot": case(ts.OptimalQuantizer(3, encode="onehot"), y=THREE),
        "quantizer, Brier": case(ts.OptimalQuantizer(3, loss="least_squares"), POLARS, THREE),
        "quantizer, own loss": case(ts.OptimalQuantizer(3, loss=logistic_loss, grid_size=8)),
        "quantized": case(ts.QuantizedClassifier(n_restarts=1, random_state=0), y=THREE),
        "divergence": case(
            ts.SurrogateDivergence(ts.OptimalQuantizer(3), loss=divergence.get_loss("exponential"))
        ),
    }
    if HAS_TORCH:
        network = {**shared, "hidden_layer_sizes": (8,), "n_iter_no_change": 2}
        found["neural"] = case(neural.TwoStageMLPClassifier(**network), FRAME)
        found["neural, options"] = case(
            neural.TwoStageMLPClassifier(**network | options, loss="cross_entropy"), y=THREE
        )
    return found | (cases_of_format_2() if version > 1 else {})


def stakes(cheap):
    return np.multiply.outer(1 + np.abs(np.asarray(cheap, dtype=float)[:, 0]), [[0, 1], [3, 0]])


def quiz(n=400):
    """Return three models' answers and confidences, their losses, and the right answers."""
    rng = np.random.default_rng(1)
    right, ease = rng.integers(3, size=n), rng.normal(size=n)
    log, losses = pd.DataFrame({"length": ease + rng.normal(size=n)}), pd.DataFrame()
    for name, skill in ("small", 1.2), ("medium", 2), ("large", 4):
        scores = rng.normal(size=(n, 3)) + (skill + ease)[:, None] * np.eye(3)[right]
        log[f"{name} says"] = np.array(list("ABC"))[scores.argmax(axis=1)]
        log[f"{name} is sure"] = scores.max(axis=1) - np.logaddexp.reduce(scores, axis=1)
        losses[name] = 1.0 * (scores.argmax(axis=1) != right)
    return log, losses, np.array(list("ABC"))[right]


def cases_of_format_2():
    shared = {"costly_features": [2, 3], "random_state": 0, "cv": 2}
    quick = {**shared, "stage": LogisticRegression()}
    stages = {**shared, "first_stage": LogisticRegression(), "second_stage": LogisticRegression()}
    terms = {"shared_costs": {(2, 3): 0.01}, "requires": {3: [2]}, "max_spend": 0.05}
    calls = {"small": 0.01, "medium": 0.05, "large": 0.2}
    outputs = {name: [f"{name} says", f"{name} is sure"] for name in calls}
    fixed = {"costly_features": outputs, "random_state": 0, "cv": 2}
    log, losses, right = quiz()
    codes = np.c_[LONG[:, :3], np.arange(800) % 20]
    in_band = np.where((LONG[:, :1] > 0) & [False, False, True, True], np.nan, LONG)
    explored = np.where((TWO == 1) | (np.arange(N) % 2 == 0), 1, 0.5)
    money = [[0, 200], [900, 0]]

    def sequence(c=0.01, **changes):
        return ts.MultiStageClassifier(c, **quick | changes)

    def two(c=0.03, **changes):
        return ts.TwoStageClassifier(c, **stages | changes)

    def budget(model, amount, **settings):
        return ts.BudgetedDeferral(model, amount, unit="spend", cv=2, random_state=0, **settings)

    def recall(model, share=0.97, **settings):
        return ts.GuaranteedRecall(model, share, cv=2, random_state=0, **settings)

    return {
        "sequence": case(sequence(stage=None, costly_features=["z", "w"]), FRAME, THREE),
        "sequence, terms": case(sequence(price=0.02, **terms)),
        "sequence, stakes by row": case(sequence(cost_matrix=stakes)),
        "sequence, sparse": case(sequence(stage=None), sparse.hstack([WIDE, *[sparse.eye(N)] * 3])),
        "sequence, votes": case(ts.MultiStageClassifier(calls, **fixed), log, right),
        "sequence, empty results": case(
            sequence(stage=None, empty_means="result"), unbought(np.arange(N) % 4 == 0)
        ),
        "regressor": case(ts.TwoStageRegressor(0.05, **shared), y=np.exp(SIGNAL)),
        "regressor, codes": case(
            ts.TwoStageRegressor(0.05, **shared), codes, np.sin(codes[:, 3] ** 2) + codes[:, 2]
        ),
        "regressor, sequence": case(
            ts.MultiStageRegressor(0.05, loss="absolute_error", **shared), y=SIGNAL
        ),
        "regressor, own stage": case(
            ts.MultiStageRegressor(0.05, stage=Ridge(), **shared), y=SIGNAL
        ),
        "router": case(ts.ModelRouter(calls, **fixed), log, losses),
        "router, own stage": case(ts.ModelRouter(calls, stage=Ridge(), **fixed), log, losses),
        "router, budget": case(budget(ts.ModelRouter(calls, **fixed), 0.04), log, losses),
        "budget in money": case(budget(sequence(8, cost_matrix=money), 5)),
        "budget in money, by row": case(budget(two(row_cost), 0.01, confidence=0.8)),
        "budget in money, ties": case(
            budget(two(), 0.006), np.c_[NUMBERS[:, :2] > 0, NUMBERS[:, 2:]]
        ),
        "budget in money, cascade": case(
            budget(baselines.ConfidenceCascade(10, cost_matrix=money, **stages), 2)
        ),
        "budget in money, surrogate": case(budget(two(router="surrogate", max_rounds=1), 0.006)),
        "budget around recall": case(budget(recall(two()), 0.006)),
        "recall": case(recall(make_pipeline(StandardScaler(), two()))),
        "recall, promised": case(recall(two(), 0.8, confidence=0.8)),
        "recall, sequence": case(recall(sequence(0.05), 0.99), LONG, IN_BOX),
        "recall, stakes by row": case(
            recall(sequence(0.1, cost_matrix=stakes), 0.99), LONG, IN_BOX
        ),
        "recall around budget": case(recall(budget(two(), 0.006))),
        "log without overlap": case(two(on_missing="first_stage"), in_band, IN_BOX),
        "log of a sequence": case(sequence(on_missing="stop"), in_band, IN_BOX),
        "log with propensities": case(
            two(on_missing="first_stage"),
            unbought(explored * np.arange(N) % 1 > 0),
            propensity=explored,
        ),
        "option never bought": case(two(), unbought(np.ones(N, dtype=bool))),
    }


def loss_modules():
    hinges = [neural.HingeCLoss(0.1, cost_matrix=matrix) for matrix in (None, MATRIX / 3)]
    return [*hinges, neural.CrossEntropyCLoss(0.1)]


METHODS = """decision_function defer defer_proba expected_gain get_feature_names_out hinge_scores
predict predict_proba purchases ranking_table route route_proba score stage_proba
transform""".split()  # noqa: SIM905


def call(method, data):
    accepted = inspect.signature(method).parameters
    return method(**{key: data[key] for key in data if key in accepted})


def has_results(data):
    return not isinstance(data["X"], np.ndarray) or not np.isnan(data["X"][:, -1]).all()


def acquired(model, X):
    """Serve the rows from their cheap columns."""
    columns, cheap = (
        dict(zip(model.groups_, model.costly_features_.values(), strict=True)),
        X.copy(),
    )
    cheap[:, np.concatenate(list(columns.values()))] = np.nan
    done = model.acquire(cheap, lambda group, rows: X[rows][:, columns[group]])
    return [model.next_purchase(cheap), done.predictions, done.spend, done.bought, done.table]


def answers(model, data):
    """Return what each public method of a fitted model answers."""
    found = {name: call(getattr(model, name), data) for name in METHODS if hasattr(model, name)}
    if hasattr(model, "acquire") and isinstance(X := data["X"], np.ndarray) and "Z" not in data:
        found["acquire"] = None if np.isnan(X).any() else acquired(model, X)
    if hasattr(model, "stage_proba"):
        for option in range(1, len(model.options_) + 1) if has_results(data) else ():
            found[f"stage {option}"] = model.stage_proba(data["X"], data.get("Z"), option=option)
    if hasattr(model, "with_cost"):
        found["with_cost"] = model.with_cost(0.15).route_proba(data["X"])
    if hasattr(model, "binning_table"):
        found["binning_table"] = model.binning_table(0)
    return found


def raised(function, *args):
    try:
        function(*args)
    except (ValueError, RuntimeError) as error:
        return error


def acquisitions():
    """Return what ``acquire`` gives for each kind of table, and the error of one that stops."""

    def serve(model, table, costly):
        def buy(group, rows):
            return table[[group]].iloc[rows] if isinstance(table, pd.DataFrame) else costly[rows]

        cheap = table.drop(columns=costly) if isinstance(table, pd.DataFrame) else table
        return inspection.acquire(model, cheap, buy, explore=0.2, random_state=0)

    def second_test_fails(group, rows):
        orders.append(group)
        return PLAIN[group].iloc[rows] if len(orders) == 1 else 1 / 0

    orders, texts = [], list(FRAME["word"] * 2)
    needs_both = PLAIN["z"] + PLAIN["w"] > 0
    costly, two = ["z", "w", "flag", "level"], {"kernel": "linear", "alpha": 0.02, "cv": 2}
    mixed = ts.MultiStageClassifier(0.01, costly_features=costly, cv=2).fit(FRAME, TWO)
    steps = ts.MultiStageClassifier(0, costly_features=["z", "w"], stage=LogisticRegression())
    scaled = make_pipeline(StandardScaler().set_output(transform="pandas"), clone(steps))
    apart = ts.TwoStageClassifier(**two).fit(NUMBERS[:, :2], NUMBERS[:, 2:], TWO)
    polars = ts.TwoStageClassifier(costly_features=["z", "w"], **two).fit(POLARS, TWO)
    worded = make_pipeline(CountVectorizer(), ts.TwoStageClassifier(**two)).fit(texts, TWO)
    return [
        serve(mixed, FRAME, costly),
        serve(scaled.fit(PLAIN, TWO), PLAIN, ["z", "w"]),
        serve(apart, NUMBERS[:, :2], NUMBERS[:, 2:]),
        serve(polars, POLARS.drop("z", "w"), POLARS["z", "w"]),
        inspection.acquire(worded, texts, second_test_fails),
    ], raised(steps.fit(PLAIN, needs_both).acquire, PLAIN[["a", "b"]], second_test_fails)


def store_acquisitions():
    """Write some acquisitions and errors, and beside them what they hold as plain data."""
    done, error = acquisitions()
    missing = ts.MissingCostlyFeaturesError([2, 5], ["z", "w"])
    Path("acquisitions.pickle").write_bytes(pickle.dumps((done, error, missing)))
    names = "predictions", "spend", "bought", "propensity", "table"
    held = [{name: getattr(one, name) for name in names} for one in (*done, error.acquisition)]
    Path("held.pickle").write_bytes(pickle.dumps(held))


OPAQUE = ("policy_", "scorer_", "stages_")


def attributes(model):
    """Return the public fitted attributes, and in place of an estimator among them its own."""
    if isinstance(model, Pipeline):
        return attributes(model[-1])
    names = [name for name in dir(model) if name[-1] == "_" != name[0] and hasattr(model, name)]
    found = {name: getattr(model, name) for name in names if name not in OPAQUE}
    found = {name: value for name, value in found.items() if not callable(value)}
    return {
        name: attributes(value) if isinstance(value, BaseEstimator) else value
        for name, value in found.items()
    }


def store(folder, version):
    """Fit every case, and write the models and what is expected of them to a folder."""
    folder, expected = Path(folder), {}
    for name, (model, data) in cases(version).items():
        model.fit(**data)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        joblib.dump(model, folder / f"{name}.joblib")
        expected[name] = {
            "answers": answers(model, data),
            "attributes": attributes(model),
            "parameters": set(clone(model).get_params()),
        }
    if HAS_TORCH:
        (folder / "losses.pickle").write_bytes(pickle.dumps(loss_modules()))
    release = {"file": ts.__file__, "estimators": set(public_estimators()), "cases": expected}
    (folder / "release.pickle").write_bytes(pickle.dumps(release))


def store_again(source, folder):
    """Load an earlier release's models, and store them as this release does."""
    for name in cases(1):
        model = pickle.loads((Path(source) / f"{name}.pickle").read_bytes())
        (Path(folder) / f"{name}.again").write_bytes(pickle.dumps(model))
