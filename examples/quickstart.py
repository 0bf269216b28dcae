"""
Quick start
===========

Two measurements of a tumour sample are free. The other 28 cost 50 together, and a wrong diagnosis
costs 1,000. The model learns for which samples they are worth ordering. The table is the Wisconsin
breast cancer data of Wolberg, Mangasarian, Street and Street, which comes with scikit-learn.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from sklearn_twostage import TwoStageClassifier, inspection

table, labels = load_breast_cancer(return_X_y=True)
X, X_new, Z, Z_new, y, y_new = train_test_split(
    table[:, :2], table[:, 2:], labels, test_size=0.5, random_state=0
)
model = TwoStageClassifier(c=50, cost_matrix=[[0, 1000], [1000, 0]], random_state=0).fit(X, Z, y)

# %%
# The model decides from the free columns, so Z is needed only for the rows that it picks.
buy = model.defer(X_new)
predicted = model.predict(X_new, Z_new[buy])
print(
    f"Tested {buy.sum()} of {len(buy)} new patients; {sum(predicted != y_new)} answers are wrong."
)

# %%
# The risk is the mean cost of a patient, errors plus tests. Class 0 is malignant.
print()
print(inspection.compare_policies(model, X_new, y_new, Z=Z_new))
