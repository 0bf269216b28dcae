"""A model of every kind that the first release can store, and the answers that it gives.

That release runs ``store`` in a process of its own, so this file uses only its public names.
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
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import sklearn_twostage as ts
from sklearn_twostage import baselines, divergence, neural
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


def cases():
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
    return found


def loss_modules():
    hinges = [neural.HingeCLoss(0.1, cost_matrix=matrix) for matrix in (None, MATRIX / 3)]
    return [*hinges, neural.CrossEntropyCLoss(0.1)]


METHODS = """decision_function defer defer_proba expected_gain get_feature_names_out hinge_scores
predict predict_proba ranking_table route route_proba score stage_proba transform""".split()  # noqa: SIM905


def call(method, data):
    accepted = inspect.signature(method).parameters
    return method(**{key: data[key] for key in data if key in accepted})


def answers(model, data):
    """Return what each public method of a fitted model answers."""
    found = {name: call(getattr(model, name), data) for name in METHODS if hasattr(model, name)}
    if hasattr(model, "stage_proba"):
        for option in range(1, len(model.options_) + 1):
            found[f"stage {option}"] = model.stage_proba(data["X"], data.get("Z"), option=option)
    if hasattr(model, "with_cost"):
        found["with_cost"] = model.with_cost(0.15).route_proba(data["X"])
    if hasattr(model, "binning_table"):
        found["binning_table"] = model.binning_table(0)
    return found


def attributes(model):
    """Return the public fitted attributes, and in place of an estimator among them its own."""
    if isinstance(model, Pipeline):
        return attributes(model[-1])
    names = [name for name in dir(model) if name[-1] == "_" != name[0] and hasattr(model, name)]
    found = {name: getattr(model, name) for name in names if name != "scorer_"}
    return {
        name: attributes(value) if isinstance(value, BaseEstimator) else value
        for name, value in found.items()
    }


def store(folder):
    """Fit every case, and write the models and what is expected of them to a folder."""
    folder, expected = Path(folder), {}
    for name, (model, data) in cases().items():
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
