"""Stored models load in another process, and in later releases."""

import io
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from public_objects import HAS_TORCH, ROOT, public_estimators, public_modules
from scipy import sparse
from sklearn.base import clone
from stored_models import NUMBERS, answers, attributes, call, case, cases, loss_modules

import sklearn_twostage as ts
from sklearn_twostage import _state, baselines, inspection, neural

RELEASES = {1: "11eeafe", 2: "f23d847"}
CASES = {version: cases(version) for version in RELEASES}

#: All that a pickle may name: what the public modules export, and the loader.
PUBLIC = {f"{m.__name__}.{name}" for m in public_modules() for name in m.__all__}
PUBLIC.add("sklearn_twostage._state._allocate")
SHARED = {"costly_features": [2, 3], "random_state": 0}
LINEAR = {"kernel": "linear", "alpha": 0.02, "max_rounds": 0, "cv": 2, **SHARED}
#: One quick fit of each of today's estimators. A new estimator adds its line here.
TODAY = [
    case(ts.TwoStageClassifier(cv=2, **SHARED)),
    case(ts.TwoStageClassifierCV([0.05], price=0.05, **LINEAR)),
    case(ts.BudgetedDeferral(ts.TwoStageClassifier(**LINEAR), 0.2, cv=2)),
    case(ts.GuaranteedRecall(ts.TwoStageClassifier(**LINEAR), 0.9, cv=2)),
    case(ts.GuaranteedLoss(ts.TwoStageClassifier(**LINEAR), 0.45, cv=2)),
    case(ts.MultiStageClassifier(cv=2, **SHARED)),
    case(ts.MultiStageScorecard(cv=2, **SHARED)),
    case(ts.ModelRouter(0.05, costly_features={0: [2]}, random_state=0), y=NUMBERS[:, 2:] > 0),
    case(ts.TwoStageRegressor(cv=2, **SHARED)),
    case(ts.MultiStageRegressor(cv=2, **SHARED)),
    case(baselines.ConfidenceCascade(cv=2, **SHARED)),
    case(baselines.CrossEntropyTwoStage(alpha=0.02, max_rounds=0, **SHARED)),
    case(baselines.LearningToDefer(alpha=0.02, cv=2, **SHARED)),
    case(ts.OptimalQuantizer(3)),
    case(ts.QuantizedClassifier(n_restarts=1, random_state=0)),
    case(ts.SurrogateDivergence(ts.OptimalQuantizer(3))),
]
if HAS_TORCH:
    TODAY.append(case(neural.TwoStageMLPClassifier(n_iter_no_change=2, **SHARED)))

LOADER = """
import pickle, sys
import joblib
from sklearn_twostage import neural, solvers

with open("models.pickle", "rb") as file:
    loaded = pickle.load(file) + joblib.load("models.joblib", mmap_mode="r")
joblib.dump([getattr(model, method)(table) for model, method, table in loaded], "answers.joblib")
solvers.solve_hinge([[-1], [1]], [0, 1], alpha=1)
assert not {"cvxpy", "torch"} & set(sys.modules)
"""


def assert_same(found, expected, where):
    """Compare nested answers. A dict or a frame may have gained entries since."""
    if isinstance(expected, dict | pd.DataFrame):
        for key in expected:
            assert key in found, f"{where} has lost {key}"
            assert_same(found[key], expected[key], f"{where}, {key}")
    elif isinstance(expected, list | tuple) or getattr(expected, "dtype", None) == np.dtype("O"):
        for part, expected_part in zip(found, expected, strict=True):
            assert_same(part, expected_part, where)
    elif sparse.issparse(expected):
        assert_same(found.toarray(), expected.toarray(), where)
    else:
        assert np.shape(found) == np.shape(expected), where
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(found, expected, rtol=1e-7, atol=1e-9, err_msg=where)
        else:
            assert_array_equal(found, expected, err_msg=where)


def run_release(folder, call):
    # The seed of conftest.py does not reach another process.
    script = f"import numpy, stored_models; numpy.random.seed(0); stored_models.{call}"
    subprocess.run(
        # The release may call what newer libraries have deprecated.
        [sys.executable, "-W", "ignore", "-c", script],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [folder, Path(__file__).parent]))},
        check=True,
    )


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Have each release, taken from git history, store its models in a folder."""
    folders = {}
    for version, commit in RELEASES.items():
        folders[version] = folder = tmp_path_factory.mktemp("release")
        archive = ["git", "archive", "-o", folder / "source.zip", commit, "sklearn_twostage"]
        if not shutil.which("git") or subprocess.run(archive, cwd=ROOT).returncode:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"Needs git and a clone whose history holds the release {commit}.")
        with ZipFile(folder / "source.zip") as source:
            source.extractall(folder)
        run_release(folder, f"store('.', {version})")
    run_release(folders[2], f"store_again({str(folders[1])!r}, '.')")
    return folders


@pytest.fixture(scope="module")
def releases(folders):
    found = {}
    for version, folder in folders.items():
        found[version] = pickle.loads((folder / "release.pickle").read_bytes())
        assert Path(found[version]["file"]).resolve().is_relative_to(folder.resolve())
    return found


def names_in(stored):
    """Return the names of this package that a pickle looks up."""

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    names = set()
    Recorder(io.BytesIO(stored)).load()
    return {name for name in names if name.startswith("sklearn_twostage")}


@pytest.mark.parametrize("version", RELEASES)
def test_a_release_stores_every_estimator_that_it_has(releases, version):
    stored = {type(model).__name__ for model, _ in CASES[version].values()}
    assert releases[version]["estimators"] <= stored


@pytest.mark.parametrize("name", CASES[1])
@pytest.mark.filterwarnings("ignore:.*lack costly features that the model would buy")
def test_a_model_that_went_through_both_releases_answers_alike(folders, releases, name):
    model = pickle.loads((folders[2] / f"{name}.again").read_bytes())
    assert_same(answers(model, CASES[1][name][1]), releases[1]["cases"][name]["answers"], "answers")


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in CASES for name in CASES[v]])
@pytest.mark.filterwarnings("ignore:.*lack costly features that the model would buy")
def test_a_model_of_a_release_loads_and_answers_alike(folders, releases, version, name):
    expected, (unfitted, data) = releases[version]["cases"][name], CASES[version][name]
    folder = folders[version]
    model = pickle.loads((folder / f"{name}.pickle").read_bytes())
    assert names_in(pickle.dumps(model)) <= PUBLIC
    assert type(model) is type(unfitted)
    assert_same(answers(model, data), expected["answers"], "answers")
    mapped = joblib.load(folder / f"{name}.joblib", mmap_mode="r")
    method = next(
        name for name in ("predict_proba", "transform", "predict") if hasattr(model, name)
    )
    for loaded in mapped, pickle.loads(pickle.dumps(model)):
        assert_same(call(getattr(loaded, method), data), expected["answers"][method], method)
        assert_same(attributes(loaded), expected["attributes"], "attributes")
    assert expected["parameters"] <= set(model.get_params()) == set(unfitted.get_params())
    assert repr(clone(model)) == repr(model) == repr(unfitted)


@pytest.mark.parametrize("version", RELEASES)
def test_a_loss_module_of_a_release_loads_and_answers_alike(folders, version):
    torch = pytest.importorskip("torch")
    scores = torch.tensor(NUMBERS[:, :3])
    batch = scores, -scores, torch.tensor(NUMBERS[:, 3]).sigmoid(), scores.argmax(dim=1)
    stored = pickle.loads((folders[version] / "losses.pickle").read_bytes())
    for loaded, new in zip(stored, loss_modules(), strict=True):
        assert loaded.to("meta")(*batch) == new(*batch)


def test_an_acquisition_of_a_release_keeps_all_that_was_paid_for(folders):
    run_release(folders[2], "store_acquisitions()")
    done, error, missing = pickle.loads((folders[2] / "acquisitions.pickle").read_bytes())
    assert isinstance(error, ts.AcquisitionError)
    assert error.acquisition.bought.any()
    assert (missing.rows.tolist(), missing.groups.tolist()) == ([2, 5], ["z", "w"])
    again = pickle.dumps([*done, error.acquisition])
    assert names_in(again) == set()
    expected = pickle.loads((folders[2] / "held.pickle").read_bytes())
    for found, held in zip(pickle.loads(again), expected, strict=True):
        table = held.pop("table")
        assert type(found.table) is type(table)
        assert_frame_equal(*(pd.DataFrame(_columns(own)) for own in (found.table, table)))
        assert_same(vars(found), held, "acquisition")


def _columns(table):
    return table.to_dict(as_series=False) if hasattr(table, "schema") else table


@pytest.fixture(scope="module")
def fitted():
    return [(clone(model).fit(**data), data["X"]) for model, data in TODAY]


def test_every_public_estimator_is_stored_today():
    models = set(public_estimators().values()) - {inspection.Monitor}  # which has its own test
    assert {type(model) for model, _ in TODAY} == models


def test_models_answer_alike_after_pickling(fitted):
    for model, table in fitted:
        loaded = pickle.loads(pickle.dumps(model))
        assert attributes(loaded).keys() == attributes(model).keys()
        method = "predict" if hasattr(model, "predict") else "transform"
        assert_same(getattr(loaded, method)(table), getattr(model, method)(table), repr(model))


def test_a_pickle_names_only_what_is_public_and_the_loader(fitted):
    for model, table in fitted:
        assert f"{type(model).__module__}.{type(model).__name__}" in names_in(pickle.dumps(model))
        assert names_in(pickle.dumps(model)) <= PUBLIC
        if hasattr(model, "start"):
            assert names_in(pickle.dumps(model.start(table, explore=0))) <= PUBLIC


def test_models_answer_alike_in_another_process_which_imports_no_cvxpy_or_torch(fitted, tmp_path):
    calls = [
        (model, method, table)
        for model, table in fitted
        for method in ("predict", "predict_proba", "defer_proba", "transform")
        # Importing PyTorch takes longer than all the rest.
        if hasattr(model, method) and ".neural" not in type(model).__module__
    ]
    (tmp_path / "models.pickle").write_bytes(pickle.dumps(calls))
    joblib.dump(calls, tmp_path / "models.joblib")
    subprocess.run([sys.executable, "-W", "error", "-c", LOADER], cwd=tmp_path, check=True)
    expected = [getattr(model, method)(table) for model, method, table in calls]
    for found, answer in zip(joblib.load(tmp_path / "answers.joblib"), expected * 2, strict=True):
        assert_same(found, answer, "answers")


def test_a_newer_format_is_refused_before_its_unknown_classes_are_looked_up(fitted, monkeypatch):
    newer = _state.FORMAT_VERSION + 1
    for model, _ in fitted:
        with monkeypatch.context() as later_release:
            later_release.setattr(_state, "FORMAT_VERSION", newer)
            later_release.setattr(model, "part_", UnknownPart(), raising=False)
            stored = pickle.dumps(model).replace(b"UnknownPart", b"MissingPart")
        message = f"{type(model).__name__} was stored in format {newer}.*Upgrade"
        with pytest.raises(ValueError, match=message):
            pickle.loads(stored)


class UnknownPart:
    """Stands for a class that only a later release has."""


def test_equal_sets_are_stored_alike():
    one, other = frozenset([0, 8]), frozenset([8, 0])
    assert list(one) != list(other)
    assert _state.packed({"known": one}) == _state.packed({"known": other})
