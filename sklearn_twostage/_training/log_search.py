"""Keep the search to what the training rows can speak for, and weigh it against the log's paths."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from .._data.warn import warn_caller
from .._policy.graph import Graph, Node
from .._policy.prices import Prices
from .._selection.purchase_order import clash_of_orders, read_order
from .._selection.purchase_paths import common_sets
from .._typing import Bools
from .node_table import z_score
from .search import Search
from .stage_learner import StageLearner

#: From a learner, the rows to search on and each group's prerequisites, to a search.
MakeSearch: TypeAlias = Callable[[StageLearner, Bools, Sequence[Sequence[int]]], Search]

#: Standard errors by which a log's paths must lower the held-out risk to join the search's graph,
#: and by which that graph must to replace a rule's. It was picked on the same rows, so needs more.
_EVIDENCE, _EVIDENCE_AGAINST_RULE = 1.5, 2.5


def search_within_log(
    make_search: MakeSearch, learner: StageLearner, rows: Bools
) -> "Search | LogSearch":
    """Return the search for these training rows, be they complete or a log."""
    if learner.data.log:
        return LogSearch(make_search, learner, rows)
    return make_search(learner, rows, learner.data.terms.requires)


class LogSearch:
    """Compares the graph that a search finds with the paths that the log took.

    If a fixed rule wrote the log, its paths stay unless the search clearly does better.
    It may try any order, since the log knows which rows speak for each step. Otherwise the search
    keeps to the order of the log, whose paths have to show that they add to its graph.
    """

    def __init__(self, make_search: MakeSearch, learner: StageLearner, rows: Bools) -> None:
        data, paths = learner.data, learner.data.log.paths
        self.requires, self.has_rule = data.terms.requires, paths is not None
        if clash := clash_of_orders(data.log, self.requires, data.schema.groups):
            warn_caller(clash)
        order = self.requires if paths else read_order(data.log, self.requires)
        self.search = make_search(learner, rows, order)
        self.logged = self._allowed(paths.sets if paths else common_sets(data.log.has))
        # Any model may have to answer first, if only because those before it gave no answer.
        firsts = [(group,) for group, is_logged in enumerate(data.trained) if is_logged]
        self.fallbacks = self._allowed(firsts if data.task.must_buy else ())
        # Only the rows that explored show what another path really saves.
        self.judges = 1.0
        if paths and paths.is_explored(every := tuple(data.trained.nonzero()[0].tolist())):
            self.judges = paths.random_sample(every)[rows]
        elif paths and paths.is_explored(()):  # under a cap, no row has every group
            self.judges = paths.explored[rows]

    def graph(self, prices: Prices) -> Graph:
        """Return the graph to fit at these prices."""
        found = set(self.search.graph(prices).nodes)
        self.tried = self.search.tried
        nodes = self.logged if self.has_rule else found
        for rival in found, found | self.logged:
            if not rival <= nodes and self._is_better(rival, nodes):
                nodes = rival
        return Graph(nodes | self.fallbacks, len(self.requires))

    def _is_better(self, rival: set[Node], nodes: set[Node]) -> bool:
        lead, table = self.search.saving(rival) - self.search.saving(nodes), self.search.table
        needed = _EVIDENCE_AGAINST_RULE if self.has_rule else _EVIDENCE
        return z_score(lead, table.weights[()] * self.judges, table.duplicates) >= needed

    def _allowed(self, nodes: Iterable[Node]) -> set[Node]:
        """Return the nodes, smallest first, that a row can reach without breaking ``requires``."""
        allowed: set[Node] = {()}
        for node in nodes:
            in_order = all(set(self.requires[group]) <= set(node) for group in node)
            if in_order and any(tuple(g for g in node if g != last) in allowed for last in node):
                allowed.add(node)
        return allowed
