"""Time a path of 20 costs against separate fits, on one thread.

    python benchmarks/path.py DATA_FOLDER [--sets magic adult]

The costs span each table's own prices. The last two columns compare test risks, path minus
separate fits: the mean over the costs, and the largest difference in either direction.
"""

import argparse
import time

import numpy as np
from _tables import load_tables, split
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from sklearn_twostage import TwoStageClassifier, cost_path


def compare(table, router, kernel):
    X, X_test, y, y_test = split(table, 0)
    cs = np.geomspace(min(table.prices), max(table.prices), 20)
    model = TwoStageClassifier(
        costly_features=table.costly, router=router, on_missing="first_stage", random_state=0
    )
    model.set_params(kernel=kernel)
    start = time.process_time()
    path = cost_path(model, X, y, cs=cs)
    middle = time.process_time()
    separate = [clone(model).set_params(c=c).fit(X, y) for c in cs]
    path_time, fit_time = middle - start, (time.process_time() - middle) / len(cs)
    scores = [[fitted.score(X_test, y_test) for fitted in models] for models in (separate, path)]
    excess = np.subtract(*scores)
    print(
        f"{table.name:18}{router:11}{fit_time:8.2f}{path_time:8.2f}{path_time / fit_time:8.2f}"
        f"{excess.mean():+9.4f}{np.abs(excess).max():9.4f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", help="run only these tables")
    parser.add_argument("--kernel", default="auto")
    args = parser.parse_args()
    print(
        f"{'table':18}{'router':11}{'fit s':>8}{'path s':>8}{'in fits':>8}{'mean':>9}{'largest':>9}"
    )
    for table in load_tables(args.folder):
        if table.name in (args.sets or [table.name]):
            for router in ("gain", "surrogate"):
                compare(table, router, args.kernel)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
