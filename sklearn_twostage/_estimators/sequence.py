"""What the estimators that buy step by step have in common, whatever their task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._data.checks import check_number
from .._data.costs import read_costs
from .._data.folds import make_folds, restrict_folds, without_unseen_classes
from .._data.header import listing
from .._data.terms import Terms, select_groups
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._engine.graph import Node
from .._engine.held_out import tuning_rows
from .._engine.policy import Policy, without_unvisited
from .._engine.prices import Prices
from .._engine.search import Search
from .._learners.crossfit import Targets
from .._learners.scout import Scout
from .._learners.stage import Plan, Stage
from .._learners.view import View
from .._state import draw_seed
from .._typing import Bools, Cost, Floats, Ints, Seed, Table
from .base import Learner, progress_log
from .training import Training

#: The search compares sets of groups on this many rows, which shows every difference that matters.
_SEARCH_ROWS = 5000


class _Scouting:
    """Runs the scout on a sample of the training rows, and speaks the task's language."""

    def __init__(self, training: Training, rows: Bools) -> None:
        data, folds = training.data, restrict_folds(training.folds, rows)
        self.training, self.rows, self.task = training, rows, data.task.take(rows)
        self.y, self.target = data.y[rows], self.task.as_numbers(data.y[rows])
        self.tested = np.isin(np.arange(len(self.y)), np.concatenate([test for _, test in folds]))
        blocks = [columns[rows] for _, columns in training.blocks]
        self.scout = Scout(blocks, self.target, folds, training.seed)
        self.residuals: dict[Node, Floats] = {}

    def view(self, node: Node) -> tuple[View, Floats]:
        weight = self.training.weight(node)[self.rows]
        estimate, columns = self.scout.estimate(node, weight if weight.any() else weight + 1)
        weight = weight * self.tested
        self.residuals[node] = (self.target - estimate) * (weight / (weight.max() or 1))[:, None]
        return View(self.task.from_estimate(estimate, self.y), columns), weight

    def promise(self, node: Node) -> tuple[Floats, Floats]:
        return self.scout.promise(node, self.residuals[node])


def _warn_if_out_of_reach(prices: Prices, data: TrainingData) -> None:
    """Speak up if the cap or a fee rules purchases out, as when it is in the wrong unit."""
    groups, names = range(len(data.layout.groups)), data.layout.groups
    if groups and np.isinf(prices.ahead((), groups)).all():
        warn_caller(
            f"max_spend={prices.cap:g} is below the price of every group, fees included, so "
            "nothing is ever bought. Give it in the units of the prices."
        )
    worst = data.task.unit * np.max(data.task.ceiling)
    for covered, fee in prices.fees if data.y.ndim == 1 else ():  # a router must pay some fee
        if fee.min() >= worst:
            warn_caller(
                f"The fee of {fee.min():g} in shared_costs is at least the cost of the worst error "
                f"({worst:g}), so {listing([names[g] for g in covered])} can never pay. Give it in "
                "the units of c."
            )


class Sequential(Learner):
    """Searches for a graph, and fits a stage for each of its nodes and a router for each step."""

    _ON_MISSING: ClassVar = ("raise", "stop")
    _training: ClassVar = Training

    shared_costs: Any
    requires: Any
    max_spend: float | None
    stage: Any
    cv: Any
    n_jobs: int | None
    random_state: Seed
    verbose: int

    def _plan(self, template: Any, table: Table, targets: Targets, seed: int) -> Plan:
        """Plan one stage for the task, unless ``_training`` fits stages in its own way."""
        raise NotImplementedError

    def _check_params(self) -> None:
        check_number(self.n_jobs, "n_jobs", integer=True, also=[None])
        if not isinstance(self.verbose, bool):
            check_number(self.verbose, "verbose", integer=True, at_least=0)

    def _select(self, costly_features: Any, table: Table) -> dict[Any, Ints]:
        groups = select_groups(costly_features, table)
        self._terms(list(groups))  # a bad rule is reported before any column is read
        return groups

    def _terms(self, groups: list[Any]) -> Terms:
        return Terms.read(groups, self.shared_costs, self.requires, self.max_spend)

    def _prices(self, cheap: Table, cost: Cost, name: str = "c") -> Prices:
        own, cap, charged = read_costs(cost, cheap, self.options_, name), self._terms_.cap, None
        if name == "c" and cap < np.inf and self.price is not None:
            charged = read_costs(self.price, cheap, self.options_, "price")
        return Prices(own, self._terms_.fees_for(cheap), cap, charged=charged)

    def _describe(self, data: TrainingData) -> None:
        super()._describe(data)
        self._terms_ = self._terms(self.groups_)
        self._takes_arrays_ = self.stage is None

    def _fit(self, data: TrainingData) -> None:
        self._keep(next(self._policies(data, [self.c])))

    def _policies(self, data: TrainingData, cs: Sequence[Cost]) -> Iterator[Policy]:
        """Yield the policy for each price list. They share every stage that they can."""
        all_prices = [self._prices(data.cheap, c) for c in cs]
        seed, log = draw_seed(self.random_state), progress_log(self)
        folds = make_folds(self.cv, data, seed)
        if data.classes is not None:
            folds = without_unseen_classes(folds, data.y)
        training = self._training(
            data, folds, self._plan, (self.stage,) * 2, seed, self.n_jobs, log
        )
        rows = tuning_rows(np.asarray(data.bought[:, 1:].any(axis=1)), seed, _SEARCH_ROWS)
        search = self._search(training, rows)
        for prices in all_prices:
            _warn_if_out_of_reach(prices, data)
            policy = training.policy(search.graph(prices.take(rows)), prices)
            # A row that must buy falls back on other nodes when its first choice comes back empty.
            yield policy if policy.graph.must_buy else without_unvisited(policy, training.outlooks)

    def _search(self, training: Training, rows: Bools) -> Search:
        table = replace(training.empty_table(rows), flexible=False)  # the scout is not calibrated
        return Search(table, _Scouting(training, rows), self._terms_.requires, training.log)

    def _keep(self, policy: Policy) -> None:
        self._policy_ = policy

    @property
    def stages_(self) -> dict[tuple[Any, ...], Any]:
        """The fitted stage for each set of groups that a row may have bought."""
        groups, policy = self.groups_, self._policy_
        return {
            tuple(groups[group] for group in node): stage.estimator
            for node, stage in zip(policy.graph.nodes, policy.stages, strict=True)
            if isinstance(stage, Stage)
        }
