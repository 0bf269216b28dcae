"""Population excess risk on the synthetic task of Regol et al., with five classes.

Prints one table row for each method: the mean and the standard deviation over the seeds, at each
cost. For example::

    python benchmarks/synthetic.py --rows 10000
    python benchmarks/synthetic.py --rows 100000 --methods hinge_c defaults
"""

import argparse
import warnings
from functools import cached_property, partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import TwoStageClassifier, cost_path
from sklearn_twostage.baselines import ConfidenceCascade, CrossEntropyTwoStage, LearningToDefer
from sklearn_twostage.oracles import SlantedSigmoidTask

TASK = SlantedSigmoidTask(n_classes=5)
COSTS = (0.03, 0.05, 0.07)
SEARCH_ROWS = 10_000


def network(seed):
    mlp = MLPClassifier(
        (16, 16), activation="tanh", solver="lbfgs", alpha=1e-2, max_iter=300, random_state=seed
    )
    return make_pipeline(StandardScaler(), mlp)


class Trial:
    """One training sample, as a table [X, Z], and what several methods share on it."""

    def __init__(self, n_rows, seed):
        X, Z, self.y = TASK.sample(n_rows, random_state=seed)
        self.table, self.seed = np.hstack([X, Z]), seed
        self.common = {"costly_features": [1], "random_state": seed}
        self.n_train = n_rows * 4 // 5

    @cached_property
    def gamma(self):
        """The kernel width that cross-validation picks for hinge_c."""
        model = TwoStageClassifier(kernel="rbf", router="surrogate", **self.common)
        search = GridSearchCV(model, {"gamma": [0.1, 1, 10, 100]}, cv=2, refit=False)
        return search.fit(self.table[:SEARCH_ROWS], self.y[:SEARCH_ROWS]).best_params_["gamma"]

    @cached_property
    def networks(self):
        """Both stages, trained on four fifths of the rows."""
        table, y = self.table[: self.n_train], self.y[: self.n_train]
        return [FrozenEstimator(network(self.seed).fit(part, y)) for part in (table[:, :1], table)]

    def hinge_c(self, **params):
        model = TwoStageClassifier(kernel="rbf", gamma=self.gamma, router="surrogate", **params)
        return cost_path(model.set_params(**self.common), self.table, self.y, cs=COSTS)

    def defaults(self):
        return cost_path(TwoStageClassifier(**self.common), self.table, self.y, cs=COSTS)

    def cascade(self, rule):
        stages = dict(zip(("first_stage", "second_stage"), self.networks, strict=True))
        held_out = self.table[self.n_train :], self.y[self.n_train :]
        return [
            ConfidenceCascade(c, rule=rule, **stages, **self.common).fit(*held_out) for c in COSTS
        ]

    def kernel_baseline(self, cls, **params):
        kernel = {"kernel": "rbf", "gamma": 10, "n_components": 150, "alpha": 0.01 / len(self.y)}
        return [cls(c, **kernel, **params, **self.common).fit(self.table, self.y) for c in COSTS]


METHODS = {
    "hinge_c": Trial.hinge_c,
    "separate": partial(Trial.hinge_c, max_rounds=0),
    "defaults": Trial.defaults,
    "CT": partial(Trial.cascade, rule="tuned"),
    "CT-c": partial(Trial.cascade, rule="cost"),
    "soft": partial(Trial.cascade, rule="soft"),
    "L2D": lambda trial: trial.kernel_baseline(LearningToDefer, second_stage=trial.networks[1]),
    "cross-entropy": partial(Trial.kernel_baseline, cls=CrossEntropyTwoStage),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000, help="training rows")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args()
    # The networks have a fixed budget of iterations.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.neural_network")

    trials = [Trial(args.rows, seed) for seed in args.seeds]
    print(f"{'excess risk':<15}" + "".join(f"{f'c = {c}':<20}" for c in COSTS))
    for name in args.methods:
        excess = [
            [
                TASK.risk(model, c) - TASK.bayes_risk(c)
                for model, c in zip(METHODS[name](trial), COSTS, strict=True)
            ]
            for trial in trials
        ]
        cells = (f"{np.mean(e):.4f} +/- {np.std(e):.4f}   " for e in zip(*excess, strict=True))
        note = f"gamma {[trial.gamma for trial in trials]}" if name == "hinge_c" else ""
        print(f"{name:<15}{''.join(cells)}{note}", flush=True)


if __name__ == "__main__":
    main()
