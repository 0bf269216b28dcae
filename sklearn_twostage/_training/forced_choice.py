"""The first choice of a row that has to buy something."""

import numpy as np

from .._typing import Floats
from .node_table import Gains

#: The best edge must be known on this share of each other edge's rows.
_SHARED = 0.9


def against_best(edges: list[Gains], prices: Floats) -> list[Gains]:
    """Where a row can't stop, only the differences between edges count.

    So the ups and downs of the best edge are taken out of all, and the noise they share with them.
    That needs the same rows on every edge. Without them, all edges stay as they are.
    """
    means = [edge.weight @ edge.target / np.maximum(edge.weight.sum(), 1e-300) for edge in edges]
    best = int((means - prices.mean(axis=0)).argmax())
    known, rivals = edges[best].weight > 0, [edge for edge in edges if edge.weight.any()]
    if not all(
        edge.pairs(edges[best]) and edge.weight @ known >= _SHARED * edge.weight.sum()
        for edge in rivals
    ):
        return edges
    swing = np.where(known, edges[best].target - means[best], 0)
    return [edge._replace(target=edge.target - swing) for edge in edges]
