"""
What a costly feature is worth
==============================

The hinge divergence of a quantizer is minus twice the least error on its cells. So half the rise in
that divergence, when the cells of X are refined by Z, is the error that Z removes. It is the
highest price, in units of one error, at which buying Z for every row pays.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_twostage import SurrogateDivergence
from sklearn_twostage.oracles import SlantedSigmoidTask

task = SlantedSigmoidTask(n_classes=2)
X, Z, y = task.sample(400_000, random_state=0)
XZ = np.hstack([X, Z])
train, test = slice(200_000), slice(200_000, None)


def grid_cells(table):
    """Cut each column into 20 equal bins. With two columns that refines the cells of the first."""
    return np.floor(10 * table)


coarse = SurrogateDivergence(grid_cells, loss="hinge", sparse_output=True).fit(X[train], y[train])
fine = SurrogateDivergence(grid_cells, loss="hinge", sparse_output=True).fit(XZ[train], y[train])

# %%
# On the training rows a refinement can only raise the divergence, even if Z is noise. Held-out
# scores have no such bias.

error_x, error_xz = -coarse.score(X[test], y[test]) / 2, -fine.score(XZ[test], y[test]) / 2
break_even = error_x - error_xz
print(f"Error removed, training rows: {(fine.divergence_ - coarse.divergence_) / 2:.4f}")
print(f"Error removed, held-out rows: {break_even:.4f}")
print(f"Error removed, exactly:       {task.bayes_risk(1) - task.bayes_risk(0):.4f}")

# %%
# The same sum splits by cell of X, and the gain is far from even. Buying only in the cells whose
# gain exceeds the price is a two-stage classifier. It comes close to the Bayes risk, and it still
# pays at prices well above the break-even point.

parent = np.searchsorted(coarse.cells_[:, 0], fine.cells_[:, 0])
share = coarse.masses_.sum(axis=1)
gain = (np.bincount(parent, fine.contributions_) - coarse.contributions_) / 2 / share

cell_x, cell_xz = coarse.transform(X[test])[:, :-1], fine.transform(XZ[test])[:, :-1]
wrong_x = (cell_x @ coarse.discriminant_ > 0) != y[test]
wrong_xz = (cell_xz @ fine.discriminant_ > 0) != y[test]
prices = np.linspace(0, 0.13, 40)
selective = [np.where(cell_x @ gain > c, wrong_xz + c, wrong_x).mean() for c in prices]

fig, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.bar(coarse.cells_[:, 0] / 10, gain, width=0.095, align="edge")
left.axhline(break_even, color="black", linestyle=":", label="break-even price")
left.set(xlabel="x", ylabel="error that Z removes")
left.legend()
right.plot(prices, np.full_like(prices, error_x), label="never buy")
right.plot(prices, error_xz + prices, label="always buy")
right.plot(prices, selective, label="buy by cell")
right.plot(prices, [task.bayes_risk(c) for c in prices], "k--", linewidth=1, label="Bayes risk")
right.axvline(break_even, color="black", linestyle=":")
right.set(xlabel="price of Z", ylabel="held-out error plus price paid", ylim=(0.34, 0.41))
right.legend()
plt.show()
