"""Measure how closely BudgetedDeferral keeps its budget.

python benchmarks/budget.py                # the promise, on a simulated task
python benchmarks/budget.py DATA_FOLDER    # also the share deferred on real tables
"""

import argparse

import numpy as np
from _tables import Table, load_tables, split
from scipy import stats
from sklearn.frozen import FrozenEstimator

from sklearn_twostage import BudgetedDeferral, TwoStageClassifier
from sklearn_twostage.oracles import SlantedSigmoidTask

BUDGET, CONFIDENCE, SMALL_COST = 0.2, 0.95, 0.001


def promise(n_calibrations: int = 1000) -> None:
    """Calibrate one frozen model many times, and count the true rates above the budget."""
    task = SlantedSigmoidTask(2)
    model = TwoStageClassifier(SMALL_COST, kernel="rbf", random_state=0)
    frozen = FrozenEstimator(model.fit(*task.sample(3000, random_state=0)))
    # X is uniform on [-1, 1], so a fine grid gives the true rate at any threshold.
    rank = model.defer_proba(np.linspace(-1, 1, 200_001)[:, None])
    print(f"alone, the model defers {np.mean(rank >= 0.5):.3f}")
    print(f"{'rows':>6}{'confidence':>12}{'mean rate':>11}{'over budget':>13}{'in theory':>11}")
    for n_rows in (100, 1000):
        for confidence in (None, CONFIDENCE):
            limited = BudgetedDeferral(frozen, BUDGET, confidence=confidence)
            samples = (task.sample(n_rows, random_state=1 + i)[0] for i in range(n_calibrations))
            rates = np.array([np.mean(rank > limited.fit(X).threshold_) for X in samples])
            if confidence is None:
                k = int(BUDGET * (n_rows + 1))
            else:
                k = stats.binom.ppf(1 - confidence, n_rows, BUDGET)
            print(
                f"{n_rows:6}{confidence!s:>12}{rates.mean():11.3f}{np.mean(rates > BUDGET):13.1%}"
                f"{stats.beta.sf(BUDGET, k, n_rows + 1 - k):11.1%}",
                flush=True,
            )


def shares(table: Table, seed: int) -> list[float]:
    """Return the test share deferred alone, within the budget, and by a naive threshold."""
    X_train, X_test, y_train, _ = split(table, seed)
    model = TwoStageClassifier(SMALL_COST, costly_features=table.costly, random_state=seed)
    limited = BudgetedDeferral(model, BUDGET, random_state=seed).fit(X_train, y_train)
    naive = BudgetedDeferral(FrozenEstimator(limited.estimator_), BUDGET).fit(X_train)
    return [each.defer(X_test).mean() for each in (limited.estimator_, limited, naive)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="tables; those of over 5,000 rows are used")
    parser.add_argument("--sets", nargs="+", help="run only these tables, without the simulation")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    if not args.sets:
        promise()
    if args.folder:
        print(f"{'table':16}{'seed':>5}{'alone':>10}{'budgeted':>10}{'in sample':>10}")
        for table in load_tables(args.folder):
            if len(table.y) > 5000 and table.name in (args.sets or [table.name]):
                for seed in range(args.seeds):
                    cells = "".join(f"{share:10.3f}" for share in shares(table, seed))
                    print(f"{table.name:16}{seed:5}{cells}", flush=True)


if __name__ == "__main__":
    main()
