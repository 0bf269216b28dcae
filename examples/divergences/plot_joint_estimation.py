"""
Learning the cuts and the rule together
=======================================

:class:`~sklearn_twostage.QuantizedClassifier` minimises a surrogate risk over quantizers and
discriminants at once. Then the choice of the loss matters even with endless data.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_twostage import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

# %%
# Only the hinge loss finds the best quantizer
# --------------------------------------------
# A feature with three values must be reduced to two levels. Cutting after the second value errs
# 0.325 of the time, and cutting after the first 0.35. The exponential loss is calibrated, but it
# is not equivalent to the 0-1 loss, and it prefers the worse cut.

joint = np.array([[7, 1], [9, 8], [4, 11]]) / 40
values, labels = np.indices(joint.shape).reshape(2, -1)
rng = np.random.default_rng(0)
sizes = [100, 300, 1000, 3000, 10_000, 100_000]


def population_error(loss, n_rows):
    counts = rng.multinomial(n_rows, joint.ravel())
    model = QuantizedClassifier(n_bins=2, loss=loss, n_restarts=0)
    model.fit(values[:, None], labels, sample_weight=counts)
    return 1 - model.score(values[:, None], labels, sample_weight=joint.ravel())


fig, ax = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
for loss in ["hinge", "exponential"]:
    errors = [np.mean([population_error(loss, n) for _ in range(30)]) for n in sizes]
    ax.semilogx(sizes, errors, "o-", label=loss)
    print(f"{loss}: error {errors[-1]:.4f} with {sizes[-1]} rows")
ax.axhline(0.325, color="gray", linestyle=":", label="least possible")
ax.set(xlabel="training rows", ylabel="population error, mean of 30 samples")
ax.legend()
plt.show()

# %%
# Cuts that only make sense together
# ----------------------------------
# Here the label is an exclusive or, with a tenth of the labels flipped. The second feature says
# nothing on its own, so binning it alone cuts it in the wrong place. The colours are the two
# classes, and the black lines are the cuts.

X = rng.random((6000, 2))
y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.3) ^ (rng.random(len(X)) < 0.1)
train, test = slice(2000), slice(2000, None)

together = QuantizedClassifier(n_bins=2, random_state=0).fit(X[train], y[train])
apart = SurrogateDivergence(OptimalQuantizer(n_bins=2), loss="zero_one").fit(X[train], y[train])
results = {
    "Each column alone": (
        [edges[1] for edges in apart.quantizer_.bin_edges_],
        -apart.score(X[test], y[test]),
    ),
    "Together": (np.concatenate(together.cuts_), 1 - together.score(X[test], y[test])),
}

fig, axes = plt.subplots(1, 2, figsize=(8, 4), sharey=True, layout="constrained")
for ax, (title, (cuts, error)) in zip(axes, results.items(), strict=True):
    ax.scatter(*X[train].T, c=y[train], s=5, cmap="coolwarm")
    ax.axvline(cuts[0], color="black")
    ax.axhline(cuts[1], color="black")
    ax.set(title=f"{title}: test error {error:.3f}", xlabel="first feature")
axes[0].set_ylabel("second feature")
plt.show()
