"""Measure how well GuaranteedRecall keeps its recall, and what that costs.

python benchmarks/recall.py                # the promise, on a simulated task
python benchmarks/recall.py DATA_FOLDER    # the cost on real tables, against bands tuned by hand
"""

import argparse
from itertools import combinations_with_replacement

import numpy as np
from _tables import Table, load_tables, split
from scipy import stats
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold

from sklearn_twostage import GuaranteedRecall, MultiStageClassifier, TwoStageClassifier

RECALL, CONFIDENCE = 0.95, 0.9
#: The share of cases, and how far they are from the rest in the cheap column and in two tests.
PRIOR, SHIFTS = 0.25, np.array([1.0, 1.2, 1.2])


def cases(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n_rows) < PRIOR)
    return np.outer(y, SHIFTS) + rng.normal(size=(n_rows, len(SHIFTS))), y


def promise(n_calibrations: int) -> None:
    """Calibrate frozen models many times, and count the true recalls that fall short."""
    stage, shared = LinearDiscriminantAnalysis(), {"costly_features": [1, 2], "random_state": 0}
    two = TwoStageClassifier(0.05, first_stage=stage, second_stage=stage, **shared)
    many = MultiStageClassifier(0.025, stage=stage, **shared)
    all_cases = SHIFTS + stats.norm.ppf(stats.qmc.Sobol(len(SHIFTS), seed=0).random(2**13))
    print(f"{'model':22}{'confidence':>11}{'mean recall':>13}{'short':>8}")
    for model, confidence in [(two, None), (two, CONFIDENCE), (many, CONFIDENCE)]:
        frozen = FrozenEstimator(model.fit(*cases(3000, 0)))
        careful = GuaranteedRecall(frozen, RECALL, confidence=confidence, random_state=0)
        samples = (cases(800, 1 + seed) for seed in range(n_calibrations))
        recalls = np.array([careful.fit(*sample).predict(all_cases).mean() for sample in samples])
        print(
            f"{type(model).__name__:22}{confidence!s:>11}{recalls.mean():13.3f}"
            f"{np.mean(recalls < RECALL):8.1%}",
            flush=True,
        )


def last_threshold(chance: np.ndarray, is_case: np.ndarray) -> float:
    """Return the highest threshold, up to a half, that finds enough of the cases."""
    return min(np.sort(chance[is_case])[int((1 - RECALL) * is_case.sum())], 0.5)


def band(chances: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Test where the first stage is between two thresholds. Return that, and the final chances."""
    first, second = chances
    tested = (low <= first) & (first < high)
    return tested, np.where(tested, second, first >= high)


def tune(chances: np.ndarray, is_case: np.ndarray, price: float, third: bool) -> list[float]:
    """Return the cheapest thresholds with the recall. A third may replace a half after the test."""
    candidates = []
    for low, high in combinations_with_replacement(
        np.quantile(chances[0], np.linspace(0, 1, 41)), 2
    ):
        tested, chance = band(chances, low, high)
        last = last_threshold(chance, is_case) if third else 0.5
        if last > 0 and np.mean(chance[is_case] >= last) >= RECALL:
            cost = np.mean((chance >= last) != is_case) + price * tested.mean()
            candidates.append([cost, low, high, last])
    return min(candidates)[1:]


def costs(table: Table, seed: int) -> np.ndarray:
    """Return each policy's recall, share tested and cost, and its cost at exactly the recall."""
    X, X_test, y, y_test = split(table, seed)
    classes, counts = np.unique(y, return_counts=True)
    rarest, price = counts.argmin(), table.prices[1]
    model = TwoStageClassifier(price, costly_features=table.costly, random_state=seed)
    folds = list(KFold(3, shuffle=True, random_state=seed).split(X))
    careful = GuaranteedRecall(
        model, RECALL, pos_label=classes[rarest], cv=folds, random_state=seed
    )
    careful.fit(X, y)

    def by_stage(fitted: TwoStageClassifier, rows: object) -> np.ndarray:
        return np.array([fitted.stage_proba(rows, option=k)[:, rarest] for k in (0, 1)])

    held_out, new = np.empty((2, len(y))), by_stage(careful.estimator_, X_test)
    for train, test in folds:
        held_out[:, test] = by_stage(clone(model).fit(X.iloc[train], y[train]), X.iloc[test])
    policies = [(careful.defer(X_test), careful.predict(X_test) == classes[rarest])]
    for third in (False, True):
        low, high, last = tune(held_out, y == classes[rarest], price, third)
        tested, chance = band(new, low, high)
        policies.append((tested, chance >= last))

    is_case, results = y_test == classes[rarest], []
    for tested, found in policies:
        chance, spend = np.where(tested, new[1], new[0]), price * tested.mean()
        levelled = chance >= last_threshold(chance, is_case)
        errors = (np.mean(answer != is_case) for answer in (found, levelled))
        results.append([found[is_case].mean(), tested.mean(), *(spend + error for error in errors)])
    return np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="tables; without them, run the simulation")
    parser.add_argument("--sets", nargs="+", default=["nhanes_diabetes"], help="of two classes")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--calibrations", type=int, default=200)
    args = parser.parse_args()
    if not args.folder:
        return promise(args.calibrations)
    print(f"{'':34}{'recall':>8}{'tested':>8}{'cost':>8}{'levelled':>10}  less ours, and its error")
    for table in load_tables(args.folder):
        if table.name in args.sets:
            results = np.array([costs(table, seed) for seed in range(args.seeds)])
            names = "GuaranteedRecall", "two thresholds", "three thresholds"
            for name, own in zip(names, results.transpose(1, 0, 2), strict=True):
                behind = (own - results[:, 0])[:, 2:]
                cells = "".join(f"{value:8.3f}" for value in own.mean(axis=0))
                gaps = "".join(f"{gap.mean():+9.3f} ({stats.sem(gap):.3f})" for gap in behind.T)
                print(f"{table.name:16}{name:18}{cells}{gaps}", flush=True)


if __name__ == "__main__":
    main()
