"""
Closing the loop
================

A clinic has so far tested only the patients who looked worst. A model is trained on that log and
put to use, and after each round it is refitted on all that has been logged. On its own it never
finds out that the test would help other patients too, because it never buys for them. With
``explore=0.05`` it buys for one in twenty of them at random, and learns. See :ref:`selective_logs`.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression

from sklearn_twostage import TwoStageClassifier
from sklearn_twostage.oracles import GaussianTask

PRICE, ROWS, ROUNDS, POINTS = 0.05, 800, 5, 2**14
task = GaussianTask([[0, 0], [1, 2]], n_cheap=1, prior=0.3)
X, Z, y = task.sample((ROUNDS + 1) * ROWS, random_state=0)


def fit(Z_logged, propensity=None):
    """Fit a model on the rows that have been seen so far."""
    seen = len(Z_logged)
    model = TwoStageClassifier(
        PRICE, first_stage=LogisticRegression(), second_stage=LogisticRegression(), random_state=0
    )
    with warnings.catch_warnings():
        # This warning is true of the first log, and of every later one that did not explore.
        warnings.filterwarnings("ignore", "The log is silent")
        return model.fit(X[:seen], Z_logged, y[:seen], propensity=propensity)


def deploy(explore):
    """Return the model before the first round, and after each."""
    propensity = 1.0 * (X[:ROWS] > 1.2)
    Z_logged = np.where(propensity, Z[:ROWS], np.nan)
    models = [fit(Z_logged, propensity)]
    for batch in np.arange(ROWS, len(y)).reshape(ROUNDS, ROWS):
        done = models[-1].acquire(
            X[batch], lambda _, rows, batch=batch: Z[batch[rows]], explore=explore, random_state=0
        )
        Z_logged = np.vstack([Z_logged, done.table[:, 1:]])
        propensity = np.vstack([propensity, done.propensity])
        models.append(fit(Z_logged, propensity))
    return models


loops = {"without exploring": deploy(0), "explore=0.05": deploy(0.05)}
complete = fit(Z)

# %%
# The task is simulated, so each model's true risk is known: its share of errors plus its spend.
# The exploring itself is not in that figure. It costs at most 5% of the price, or 0.0025 a row.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
grid = np.linspace(-2, 3.5, 300)[:, None]
for name, models in loops.items():
    risks = [task.risk(model, PRICE, n_points=POINTS) for model in models]
    print(f"{name}: risk {risks[0]:.3f} at first, {risks[-1]:.3f} at the end")
    left.plot(risks, "o-", label=name)
    right.plot(grid, models[-1].expected_gain(grid), label=name)
best = task.risk(complete, PRICE, n_points=POINTS)
print(f"with Z for every row: risk {best:.3f}")
left.axhline(best, color="black", linestyle="--", label="Z for every row")
left.set(xlabel="Rounds of use", ylabel="True risk", title="Only exploring closes the gap")
left.legend()
right.plot(grid, task.expected_gain(grid), "k--", label="truth")
right.axhline(PRICE, color="gray", linestyle=":", label="price")
right.set(
    xlabel="Cheap feature", ylabel="Errors saved by a test", title="What the last model knows"
)
right.legend(loc="upper left")
plt.show()
