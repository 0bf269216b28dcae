"""Split the caller's rows without reading their columns, which a pipeline may yet transform."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, check_cv
from sklearn.pipeline import Pipeline

from .._typing import Floats, Ints, Table
from .alignment import rows_of_fold
from .checks import check_aligned, check_number, read_labels, read_weights
from .duplicates import find_duplicates, keep_together
from .pipelines import is_search
from .tables import as_rows, as_table, take_rows


@dataclass(frozen=True)
class FitArguments:
    """The arguments of ``fit``. ``metadata`` holds the keywords that were given."""

    X: Table
    y: Any
    metadata: dict[str, Any]
    has_classes: bool

    @classmethod
    def read(cls, X: Any, y: Any, *, has_classes: bool, **metadata: Any) -> "FitArguments":
        table = _indexable(X, "X")
        if len(table.shape) != 1:  # a pipeline may start from a vector of texts
            table = as_table(table, "X")
        given = {name: value for name, value in metadata.items() if value is not None}
        if "sample_weight" in given:
            given["sample_weight"] = read_weights(given["sample_weight"], table)
        aligned = {name: _aligned(value, table, name) for name, value in given.items()}
        if isinstance(y, Mapping):
            raise TypeError("y is a dict. Pass a vector, or for a router pandas.DataFrame(y).")
        y = read_labels(y, table) if has_classes or y is None else _aligned(y, table, "y")
        return cls(table, y, aligned, has_classes)

    @property
    def weight(self) -> Floats:
        return self.metadata.get("sample_weight", np.ones(self.X.shape[0]))

    @property
    def labels(self) -> np.ndarray:
        """The classes, or the same label for all rows if y holds none."""
        return self.y if self.has_classes else np.zeros(self.X.shape[0], dtype=np.intp)

    def take(self, rows: Ints) -> "FitArguments":
        X, y, metadata = (_take(part, rows) for part in (self.X, self.y, self.metadata))
        return FitArguments(X, y, metadata, self.has_classes)

    def duplicates(self) -> Ints:
        """Return a number for each row that it shares with its copies."""
        Z, groups = self.metadata.get("Z", {}), self.metadata.get("groups")
        parts = [self.X, *(Z.values() if isinstance(Z, Mapping) else [Z])]
        tables = [as_table(part, "X", allow_1d=True) for part in parts]
        return find_duplicates(tables, self.labels, None if groups is None else np.asarray(groups))

    def fit(self, estimator: Any) -> Any:
        """Fit a clone of the estimator. The model that it ends in gets the metadata."""
        prefix, step, metadata = "", estimator, {}
        while not get_config()["enable_metadata_routing"]:
            if isinstance(step, Pipeline):
                name, step = step.steps[-1]
                prefix += f"{name}__"
            elif is_search(step):  # it keeps groups for its splitter, and hands on all else
                if "groups" in self.metadata:
                    metadata[f"{prefix}groups"] = self.metadata["groups"]
                step = step.estimator
            else:
                break
        metadata |= {prefix + name: value for name, value in self.metadata.items()}
        return clone(estimator).fit(self.X, self.y, **metadata)

    def split(self, cv: Any, rng: np.random.RandomState) -> list[tuple[Ints, Ints]]:
        """Return the splits that have test rows, with every class among the training rows."""
        groups = {name: value for name, value in self.metadata.items() if name == "groups"}
        if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
            check_number(cv, "cv", integer=True, at_least=2)
            # Stratifying would make the calibration rows depend on one another.
            cv = (GroupKFold if groups else KFold)(cv, shuffle=True, random_state=rng)
        counted, labels = self.weight > 0, self.labels
        positions, splits = np.arange(len(labels)), []
        pairs = check_cv(cv).split(self.X, self.y, **groups)
        pairs = [(positions[train], positions[test]) for train, test in pairs]
        if hasattr(cv, "split") and not isinstance(cv, PredefinedSplit):
            pairs = keep_together(pairs, self.duplicates())
        for pair in pairs:
            train, test = (rows[counted[rows]] for rows in pair)
            if np.isin(test, train).any():
                raise ValueError("cv has test rows that are also training rows. Keep them apart.")
            needed = ~np.isin(labels[test], labels[train])
            if not needed.all():
                splits.append((np.r_[train, test[needed]], test[~needed]))
        return splits


def _indexable(data: Any, name: str) -> Table:
    if not (rows := as_rows(data, name)).shape:
        raise TypeError(
            f"fit needs the values of {name}, one for each row, got {type(data).__name__}."
        )
    return rows


def _aligned(data: Any, X: Table, name: str) -> Any:
    if isinstance(data, Mapping):
        return {key: _aligned(rows_of_fold(data[key], X, name), X, name) for key in data}
    if name == "propensity" and isinstance(data, Real):  # one chance for all rows
        return data
    rows = _indexable(data, name)
    check_aligned(X, rows, rows.shape[0], name)
    return rows


def _take(data: Any, rows: Ints) -> Any:
    if isinstance(data, Mapping):
        return {key: _take(value, rows) for key, value in data.items()}
    return data if isinstance(data, Real) else take_rows(data, rows)
