"""Measure refits on the logs that deployed policies leave, against fits on complete rows.

    python benchmarks/retraining.py tables FOLDER [--sets NAME ...]
    python benchmarks/retraining.py protocol FOLDER
    python benchmarks/retraining.py rounds FOLDER [--sets NAME ...]
    python benchmarks/retraining.py routers LOGS [--sets NAME ...]

FOLDER is as for sequences.py, and LOGS as for routing.py.
"""

import argparse
import json
import sys
import warnings
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from _rst import print_table, summary
from routing import outputs_by_model, read_log
from sequences import Problem

from sklearn_twostage import ModelRouter, MultiStageClassifier, MultiStageRegressor

N_PILOT, EXPLORE = 800, 0.05
#: Turney's prices in dollars, that of a wrong diagnosis, and the share whose TSH counts as raised.
THYROID_PRICES = {"tsh": 22.78, "t3": 11.41, "tt4": 14.51, "t4u": 11.41}
THYROID_ERROR, RAISED_SHARE = 1000, 0.1


def estimator(problem):
    settings = {"costly_features": problem.groups, "random_state": problem.seed}
    if problem.matrix is None:
        return MultiStageRegressor(problem.prices, **settings)
    return MultiStageClassifier(problem.prices, cost_matrix=problem.matrix, **settings)


def risk(problem, model):
    done = model.acquire(problem.new[problem.cheap], lambda group, rows: problem.new.iloc[rows])
    return (problem.loss(problem.truth, done.predictions) + done.spend).mean()


def served(problem, deployed, X, explore):
    """Return the log that a model leaves on some rows."""
    return deployed.acquire(
        X[problem.cheap], lambda _, rows: X.iloc[rows], explore=explore, random_state=problem.seed
    )


def refit(problem, logs, y):
    table = pd.concat([log.table for log in logs])
    return estimator(problem).fit(table, y, propensity=np.vstack([log.propensity for log in logs]))


def print_ratios(risks, corner):
    """Print the first column of a frame of risks, and the others as multiples of it."""
    ratios = risks.iloc[:, 1:].div(risks.iloc[:, 0], axis=0)
    cells = pd.concat([ratios, summary(ratios).loc[["Mean"]]]).map("{:.3f}".format)
    cells.insert(0, risks.columns[0], risks.iloc[:, 0].map("{:.4g}".format))
    print_table(cells, corner)


def table_risks(problem):
    pilot = estimator(problem).fit(problem.X[:N_PILOT], problem.y[:N_PILOT])
    X, y = problem.X[N_PILOT:], problem.y[N_PILOT:]
    models = {
        "Complete": estimator(problem).fit(X, y),
        "Pilot": pilot,
        "Own log": refit(problem, [served(problem, pilot, X, 0)], y),
        "Explored": refit(problem, [served(problem, pilot, X, EXPLORE)], y),
    }
    return {name: risk(problem, model) for name, model in models.items()}


def tables(folder, entries, seeds):
    risks = {
        name: pd.DataFrame([table_risks(Problem(folder, name, entry, s)) for s in seeds]).mean()
        for name, entry in entries.items()
    }
    print_ratios(pd.DataFrame(risks).T, "Table")


def protocol(folder, entries, seeds):
    """Everybody gets TSH, those with the highest values get TT4, and nobody gets more."""
    risks = {}
    for seed in seeds:
        problem = Problem(folder, "thyroid", entries["thyroid"], seed)
        problem.prices, problem.matrix = THYROID_PRICES, THYROID_ERROR * problem.matrix
        X = problem.X
        raised = X["TSH"] > X["TSH"].quantile(1 - RAISED_SHARE)
        logs = {"Complete": X, "Log": X.assign(TT4=X["TT4"].where(raised), T3=np.nan, T4U=np.nan)}
        models = {name: estimator(problem).fit(log, problem.y) for name, log in logs.items()}
        risks[f"Split {seed}"] = {name: risk(problem, model) for name, model in models.items()}
    print_ratios(pd.DataFrame(risks).T, "Thyroid")


def round_risks(problem, seed, n_rounds=6):
    """Each model serves a batch of new rows, and the next is fitted on all the rows so far."""
    problem.seed, order = seed, np.random.default_rng(seed).permutation(len(problem.y))
    X, y = problem.X.iloc[order], problem.y[order]
    model = estimator(problem).fit(X[:N_PILOT], y[:N_PILOT])
    certain = np.ones((N_PILOT, len(problem.groups)))
    logs = [SimpleNamespace(table=X[:N_PILOT], propensity=certain)]
    yield risk(problem, model)
    for start, end in pairwise(np.linspace(N_PILOT, len(y), n_rounds + 1).astype(int)):
        logs.append(served(problem, model, X[start:end], EXPLORE))
        model = refit(problem, logs, y[:end])
        yield risk(problem, model)


def rounds(folder, entries, seeds):
    cells = {}
    for name, entry in entries.items():
        risks = np.array([list(round_risks(Problem(folder, name, entry, 1), s)) for s in seeds])
        print(name, risks.round(4), file=sys.stderr)
        steps = risks[:, 1:] / risks[:, :-1]
        cells[name] = {
            "First fit": f"{risks[:, 0].mean():.4f}",
            "Last round": f"{risks[:, -1].mean():.4f}",
            "Worst step": f"{steps.max():.3f}",
            "Steps over 1.1": f"{(steps > 1.1).sum()} of {steps.size}",
        }
    print_table(pd.DataFrame(cells).T, "Table")


def router_risks(X, losses, prices, seed):
    rng, outputs = np.random.default_rng(seed), outputs_by_model(X, prices)
    train, test = np.array_split(rng.permutation(len(X)), 2)
    router = ModelRouter(prices, costly_features=outputs, random_state=seed)

    def risk_after(called, graded):
        hidden = {
            column: X[column].where(called[:, k])
            for k, model in enumerate(prices)
            for column in outputs[model]
        }
        router.fit(X.assign(**hidden).iloc[train], losses.where(graded).iloc[train])
        return 1 - router.score(X.iloc[test], losses.iloc[test])

    every = np.ones(losses.shape, dtype=bool)
    arm = rng.integers(len(prices), size=(len(X), 1)) == np.arange(len(prices))
    risks = {"Complete": risk_after(every, every), "A/B": risk_after(arm, arm)}
    confidences = [X.get(f"{model}__confidence") for model in list(prices)[:-1]]
    if all(confidence is not None for confidence in confidences):
        called = every.copy()  # each model passes on the less confident half of its queries
        for k, confidence in enumerate(confidences):
            called[:, k + 1] = called[:, k] & (confidence <= confidence[called[:, k]].median())
        served = called.sum(axis=1, keepdims=True) == 1 + np.arange(len(prices))
        risks["Served only"] = risk_after(called, served)
    return risks


def routers(folder, entries, seeds):
    """Route among the cheapest, the middle and the dearest model of each log."""
    risks = {}
    for name, entry in entries.items():
        models = list(entry["prices"])
        X, losses, _ = read_log(folder / f"{name}.csv.gz", models)
        kept = [m for k, m in enumerate(models) if k in (0, len(models) // 2, len(models) - 1)]
        X = X[[column for column in X if "__" not in column or column.split("__")[0] in kept]]
        lists = [{m: entry["c"][seed % 3] * entry["prices"][m] for m in kept} for seed in seeds]
        found = [router_risks(X, losses[kept], c, s) for c, s in zip(lists, seeds, strict=True)]
        risks[name] = pd.DataFrame(found).mean()
    risks = pd.DataFrame(risks).T
    for column in risks.columns[1:]:
        print_ratios(risks[["Complete", column]].dropna(), "Log")


def main():
    parts = {part.__name__: part for part in (tables, protocol, rounds, routers)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", help="only the tables or logs with these names")
    parser.add_argument("--seeds", type=int, nargs="+", help="0 to 2, or for rounds 0 to 4")
    args = parser.parse_args()
    for expected in "The log is silent", "The costly columns .* are missing", "The calls to":
        warnings.filterwarnings("ignore", expected)
    index = args.folder / ("manifest.json" if args.part == "routers" else "groups.json")
    entries = json.loads(index.read_text())
    entries = {name: entries[name] for name in args.sets or entries}
    parts[args.part](args.folder, entries, args.seeds or range(5 if args.part == "rounds" else 3))


if __name__ == "__main__":
    main()
