"""Set ModelRouter beside the best threshold cascade, and time it.

python benchmarks/routing.py                 # times, on a simulated log of nine models
python benchmarks/routing.py LOGS            # risks, on a folder of real logs
python benchmarks/routing.py LOGS --labels   # MultiStageClassifier on the logs that have labels
"""

import argparse
import json
import time
from functools import partial
from itertools import combinations
from pathlib import Path
from timeit import repeat

import numpy as np
import pandas as pd
from _rst import print_table
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import ModelRouter, MultiStageClassifier


def outputs_by_model(X: pd.DataFrame, models) -> dict[str, list[str]]:
    return {model: [name for name in X if name.startswith(f"{model}__")] for model in models}


def rival_risks(X, losses, prices, train, test) -> tuple[float, float]:
    """Return the test risks of the best single model, and of the best cascade of up to three."""
    passes_on = {}  # by model, whether each row falls short of each threshold
    for model in prices:
        if (column := f"{model}__confidence") in X:
            inner = np.nanquantile(X[column].iloc[train], np.linspace(0, 1, 41)[1:-1])
            passes_on[model] = np.less.outer(X[column].to_numpy(), [-np.inf, *inner, np.inf])

    def risks(chain, rows):
        """Return the risk at every combination of thresholds, with an axis for each."""
        loss = losses[list(chain)].to_numpy()[rows]
        changes = np.diff(loss, prepend=0) + [prices[model] for model in chain]
        risk = np.full((1, 1), changes[:, 0].sum())
        if len(chain) > 1:
            second = 1.0 * passes_on[chain[0]][rows]
            risk = risk + second.T @ changes[:, [1]]
        if len(chain) > 2:
            risk = risk + (second.T * changes[:, 2]) @ passes_on[chain[1]][rows]
        return risk.ravel() / len(rows)

    def best_of(lengths):
        chains = [chain for length in lengths for chain in combinations(prices, length)]
        chains = [chain for chain in chains if all(model in passes_on for model in chain[:-1])]
        chain = min(chains, key=lambda chain: risks(chain, train).min())
        return risks(chain, test)[risks(chain, train).argmin()]

    return best_of([1]), best_of([1, 2, 3])


def read_log(path: Path, models: list[str]) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series | None]:
    """Return the table that a router may read, the losses, and the labels if there are any."""
    log = pd.read_csv(path)
    losses = 1.0 - log[[f"{model}__correct" for model in models]].set_axis(models, axis=1)
    X = log.filter(regex="^(?!target$|question$|.*__correct$)")
    X = X.astype(dict.fromkeys(X.filter(regex="__answer$"), "category"))
    return X, losses, log.get("target")


def compare(folder: Path, sets: list[str] | None, labels: bool, n_splits: int) -> None:
    cells, ratios = {}, []
    for name, entry in json.loads((folder / "manifest.json").read_text()).items():
        if sets and name not in sets:
            continue
        models = list(entry["prices"])  # in the order in which a cascade may call them
        X, losses, target = read_log(folder / f"{name}.csv.gz", models)
        kind, y = (MultiStageClassifier, target) if labels else (ModelRouter, losses)
        if y is None:
            continue
        risks = []
        for seed in range(n_splits):
            train, test = np.array_split(np.random.default_rng(seed).permutation(len(X)), 2)
            level = entry["c"][seed % len(entry["c"])]
            prices = {model: level * entry["prices"][model] for model in models}
            ours = kind(prices, costly_features=outputs_by_model(X, models), random_state=seed)
            risk = 1 - ours.fit(X.iloc[train], y.iloc[train]).score(X.iloc[test], y.iloc[test])
            risks.append([*rival_risks(X, losses, prices, train, test), risk])
        single, cascade, risk = np.mean(risks, axis=0)
        by_split = [own / rival for _, rival, own in risks]
        ratios.append(risk / cascade)
        cells[name] = {
            "Single model": f"{single:.4f}",
            "Cascade": f"{cascade:.4f}",
            "Ours": f"{risk:.4f}",
            "Ratio": f"{risk / cascade:.3f}",
            "Range": f"{min(by_split):.2f} to {max(by_split):.2f}",
        }
    if not cells:
        raise SystemExit("No log is left to run. Check --sets, and that --labels has a target.")
    cells["Mean"] = {"Ratio": f"{gmean(ratios):.3f}"}
    print_table(pd.DataFrame(cells).T, "Log")


def simulate(n_rows: int = 1000, n_models: int = 9) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a log of questions with four options, and the losses of ever better models."""
    rng = np.random.default_rng(0)
    truth, ease = rng.integers(4, size=n_rows), rng.normal(size=n_rows)
    X, losses = pd.DataFrame({"length": rng.normal(-ease, 2)}), pd.DataFrame()
    for k, skill in enumerate(np.linspace(1, 3, n_models)):
        logits = rng.normal(size=(n_rows, 4)) + (skill + ease)[:, None] * np.eye(4)[truth]
        X[f"m{k}__answer"] = logits.argmax(axis=1)
        X[f"m{k}__confidence"] = logits.max(axis=1) - np.logaddexp.reduce(logits, axis=1)
        losses[f"m{k}"] = X[f"m{k}__answer"] != truth
    return X, losses


def seconds_a_call(function) -> float:
    return min(repeat(function, number=20, repeat=10, timer=time.process_time)) / 20


def time_serving() -> None:
    """Print the time of next_purchase as a multiple of a plain model's, by the calls made."""
    frame, losses = simulate()
    prices = dict(zip(losses, np.geomspace(0.005, 0.2, losses.shape[1]), strict=True))
    outputs = {m: frame.columns.isin(own) for m, own in outputs_by_model(frame, losses).items()}
    cells = {}
    for form, X in {"Frame": frame, "Array": frame.to_numpy()}.items():
        start = time.process_time()
        router = ModelRouter(prices, costly_features=outputs, random_state=0).fit(X, losses)
        cells[form] = {"Fit": f"{time.process_time() - start:.1f} s"}
        rows = getattr(X, "iloc", X)
        plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, losses["m0"])
        calls = router.purchases(X).sum(axis=1)
        queries = {0: rows[:1, :1]} | {k: rows[[np.argmax(calls == k)]] for k in np.unique(calls)}
        ratios = [
            seconds_a_call(partial(router.next_purchase, query))
            / seconds_a_call(partial(plain.predict, rows[:1]))
            for query in queries.values()
        ]
        cells[form] |= {f"After {k}": f"{r:.1f}" for k, r in zip(queries, ratios, strict=True)}
        # A query that makes k calls asks before each of them, and once more to be told to stop.
        mean = np.average(ratios, weights=[np.sum(calls >= k) for k in queries])
        cells[form]["Mean"] = f"{mean:.1f}"
    print_table(pd.DataFrame(cells).T, "X")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="without it, only measure times")
    parser.add_argument("--sets", nargs="+", help="only the logs with these names")
    parser.add_argument("--labels", action="store_true", help="learn from the class labels")
    parser.add_argument("--splits", type=int, default=6)
    args = parser.parse_args()
    if args.folder:
        compare(args.folder, args.sets, args.labels, args.splits)
    else:
        time_serving()


if __name__ == "__main__":
    main()
