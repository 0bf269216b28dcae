"""The policy: all that serving needs, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._data.pipelines import Steps, unwrap
from .._data.purchased_cells import PurchasedCells
from .._data.schema import Schema
from .._data.tables import StageInputs
from .._stages.view import View
from .._storage.codec import encode, stored
from .._tasks.base import Task
from .._typing import Bools, Floats, Ints
from .detour import Detour
from .graph import Graph
from .loop import Trace
from .prices import PriceList, Prices
from .step import Saving, Step


class Stage(Protocol):
    def __call__(self, inputs: StageInputs, /) -> View:
        """Say what the cheap columns and a node's groups show."""

    @property
    def estimator(self) -> Any:
        """What ``stages_`` shows: the user's own fitted estimator, if there is one."""


class Router(Protocol):
    def __call__(self, view: View, task: Task, price: Floats, /) -> Saving:
        """Say what each of a node's edges saves, given its price in money."""


class Rows(Protocol):
    """What a rule may read of the rows that are being served."""

    purchased: PurchasedCells
    task: Task

    @property
    def bills(self) -> Prices: ...


class Rule:
    """A limit on a policy, such as a budget. It may change purchases, answers or both."""

    def applied_to(self, policy: "Policy") -> "Policy":
        return replace(policy, rules=(*policy.rules, self))

    def adjust(self, step: Step, batch: Rows, rows: Ints, trace: Trace | None) -> Step:
        """Return the step of some rows. Without a trace, they have bought just what it has seen."""
        return step

    def decide(self, decision: np.ndarray, output: Floats, batch: Rows) -> np.ndarray:
        """Return the decisions of all rows."""
        return decision

    def in_service(self, policy: "Policy", explore: float, n_rows: int) -> "Rule":
        """Return the rule for an acquisition of so many rows, of which a share explores."""
        return self

    def as_served(self, served: "Rule") -> "Rule":
        """Return this rule in the form of ``served``, if ``in_service`` can give it that form."""
        return self


@stored("policy")
@dataclass(frozen=True)
class Policy:
    """What to buy for a row, and what to answer.

    Attributes
    ----------
    schema : Schema
        The columns that the stages read, which are those after ``steps``.
    task : Task
        On no rows. ``task.on(cheap)`` gives it on some.
    stages : sequence of Stage
        One for each node of ``graph``.
    routers : dict of int to Router
        For the nodes from which a row may go on.
    trained : ndarray of shape (n_groups,)
        Whether ``fit`` saw any result of each group.
    one_purchase : bool
        Whether a row chooses at most one of the groups, from its cheap columns.
    rules : tuple of Rule
        Applied in turn.
    detour : Detour or None
        Serves the rows that leave the usual path. Without one, a row answers from the largest
        node that it has, and chooses among that node's open edges.
    empty_shares : ndarray of shape (n_groups,) or None
        The share of training rows in which each group had no value, if it is known.
    reads_arrays : bool
        Whether the stages read an array of a frame's cells just as they read the frame.
    searches_c : bool
        Whether ``c`` was set as a search sets it, while no ``price`` fixes what is charged.
    steps : list of (str, transformer)
        The steps of any pipeline around the model.
    owner : str
        The estimator's name, for messages.
    """

    schema: Schema
    task: Task
    graph: Graph
    stages: Sequence[Stage]
    routers: Mapping[int, Router]
    price_list: PriceList
    trained: Bools
    one_purchase: bool
    rules: tuple[Rule, ...] = ()
    empty_shares: Floats | None = None
    reads_arrays: bool = False
    on_missing: str = "raise"
    searches_c: bool = False
    steps: Steps = ()
    owner: str = ""
    detour: Detour | None = None

    @property
    def groups(self) -> list[Any]:
        return self.schema.groups

    @property
    def used_groups(self) -> list[int]:
        """The groups that some stage reads."""
        return np.flatnonzero(self.graph.members.any(axis=0) & self.trained).tolist()

    def has_rule(self, kind: Any) -> bool:
        return any(isinstance(rule, kind) for rule in self.rules)

    def decides_like(self, other: "Policy") -> bool:
        """Tell whether another policy is this one, or a copy that was stored and loaded."""
        return all(
            (own := getattr(self, name)) is (theirs := getattr(other, name))
            or _alike(encode(own), encode(theirs))
            for name in ("price_list", "rules", "routers", "stages")
        )

    def check_one_purchase(self, function: str, instead: str) -> "Policy":
        if not self.one_purchase:
            raise TypeError(
                f"{function} needs a model that buys at most once a row, but this {self.owner} "
                f"buys step by step. Use {instead}."
            )
        return self


def _alike(one: Any, other: Any) -> bool:
    """Compare plain data. Users' estimators and functions can't be compared, so they all match."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_alike, one, other))
    plain = np.ndarray | np.generic | dict | list | tuple | str | int | float | None
    if not isinstance(one, plain) and not isinstance(other, plain):
        return True
    one, other = np.asarray(one), np.asarray(other)
    return one.shape == other.shape and bool(
        ((one == other) | (one != one) & (other != other)).all()
    )


def policy_of(estimator: Any) -> Policy:
    """Return the policy of a fitted model, inside any pipelines, searches and frozen estimators."""
    steps, model = unwrap(estimator)
    if not hasattr(type(model), "policy_"):
        if hasattr(model, "fit"):
            check_is_fitted(model)
        raise TypeError(
            "estimator must be one of sklearn_twostage's models that buy, or a Pipeline, search or "
            f"FrozenEstimator that ends in one. It ends in a {type(model).__name__}."
        )
    policy = model.policy_
    return replace(policy, steps=(*steps, *policy.steps)) if steps else policy
