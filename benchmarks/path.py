"""Time a path of 20 costs, as a multiple of one fit, on one thread.

python benchmarks/path.py [DATA_FOLDER] --sets magic
"""

import argparse
import time
import timeit

import numpy as np
import pandas as pd
from _rst import print_table
from _tables import add_table_arguments, chosen_tables, split
from threadpoolctl import threadpool_limits

from sklearn_twostage import TwoStageClassifier, cost_path

SETTINGS = {
    "The defaults": {},
    "Linear, gain router": {"kernel": "linear"},
    "Linear, surrogate router": {"kernel": "linear", "router": "surrogate"},
}


def in_fits(table, params):
    X, _, y, _ = split(table, 0)
    cs = np.geomspace(min(table.prices), max(table.prices), 20)
    model = TwoStageClassifier(np.median(cs), costly_features=table.costly, random_state=0)
    model.set_params(**params)
    path, fit = (
        timeit.timeit(work, timer=time.process_time, number=1)
        for work in (lambda: cost_path(model, X, y, cs=cs), lambda: model.fit(X, y))
    )
    return f"{path / fit:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_table_arguments(parser)
    cells = {
        f"Fits, on {table.name}": {name: in_fits(table, own) for name, own in SETTINGS.items()}
        for table in chosen_tables(parser.parse_args())
    }
    print_table(pd.DataFrame(cells), "Model")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
