"""Compare a model with simpler purchasing policies on held-out rows."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._data.checks import check_number
from .._data.header import listing
from .._data.tables import is_pandas
from .._data.warn import warns_once
from .._policy.policy import policy_of
from .._policy.prices import Prices
from .._training.evaluation import Evaluation, Outcome
from .._training.log_evaluation import LogEvaluation
from .._typing import Cost, Ints, Table
from ..metrics._draws import draws_of, own_columns, read_groups
from ..metrics._interval import Draws
from ..metrics._row_costs import RowCosts
from ._figures import figures
from ._references import cascade, fixed_policies
from ._report import CASCADE, MODEL, NEVER, PolicyReport
from ._rivals import Rivals, own_sources

#: So many subgroups may well be patients, and are enough to be taken for clusters at little cost.
_MANY_GROUPS = 30


@warns_once
def compare_policies(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    Z: Any = None,
    propensity: Any = None,
    bought: Any = None,
    price: Cost | None = None,
    rivals: Mapping[str, Any] | None = None,
    groups: Any = None,
    clusters: Any = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
) -> PolicyReport:
    """Compare a model with never buying, always buying, a confidence cascade and any rivals.

    The first three use the model's own stages and differ only in what they buy for which rows. The
    cascade buys where the first stage is least sure. Its threshold, and its option if there
    are several, is cross-fitted: each fifth of the rows is routed by the threshold that is
    best on the other four.

    If a row may buy several groups, always buying and the cascade follow the model's longest
    path, within its ``max_spend``, and the cascade has a threshold for each step. A
    ``ModelRouter`` is compared with each single model, and with such a cascade.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or a pipeline or fitted search that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        Rows that the model has not seen, as ``estimator.predict`` takes them. A frame may also
        hold columns that only a rival or the grouping reads.
    y : array-like of shape (n_samples,) or (n_samples, n_models)
        The true answers, or the losses of the fixed models, as in ``fit``.
    Z : {frame, array-like, sparse matrix}, callable or dict, default=None
        The costly columns of all rows, unless X holds them. If some rows lack them, the figures
        are estimated as in :func:`~sklearn_twostage.metrics.estimate_risk`.
    propensity : array-like of shape (n_samples, n_groups), default=None
        For such a log, the chance that each row had of each group. None estimates it.
    bought : array-like of bool of shape (n_samples, n_groups), default=None
        The groups that were paid for, as ``acquire`` returns them. With it, a log can tell a
        result that came back empty from one that was never ordered.
    price : float, callable or dict, default=None
        What a purchase is charged. By default the model's ``price``, or else its ``c``.
        It does not change which rows the model defers.
    rivals : dict, default=None
        Further policies by name, such as today's rule or last month's model. A rival is a fitted
        estimator that buys, or a function from the table (X, followed by any Z) to
        ``(predictions, bought)``. ``bought`` is a mask of shape (n_samples, n_groups) in the order
        of the model's ``groups_``, or a dict from a group to its column of that mask. The function
        must read only the costly cells that it buys. Every rival is charged the model's error
        costs and prices; a group that only the rival has costs the rival's own price.
    groups : str or array-like of shape (n_samples,), default=None
        The name of a column of X, or one value a row, by which to break down the figures.
        Missing values form the group None. With 30 values or more, they also serve as `clusters`.
    clusters : str or array-like of shape (n_samples,), default=None
        In the same forms, a value that is the same for rows that depend on one another, such as a
        patient's visits: what ``fit`` calls ``groups``. Exact copies are found without it.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters. Only their ratios count.
    confidence : float, default=0.95
        The level of the intervals. They allow for dear errors that are too rare to be in the rows.

    Returns
    -------
    report : PolicyReport
        It prints as a table, and converts to frames.

    Examples
    --------
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import compare_policies
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(400, random_state=0)
    >>> model = TwoStageClassifier(random_state=0).fit(X[:200], Z[:200], y[:200])
    >>> report = compare_policies(model, X[200:], y[200:], Z=Z[200:])
    >>> list(report.policies)
    ['never buy', 'always buy', 'confidence cascade', 'model']
    """
    check_number(confidence, "confidence", above=0, below=1)
    if not isinstance(rivals := {} if rivals is None else rivals, Mapping):
        raise TypeError('rivals must be a dict by name, such as {"today": rule}.')
    policy = policy_of(estimator)
    table, sources = own_columns(policy, X), own_sources(policy, Z) if rivals else Z
    evaluation = LogEvaluation(
        estimator, table, y, sources, sample_weight, propensity, price, bought
    ).check_any()
    counted, members = np.flatnonzero(evaluation.weight), {}
    if (groups := read_groups(groups, X, evaluation.n_rows)) is not None:
        members = _members(groups, counted)
    draws = within = draws_of(evaluation, read_groups(clusters, X, evaluation.n_rows, "clusters"))
    if clusters is None and len(members) >= _MANY_GROUPS:
        draws = draws_of(evaluation, groups)

    prices, paths = evaluation.charges, evaluation.main_paths()
    outcomes = fixed_policies(evaluation, paths)
    if by_confidence := cascade(evaluation, paths, prices, draws.clusters):
        outcomes[CASCADE] = by_confidence
    if taken := [name for name in rivals if name in (*outcomes, NEVER, CASCADE, MODEL)]:
        raise ValueError(
            f"The report has policies of its own called {listing(taken)}. Rename them."
        )
    model = evaluation.run()
    policies = {name: RowCosts.of(evaluation, own, prices) for name, own in outcomes.items()}
    if rivals:
        judge = Rivals(evaluation, X, y, Z).judge
        policies |= {name: judge(name, rival) for name, rival in rivals.items()}
    policies[MODEL] = RowCosts.of(evaluation, model, prices)
    is_estimate = any(own.is_estimate for own in policies.values())

    def summarise(rows: Ints, draws: Draws) -> dict[str, Bunch]:
        truth, classes = evaluation.truth, evaluation.task.classes
        return figures(
            policies, rows, draws, truth, classes, confidence=confidence, is_estimate=is_estimate
        )

    by_row = _row_table(evaluation, prices, evaluation.judge(model.trace), outcomes.get(NEVER))
    return PolicyReport(
        policies=summarise(counted, draws),
        groups={group: summarise(rows, within) for group, rows in members.items()},
        rows=by_row if groups is None else Bunch(**by_row, group=groups),
        confidence=confidence,
        index=X.index if is_pandas(X) else None,
        path=tuple(policy.groups[g] for path in paths if len(path) > 1 for g in path),
        rivals=tuple(rivals),
    )


def _row_table(
    evaluation: Evaluation, prices: Prices, outcome: Outcome, never: Outcome | None
) -> Bunch:
    task, options, gains = evaluation.task, evaluation.policy.schema.options, {}
    if evaluation.policy.one_purchase:  # otherwise a gain depends on the step
        gain, names = evaluation.step(0).saving, [f"expected_gain_{name}" for name in options]
        gains = dict(zip(names if len(names) > 1 else ["expected_gain"], gain.T, strict=True))
    before = {}
    if never is not None:
        before = {
            "y_true": evaluation.y.copy(),
            "first_stage_prediction": task.answers(never.decision),
        }
    baskets, basket = np.unique(outcome.trace.bought, axis=0, return_inverse=True)
    stages = [" + ".join(map(str, compress(options, b))) or "first stage" for b in baskets]
    return Bunch(
        stage=np.array(stages, dtype=object)[basket.ravel()],
        **gains,
        spend=outcome.spend(prices),
        **before,
        prediction=task.answers(outcome.decision),
        error_cost=np.where(outcome.trace.lacking < 0, outcome.error_cost, np.nan),
    )


def _members(groups: np.ndarray, rows: Ints) -> dict[Any, Ints]:
    """Return the rows of each group, in sorted order and with None last."""
    members: dict[Any, list[int]] = {}
    for row in rows.tolist():
        members.setdefault(groups[row], []).append(row)
    try:
        order = sorted(members, key=lambda group: (group is None, group))
    except TypeError:
        order = sorted(members, key=lambda group: (group is None, str(group)))
    return {group: np.array(members[group]) for group in order}
