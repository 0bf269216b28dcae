"""
Figure 3: cross-entropy learns another router
=============================================

The cross-entropy surrogate defers where z carries more than g(c) nats about the class. On this task
z carries between 0.031 and 0.038 nats everywhere, whether or not it can change the answer. So with
g(c) = c even the surrogate's own optimum goes from deferring every row to deferring none within
that narrow range, while the optimal strips hardly move. A fitted router follows the noise in
between.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import entropy
from sklearn.pipeline import make_union

from sklearn_twostage import OptimalQuantizer
from sklearn_twostage.baselines import CrossEntropyTwoStage
from sklearn_twostage.oracles import SlantedSigmoidTask

task = SlantedSigmoidTask(n_classes=5)
X, Z, y = task.sample(10_000, random_state=0)
with_bins = make_union("passthrough", OptimalQuantizer(encode="onehot-dense")).fit(X, y)
grid = np.linspace(-1, 1, 500)[:, None]
entropy_given_z = [
    entropy(task.posterior(grid, np.full_like(grid, z)), axis=1) for z in np.arange(-0.99, 1, 0.02)
]
information = entropy(task.posterior(grid), axis=1) - np.mean(entropy_given_z, axis=0)

fig, axes = plt.subplots(2, 2, figsize=(9, 5), sharex=True, sharey=True, layout="constrained")
for ax, c in zip(axes.flat, (0.01, 0.03, 0.05, 0.07), strict=True):
    model = CrossEntropyTwoStage(c, alpha=1e-6).fit(with_bins.transform(X), Z, y)
    ax.fill_between(grid[:, 0], task.bayes_defer(grid, c), fc="0.85", label="optimal router")
    ax.plot(grid, information > c, "--", color="C1", lw=4, label="optimum of cross-entropy")
    ax.plot(grid, model.defer_proba(with_bins.transform(grid)), label="learned with cross-entropy")
    ax.set(title=f"c = {c}", xticks=np.linspace(-1, 1, 5))
fig.supxlabel("x")
fig.supylabel("weight on the second stage")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
plt.show()
