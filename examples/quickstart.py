"""
Quick start
===========

Two measurements of a tumour sample are free. The other 28 cost 5% of what a wrong diagnosis
costs. The model learns for which samples they are worth ordering. The table is the Wisconsin
breast cancer data of Wolberg, Mangasarian, Street and Street, which comes with scikit-learn.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from sklearn_twostage import TwoStageClassifier, inspection

table, y = load_breast_cancer(return_X_y=True)
X, X_new, Z, Z_new, y, y_new = train_test_split(
    table[:, :2], table[:, 2:], y, test_size=0.5, stratify=y, random_state=0
)
model = TwoStageClassifier(c=0.05, random_state=0).fit(X, Z, y)

# %%
# The router reads only the free columns, so Z is needed only for the rows that it defers.
buy = model.defer(X_new)
predicted = model.predict(X_new, Z_new[buy])
print(f"Deferred {buy.sum()} of {len(buy)} new rows; {sum(predicted != y_new)} answers are wrong.")

# %%
# The risk is the error plus the cost times the share deferred, here called "bought".
print()
print(inspection.compare_policies(model, X_new, y_new, Z=Z_new))
