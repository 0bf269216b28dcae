"""How often a monitor cries wolf, and how often it names a fault.

    python benchmarks/monitor.py faults FOLDER [--sets NAME ...] [--batches N]
    python benchmarks/monitor.py thyroid FOLDER
    python benchmarks/monitor.py vendor LOGS

FOLDER is laid out as for ``sequences.py``. LOGS holds ``mmlu.csv.gz``, with the columns
``<model>__correct`` and ``<model>__confidence``, and a ``manifest.json`` with the models' prices.
"""

import argparse
import json
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from _rst import print_table
from sklearn.model_selection import train_test_split

from sklearn_twostage import ModelRouter, MultiStageClassifier, MultiStageRegressor, TwoStageWarning
from sklearn_twostage.inspection import Monitor

TABLES = ["thyroid", "heloc", "magic", "king_county"]
BATCH, TRAINING, REFERENCE = 500, 3000, 2000
#: Faults are put into the groups that at least this share of the rows buy.
OFTEN = 0.2


class Service:
    """A model fitted on some of a table's rows. The others are its references and batches."""

    def __init__(self, folder, name):
        entry = json.loads(Path(folder, "groups.json").read_text())[name]
        as_text = dict.fromkeys(entry["categorical"], str)
        frame = pd.read_csv(Path(folder, f"{name}.csv.gz"), dtype=as_text)
        self.cheap, self.groups, y = entry["cheap"], entry["groups"], frame["target"].to_numpy()
        table = frame[[*self.cheap, *(c for own in self.groups.values() for c in own)]]
        scale = entry["c"][1] / sum(entry["prices"].values())
        prices = {group: scale * price for group, price in entry["prices"].items()}
        shared = {"costly_features": self.groups, "empty_means": "result", "random_state": 0}
        self.costs, self.model = None, MultiStageRegressor(prices, **shared)
        if misses := entry.get("miss_costs"):
            self.costs = np.diag(misses) @ (1 - np.eye(len(misses)))
            self.model = MultiStageClassifier(prices, cost_matrix=self.costs, **shared)
            y = np.unique(y, return_inverse=True)[1]
        X, self.X, known, self.y = train_test_split(table, y, train_size=TRAINING, random_state=0)
        self.model.fit(X, known)

    def serve(self, table):
        return self.model.acquire(table[self.cheap], lambda group, rows: table.iloc[rows])

    def row_risks(self):
        done = self.serve(self.X)
        if self.costs is None:
            return (self.y - done.predictions) ** 2 + done.spend
        return self.costs[self.y, done.predictions] + done.spend

    def split(self, rng):
        return np.split(rng.permutation(len(self.y)), [min(REFERENCE, len(self.y) // 2)])

    def monitor(self, rng):
        """Return a monitor with a new reference, and the rows that are left."""
        reference, rest = self.split(rng)
        return Monitor(self.model).fit(self.X.iloc[reference], self.y[reference]), rest


def rounded_like(values, column):
    """Round as the column is rounded, so that no further digit gives a fault away."""
    decimals = next(
        (d for d in range(8) if np.allclose(column.dropna().round(d), column.dropna())), 8
    )
    return values.round(decimals)


def faults(service, batch, shares, rng):
    """Yield each kind of fault in a random bought column: the table, and the names to blame."""
    numbers = batch.select_dtypes("number")
    owner = {c: g for g, own in service.groups.items() for c in own if shares[g] >= OFTEN}
    columns = [c for c in owner if c in numbers and service.X[c].nunique() > 2]
    column = rng.choice(columns)
    names, own = {column, owner[column]}, service.X[column]
    yield "Scaled by 0.7", batch.assign(**{column: 0.7 * batch[column]}), names
    rounded = rounded_like(0.7 * batch[column], own)
    yield "Scaled by 0.7, then rounded", batch.assign(**{column: rounded}), names
    factor = rng.choice([2.2, 10, 1 / 2.54, 1 / 18])  # pounds, millimetres, inches, mmol/L
    yield "Another unit", batch.assign(**{column: rounded_like(factor * batch[column], own)}), names
    group = owner[column]
    yield "No results", batch.assign(**dict.fromkeys(service.groups[group], np.nan)), {group}
    costly = {c: g for g, own in service.groups.items() for c in own if c in numbers}
    near = [c for c in costly if costly[c] == group and c != column]
    other = rng.choice(near or [c for c in costly if c != column])
    swapped = batch.assign(**{column: batch[other], other: batch[column]})
    yield "Swapped columns", swapped, names | {other, costly[other]}


def tilt(service, rng):
    """Return each row's chance in a population where one cheap column is higher or lower."""
    cheap = service.X[service.cheap].select_dtypes("number")
    varied = [c for c in cheap if cheap[c].value_counts(normalize=True).iloc[0] < 0.9]
    ranks = cheap[rng.choice(varied)].rank(pct=True).fillna(0.5).to_numpy()
    return np.exp(rng.choice([-3, 3]) * ranks)  # 20 times as likely at one end as at the other


def simulate(service, n_batches):
    rng, found, risks = np.random.default_rng(0), defaultdict(list), service.row_risks()
    costly = {*service.groups, *(c for own in service.groups.values() for c in own)}
    for turn in range(n_batches):
        monitor, rest = service.monitor(rng)
        for _ in range(3):
            rows = rng.choice(rest, BATCH, replace=False)
            batch = service.X.iloc[rows]
            report = monitor.check(batch, service.y[rows])
            found["Clean: any alarm"].append(bool(report.alarms))
        for kind, table, names in faults(service, batch, monitor.reference_.shares, rng):
            subjects = {alarm.subject for alarm in monitor.check(table).alarms}
            found[f"{kind}: named"].append(bool(subjects & names))
            found["Any fault: another test blamed too"].append(bool(subjects & costly - names))
        chance = tilt(service, rng)[rest]
        chance = np.minimum(BATCH * chance / chance.sum(), 1)
        rows = rest[rng.random(len(rest)) < chance]
        report = monitor.check(service.X.iloc[rows])
        found["New population: noticed"].append(any(a.subject is None for a in report.alarms))
        found["New population: a test blamed"].append(
            any(a.subject in costly for a in report.alarms)
        )
        # The truth is the risk of all such rows, since 500 labels are far too noisy to tell it.
        truth = np.average(risks[rest], weights=chance)
        error = abs(report.expected_risk / truth - 1)
        found["Its risk: within 10%"].append(error <= 0.1)
        found["Its risk: mean error"].append(error)
        found["Its risk: bias"].append(report.expected_risk / truth - 1)
        many = np.random.default_rng(turn).choice(rest, 10 * BATCH, p=chance / chance.sum())
        error = abs(monitor.check(service.X.iloc[many]).expected_risk / truth - 1)
        found["Mean error with 5,000 rows a batch"].append(error)
        found["Mean error of the batch's labels"].append(abs(risks[rows].mean() / truth - 1))
    # Even if nothing changes and all labels are known, a reference differs from the other rows.
    for _ in range(1000):
        reference, rest = service.split(rng)
        error = abs(risks[reference].mean() / risks[rest].mean() - 1)
        found["Reference's labels: within 10%"].append(error <= 0.1)
        found["Reference's labels: mean error"].append(error)
    return {name: f"{np.mean(values):.1%}" for name, values in found.items()}


def thyroid(folder):
    service = Service(folder, "thyroid")
    monitor, rest = service.monitor(np.random.default_rng(0))
    table, y = service.X.iloc[rest], service.y[rest]
    low = table.assign(TSH=rounded_like(0.7 * table["TSH"], service.X["TSH"]))
    healthy = np.bincount(y).argmax()
    for name, rows in {"As it was": table, "TSH 30% low": low}.items():
        done = service.serve(rows)
        missed = ((done.predictions == healthy) & (y != healthy)).sum()
        print(f"{name}: {missed} of {(y != healthy).sum()} missed, spend {done.spend.mean():.4g}")
        print(monitor.check(service.serve(rows.iloc[:BATCH])), end="\n\n")


def vendor(folder):
    prices = json.loads(Path(folder, "manifest.json").read_text())["mmlu"]["prices"]
    log = pd.read_csv(Path(folder, "mmlu.csv.gz")).sample(frac=1, random_state=0)
    outputs = {model: [f"{model}__confidence"] for model in prices}
    X = log[[own[0] for own in outputs.values()]]
    losses = pd.DataFrame({model: 1.0 - log[f"{model}__correct"] for model in prices})
    training, reference, batch = np.split(np.arange(len(X)), [(len(X) - BATCH) // 2, -BATCH])
    costs = {model: 0.1 * price for model, price in prices.items()}
    router = ModelRouter(costs, costly_features=outputs, random_state=0)
    router.fit(X.iloc[training], losses.iloc[training])
    monitor = Monitor(router).fit(X.iloc[reference], losses.iloc[reference])
    (column,) = outputs[max(prices, key=monitor.reference_.shares.get)]
    rows, lost = X.iloc[batch], losses.iloc[batch]
    changed = rows.assign(**{column: np.exp(rows[column])})
    for name, table in {"As it was": rows, f"{column} as a probability": changed}.items():
        print(f"{name}: accuracy {1 - np.diag(lost[router.predict(table)]).mean():.3f}")
        print(monitor.check(table), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["faults", "thyroid", "vendor"])
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", default=TABLES)
    parser.add_argument("--batches", type=int, default=100, help="with each fault")
    args = parser.parse_args()
    warnings.simplefilter("ignore", TwoStageWarning)  # serving notices the grossest faults too
    if args.command == "faults":
        columns = {name: simulate(Service(args.folder, name), args.batches) for name in args.sets}
        print_table(pd.DataFrame(columns), "Share of batches")
    else:
        {"thyroid": thyroid, "vendor": vendor}[args.command](args.folder)
