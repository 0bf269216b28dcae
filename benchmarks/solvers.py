"""Time `solve_hinge` against CVXPY and ReHLine at equal objective, and on large tables.

    OMP_NUM_THREADS=1 python benchmarks/solvers.py [cvxpy] [rehline] [rows] [sparse]

A rival gets the cheapest setting, found with hindsight, at which its objective is within 1e-3 of
the optimum. CVXPY is also timed at a tolerance of 1e-3. `solve_hinge` runs with its defaults, so it
also has to prove that it got there.
"""

import argparse
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from scipy import linalg, sparse
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

from sklearn_twostage.solvers import solve_hinge

TOL = 1e-3


def make_table(n_rows, n_classes):
    return make_classification(n_rows, 50, n_informative=10, n_classes=n_classes, random_state=0)


def objective(X, y, coef):
    n_classes = coef.shape[1]
    coef = coef - coef.mean(axis=1, keepdims=True)
    hinges = np.maximum(X @ coef + 1 / (n_classes - 1), 0) * (1 - np.eye(n_classes)[y])
    return (hinges.sum() + (coef**2).sum() / 2) / len(X)


def measure(run, repeats=1):
    """Return the least time that `run` takes, and its result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def cvxpy_runs(X, y, n_classes, loosest):
    """Yield ever more accurate runs of CVXPY with Clarabel; each builds its own model."""
    import cvxpy as cp

    def run(tol):
        if n_classes == 2:
            w = cp.Variable(X.shape[1])
            loss = cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, X @ w)))
            coef, penalty, constraints = cp.vstack([-w, w]).T, cp.sum_squares(w), []
        else:
            coef = cp.Variable((X.shape[1], n_classes))
            loss = sum(
                cp.sum(cp.pos(X[y != k] @ coef[:, k] + 1 / (n_classes - 1)))
                for k in range(n_classes)
            )
            penalty, constraints = cp.sum_squares(coef) / 2, [cp.sum(coef, axis=1) == 0]
        cp.Problem(cp.Minimize(loss + penalty), constraints).solve(
            solver=cp.CLARABEL, tol_gap_rel=tol, tol_gap_abs=tol, tol_feas=tol
        )
        return coef.value

    for tol in [10, 3, 1, 3e-1, 1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 1e-8]:
        if tol <= loosest:
            yield f"tol={tol:g}", partial(run, tol)


def rehline_runs(X, y, n_classes):
    """Yield ever longer runs of ReHLine; writing the problem in its form is not timed."""
    from rehline import ReHLine

    # One row for each wrong class, in an orthonormal basis of the scores that sum to zero.
    basis = linalg.null_space(np.ones((1, n_classes)))
    rows, wrong = np.nonzero(1 - np.eye(n_classes)[y])
    design = (X[rows, :, None] * basis[wrong, None, :]).reshape(len(rows), -1)
    slopes = np.ones((1, len(design)))

    def run(max_iter):
        model = ReHLine(U=slopes, V=slopes / (n_classes - 1), max_iter=max_iter, tol=1e-12)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.fit(design)
        return model.coef_.reshape(X.shape[1], -1) @ basis.T

    for max_iter in np.geomspace(100, 10**6, 25).astype(int):
        yield f"max_iter={max_iter}", partial(run, int(max_iter))


def race(rival, runs, n_rows, n_classes):
    X, y = make_table(n_rows, n_classes)
    target = (1 + TOL) * solve_hinge(X, y, alpha=1 / n_rows, tol=1e-7).objective
    newton = partial(solve_hinge, X, y, alpha=1 / n_rows, tol=TOL)
    assert objective(X, y, newton().coef) <= target
    for setting, run in runs(X, y, n_classes):
        theirs, coef = measure(run)
        if objective(X, y, coef) <= target:
            # Alternate, so that both see the same machine.
            ours = measure(newton, repeats=10)[0]
            theirs = min(theirs, measure(run)[0])
            ours = min(ours, measure(newton, repeats=10)[0])
            print(
                f"{n_rows:>9,} rows, {n_classes} classes: newton {ours:.4f} s, "
                f"{rival} {theirs:.3f} s ({setting}), ratio {theirs / ours:.1f}"
            )
            return
    print(f"{n_rows:>9,} rows, {n_classes} classes: {rival} did not reach the objective")


def report(label, X, y, **settings):
    run = partial(solve_hinge, X, y, alpha=1 / len(y), random_state=0, **settings)
    tracemalloc.start()
    seconds, solution = measure(run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{label}: {seconds:.2f} s, {solution.n_iter} iterations, gap {solution.gap:.1e}, "
        f"{peak / 1e6:.0f} MB beside the table"
    )


def against_cvxpy():
    for n_classes in [2, 5]:
        for loosest in [TOL, np.inf]:
            race("CVXPY", partial(cvxpy_runs, loosest=loosest), 5_000, n_classes)


def against_rehline():
    race("ReHLine", rehline_runs, 5_000, 2)
    race("ReHLine", rehline_runs, 100_000, 2)
    race("ReHLine", rehline_runs, 5_000, 5)


def many_rows():
    X, y = make_table(1_000_000, 2)
    for n_rows in [10_000, 100_000, 1_000_000]:
        report(f"newton, {n_rows:,} x 50", X[:n_rows], y[:n_rows])


def wide_and_sparse():
    """Documents of 35 words, drawn evenly or by Zipf's law, with a constant column."""
    n_rows, n_columns, length = 200_000, 100_000, 35
    rng = np.random.default_rng(0)
    for law in ["even", "Zipf"]:
        draws = rng.random(n_rows * length)
        words = n_columns * draws if law == "even" else n_columns**draws - 1
        starts = np.arange(n_rows + 1, dtype=np.int32) * length
        X = sparse.csr_matrix(
            (np.full(len(words), length**-0.5), words.astype(np.int32), starts), (n_rows, n_columns)
        )
        X.sum_duplicates()
        scores = X @ rng.normal(size=n_columns) + 0.3 * rng.normal(size=n_rows)
        X = sparse.hstack([X, np.ones((n_rows, 1))], format="csr")
        label = f"subgradient, {n_rows:,} x {n_columns:,}, {law} words"
        report(label, X, scores > np.median(scores), solver="subgradient")


PARTS = {
    "cvxpy": against_cvxpy,
    "rehline": against_rehline,
    "rows": many_rows,
    "sparse": wide_and_sparse,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or list(PARTS)
    if not set(parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    with threadpool_limits(1):
        for part in parts:
            PARTS[part]()
