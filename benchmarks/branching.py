"""Tasks on which each row needs other columns, and a lender whose stakes vary by row.

    python benchmarks/branching.py tasks [--sets NAME ...] [--seeds N]
    python benchmarks/branching.py lender FOLDER
    python benchmarks/branching.py models

FOLDER holds ``hmeq.csv.gz`` with a ``target`` column. ``models`` measures a router's search among
10 and 50 models, and needs Linux.
"""

import argparse
import resource
from multiprocessing import get_context
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from _rst import print_table
from limits import models as router_fit
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from sklearn_twostage import MultiStageClassifier
from sklearn_twostage.inspection import compare_policies

N_TEST = 4000


def organs(n, rng):
    """A symptom names one of four organs. Illness raises the counts of that organ's three tests."""
    ill, organ = rng.integers(2, size=n), rng.integers(4, size=n)
    raised = ill[:, None] * (np.arange(12) // 3 == organ[:, None])
    return np.c_[organ, rng.poisson(3 + 4 * raised), rng.poisson(3, (n, 4))], ill


def address(n, rng):
    """Two bits together say which of four further bits is the label. One label in 20 is wrong."""
    bits = rng.integers(2, size=(n, 10))
    return bits, bits[np.arange(n), 2 + 2 * bits[:, 0] + bits[:, 1]] ^ (rng.random(n) < 0.05)


def two_laws(n, rng):
    """One column's sign says whether a product of two columns decides, or the radius of three."""
    X = rng.uniform(-1, 1, (n, 10))
    score = np.where(X[:, 0] > 0, 3 * X[:, 1] * X[:, 2], 2 * (X[:, 3:6] ** 2).sum(axis=1) - 2)
    return X, 1 * (6 * score > rng.logistic(size=n))


def marks(n, rng):
    """Each of six classes pins three of 16 columns to narrow ranges. There is no single switch."""
    y, X = rng.integers(6, size=n), rng.random((n, 16))
    for k in range(3):
        X[np.arange(n), 2 * y + k] = rng.normal(0.1 + 0.8 * ((y + 1) >> k & 1), 0.04)
    return X, y


def digits(n, rng):
    """Each pixel of scikit-learn's digits is a purchase."""
    X, y = load_digits(return_X_y=True)
    order = rng.permutation(len(y))
    return X[order], y[order]


#: Each generator's training rows, and the price of a column.
TASKS = {
    organs: (2000, 0.02),
    address: (2000, 0.03),
    two_laws: (2000, 0.015),
    marks: (1000, 0.02),
    digits: (1200, 0.02),
}


def fixed_set(X, y, new, truth, price):
    """Return the risk of the best set for all rows, among a forest's most important columns."""

    def forest(columns):
        trees = ExtraTreesClassifier(
            60, min_samples_leaf=2, max_features=0.5, bootstrap=True, oob_score=True, random_state=0
        )
        return trees.fit(X[:, columns], y)

    order = np.argsort(-forest(slice(None)).feature_importances_)
    fits = {size: forest(order[:size]) for size in range(1, min(len(order), 16) + 1)}
    size = max(fits, key=lambda size: fits[size].oob_score_ - price * size)
    return 1 - fits[size].score(new[:, order[:size]], truth) + price * size


def measure(make, seed):
    n, price = TASKS[make]
    table, labels = make(n + N_TEST, np.random.default_rng(seed))
    X, new, y, truth = table[:n], table[n:], labels[:n], labels[n:]
    model = MultiStageClassifier(price, costly_features=list(range(X.shape[1])), random_state=seed)
    started = process_time()
    model.fit(X, y)
    seconds = process_time() - started
    done = model.acquire(np.empty((len(new), 0)), lambda column, rows: new[rows, column])
    return {
        "Our risk": np.mean(done.predictions != truth) + done.spend.mean(),
        "Fixed set": fixed_set(X, y, new, truth, price),
        "Bought": done.bought.sum(axis=1).mean(),
        "Sets": len(np.unique(done.bought, axis=0)),
        "Fit, s": seconds,
    }


def tasks(args):
    means = {
        make.__name__: pd.DataFrame(measure(make, seed) for seed in range(args.seeds)).mean()
        for make in TASKS
        if not args.sets or make.__name__ in args.sets
    }
    figures, decimals = pd.DataFrame(means).T, (3, 3, 1, 0, 0)
    cells = {
        c: figures[c].map(f"{{:.{d}f}}".format) for c, d in zip(figures, decimals, strict=True)
    }
    print_table(pd.DataFrame(cells), "Task")


def stakes(cheap):
    """Refusing a good client costs 8% of the loan, and a default 40%."""
    return cheap["LOAN"].to_numpy(float)[:, None, None] * np.array([[0, 0.08], [0.4, 0]])


def lender(args):
    table = pd.read_csv(Path(args.folder, "hmeq.csv.gz"))
    y = table.pop("target")
    X, new, y, truth = train_test_split(table, y, train_size=0.6, stratify=y, random_state=0)
    groups = {
        "bureau": ["DEROG", "DELINQ", "CLAGE", "NINQ", "CLNO"],
        "mortgage": ["MORTDUE"],
        "employer": ["JOB", "YOJ"],
        "income": ["DEBTINC"],
        "appraisal": ["VALUE"],
    }
    prices, rows = dict(zip(groups, (30, 40, 60, 90, 300), strict=True)), []
    for seed in range(5):
        model = MultiStageClassifier(
            prices,
            costly_features=groups,
            cost_matrix=stakes,
            empty_means="result",
            random_state=seed,
        ).fit(X, y)
        policies = compare_policies(model, new, truth).policies
        risks = policies["model"].risk, policies["confidence cascade"].risk
        rows.append([*risks, *np.mean(model.purchases(new), axis=0)])
    figures = pd.DataFrame(rows, columns=["Our risk", "Cascade", *groups])
    figures.loc["Mean"] = figures.mean()
    cells = {c: figures[c].map(("{:.1%}" if c in groups else "{:.0f}").format) for c in figures}
    print_table(pd.DataFrame(cells), "Seed")


def time_and_peak(n_models):
    fit, started = router_fit(n_models, past=False), process_time()
    with threadpool_limits(1):
        fit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"Fit, s": f"{process_time() - started:.1f}", "Peak, MB": f"{peak:.0f}"}


def models(args):
    rows = {}
    for size in (10, 50):
        with get_context("spawn").Pool(1) as pool:  # a process has only one peak
            rows[size] = pool.apply(time_and_peak, [size])
    print_table(pd.DataFrame(rows).T, "Models")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (tasks, lender, models)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        cases[arguments.case](arguments)
