"""Measure how closely BudgetedDeferral keeps its budget.

python benchmarks/budget.py                # the promise, on a simulated task
python benchmarks/budget.py DATA_FOLDER    # also the share deferred on real tables
python benchmarks/budget.py --spend        # budgets in money, on a simulated sequence
"""

import argparse

import numpy as np
from _tables import Table, load_tables, split
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator

from sklearn_twostage import BudgetedDeferral, MultiStageClassifier, TwoStageClassifier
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


def spend(n_calibrations: int = 300) -> None:
    """Hold a sequence to a mean spend: the promise, and the errors against a refit."""
    prices, fee, shifts = np.array([0.002, 0.005, 0.012]), 0.002, np.array([1.0, 0.8, 1.2, 2.0])

    def sample(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=n_rows)
        return np.outer(y, shifts) + rng.normal(size=(n_rows, len(shifts))), y

    def priced(factor: float) -> MultiStageClassifier:
        return MultiStageClassifier(
            dict(zip("abc", factor * prices, strict=True)),
            costly_features={"a": [1], "b": [2], "c": [3]},
            shared_costs={("a", "b"): factor * fee},
            stage=LinearDiscriminantAnalysis(),
            random_state=0,
        ).fit(*sample(3000, 0))

    def mean_spend(model: BudgetedDeferral | MultiStageClassifier) -> float:
        bought = model.purchases(new)
        return float(np.mean(bought @ prices + fee * bought[:, :2].any(axis=1)))

    (new, y_new), frozen = sample(20_000, 1), FrozenEstimator(priced(1))
    print(f"alone, the model spends {mean_spend(frozen.estimator):.4f}")
    print(f"{'prices times':>12}{'spend':>8}{'errors of the refit':>21}{'of the budget':>15}")
    for factor in (3, 6, 12):
        budget = mean_spend(refit := priced(factor))
        limited = BudgetedDeferral(frozen, budget, unit="spend").fit(new)
        errors = [np.mean(model.predict(new) != y_new) for model in (refit, limited)]
        print(f"{factor:12}{budget:8.4f}{errors[0]:21.3f}{errors[1]:15.3f}", flush=True)

    print(f"{'confidence':>12}{'share of the budget spent':>27}{'over budget':>13}")
    for confidence in (None, CONFIDENCE):
        limited = BudgetedDeferral(frozen, 0.006, unit="spend", confidence=confidence)
        rows = [sample(1000, 2 + seed)[0] for seed in range(n_calibrations)]
        tolls = np.array([limited.fit(X).threshold_ for X in rows])
        # The spend is smooth in the toll, so a few of the calibrations give it for all.
        knots = np.argsort(tolls)[np.linspace(0, n_calibrations - 1, 21).astype(int)]
        spent = np.interp(tolls, tolls[knots], [mean_spend(limited.fit(rows[k])) for k in knots])
        used = spent / limited.budget
        print(f"{confidence!s:>12}{used.mean():27.1%}{np.mean(used > 1):13.1%}", flush=True)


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
    parser.add_argument("--spend", action="store_true", help="run the simulation of spend instead")
    args = parser.parse_args()
    if args.spend:
        spend()
    elif not args.sets:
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
