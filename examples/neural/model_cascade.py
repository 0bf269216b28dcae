"""
Route texts between a small and a large language model
======================================================

**This example downloads two pretrained models from huggingface.co, about 0.5 GB in all.** It
needs ``pip install torch sentence-transformers matplotlib`` and a CSV file of texts and labels::

    python model_cascade.py reviews.csv --text-column review --label-column stars

X is a small encoder's embedding of a text and Z is a larger one's. Training needs both for every
text. At prediction the large model runs only on the texts that are deferred. The script prints
accuracy, share deferred and measured seconds beside those of each model alone, and draws
figure 5 of Regol, Cotnareanu, Glavas and Coates.

The paper routes between LLaMA 3 8B and 70B, which are out of reach on a small CPU machine. The
defaults here have 23 and 109 million parameters; ``--small`` and ``--large`` take other names or
folders. ``--check`` only reads the file, and ``--help`` lists the other options.
"""

import argparse
import codecs
import csv
import gzip
import io
import re
import sys
import time
import unicodedata
import warnings
import zlib
from collections import Counter
from decimal import Decimal
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from sklearn.model_selection import train_test_split

from sklearn_twostage import neural

# %%
# Read the file
# -------------
# The header is the first row that names both columns, which also settles the delimiter.

MISSING_LABELS = {"", "na", "n/a", "#n/a", "nan", "null"}
MISSING_LABELS |= {"#div/0!", "#name?", "#num!", "#ref!", "#value!"}  # a spreadsheet's errors


def decode(path, encoding):
    content = Path(path).read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if content.startswith(b"PK\x03\x04"):
        raise ValueError("this is a workbook or a zip archive. Save the table as CSV.")
    if encoding is None:
        has_mark = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if has_mark else "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        raise ValueError(f"{error}. Name the file's encoding, as in --encoding cp1252.") from None
    if "\0" in text:
        raise ValueError("it holds NUL characters. Remove them, or try --encoding utf-16-le.")
    text = unicodedata.normalize("NFC", text.removeprefix("\ufeff")).replace("\xa0", " ")
    return re.sub(r"\r+\n?", "\n", text)


def records(text, delimiter, strict=False):
    """Yield the first line number and the stripped cells of each row that is not blank."""
    csv.field_size_limit(2**31 - 1)
    source = io.StringIO(text)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"the row at line {line} has a stray quote ({error}).") from None


def find_header(text, wanted):
    """Return the delimiter, the header's line and the positions of the wanted columns."""
    seen = []
    for delimiter in ",;\t|":
        for line, cells in records(text[:50_000], delimiter):
            seen.append((line, cells))
            names = [cell.casefold() for cell in cells]
            counts = [names.count(name.strip().casefold()) for name in wanted]
            if min(counts) > 0:
                if max(counts) > 1:
                    raise ValueError(f"line {line} names {wanted[np.argmax(counts)]!r} twice.")
                return delimiter, line, [names.index(name.strip().casefold()) for name in wanted]
    if not seen:
        raise ValueError("the file is empty.")
    _, header = min(seen, key=lambda row: (len(row[1]) < 2, row[0], -len(row[1])))
    absent = [name for name in wanted if name.casefold() not in map(str.casefold, header)]
    raise ValueError(
        f"there is no column {' or '.join(map(repr, absent))}; the columns seem to be {header}. "
        "Choose two with --text-column and --label-column."
    )


def tidy_label(label):
    """Spell 4, 4.0, 4,00 and 4e0 alike. Three decimals could be thousands, and are left alone."""
    label = " ".join(unicodedata.normalize("NFKC", label).split())
    if re.fullmatch(r"[+-]?\d+(([.,]\d+)?[eE][+-]?\d\d?|[.,](\d{1,2}|\d{4,}))?", label):
        return f"{Decimal(label.replace(',', '.')).normalize():f}"
    return label


def read_texts(path, text_column, label_column, encoding=None):
    """Return the texts and their labels, or raise a ValueError that names the fault."""
    if text_column.casefold() == label_column.casefold():
        raise ValueError("--text-column and --label-column must differ.")
    content = decode(path, encoding)
    delimiter, start, columns = find_header(content, [text_column, label_column])
    # Whatever stands above the header is a title, and need not be valid CSV.
    content = "\n" * (start - 1) + content.split("\n", start - 1)[-1]
    (_, header), *rows = records(content, delimiter, strict=True)
    texts, labels, spellings = [], [], {}
    for line, cells in rows:
        if cells == header:
            continue  # files that were joined repeat it
        if len(cells) <= max(columns) or any(cells[len(header) :]):
            raise ValueError(
                f"line {line} has {len(cells)} cell(s), but the header has {len(header)}. Remove "
                f"notes and totals, and put quotes around texts that contain {delimiter!r}."
            )
        text, label = cells[columns[0]], tidy_label(cells[columns[1]])
        if not text or label.casefold() in MISSING_LABELS:
            lacking = f"label ({label!r})" if text else "text"
            raise ValueError(f"line {line} has no {lacking}. Fill it in or remove the row.")
        if (known := spellings.setdefault(label.casefold(), label)) != label:
            raise ValueError(f"line {line} spells the label {known!r} as {label!r}. Use one form.")
        texts.append(text)
        labels.append(label)
    counts = Counter(labels)
    if len(counts) < 2:
        raise ValueError(f"{label_column!r} must hold at least two classes, got {list(counts)}.")
    if lone := [label for label, count in counts.items() if count == 1]:
        raise ValueError(
            f"{len(lone)} label(s), such as {lone[0][:40]!r}, occur only once. Check that "
            f"{label_column!r} holds the classes, and remove or merge the rare ones."
        )
    return np.array(texts, dtype=object), np.array(labels)


# %%
# Compare the cascade with each model alone
# -----------------------------------------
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
    X, Z, y = small(train[0]), large(train[0]), train[1]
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
# The command line
# ----------------


def make_parser():
    parser = argparse.ArgumentParser(
        description="Route texts between two language models. Downloads both.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("csv", help="a file of texts and labels with a header row; it may be gzipped")
    add("--text-column", default="text", help="column of the texts")
    add("--label-column", default="target", help="column of the classes")
    add("--encoding", help="needed unless the file is UTF-8 or UTF-16")
    add("--check", action="store_true", help="describe the file and stop")
    add("--small", default="sentence-transformers/all-MiniLM-L6-v2", help="the model for X")
    add("--large", default="sentence-transformers/all-mpnet-base-v2", help="the model for Z")
    add("--costs", type=float, nargs="+", default=[0.01, 0.03, 0.06, 0.1], help="values of c")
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
    if not args.figure.parent.is_dir():
        parser.error(f"--figure: there is no folder {args.figure.parent}.")
    try:
        texts, labels = read_texts(args.csv, args.text_column, args.label_column, args.encoding)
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
        small, large = load_encoder(args.small, args.device), load_encoder(args.large, args.device)
    except ImportError as error:
        parser.exit(2, f"{error}. Run `pip install sentence-transformers`.\n")
    except OSError as error:
        parser.exit(2, f"Cannot load a model. Check --small, --large and the network: {error}\n")

    costs, training = sorted(args.costs), (texts[train], labels[train])
    curves = compare(
        small, large, training, texts[test], labels[test], costs, args.trials, device=args.device
    )
    names = [f"First stage: {Path(args.small).name}", f"Second stage: + {Path(args.large).name}"]
    draw(costs, curves, names).savefig(args.figure, dpi=120)
    print(f"Saved {args.figure}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in any script
    main()
