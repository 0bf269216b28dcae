"""Which purchases may follow which."""

from collections.abc import Iterable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from .._storage.codec import stored
from .._typing import Bools, Ints

#: The groups of costly columns that a row has seen, by number and in rising order.
Node: TypeAlias = tuple[int, ...]


@stored("graph")
class Graph:
    """Nodes, and an edge wherever one more group leads from one node to another.

    Two stages are one edge, a choice among options is a star, and a sequence is a chain with
    branches. Smaller nodes come first, so node 0 is where every row starts.
    """

    def __init__(self, nodes: Iterable[Node], n_groups: int) -> None:
        self.nodes = sorted({(), *nodes}, key=lambda node: (len(node), node))
        self.n_groups = n_groups
        number = {node: k for k, node in enumerate(self.nodes)}
        #: For each node, the node that each group leads to.
        self.edges: list[dict[int, int]] = [{} for _ in self.nodes]
        for node, k in number.items():
            for group in node:
                if (parent := number.get(tuple(g for g in node if g != group))) is not None:
                    self.edges[parent][group] = k

    @classmethod
    def star(cls, n_groups: int) -> "Graph":
        """Return the graph in which a row buys at most one group. Node l has option l."""
        return cls([(group,) for group in range(n_groups)], n_groups)

    @cached_property
    def members(self) -> Bools:
        """For each node and group, whether the node has the group."""
        return np.array([np.isin(range(self.n_groups), node) for node in self.nodes])

    def locate(self, has: Bools) -> Ints:
        """Return for each row the largest node of which it has every group."""
        lacking = (~has).astype(np.float32) @ self.members.T
        return np.where(lacking, -1, self.members.sum(axis=1)).argmax(axis=1)
