"""Keep a loss: how often the target is missed, and the spend beside a threshold cascade's.

    python benchmarks/loss.py                       # 200 calibrations on a simulated task
    python benchmarks/loss.py LOGS [--sets NAME ...]

LOGS is a folder as for ``routing.py``.
"""

import argparse
import json
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from _rst import print_table
from scipy import stats
from sklearn.frozen import FrozenEstimator

from sklearn_twostage import GuaranteedLoss, ModelRouter, TwoStageClassifier
from sklearn_twostage.oracles import GaussianTask

CONFIDENCE, QUALITY = 0.9, 0.95


def promise():
    task, target, rows = GaussianTask([[0, 0], [1, 2]], n_cheap=1), 0.2, {}
    model = TwoStageClassifier(kernel="linear", random_state=0).fit(*task.sample(3000, 0))
    X, Z, _ = task.sample(50_000, random_state=1)
    posterior = task.posterior(X, Z)
    for confidence in (None, CONFIDENCE):
        keeper, errors = GuaranteedLoss(FrozenEstimator(model), target, confidence=confidence), []
        for seed in range(200):
            answers = keeper.fit(*task.sample(1000, 2 + seed)).predict(X, Z)
            errors.append(1 - posterior[np.arange(len(X)), answers].mean())
        missed = np.mean(np.array(errors) > target)
        rows[str(confidence)] = {"Mean error": f"{np.mean(errors):.3f}", "Missed": f"{missed:.1%}"}
    print_table(pd.DataFrame(rows).T, "``confidence``")


def cascades(log, losses, prices, train):
    """Return every row's loss and spend under the cascades that are best at some price of loss.

    A cascade is up to three models in order of price, with thresholds on a grid of quantiles.
    """
    unsure = {}
    for name in prices:
        if (sure := log.get(f"{name}__confidence")) is not None:
            grid = np.r_[-np.inf, sure.iloc[train].quantile(np.arange(1, 20) / 20), np.inf]
            unsure[name] = sure.to_numpy()[:, None] < grid
    best, factors = {}, np.geomspace(0.002, 5, 100) / max(prices.values())
    for models in (own for k in (1, 2, 3) for own in combinations(prices, k)):
        if not set(models[:-1]) <= set(unsure):
            continue
        going = np.ones((len(log), 1), dtype=bool)
        loss, spend = losses[[models[0]]].to_numpy(), prices[models[0]] * going
        for before, after in pairwise(models):
            width = unsure[before].shape[1]
            going = (going[:, :, None] & unsure[before][:, None]).reshape(len(log), -1)
            loss = np.where(going, losses[[after]].to_numpy(), loss.repeat(width, axis=1))
            spend = spend.repeat(width, axis=1) + prices[after] * going
        risks = loss[train].mean(axis=0) + np.outer(factors, spend[train].mean(axis=0))
        for k, own in enumerate(risks.argmin(axis=1)):
            if k not in best or risks[k, own] < best[k][0]:
                best[k] = risks[k, own], loss[:, own], spend[:, own]
    return [best[k][1:] for k in sorted(best)]


def promised_cascade(candidates, max_loss, rows):
    """Test the cascades from dear to cheap with the same bound, and keep the last that passes."""
    passed = None
    for loss, spend in candidates:
        errors = loss[rows].sum()
        if stats.beta.ppf(CONFIDENCE, errors + 1, len(rows) - errors) > max_loss:
            break
        passed = loss, spend
    return passed


def compare(folder, name, prices, seed):
    """Return the test loss and spend of both, or nothing if either can't make the promise."""
    log = pd.read_csv(Path(folder, f"{name}.csv.gz")).drop(columns="target", errors="ignore")
    losses = pd.DataFrame({model: 1.0 - log.pop(f"{model}__correct") for model in prices})
    outputs = {model: [c for c in log if c.startswith(f"{model}__")] for model in prices}
    log = log.astype({c: "category" for c in log if c.endswith("__answer")})
    max_loss = 1 - QUALITY * (1 - losses.mean().min())
    train, unseen, test = np.array_split(np.random.default_rng(seed).permutation(len(log)), 3)
    theirs = promised_cascade(cascades(log, losses, prices, train), max_loss, unseen)
    known, split = np.r_[train, unseen], np.split(np.arange(len(train) + len(unseen)), [len(train)])
    router = ModelRouter(prices, costly_features=outputs)
    model = GuaranteedLoss(router, max_loss, confidence=CONFIDENCE, cv=[split], random_state=seed)
    try:
        model.fit(log.iloc[known], losses.iloc[known])
    except ValueError:
        return {"Target": max_loss, "Refused": 1, "Cascade refused": int(theirs is None)}
    if theirs is None:
        return {"Target": max_loss, "Refused": 0, "Cascade refused": 1}
    chosen = losses.columns.get_indexer(model.predict(log.iloc[test]))
    return {
        "Target": max_loss,
        "Loss": losses.to_numpy()[test, chosen].mean(),
        "Spend": (model.purchases(log.iloc[test]) @ list(prices.values())).mean(),
        "Cascade's loss": theirs[0][test].mean(),
        "Its spend": theirs[1][test].mean(),
        "Refused": 0,
        "Cascade refused": 0,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--sets", nargs="+", default=["mmlu", "medmcqa", "triviaqa"])
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    if args.folder is None:
        return promise()
    entries, rows = json.loads(Path(args.folder, "manifest.json").read_text()), {}
    for name in args.sets:
        prices = entries[name]["prices"]
        runs = pd.DataFrame([compare(args.folder, name, prices, s) for s in range(args.seeds)])
        counts = runs.filter(like="efused")
        means = runs.drop(columns=counts.columns).mean().map("{:.3f}".format)
        rows[name] = pd.concat([means, counts.sum().astype(str)])
    print_table(pd.DataFrame(rows).T, "Log")


if __name__ == "__main__":
    main()
