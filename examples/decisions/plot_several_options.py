"""
Which test, if any?
===================

In these simulated patients a blood test is informative for the young, and a dearer scan for
the old. The router picks one test or none for each patient, from age and a symptom score.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from sklearn_twostage import TwoStageClassifier
from sklearn_twostage.inspection import RoutingDisplay, compare_policies

rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=(6000, 3)), columns=["symptoms", "blood", "scan"])
table["age"] = rng.integers(20, 81, len(table))
old = np.clip((table.age - 35) / 30, 0, 1)
severity = 1.5 * table.symptoms + 1.5 * (1 - old) * table.blood + 2 * old * table.scan
y = np.where(severity + 0.3 * rng.normal(size=len(table)) > 0, "ill", "well")
X_train, X_test, y_train, y_test = train_test_split(table, y, test_size=0.5, random_state=0)

model = TwoStageClassifier(
    c={"blood": 0.05, "scan": 0.12},
    costly_features={"blood": ["blood"], "scan": ["scan"]},
    random_state=0,
).fit(X_train, y_train)

RoutingDisplay.from_estimator(model, X_test, ["age", "symptoms"])
plt.show()

# %%
# A confidence cascade orders the same test for everyone whom it is unsure about, and so loses
# to the router. The breakdown shows on whom the tests and their cost fall.
age_group = np.where(X_test.age < 50, "under 50", "50 and over")
print(compare_policies(model, X_test, y_test, groups=age_group))
