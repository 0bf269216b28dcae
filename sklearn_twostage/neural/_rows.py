"""Encoded training rows, and their split into training and validation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._data.folds import make_folds
from .._data.training_data import TrainingData
from .._stages.blocks import training_columns
from .._stages.encoder import Encoder
from .._typing import Bools, Floats, Ints, Matrix

#: With at most this many distinct rows, none can be spared for validation.
FEW_ROWS = 64


@dataclass(frozen=True)
class Rows:
    """Like ``TrainingData``, with each stage's features. Those not bought are placeholders."""

    features: list[Matrix]
    bought: Bools
    y: Ints
    weight: Floats
    duplicates: Ints
    costs: Floats
    factors: Floats  # how much a row counts for each stage, as a multiple of its weight

    def __len__(self) -> int:
        return len(self.y)

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weight))

    def __getitem__(self, rows: Ints | Bools | slice) -> "Rows":
        return Rows(
            [block[rows] for block in self.features],
            self.bought[rows],
            self.y[rows],
            self.weight[rows],
            self.duplicates[rows],
            self.costs[rows],
            self.factors[rows],
        )


@dataclass(frozen=True)
class Split:
    """Rows to learn from, and rows that decide when to stop: the same, unless ``held_out``."""

    train: Rows
    validation: Rows
    held_out: bool

    def of_stage(self, stage: int) -> "Split":
        """Keep the rows that have a stage's features, with the weights that they have there."""
        own = self.where_bought([stage])
        train, validation = (
            replace(rows, weight=rows.weight * rows.factors[:, stage])
            for rows in (own.train, own.validation)
        )
        return Split(train, validation, own.held_out)

    def where_bought(self, stages: list[int]) -> "Split":
        """Keep the rows that have the features of any of ``stages``."""
        train, validation = (
            rows if (mask := rows.bought[:, stages].max(axis=1)).all() else rows[mask]
            for rows in (self.train, self.validation)
        )
        if len(validation):
            return Split(train, validation, self.held_out)
        return Split(train, train, held_out=False)


def encode_rows(data: TrainingData, stages: list[int]) -> tuple[list[Encoder], Rows]:
    """Fit an encoder for each of ``stages`` on the rows that were bought for it."""
    encoders, features = [], []
    for stage in stages:
        bought = data.bought[:, stage]
        inputs = data.inputs[stage].where(bought)
        encoders.append(Encoder().fit(inputs, data.weight[bought]))
        columns = training_columns(encoders[-1], inputs, data, bought, None)
        encoded = columns(slice(None)).astype(np.float32)
        # A row that was not bought repeats one that was. It gets no weight on this stage.
        features.append(encoded[np.maximum(np.cumsum(bought) - 1, 0)])
    costs = np.minimum(data.costs[:, [stage - 1 for stage in stages[1:]]], 1)
    by_row = data.y, data.weight, data.duplicates, costs, data.stage_factors[:, stages]
    return encoders, Rows(features, data.bought[:, stages], *by_row)


def split_rows(rows: Rows, data: TrainingData, fraction: float | None, seed: int) -> Split:
    """Hold out about ``fraction`` of the rows, by class or by group, if they can be spared."""
    merged = _merge_if_few(rows)
    if merged is not None:
        return Split(merged, merged, held_out=False)
    if fraction is None:
        return Split(rows, rows, held_out=False)
    tests = [
        test for _, test in make_folds(min(max(20, round(1 / fraction)), len(rows)), data, seed)
    ]
    n_held = min(max(round(fraction * len(tests)), 1), len(tests) - 1)
    held_out = np.zeros(len(rows), dtype=bool)
    held_out[np.concatenate([tests[k * len(tests) // n_held] for k in range(n_held)])] = True
    # Every class and every option keeps its rows if none of them would train.
    groups = data.duplicates if data.cv_groups is None else data.cv_groups
    for members in (*rows.bought.T, *(rows.y == k for k in range(len(data.classes)))):
        if held_out[members].all():
            held_out[np.isin(groups, groups[members])] = False
    if not held_out.any():
        return Split(rows, rows, held_out=False)
    return Split(rows[~held_out], rows[held_out], held_out=True)


def _merge_if_few(rows: Rows) -> Rows | None:
    """Return the distinct rows with their total weights, or None if there are many.

    They come in an order of their own, so repeating a row is the same as weighting it.
    """
    copies: dict[tuple[bytes, ...], list[int]] = {}
    for i in range(len(rows)):
        known = [block[i] for block, b in zip(rows.features, rows.bought[i], strict=True) if b]
        cells = [part.toarray() if sparse.issparse(part) else part for part in known]
        key = tuple(part.tobytes() for part in (*cells, rows.bought[i], rows.y[i], rows.costs[i]))
        copies.setdefault(key, []).append(i)
        if len(copies) > FEW_ROWS:
            return None
    groups = [copies[key] for key in sorted(copies)]
    weight = np.array([rows.weight[group].sum() for group in groups])
    return replace(rows[np.array([group[0] for group in groups])], weight=weight)
