"""One fitted model in situations that it was not fitted for, against a new fit for each.

    python benchmarks/situations.py tables DATA [--sets NAME ...] [--levels 0 1 2]
    python benchmarks/situations.py models LOGS [--levels 0 1 2]

DATA is the folder that ``sequences.py`` reads, and LOGS the one that ``routing.py`` reads.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from _rst import print_table, summary
from routing import outputs_by_model, read_log
from sequences import Problem
from threadpoolctl import threadpool_limits

from sklearn_twostage import ModelRouter, MultiStageClassifier

#: A small, a middling and a large model of the mmlu log.
MODELS = ["llama3.1-8b", "llama3.1-70b", "llama3.1-405b"]


def fit(problem, costly, free=()):
    """Fit on the groups in ``costly``, with those in ``free`` as cheap columns."""
    model = MultiStageClassifier(
        {group: problem.prices[group] for group in costly} or 0.0,
        costly_features={group: problem.groups[group] for group in costly} or None,
        cost_matrix=problem.matrix,
        empty_means="result",
        random_state=problem.seed,
    )
    return model.fit(problem.X[problem.columns([*costly, *free])], problem.y)


def risk(problem, model, held=(), unavailable=None):
    """Return the loss plus what the model orders, for rows that hold some groups."""
    new, is_held = problem.new, np.isin(model.groups_, held)
    done = model.acquire(
        new[problem.columns(held)],
        lambda group, rows: new[problem.groups[group]].iloc[rows],
        bought=np.tile(is_held, (len(new), 1)),
        unavailable=unavailable,
    )
    spend = (done.bought & ~is_held) @ [problem.prices[group] for group in model.groups_]
    return (problem.loss(problem.truth, done.predictions) + spend).mean()


def situations(problem):
    """Return our risk and the new fit's: half in hand, an outage, and all in hand."""
    model = fit(problem, groups := list(problem.groups))
    by_use = [groups[k] for k in model.purchases(problem.new).sum(axis=0).argsort(kind="stable")]
    held, down = by_use[: len(groups) // 2], by_use[-1:]
    unheld, left = ([group for group in groups if group not in out] for out in (held, down))
    complete = problem.loss(problem.truth, fit(problem, [], groups).predict(problem.new)).mean()
    return [
        [risk(problem, model, held), risk(problem, fit(problem, unheld, held), held)],
        [risk(problem, model, unavailable=down), risk(problem, fit(problem, left))],
        [risk(problem, model, groups), complete],
    ]


def tables(args):
    ratios = {}
    for name, entry in json.loads(Path(args.folder, "groups.json").read_text()).items():
        if entry["task"] != "regression" and name in (args.sets or [name]):
            problems = (Problem(args.folder, name, entry, level) for level in args.levels)
            ours, theirs = np.mean([situations(problem) for problem in problems], axis=0).T
            ratios[name] = ours / theirs
    result = pd.DataFrame(ratios, ["Half in hand", "Outage", "All in hand"]).T
    print_table(pd.concat([result, summary(result)]).map("{:.3f}".format), "Table")


def outages(X, losses, prices, seed):
    """Return our risk and the new fit's, with each of the models down."""
    train, test = np.array_split(np.random.default_rng(seed).permutation(len(X)), 2)
    outputs, new = outputs_by_model(X, MODELS), X.iloc[test]
    query = [column for column in X if "__" not in column]

    def router(models):
        own = {model: outputs[model] for model in models}
        table = X[query + [column for model in models for column in outputs[model]]]
        model = ModelRouter({m: prices[m] for m in models}, costly_features=own, random_state=seed)
        return model.fit(table.iloc[train], losses[models].iloc[train])

    def served(model, down=None):
        done = model.acquire(
            new[query], lambda m, rows: new[outputs[m]].iloc[rows], unavailable=down
        )
        lost = losses.to_numpy()[test, losses.columns.get_indexer(done.predictions)]
        return (lost + done.spend).mean()

    whole = router(MODELS)
    return [
        [served(whole, [down]), served(router([model for model in MODELS if model != down]))]
        for down in MODELS
    ]


def models(args):
    entry = json.loads(Path(args.folder, "manifest.json").read_text())["mmlu"]
    X, losses, _ = read_log(Path(args.folder, "mmlu.csv.gz"), MODELS)
    risks = [
        outages(X, losses, {m: entry["c"][level] * entry["prices"][m] for m in MODELS}, level)
        for level in args.levels
    ]
    result = pd.DataFrame(np.mean(risks, axis=0), MODELS, ["Ours", "New fit"])
    result["Ratio"] = result["Ours"] / result["New fit"]
    print_table(result.map("{:.3f}".format), "Down")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (tables, models)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", help="only the tables with these names")
    parser.add_argument("--levels", nargs="+", type=int, default=[0, 1, 2], help="of the prices")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "No costly features were given")
    with threadpool_limits(1):
        cases[arguments.case](arguments)
