"""
Figure 2: the learned router
============================

Two routers, learned from 10,000 labelled rows, against the optimal one. With K classes the
optimal router defers in K - 1 strips, which narrow as the cost rises. The paper's router, a sigmoid
trained on hinge_c over kernel stages, splits some strips and adds false ones. The gain router, here
over logistic stages on binned columns, finds each strip once. An edge is hard to place, because
near it deferring and keeping cost almost the same.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_twostage import OptimalQuantizer, TwoStageClassifier, cost_path
from sklearn_twostage.oracles import SlantedSigmoidTask

stage = make_pipeline(
    StandardScaler(),
    make_union("passthrough", OptimalQuantizer(encode="onehot-dense")),
    FunctionTransformer(lambda features: 10 * features),  # a hundredth of the usual penalty
    LogisticRegression(solver="newton-cholesky"),
)
templates = {
    "hinge_c router": TwoStageClassifier(
        kernel="rbf", gamma=10, router="surrogate", random_state=0
    ),
    "gain router": TwoStageClassifier(first_stage=stage, second_stage=stage, random_state=0),
}

grid, costs = np.linspace(-1, 1, 1000)[:, None], [0.03, 0.07]
fig, axes = plt.subplots(2, 2, figsize=(9, 5), sharex=True, sharey=True, layout="constrained")
for column, n_classes in zip(axes.T, (3, 5), strict=True):
    task = SlantedSigmoidTask(n_classes)
    X, Z, y = task.sample(10_000, random_state=0)
    for ax, c in zip(column, costs, strict=True):
        ax.fill_between(grid[:, 0], task.bayes_defer(grid, c), fc="0.85", label="optimal router")
        ax.axhline(0.5, color="0.4", linestyle=":", label="defer above this line")
        ax.set(title=f"K = {n_classes}, c = {c}", xticks=np.linspace(-1, 1, 5))
    for name, template in templates.items():
        for ax, model in zip(column, cost_path(template, X, y, Z=Z, cs=costs), strict=True):
            ax.plot(grid, model.defer_proba(grid), label=name)
fig.supxlabel("x")
fig.supylabel("weight on the second stage")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
plt.show()
