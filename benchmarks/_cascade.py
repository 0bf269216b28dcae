"""The rival: two separate classifiers and a confidence threshold, without this package."""

import numpy as np
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

LEARNERS = {
    "boosted": HistGradientBoostingClassifier(early_stopping=True, random_state=0),
    "logistic": LogisticRegression(max_iter=300),
}
_FOREST = ExtraTreesClassifier(max_features=0.5, min_samples_leaf=2, random_state=0)
LEARNERS["blend"] = VotingClassifier([*LEARNERS.items(), ("forest", _FOREST)], voting="soft")


def logistic_with(C, **params):
    """From scikit-learn 1.10 on, the penalty is given as alpha."""
    model = LogisticRegression(**params)
    return model.set_params(**{"alpha": 1 / C} if hasattr(model, "alpha") else {"C": C})


def on_raw_columns(learner):
    numeric = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    selector = make_column_selector(dtype_include="number")
    return make_pipeline(make_column_transformer((numeric, selector), remainder=one_hot), learner)


def tuned_threshold(confidence, gain, c):
    """Return the highest confidence at which to buy, given each held-out row's gain."""
    order = np.argsort(confidence, kind="stable")
    cuts = np.concatenate([[-np.inf], confidence[order]])
    saved = np.concatenate([[0], np.cumsum(gain[order] - c)])
    saved[:-1][cuts[:-1] == cuts[1:]] = -np.inf  # tied rows go together
    cuts[-1] = np.inf
    return cuts[saved.argmax()]


class Cascade:
    def __init__(self, first, second, seed=0):
        self.stages = [first, second]
        self.cv = StratifiedKFold(3, shuffle=True, random_state=seed)

    @classmethod
    def of(cls, learner, seed):
        """Return a cascade for raw frames, with one of ``LEARNERS`` in both stages."""
        return cls(*(on_raw_columns(clone(LEARNERS[learner])) for _ in range(2)), seed)

    def fit(self, cheap, whole, y):
        first, second = (
            cross_val_predict(stage, X, y, cv=self.cv, method="predict_proba")
            for stage, X in zip(self.stages, (cheap, whole), strict=True)
        )
        classes = self.stages[0].fit(cheap, y).classes_
        self.stages[1].fit(whole, y)
        self.confidence = first.max(axis=1)
        right = classes[[first.argmax(axis=1), second.argmax(axis=1)]] == y
        self.gain = np.diff(right.astype(int), axis=0)[0]
        return self

    def risks(self, cheap, whole, y, costs):
        first, second = self.stages
        confidence = first.predict_proba(cheap).max(axis=1)
        kept, bought = first.predict(cheap) != y, second.predict(whole) != y
        thresholds = [tuned_threshold(self.confidence, self.gain, c) for c in costs]
        return [
            np.where(confidence > threshold, kept, bought + c).mean()
            for threshold, c in zip(thresholds, costs, strict=True)
        ]
