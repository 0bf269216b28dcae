"""Compare TwoStageClassifier with hand-built cascades on real tables.

    python benchmarks/tables.py DATA_FOLDER --rivals boosted blend
    python benchmarks/tables.py DATA_FOLDER --rivals logistic --params '{"kernel": "linear"}'

A table's risk is the mean over its prices and the seeds. Times are CPU seconds on one thread.
"""

import argparse
import json
import time
import warnings

import numpy as np
import pandas as pd
from _cascade import LEARNERS, Cascade
from _tables import load_tables, split
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from sklearn_twostage import TwoStageClassifier


def ours(table, seed, params):
    X, X_test, y, y_test = split(table, seed)
    runs = []
    for c in table.prices:
        model = TwoStageClassifier(
            c, costly_features=table.costly, on_missing="first_stage", random_state=seed, **params
        )
        start = time.process_time()
        model.fit(X, y)
        seconds = time.process_time() - start
        runs.append((1 - model.score(X_test, y_test), seconds))
    return np.mean(runs, axis=0)


def rival(table, seed, name):
    X, X_test, y, y_test = split(table, seed)
    cascade = Cascade.of(name, seed)
    start = time.process_time()
    cascade.fit(X[table.cheap], X, y)
    seconds = time.process_time() - start
    return np.mean(cascade.risks(X_test[table.cheap], X_test, y_test, table.prices)), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--rivals", nargs="+", choices=LEARNERS, default=["boosted"])
    parser.add_argument("--params", type=json.loads, default={}, help="ours, as JSON")
    parser.add_argument("--binary", action="store_true", help="only tables with two classes")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn.linear_model")

    methods = {"ours": (ours, args.params)} | {name: (rival, name) for name in args.rivals}
    risks, seconds = pd.DataFrame(columns=methods), pd.DataFrame(columns=methods)
    for table in load_tables(args.folder):
        if not args.binary or len(set(table.y)) == 2:
            runs = [
                [method(table, seed, setting) for method, setting in methods.values()]
                for seed in range(args.seeds)
            ]
            risks.loc[table.name], seconds.loc[table.name] = np.mean(runs, axis=0).T
    ratios = risks[args.rivals].rdiv(risks.ours, axis=0)
    report = {"risk": risks.round(4), "ratio": ratios.round(3), "seconds": seconds.round(2)}
    print(pd.concat(report, axis=1).to_string())
    for name in args.rivals:
        print(
            f"against {name}: risk ratio {gmean(ratios[name]):.4f} (geometric mean), "
            f"worst {ratios[name].max():.3f}, "
            f"time ratio {seconds.ours.sum() / seconds[name].sum():.2f}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
