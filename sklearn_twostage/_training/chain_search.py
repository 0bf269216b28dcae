"""The search where a row must buy something, and a purchase may replace an earlier one.

That is so among fixed models. The best first call is then the one that leaves the best second, and
a fall in log loss says nothing of it. So whole chains are compared, by their held-out risk.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from .._policy.graph import Graph, Node
from .._policy.prices import Prices
from .._typing import Floats
from .node_table import z_score
from .search import Move, Search

#: The chains of each length that are made longer, and the most groups in one.
_BEAM, _MAX_LENGTH = 3, 5
#: Standard errors by which one more group must lower the risk, and by which two more must.
_LONGER_EVIDENCE, _LEAP_EVIDENCE = 0.5, 2.0
#: Chains are made of at most this many groups, so that the sets tried don't grow with their number.
_SHORTLIST = 12
#: Sets outside the graph that outlast the search. Each holds every model's loss for every row.
_SPARE_SETS = 60


def _nodes(chain: Move) -> set[Node]:
    return {tuple(sorted(chain[:k])) for k in range(len(chain) + 1)}


class ChainSearch(Search):
    #: Groups that show nothing. A row should buy one only when it has chosen it, and so last.
    blind: Collection[int] = ()

    def graph(self, prices: Prices) -> Graph:
        self._begin(prices, ())
        singles: list[Move] = [(g,) for g in range(len(self.requires)) if self._possible((g,))]
        # With a cap, the chain's first group may be too dear for some rows.
        cheapest = prices.ahead((), [group for (group,) in singles]).argmin(axis=1)
        always = {singles[k] for k in np.unique(cheapest)} if prices.cap < np.inf else set()
        nodes, ranked = self._best_chain(singles, always)
        # Any group can come first, if only because those before it came back empty.
        graph = self._graph(self._with_branches(nodes) | set(singles))
        self.progress(f"tried {len(self.tried)} sets of groups, and kept {len(graph.nodes)}")
        self._keep(graph, ranked)
        return graph

    def _keep(self, graph: Graph, ranked: list[Move]) -> None:
        """Forget the sets of all but the best chains. A detour gets a stage for each one left."""
        in_order = (node for chain in ranked for node in sorted(_nodes(chain), key=len))
        known = dict.fromkeys([*in_order, *sorted(self.tried)])
        for node in [node for node in known if node not in graph.nodes][_SPARE_SETS:]:
            self.tried.remove(node)
            del self.table.views[node]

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

    def _shortlist(self, singles: list[int]) -> list[int]:
        """Return the groups that do best at either end of a threshold cascade of two.

        That needs no further stage. Groups with a prerequisite can't be judged so, and all stay.
        """
        groups = range(len(self.requires))
        if len(singles) <= _SHORTLIST:
            return list(groups)
        table = self.table
        weights = np.array([table.weights[(g,)] for g in singles])
        paid = np.array([table.loss((g,)) + self._added_prices((), (g,)) for g in singles])
        alone = np.average(paid, axis=1, weights=weights)
        paid = np.where(weights > 0, paid, alone[:, None])
        risk = np.repeat(alone[:, None], len(singles), axis=1)  # by the first and the second call
        for k, group in enumerate(singles):
            if group not in self.blind:
                order = np.argsort(-table.task.uncertainty(table.views[(group,)].output).loss)
                saved = weights[k] / weights[k].sum() * (table.loss((group,)) - paid)
                risk[k] -= np.maximum(saved[:, order].cumsum(axis=1).max(axis=1), 0)
        ranks = np.argsort([risk.min(axis=1), risk.min(axis=0)], axis=1, kind="stable")
        dropped = list(dict.fromkeys(np.take(singles, ranks.T.ravel()).tolist()))[_SHORTLIST:]
        needed = {before for group in groups for before in self.requires[group]}
        return [group for group in groups if group in needed or group not in dropped]

    def _best_chain(self, chains: list[Move], always: set[Node]) -> tuple[set[Node], list[Move]]:
        """Put one more group anywhere in each of the best chains, while that clearly pays.

        Return the nodes of the best chain, and all chains that were compared, the best first.
        """
        weight = self.table.weights[()]
        best: Move = ()
        compared: list[Move] = []
        shortlist = self._shortlist([group for (group,) in chains])

        @cache
        def saving(chain: Move) -> Floats:
            return self._saving(_nodes(chain) | always)

        while chains:
            compared += chains
            beam = sorted(chains, key=lambda chain: -weight @ saving(chain))[:_BEAM]
            length = len(beam[0])
            needed = _LONGER_EVIDENCE if length == len(best) + 1 else _LEAP_EVIDENCE
            if (
                not best
                or z_score(saving(beam[0]) - saving(best), weight, self.table.duplicates) >= needed
            ):
                best = beam[0]
            elif length > 2:  # two groups may pay only together, by whether they agree
                break
            longer = dict.fromkeys(
                (*chain[:k], group, *chain[k:])
                for chain in beam
                for group in shortlist
                for k in range(length + 1)
                if group not in chain and length < _MAX_LENGTH
            )
            # A chain whose last step saves nothing would take the place of one that can grow.
            chains = [
                chain
                for chain in filter(self._possible, longer)
                if weight @ (saving(chain) - saving(chain[:-1])) > 0
            ]
        return _nodes(best) | always, sorted(compared, key=lambda chain: -weight @ saving(chain))
