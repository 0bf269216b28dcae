"""Ask a fitted model for its decisions, whichever way it takes its input."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._data.column_selectors import DEFAULT_OPTION
from .._data.pipelines import transform, unwrap
from .._data.tables import as_frame
from .._typing import Floats, Ints, Table

#: Enough rows for a router that reads Z to change some route.
_PROBED_ROWS = 256
#: How far from zero the scores of a network in single precision may sum, relative to their size.
_SINGLE_ROUNDING = 1e-4


class JudgedModel:
    """A model's answers on given rows of a task, checked and in the task's order of options.

    Only public methods and attributes of the model are used.
    """

    def __init__(
        self, model: Any, X: Floats, Z: list[Floats], options: tuple[str, ...] | None
    ) -> None:
        self._unwrapped = unwrap(model)
        self.model, self.n_rows, self.n_options = self._unwrapped.model, len(X), len(Z)
        if hasattr(self.model, "fit"):
            check_is_fitted(self.model)
        if not hasattr(self.model, "defer"):
            raise TypeError(
                "model must be a two-stage model, or a Pipeline, search or FrozenEstimator that "
                f"ends in one. It ends in a {type(self.model).__name__}, which has no defer method."
            )
        self._positions = _option_positions(self.model, options)

        # The first step that knows its input tells how the model was fitted.
        readers = [*(step for _, step in self._unwrapped.steps), self.model]
        self._reader = next((step for step in readers if hasattr(step, "n_features_in_")), None)
        table = np.hstack([X, *Z])
        if self._reader is None:
            one_table = getattr(self.model, "costly_features_", None) is not None
        else:
            one_table = self._reader.n_features_in_ == table.shape[1]
        self._X = self._prepare(table if one_table else X)
        self._Z: tuple[Any, ...] = ()
        if one_table:
            self._check_table(table, [X.shape[1], *(block.shape[1] for block in Z)])
        elif options is not None and (len(options) > 1 or not hasattr(self.model, "options_")):
            self._Z = ({options[j - 1]: Z[j - 1] for j in self._positions[1:]},)
        elif len(self._positions) > 1:
            self._Z = (Z[0],)

    def _prepare(self, values: Floats) -> Table:
        return transform(self._unwrapped.steps, _with_names(values, self._reader))

    def _check_table(self, table: Floats, widths: list[int]) -> None:
        """Refuse a model that splits the table otherwise than the task, which would misprice it."""
        blocks = np.split(np.arange(table.shape[1]), np.cumsum(widths)[:-1])
        costly = getattr(self.model, "costly_features_", None)
        if costly is not None and not self._unwrapped.steps:
            found = [sorted(columns) for columns in costly.values()]
            agrees = found == [list(blocks[j]) for j in self._positions[1:]]
            agrees &= len(found) == self.n_options
        else:  # Earlier steps may move columns, so see whether Z reaches the router.
            rows = table[:_PROBED_ROWS]
            other_z = np.hstack([rows[:, : widths[0]], rows[::-1, widths[0] :]])
            agrees = np.array_equal(*(self.model.defer(self._prepare(t)) for t in (rows, other_z)))
        if not agrees:
            raise ValueError(
                "model was fitted on one table, but its costly columns are not the task's Z. Fit "
                f"it on [X, Z], where the columns {[b.tolist() for b in blocks[1:]]} are costly, "
                "and let no earlier step mix them into the cheap columns."
            )

    def route(self) -> Ints:
        """Return each row's option: 0 for the first stage, then as the task numbers them."""
        ask = "route" if self.n_options > 1 else "defer"
        answer = getattr(self.model, ask)(self._X)
        return self._positions[self._codes(answer, ask, len(self._positions))]

    def predict(self, n_classes: int) -> Ints:
        """Return each row's predicted class."""
        return self._codes(self.model.predict(self._X, *self._Z), "predict", n_classes)

    def hinge_outputs(self, n_classes: int) -> tuple[Floats, Floats] | None:
        """Return router weights (n, L + 1) and scores (n, L + 1, K), if the model has them.

        A model that never saw some class has no score for it, and so no hinge_c risk.
        """
        if not hasattr(self.model, "hinge_scores"):
            return None
        scores = np.asarray(self.model.hinge_scores(self._X, *self._Z), dtype=float)
        if scores.shape[2] < n_classes:
            return None
        scores = np.nan_to_num(scores)  # An option that was never trained has weight 0.
        if np.abs(scores.sum(axis=2)).max() > _SINGLE_ROUNDING * max(1, np.abs(scores).max()):
            raise ValueError("model.hinge_scores must sum to zero over the classes.")
        if hasattr(self.model, "route_proba"):
            weights = self.model.route_proba(self._X)
        else:
            deferring = self.model.defer_proba(self._X)
            weights = np.column_stack([1 - deferring, deferring])
        # An option that the model cannot buy has weight 0.
        all_weights = np.zeros((self.n_rows, self.n_options + 1))
        all_scores = np.zeros((*all_weights.shape, n_classes))
        all_weights[:, self._positions], all_scores[:, self._positions] = weights, scores
        return all_weights, all_scores

    def _codes(self, answer: Any, method: str, n_codes: int) -> Ints:
        answer = np.asarray(answer)
        if answer.shape != (self.n_rows,):
            raise ValueError(
                f"model.{method} must return one value a row, shape {(self.n_rows,)}; got shape "
                f"{answer.shape}."
            )
        is_text = answer.dtype.kind in "SU"
        valid = np.zeros(self.n_rows, dtype=bool) if is_text else np.isin(answer, range(n_codes))
        if not valid.all():
            raise ValueError(
                f"model.{method} must return integers from 0 to {n_codes - 1}, but returned "
                f"{answer[~valid].tolist()[0]!r}. Fit the model on rows of this task."
            )
        return answer.astype(int)


def _option_positions(model: Any, options: tuple[str, ...] | None) -> Ints:
    """Return the task's number for each of the model's options, the first stage included."""
    names = list(getattr(model, "options_", options or [DEFAULT_OPTION]))
    if (options is None or len(options) == 1) and len(names) <= 1:
        return np.arange(1 + len(names))
    options = options or (DEFAULT_OPTION,)
    if not hasattr(model, "route"):
        raise TypeError(
            "This task has several costly options, so model needs a route method that says "
            "which one each row buys."
        )
    if not set(names) <= set(options):
        raise ValueError(
            f"model has the options {names}, but this task's are {list(options)}. Use the "
            "task's names."
        )
    return np.array([0, *(options.index(name) + 1 for name in names)])


def _with_names(values: Floats, reader: Any) -> Table:
    """Give `values` the column names with which `reader` was fitted, if it had any."""
    names = getattr(reader, "feature_names_in_", None)
    if names is None or len(names) != values.shape[1]:
        return values
    # Without pandas, the names came from a polars frame.
    return as_frame("pandas" if find_spec("pandas") else "polars", values, names)
