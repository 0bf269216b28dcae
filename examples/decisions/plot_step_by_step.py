"""
From a table to a flow chart
============================

Which of three cultivars does a wine come from? Its alcohol content is on the label, and every
other measurement has a price. The prices here are made up, and a wrong answer costs 100. The model
finds out which measurements to take, in which order, and when to stop.

The data are the wine recognition set of Forina and others, as bundled with scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from sklearn_twostage import MultiStageClassifier, inspection

table, cultivar = load_wine(return_X_y=True, as_frame=True)
y = cultivar.map({0: "A", 1: "B", 2: "C"})
prices = {"hue": 1, "color_intensity": 1, "ash": 2, "flavanoids": 3, "magnesium": 4, "proline": 4}
table = table[["alcohol", *prices]]
X_train, X_test, y_train, y_test = train_test_split(table, y, test_size=0.4, random_state=0)

model = MultiStageClassifier(
    prices, costly_features=list(prices), cost_matrix=100 * (1 - np.eye(3)), random_state=0
).fit(X_train, y_train)
inspection.PurchaseFlowDisplay.from_estimator(model, X_test, y_test)
plt.show()

# %%
# Why does one wine get these measurements? At each step the model weighs what a measurement is
# expected to save against its price.
dearest = model.purchases(X_test).sum(axis=1).argmax()
print(inspection.explain_purchases(model, X_test.iloc[dearest]))

# %%
# Which measurements must the laboratory keep offering? The model is refitted without each in turn,
# so that another can take its place. With 72 test wines the intervals are wide, and a rise that
# is within its noise can come out below zero.
print(inspection.group_values(model, X_test, y_test, train=(X_train, y_train)))
