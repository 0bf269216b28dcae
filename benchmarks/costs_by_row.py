"""Error costs that grow with a credit limit, against the rules that one would write by hand.

    python benchmarks/costs_by_row.py FOLDER

The table is credit_default, and Z is the payment history. The stakes are assumed: accepting a
client who defaults loses half the limit, and refusing a good one forgoes either a share of the
limit or a fixed sum. The rule by hand fits boosted trees, predicts the class of least expected
cost, and buys where that cost exceeds a threshold tuned out of fold. "one matrix" is the package
with the mean costs. Each figure is the mean cost of a test row over three splits.
"""

import argparse
from functools import partial

import numpy as np
from _tables import load_tables, split
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict

from sklearn_twostage import TwoStageClassifier

PRICES = (1000, 2500, 5000)
REFUSALS = {"a tenth of the limit": (0.1, 0), "20,000": (0, 20_000)}


def stakes(share, fixed, X):
    costs = np.zeros((len(X), 2, 2))
    costs[:, 0, 1], costs[:, 1, 0] = share * X["limit_bal"] + fixed, 0.5 * X["limit_bal"]
    return costs


def charged(costs, y, predicted):
    return costs[np.arange(len(y)), y, predicted]


def boosted(table, X, y, X_test):
    """Return each stage's probabilities: out of fold, and for the test rows."""
    types = {
        name: table.X[name].astype("category").dtype for name in X.select_dtypes(exclude="number")
    }
    X, X_test, stages = X.astype(types), X_test.astype(types), []
    for columns in (table.cheap, X.columns):
        trees = HistGradientBoostingClassifier(
            early_stopping=True,
            max_leaf_nodes=15,
            categorical_features="from_dtype",
            random_state=0,
        )
        held_out = cross_val_predict(trees, X[columns], y, cv=3, method="predict_proba")
        stages.append((held_out, trees.fit(X[columns], y).predict_proba(X_test[columns])))
    return list(zip(*stages, strict=True))


def by_hand(probabilities, costs, y):
    """Return the first stage's expected cost, and what each stage's answers cost."""
    expected = [np.einsum("ik,ikd->id", proba, costs) for proba in probabilities]
    return expected[0].min(axis=1), *(charged(costs, y, e.argmin(axis=1)) for e in expected)


def threshold_risk(held_out, test, price):
    doubt, first, second = held_out
    order = np.argsort(-doubt)
    n_bought = np.r_[0, (first - second - price)[order].cumsum()].argmax()
    threshold = np.r_[doubt[order], -np.inf][n_bought]
    doubt, first, second = test
    return np.where(doubt > threshold, second + price, first).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    (table,) = (t for t in load_tables(parser.parse_args().folder) if t.name == "credit_default")
    table = table._replace(y=1 * (table.y == "default"))
    risks = {}
    for seed in range(3):
        X, X_test, y, y_test = split(table, seed)
        held_out, tested = boosted(table, X, y, X_test)
        for refusal, terms in REFUSALS.items():
            function = partial(stakes, *terms)
            costs = function(X_test)
            rule = by_hand(held_out, function(X), y), by_hand(tested, costs, y_test)
            model = partial(TwoStageClassifier, 0, costly_features=table.costly, random_state=seed)
            models = [model(cost_matrix=m).fit(X, y) for m in (function, function(X).mean(axis=0))]
            for price in PRICES:
                row = [
                    charged(costs, y_test, m.predict(X_test)).mean()
                    + price * m.defer(X_test).mean()
                    for m in (fitted.with_cost(price) for fitted in models)
                ]
                risks.setdefault((refusal, price), []).append([*row, threshold_risk(*rule, price)])
    print(f"{'refusal':22}{'price':>7}{'by row':>10}{'one matrix':>12}{'by hand':>10}")
    for (refusal, price), rows in risks.items():
        ours, one, hand = np.mean(rows, axis=0)
        print(f"{refusal:22}{price:7,}{ours:10,.0f}{one:12,.0f}{hand:10,.0f}")


if __name__ == "__main__":
    main()
