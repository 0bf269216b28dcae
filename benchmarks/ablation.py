"""Split the risk on real tables among the stages, the router and joint training.

    python benchmarks/ablation.py [DATA_FOLDER] --binary

Prints each variant's risk as a ratio to that of the defaults. The control is a confidence
threshold over the default stages. ``compare_policies`` tunes it on other test rows, which favours
it: the routers must make do with the training rows.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from _rst import print_table, summary
from _tables import add_table_arguments, chosen_tables, split
from threadpoolctl import threadpool_limits

from sklearn_twostage import TwoStageClassifier, cost_path, inspection

VARIANTS = {
    "RBF kernel, gain router": {"kernel": "rbf"},
    "RBF kernel, surrogate router (the paper)": {"kernel": "rbf", "router": "surrogate"},
    "Linear, gain router": {"kernel": "linear"},
    "Linear, gain router, no joint rounds": {"kernel": "linear", "max_rounds": 0},
}


def ratios(table, seed):
    X, X_test, y, y_test = split(table, seed)
    known = X_test[table.costly].notna().any(axis=1).to_numpy()  # so that all see the same rows
    X_test, y_test = X_test[known], y_test[known]

    def path(**params):
        model = TwoStageClassifier(costly_features=table.costly, random_state=seed, **params)
        return cost_path(model, X, y, cs=table.prices)

    def risk(models):
        return 1 - np.mean([fitted.score(X_test, y_test) for fitted in models])

    defaults = path()
    reports = [inspection.compare_policies(fitted, X_test, y_test) for fitted in defaults]
    control = np.mean([report.to_frame().risk["confidence cascade"] for report in reports])
    risks = {name: risk(path(**params)) for name, params in VARIANTS.items()}
    return pd.Series({"Default stages, confidence threshold": control} | risks) / risk(defaults)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_table_arguments(parser)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The linear hinge has collapsed")
    by_table = pd.DataFrame([ratios(table, args.seed) for table in chosen_tables(args)])
    print_table(summary(by_table).T.map("{:.3f}".format), "Model")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
