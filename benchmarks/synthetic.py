"""Population excess risk on the synthetic task of Regol et al., with five classes.

Prints one table row for each method, in thousandths: the mean and the standard deviation over the
seeds, at each cost. For example::

    python benchmarks/synthetic.py
    python benchmarks/synthetic.py --rows 100000 --methods defaults hinge_c --seeds 0 1
"""

import argparse
from functools import cached_property, partial

import numpy as np
import pandas as pd
from _cascade import logistic_with
from _rst import print_table
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import OptimalQuantizer, TwoStageClassifier, cost_path
from sklearn_twostage.baselines import ConfidenceCascade, CrossEntropyTwoStage, LearningToDefer
from sklearn_twostage.oracles import SlantedSigmoidTask

TASK = SlantedSigmoidTask(n_classes=5)
COSTS = (0.03, 0.05, 0.07)
N_POINTS = 2**14
#: The inverse L2 strength of every logistic model.
C = 100


def columns_and_bins():
    return make_union("passthrough", OptimalQuantizer(encode="onehot-dense"))


def binned_logistic():
    logistic = logistic_with(C, solver="newton-cholesky")
    return make_pipeline(StandardScaler(), columns_and_bins(), logistic)


class Trial:
    """One training sample, as a table [X, Z]. Each method returns a model for each cost."""

    def __init__(self, n_rows, seed):
        X, Z, self.y = TASK.sample(n_rows, random_state=seed)
        self.table = np.hstack([X, Z])
        self.common = {"costly_features": [-1], "random_state": seed}
        self.n_train = n_rows * 4 // 5

    @cached_property
    def stages(self):
        """Both stages, trained on four fifths of the rows."""
        table, y = self.table[: self.n_train], self.y[: self.n_train]
        return [FrozenEstimator(binned_logistic().fit(part, y)) for part in (table[:, :1], table)]

    def two_stage(self, **params):
        # A path of three costs gives the same models as three separate fits.
        model = TwoStageClassifier(**params, **self.common)
        return cost_path(model, self.table, self.y, cs=COSTS)

    def cascade(self, rule):
        stages = dict(zip(("first_stage", "second_stage"), self.stages, strict=True))
        held_out = self.table[self.n_train :], self.y[self.n_train :]
        return [
            ConfidenceCascade(c, rule=rule, **stages, **self.common).fit(*held_out) for c in COSTS
        ]

    def on_bins(self, baseline, **params):
        """Fit a baseline that learns its own scores, from x, the bins of x, and z."""
        expand = make_column_transformer((columns_and_bins(), [0]), remainder="passthrough")
        params.update(self.common, alpha=1 / (C * len(self.y)))
        return [make_pipeline(expand, baseline(c, **params)).fit(self.table, self.y) for c in COSTS]


METHODS = {
    "binned": partial(
        Trial.two_stage, first_stage=binned_logistic(), second_stage=binned_logistic()
    ),
    "defaults": Trial.two_stage,
    "hinge_c": partial(Trial.two_stage, kernel="rbf", gamma=10, router="surrogate"),
    "CT": partial(Trial.cascade, rule="tuned"),
    "CT-c": partial(Trial.cascade, rule="cost"),
    "soft": partial(Trial.cascade, rule="soft"),
    # A linear score could not follow the other scores from bin to bin, as "defer" must.
    "L2D": partial(Trial.on_bins, baseline=LearningToDefer, kernel="poly", degree=2, cv=2),
    "cross-entropy": partial(Trial.on_bins, baseline=CrossEntropyTwoStage),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000, help="training rows")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args()

    trials = [Trial(args.rows, seed) for seed in args.seeds]
    bayes = np.array([TASK.bayes_risk(c) for c in COSTS])
    # A perfect first stage that never defers, and a perfect second stage that answers every row.
    perfect = {"never buy": TASK.bayes_risk(1), "always buy": TASK.bayes_risk(0) + np.array(COSTS)}
    cells = {name: [f"{e:.1f}" for e in 1000 * (risk - bayes)] for name, risk in perfect.items()}
    for name in args.methods:
        risks = [
            [
                TASK.risk(model, c, n_points=N_POINTS)
                for model, c in zip(METHODS[name](trial), COSTS, strict=True)
            ]
            for trial in trials
        ]
        cells[name] = [f"{e.mean():.1f} ± {e.std():.1f}" for e in 1000 * (risks - bayes).T]
    print_table(pd.DataFrame(cells, index=[f"c = {c}" for c in COSTS]).T, "Method")


if __name__ == "__main__":
    main()
