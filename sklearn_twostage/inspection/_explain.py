"""Why a row buys what it buys."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._data.tables import is_frame, is_pandas
from .._data.warn import warns_once
from .._policy.acquisition import open_book
from .._policy.batch import Batch
from .._policy.loop import Visit, walk
from .._policy.policy import policy_of
from .._tasks.classes import softmax
from .._typing import Table
from ._text import align, money_format

#: The text shows so many classes and candidates. Beyond so many steps, each gets only a line.
_SHOWN_CLASSES, _SHOWN_CANDIDATES, _SHOWN_STEPS = 3, 5, 6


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
        n_brief = len(self.steps) - 1 if len(self.steps) > _SHOWN_STEPS else 0
        if n_brief:
            lines += _in_brief(self.steps[:n_brief], money)
        for number, step in enumerate(self.steps[n_brief:], start=1 + n_brief):
            seen = "all of those" if n_brief else ", ".join(map(str, step.seen))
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


def _offer(step: Bunch, group: Any, money: str) -> list[str]:
    saving, price = step.saving[group], step.price[group]
    return [
        "not estimated" if np.isnan(saving) else f"{saving:{money}}",
        f"{price:{money}}" if price < np.inf else "over the cap",
    ]


def _best_candidates(step: Bunch) -> list[Any]:
    if len(groups := list(step.price)) <= _SHOWN_CANDIDATES:
        return groups
    net = {group: np.nan_to_num(step.saving[group]) - step.price[group] for group in groups}
    return sorted(groups, key=lambda g: (g != step.choice, -net[g]))[:_SHOWN_CANDIDATES]


def _in_brief(steps: list[Bunch], money: str) -> list[str]:
    table = [["Step", "best answer", "expected loss", "buys", "expected saving", "price"]]
    for number, step in enumerate(steps, start=1):
        state = ["-", "-"]
        if step.prediction is not None:
            chance = f" ({step.belief[step.prediction]:.0%})" if step.belief else ""
            state = [_answer(step) + chance, f"{step.expected_loss:{money}}"]
        table.append([str(number), *state, str(step.choice), *_offer(step, step.choice, money)])
    return align(table)


def _describe(step: Bunch, money: str) -> list[str]:
    lines = []
    if step.belief is not None:
        likeliest = sorted(step.belief.items(), key=lambda item: -item[1])[:_SHOWN_CLASSES]
        lines.append("Belief: " + ", ".join(f"{label} ({p:.1%})" for label, p in likeliest) + ".")
    if step.prediction is not None:
        loss = f"{step.expected_loss:{money}}"
        lines.append(f"Best answer now: {_answer(step)}, at an expected loss of {loss}.")
    table = [["Candidate", "expected saving", "price"]]
    shown = _best_candidates(step)
    table += [[str(group), *_offer(step, group, money)] for group in shown]
    if step.price:
        lines += align(table)
    if more := len(step.price) - len(shown):
        lines.append(f"... and {more} more, which pay less.")
    if step.choice is not None:
        forced = step.prediction is not None and step.saving[step.choice] < step.price[step.choice]
        return [*lines, f"Buy {step.choice}{', to keep a limit on the model' * forced}."]
    if not step.price:
        return [*lines, "Stop: the model has no further purchase from here."]
    if any(step.saving[group] > price for group, price in step.price.items()):
        return [*lines, "Stop: a purchase would pay, but a limit on the model holds it back."]
    return [*lines, "Stop: no purchase is worth its price."]


@warns_once
def explain_purchases(
    estimator: Any, row: Any, *, bought: Any = None, costly_features: Any = None
) -> Explanation:
    """Tell, step by step, why a model buys what it buys for one row.

    The steps are the model's own reasoning and need no true answer. They end where the model
    stops, or at the first purchase whose result the row does not hold. A stage estimates the loss
    and a router the saving, so a decisive test can seem to save a little more than there is to
    lose. The text shows a step's five best candidates, and of a long path one line a step.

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
    policy = policy_of(estimator)
    book = open_book(policy, _as_one_row(row), bought, costly_features=costly_features)
    batch, names = book.batch, policy.groups
    # A fixed model that reveals no columns has no result to wait for.
    blind = np.array([not header.width for header in policy.schema.costly.values()], dtype=bool)
    for group in np.flatnonzero(blind).tolist():
        batch.purchased.put(group, np.arange(1), np.empty((1, 0)))
    has, paid = book.trace.has | blind, book.trace.bought[0]
    retry = paid & policy.task.must_buy
    trace = walk(batch.start(), policy.graph, batch.step, lambda g, rows: has[rows, g], retry)
    lacking, seen, steps = int(trace.lacking[0]), list[Any](), []
    for visit in trace.visits:
        steps.append(_step(batch, visit, seen))
        seen += [names[group] for group in visit.choice if group >= 0 and trace.has[0, group]]
    waiting_for = names[lacking] if lacking >= 0 and not paid[lacking] else None
    return Explanation(steps, float(batch.bills.spend(trace.bought)[0]), waiting_for)


def _step(batch: Batch, visit: Visit, seen: list[Any]) -> Bunch:
    task, names, step = batch.task, batch.policy.groups, visit.step
    offers = {names[g]: k for k, g in enumerate(step.groups) if names[g] not in seen}
    told = Bunch(seen=tuple(seen), belief=None, prediction=None, expected_loss=np.nan)
    if not step.forced:
        decision = batch.decide(step.output)
        told.prediction = task.answers(decision).tolist()[0]
        told.expected_loss = float(task.unit * task.expected_loss(step.output, decision)[0])
    if task.classes is not None:
        proba = softmax(step.output)[0]
        told.belief = dict(zip(task.classes.tolist(), proba.tolist(), strict=True))
    told.saving = {name: float(step.saving[0, k]) for name, k in offers.items()}
    told.price = {name: float(step.price[0, k]) for name, k in offers.items()}
    told.choice = [*names, None][visit.choice[0]]
    return told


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
