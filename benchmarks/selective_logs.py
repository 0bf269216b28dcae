"""Measure learning and judging from logs in which the costly columns were bought selectively.

python benchmarks/selective_logs.py DATA_FOLDER              # all four parts
python benchmarks/selective_logs.py --parts coverage loop    # the simulations alone
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from _rst import print_table, summary
from _tables import Table, add_table_arguments, chosen_tables, split
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import (
    MultiStageClassifier,
    TwoStageClassifier,
    TwoStageRegressor,
    cost_path,
)
from sklearn_twostage.metrics import estimate_risk
from sklearn_twostage.oracles import GaussianTask

#: The chances of a case and of any other row under selection on the outcome.
CASES, OTHERS = 0.8, 0.15
TASK, PRICE = GaussianTask([[0, 0, 0], [1, 0.5, 2]], n_cheap=2, prior=0.3), 0.05


def rules(case: np.ndarray, column: np.ndarray, doubt: np.ndarray) -> dict[str, np.ndarray]:
    """Return each row's chance under several rules, which all buy for as many rows."""
    on_outcome = np.where(case, CASES, OTHERS)
    share = on_outcome.mean()
    column, doubt = (2 * rankdata(values) / len(case) - 1 for values in (column, doubt))

    def tilted(log_odds: np.ndarray) -> np.ndarray:
        return expit(log_odds + brentq(lambda a: expit(log_odds + a).mean() - share, -20, 20))

    return {
        "Fair": np.full(len(case), share),
        "Outcome": on_outcome,
        "Column": tilted(2.5 * column),
        "Doubt": tilted(3 * doubt),
        "Both": tilted(case * (2 + 2 * column) - column),
        "Band": 1.0 * (doubt >= np.quantile(doubt, 1 - share)),
    }


def table_risks(table: Table, seed: int, names: list[str] | None) -> dict[str, float]:
    """Return the test risk after training on each log, as a mean over the table's prices."""
    X, X_test, y, y_test = split(table, seed)
    cheap = pd.get_dummies(X[table.cheap], dtype=float)
    old = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=500))
    doubt = -old.fit(cheap, y).predict_proba(cheap).max(axis=1)
    # The cases are the rarer classes that together make up at most half of the rows.
    shares = pd.Series(y).value_counts(normalize=True, ascending=True)
    case = np.isin(y, shares.index[shares.cumsum() <= 0.5])
    column = cheap.iloc[:, np.argmax(cheap.nunique())].fillna(0)
    chances = rules(case, column.to_numpy(), doubt)
    logs = {name: (chance, None) for name, chance in chances.items()}
    logs["Uncorrected"] = chances["Outcome"], chances["Fair"]  # told, falsely, that it is fair
    luck, risks = np.random.default_rng(seed).random(len(y)), {}
    for name in ["Fair", *(names or list(logs)[1:])]:
        chance, told = logs[name]
        log = X.copy()
        log[table.costly] = X[table.costly].mask(pd.Series(luck >= chance, X.index), axis=0)
        model = TwoStageClassifier(costly_features=table.costly, random_state=seed)
        path = cost_path(model, log, y, cs=table.prices, propensity=told)
        risks[name] = 1 - np.mean([fitted.score(X_test, y_test) for fitted in path])
    return risks


def print_ratios(risks: pd.DataFrame, corner: str) -> None:
    ratios = risks.drop(columns="Fair").div(risks["Fair"], axis=0)
    cells = pd.concat([ratios, summary(ratios).loc[["Mean"]]]).map("{:.3f}".format)
    cells.insert(0, "Fair risk", risks["Fair"].map("{:.4f}".format))
    print_table(cells, corner)


def tables(args: argparse.Namespace) -> None:
    risks = {
        table.name: pd.DataFrame(
            [table_risks(table, seed, args.rules) for seed in range(args.seeds)]
        ).mean()
        for table in chosen_tables(args)
    }
    print_ratios(pd.DataFrame(risks).T, "Table")


def other_risks(seed: int, n_rows: int = 3000) -> Iterator[tuple[str, str, float]]:
    """Yield the risks of a regressor, of three classes and of a sequence, under each rule."""
    rng = np.random.default_rng(seed)
    noise, luck = rng.normal(size=(n_rows + 20_000, 4)), rng.random((n_rows, 1))
    scale = expit(2 * noise[:, 1])  # where it is small, the costly column hardly matters
    numbers = np.column_stack([noise[:, :2], scale * noise[:, 2]])
    amount = numbers @ [1, 0, 2] + noise[:, 3]
    three, two = rng.choice(3, len(noise), p=[0.7, 0.2, 0.1]), 1 * (rng.random(len(noise)) < 0.25)
    lines = {"first_stage": LinearRegression(), "second_stage": LinearRegression()}
    tasks = {
        "Regression": (TwoStageRegressor(1.0, costly_features=[2], **lines), numbers, amount),
        "Three classes": (
            TwoStageClassifier(PRICE, costly_features=[2, 3]),
            noise + np.array([[0, 0, 0, 0], [1, 0, 2, 0], [0, 1, 0, 2]])[three],
            three,
        ),
        "Sequence": (
            MultiStageClassifier(
                {2: 0.02, 3: 0.04}, costly_features=[2, 3], stage=LogisticRegression()
            ),
            noise + np.outer(two, [1, 0.5, 1.5, 2]),
            two,
        ),
    }
    for task, (model, X, y) in tasks.items():
        case = y[:n_rows] > (np.quantile(y, 0.75) if task == "Regression" else 0)
        doubt = X[:n_rows, 1] if task == "Regression" else -np.abs(X[:n_rows, :2] @ [1, 0.5] - 1.5)
        for name, chance in rules(case, X[:n_rows, 0], doubt).items():
            log = X[:n_rows].copy()
            log[:, 2:] = np.where(luck < chance[:, None], log[:, 2:], np.nan)
            if task == "Sequence":  # the second test follows the first, mostly if that was high
                follows = rng.random(n_rows) < (0.6 if name == "Fair" else expit(2 * log[:, 2]))
                log[~follows, 3] = np.nan
            model.set_params(random_state=seed).fit(log, y[:n_rows])
            unit = np.var(y[n_rows:]) if task == "Regression" else 1
            yield task, name, unit * (1 - model.score(X[n_rows:], y[n_rows:]))


def others(n_seeds: int = 2) -> None:
    found = [risk for seed in range(n_seeds) for risk in other_risks(seed)]
    frame = pd.DataFrame(found, columns=["task", "rule", "risk"])
    print_ratios(frame.pivot_table("risk", "task", "rule", sort=False), "Task")


def coverage(n_logs: int = 200, n_rows: int = 2000) -> None:
    """Count the logs whose 95% interval holds one model's true risk."""
    model = TwoStageClassifier(PRICE, kernel="linear", random_state=0).fit(*TASK.sample(2000, 0))
    truth, found = TASK.risk(model, PRICE), []
    for seed in range(1, n_logs + 1):
        X, Z, y = TASK.sample(n_rows, seed)
        luck = np.random.default_rng(seed).random((n_rows, 1))
        chances = rules(y == 1, X[:, 0], -np.abs(X @ [1, 0.5] - 1.5))
        for name, kind in ("Outcome", "known"), ("Outcome", "estimated"), ("Both", "estimated"):
            logged = np.where(luck < chances[name][:, None], Z, np.nan)
            told = chances[name] if kind == "known" else None
            estimate = estimate_risk(model, X, y, Z=logged, propensity=told)
            low, high = estimate.interval
            row = low <= truth <= high, estimate.risk - truth, high - low
            found.append((f"{name}, {kind}", *row))
    frame = pd.DataFrame(found, columns=["log", "Covered", "Bias", "Width"])
    means = frame.groupby("log", sort=False).mean()
    cells = means.map("{:.4f}".format).assign(Covered=means["Covered"].map("{:.1%}".format))
    print(f"The true risk is {truth:.4f}.\n")
    print_table(cells, "Rule and chances")


def loop_risks(seed: int, explore: float | None, n_rounds: int = 5, n_rows: int = 1000) -> float:
    """Return the true risk after some rounds of use. With ``explore=None`` every row has Z."""
    X, Z, y = TASK.sample((n_rounds + 1) * n_rows, seed)
    model = TwoStageClassifier(PRICE, random_state=seed)
    if explore is None:
        return TASK.risk(model.fit(X, Z, y), PRICE)
    chance = 1.0 * (X[:n_rows, :1] > 1)  # at first only the rows that look worst are tested
    logged = np.where(chance, Z[:n_rows], np.nan)
    for end in range(n_rows, len(y) + 1, n_rows):
        model.fit(X[:end], logged, y[:end], propensity=chance)
        if end < len(y):
            done = model.acquire(
                X[end : end + n_rows],
                lambda _, rows, end=end: Z[end + rows],
                explore=explore,
                random_state=seed,
            )
            logged, chance = np.r_[logged, done.table[:, 2:]], np.r_[chance, done.propensity]
    return TASK.risk(model, PRICE)


def loop(n_seeds: int = 3) -> None:
    ways = {"Full data": None, "explore=0.05": 0.05, "explore=0": 0}
    risks = pd.DataFrame(
        {name: [loop_risks(seed, rate) for seed in range(n_seeds)] for name, rate in ways.items()}
    )
    ratios = summary(risks.div(risks["Full data"], axis=0)).drop("Median").T
    cells = ratios.map("{:.3f}".format)
    cells.insert(0, "Risk", risks.mean().map("{:.4f}".format))
    print_table(cells, "Training")


def main() -> None:
    parts = ["tables", "others", "coverage", "loop"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_table_arguments(parser)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rules", nargs="+", help="only these columns of the tables' part")
    parser.add_argument("--seeds", type=int, default=1, help="splits of each table")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The log is silent")  # some rules are meant to be
    warnings.filterwarnings("ignore", "The new model seems worse")  # some rules read the label
    warnings.filterwarnings("ignore", "Column .* but never was in fit")  # a rare gap
    run = {"tables": lambda: tables(args), "others": others, "coverage": coverage, "loop": loop}
    for part in args.parts:
        run[part]()


if __name__ == "__main__":
    main()
