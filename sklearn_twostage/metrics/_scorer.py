"""The risk as a scorer for model selection."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils.metadata_routing import MetadataRequest

from .._data.checks import check_number, label_codes, read_labels, read_weights
from .._data.header import listing
from .._data.tables import is_pandas
from .._data.warn import warn_caller, warns_once
from .._training.evaluation import Evaluation
from .._training.log_evaluation import estimated_losses
from .._typing import Cost, Floats, Table
from ._risk import error_costs


def _on_rows(cost_matrix: Any, cheap: Table) -> Any:
    return cost_matrix(cheap) if callable(cost_matrix) else cost_matrix


class _RiskScorer:
    """A scorer that reads the routes as well as the predictions, which ``make_scorer`` cannot."""

    def __init__(self, price: Cost, cost_matrix: Any) -> None:
        self.price = price
        self.cost_matrix = cost_matrix
        self._requests: dict[str, Any] = {"Z": True, "sample_weight": None}

    @warns_once
    def __call__(
        self, estimator: Any, X: Table, y: Any, *, Z: Any = None, sample_weight: Any = None
    ) -> float:
        thresholded = None
        if isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
            thresholded, estimator = (
                estimator,
                getattr(estimator, "estimator_", estimator.estimator),
            )
        evaluation = Evaluation(estimator, X, y, Z, sample_weight)
        policy, prices = evaluation.policy, evaluation.prices(self.price)
        if self.cost_matrix is not None and evaluation.task.classes is None:
            raise ValueError(
                f"cost_matrix prices a classifier's errors, but a {policy.owner} is scored "
                "by its own loss. Leave cost_matrix out of make_risk_scorer."
            )
        trace = evaluation.batch.replay()
        decision = evaluation.batch.decide(trace.output)
        if thresholded is not None:  # it changes the answers, and none of the purchases
            decision = label_codes(thresholded.predict(X), policy.task.classes)
        errors = evaluation.task.cost(evaluation.truth, decision)
        if self.cost_matrix is not None:
            labels = None if is_pandas(self.cost_matrix) else policy.task.classes
            matrix = _on_rows(self.cost_matrix, evaluation.purchased.cheap)
            errors = error_costs(
                evaluation.y, policy.task.answers(decision), matrix, labels, evaluation.weight
            )
        total: Floats = errors + prices.spend(trace.bought)
        if np.isnan(total[evaluation.weight > 0]).any():  # a router's log may lack losses
            total = estimated_losses(estimator, X, y, Z, sample_weight, self.price)
        return -evaluation.mean(np.nan_to_num(total))

    def __reduce__(self) -> tuple[Any, ...]:
        return make_risk_scorer, (self.price,), vars(self)  # a pickle names only what is public

    def __repr__(self) -> str:
        matrix = "" if self.cost_matrix is None else f", cost_matrix={self.cost_matrix!r}"
        return f"make_risk_scorer({self.price!r}{matrix})"

    def set_score_request(self, **requests: bool | str | None) -> "_RiskScorer":
        """Say whether, or under which name, to receive ``Z`` and ``sample_weight``."""
        unknown = sorted(set(requests) - set(self._requests))
        if unknown:
            raise TypeError(f"This scorer takes only Z and sample_weight, not {listing(unknown)}.")
        self._requests.update(requests)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that this scorer asks for."""
        request = MetadataRequest(owner="make_risk_scorer")
        for name, alias in self._requests.items():
            request.score.add_request(param=name, alias=alias)
        return request

    # TunedThresholdClassifierCV takes a scorer apart, and calls this with predictions alone.
    _sign = -1
    _kwargs: ClassVar[dict[str, Any]] = {}
    _get_metadata_request = get_metadata_routing  # its name in scikit-learn 1.6

    def _score_func(self, y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
        """Return the mean error cost. The spend is the same at every threshold."""
        if callable(self.cost_matrix):
            raise ValueError(
                "TunedThresholdClassifierCV shows a scorer no columns, so cost_matrix can't be a "
                "function. Give it to the model, which then sets a threshold for each row."
            )
        if self.cost_matrix is None:
            warn_caller(
                "TunedThresholdClassifierCV hides the model from the scorer, so every error costs "
                "1, whatever the model's cost_matrix. Pass cost_matrix to make_risk_scorer: "
                "[[0, 1], [1, 0]] if that is what you mean."
            )
        rows = np.empty((len(y_pred), 0))
        truth, weight = read_labels(y_true, rows), read_weights(sample_weight, rows)
        errors = error_costs(truth, np.asarray(y_pred), self.cost_matrix, None, weight)
        return float(np.average(errors, weights=weight))

    def _accept_sample_weight(self) -> bool:
        # Without metadata routing, a search with several metrics asks this of each scorer.
        return True


def make_risk_scorer(price: Cost, *, cost_matrix: Any = None) -> _RiskScorer:
    """Make a scorer that returns minus the risk of a model that buys, at a fixed price.

    It judges every candidate of a search at the same price, whatever its ``c``, and works on
    pipelines and fitted searches too. With metadata routing it requests ``Z`` by itself, and
    ``sample_weight`` after ``set_score_request(sample_weight=True)``.

    ``TunedThresholdClassifierCV`` shows a scorer only predictions, so pass `cost_matrix` there.
    Its ``best_score_`` leaves out the spend, which no threshold changes. Calling the scorer on
    the tuned model gives the whole risk.

    Parameters
    ----------
    price : float, callable or dict
        What a purchase costs: a number, a function of the cheap columns as the model receives
        them, or a dict of these by group. The model's shared fees are charged too.
    cost_matrix : array-like, frame, "balanced" or callable, default=None
        The cost of each ``[true, predicted]`` pair, as the classifiers take it. ``"balanced"``
        goes by the classes' shares among the scored rows. By default the model's own, and 1 an
        error if it has none.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y, *, Z=None, sample_weight=None)``. Higher is better.

    See Also
    --------
    two_stage_risk : The risk of given predictions.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.metrics import make_risk_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0).fit(X, y)
    >>> scorer = make_risk_scorer(0.2)  # charges 0.2 a deferral, whatever the model's c
    >>> print(f"{scorer(model, X, y):.1f}")
    -0.1
    """
    # A search would turn an error in the scorer into NaN scores, so check what we can now.
    for value in price.values() if isinstance(price, Mapping) else [price]:
        if not callable(value):
            check_number(value, "price", at_least=0)
    return _RiskScorer(price, cost_matrix)
