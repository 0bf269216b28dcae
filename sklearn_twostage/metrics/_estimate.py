"""A policy's risk, from a log in which an older rule chose what to buy."""

from dataclasses import dataclass
from typing import Any

from .._data.checks import check_number
from .._data.warn import warns_once
from .._policy.policy import policy_of
from .._training.log_evaluation import LogEvaluation
from .._typing import Cost, Table
from ._draws import draws_of, own_columns, read_groups
from ._row_costs import RowCosts


@dataclass(frozen=True, repr=False)
class RiskEstimate:
    """The result of :func:`estimate_risk`."""

    risk: float
    interval: tuple[float, float]
    uncovered: float

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"RiskEstimate(risk={self.risk:.4g}, interval=({low:.4g}, {high:.4g}), "
            f"uncovered={self.uncovered:.3g})"
        )


@warns_once
def estimate_risk(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    Z: Any = None,
    propensity: Any = None,
    bought: Any = None,
    price: Cost | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
) -> RiskEstimate:
    """Estimate a model's risk from a log that lacks the costly features of some rows.

    The estimate is doubly robust. A regression predicts what each missing purchase would have
    changed, and the rows that have it correct this prediction in inverse proportion to their
    chance. The result is unbiased if either of the two is right. With nothing missing it is the
    plain mean. Read more in :doc:`/guide/selective_logs`.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or a pipeline or fitted search that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        Logged rows that the model has not seen, with missing values where nothing was bought.
    y : array-like of shape (n_samples,)
        The true answer for every row.
    Z : {frame, array-like, sparse matrix} or dict, default=None
        The costly columns, unless X holds them, with a row for each row of X.
    propensity : array-like of shape (n_samples, n_groups) or (n_samples,), default=None
        The chance that each row had of being bought each group, as ``acquire`` returns it. None
        estimates it from y and the columns that the row has.
    bought : array-like of bool of shape (n_samples, n_groups), default=None
        The groups that were paid for, as ``acquire`` returns them. With it, a log can tell a
        result that came back empty from one that was never ordered.
    price : float, callable or dict, default=None
        What a purchase is charged. By default the model's ``price``, or else its ``c``.
    groups : str or array-like of shape (n_samples,), default=None
        The name of a column of X, or one value a row, which is the same for rows that depend on
        one another, such as a patient's visits. Exact copies are found without it.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters.
    confidence : float, default=0.95
        The level of the interval. It allows for dear errors that are too rare to be in the rows.

    Returns
    -------
    estimate : object
        It has three attributes.

        - ``risk``: the mean of error cost plus spend, in the units of the prices.
        - ``interval``: the two ends of its confidence interval.
        - ``uncovered``: the share of rows for which the model would buy a group that the log never
          has for rows of their kind, or has for too few. In ``risk`` they pay for it and gain
          nothing. The interval is widened to allow them the best and the worst error cost in the
          log.

    See Also
    --------
    sklearn_twostage.inspection.compare_policies : The same for several policies side by side.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.metrics import estimate_risk
    >>> from sklearn_twostage.oracles import GaussianTask
    >>> task = GaussianTask([[0, 0], [1, 2]], n_cheap=1)
    >>> model = TwoStageClassifier(kernel="linear", random_state=0).fit(*task.sample(500, 0))
    >>> X, Z, y = task.sample(2000, random_state=1)
    >>> tested = np.random.default_rng(0).random(2000) < np.where(y == 1, 0.8, 0.15)
    >>> Z[~tested] = np.nan
    >>> round(estimate_risk(model, X, y, Z=Z).risk, 1), round(task.risk(model, c=0.05), 1)
    (0.2, 0.2)
    """
    check_number(confidence, "confidence", above=0, below=1)
    table = own_columns(policy_of(estimator), X)
    evaluation = LogEvaluation(estimator, table, y, Z, sample_weight, propensity, price, bought)
    outcome = evaluation.run()
    if evaluation.is_complete and (outcome.trace.lacking >= 0).any():
        evaluation.check_complete()
    draws = draws_of(evaluation, read_groups(groups, X, evaluation.n_rows))
    risk, low, high = RowCosts.of(evaluation, outcome, evaluation.charges).risk(draws, confidence)
    return RiskEstimate(risk, (low, high), outcome.share_uncovered(evaluation.weight))
