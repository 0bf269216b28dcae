"""Settings for the tests and the doctests alike."""

import gc
import os
from importlib.util import find_spec

import pytest

# The tests run in one process a core, where further threads would only fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

collect_ignore = [] if find_spec("torch") else ["sklearn_twostage/neural", "doc/guide/neural.rst"]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the imported libraries, which live to the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
