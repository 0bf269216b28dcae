"""The usual method of training: cross-fit the stages of a graph, and then its gain routers."""

import numpy as np

from .._policy.graph import Graph
from .._policy.prices import Prices
from .._typing import Bools, Floats
from .detour import DetourTrainer
from .fit import Trained
from .induction import paths_taken
from .log_comparison import Replay
from .log_search import MakeSearch, search_within_log
from .routers import fit_routers, without_unvisited
from .row_by_row import RowByRowTrainer
from .scouting import scouted_search, search_rows
from .stage_learner import StageLearner


class SequenceTrainer:
    """Searches for a graph at each price list. The graphs share every stage that they can."""

    def __init__(self, learner: StageLearner, make_search: MakeSearch = scouted_search) -> None:
        self.learner, self.rows = learner, search_rows(learner)
        self.search = search_within_log(make_search, learner, self.rows)
        self.detours = DetourTrainer(learner)
        self.row_by_row = RowByRowTrainer(self.detours)

    def __call__(self, prices: Prices) -> Trained:
        learner, graph = self.learner, self.search.graph(prices.take(self.rows))
        learner.stages_of(graph)
        prices = prices.take(learner.sample)
        routers, outlooks = fit_routers(graph, learner.table, prices, learner.seed)
        learner.progress("fitted the routers")
        if own := self.row_by_row(learner.table.loss(()) - outlooks[0].observed, prices):
            return own
        replay = Replay.held_out(graph, learner.table, learner.sample, outlooks)
        visited = paths_taken(outlooks, np.arange(len(learner.table.y)))
        traffic = graph.members[visited[visited >= 0]].sum(axis=0)
        # A row that must buy falls back on other nodes when its first choice comes back empty.
        if not learner.data.task.must_buy:
            graph, routers = without_unvisited(graph, routers, outlooks)
        reads_arrays = all(template is None for template in learner.templates)
        detour = self.detours(graph, self.search.tried, traffic)
        learner.progress("prepared for results in hand and outages")
        stages = learner.stages_of(graph)
        return Trained(graph, stages, routers, {}, reads_arrays, detour, replay=replay)


class OptionTrainer:
    """Fits a choice among options at once, since no stage or gain then depends on the prices."""

    def __init__(self, learner: StageLearner) -> None:
        self.learner, table = learner, learner.table
        graph = Graph.star(len(learner.data.trained))
        stages, free = learner.stages_of(graph), Prices(np.zeros((len(table.y), graph.n_groups)))
        routers, outlooks = fit_routers(graph, table, free, learner.seed)
        learner.progress("fitted the routers")
        replay = Replay.held_out(graph, table, learner.sample, outlooks)
        self.trained, self.gains = Trained(graph, stages, routers, replay=replay), outlooks[0].gains

    def __call__(self, prices: Prices) -> Trained:
        return self.trained

    def risk(self, prices: Prices) -> float:
        """Return the held-out risk, in the task's unit."""
        table, rows, nodes = self.learner.table, self.learner.sample, self.trained.graph.nodes
        losses = np.column_stack([table.loss(node) for node in nodes])
        weights = np.column_stack([table.weights[node] for node in nodes])
        costs = table.task.in_units(prices.own[rows])
        if log := self.learner.data.log:
            return log.risk(losses, costs, self.gains, weights, rows, self.learner.factors)
        paid = option_losses(losses, costs, self.gains, weights > 0)
        return float(np.average(paid, weights=weights[:, 0]))


def option_losses(losses: Floats, costs: Floats, gains: Floats, available: Bools) -> Floats:
    """Return each row's loss and cost at the best available stage, by the predicted gains.

    ``losses`` and ``available`` have a column for each stage, the others one for each option.
    """
    charges, net = (np.column_stack([np.zeros(len(costs)), x]) for x in (costs, gains - costs))
    stage = np.where(available, net, -np.inf).argmax(axis=1)
    return (losses + charges)[np.arange(len(stage)), stage]
