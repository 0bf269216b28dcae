"""
Staying within a budget
=======================

The costly feature is nearly free here, so the model alone buys it for most rows. But the
laboratory can take only one row in five. :class:`~sklearn_twostage.BudgetedDeferral` keeps the
purchases that gain most. It needs only unlabelled cheap columns to find the threshold.

On this task the rows that gain most are the least confident ones, so the model's curve hides the
dashed one.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_twostage import BudgetedDeferral, TwoStageClassifier
from sklearn_twostage.inspection import DeferralCurveDisplay
from sklearn_twostage.oracles import GaussianTask

task = GaussianTask([[0, 0, 0], [1.5, 0.5, 2]], n_cheap=2)
model = TwoStageClassifier(c=0.002, kernel="linear", random_state=0)
model.fit(*task.sample(2000, random_state=0))
X_test, Z_test, y_test = task.sample(20_000, random_state=1)

X_unlabelled = task.sample(2000, random_state=2)[0]
limited = BudgetedDeferral(FrozenEstimator(model), 0.2).fit(X_unlabelled)
print(f"alone: {model.defer(X_test).mean():.1%}, limited: {limited.defer(X_test).mean():.1%}")

ax = DeferralCurveDisplay.from_estimator(limited, X_test, y_test, Z=Z_test, name="model").ax_
ax.set_title("The first purchases gain most")
plt.show()

# %%
# On average, or as a promise
# ---------------------------
# A threshold from 300 rows is noisy. By default the share deferred is right on average, so
# about half of all calibrations overshoot. With ``confidence=0.95``, one in twenty at most does.
# The price of the promise is budget that usually goes unused.
rank = model.defer_proba(X_test)
samples = [task.sample(300, random_state=seed)[0] for seed in range(10, 410)]

_, ax = plt.subplots(layout="constrained")
for confidence in (None, 0.95):
    budgeted = BudgetedDeferral(FrozenEstimator(model), 0.2, confidence=confidence)
    shares = np.array([np.mean(rank > budgeted.fit(X).threshold_) for X in samples])
    label = f"confidence={confidence}: {np.mean(shares > 0.2):.0%} over budget"
    ax.hist(shares, np.linspace(0.08, 0.3, 23), alpha=0.6, label=label)
ax.axvline(0.2, ymax=0.8, color="black", label="budget")
ax.set(xlabel="Share of new rows deferred", ylabel="Calibrations", ylim=(0, 105))
ax.legend(loc="upper left", framealpha=1)
plt.show()
