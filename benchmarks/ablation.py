"""Split the risk on real tables among the features, the router and joint training.

    python benchmarks/ablation.py DATA_FOLDER [--kernels auto rbf linear]

Prints each variant's risk as a ratio to that of the first kernel's full model. The control is a
confidence threshold over the same separately trained stages. ``compare_policies`` tunes it on
other test rows, which favours it: the routers must make do with the training rows.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from _tables import load_tables, split
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from sklearn_twostage import TwoStageClassifier, cost_path, inspection


def variants(table, seed, kernel):
    X, X_test, y, y_test = split(table, seed)
    known = X_test[table.costly].notna().any(axis=1).to_numpy()  # a report needs every row's Z
    X_test, y_test = X_test[known], y_test[known]
    model = TwoStageClassifier(costly_features=table.costly, kernel=kernel, random_state=seed)

    def path(router, max_rounds):
        model.set_params(router=router, max_rounds=max_rounds)
        return cost_path(model, X, y, cs=table.prices)

    def risk(models):
        return 1 - np.mean([fitted.score(X_test, y_test) for fitted in models])

    separate = path("gain", 0)
    reports = [inspection.compare_policies(fitted, X_test, y_test) for fitted in separate]
    return {
        "threshold": np.mean([report.to_frame().risk["confidence cascade"] for report in reports]),
        "gain": risk(separate),
        "gain, joint": risk(path("gain", 10)),
        "surrogate": risk(path("surrogate", 0)),
        "surrogate, joint": risk(path("surrogate", 10)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--kernels", nargs="+", default=["auto", "rbf", "linear"])
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The linear hinge has collapsed")

    tables, reference = load_tables(args.folder), None
    for kernel in args.kernels:
        risks = pd.DataFrame(
            {
                table.name: pd.DataFrame(
                    variants(table, seed, kernel) for seed in range(args.seeds)
                ).mean()
                for table in tables
            }
        ).T
        reference = risks["gain, joint"] if reference is None else reference
        ratios = risks.div(reference, axis=0)
        ratios.loc["geometric mean"] = gmean(ratios)
        print(f"\nkernel={kernel}\n{ratios.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
