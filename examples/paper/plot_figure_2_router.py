"""
Figure 2: the learned router
============================

A router trained on hinge_c, from 10,000 labelled rows, against the optimal one. It finds one strip
in each of the K - 1 bins, and the strips narrow as the cost rises. Their edges are only roughly
right, because near an edge deferring and keeping cost almost the same.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_twostage import TwoStageClassifier, cost_path
from sklearn_twostage.oracles import SlantedSigmoidTask

grid = np.linspace(-1, 1, 1000)[:, None]
fig, axes = plt.subplots(2, 2, figsize=(9, 5), sharex=True, sharey=True, layout="constrained")
for column, n_classes, gamma in zip(axes.T, (3, 5), (2, 10), strict=True):
    task = SlantedSigmoidTask(n_classes)
    X, Z, y = task.sample(10_000, random_state=0)
    hinge = TwoStageClassifier(kernel="rbf", gamma=gamma, router="surrogate", random_state=0)
    for ax, model in zip(column, cost_path(hinge, X, y, Z=Z, cs=[0.03, 0.07]), strict=True):
        excess = task.evaluate(model, model.c, n_points=8192).excess
        optimal = task.bayes_defer(grid, model.c)
        ax.fill_between(grid[:, 0], optimal, color="0.8", label="optimal router")
        ax.plot(grid, model.defer_proba(grid), label="learned router")
        ax.set_title(f"K = {n_classes}, c = {model.c}: excess risk {excess:.3f}")
fig.supxlabel("x")
fig.supylabel("weight on the second stage")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
plt.show()
