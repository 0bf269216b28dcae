"""A policy at work on some rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.checks import check_choice
from .._data.header import listing
from .._data.hidden_gaps import transform_keeping_gaps
from .._data.pipelines import transform
from .._data.purchased_cells import PurchasedCells
from .._data.single_table import schema_for, unframed
from .._data.tables import StageInputs, column_labels, take_rows, without_arrow
from .._data.warn import warn_caller
from .._typing import Bools, Floats, Ints, Table
from .errors import MissingCostlyFeaturesError, advice_for
from .lattice import Lattice, LatticeRows
from .loop import Trace, walk
from .policy import Policy
from .prices import Prices
from .step import Saving, Step, stacked

ON_MISSING = ("raise", "stop", "first_stage")


class Batch:
    """The rows' cells, stakes and prices, from which the policy's steps and answers follow."""

    def __init__(self, policy: Policy, purchased: PurchasedCells) -> None:
        self.policy, self.purchased, self.n_rows = policy, purchased, purchased.n_rows
        calls_functions = callable(policy.task.error_costs) or policy.price_list.has_functions
        cheap = purchased.cheap if calls_functions else purchased.for_stages
        self.task = policy.task.on(cheap)
        self.prices = policy.price_list.steering(cheap, policy.task.must_buy)
        self.lattice = LatticeRows(policy, purchased) if isinstance(policy.graph, Lattice) else None

    @classmethod
    def read(cls, policy: Policy, X: Table, Z: Any) -> "Batch":
        """Read the arguments of ``predict``."""
        schema = policy.schema
        table = transform_keeping_gaps(policy.steps, without_arrow(X), schema)
        reader = schema_for(schema, table) if Z is None else schema
        is_whole = Z is None and reader.positions and column_labels(table) == reader.table.labels
        if is_whole and policy.reads_arrays and (few := unframed(reader, table)):
            cheap, sources, as_frame = few
            return cls(policy, PurchasedCells(schema, cheap, sources, policy.owner, as_frame))
        cheap, sources = reader.sources(table, Z, policy.owner)
        return cls(policy, PurchasedCells(schema, cheap, sources, policy.owner))

    @classmethod
    def read_cheap(cls, policy: Policy, X: Table) -> "Batch":
        """Read only the cheap columns of a table, which may hold the costly ones too."""
        table = transform(policy.steps, without_arrow(X))
        cheap = schema_for(policy.schema, table).cheap_columns(table, policy.owner)
        return cls(policy, PurchasedCells(policy.schema, cheap, {}, policy.owner))

    @cached_property
    def bills(self) -> Prices:
        """The prices that ``score`` charges."""
        return self.policy.price_list.bills(self.purchased.cheap)

    def fetch(self, group: int, paid: Bools | None) -> Bools:
        """Read a group for all rows, and tell which have it. A gap is a result only if ``paid``."""
        purchased, schema, rows = self.purchased, self.policy.schema, np.arange(self.n_rows)
        if paid is None:
            return purchased.buy(group, rows)
        name = schema.options[group]
        cells = schema.buy(
            name, purchased.sources[name], purchased.for_stages, rows, self.policy.owner
        )
        if cells is None:
            return np.zeros(self.n_rows, dtype=bool)
        purchased.put(group, rows, cells)
        has = paid[:, group] | schema.has_value(cells, name)
        if has.any():
            has[has] = schema.has_result(take_rows(cells, rows[has]), name)
        return has

    def start(self) -> Trace:
        return Trace.start(self.n_rows, self.policy.graph.n_groups, self.task.n_outputs)

    def step(self, node: int, rows: Ints, trace: Trace | None = None) -> Step:
        """Consult a node. Without a trace, the rows have paid for just its groups."""
        if self.lattice:
            return self.under_rules(self.lattice.step(self, node, rows, trace), rows, trace)
        seen, groups = self.policy.graph.nodes[node], list(self.policy.graph.edges[node])
        prices = self.prices.take(rows)
        if trace is None:
            price = prices.ahead(seen, groups)
        else:
            price = prices.ahead(trace.bought[rows], groups, trace.surcharge[rows])
        parts = [
            (part, self._consult(node, inputs, rows[part], price[part]))
            for part, inputs in self.purchased.inputs(seen, rows)
        ]
        return self.under_rules(stacked(parts), rows, trace)

    def first_step(self) -> Step:
        return self.step(0, np.arange(self.n_rows))

    def _consult(self, node: int, inputs: StageInputs, rows: Ints, price: Floats) -> Step:
        policy, view = self.policy, self.policy.stages[node](inputs)
        if router := policy.routers.get(node):
            saving = router(replace(view, inputs=inputs), self.task.take(rows), price)
        else:
            saving = Saving.net_only(np.full(price.shape, -np.inf), 1.0)
        seen, groups = policy.graph.nodes[node], list(policy.graph.edges[node])
        return Step(seen, groups, view.output, price, *saving, self.task.must_buy and not seen)

    def under_rules(self, step: Step, rows: Ints, trace: Trace | None = None) -> Step:
        """Bar what is over the cap or can never pay, and apply the policy's rules."""
        if step.groups:
            step = step.barring(self.task.in_units(step.price) >= self.task.take(rows).ceiling)
            for rule in self.policy.rules:
                step = rule.adjust(step, self, rows, trace)
        return step

    def decide(self, output: Floats) -> np.ndarray:
        """Return every row's decision, given the output at which it stopped."""
        decision = self.task.decide(output)
        for rule in self.policy.rules:
            decision = rule.decide(decision, output, self)
        return decision

    def replay(self, *, needs_answers: bool = True) -> Trace:
        """Follow the policy, and read from the caller's tables only the cells that it buys.

        Without ``needs_answers``, a result may be absent if no further purchase depends on it.
        """
        policy, purchased = self.policy, self.purchased
        retry = self.task.must_buy & (purchased.on_demand | (policy.on_missing != "raise"))
        trace = walk(self.start(), policy.graph, self.step, purchased.buy, retry)
        lacking = trace.lacking
        if needs_answers:
            purchased.check_sources(np.asarray(~trace.bought.any(axis=0)))
        else:
            edges, stops = policy.graph.edges, zip(trace.node, lacking, strict=True)
            lacking = np.array([g if g >= 0 and edges[edges[k][g]] else -1 for k, g in stops])
        self.check_complete(lacking)
        if needs_answers and self.task.must_buy and len(rows := np.flatnonzero(trace.node == 0)):
            advice = "No model has answered them. Supply a model's outputs, or call acquire."
            raise MissingCostlyFeaturesError(rows, None, advice)
        return trace

    def check_complete(self, lacking: Ints) -> None:
        """Speak up, unless told not to, if any row lacks a group. The others have -1."""
        policy, rows = self.policy, np.flatnonzero(lacking >= 0)
        check_choice(policy.on_missing, "on_missing", ON_MISSING)
        if not len(rows) or policy.on_missing != "raise":
            return
        # What a function returned has been paid for, and an error would throw it all away.
        if len(absent := rows[~self.purchased.on_demand[lacking[rows]]]):
            names = [policy.groups[group] for group in lacking[absent]]
            raise MissingCostlyFeaturesError(absent, names, advice_for(self.purchased))
        warn_caller(
            f"Z returned no value for {len(rows)} row(s), at positions {listing(rows)}, which are "
            'answered from what they had before. If that is expected, set on_missing="stop".'
        )
