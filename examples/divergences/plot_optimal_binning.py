"""
Supervised binning, and how many bins to keep
=============================================

:class:`~sklearn_twostage.OptimalQuantizer` puts its cuts where the event rate changes, so it needs
fewer bins than equal widths do to keep as much of the label.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import validation_curve

from sklearn_twostage import OptimalQuantizer, SurrogateDivergence


def event_rate(x):
    return expit(-2 + 3.5 * (np.abs(x - 0.31) < 0.06) + 8 * np.maximum(x - 0.6, 0))


rng = np.random.default_rng(0)
X = rng.random((3000, 1))
y = rng.random(len(X)) < event_rate(X[:, 0])

quantizer = OptimalQuantizer(n_bins=5, min_bin_size=0.02).fit(X, y)
table = pd.DataFrame(quantizer.binning_table(0))
print(table[["share", "rate_True", "discriminant", "contribution"]].round(3))

# %%
# :class:`~sklearn_twostage.SurrogateDivergence` scores any quantizer on held-out rows. On the
# training rows more bins always look better. The held-out logistic score shows where they stop
# helping.

sizes = [2, 3, 4, 5, 6, 8, 12, 16, 24, 32]
supervised = SurrogateDivergence(OptimalQuantizer(grid_size=256), loss="logistic")
equal_width = [lambda X, n=n: np.floor(X * n) for n in sizes]
curves = {
    "optimal cuts": validation_curve(
        supervised, X, y, param_name="quantizer__n_bins", param_range=sizes
    ),
    "equal widths": validation_curve(
        supervised, X, y, param_name="quantizer", param_range=equal_width
    ),
}

fig, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
x = np.linspace(0, 1, 500)
left.plot(x, event_rate(x), color="gray", label="true rate")
left.stairs(table["rate_True"], quantizer.bin_edges_[0], baseline=None, lw=2, label="five bins")
left.set(xlabel="x", ylabel="event rate")
left.legend(loc=(0.42, 0.8))
for (label, (train, test)), color in zip(curves.items(), ["C0", "C1"], strict=True):
    right.plot(sizes, test.mean(axis=1), "o-", color=color, label=f"{label}, held out")
    right.plot(sizes, train.mean(axis=1), ":", color=color, label=f"{label}, training")
right.set(xlabel="number of bins", ylabel="divergence (minus the log loss)")
right.legend()
plt.show()
