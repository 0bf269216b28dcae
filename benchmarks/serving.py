"""Time predictions beside one default LGBMClassifier that reads every column of the same table.

    python benchmarks/serving.py FOLDER [--sets NAME ...]

FOLDER is as for ``sequences.py``. Each table is taken at its middle price. Needs lightgbm.
"""

import argparse
import json
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from _rst import print_table
from lightgbm import LGBMClassifier
from scipy.stats import gmean
from sequences import Problem
from threadpoolctl import threadpool_limits

from sklearn_twostage import MultiStageClassifier, MultiStageScorecard

N_SINGLE, N_BATCH, ROUNDS = 200, 50_000, 10


def contestants(problem):
    """Return the typed test rows, and by name a function that answers some of them."""
    text = problem.table.select_dtypes(exclude="number")
    types = {name: pd.CategoricalDtype(column.dropna().unique()) for name, column in text.items()}
    X, new = problem.X.astype(types), problem.new.astype(types)
    options = {"costly_features": problem.groups, "cost_matrix": problem.matrix}
    options |= {"empty_means": "result", "random_state": problem.seed}
    model = MultiStageClassifier(problem.prices, **options).fit(X, problem.y)
    card = MultiStageScorecard(problem.prices, **options).fit(X, problem.y)
    boosted = LGBMClassifier(n_jobs=1, verbose=-1).fit(X, problem.y)

    def acquire(table):
        model.acquire(table[problem.cheap], lambda group, rows: table.iloc[rows])

    calls = {"LightGBM": boosted.predict, "predict": model.predict, "Scorecard": card.predict}
    return new, calls | {"acquire": acquire}


def seconds(calls, tables):
    """Return each function's mean time for a table. They take turns, and the best round counts."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            started = process_time()
            for table in tables:
                call(table)
            best[name] = min(best[name], (process_time() - started) / len(tables))
    return best


def report(times, title):
    times = pd.DataFrame(times).T
    ratios = times.drop(columns="LightGBM").div(times["LightGBM"], axis=0)
    ratios.loc["Mean"] = ratios.apply(gmean)
    cells = ratios.map("{:.2f}".format)
    cells.insert(0, "LightGBM, ms", (1000 * times["LightGBM"]).map("{:.3g}".format))
    print_table(cells, title)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", default=["magic", "hmeq", "wine_quality"])
    args = parser.parse_args()
    entries, single, batch = json.loads(Path(args.folder, "groups.json").read_text()), {}, {}
    for name in args.sets:
        new, calls = contestants(Problem(args.folder, name, entries[name], seed=1))
        single[name] = seconds(calls, [new.iloc[[k]] for k in range(N_SINGLE)])
        many = new.sample(N_BATCH, replace=True, random_state=0, ignore_index=True)
        batch[name] = seconds(calls, [many])
    report(single, "One row")
    report(batch, "50,000 rows")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
