"""Measure time, memory and size, as ratios within one run and on one thread.

    python benchmarks/scale.py [case ...] [--folder TABLES]

The first five cases compare this checkout with the first release, which is taken from the git
history. Every fit runs in a process of its own. Times are CPU seconds, except in the parallel
case. Memory is how far the fit raises the process's peak resident size.

The stored model is fitted on adult if a folder of tables holds it (see ``_tables.py``), and
otherwise on a simulated table of the same size.
"""

import argparse
import json
import os
import pickle
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
import timeit
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from _tables import load_tables, split
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ROOT, RELEASE = Path(__file__).resolve().parents[1], "11eeafe"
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


def adult(folder):
    if folder is None:
        return numbers(5000)
    table = next(table for table in load_tables(folder) if table.name == "adult")
    return *split(table, 0), table.costly


def seconds_a_row(model, X):
    rows = [X[k : k + 1] for k in range(min(X.shape[0], 100))]
    runs = timeit.repeat(
        lambda: list(map(model.predict, rows)), timer=time.process_time, number=1, repeat=3
    )
    return min(runs) / len(rows)


def measure(table, arguments, params):
    """Fit one model in this process, with whichever package is on the path."""
    from sklearn_twostage import TwoStageClassifier

    def peak():
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    X, X_test, y, y_test, costly = globals()[table](*arguments)
    model = TwoStageClassifier(COST, costly_features=costly, random_state=0, **params)
    before, cpu, wall = peak(), time.process_time(), time.perf_counter()
    model.fit(X, y)
    found = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
    found |= {"memory": peak() - before, "size": len(pickle.dumps(model))}
    found["risk"] = 1 - model.score(X_test, y_test)
    if table == "adult":
        found["row"] = seconds_a_row(model, X_test[model.defer(X_test)])
    return found


@cache
def release_folder():
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", RELEASE, "sklearn_twostage"], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder.name, filter="data")
    return folder


@cache
def run(table, *arguments, release=False, **params):
    """Return ``measure``'s figures from a new process."""
    path = release_folder().name if release else str(ROOT)
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    command = [sys.executable, __file__, "--measure", json.dumps([table, arguments, params])]
    output = subprocess.check_output(command, env={**os.environ, **threads, "PYTHONPATH": path})
    return json.loads(output.splitlines()[-1])


def against_release(work, table, *arguments, figure="cpu", **params):
    then, now = run(table, *arguments, release=True, **params), run(table, *arguments, **params)
    factor, unit = {"cpu": (1, "s"), "size": (1e-6, "MB"), "row": (1e3, "ms")}[figure]
    print(
        f"{work}: {now[figure] * factor:.2f} {unit} against {then[figure] * factor:.2f} {unit}, "
        f"{then[figure] / now[figure]:.1f} times less; risk {now['risk']:.4f} against "
        f"{then['risk']:.4f}, a ratio of {now['risk'] / then['risk']:.3f}"
    )


def alone(work, found):
    print(
        f"{work}: {found['cpu']:.1f} s, {found['memory'] / 1e6:.0f} MB of memory, "
        f"{found['size'] / 1e6:.1f} MB stored, risk {found['risk']:.4f}"
    )


def stored(folder):
    name = "adult" if folder else "a simulated table"
    against_release(f"The stored default on {name}, 5,000 rows", "adult", folder, figure="size")
    against_release("One deferred row of that model", "adult", folder, figure="row")


def million(**params):
    small, large = run("numbers", 100_000, **params), run("numbers", 1_000_000, **params)
    alone("A million rows by 50 columns", large)
    print(
        f"That is {large['cpu'] / small['cpu']:.1f} times the time for 100,000 rows, and "
        f"{large['memory'] / (8 * 50 * 1e6):.1f} times the input's memory on top of the input"
    )


def parallel():
    one, two = (run("numbers", 200_000, n_jobs=n_jobs)["wall"] for n_jobs in (1, 2))
    print(f"200,000 rows: {two:.1f} s with two jobs, {one / two:.2f} times faster than {one:.1f} s")


def paper():
    from sklearn_twostage import TwoStageClassifier
    from sklearn_twostage.oracles import SlantedSigmoidTask

    task = SlantedSigmoidTask(n_classes=5)
    model = TwoStageClassifier(COST, random_state=0).fit(*task.sample(10_000, random_state=0))
    excess = task.risk(model, COST, n_points=2**14) - task.bayes_risk(COST)
    print(f"The paper's task, 10,000 rows: excess risk {excess:.4f}")


def latency():
    from sklearn_twostage import TwoStageClassifier

    X, _, y, _, costly = numbers(5000)
    ours = TwoStageClassifier(COST, costly_features=costly, kernel="linear", random_state=0)
    theirs, deferred = (
        make_pipeline(StandardScaler(), LogisticRegression()),
        ours.fit(X, y).defer(X),
    )
    for name, rows in [("kept", X[~deferred]), ("deferred", X[deferred])]:
        our_time, their_time = (seconds_a_row(model, rows) for model in (ours, theirs.fit(X, y)))
        print(
            f"A {name} row of a linear model: {our_time * 1e6:.0f} us, against "
            f"{their_time * 1e6:.0f} us for a logistic pipeline"
        )


def imports():
    def once(name):
        code = (
            f"import time; t = time.perf_counter(); import {name}; print(time.perf_counter() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code]))

    names = ("sklearn_twostage", "sklearn.ensemble")
    ours, theirs = np.min([list(map(once, names)) for _ in range(5)], axis=0)
    print(f"Importing: {ours:.2f} s, against {theirs:.2f} s for sklearn.ensemble")


def main():
    linear = {"kernel": "linear"}
    cases = {
        "default": lambda: against_release(
            "Default, 100,000 rows by 50 columns", "numbers", 100_000
        ),
        "linear": lambda: against_release("Linear, the same table", "numbers", 100_000, **linear),
        "levels": lambda: against_release(
            "Linear, 2,000 rows, 20 columns of 100 levels", "levels", 2000, **linear
        ),
        "classes": lambda: against_release(
            "Default, 100 classes, 2,000 rows", "classes", 2000, 100
        ),
        "stored": lambda: stored(args.folder),
        "million": million,
        "thousand": lambda: alone("1,000 classes, 5,000 rows", run("classes", 5000, 1000)),
        "parallel": parallel,
        "paper": paper,
    }
    on_request = {
        "million-linear": lambda: million(**linear),
        "sparse": lambda: alone("200,000 rows of 100,000 words", run("documents", 200_000)),
        "latency": latency,
        "import": imports,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choices = f"by default {', '.join(cases)}; also {', '.join(on_request)}"
    parser.add_argument("cases", nargs="*", metavar="case", help=choices)
    parser.add_argument("--folder", help="a folder of tables that holds adult")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(*args.measure)))
    elif unknown := set(args.cases) - set(cases | on_request):
        parser.error(f"there is no case {min(unknown)!r}")
    else:
        for name in args.cases or cases:
            (cases | on_request)[name]()
            sys.stdout.flush()


if __name__ == "__main__":
    main()
