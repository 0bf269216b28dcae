"""Route the sentences of SST-5 between a small and a large sentence encoder.

    python benchmarks/text_cascade.py DATA_FOLDER CACHE_FOLDER [--figure curve.png]

DATA_FOLDER holds ``sst5.csv.gz`` with the columns ``split`` (train, dev, test), ``text`` and
``target``. The first run downloads both encoders from huggingface.co and embeds every sentence.
Embeddings and each method's decisions are kept in CACHE_FOLDER; ``--refit`` renews the decisions.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _cascade import logistic_with
from scipy import stats
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss

import sklearn_twostage
from sklearn_twostage import baselines, neural

ENCODERS = ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"]
COSTS = [0.01, 0.03, 0.05, 0.06, 0.07, 0.08, 0.1, 0.13]


def embed(name, texts, cache):
    path = cache / f"sst5.{name.replace('/', '--')}.npy"
    if not path.exists():
        from sentence_transformers import SentenceTransformer

        np.save(path, SentenceTransformer(name).encode(list(texts), batch_size=64))
    embeddings = np.load(path)
    if len(embeddings) != len(texts):
        raise SystemExit(f"{path} was made from another file. Delete it.")
    return embeddings


def neural_models(train, dev):
    return (neural.TwoStageMLPClassifier(c, random_state=0).fit(*train) for c in COSTS)


def default_models(train, dev):
    model = sklearn_twostage.TwoStageClassifier(random_state=0).fit(*train)
    return map(model.with_cost, COSTS)


def cascade_models(train, dev):
    """Logistic stages. The dev split chooses their penalties and the threshold."""

    def stage(n_blocks):
        known, held = np.hstack(train[:n_blocks]), np.hstack(dev[:n_blocks])
        fits = [logistic_with(C, max_iter=1000).fit(known, train[2]) for C in (0.3, 1, 3, 9)]
        return FrozenEstimator(min(fits, key=lambda fit: log_loss(dev[2], fit.predict_proba(held))))

    stages = {"first_stage": stage(1), "second_stage": stage(2)}
    return (baselines.ConfidenceCascade(c, random_state=0, **stages).fit(*dev) for c in COSTS)


METHODS = {"neural": neural_models, "default": default_models, "cascade": cascade_models}


def decisions(model, X, Z, y):
    """Return, for each row, whether each stage is right and whether it is deferred."""
    answers = [model.stage_proba(X, Z, option=stage).argmax(axis=1) for stage in (0, 1)]
    return np.array([*(model.classes_[answers] == y), model.defer(X)], dtype=float)


def correct(first, second, deferred):
    return first + deferred * (second - first)


def gain_over_random(first, second, deferred):
    """Rows whose mean is the accuracy gained over deferring the same share at random.

    That gain is a covariance. Centring both factors accounts for the share being estimated.
    """
    gain = second - first
    return (deferred - deferred.mean()) * (gain - gain.mean())


def half_width(rows):
    return stats.t.ppf(0.975, len(rows) - 1) * stats.sem(rows)


def interval(rows):
    return f"{rows.mean():+.3f} ± {half_width(rows):.3f}"


def report(results):
    for name, runs in results.items():
        table = []
        for i, (c, run) in enumerate(zip(COSTS, runs, strict=True)):
            row = {
                "c": c,
                "first": run[0].mean(),
                "second": run[1].mean(),
                "deferred": run[2].mean(),
                "accuracy": correct(*run).mean(),
                "over random": interval(gain_over_random(*run)),
                "score": correct(*run).mean() - c * run[2].mean(),
            }
            if name != "cascade" and "cascade" in results:
                rival = results["cascade"][i]
                lead = correct(*run) - correct(*rival) - c * (run[2] - rival[2])
                row["score over cascade"] = interval(lead)
            table.append(row)
        print(f"\n{name}\n{pd.DataFrame(table).round(3).to_string(index=False)}")


def draw(results, path):
    fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    for name, runs in results.items():
        share = runs[:, 2].mean(axis=1)
        (line,) = left.plot(share, [correct(*run).mean() for run in runs], "o-", label=name)
        left.plot([0, 1], runs[:, :2].mean(axis=(0, 2)), ":", color=line.get_color())
        gains = [gain_over_random(*run) for run in runs]
        right.errorbar(share, np.mean(gains, axis=1), list(map(half_width, gains)), fmt="o-")
    left.plot([], [], ":", color="0.4", label="the same stages, routed at random")
    left.set(xlabel="Share deferred", ylabel="Test accuracy")
    left.legend()
    right.axhline(0, linestyle=":", color="0.4")
    right.set(xlabel="Share deferred", ylabel="Gain over random routing, 95% interval")
    fig.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--figure", type=Path)
    args = parser.parse_args()

    table = pd.read_csv(args.data / "sst5.csv.gz", keep_default_na=False)
    args.cache.mkdir(parents=True, exist_ok=True)
    columns = [*(embed(name, table.text, args.cache) for name in ENCODERS), table.target.to_numpy()]
    train, dev, test = (
        [values[table.split == split] for values in columns] for split in ("train", "dev", "test")
    )
    results = {}
    for name in args.methods:
        path = args.cache / f"sst5.decisions.{name}.npy"
        if args.refit or not path.exists():
            np.save(path, [decisions(model, *test) for model in METHODS[name](train, dev)])
        results[name] = np.load(path)
    report(results)
    if args.figure:
        draw(results, args.figure)


if __name__ == "__main__":
    main()
