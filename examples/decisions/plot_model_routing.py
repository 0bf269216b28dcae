"""
Quality against spend among fixed models
========================================

Four language models answer questions with four options, and the best costs thirty times as much as
the weakest. How much of its quality can be had for less? :class:`~sklearn_twostage.ModelRouter`
learns whom to ask from a log of their answers, their confidences, and whether they were wrong.

The log is simulated. :doc:`/benchmarks/routing` has results on real ones.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_twostage import ModelRouter, cost_path
from sklearn_twostage.inspection import SpendCurveDisplay

cents = {"tiny": 0.1, "small": 0.3, "medium": 1.0, "large": 3.0}
skills = {"tiny": 1.4, "small": 1.9, "medium": 2.5, "large": 3.3}

rng = np.random.default_rng(0)
correct, ease = rng.integers(4, size=5000), rng.normal(size=5000)
log, losses = pd.DataFrame(), pd.DataFrame()
for model, skill in skills.items():
    scores = rng.normal(size=(5000, 4)) + (skill + ease)[:, None] * np.eye(4)[correct]
    log[f"{model} answer"] = scores.argmax(axis=1)
    log[f"{model} confidence"] = scores.max(axis=1) - np.logaddexp.reduce(scores, axis=1)
    losses[model] = log[f"{model} answer"] != correct
outputs = {model: [f"{model} answer", f"{model} confidence"] for model in cents}
train, test = slice(None, 1500), slice(1500, None)

# %%
# A router's prices are in units of the loss, here of one wrong answer. Each guess at what a wrong
# answer costs in cents gives one router, and one point of the curve. The diamonds are the single
# models.
error_costs = [1, 3, 6, 12, 30, 100]
price_lists = [{model: cost / error for model, cost in cents.items()} for error in error_costs]
router = ModelRouter(cents, costly_features=outputs, random_state=0)
path = cost_path(router, log[train], losses[train], cs=price_lists)

curve = SpendCurveDisplay.from_path(path, log[test], losses[test], price=cents, name="ModelRouter")
curve.ax_.set(xlabel="Cents a question", ylabel="Correct answers")
curve.ax_.legend(loc="lower right")
plt.show()

# %%
# Where does the money go? This is the share of the questions that each model sees. The dearer an
# error is, the more of them get a second and a third opinion.
shares = [fitted.purchases(log[test]).mean(axis=0) for fitted in path]
rows = pd.Index(error_costs, name="cents an error")
print(pd.DataFrame(shares, index=rows, columns=path[0].groups_).round(2))
