"""Measure how fit time, memory and latency scale, as ratios within one run, on one thread.

    python benchmarks/scale.py [sparse linear default latency import]

Memory is the peak that ``tracemalloc`` sees in a second fit, since tracing slows the first. The
sparse case reports the whole process's peak resident size, and so runs first.
"""

import argparse
import resource
import subprocess
import sys
import time
import timeit
import tracemalloc

import numpy as np
from _cascade import Cascade
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sklearn_twostage import TwoStageClassifier

COST, COSTLY = 0.05, slice(25, None)


def dense_table(n_rows):
    """Return the first rows of one table, so that every size poses the same problem."""
    table, y = make_classification(1_000_000, 50, n_informative=20, random_state=0)
    return table[:n_rows].copy(), y[:n_rows]


def model(**params):
    return TwoStageClassifier(COST, costly_features=COSTLY, random_state=0, **params)


def logistic():
    return make_pipeline(StandardScaler(), LogisticRegression())


def seconds(function, repeat=1):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=repeat))


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(sizes, repeat, **params):
    """Print the time and memory of a fit at two sizes. Return the larger table and its time."""
    costs = []
    for n_rows in sizes:
        table, y = dense_table(n_rows)

        def fit(table=table, y=y):
            model(**params).fit(table, y)

        spent, peak = seconds(fit, repeat), peak_bytes(fit)
        costs.append((spent, peak))
        print(
            f"{n_rows:>9,} rows: {spent:.2f} s, {peak / 1e6:.0f} MB, "
            f"{peak / table.nbytes:.2f} times the input"
        )
    print("growth: time {:.1f}, memory {:.1f}".format(*np.divide(costs[1], costs[0])))
    return table, y, spent


def linear():
    table, y, ours = growth([100_000, 1_000_000], 3, kernel="linear")
    theirs = seconds(lambda: Cascade(logistic(), logistic()).fit(table[:, :25], table, y), 3)
    print(f"logistic cascade: {theirs:.2f} s; we take {ours / theirs:.2f} times as long")


def default():
    growth([20_000, 200_000], 1)


def documents(n_rows=200_000, n_words=100_000, length=40):
    rng = np.random.default_rng(0)
    words = (n_words ** rng.random(n_rows * length)).astype(int)  # Zipf's law
    words = rng.permutation(n_words)[words]
    starts = np.arange(0, len(words) + 1, length)
    table = sparse.csr_matrix((np.ones(len(words)), words, starts), shape=(n_rows, n_words))
    table.sum_duplicates()
    signal = table @ rng.normal(size=n_words)
    y = signal > np.median(signal)
    fitted = model(solver="subgradient").set_params(costly_features=slice(n_words // 2, None))
    spent = seconds(lambda: fitted.fit(table, y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{n_rows:,} x {n_words:,}: {spent:.0f} s, {peak / 1e6:.0f} MB in the whole process")


def latency():
    table, y = dense_table(5000)
    ours, theirs = model(kernel="linear").fit(table, y), logistic().fit(table, y)
    deferred = ours.defer(table)
    for name, rows in [("kept", table[~deferred]), ("deferred", table[deferred])]:
        our_time, their_time = (
            seconds(lambda m=m, rows=rows: [m.predict(row[None]) for row in rows[:500]], 9) / 500
            for m in (ours, theirs)
        )
        print(
            f"a {name} row: {our_time * 1e6:.0f} us, against {their_time * 1e6:.0f} us; "
            f"ratio {our_time / their_time:.2f}"
        )


def imports():
    def once(name):
        code = (
            f"import time; t = time.perf_counter(); import {name}; print(time.perf_counter() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code]))

    names = ("sklearn_twostage", "sklearn.ensemble")
    ours, theirs = np.min([list(map(once, names)) for _ in range(10)], axis=0)
    print(f"{ours:.2f} s, against {theirs:.2f} s for sklearn.ensemble; ratio {ours / theirs:.2f}")


CASES = {
    "sparse": documents,
    "linear": linear,
    "default": default,
    "latency": latency,
    "import": imports,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="case", help=f"of {', '.join(CASES)}")
    chosen = parser.parse_args().cases or list(CASES)
    if unknown := set(chosen) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    for name, case in CASES.items():
        if name in chosen:
            print(f"== {name}", flush=True)
            with threadpool_limits(1):
                case()
