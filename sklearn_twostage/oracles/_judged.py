"""Ask a fitted model for its decisions, whichever way it takes its input."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._typing import Floats, Ints


class JudgedModel:
    """A model's answers on given points."""

    def __init__(
        self, model: Any, X: Floats, Z: list[Floats], options: tuple[str, ...] | None
    ) -> None:
        width = X.shape[1] + sum(block.shape[1] for block in Z)
        one_table = getattr(model, "n_features_in_", None) == width
        self.X = np.hstack([X, *Z]) if one_table else X
        self.Z = () if one_table else (Z[0] if options is None else dict(zip(options, Z)),)
        while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
            if isinstance(model, Pipeline):
                self.X = model[:-1].transform(self.X) if len(model) > 1 else self.X
                model = model[-1]
            else:
                model = model.best_estimator_
        self.model = model
        self.has_hinge_scores = hasattr(model, "hinge_scores")

    def route(self) -> Ints:
        ask = getattr(self.model, "route", self.model.defer)
        return np.asarray(ask(self.X)).astype(int)

    def predict(self, n_classes: int) -> Ints:
        return np.asarray(self.model.predict(self.X, *self.Z)).astype(int)

    def hinge_outputs(self, n_classes: int) -> tuple[Floats, Floats]:
        return self.model.route_proba(self.X), self.model.hinge_scores(self.X, *self.Z)
