"""Settings for the tests and the doctests alike."""

import doctest
import gc
import os
import random
import re
import secrets
from importlib.util import find_spec

import pytest

# The tests run in one process a core, where further threads would only fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

collect_ignore = [] if find_spec("torch") else ["sklearn_twostage/neural", "doc/guide/neural.rst"]

#: For an example whose figures differ between platforms. It runs, and its words must match.
VARIES = doctest.register_optionflag("VARIES")
_check_output = doctest.OutputChecker.check_output


def _check_words(checker, want, got, flags):
    if flags & VARIES:
        want, got = (re.sub(r"[-+]?\d[\d,.]*", "0", text) for text in (want, got))
    return _check_output(checker, want, got, flags)


doctest.OutputChecker.check_output = _check_words

# Serving draws fresh bits for a batch of a few rows, whatever its random_state. So does NumPy for a
# generator without a seed. Both import this function later.
_FRESH = random.Random()
secrets.randbits = _FRESH.getrandbits


def _seed():
    """Fix what an estimator without a random_state draws, so that no test fails by chance."""
    import numpy as np  # not before OMP_NUM_THREADS is set

    np.random.seed(0)  # noqa: NPY002
    _FRESH.seed(0)


def pytest_collectstart():
    _seed()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    _seed()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the imported libraries, which live to the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
