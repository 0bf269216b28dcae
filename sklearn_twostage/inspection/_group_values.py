"""What each group of costly columns is worth keeping for."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch, check_random_state

from .._data.checks import check_number
from .._data.fit_arguments import FitArguments
from .._data.pipelines import transform, unwrap
from .._data.warn import warns_once
from .._estimators.path import cost_path
from .._estimators.wrapper import Wrapper
from .._policy.loop import Trace
from .._policy.policy import policy_of
from .._policy.step import Step
from .._rules.loss import PriceFactor
from .._stages.user_estimators import seeded_clone
from .._training.evaluation import Evaluation
from .._typing import Cost, Floats, Ints, Table
from ..metrics._draws import draws_of, own_columns, read_groups
from ..metrics._row_costs import RowCosts
from ._figures import named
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
    unanswered: dict[Any, float] = field(default_factory=dict)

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
        for name, share in self.unanswered.items():
            warning = (
                f"{name} is indispensable: without it, {share:.1%} of the rows get no answer. They "
                "count as the worst loss."
            )
            lines.append(fill(warning, 88))
        if unused := [str(name) for name in self.groups if name not in used]:
            lines.append(fill(f"Never bought: {', '.join(unused)}.", 88))
        return "\n".join(lines + [fill(_METHODS[self.method], 88)] * bool(used))


@warns_once
def group_values(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    Z: Any = None,
    train: tuple[Any, ...] | Mapping[str, Any] | None = None,
    price: Cost | None = None,
    groups: Any = None,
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
    groups : str or array-like of shape (n_samples,), default=None
        The name of a column of X, or one value a row, which is the same for rows that depend on
        one another, such as a patient's visits. Exact copies are found without it.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row of X matters.
    confidence : float, default=0.95
        The level of the intervals. They are paired, and leave out the variation from training.

    Returns
    -------
    values : object
        It prints as a table, and ``to_frame()`` converts it. ``groups`` is a dict from each
        group to its ``share_bought``, ``spend``, ``risk_rise``, ``risk_rise_low`` and
        ``risk_rise_high``, as means over all rows; a group that no row buys has zeros. ``risk``
        is the model's, ``fees`` is the mean of the shared fees, and ``method`` is "barred",
        "refitted" or "cross-validated". ``unanswered`` holds, for each model that a router can't
        do without, the share of rows that would get no answer.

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
    given, X = X, own_columns(policy_of(estimator), X)
    evaluation = Evaluation(estimator, X, y, Z, sample_weight).check_complete()
    draws = draws_of(evaluation, read_groups(groups, given, evaluation.n_rows))
    prices, outcome = evaluation.prices(price), evaluation.run()
    bought, spend = outcome.trace.bought, prices.own * outcome.trace.bought
    used = np.flatnonzero(evaluation.weight @ bought).tolist()
    table, models = transform(evaluation.policy.steps, X), _nested_models(estimator)
    # A model that keeps a loss pays any price for a group, and may not keep it without.
    if evaluation.policy.one_purchase or evaluation.policy.has_rule(PriceFactor) or not used:
        method, costs = "barred", np.array([_barred(evaluation, g, price) for g in [-1, *used]])
    elif train is not None:
        refits = _refits(models, _read_training_rows(estimator, train), used)
        method, costs = "refitted", _costs(refits, used, table, y, Z, price)
    else:
        rows = FitArguments.read(
            table,
            evaluation.y,
            has_classes=evaluation.task.classes is not None,
            Z=Z,
            sample_weight=sample_weight,
            groups=None if groups is None else draws.clusters,
        )
        method, costs = "cross-validated", _cross_validated(models, rows, used, price)
    own = RowCosts.of(evaluation, outcome, prices)
    with_all, *others = (replace(own, error_cost=part[0], spend=part[1]) for part in costs)
    without, names = dict(zip(used, others, strict=True)), evaluation.policy.groups
    found = {
        name: Bunch(
            share_bought=evaluation.mean(bought[:, group]),
            spend=evaluation.mean(spend[:, group]),
            **named(
                "risk_rise", without.get(group, with_all).excess_over(with_all, draws, confidence)
            ),
        )
        for group, name in enumerate(names)
    }
    shares = {names[g]: evaluation.mean(part[2]) for g, part in zip(used, costs[1:], strict=True)}
    unanswered = {name: share for name, share in shares.items() if share}
    fees = evaluation.mean(own.spend - spend.sum(axis=1))
    return GroupValues(found, evaluation.mean(own.loss), fees, method, confidence, unanswered)


def _barred(evaluation: Evaluation, group: int, price: Cost | None) -> Floats:
    """Return the rows' error costs, spends, and whether they lack an answer, without a group."""

    def consult(node: int, rows: Ints, trace: Trace) -> Step:
        step = evaluation.consult(node, rows, trace)
        return step.barring(np.isin(step.groups, group))

    outcome = evaluation.run(consult)
    unanswered = evaluation.task.must_buy & ~outcome.buys
    return np.array([outcome.error_cost, outcome.spend(evaluation.prices(price)), unanswered])


def _read_training_rows(estimator: Any, train: Any) -> dict[str, Any]:
    if isinstance(train, tuple | list) and len(train) in (2, 3):
        train = dict(zip("Xy" if len(train) == 2 else "XZy", train, strict=True))
    if not isinstance(train, Mapping) or not {"X", "y"} <= set(train):
        raise TypeError(
            "train must be the training rows as (X, y) or (X, Z, y), or a dict of the arguments "
            f"of fit with the keys 'X' and 'y'; got a {type(train).__name__}."
        )
    return {**train, "X": transform(policy_of(estimator).steps, train["X"])}


def _nested_models(estimator: Any) -> list[Any]:
    """Return any wrappers, from the outside in, and then the model that learned the stages."""
    model = unwrap(estimator).model
    return [model, *(_nested_models(model.estimator_) if isinstance(model, Wrapper) else ())]


def _refits(
    models: list[Any], training: dict[str, Any], groups: list[int], **params: Any
) -> list[Any]:
    """Fit the model anew: as it is, and then with each of the groups out of every row's reach."""
    (*wrappers, learner), policy = models, policy_of(models[0])
    own, options = policy.price_list.c, policy.schema.options
    own = dict(own) if isinstance(own, Mapping) else dict.fromkeys(options, own)
    cs = [own, *(own | {options[g]: _PROHIBITIVE * policy.task.unit} for g in groups)]
    template = seeded_clone(clone(learner).set_params(price=policy.price_list.charged, **params), 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*can never pay")
        if not wrappers and not policy.task.must_buy:  # routers have little to share
            return cost_path(template, **training, cs=cs)
        return [_wrapped(wrappers, clone(template).set_params(c=c)).fit(**training) for c in cs]


def _wrapped(wrappers: list[Any], model: Any) -> Any:
    """Return unfitted wrappers like these around another model."""
    for wrapper in reversed(wrappers):
        params = wrapper.get_params(deep=False) | {"estimator": model}
        model = seeded_clone(type(wrapper)(**params), 0)
    return model


def _costs(
    refits: list[Any], groups: list[int], X: Table, y: Any, Z: Any, price: Cost | None
) -> Floats:
    # A price is not enough to keep a group out: a router pays any, if it has no other answer.
    pairs = zip(refits, [-1, *groups], strict=True)
    return np.array([_barred(Evaluation(model, X, y, Z, None), g, price) for model, g in pairs])


def _cross_validated(
    models: list[Any], rows: FitArguments, groups: list[int], price: Cost | None
) -> Floats:
    costs = np.zeros((1 + len(groups), 3, len(rows.weight)))
    for seen, unseen in rows.split(3, check_random_state(0)):
        training, test = rows.take(seen), rows.take(unseen)
        arguments = {"X": training.X, "y": training.y, **training.metadata}
        refits = _refits(models, arguments, groups, cv=3)  # its own cv may list positions
        costs[..., unseen] = _costs(refits, groups, test.X, test.y, test.metadata.get("Z"), price)
    return costs
