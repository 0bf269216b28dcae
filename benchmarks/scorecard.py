"""What a readable model costs: scorecards against our default and a chain of boosted models.

    python benchmarks/scorecard.py tables FOLDER [--sets NAME ...]
    python benchmarks/scorecard.py thyroid FOLDER

FOLDER is as in ``sequences.py``.
"""

import argparse
import json
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from _rst import print_table, summary
from sequences import Chain, Problem, ours
from threadpoolctl import threadpool_limits

from sklearn_twostage import MultiStageScorecard

SIZES = (10, 20, 30)


def entries(folder):
    found = json.loads(Path(folder, "groups.json").read_text())
    return {name: entry for name, entry in found.items() if entry["task"] == "classification"}


def fit_card(problem, **params):
    card = MultiStageScorecard(
        problem.prices,
        costly_features=problem.groups,
        cost_matrix=problem.matrix,
        empty_means="result",
        random_state=problem.seed,
        **params,
    )
    return card.fit(problem.X, problem.y)


def card_risk(problem, **params):
    """Return the risk and the fit time."""
    started = process_time()
    card = fit_card(problem, **params)
    seconds = process_time() - started
    return 1 - card.score(problem.new, problem.truth), seconds


def tables(args):
    rows, names = {}, [*(f"{size} rules" for size in SIZES), "Default", "Chain"]
    for name, entry in entries(args.folder).items():
        if name in (args.sets or [name]):
            runs = [
                [*(card_risk(p, max_rules=size) for size in SIZES), ours(p), Chain(p).risks()[:2]]
                for p in (Problem(args.folder, name, entry, seed) for seed in range(3))
            ]
            rows[name] = np.mean(runs, axis=0).T
    risks, seconds = (pd.DataFrame({n: x[k] for n, x in rows.items()}, names).T for k in (0, 1))
    ratios = risks.div(risks.pop("Chain"), axis=0)
    print_table(pd.concat([ratios, summary(ratios)]).map("{:.3f}".format), "Table")
    print("Fit time over the chain's:", (seconds.sum() / seconds.Chain.sum()).round(2).to_dict())


def thyroid(args):
    """Turney's prices, each of which includes a blood draw that is really paid only once."""
    entry = entries(args.folder)["thyroid"]
    for seed in range(3):
        problem = Problem(args.folder, "thyroid", entry, seed)
        problem.matrix *= 1000
        problem.prices = {group: price - 2.10 for group, price in entry["prices"].items()}
        fee = {"shared_costs": {tuple(problem.groups): 2.10}}
        card, default = card_risk(problem, max_rules=12, **fee)[0], ours(problem, **fee)[0]
        print(f"Split {seed}: ${card:.2f} a patient with 12 rules, ${default:.2f} by default")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (tables, thyroid)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        cases[arguments.case](arguments)
