"""Draw the README's figure: test risk against the price, on one table, over three seeds.

python benchmarks/cost_curve.py DATA_FOLDER doc/benchmarks/cost_curve.png
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from _cascade import Cascade
from _tables import load_tables, split

from sklearn_twostage import TwoStageClassifier, cost_path

STYLES = {
    "never buy": {"color": "0.45", "linestyle": "--"},
    "always buy": {"color": "0.45", "linestyle": ":"},
    "boosted trees and a confidence threshold": {"color": "C1"},
    "TwoStageClassifier": {"color": "C0", "linewidth": 2.5},
}


def curves(table, prices, seed):
    X, X_test, y, y_test = split(table, seed)
    model = TwoStageClassifier(costly_features=table.costly, random_state=seed)
    path = cost_path(model.set_params(on_missing="first_stage"), X, y, cs=prices)
    first, second = (
        np.mean(
            path[0].classes_[path[0].stage_proba(X_test, option=stage).argmax(axis=1)] != y_test
        )
        for stage in (0, 1)
    )
    cascade = Cascade.of("boosted", seed).fit(X[table.cheap], X, y)
    return [
        np.full(len(prices), first),
        second + prices,
        cascade.risks(X_test[table.cheap], X_test, y_test, prices),
        [1 - fitted.score(X_test, y_test) for fitted in path],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("figure")
    parser.add_argument("--table", default="nhanes_diabetes")
    parser.add_argument("--title", default="Diabetes in NHANES: order the blood tests?")
    args = parser.parse_args()

    (table,) = (table for table in load_tables(args.folder) if table.name == args.table)
    prices = np.linspace(0, 2 * max(table.prices), 16)
    risks = np.mean([curves(table, prices, seed) for seed in range(3)], axis=0)
    fig, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for risk, (label, style) in zip(risks, STYLES.items(), strict=True):
        ax.plot(prices, risk, label=label, **style)
    ax.set(xlabel="Price c, as a share of the cost of an error", xlim=prices[[0, -1]])
    ax.set(ylabel="Test risk: error + c * share bought", title=args.title)
    ax.set_ylim(0.97 * risks.min(), 1.08 * risks[[0, 2]].max())
    ax.legend(loc="lower right")
    fig.savefig(args.figure, dpi=110)


if __name__ == "__main__":
    main()
