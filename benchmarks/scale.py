"""Measure the time, memory and stored size of fits on large tables.

    python benchmarks/scale.py [case ...]

Every fit runs on one thread, in a process of its own. Times are CPU seconds, except in the parallel
case. Memory is how far the fit raises the process's peak resident size.
"""

import argparse
import os
import pickle
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from scipy import sparse

from sklearn_twostage import TwoStageClassifier

COST, TEST_ROWS = 0.05, 20_000


# Each table is a function that returns X, X_test, y, y_test and the costly columns.


def _halves(X, y):
    return (
        X[:-TEST_ROWS],
        X[-TEST_ROWS:],
        y[:-TEST_ROWS],
        y[-TEST_ROWS:],
        slice(X.shape[1] // 2, None),
    )


def numbers(n_rows):
    """Two classes of two Gaussian clusters each, in 20 of 50 columns, with 1% of wrong labels."""
    rng = np.random.default_rng(0)
    centres, shapes = rng.choice([-1.0, 1.0], (4, 20)), rng.uniform(-1, 1, (4, 20, 20))
    informative = rng.permutation(50)[:20]
    cluster = rng.integers(4, size=n_rows + TEST_ROWS)
    X = rng.standard_normal((len(cluster), 50))
    for start in range(0, len(X), 10_000):  # in runs, so as not to raise the peak memory
        run, own = X[start : start + 10_000], cluster[start : start + 10_000]
        for k in range(4):
            cells = np.ix_(own == k, informative)
            run[cells] = run[cells] @ shapes[k] + centres[k]
    return _halves(X, (cluster + (rng.random(len(X)) < 0.01)) % 2)


def levels(n_rows):
    """Twenty columns of 100 levels, each level with an effect on the log-odds."""
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=(n_rows + TEST_ROWS, 20))
    odds = rng.normal(size=(20, 100))[np.arange(20), codes].sum(axis=1)
    X = pd.DataFrame(np.char.add("level ", codes.astype(str))).add_prefix("x")
    return _halves(X, odds + rng.logistic(size=len(X)) > 0)


def classes(n_rows, n_classes):
    """One Gaussian cluster for each class, in 20 columns."""
    rng = np.random.default_rng(0)
    y = np.arange(n_rows + TEST_ROWS) % n_classes
    return _halves(rng.normal(size=(n_classes, 20))[y] + rng.normal(0, 0.8, (len(y), 20)), y)


def documents(n_rows, n_words=100_000, length=40):
    """Sparse counts of words that follow Zipf's law."""
    rng = np.random.default_rng(0)
    words = (n_words ** rng.random((n_rows + TEST_ROWS) * length)).astype(int)
    parts = (
        np.ones(len(words)),
        rng.permutation(n_words)[words],
        np.arange(0, len(words) + 1, length),
    )
    X = sparse.csr_matrix(parts, shape=(n_rows + TEST_ROWS, n_words))
    X.sum_duplicates()
    signal = X @ rng.normal(size=n_words)
    return _halves(X, signal > np.median(signal))


LINEAR = {"kernel": "linear"}
CASES = {
    "default": (numbers, [100_000], {}),
    "million": (numbers, [1_000_000], {}),
    "linear": (numbers, [100_000], LINEAR),
    "million-linear": (numbers, [1_000_000], LINEAR),
    "levels": (levels, [2000], LINEAR),
    "classes": (classes, [2000, 100], {}),
    "sparse": (documents, [200_000], {}),
    "parallel": (numbers, [100_000], {"n_jobs": 2}),
}


def peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(name):
    table, arguments, params = CASES[name]
    X, X_test, y, y_test, costly = table(*arguments)
    model = TwoStageClassifier(COST, costly_features=costly, random_state=0, **params)
    clock = time.perf_counter if "n_jobs" in params else time.process_time
    before, start = peak_memory(), clock()
    model.fit(X, y)
    seconds, memory = clock() - start, peak_memory() - before
    stored, risk = len(pickle.dumps(model)), 1 - model.score(X_test, y_test)
    get_reusable_executor().shutdown()  # or joblib's idle workers would keep this process alive
    return (
        f"{name}: {seconds:.1f} s, {memory / 1e6:,.0f} MB of memory, "
        f"{stored / 1e6:.1f} MB stored, risk {risk:.4f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="case", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    for name in names:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(measure, name).result(), flush=True)


if __name__ == "__main__":
    main()
