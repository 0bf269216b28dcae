"""
Route texts among three language models
=======================================

**This example downloads three pretrained models from the Hugging Face Hub, about 0.7 GB in all.**
It needs ``pip install torch sentence-transformers pandas matplotlib`` and a CSV file of texts and
labels::

    python model_cascade.py reviews.csv --text-column review --label-column stars

It first trains the two stages of Regol, Cotnareanu, Glavas and Coates on the embeddings of a small
and a large encoder, and draws their figure 5. It then makes a fixed classifier of each of three
encoders, and lets :class:`~sklearn_twostage.ModelRouter` call them through ``acquire``. Both parts
print accuracy, use of the models and measured seconds. Last come the texts that go to the same
model at every price, as in the paper's figure 6.

The paper routes between LLaMA 3 8B and 70B, which are out of reach on a small CPU machine. The
defaults here have 23, 33 and 109 million parameters; ``--small``, ``--medium`` and ``--large`` take
other names or folders. ``--check`` only reads the file, and ``--help`` lists the other options.
"""

import argparse
import csv
import sys
import textwrap
import time
import warnings
import zlib
from collections import Counter
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_twostage import ModelRouter, neural

# %%
# Read the file
# -------------

MISSING_LABELS = r"|na|n/a|nan|null|#n/a|#[a-z/0]+[!?]"  # the last are a spreadsheet's errors
LAYOUT = "The first line must be the header; name the delimiter with --delimiter if it was misread."


def read_texts(path, text_column, label_column, encoding=None, delimiter=None):
    """Return the texts and their labels, or raise a ValueError that names the fault."""
    wanted = [text_column.strip().casefold(), label_column.strip().casefold()]
    if wanted[0] == wanted[1]:
        raise ValueError("--text-column and --label-column must differ.")
    as_text = {"header": None, "dtype": str, "keep_default_na": False, "skipinitialspace": True}
    try:
        cells = pd.read_csv(
            path, sep=delimiter, engine="python", encoding=encoding or "utf-8-sig", **as_text
        )
    except UnicodeError as error:
        raise ValueError(
            f"{error}. Name the encoding, as in --encoding cp1252 or utf-16."
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{error}. Put quotes around texts with delimiters. {LAYOUT}") from None
    cells = cells.fillna("").map(str.strip)
    header = cells.iloc[0].tolist()
    cells.columns = [name.casefold() for name in header]
    for name in wanted:
        if (count := list(cells.columns).count(name)) != 1:
            raise ValueError(
                f"it has {count or 'no'} columns named {name!r}; the first line reads as {header}. "
                f"Choose two with --text-column and --label-column. {LAYOUT}"
            )
    # Joined files repeat the header, and spreadsheets save empty rows.
    cells = cells[(cells != header).any(axis=1) & (cells != "").any(axis=1)]
    return cells[wanted[0]].to_numpy(object), checked_labels(cells[wanted[0]], cells[wanted[1]])


def checked_labels(texts, labels):
    lacking = (texts == "") | labels.str.fullmatch(MISSING_LABELS, case=False)
    if lacking.any():
        raise ValueError(f"row {lacking.idxmax() + 1} has no text or label. Fill it in or drop it.")
    numbers = pd.to_numeric(labels, errors="coerce")
    labels = labels.mask(numbers.notna(), numbers.map("{:.15g}".format))  # 4.0 is 4
    counts = labels.value_counts()
    if len(twice := counts.index[counts.index.str.casefold().duplicated()]):
        raise ValueError(f"the label {twice[0]!r} also occurs in another case. Use one form.")
    if len(counts) < 2:
        raise ValueError(
            f"{labels.name!r} must hold at least two classes, got {list(counts.index)}."
        )
    if len(lone := counts.index[counts == 1]):
        raise ValueError(
            f"{len(lone)} label(s), such as {lone[0][:40]!r}, occur only once. Check that "
            f"{labels.name!r} holds the classes, and remove or merge the rare ones."
        )
    return np.array(labels.tolist())


# %%
# Compare two stages with each model alone
# ----------------------------------------
# ``predict`` takes a function as Z, and calls it once with the positions of the deferred texts.
# The seconds include the embedding.


def load_encoder(name, device):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device=device)
    return lambda texts: model.encode(list(texts))


def fit_alone(embeddings, labels, **settings):
    """Train the same kind of network on one model's embeddings."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No costly features")
        return neural.TwoStageMLPClassifier(**settings).fit(embeddings, labels)


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def report(name, correct, share, seconds):
    print(f"{name:<20}{correct.mean():>10.3f}{share:>10.1%}{seconds:>10.2f}")


def compare(small, large, train, texts, labels, costs, trials, **settings):
    """Print the table. Return the figure's values, with shape (cost, trial, stage, curve)."""
    X, Z, y = train
    X_test, small_seconds = timed(lambda: small(texts))
    Z_test, large_seconds = timed(lambda: large(texts))

    print(f"{'':<20}{'accuracy':>10}{'deferred':>10}{'seconds':>10}")
    for name, known, new, share, embedding_seconds in [
        ("small model alone", X, X_test, 0, small_seconds),
        ("large model alone", Z, Z_test, 1, large_seconds),
    ]:
        model = fit_alone(known, y, random_state=0, **settings)
        predicted, seconds = timed(partial(model.predict, new))
        report(name, predicted == labels, share, embedding_seconds + seconds)

    def run_cascade(model):
        return model.predict(small(texts), Z=lambda rows: large(texts[rows]))

    curves = np.empty((len(costs), trials, 2, 3))
    for i, c in enumerate(costs):
        for trial in range(trials):
            model = neural.TwoStageMLPClassifier(c, random_state=trial, **settings).fit(X, Z, y)
            routes = model.route(X_test)
            if trial == 0:
                predicted, seconds = timed(partial(run_cascade, model))
                report(f"cascade, c = {c:g}", predicted == labels, routes.mean(), seconds)
            for stage in (0, 1):
                proba = model.stage_proba(X_test, Z_test, option=stage)
                correct, selected = model.classes_[proba.argmax(axis=1)] == labels, routes == stage
                on_selected = correct[selected].mean() if selected.any() else np.nan
                curves[i, trial, stage] = correct.mean(), on_selected, selected.mean()
    return curves


# %%
# Draw figure 5
# -------------
# Each stage's accuracy on all texts and on those that the router gives it. The bands are 95%
# intervals over the trials, which share the texts and differ in their seeds.


def draw(costs, curves, names):
    fig, axes = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
    styles = {
        "Accuracy on all texts": "C0o-",
        "Accuracy on the texts routed here": "C1s-",
        "Share of texts routed here": "k.--",
    }
    trials = curves.shape[1]
    for stage, ax in enumerate(axes):
        for curve, (label, style) in enumerate(styles.items()):
            values = curves[:, :, stage, curve]
            mean = values.mean(axis=1)
            (line,) = ax.plot(costs, mean, style, label=label)
            if trials > 1:
                half = stats.t.ppf(0.975, trials - 1) * values.std(axis=1, ddof=1) / trials**0.5
                ax.fill_between(costs, mean - half, mean + half, fc=line.get_color(), alpha=0.15)
        ax.set(xlabel="Cost of deferring, c", ylim=(-0.02, 1.02), title=names[stage])
    axes[0].set_ylabel("Accuracy or share")
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return fig


# %%
# Route among three fixed models
# ------------------------------
# A logistic regression on each encoder stands for a model that we cannot retrain. All that the
# router learns from is a log of their answers, their confidences and whether they were wrong.
# ``acquire`` then runs each model only on the texts that the router sends there.


def outputs_of(name, classes, proba):
    answer, confidence = classes[proba.argmax(axis=1)], proba.max(axis=1)
    return pd.DataFrame({f"{name} answer": answer, f"{name} confidence": confidence}).astype(
        {f"{name} answer": "category"}
    )


def describe(texts):
    return pd.DataFrame({"length": np.log([len(text) for text in texts])})


def route(encoders, embeddings, train, texts, labels, costs, shares):
    """Print a line for each cost. Return the chosen models, with shape (cost, text)."""
    heads, logged, losses = {}, {}, pd.DataFrame()
    for name, known in embeddings.items():
        stretch = FunctionTransformer(lambda vectors: 3 * vectors)  # this weakens the penalty
        heads[name] = make_pipeline(stretch, LogisticRegression(max_iter=1000)).fit(known, train[1])
        folds = KFold(5, shuffle=True, random_state=0)
        proba = cross_val_predict(heads[name], known, train[1], cv=folds, method="predict_proba")
        logged[name] = outputs_of(name, heads[name].classes_, proba)
        losses[name] = logged[name][f"{name} answer"].to_numpy() != train[1]
    log = pd.concat([describe(train[0]), *logged.values()], axis=1)
    outputs = {name: list(table) for name, table in logged.items()}

    def call(name, rows):
        proba = heads[name].predict_proba(encoders[name](texts[rows]))
        return outputs_of(name, heads[name].classes_, proba)

    print(f"\n{'share of texts sent to':<24}", *(f"{name:>7}" for name in heads), end="")
    print(f"{'accuracy':>10}{'seconds':>10}")
    chosen = []
    for c in costs:
        prices = {name: c * share for name, share in zip(heads, shares, strict=True)}
        router = ModelRouter(prices, costly_features=outputs, random_state=0).fit(log, losses)
        done, seconds = timed(partial(router.acquire, describe(texts), call))
        answers = [done.table[f"{name} answer"].iloc[i] for i, name in enumerate(done.predictions)]
        print(f"{f'router, c = {c:g}':<24}", *(f"{x:7.1%}" for x in done.bought.mean(0)), end="")
        print(f"{np.mean(answers == labels):>10.3f}{seconds:>10.2f}")
        chosen.append(done.predictions)
    return np.array(chosen)


def show_steady_texts(texts, chosen, names):
    """List what figure 6 does: texts that get the same model's answer at every price."""
    for name in names:
        steady = texts[(chosen == name).all(axis=0)]
        print(f"\n{len(steady)} of {len(texts)} texts go to the {name} model at every price")
        for text in steady[:3]:
            print("   ", textwrap.shorten(text, 200))


# %%
# The command line
# ----------------


def make_parser():
    parser = argparse.ArgumentParser(
        description="Route texts among three language models. Downloads them.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("csv", help="a file of texts and labels with a header row; it may be gzipped")
    add("--text-column", default="text", help="column of the texts")
    add("--label-column", default="target", help="column of the classes")
    add("--encoding", help="needed unless the file is UTF-8")
    add("--delimiter", help="needed if pandas can't tell it from the header")
    add("--check", action="store_true", help="describe the file and stop")
    add("--small", default="sentence-transformers/all-MiniLM-L6-v2", help="the model for X")
    add("--medium", default="sentence-transformers/all-MiniLM-L12-v2", help="the third model")
    add("--large", default="sentence-transformers/all-mpnet-base-v2", help="the model for Z")
    add("--costs", type=float, nargs="+", default=[0.01, 0.03, 0.06, 0.1], help="values of c")
    # The default models' layers have 11, 21 and 85 million parameters.
    add("--shares", type=float, nargs=3, default=[0.125, 0.25, 1], help="each model's share of c")
    add("--trials", type=int, default=5, help="fits for each cost")
    add("--rows", type=int, help="use a random sample of this many texts")
    add("--device", default="cpu", help="where to run the models, such as cuda")
    add("--figure", type=Path, default="model_cascade.png", help="where to save the figure")
    return parser


def main(argv=None):
    parser = make_parser()
    args = parser.parse_args(argv)
    if args.trials < 1 or not all(0 <= c < 1 for c in args.costs):
        parser.error("--trials must be at least 1, and each of --costs in [0, 1).")
    if not all(0 <= share <= 1 for share in args.shares):
        parser.error("each of --shares must be in [0, 1].")
    if not args.figure.parent.is_dir():
        parser.error(f"--figure: there is no folder {args.figure.parent}.")
    try:
        texts, labels = read_texts(
            args.csv, args.text_column, args.label_column, args.encoding, args.delimiter
        )
    except (OSError, EOFError, LookupError, ValueError, zlib.error) as error:
        parser.exit(2, f"Cannot read {args.csv}: {error}\n")
    print(f"{len(texts)} texts of {sum(map(len, texts))} characters in all")
    print("Classes:", dict(sorted(Counter(labels.tolist()).items())))
    if args.check:
        return

    try:
        n_rows = len(texts) if args.rows is None else min(args.rows, len(texts))
        sizes = {"train_size": n_rows - n_rows // 5, "test_size": n_rows // 5}
        train, test = train_test_split(range(len(texts)), stratify=labels, random_state=0, **sizes)
    except ValueError:
        parser.error(f"{n_rows} texts are too few to keep a fifth of each class for testing.")
    print(f"Training on {len(train)} texts and testing on {len(test)}", flush=True)
    try:
        encoders = {
            name: load_encoder(getattr(args, name), args.device)
            for name in ("small", "medium", "large")
        }
    except ImportError as error:
        parser.exit(2, f"{error}. Run `pip install sentence-transformers`.\n")
    except OSError as error:
        parser.exit(2, f"Cannot load a model. Check its name and the network: {error}\n")

    costs, held_out = sorted(args.costs), (texts[test], labels[test])
    embeddings = {name: encode(texts[train]) for name, encode in encoders.items()}
    pair = encoders["small"], encoders["large"]
    training = embeddings["small"], embeddings["large"], labels[train]
    curves = compare(*pair, training, *held_out, costs, args.trials, device=args.device)
    names = [f"First stage: {Path(args.small).name}", f"Second stage: + {Path(args.large).name}"]
    draw(costs, curves, names).savefig(args.figure, dpi=120)
    print(f"Saved {args.figure}")

    training = texts[train], labels[train]
    chosen = route(encoders, embeddings, training, *held_out, costs, args.shares)
    show_steady_texts(texts[test], chosen, encoders)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in any script
    main()
