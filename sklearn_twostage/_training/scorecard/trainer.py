"""From training data to a card, and from a card to the parts of a policy."""

from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from ..._data.duplicates import as_evidence
from ..._data.sampling import sample_rows
from ..._data.tables import take_rows
from ..._data.training_data import TrainingData
from ..._policy.graph import Graph
from ..._policy.prices import Prices
from ..._selection.purchase_order import clash_of_orders, read_order
from ..._stages.scorecard.card import Card
from ..._stages.scorecard.cells import read_cells
from ..._stages.scorecard.stage import stages_of
from ..._tasks.classes import Classes, softmax
from ..._typing import Bools, Floats, Ints
from ..fit import Trained
from ..stage_learner import StageLearner
from .blurring import blurred, copies_of
from .conditions import Block
from .protocol import Order, ProtocolSearch, Rows
from .rounding import card_steps, whole_points
from .router import CardRouter
from .table import blocks_of, without_unused_categories

#: A card has few parameters, so more rows than this would only take longer.
_MAX_ROWS = 20_000
#: The share of the default stage's held-out probabilities in the targets. The rest is the labels.
_TEACHER = 0.5
#: That stage is the stronger model only if this share of the rows has every test.
_TAUGHT = 0.5


def trained_from(card: Card) -> Trained:
    nodes = [tuple(sorted(card.order[:k])) for k in range(len(card.steps))]
    n_tests = len(card.order)
    routers = {k: CardRouter(card.steps[k].verdict, n_tests - k) for k in range(n_tests)}
    graph = Graph(nodes, len(card.groups))
    attributes = {"_card_": card, "n_rules_": len(card.rules)}
    # A card can't state a guard. Its thresholds were set with no gain where a log has no overlap.
    return Trained(graph, stages_of(card), routers, attributes, reads_arrays=True, guarded=False)


def _sampling_weights(y: Ints, drawn: Bools, complete: Bools) -> Floats:
    """Return for how many rows each drawn one stands."""
    kind = 2 * y + complete
    return np.bincount(kind)[kind[drawn]] / np.bincount(kind[drawn])[kind[drawn]]


def _targets(data: TrainingData, teacher: StageLearner) -> Floats:
    """Return the labels, softened by a stronger model if that is unbiased and worth its time."""
    proba, log = np.eye(len(data.classes))[data.y], data.log
    node = tuple(np.flatnonzero(data.trained).tolist())
    is_fair = not log or (log.rows(node).mean() > _TAUGHT and log.corrected(node) is None)
    if is_fair and len(proba) <= _MAX_ROWS:
        teacher.fit_stages([node])
        share = _TEACHER * (teacher.table.weights[node] > 0)[:, None]
        proba += share * (softmax(teacher.table.views[node].output) - proba)
    return proba


def _prerequisites(data: TrainingData) -> list[list[int]]:
    """Return what must come before each test, by the user's word or by the log's."""
    if not data.log:
        return data.terms.requires
    # A card can't bar the rows of which the log is silent, so it would buy for all or for none.
    if clash := clash_of_orders(data.log, data.terms.requires, data.schema.groups):
        raise ValueError(clash)
    return read_order(data.log, data.terms.requires)


class CardTrainer:
    """Learns a card for each price list. ``signs`` has each column's monotonic constraint."""

    def __init__(self, card: Card, teacher: StageLearner, signs: Ints, max_rules: int) -> None:
        self.card, self.progress, data = card, teacher.progress, teacher.data
        requires = _prerequisites(data)
        complete = np.asarray(data.bought[:, 1:][:, data.trained].all(axis=1))
        drawn = sample_rows(data.y, _MAX_ROWS, teacher.seed, apart=complete)
        self.task: Classes = data.task  # type: ignore[assignment]
        rows, rng = np.flatnonzero(drawn), np.random.default_rng(teacher.seed)
        by_class = copies_of(data.y[rows], self.task.regret)
        copies = by_class[data.y[rows]]
        sample = np.repeat(rows, copies)
        factor = np.repeat(_sampling_weights(data.y, drawn, complete) / copies, copies)
        proba, duplicates = _targets(data, teacher)[sample], data.duplicates[sample]

        @cache
        def weight_at(groups: Order) -> Floats:
            weight = data.weight_at(sorted(groups))[sample] * factor
            return as_evidence(weight, duplicates) if weight.any() else weight

        @cache
        def mass_at(groups: Order) -> Floats:
            weight, covered = data.weight, 1.0
            if data.log and groups:
                weight = data.log.inverse_propensity_weights(sorted(groups))
                silent = data.log.no_overlap(sorted(groups), whatever_y=True)
                weight, covered = weight * ~silent, np.average(~silent, weights=data.weight)
            return covered * weight[sample] * factor / max(weight[sample] @ factor, 1e-300)

        # Categories are ordered by their share of the commonest class.
        common, blocks = proba[:, (mass_at(()) @ proba).argmax()], []
        for number, (origin, places) in enumerate(blocks_of(data, card)):
            table, weight = take_rows(origin.table, rows), weight_at((number - 1,)[:number])
            known, cells = weight[copies.cumsum() - 1] > 0, {}
            for k, j in enumerate(places):
                if (column := card.columns[j]).kind == "number":
                    own = read_cells(table, k, column)
                    cells[j] = blurred(own, data.y[rows], known, copies, rng)
                elif column.kind != "other":
                    cells[j] = np.repeat(read_cells(table, k, column), copies)
            blocks.append(Block.of(cells, card.columns, signs, weight, common))
        self.rows = Rows(
            blocks,
            proba,
            np.eye(len(data.classes))[data.y[sample]],
            self.task.regret,
            weight_at,
            mass_at,
            by_class,
        )
        self.search = ProtocolSearch(self.rows, requires, max_rules)
        self.progress("found the candidate rules")

    def __call__(self, prices: Prices) -> Trained:
        if np.ptp(prices.own, axis=0).any():
            raise ValueError("A card prints one price for each test, so c can't differ by row.")
        prices = prices.take([0])

        @cache
        def price(order: Order) -> list[float]:
            money = [prices.ahead(order[:k], [group])[0, 0] for k, group in enumerate(order)]
            units = self.task.in_units(np.array(money))
            return np.where(units < self.task.ceiling, units, np.inf).tolist()

        draft = self.search.best(price)
        counts = map(np.any, whole_points(draft.model))
        draft = self.search.keeping(list(compress(draft.model.rules, counts)), draft, price)
        steps = card_steps(draft, self.rows, self.search.chain(draft.order, price))
        self.progress("fitted the card")
        return trained_from(without_unused_categories(replace(self.card, steps=steps)))
