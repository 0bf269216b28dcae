"""The router of the search: a ridge that is quick to fit again to other gains."""

from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np

from .._policy.graph import Node
from .._typing import Floats, Ints
from .node_table import Gains, NodeTable

#: Some rows, their regressors and weights, and the inverse Gram matrix of the other rows.
_Third: TypeAlias = tuple[Ints, Floats, Floats, Floats]

#: The columns that it reads, and its penalty on them and on the basis of the uncertainty.
ROUTER_COLUMNS, _COLUMN_PENALTY, _BASIS_PENALTY = 20, 100.0, 0.3
#: The ridges that are kept for the next call. Each holds a copy of its regressors.
_KEPT_RIDGES = 100
#: Thirds are unlike if a regressor's total in one is this many standard errors from its share.
_UNLIKE = 6.0
#: Its multiples deal rows evenly whatever their period.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class QuickRouter:
    """Predicts the gains along a node's edges from the views in ``table``."""

    def __init__(self, table: NodeTable) -> None:
        self.table = table
        self._thirds = lru_cache(_KEPT_RIDGES)(partial(_thirds, table))

    def __call__(self, node: Node, edges: list[Gains]) -> Floats:
        """Regress the gains by a ridge, and predict each third of the rows from the others.

        Leaving out one row at a time would be cheaper. But where gain and price tie, exactly the
        rows that gain most would then stop.
        """
        predicted = np.zeros((len(self.table.y), len(edges)))
        for k, edge in enumerate(edges):
            if edge.weight.any():
                thirds = self._thirds(node, edge.weight.astype(float).tobytes())
                moments = [
                    design.T @ (weight * edge.target[rows]) for rows, design, weight, _ in thirds
                ]
                for (rows, design, _, inverse), own in zip(thirds, moments, strict=True):
                    predicted[rows, k] = design @ (inverse @ (sum(moments) - own))
        return predicted


def _deal(duplicates: Ints, design: Floats) -> Ints:
    """Deal the rows in turn, unless the table cycles so that each third gets one kind of row."""
    third = duplicates % 3
    excess = ((third == np.arange(3)[:, None]) - 1 / 3) @ design
    if (excess**2 > _UNLIKE**2 * 2 / 9 * (design**2).sum(axis=0)).any():
        return (3 * (duplicates * _GOLDEN_RATIO % 1)).astype(np.intp)
    return third


def _thirds(table: NodeTable, node: Node, weight_bytes: bytes) -> list[_Third]:
    view, weight = table.views[node], np.frombuffer(weight_bytes)
    weight = weight / weight[weight > 0].mean()
    uncertainty = table.task.uncertainty(view.output)
    scale = np.sqrt(uncertainty.loss / np.maximum(uncertainty.loss.mean(), 1e-12))[:, None]
    belief = uncertainty.belief[:, uncertainty.belief.any(axis=0)]
    local = scale * np.hstack([view.columns[:, -ROUTER_COLUMNS:], belief])
    design = np.hstack([uncertainty.basis, local])
    sizes = uncertainty.basis.shape[1], local.shape[1]
    penalty = np.diag(np.repeat([_BASIS_PENALTY, _COLUMN_PENALTY], sizes))
    third = _deal(table.duplicates, design)
    parts = [np.flatnonzero(third == k) for k in range(3)]
    grams = [(design[rows].T * weight[rows]) @ design[rows] for rows in parts]
    return [
        (rows, design[rows], weight[rows], np.linalg.inv(sum(grams) - own + penalty))
        for rows, own in zip(parts, grams, strict=True)
    ]
