"""Find the order of the tests, fit its rules on the rows that reach them, and round the points."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._stages.scorecard.card import lead_of
from ..._typing import Floats, Ints
from .conditions import Block
from .points import PointModel, Problem, Term
from .stopping import Chain, Reading, Stops

Order: TypeAlias = tuple[int, ...]
#: From an order of tests to what each adds to the bill, in the task's unit.
Price: TypeAlias = Callable[[Order], list[float]]

#: In the search for an order, the rules that stand for the cheap columns and for each group.
_CHEAP_RULES, _GROUP_RULES = 8, 5
#: The orders kept at each length, the groups that they choose from, and the orders fitted in full.
_BEAM, _MAX_GROUPS, _FINALISTS = 3, 12, 3
#: While points are real numbers, leads are counted in so many parts of a unit of log-odds.
_RESOLUTION = 4
#: What a rule costs when orders are compared, in errors. It offsets its fit to the training rows.
_RULE_COST = 0.3
#: A step's weight on a row that does not reach it, and on one that goes on from it. A row that
#: stops there has 1. The likelihood is only a guide to the risk, so each round of exchanging rules
#: tries another emphasis, and the risk picks among the results.
_EMPHASES = ((0.25, 0.4), (0.25, 0.4), (0.1, 0.4))


class Draft(NamedTuple):
    order: Order
    model: PointModel
    stops: Stops


@dataclass(frozen=True)
class Rows:
    """What the search knows of the training rows. Block 0 is cheap, and block g + 1 is group g."""

    blocks: Sequence[Block]
    proba: Floats  # the labels, or a mix of them with a stronger model's probabilities
    labels: Floats  # as indicators
    regret: Floats  # of each [true, predicted] pair
    weight_at: Callable[[Order], Floats]  # for learning from these groups
    mass_at: Callable[[Order], Floats]  # for judging them; see ``Chain``
    copies: Ints  # for each class, the blurred copies that stand for one of its rows

    @cached_property
    def stakes(self) -> Floats:
        """What it costs to miss each class. Weighted by this, the likeliest class is the answer."""
        stakes = np.maximum(self.regret.sum(axis=1), 1e-6)
        return stakes / (self.mass_at(()) @ self.proba @ stakes)

    @cached_property
    def tilted(self) -> tuple[Floats, Floats]:
        """The targets under those weights, and each row's weight."""
        mass = self.proba * self.stakes
        target = np.ascontiguousarray((mass / mass.sum(axis=1, keepdims=True)).T)
        # Stakes add no evidence: at even odds they raise the gradient's variance by their mean.
        # Blurred copies steady it, though less than as many new rows would.
        noise = np.mean(self.stakes / np.sqrt(self.copies))
        return target[1:] if len(target) == 2 else target, mass.sum(axis=1) / noise

    def problem(self, known_from: dict[int, int], weight: Sequence[Floats]) -> Problem:
        return Problem(self.blocks, known_from, self.tilted[0], np.array(weight) * self.tilted[1])


def reading_of(logits: Floats) -> Reading:
    """Read one step's logits, which have a row for each score."""
    if len(logits) == 1:
        answer, lead = 1 * (logits[0] > 0), np.abs(logits[0])
    else:
        answer, lead = logits.argmax(axis=0), lead_of(logits.T)
    return Reading(answer, (_RESOLUTION * lead).astype(np.intp))


class ProtocolSearch:
    """Holds the work that does not depend on the prices: a few rules for each group."""

    def __init__(self, rows: Rows, requires: Sequence[Sequence[int]], max_rules: int) -> None:
        self.rows, self.requires, self.max_rules = rows, requires, max_rules
        self.regret = rows.proba @ rows.regret
        self.n_rows = float(rows.weight_at(()).sum())
        start = PointModel.of(rows.problem({0: 0}, [rows.weight_at(())]))
        self.cheap = start.grown(min(_CHEAP_RULES, max_rules // 3 + 1)).rules
        self.own: dict[int, list[Term]] = {}
        self.gain: dict[int, float] = {}
        for group in range(len(requires)):
            if (weight := rows.weight_at((group,))).any():
                before = PointModel.of(rows.problem({0: 0, group + 1: 0}, [weight]), self.cheap)
                n_rules = len(self.cheap) + min(_GROUP_RULES, max_rules // 4 + 1)
                after = before.grown(n_rules, [group + 1])
                self.own[group] = after.rules[len(self.cheap) :]
                self.gain[group] = (before.objective - after.objective) / weight.sum()
        self.sketch = cache(self._sketch)

    def _sketch(self, groups: Order) -> Reading:
        """Return what the rules of a set of groups say, with their points refitted."""
        rules = [*self.cheap, *(rule for group in groups for rule in self.own[group])]
        problem = self.rows.problem({}, [self.rows.weight_at(groups)])
        return reading_of(PointModel.of(problem, rules).logits[0])

    def chain(self, order: Order, price: Price) -> Chain:
        mass = [self.rows.mass_at(order[:k]) for k in range(len(order) + 1)]
        return Chain(self.regret, mass, price(order))

    def _orders(self, price: Price) -> list[Order]:
        """Return promising orders by a beam search, the best first."""

        def extended(order: Order, group: int) -> Order:
            return tuple(dict.fromkeys([*order, *self.requires[group], group]))

        def is_possible(order: Order) -> bool:
            return bool(np.isfinite(price(order)).all() and self.rows.weight_at(order).any())

        def value(group: int) -> float:
            return self.gain[group] / (sum(price(extended((), group))) + 1e-9)

        def judge(order: Order) -> tuple[float, float]:
            readings = [self.sketch(tuple(sorted(order[:k]))) for k in range(len(order) + 1)]
            risk = self.chain(order, price).stops(readings).risk
            n_rules = sum(max(len(self.own[group]), 1) for group in order)
            return risk + _RULE_COST * n_rules / self.n_rows, -sum(map(value, order))

        groups = [group for group in self.own if is_possible(extended((), group))]
        groups = sorted(groups, key=value, reverse=True)[:_MAX_GROUPS]
        risks: dict[Order, tuple[float, float]] = {(): judge(())}
        beam: list[Order] = [()]
        patience = 2  # a test may pay only together with the next
        while beam and patience and len(beam[0]) < self.max_rules:
            best = min(risks.values())
            longer = {extended(order, g) for order in beam for g in groups if g not in order}
            new = {order: judge(order) for order in sorted(longer) if is_possible(order)}
            risks |= new
            beam = sorted(new, key=new.__getitem__)[:_BEAM]
            patience = 2 if min(risks.values()) < best else patience - 1
        return sorted(risks, key=risks.__getitem__)

    def _problem(self, order: Order, reach: Sequence[Floats], turn: int = 0) -> Problem:
        """Weigh each step by the rows that get there, so that a row counts about once in all."""
        off_path, going_on = _EMPHASES[turn]
        share = np.maximum(reach, off_path)
        share[:-1] *= np.where(np.array(reach)[1:] > 0, going_on, 1)
        share /= share.sum(axis=0).mean()
        weight = [self.rows.weight_at(order[:k]) * own for k, own in enumerate(share)]
        return self.rows.problem({0: 0} | {g + 1: k for k, g in enumerate(order, 1)}, weight)

    def _judged(self, order: Order, model: PointModel, chain: Chain) -> Draft:
        return Draft(order, model, chain.stops(list(map(reading_of, model.logits))))

    def keeping(self, rules: Sequence[Term], draft: Draft, price: Price) -> Draft:
        """Keep only some rules, and only the tests that they read or that those require."""
        read = {block - 1 for rule in rules for block, _ in rule.conditions} - {-1}
        needed = read.union(*(self.requires[group] for group in read))
        steps = [0, *(k for k, group in enumerate(draft.order, 1) if group in needed)]
        if len(steps) > len(draft.order) and len(rules) == len(draft.model.rules):
            return draft
        order = tuple(draft.order[k - 1] for k in steps[1:])
        moved = dict.fromkeys(Term(bisect(steps, rule.step) - 1, rule.conditions) for rule in rules)
        problem = self._problem(order, [draft.stops.reach[k] for k in steps])
        return self._judged(order, PointModel.of(problem, list(moved)), self.chain(order, price))

    def _merit(self, draft: Draft) -> float:
        return draft.stops.risk + _RULE_COST * len(draft.model.rules) / self.n_rows

    def best(self, price: Price) -> Draft:
        """Return the protocol of least risk. ``price`` gives each step's, in the task's unit."""
        drafts = []
        for order in self._orders(price)[:_FINALISTS]:
            chain = self.chain(order, price)
            readings = [self.sketch(tuple(sorted(order[:k]))) for k in range(len(order) + 1)]
            model = PointModel.of(self._problem(order, chain.stops(readings).reach))
            draft = self._judged(order, model := model.grown(self.max_rules), chain)
            drafts.append(self.keeping(model.rules, draft, price))
        drafts = [min(drafts, key=self._merit)]
        for turn in range(1, len(_EMPHASES)):
            order, model, stops = drafts[-1]
            model = replace(model, problem=self._problem(order, stops.reach, turn)).refitted()
            model = model.exchanged().grown(self.max_rules)
            draft = self._judged(order, model, self.chain(order, price))
            drafts.append(self.keeping(model.rules, draft, price))
        return min(drafts, key=self._merit)
