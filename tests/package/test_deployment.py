"""The manual's recipes for storing a model. Those for Dask and DuckDB run as its doctests."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import sklearn_twostage as package
from sklearn_twostage import MultiStageClassifier, TwoStageClassifier

PAGE = Path(__file__).parents[2] / "doc" / "guide" / "deployment.rst"
RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=120)
TABLE = pd.DataFrame(
    {
        "age": RNG.normal(Y),
        "blood": RNG.normal(3 * Y),
        "note": pd.Categorical(RNG.choice(["u", "v"], 120)),
    }
)
SHARED = {"costly_features": {"lab": ["blood", "note"]}, "random_state": 0}
LINEAR = TwoStageClassifier(kernel="linear", **SHARED)


@pytest.mark.parametrize(
    "model",
    [
        package.MultiStageRegressor(**SHARED),
        package.MultiStageScorecard(**SHARED),
        package.ModelRouter(0.01, **SHARED),
        package.BudgetedDeferral(LINEAR, 0.3, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_skops_has_to_trust_only_public_classes(model):
    skops = pytest.importorskip("skops.io")
    y = pd.DataFrame({"lab": Y, "rule": 1 - Y}) if isinstance(model, package.ModelRouter) else Y
    data = skops.dumps(model := clone(model).fit(TABLE, y))
    public = [f"sklearn_twostage.{name}" for name in package.__all__]
    assert set(skops.get_untrusted_types(data=data)) <= set(public)
    assert_array_equal(skops.loads(data, trusted=public).predict(TABLE), model.predict(TABLE))


@pytest.mark.filterwarnings("ignore:::mlflow")
def test_the_recipe_for_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("mlflow")
    past = TABLE[["age", "blood"]]
    model = MultiStageClassifier(costly_features=["blood"], random_state=0).fit(past, Y)
    names = {"model": model, "past": past, "columns": list(past), "folder": tmp_path}
    (recipe,) = re.findall(r"code-block:: python\n((?:\n|    .*\n)+)", PAGE.read_text("utf-8"))
    exec(textwrap.dedent(recipe), names)
    assert_array_equal(names["predicted"], model.predict(past))
    done = names["restored"].acquire(past[["age"]], lambda group, rows: past[group].iloc[rows])
    assert done.bought.any()
    assert_array_equal(done.probabilities, model.predict_proba(past))
