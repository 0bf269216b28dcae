"""
Table 1: hinge_c against the baselines
======================================

Population risks on the synthetic task with five classes: the mean and the standard deviation over
ten training samples of 10,000 rows. As in the paper, the baselines use small networks trained on
cross-entropy, and set their thresholds on held-out rows. Learning to defer (L2D) runs with the
paper's alpha, which is the expert's accuracy, and with the alpha of 1 that makes it consistent.

This example takes a few minutes, so it is not run when the manual is built.
:doc:`/benchmarks/synthetic` shows its output.
"""

import warnings
from collections import defaultdict

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import TwoStageClassifier, cost_path
from sklearn_twostage.baselines import ConfidenceCascade, LearningToDefer
from sklearn_twostage.oracles import SlantedSigmoidTask

warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.neural_network")
task, costs = SlantedSigmoidTask(n_classes=5), [0.03, 0.05, 0.07]
train, held_out = slice(8000), slice(8000, None)


def frozen_network(table, y, seed):
    mlp = MLPClassifier((16, 16), activation="tanh", solver="lbfgs", alpha=1e-2, max_iter=300)
    network = make_pipeline(StandardScaler(), mlp.set_params(random_state=seed))
    return FrozenEstimator(network.fit(table[train], y[train]))


def fit_all(seed):
    """Yield each method's name and its model, for each cost."""
    X, Z, y = task.sample(10_000, random_state=seed)
    first, second = frozen_network(X, y, seed), frozen_network(np.hstack([X, Z]), y, seed)
    kernel = {"kernel": "rbf", "gamma": 10, "random_state": seed}
    for c in costs:
        for name, rule in [("CT-c", "cost"), ("CT", "tuned"), ("Soft deferral", "soft")]:
            cascade = ConfidenceCascade(
                c, rule=rule, first_stage=first, second_stage=second, random_state=seed
            )
            yield name, cascade.fit(X[held_out], Z[held_out], y[held_out])
        for name, weight in [("L2D, alpha = accuracy", "accuracy"), ("L2D, alpha = 1", 1)]:
            l2d = LearningToDefer(c, second_stage=second, n_components=150, alpha=1e-6, **kernel)
            yield name, l2d.set_params(expert_alpha=weight).fit(X, Z, y)
    for model in cost_path(TwoStageClassifier(router="surrogate", **kernel), X, y, Z=Z, cs=costs):
        yield "hinge_c", model


risks = defaultdict(lambda: defaultdict(list))
for seed in range(10):
    for name, model in fit_all(seed):
        risks[name][model.c].append(task.risk(model, model.c))

print(" " * 23 + "".join(f"{f'c = {c}':<20}" for c in costs))
for name, by_cost in risks.items():
    cells = [f"{np.mean(by_cost[c]):.4f} +/- {np.std(by_cost[c]):.4f}   " for c in costs]
    print(f"{name:<23}" + "".join(cells))
print(f"{'Bayes':<23}" + "".join(f"{task.bayes_risk(c):<20.4f}" for c in costs))
