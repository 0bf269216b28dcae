"""Why a row buys what it buys."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._data.shelf import Shelf
from .._data.tables import is_frame, is_pandas
from .._engine.loop import Trace, walk
from .._estimators.acquisition import Errand
from .._estimators.unwrap import unwrap
from .._learners.view import View
from .._tasks.classes import softmax
from .._tasks.dear_miss import DearMiss
from .._typing import Bools, Floats, Ints, Table
from ..metrics._trial import has_classes, innermost
from ._text import align, money_format

_SHOWN_CLASSES = 3


@dataclass(frozen=True, repr=False)
class Explanation:
    """The steps of one row, which print as text."""

    steps: list[Bunch]
    spend: float
    waiting_for: Any

    def __repr__(self) -> str:
        amounts = [self.spend]
        for step in self.steps:
            amounts += [step.expected_loss, *step.saving.values(), *step.price.values()]
        money, lines = money_format(amounts), []
        for number, step in enumerate(self.steps, start=1):
            seen = ", ".join(map(str, step.seen))
            lines.append(
                f"Step {number}, " + (f"knowing {seen}" if seen else "before any purchase")
            )
            lines += [f"  {line}" for line in _describe(step, money)]
        if self.waiting_for is None:
            if (choice := self.steps[-1].choice) is not None:
                lines.append(f"The result of {choice} came back empty.")
            lines.append(f"Answer: {_answer(self.steps[-1])}, for a spend of {self.spend:{money}}.")
        else:
            lines.append(f"The row has no result for {self.waiting_for}, so the steps end here.")
        return "\n".join(lines)


def _answer(step: Bunch) -> str:
    is_number = step.belief is None and isinstance(step.prediction, float)
    return f"{step.prediction:,.6g}" if is_number else str(step.prediction)


def _describe(step: Bunch, money: str) -> list[str]:
    lines = []
    if step.belief is not None:
        likeliest = sorted(step.belief.items(), key=lambda item: -item[1])[:_SHOWN_CLASSES]
        lines.append("Belief: " + ", ".join(f"{label} ({p:.1%})" for label, p in likeliest) + ".")
    if step.prediction is not None:
        loss = f"{step.expected_loss:{money}}"
        lines.append(f"Best answer now: {_answer(step)}, at an expected loss of {loss}.")
    table = [["Candidate", "expected saving", "price"]]
    for group, price in step.price.items():
        saving = (
            "not estimated" if np.isnan(step.saving[group]) else f"{step.saving[group]:{money}}"
        )
        table.append([str(group), saving, f"{price:{money}}" if price < np.inf else "over the cap"])
    if step.price:
        lines += align(table)
    if step.choice is not None:
        forced = step.prediction is not None and step.saving[step.choice] < step.price[step.choice]
        return [*lines, f"Buy {step.choice}{', to keep a limit on the model' * forced}."]
    if not step.price:
        return [*lines, "Stop: the model has no further purchase from here."]
    if any(step.saving[group] > price for group, price in step.price.items()):
        return [*lines, "Stop: a purchase would pay, but a limit on the model holds it back."]
    return [*lines, "Stop: no purchase is worth its price."]


def explain_purchases(
    estimator: Any, row: Any, *, bought: Any = None, costly_features: Any = None
) -> Explanation:
    """Tell, step by step, why a model buys what it buys for one row.

    The steps are the model's own reasoning and need no true answer. They end where the model
    stops, or at the first purchase whose result the row does not hold.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or a pipeline or fitted search that ends in one.
    row : frame, pandas Series, array-like or sparse matrix
        One row, as ``next_purchase`` takes it: the cheap columns, and any results that are in.
        If the model was fitted with a separate Z, those columns follow the cheap ones.
    bought : array-like of bool of shape (1, n_groups), default=None
        The groups that are paid for already, even if they came back empty.
    costly_features : column selector or dict, default=None
        Each group's columns in the raw table. Needed only if a pipeline renames or combines them.

    Returns
    -------
    explanation : object
        It prints as text. ``spend`` is what ``score`` charges for the chosen groups, and
        ``waiting_for`` the group whose result is lacking, or None. Each of its ``steps`` is a
        ``Bunch`` of:

        - ``seen``: the groups bought so far, in order.
        - ``belief``: a dict from each class to its probability, or None without classes.
        - ``prediction``, ``expected_loss``: the answer if the row stopped here, and what the
          model expects that to lose against the best answer. They are None and NaN until a
          ``ModelRouter`` has called a model; its first savings count from the worst loss.
        - ``saving``, ``price``: dicts by candidate group. The saving counts the later purchases
          that the group may lead to, net of their prices. It is NaN if the router estimates
          none, as the surrogate router and the baselines don't. The price comes from the `c`
          of ``fit``, includes any fee that falls due, and is infinite beyond ``max_spend``.
        - ``choice``: the group to buy, or None to stop.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import explain_purchases
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features={"petals": [2, 3]}, random_state=0).fit(X, y)
    >>> [step.choice for step in explain_purchases(model, X[72]).steps]
    ['petals', None]
    """
    errand = Errand(unwrap(estimator), _as_one_row(row), bought, costly_features)
    model, shelf = errand.model, errand.shelf
    graph, task, names = model._graph, model._task(shelf.cheap), model.groups_
    prices = replace(model._prices(shelf.cheap, model._cost_), paid=errand.bought)
    own, steps, seen = model._visitor(shelf, prices), list[Bunch](), list[Any]()

    def visit(node: int, rows: Ints) -> tuple[Floats, Floats]:
        output, advantage = own(node, rows)
        groups = list(graph.edges[node])
        candidates = [names[group] for group in groups]
        ahead = prices.ahead(graph.nodes[node], groups)[0].tolist()
        step = Bunch(seen=tuple(seen), belief=None, prediction=None, expected_loss=np.nan)
        if node or not graph.must_buy:
            so_far = Trace(np.array([node]), output, errand.bought, np.array([-1]))
            decision = model._decide(shelf.cheap, so_far)
            step.prediction = model._answers(decision).tolist()[0]
            step.expected_loss = float(task.unit * task.expected_loss(output, decision)[0])
        if has_classes(task):
            step.belief = dict(zip(task.classes.tolist(), softmax(output)[0].tolist(), strict=True))
        step.saving = dict(zip(candidates, _savings(model, shelf, node).tolist(), strict=True))
        step.price, step.choice = dict(zip(candidates, ahead, strict=True)), None
        steps.append(step)
        return output, advantage

    def buy(group: int, rows: Ints) -> Bools:
        steps[-1].choice = names[group]
        # A fixed model that reveals no columns has no result to wait for.
        reveals = errand.layout.costly[model.options_[group]].width
        came = errand._get(None if reveals else lambda *_: None, group, rows)
        seen.extend([names[group]] * int(came[0]))
        return came

    trace = walk(graph, 1, visit, buy, errand.paid)
    lacking = int(trace.lacking[0])
    waiting_for = names[lacking] if lacking >= 0 and not errand.paid[0, lacking] else None
    bill = model._prices(shelf.cheap, model._price(), "price").spend(trace.bought)
    return Explanation(steps, float(bill[0]), waiting_for)


def _savings(model: Any, shelf: Shelf, node: int) -> Floats:
    """Return what the router of a node expects each edge to save, in the user's money."""
    policy: Any = getattr(innermost(model), "_policy_", None)
    seen, task, row = model._graph.nodes[node], model._task(shelf.cheap), np.arange(1)
    ((_, inputs),) = shelf.inputs(seen, row)
    if (own := getattr(model, "_rerouting_", None)) and node in own.routers:
        # A recall guarantee has routers of its own, for which a miss is dearer.
        view = View(model._visitor(shelf)(node, row)[0], own.columns(seen, inputs))
        return task.unit * own.routers[node].gain(view, DearMiss.of(task, own.label, own.extra))[0]
    if policy is None or not hasattr(policy.routers.get(node), "gain"):
        return np.full(len(model._graph.edges[node]), np.nan)
    return task.unit * policy.routers[node].gain(policy.stages[node](inputs), task)[0]


def _as_one_row(row: Any) -> Table:
    if is_pandas(row) and row.ndim == 1:
        row = row.to_frame().T.infer_objects()
    elif not is_frame(row) and np.ndim(row) == 1:
        row = row.reshape(1, -1) if hasattr(row, "reshape") else [row]
    if len(np.shape(row)) != 2 or np.shape(row)[0] != 1:
        raise ValueError(
            f"row must be one row of the table, such as X.iloc[[0]] or X[0], but got a "
            f"{type(row).__name__} of shape {np.shape(row)}."
        )
    return row
