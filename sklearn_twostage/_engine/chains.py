"""The search where a row must buy something, and a purchase may replace an earlier one.

That is so among fixed models. The best first call is then the one that leaves the best second, and
a fall in surprise says nothing of it. So whole chains are compared, by their held-out risk.
"""

from collections.abc import Collection, Iterable
from functools import cache

import numpy as np

from .._typing import Floats
from .graph import Graph, Node
from .held_out import z_score
from .prices import Prices
from .search import Move, Search

#: The chains of each length that are made longer, and the most groups in one.
_BEAM, _MAX_LENGTH = 3, 5
#: Standard errors by which one more group must lower the risk, and by which two more must.
_LONGER_EVIDENCE, _LEAP_EVIDENCE = 0.5, 2.0


def _nodes(chain: Move) -> set[Node]:
    return {tuple(sorted(chain[:k])) for k in range(len(chain) + 1)}


class ChainSearch(Search):
    #: Groups that show nothing. A row should buy one only when it has chosen it, and so last.
    blind: Collection[int] = ()

    def graph(self, prices: Prices) -> Graph:
        self.prices, self.tried = prices, set()
        singles: list[Move] = [(g,) for g in range(len(self.requires)) if self._possible((g,))]
        self._try(())
        # With a cap, the chain's first group may be too dear for some rows.
        cheapest = prices.ahead((), [group for (group,) in singles]).argmin(axis=1)
        always = {singles[k] for k in np.unique(cheapest)} if prices.cap < np.inf else set()
        nodes = self._best_chain(singles, always)
        # Any group can come first, if only because those before it came back empty.
        graph = self._graph(self._with_branches(nodes) | set(singles))
        self.log(f"tried {len(self.tried)} sets of groups, and kept {len(graph.nodes)}")
        return graph

    def _graph(self, nodes: Iterable[Node]) -> Graph:
        graph = super()._graph(nodes)
        graph.must_buy = True
        return graph

    def _possible(self, chain: Move) -> bool:
        """Try a chain's nodes if it is allowed, and tell whether any row shows what it does."""
        in_order = all(set(self.requires[g]) <= set(chain[:k]) for k, g in enumerate(chain))
        needed = {before for group in chain for before in self.requires[group]}
        in_order &= all(group in needed or group not in self.blind for group in chain[:-1])
        if not in_order or (len(chain) > 1 and self._price((), chain) == np.inf):
            return False
        for node in _nodes(chain):
            self._try(node)
        return bool(self.table.weights[tuple(sorted(chain))].any())

    def _best_chain(self, chains: list[Move], always: set[Node]) -> set[Node]:
        """Put one more group anywhere in each of the best chains, while that clearly pays."""
        weight = self.table.weights[()]
        best: Move = ()

        @cache
        def saving(chain: Move) -> Floats:
            return self._saving(_nodes(chain) | always)

        while chains:
            beam = sorted(chains, key=lambda chain: -weight @ saving(chain))[:_BEAM]
            length = len(beam[0])
            needed = _LONGER_EVIDENCE if length == len(best) + 1 else _LEAP_EVIDENCE
            if (
                not best
                or z_score(saving(beam[0]) - saving(best), weight, self.table.draws) >= needed
            ):
                best = beam[0]
            elif length > 2:  # two groups may pay only together, by whether they agree
                break
            longer = dict.fromkeys(
                (*chain[:k], group, *chain[k:])
                for chain in beam
                for group in range(len(self.requires))
                for k in range(length + 1)
                if group not in chain and length < _MAX_LENGTH
            )
            # A chain whose last step saves nothing would take the place of one that can grow.
            chains = [
                chain
                for chain in filter(self._possible, longer)
                if weight @ (saving(chain) - saving(chain[:-1])) > 0
            ]
        return _nodes(best) | always
