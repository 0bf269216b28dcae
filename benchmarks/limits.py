"""Run each size limit of the manual at that size, and one step past it, in 8 GB.

    python benchmarks/limits.py [case ...] [--share 0.1]

Every case runs on one thread, in a process whose address space is capped. The table past the limit
lacks Z in half of its rows, so that the refusal must come before a log is analysed. ``--share``
shrinks the sizes for a quick look. Needs Linux.
"""

import argparse
import resource
import time
import warnings
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from threadpoolctl import threadpool_limits

from sklearn_twostage import (
    ModelRouter,
    MultiStageClassifier,
    OptimalQuantizer,
    QuantizedClassifier,
    TwoStageClassifier,
)
from sklearn_twostage.solvers import solve_hinge

CAP = 8 * 10**9


def clusters(n_rows, n_classes, n_columns):
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_rows, n_columns))
    X += rng.normal(size=(n_classes, n_columns))[y]
    return X, y


def fit_of(model, X, y, is_log):
    """Return the call that fits a model whose second half of the columns is costly."""
    costly = slice(X.shape[1] // 2, None)
    if is_log:
        X[X[:, 0] > np.median(X[:, 0]), costly] = np.nan
    return partial(model.set_params(costly_features=costly, random_state=0).fit, X, y)


def words(n_rows, n_columns, n_classes):
    """Sparse rows that use every column."""
    starts = np.linspace(0, n_columns, n_rows + 1).astype(int)
    columns = np.random.default_rng(0).permutation(n_columns)
    X = sparse.csr_matrix((np.ones(n_columns), columns, starts))
    return X, np.arange(n_rows) % n_classes


# Each case takes the size, and whether that is past the limit. It returns the call to measure.


def classes(size, past):
    return fit_of(TwoStageClassifier(), *clusters(5 * size, size, 20), past)


def terms_wide(size, past):
    model = MultiStageClassifier(stage=GaussianNB())
    return fit_of(model, *clusters(size // 1000 + past, 1000, 2), past)


def terms_default(size, past):
    return fit_of(TwoStageClassifier(), *clusters(size // 100 + past, 100, 10), past)


def terms_long(size, past):
    return fit_of(TwoStageClassifier(kernel="linear"), *clusters(size // 2 + past, 2, 2), past)


def groups(size, past):
    return fit_of(MultiStageClassifier(), *clusters(1000, 2, 2 * size), past)


def models(size, past):
    rng, names = np.random.default_rng(0), [f"model {k}" for k in range(size)]
    scores = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, size)) + np.linspace(0, 2, size)
    X = pd.DataFrame(scores + rng.normal(size=scores.shape), columns=names)
    losses = pd.DataFrame(1.0 * (scores < 0), columns=names)
    if past:
        X.iloc[::2, 1:] = losses.iloc[::2, 1:] = np.nan
    prices = dict(zip(names, np.geomspace(0.001, 0.1, size), strict=True))
    router = ModelRouter(prices, costly_features={name: [name] for name in names}, random_state=0)
    return partial(router.fit, X, losses)


# A kernel of few columns has a low rank, and its features would be fewer than the limit allows.


def components(size, past):
    model = TwoStageClassifier(kernel="rbf", n_components=size, alpha=0.01, max_rounds=0)
    return fit_of(model, *clusters(size, 2, 20), past)


def kernel_rows(size, past):
    return fit_of(TwoStageClassifier(kernel="rbf"), *clusters(size, 2, 20), past)


# A solver's memory peaks in its first step, and so these three take no more.


def coefficients(size, past):
    X, y = words(1000, size // 10 - 1 + past, 10)  # the intercept is a column too
    model = TwoStageClassifier(costly_features=slice(10, None), alpha=1.0, max_rounds=0)
    return partial(model.set_params(max_iter=1, random_state=0).fit, X, y)


def newton(size, past):
    width = int(np.sqrt(size)) + past
    return partial(solve_hinge, *words(1000, width, 2), alpha=0.1, max_iter=1)


def cvxpy(size, past):
    X, y = clusters(size // 500 + past, 10, 50)
    return partial(solve_hinge, X, y, alpha=0.1, solver="cvxpy", max_iter=1)


def grid(size, past):
    return partial(OptimalQuantizer(grid_size=size).fit, *clusters(3 * size, 2, 1))


def monotonic(size, past):
    quantizer = OptimalQuantizer(16, grid_size=int(np.sqrt(size / 16)) + past, monotonic="auto")
    return partial(quantizer.fit, *clusters(20_000, 2, 1))


def cells(size, past):
    model = QuantizedClassifier(32, max_cells=size, n_restarts=0)
    return partial(model.fit, *clusters(1000, 2, 4))


LIMITS = {
    classes: 1000,
    terms_wide: 25_000_000,
    terms_default: 25_000_000,
    terms_long: 25_000_000,
    groups: 500,
    models: 200,
    components: 5000,
    kernel_rows: 5 * 2**30 // (16 * 300) - 2 * 300,
    coefficients: 25_000_000,
    newton: 100_000_000,
    cvxpy: 10_000_000,
    grid: 16_384,
    monotonic: 2**28,
    cells: 65_536,
}
CASES = {case.__name__: case for case in LIMITS}


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def refusal(case):
    call, start = case(LIMITS[case] + 1, True), time.process_time()
    try:
        call()
    except ValueError as error:
        return f"refused in {time.process_time() - start:.2f} s: {str(error)[:60]}"
    raise AssertionError(f"{case.__name__} was not refused.")


def measure(case, share):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    threadpool_limits(1)
    warnings.simplefilter("ignore", ConvergenceWarning)
    if size := int(share * LIMITS[case]):
        spent = seconds(case(size, False))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(f"{case.__name__}, {size:,}: {spent:.1f} s, peak {peak / 1e9:.2f} GB", flush=True)
    print(f"{case.__name__}, past the limit: {refusal(case)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--share", type=float, default=1.0, help="0 runs only the refusals")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    failed = []
    for name in args.cases or CASES:
        process = get_context("fork").Process(target=measure, args=(CASES[name], args.share))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
