"""What each group of costly columns is worth keeping for."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch, check_random_state

from .._data.checks import check_number
from .._estimators.caller_rows import CallerRows
from .._estimators.path import cost_path
from .._estimators.unwrap import unwrap
from .._learners.foreign import seeded_clone
from .._typing import Cost, Floats, Ints, Table
from ..metrics._interval import mean_interval
from ..metrics._trial import Trial, has_classes, innermost
from ._report import import_pandas
from ._text import align, money_format, with_interval

#: A price that no row pays, in multiples of the task's unit.
_PROHIBITIVE = 1e9
_METHODS = {
    "barred": "Without a group, the fitted model takes its next best choice. Nothing is refitted.",
    "refitted": "The model was refitted on the training rows, with and without each group.",
    "cross-validated": "The model was refitted on folds of these rows, with and without each "
    "group. Pass train to refit on its training rows instead.",
}


@dataclass(frozen=True, repr=False)
class GroupValues:
    """The figures of each group, which print as a table."""

    groups: dict[Any, Bunch]
    risk: float
    fees: float
    method: str
    confidence: float

    def to_frame(self) -> Any:
        """Return a pandas frame with one line for each group."""
        pd = import_pandas("groups")
        index = pd.Index(list(self.groups), name="group", tupleize_cols=False)
        return pd.DataFrame(list(map(dict, self.groups.values())), index=index)

    def __repr__(self) -> str:
        money = money_format([self.risk, *(own.risk_rise for own in self.groups.values())])
        table = [["", "bought", "spend", f"rise in risk without it [{100 * self.confidence:g}%]"]]
        used = {name: own for name, own in self.groups.items() if own.share_bought}
        for name, own in sorted(used.items(), key=lambda item: -item[1].risk_rise):
            rise = with_interval(own.risk_rise, own.risk_rise_low, own.risk_rise_high, f"+{money}")
            table.append([str(name), f"{own.share_bought:.1%}", f"{own.spend:{money}}", rise])
        if self.fees:
            table.append(["shared fees", "", f"{self.fees:{money}}", ""])
        lines = [f"Costly groups of a model whose risk is {self.risk:{money}} a row", ""]
        lines += [*align(table), ""] if used else []
        if unused := [str(name) for name in self.groups if name not in used]:
            lines.append(fill(f"Never bought: {', '.join(unused)}.", 88))
        return "\n".join(lines + [fill(_METHODS[self.method], 88)] * bool(used))


def group_values(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    Z: Any = None,
    train: tuple[Any, ...] | Mapping[str, Any] | None = None,
    price: Cost | None = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
) -> GroupValues:
    """Tell for each group how often it is bought, what it costs, and the risk of losing it.

    The rise in risk is net of the money saved, so a group is worth keeping if it is above zero.
    Groups are removed one at a time: of two that can stand in for each other, each looks
    dispensable, though both together are not.

    A two-stage model has a stage for every option, so the group is just barred from the fitted
    model. A multi-stage model is refitted without the group, because its later stages need the
    earlier results and it may have passed over a good substitute. Refits share their stages, but
    take a few times as long as ``fit``. The groups that require a group are lost with it.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or a pipeline or fitted search that ends in one. It is left
        unchanged, and a pipeline's earlier steps are not refitted.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        Rows that the model has not seen, as ``estimator.predict`` takes them.
    y : array-like of shape (n_samples,)
        The true answers, as in ``fit``.
    Z : {frame, array-like, sparse matrix} or dict, default=None
        The costly columns of all rows, unless X holds them.
    train : tuple or dict, default=None
        The training rows to refit on: ``(X, y)``, ``(X, Z, y)``, or a dict of the arguments of
        ``fit``. Without them, the refits are cross-validated on three folds of X. Those models
        learn from fewer rows, and so understate a group that takes many rows to learn from.
    price : float, callable or dict, default=None
        What the groups are charged. By default the model's ``price``, or else its ``c``.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row of X matters.
    confidence : float, default=0.95
        The level of the intervals. They are paired, and leave out the variation from training.
        They are too narrow if only a handful of rows get another answer without the group.

    Returns
    -------
    values : object
        It prints as a table, and ``to_frame()`` converts it. ``groups`` is a dict from each
        group to its ``share_bought``, ``spend``, ``risk_rise``, ``risk_rise_low`` and
        ``risk_rise_high``, as means over all rows; a group that no row buys has zeros. ``risk``
        is the model's, ``fees`` is the mean of the shared fees, and ``method`` is "barred",
        "refitted" or "cross-validated".

    Examples
    --------
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import group_values
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(400, random_state=0)
    >>> model = TwoStageClassifier(random_state=0).fit(X[:200], Z[:200], y[:200])
    >>> group_values(model, X[200:], y[200:], Z=Z[200:]).to_frame().columns.tolist()
    ['share_bought', 'spend', 'risk_rise', 'risk_rise_low', 'risk_rise_high']
    """
    check_number(confidence, "confidence", above=0, below=1)
    trial = Trial(estimator, X, y, Z, sample_weight).check_complete()
    prices, outcome = trial.prices(price), trial.run()
    bought, spend = outcome.trace.bought, prices.own * outcome.trace.bought
    used = np.flatnonzero(trial.weight @ bought).tolist()
    if hasattr(trial.model, "route") or not used:
        method, losses = "barred", np.array([_barred(trial, g, price) for g in [-1, *used]])
    elif train is not None:
        training = _read_training_rows(estimator, train)
        models = _refits(trial, training, used)
        method, losses = "refitted", _losses(models, trial.table, y, Z, price)
    else:
        method, losses = "cross-validated", _cross_validated(trial, Z, sample_weight, used, price)
    rises = np.zeros((bought.shape[1], len(bought)))
    rises[used] = losses[1:] - losses[0]
    groups, ends = {}, ("risk_rise", "risk_rise_low", "risk_rise_high")
    for group, name in enumerate(trial.model.groups_):
        groups[name] = Bunch(
            share_bought=trial.mean(bought[:, group]),
            spend=trial.mean(spend[:, group]),
            **dict(zip(ends, mean_interval(rises[group], trial.weight, confidence), strict=True)),
        )
    fees = trial.mean(outcome.spend(prices) - spend.sum(axis=1))
    return GroupValues(groups, trial.mean(outcome.loss(prices)), fees, method, confidence)


def _barred(trial: Trial, group: int, price: Cost | None) -> Floats:
    """Return each row's loss if the fitted model may not buy a group."""

    def visit(node: int, rows: Ints) -> tuple[Floats, Floats]:
        output, advantage = trial.visit(node, rows)
        return output, np.where(np.isin(list(trial.graph.edges[node]), group), -np.inf, advantage)

    return trial.run(visit).loss(trial.prices(price))


def _read_training_rows(estimator: Any, train: Any) -> dict[str, Any]:
    if isinstance(train, tuple | list) and len(train) in (2, 3):
        train = dict(zip("Xy" if len(train) == 2 else "XZy", train, strict=True))
    if not isinstance(train, Mapping) or not {"X", "y"} <= set(train):
        raise TypeError(
            "train must be the training rows as (X, y) or (X, Z, y), or a dict of the arguments "
            f"of fit with the keys 'X' and 'y'; got a {type(train).__name__}."
        )
    return {**train, "X": unwrap(estimator).transform(train["X"])}


def _refits(trial: Trial, training: dict[str, Any], groups: list[int], **params: Any) -> list[Any]:
    """Fit the model anew: as it is, and then with each of the groups out of every row's reach."""
    model, learner = trial.model, innermost(trial.model)
    own = model._cost_
    own = dict(own) if isinstance(own, Mapping) else dict.fromkeys(model.options_, own)
    cs = [own, *(own | {model.options_[g]: _PROHIBITIVE * trial.task.unit} for g in groups)]
    template = seeded_clone(clone(learner).set_params(price=model._price(), **params), 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*can never pay")
        if model is learner and not trial.graph.must_buy:  # routers have little to share
            return cost_path(template, **training, cs=cs)
        return [_wrapped(model, clone(template).set_params(c=c)).fit(**training) for c in cs]


def _wrapped(model: Any, learner: Any) -> Any:
    """Return an unfitted model that has the wrappers of ``model`` around another learner."""
    if not hasattr(model, "_inner_"):
        return learner
    params = model.get_params(deep=False) | {"estimator": _wrapped(model._inner_, learner)}
    return seeded_clone(type(model)(**params), 0)


def _losses(models: list[Any], X: Table, y: Any, Z: Any, price: Cost | None) -> Floats:
    trials = (Trial(model, X, y, Z, None) for model in models)
    return np.array([trial.run().loss(trial.prices(price)) for trial in trials])


def _cross_validated(
    trial: Trial, Z: Any, sample_weight: Any, groups: list[int], price: Cost | None
) -> Floats:
    rows = CallerRows.read(
        trial.table, trial.y, has_classes=has_classes(trial.task), Z=Z, sample_weight=sample_weight
    )
    losses = np.zeros((1 + len(groups), len(trial.y)))
    for seen, unseen in rows.split(3, check_random_state(0)):
        training, test = rows.take(seen), rows.take(unseen)
        # The model's own cv may list positions in its training rows.
        models = _refits(
            trial, {"X": training.X, "y": training.y, **training.metadata}, groups, cv=3
        )
        losses[:, unseen] = _losses(models, test.X, test.y, test.metadata.get("Z"), price)
    return losses
