"""The search where a row must buy something, and a purchase may replace an earlier one.

That is so among fixed models. The best first call is then the one that leaves the best second, and
a fall in surprise says nothing of it. So whole chains are compared, by their held-out risk.
"""

from collections.abc import Iterable

import numpy as np

from .graph import Graph, Node
from .held_out import z_score
from .prices import Prices
from .search import Move, Search

#: The chains of each length that are made longer, and the most groups in one.
_BEAM, _MAX_LENGTH = 3, 5
#: A longer chain must lower the risk by this many standard errors.
_LONGER_EVIDENCE = 0.5
#: Paths that are tried as branches.
_N_PATHS = 8


def _nodes(chain: Move) -> set[Node]:
    return {tuple(sorted(chain[:k])) for k in range(len(chain) + 1)}


class ChainSearch(Search):
    def graph(self, prices: Prices) -> Graph:
        self.prices, self.tried = prices, set()
        singles = [(group,) for group in range(len(self.requires)) if self._possible((group,))]
        self._try(())
        # With a cap, the chain's first group may be too dear for some rows.
        cheapest = prices.ahead((), [group for (group,) in singles]).argmin(axis=1)
        always = {singles[k] for k in np.unique(cheapest)} if prices.cap < np.inf else set()
        nodes = self._best_chain(singles, always)
        paths = [path for path, _ in self._paths(self.tried).most_common(_N_PATHS)]
        # Any group can come first, if only because those before it came back empty.
        graph = self._graph(self._with_branches(nodes, paths) | set(singles))
        self.log(f"tried {len(self.tried)} sets of groups, and kept {len(graph.nodes)}")
        return graph

    def _graph(self, nodes: Iterable[Node]) -> Graph:
        graph = super()._graph(nodes)
        graph.must_buy = True
        return graph

    def _possible(self, chain: Move) -> bool:
        """Try a chain's nodes if it is allowed, and tell whether any row shows what it does."""
        in_order = all(set(self.requires[g]) <= set(chain[:k]) for k, g in enumerate(chain))
        if not in_order or (len(chain) > 1 and self._price((), chain) == np.inf):
            return False
        for node in _nodes(chain):
            self._try(node)
        return bool(self.table.weights[tuple(sorted(chain))].any())

    def _best_chain(self, chains: list[Move], always: set[Node]) -> set[Node]:
        """Put one more group anywhere in each of the best chains, while that clearly pays."""
        weight, best, base = self.table.weights[()], (), None
        while chains:
            savings = {chain: self._saving(_nodes(chain) | always) for chain in chains}
            beam = sorted(chains, key=lambda chain: -weight @ savings[chain])[:_BEAM]
            if base is not None and (
                z_score(savings[beam[0]] - base, weight, self.table.draws) < _LONGER_EVIDENCE
            ):
                break
            best, base = beam[0], savings[beam[0]]
            longer = dict.fromkeys(
                (*chain[:k], group, *chain[k:])
                for chain in beam
                for group in range(len(self.requires))
                for k in range(len(chain) + 1)
                if group not in chain and len(chain) < _MAX_LENGTH
            )
            chains = list(filter(self._possible, longer))
        return _nodes(best) | always
