"""
Is the full analysis worth its price?
=====================================

Two measurements of a tumour sample are free, and the other 28 cost 90 together. A missed
cancer costs 5,000 and a false alarm 800. The prices are made up; the table is the Wisconsin
breast cancer data of Wolberg, Mangasarian, Street and Street.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from sklearn_twostage import TwoStageClassifier, inspection

table, benign = load_breast_cancer(return_X_y=True, as_frame=True)
y = benign.map({0: "cancer", 1: "benign"})
X_train, X_test, y_train, y_test = train_test_split(table, y, test_size=0.5, random_state=0)

free, classes = ["mean radius", "mean texture"], ["benign", "cancer"]
errors = pd.DataFrame([[0, 800], [5000, 0]], index=classes, columns=classes)  # [true, predicted]
model = TwoStageClassifier(
    c=90, cost_matrix=errors, costly_features=table.columns.drop(free), random_state=0
).fit(X_train, y_train)

report = inspection.compare_policies(model, X_test, y_test)
print(report)
print("\nCheapest policy:", report.to_frame().risk.idxmin())

# %%
# The three plots show what each further purchase adds, the prices at which routing pays, and whom
# to send to the laboratory. The test set is small, and one missed cancer moves the risk by 18. That
# is why the middle curve has steps, and can rise above never buying at high prices.
_, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
inspection.DeferralCurveDisplay.from_estimator(model, X_test, y_test, ax=left)
inspection.CostCurveDisplay.from_estimator(model, X_test, y_test, ax=middle)
inspection.RoutingDisplay.from_estimator(model, X_test, free, ax=right)
plt.show()
