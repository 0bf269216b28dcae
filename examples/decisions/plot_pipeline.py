"""
Buying on demand through a pipeline
===================================

Two measurements of a wine are at hand, and the other eleven must be ordered from a laboratory.
The laboratory reports raw values, but the model sits behind a transformer.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer

from sklearn_twostage import TwoStageClassifier
from sklearn_twostage.inspection import RoutingDisplay, check_pipeline, predict_on_demand

table, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(table, y, stratify=y, random_state=0)
cheap = ["alcohol", "hue"]
costly = table.columns.drop(cheap)


def fit_after(step):
    model = TwoStageClassifier(c=0.05, costly_features=costly, random_state=0)
    return make_pipeline(step.set_output(transform="pandas"), model).fit(X_train, y_train)


# %%
# An imputer would make every wine look analysed. The check says so.
try:
    check_pipeline(fit_after(SimpleImputer()), X_train)
except ValueError as error:
    print(error)

# %%
# A power transform treats each column alone and keeps gaps, so it passes. The laboratory is
# called once, for the deferred wines only, and its values go through the transform.
pipeline = fit_after(PowerTransformer())
check_pipeline(pipeline, X_train)


def laboratory(rows):
    print(f"Analysing {len(rows)} of {len(X_test)} wines")
    return X_test[costly].iloc[rows]


predicted = predict_on_demand(pipeline, X_test[cheap], laboratory)
print(f"Accuracy: {(predicted == y_test).mean():.1%}")

# %%
# The plots take the pipeline too, and show raw units.
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
RoutingDisplay.from_estimator(pipeline, table, cheap, ax=left)
RoutingDisplay.from_estimator(pipeline, table, "alcohol", ax=right)
plt.show()
