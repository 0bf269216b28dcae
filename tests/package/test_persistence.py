"""Stored models load in another process, and in later releases."""

import pickle
import subprocess
import sys

import joblib
import pytest
from numpy.testing import assert_allclose
from public_objects import HAS_TORCH, public_estimators
from stored_models import PINNED, fit_models, stored_names

from sklearn_twostage import _state

LOADER = """
import pickle, sys
import joblib

with open("models.pickle", "rb") as file:
    loaded = pickle.load(file) + joblib.load("models.joblib", mmap_mode="r")
joblib.dump([getattr(model, method)(table) for model, method, table in loaded], "answers.joblib")
assert "cvxpy" not in sys.modules
"""


@pytest.fixture(scope="module")
def fitted():
    return fit_models()


def test_every_public_estimator_is_among_the_stored_models(fitted):
    assert {type(model) for model, _ in fitted} == set(public_estimators().values())


def test_models_answer_alike_in_another_process_which_imports_no_cvxpy(fitted, tmp_path):
    calls = [
        (model, method, table)
        for model, table in fitted
        for method in ("predict_proba", "defer_proba", "transform")
        if hasattr(model, method)
    ]
    (tmp_path / "models.pickle").write_bytes(pickle.dumps(calls))
    joblib.dump(calls, tmp_path / "models.joblib")
    subprocess.run([sys.executable, "-W", "error", "-c", LOADER], cwd=tmp_path, check=True)
    expected = [getattr(model, method)(table) for model, method, table in calls]
    for found, answer in zip(joblib.load(tmp_path / "answers.joblib"), expected * 2, strict=True):
        assert_allclose(found, answer, atol=1e-6)


def test_a_newer_format_is_refused(fitted, tmp_path, monkeypatch):
    for model in {type(model): model for model, _ in fitted}.values():
        with monkeypatch.context() as later_release:
            later_release.setattr(_state, "FORMAT_VERSION", 2)
            stored = pickle.dumps(model)
            joblib.dump(model, tmp_path / "model")
        message = f"{type(model).__name__} was stored in format 2.*Upgrade"
        with pytest.raises(ValueError, match=message):
            pickle.loads(stored)
        with pytest.raises(ValueError, match=message):
            joblib.load(tmp_path / "model")


def test_a_newer_format_is_refused_before_its_unknown_classes_are_looked_up(fitted, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(_state, "FORMAT_VERSION", 2)
        stored = pickle.dumps(fitted[0][0])
    assert b"sklearn_twostage._input" in stored
    with pytest.raises(ValueError, match="format 2"):
        pickle.loads(stored.replace(b"sklearn_twostage._input", b"sklearn_twostage._later"))


def test_pickles_hold_the_names_of_format_1(fitted):
    """If this fails, read the docstring of stored_models.py."""
    assert _state.FORMAT_VERSION == 1
    pinned = [name for name in PINNED.read_text().split() if HAS_TORCH or ".neural." not in name]
    assert stored_names([model for model, _ in fitted]) == pinned
