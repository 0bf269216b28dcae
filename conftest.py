"""Settings for the tests and the doctests alike."""

import gc
import os
from importlib.util import find_spec

# The tests run in one process a core, where further threads would only fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

collect_ignore = [] if find_spec("torch") else ["sklearn_twostage/neural", "doc/guide/neural.rst"]


def pytest_collection_finish():
    # The imported libraries live to the end, and the collector would search them again and again.
    gc.freeze()
