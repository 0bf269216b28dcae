"""Buying step by step, against a chain of boosted models with tuned thresholds.

    python benchmarks/sequences.py tables FOLDER [--regression] [--sets NAME ...]
    python benchmarks/sequences.py thyroid FOLDER
    python benchmarks/sequences.py noise

FOLDER holds ``<name>.csv.gz`` files with a ``target`` column, and a ``groups.json`` that gives each
table's ``task``, its ``cheap`` and ``categorical`` columns, its ``groups``, their relative
``prices``, three prices ``c`` of all groups together and, for classes, each one's ``miss_costs``.
The first command needs lightgbm.
"""

import argparse
import json
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from threadpoolctl import threadpool_limits

from sklearn_twostage import MultiStageClassifier, MultiStageRegressor

BOOSTING = {"early_stopping": True, "max_leaf_nodes": 15, "random_state": 0}


class Problem:
    """One table. Seed k of 0, 1 and 2 fixes both the split and the level of the prices."""

    def __init__(self, folder, name, entry, seed):
        frame = pd.read_csv(
            Path(folder, f"{name}.csv.gz"), dtype=dict.fromkeys(entry["categorical"], str)
        )
        self.groups, self.cheap, self.seed = entry["groups"], entry["cheap"], seed
        self.table = frame[self.columns(self.groups)]
        self.matrix, y = None, frame["target"].to_numpy()
        if misses := entry.get("miss_costs"):
            self.matrix = np.diag(misses) @ (1 - np.eye(len(misses)))
            y = np.unique(y, return_inverse=True)[1]
        n_train = min(len(y) * 3 // 5, 3000)
        self.X, self.new, self.y, self.truth = train_test_split(
            self.table,
            y,
            train_size=n_train,
            test_size=min(len(y) - n_train, 6000),
            stratify=y if misses else None,
            random_state=seed,
        )
        scale = entry["c"][seed] / sum(entry["prices"].values())
        self.prices = {group: scale * price for group, price in entry["prices"].items()}

    def columns(self, bought):
        return self.cheap + [
            c for group in self.groups if group in bought for c in self.groups[group]
        ]

    def loss(self, y, answer):
        return (y - answer) ** 2 if self.matrix is None else self.matrix[y, answer]


def ours(problem, **params):
    """Return the risk and the fit time. The model sees only the cells that it orders."""
    kind = MultiStageRegressor if problem.matrix is None else MultiStageClassifier
    model = kind(problem.prices, costly_features=problem.groups, empty_means="result")
    if problem.matrix is not None:
        model.set_params(cost_matrix=problem.matrix)
    started = process_time()
    model.set_params(random_state=problem.seed, **params).fit(problem.X, problem.y)
    seconds = process_time() - started
    done = model.acquire(problem.new[problem.cheap], lambda group, rows: problem.new.iloc[rows])
    return (problem.loss(problem.truth, done.predictions) + done.spend).mean(), seconds


class Chain:
    """What a practitioner would build: a greedy order, a model for each prefix, and thresholds."""

    def __init__(self, problem):
        self.problem, self.numbers = problem, problem.matrix is None
        kind = HistGradientBoostingRegressor if self.numbers else HistGradientBoostingClassifier
        self.model = kind(categorical_features="from_dtype", **BOOSTING)
        text = list(problem.table.select_dtypes(exclude="number"))
        types = {c: pd.CategoricalDtype(problem.table[c].dropna().unique()) for c in text}
        # Boosting fails on a column that is empty in a fold.
        empty = {
            c: 0.0
            for c in problem.table.drop(columns=text)
            if problem.table[c].count() < len(problem.table) / 50
        }
        self.X, self.new = (part.assign(**empty).astype(types) for part in (problem.X, problem.new))

    def probe(self, bought):
        """Return the log loss or squared error on the first third, after learning from the rest."""
        X, y, third = self.X[self.problem.columns(bought)], self.problem.y, len(self.X) // 3
        model = clone(self.model).fit(X[third:], y[third:])
        if self.numbers:
            return mean_squared_error(y[:third], model.predict(X[:third]))
        return -np.log(np.choose(y[:third], model.predict_proba(X[:third]).T) + 1e-6).mean()

    def order(self):
        order, level = [], self.probe([])
        for _ in self.problem.groups:
            levels = {g: self.probe([*order, g]) for g in self.problem.groups if g not in order}
            order.append(min(levels, key=lambda g: (levels[g] - level) / self.problem.prices[g]))
            level = levels[order[-1]]
        return order

    def stage(self, bought):
        """Return loss and doubt, for the training rows out of fold and for the new rows."""
        problem, columns = self.problem, self.problem.columns(bought)

        def outputs(y, method):
            held_out = cross_val_predict(self.model, self.X[columns], y, cv=KFold(3), method=method)
            return held_out, getattr(clone(self.model).fit(self.X[columns], y), method)(
                self.new[columns]
            )

        if self.numbers:
            answers = outputs(problem.y, "predict")
            doubts = outputs(np.abs(problem.y - answers[0]), "predict")
        else:
            costs = [proba @ problem.matrix for proba in outputs(problem.y, "predict_proba")]
            answers, doubts = [c.argmin(axis=1) for c in costs], [c.min(axis=1) for c in costs]
        losses = map(problem.loss, (problem.y, problem.truth), answers)
        return list(zip(losses, doubts, strict=True))

    def risks(self):
        """Return the chain's risk, its fit time, and the risk of buying its best prefix for all."""
        started, order = process_time(), self.order()
        stages = [self.stage(order[:k]) for k in range(len(order) + 1)]
        seconds, prices = process_time() - started, [self.problem.prices[g] for g in order]
        to_go = [loss for loss, _ in stages[-1]]
        for price, stage in reversed(list(zip(prices, stages, strict=False))):
            (loss, doubt), _ = stage
            saved = pd.Series(loss - to_go[0] - price).groupby(doubt).sum()[::-1].cumsum()
            cut = saved.idxmax() if saved.max() > 0 else np.inf
            cut = -np.inf if cut == doubt.min() else cut
            to_go = [
                np.where(d >= cut, price + on, now)
                for (now, d), on in zip(stage, to_go, strict=True)
            ]
        bills = np.cumsum([0, *prices])
        best = np.argmin([stage[0][0].mean() for stage in stages] + bills)
        return to_go[1].mean(), seconds, stages[best][1][0].mean() + bills[best]


def groups_on_the_way(node, group_of, asked=frozenset()):
    """Yield each leaf of one of LightGBM's trees, with the groups that lead to it."""
    if "split_feature" not in node:
        yield node.get("leaf_index", 0), asked - {None}
        return
    for side in ("left_child", "right_child"):
        yield from groups_on_the_way(
            node[side], group_of, asked | {group_of[node["split_feature"]]}
        )


def cegb(chain):
    """Return the risk of LightGBM's cost-efficient boosting. A row pays for each group it meets."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    problem, third = chain.problem, len(chain.X) // 3
    owner = {column: group for group, columns in problem.groups.items() for column in columns}
    group_of = [owner.get(column) for column in chain.X]
    penalties = [problem.prices[g] / len(problem.groups[g]) if g else 0 for g in group_of]

    def risk(tradeoff, X, y, new, truth):
        model = (LGBMRegressor if chain.numbers else LGBMClassifier)(
            num_leaves=15, cegb_tradeoff=tradeoff, cegb_penalty_feature_lazy=penalties
        )
        model.set_params(verbose=-1, n_jobs=1).fit(X, y)
        leaves, met = model.predict(new, pred_leaf=True), dict.fromkeys(problem.groups, False)
        for k, tree in enumerate(model.booster_.dump_model()["tree_info"]):
            for leaf, groups in groups_on_the_way(tree["tree_structure"], group_of):
                met |= {group: met[group] | (leaves[:, k] == leaf) for group in groups}
        answer = model.predict(new)
        if not chain.numbers:
            answer = (model.predict_proba(new) @ problem.matrix).argmin(axis=1)
        spend = sum(problem.prices[group] * np.mean(rows) for group, rows in met.items())
        return problem.loss(truth, answer).mean() + spend

    inner = chain.X[third:], problem.y[third:], chain.X[:third], problem.y[:third]
    best = min(2.0 ** np.arange(-2, 6), key=lambda tradeoff: risk(tradeoff, *inner))
    return risk(best, chain.X, problem.y, chain.new, problem.truth)


def tables(args):
    rows = {}
    for name, entry in json.loads(Path(args.folder, "groups.json").read_text()).items():
        if (entry["task"] == "regression") == args.regression and name in (args.sets or [name]):
            problems = [Problem(args.folder, name, entry, seed) for seed in range(3)]
            rows[name] = np.mean(
                [(*ours(c.problem), *c.risks(), cegb(c)) for c in map(Chain, problems)], axis=0
            )
    result = pd.DataFrame(rows, ["ours", "ours s", "chain", "chain s", "fixed", "CEGB"]).T
    result["ratio"] = result.ours / result.chain
    print(result.round(4).to_string())
    print(
        f"Risk ratio: geometric mean {np.exp(np.log(result.ratio).mean()):.3f}, median "
        f"{result.ratio.median():.3f}, worst {result.ratio.max():.3f}. Time ratio: "
        f"{result['ours s'].sum() / result['chain s'].sum():.2f}."
    )


def thyroid(args):
    """Turney's prices, each of which includes a blood draw that is really paid only once."""
    entry = json.loads(Path(args.folder, "groups.json").read_text())["thyroid"]
    for seed in range(3):
        problem = Problem(args.folder, "thyroid", entry, seed)
        problem.matrix *= 1000
        problem.prices = {group: price - 2.10 for group, price in entry["prices"].items()}
        risk, _ = ours(problem, shared_costs={tuple(problem.groups): 2.10})
        print(f"Split {seed}: ${risk:.2f} a patient")


def noise(args):
    """Three groups matter and the others are noise. Each has two columns and costs 0.01."""
    for n_groups in (10, 30, 100):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(9000, 2 + 2 * n_groups))
        y = X[:, [0, 2, 4, 6]] @ [1, 1.5, 1, 0.7] + 0.5 * rng.normal(size=len(X)) > 0
        groups = {f"g{k}": [2 * k + 2, 2 * k + 3] for k in range(n_groups)}
        started = process_time()
        model = MultiStageClassifier(0.01, costly_features=groups, random_state=0)
        model.fit(X[:3000], y[:3000])
        seconds, bought = process_time() - started, model.purchases(X[3000:])
        print(
            f"{n_groups} groups: {seconds:.1f} s, risk {1 - model.score(X[3000:], y[3000:]):.4f}, "
            f"{bought[:, 3:].mean():.3%} of the noise bought"
        )


if __name__ == "__main__":
    cases = {case.__name__: case for case in (tables, thyroid, noise)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--regression", action="store_true")
    parser.add_argument("--sets", nargs="+")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        cases[arguments.case](arguments)
