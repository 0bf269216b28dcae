"""A fitted model of every kind, and the names that their pickles hold.

Run this file to write those names to ``format_1.txt``::

    python tests/package/stored_models.py

That is right when names were only added. A name that a release has stored must go on loading:
to rename it, raise ``FORMAT_VERSION`` and migrate the old state.
"""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from public_objects import HAS_TORCH
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import sklearn_twostage as ts
from sklearn_twostage import baselines, neural

PINNED = Path(__file__).with_name("format_1.txt")


def fit_models():
    """Return pairs of a fitted model and a table for it. They vary what gets stored."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(120, 3))
    y = (numbers[:, 0] + numbers[:, 2] > 0).astype(int)
    frame = pd.DataFrame(numbers, columns=["a", "b", "z"]).assign(
        kind=rng.choice(["u", "v"], 120), day=pd.date_range("2020-01-01", periods=120)
    )
    wide = sparse.hstack([numbers, sparse.eye(120)], format="csr")
    shared = {"costly_features": [2], "random_state": 0}
    paper = {"kernel": "linear", "router": "surrogate", "alpha": 0.02, "max_rounds": 1, **shared}
    stages = {"first_stage": LogisticRegression(), "second_stage": StandardScaler()}
    lone_row = np.arange(120) == 0
    pairs = [
        (ts.TwoStageClassifier(cv=2, **shared), frame),
        (ts.TwoStageClassifier(**paper | {"kernel": "rbf", "n_components": 10}), numbers),
        (ts.TwoStageClassifier(**paper, solver="cvxpy"), numbers),
        (ts.TwoStageClassifier(**paper, solver="subgradient", tol=0.05), wide),
        (ts.TwoStageClassifier(**paper, **stages), numbers),
        (
            ts.TwoStageClassifier(
                **paper, second_stage=LogisticRegression(), on_missing="first_stage"
            ),
            np.where(~lone_row[:, None] & [False, False, True], np.nan, numbers),
        ),
        (ts.TwoStageClassifierCV([0.05], price=0.05, cv=2, **paper), numbers),
        (ts.BudgetedDeferral(ts.TwoStageClassifier(**paper), 0.2), numbers),
        (baselines.ConfidenceCascade(**shared), numbers),
        (baselines.ConfidenceCascade(rule="soft", **shared), numbers),
        (baselines.CrossEntropyTwoStage(n_components=10, **shared), numbers),
        (baselines.LearningToDefer(n_components=10, **shared), numbers),
        (ts.OptimalQuantizer(3), frame),
        (ts.QuantizedClassifier(), numbers),
        (ts.SurrogateDivergence(ts.OptimalQuantizer(3)), numbers),
    ]
    if HAS_TORCH:
        pairs.append((neural.TwoStageMLPClassifier(**shared), numbers))
    return [(model.fit(table, y), table) for model, table in pairs]


def stored_names(models):
    """Return a line for each of our classes and functions in a pickle, and each attribute."""
    names = set()

    class Recorder(pickle.Pickler):
        def reducer_override(self, part):
            named = part if hasattr(part, "__qualname__") else type(part)
            if (getattr(named, "__module__", None) or "").startswith("sklearn_twostage"):
                path = f"{named.__module__}:{named.__qualname__}"
                names.add(path)
                if named is not part:
                    state = part.__reduce_ex__(pickle.HIGHEST_PROTOCOL)[2:3]
                    own = set(*filter(None, state)) - inherited_attributes(part)
                    names.update(f"{path}.{key}" for key in own)
            return NotImplemented

    Recorder(io.BytesIO()).dump(models)
    return sorted(names)


def inherited_attributes(part):
    """Return the attributes that PyTorch gives every module, which vary with its version."""
    base = next((cls for cls in type(part).__mro__ if cls.__name__ == "Module"), None)
    return set(vars(base())) if base else set()


if __name__ == "__main__":
    if not HAS_TORCH:
        raise SystemExit("Install PyTorch first, or the neural names would be lost.")
    PINNED.write_text("\n".join(stored_names([model for model, _ in fit_models()])) + "\n")
