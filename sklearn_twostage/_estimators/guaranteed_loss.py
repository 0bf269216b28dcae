"""Reach a given quality, as cheaply as possible."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from .._data.checks import check_number
from .._data.costs import NEVER_PAYS, ScaledCost
from .._data.fit_arguments import FitArguments
from .._policy.policy import Rule
from .._rules.budget import Budget
from .._rules.calibration_rows import as_if_all_graded, inverse_propensities, units_of
from .._rules.loss import LEAST_FACTOR, PriceFactor, price_path, upper_bound
from .._rules.recall import MinRecall
from .._rules.threshold import independent_sample, typical_draw
from .._state import draw_seed
from .._training.evaluation import Evaluation
from .._typing import Floats, Seed
from .wrapper import Fit, Unseen, Wrapper, evaluate

#: A sequence is fitted at price factors this far apart, and at most this many.
_STEP, _MAX_FITS = 3.0, 12
#: At the lowest of them but zero, all groups together cost this share of the loss that is allowed.
_FIRST_SHARE = 0.15


class _Test(NamedTuple):
    """The result of testing one model at rising price factors."""

    first_bound: float  # the loss that it can keep at the first
    factor: float | None  # the one that spends least, of those that passed
    spend: float
    goes_on: bool  # whether all passed, and higher ones would change a purchase


class GuaranteedLoss(Wrapper):
    """Keep a model's mean loss, without its spend, at or below a target, at the least spend.

    All prices are scaled by one factor, the highest at which the target is met. So the model may
    buy less than at its own prices, or more. The result has the methods of the model that it wraps.
    Read more in :doc:`/guide/guarantees`.

    Parameters
    ----------
    estimator : estimator
        Any model of this package that buys, or a pipeline or search that ends in one. It is cloned
        and fitted, unless it is a ``FrozenEstimator``.
    max_loss : float
        The highest mean loss: a classifier's error rate, or its mean cost under `cost_matrix`, a
        regressor's `loss`, or a router's loss. A target that can't be met raises an error, which
        names the lowest that can.
    confidence : float, default=None
        None aims at the target on average. A number such as 0.95 is a promise: with that
        probability over the calibration rows, the target is met on the population that they were
        independently drawn from. Where a loss has no known bound, as in regression, the promise
        takes the largest loss among those rows for one.
    max_weight : float, default=None
        The largest ``sample_weight`` that any row of the population can have, on which a promise
        about weighted rows rests. None takes the largest weight seen.
    cv : int, splitter or list of (train, test) positions, default=3
        Supplies rows that the model has not seen, unless it is frozen. With ``confidence``, the
        model is trained on the first split's training rows and calibrated on its test rows.
        Without, it is trained on all rows, and calibrated on what one more fit for each split says
        of that split's test rows. An integer means shuffled folds.
    random_state : int, RandomState instance or None, default=None
        Shuffles the folds, seeds an ``estimator`` that has no seed of its own, and orders the rows
        that test the promise.

    Attributes
    ----------
    estimator_ : estimator
        The fitted ``estimator``, without the guarantee. One that buys step by step has stages only
        for the groups that pay. Unless it is frozen, it is therefore fitted at several scaled
        prices, typically five, and this is the one that meets the target most cheaply. So is any
        model with a price above the cost of the worst error.
    price_factor_ : float
        The model buys what it expects to save more than this multiple of the price.
    classes_ : ndarray of shape (n_classes,)
        The class labels, if the wrapped model is a classifier.
    stages_ : list or dict
        Those of the wrapped model.
    options_ : list of str
        The names of the costly options or groups.
    costly_features_ : dict or None
        As in the wrapped model, so after any steps of a pipeline.
    cost_matrix_ : ndarray of shape (n_classes, n_classes), callable or None
        As in a wrapped classifier.
    n_features_in_ : int
        The number of columns of the table that ``estimator_`` was fitted on.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    BudgetedDeferral : The reverse: the least loss for a given spend.

    Examples
    --------
    >>> from sklearn_twostage import GuaranteedLoss, TwoStageClassifier
    >>> from sklearn_twostage.oracles import GaussianTask
    >>> task = GaussianTask([[0, 0], [1, 2]], n_cheap=1)
    >>> model = TwoStageClassifier(kernel="linear", random_state=0)
    >>> thrifty = GuaranteedLoss(model, 0.2, random_state=0).fit(*task.sample(3000, 0))
    >>> X, Z, y = task.sample(5000, random_state=1)
    >>> print(f"{(thrifty.predict(X, Z) != y).mean():.1f}")
    0.2
    """

    def __init__(
        self,
        estimator: Any,
        max_loss: float,
        *,
        confidence: float | None = None,
        max_weight: float | None = None,
        cv: Any = 3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.max_loss = max_loss
        self.confidence = confidence
        self.max_weight = max_weight
        self.cv = cv
        self.random_state = random_state

    def _check_params(self) -> None:
        super()._check_params()
        check_number(self.max_loss, "max_loss")

    def _calibrate(self, rows: FitArguments, rng: np.random.RandomState) -> Rule:
        seed = draw_seed(rng)
        if self._is_frozen:
            unseen = Unseen(evaluate(self.estimator_, rows), rows)
            return self._rule(unseen, self._test(unseen, seed))
        splits, template = rows.split(self.cv, rng), self._template(rng)
        with warnings.catch_warnings():
            if self._learner(template):  # its prices are scaled, so their unit does not matter
                warnings.filterwarnings("ignore", f".*{NEVER_PAYS}")
            return self._train(rows, splits, template, seed)

    def _train(self, rows: FitArguments, splits: list[Any], template: Any, seed: int) -> Rule:
        model = self._learner(template)
        if not self._searches(template):
            held_out = self._hold_out(rows, splits, template)
            batch = evaluate(self.estimator_, held_out).batch
            # No factor brings back a purchase that costs more than the worst error.
            if not model or (batch.task.in_units(batch.prices.own) < batch.task.ceiling).all():
                unseen = self._on_unseen_rows(rows, splits, template)
                return self._rule(unseen, self._test(unseen, seed))
        charged = model.c if model.price is None else model.price

        def at(scale: float) -> Any:
            model.set_params(c=ScaledCost(charged, scale))
            return template

        passed = list(self._along_prices(lambda s: self._hold_out(rows, splits, at(s)), seed))
        if self.confidence is not None:
            _, self.estimator_, test = min(passed, key=lambda fit: fit[2].spend)
            self.price_factor_ = cast(float, test.factor)
            return PriceFactor(self.price_factor_)
        # One split may have flattered the highest scale.
        for scale, self.estimator_, _ in reversed(passed):
            unseen = self._on_unseen_rows(rows, splits, at(scale))
            if (test := self._test(unseen, seed)).factor is not None:
                break
        return self._rule(unseen, test)

    def _along_prices(
        self, fit: Callable[[float], FitArguments], seed: int
    ) -> Iterator[tuple[float, Any, _Test]]:
        """Fit a sequence at rising scales of its prices, and yield each fit that meets the target.

        A sequence is good only near the prices that it was fitted for, so each fit answers for the
        factors around its own. Together they make one order of tests, which ends at a failure.
        """
        scale, lowest = LEAST_FACTOR, 0.0
        for _ in range(_MAX_FITS):
            rows = fit(scale)
            unseen = Unseen(evaluate(self.estimator_, rows), rows)
            following = scale * _STEP if lowest else self._first_scale(unseen.evaluation)
            test = self._test(unseen, seed, lowest, following / np.sqrt(_STEP))
            if not lowest and test.factor is None and self.confidence is not None:
                raise self._out_of_reach(test)
            if test.factor is not None or not lowest:
                yield scale, self.estimator_, test
            if not test.goes_on:
                return
            scale, lowest = following, following / np.sqrt(_STEP)

    def _first_scale(self, evaluation: Evaluation) -> float:
        everything = np.ones(evaluation.graph.n_groups, dtype=bool)
        allowed = self.max_loss - _loss_range(evaluation, np.zeros(1))[0]
        bill = evaluation.prices().spend(everything).mean()
        return max(_FIRST_SHARE * allowed / (bill or 1), _STEP * LEAST_FACTOR)

    def _rule(self, unseen: Unseen, test: _Test) -> Rule:
        if (factor := test.factor) is None:
            raise self._out_of_reach(test)
        if unseen.final and any(fit is not unseen.final for fit in unseen.stand_ins):
            factor = _same_spend(factor, unseen.stand_ins, unseen.final)
        self.price_factor_ = factor
        return PriceFactor(factor)

    def _test(self, unseen: Unseen, seed: int, lowest: float = 0, highest: float = np.inf) -> _Test:
        evaluation, rows, *_ = unseen
        if evaluation.policy.has_rule(Budget | MinRecall | PriceFactor):
            raise ValueError(
                "estimator keeps a budget, a recall or a loss already, which other purchases would "
                "undo. Wrap the model inside it."
            )
        weight = _weights(evaluation, rows)
        factors, losses, spends = _path(evaluation, weight, lowest, highest)
        bound = self._bound(evaluation, rows, weight, losses, np.random.RandomState(seed))
        # Testing in a fixed order, and stopping at the first failure, needs no correction for the
        # number of tests. Without a promise, the order may start where the loss is least.
        first = end = 0 if self.confidence else int((losses @ weight).argmin())
        while end < len(factors) and bound(losses[end]) <= self.max_loss:
            end += 1
        if end == first:
            return _Test(bound(losses[first]), None, np.inf, False)
        best = first + int(spends[first:end].argmin())
        goes_on = end == len(factors) and factors[-1] == highest
        return _Test(bound(losses[first]), factors[best], spends[best], goes_on)

    def _out_of_reach(self, test: _Test) -> ValueError:
        promise = f"with confidence {self.confidence:g}" if self.confidence else "on average"
        return ValueError(
            f"max_loss={self.max_loss:g} can't be met {promise}. If the model buys all that helps, "
            f"the best that it can keep is max_loss={_rounded_up(test.first_bound)}. Raise "
            "max_loss, or pass more rows or better groups."
        )

    def _bound(
        self,
        evaluation: Evaluation,
        rows: FitArguments,
        weight: Floats,
        losses: Floats,
        rng: np.random.RandomState,
    ) -> Callable[[Floats], float]:
        """Return a function from the rows' losses to the mean loss that can be promised."""
        low, high = _loss_range(evaluation, losses[:, weight > 0])
        heaviest = self._heaviest(weight)
        units = units_of(evaluation, rows.metadata.get("groups"))
        if self.confidence is None:  # room for one more draw with the worst loss, as for a budget
            one = self.max_weight or typical_draw(weight, units)
            return lambda loss: float((loss @ weight + one * high) / (weight.sum() + one))
        if rows.metadata.get("sample_weight") is not None:
            self._warn_about_unseen_weights(weight, heaviest, (self.max_loss - low) / (high - low))
        picked = rng.permutation(np.flatnonzero(independent_sample(weight, units, heaviest, rng)))
        bound = partial(upper_bound, confidence=self.confidence)
        return lambda loss: low + (high - low) * bound((loss[picked] - low) / (high - low))


def _weights(evaluation: Evaluation, rows: FitArguments) -> Floats:
    """Return weights under which the rows whose loss is always known are a sample of all rows."""
    weight = _as_if_all_bought(evaluation, rows)
    return as_if_all_graded(evaluation, weight) if evaluation.task.must_buy else weight


def _as_if_all_bought(evaluation: Evaluation, rows: FitArguments) -> Floats:
    weight, used = evaluation.weight, evaluation.used_groups
    if evaluation.tried[weight > 0][:, used].all():
        return weight
    # A row that tried everything because its results were empty can't speak for the others.
    if not evaluation.has[weight > 0][:, used].all(axis=1).any():
        raise ValueError(
            "No calibration row has all the costly cells that the model may buy, and its loss "
            "depends on them. Pass rows for which everything was bought."
        )
    propensity, tried = rows.metadata.get("propensity"), evaluation.tried
    factor = inverse_propensities(
        evaluation.batch, evaluation.truth, weight, propensity, tried, used
    )
    return weight * factor / factor[weight > 0].max()


def _path(
    evaluation: Evaluation, weight: Floats, *limits: float
) -> tuple[list[float], Floats, Floats]:
    """Return the rising price factors, each row's loss at each, and the mean spend at each."""
    evaluation.weight, bills = weight, evaluation.prices()
    path = [
        (factor, own.error_cost, evaluation.mean(own.spend(bills)))
        for factor, own in price_path(evaluation, *limits)
    ]
    factors, losses, spends = zip(*path, strict=True)
    return list(factors), np.array(losses), np.array(spends)


def _same_spend(factor: float, stand_ins: Sequence[Fit], final: Fit) -> float:
    """Return the factor at which the final model spends as its stand-ins do at theirs.

    Where many rows gain alike, a small shift of all gains changes what one factor buys by far. Each
    model is measured on its own training rows, so that they flatter all alike.
    """

    def spends(fit: Fit) -> tuple[list[float], Floats]:
        evaluation = evaluate(*fit)
        factors, _, means = _path(evaluation, _weights(evaluation, fit.rows))
        return factors, means

    aim = np.mean([np.interp(factor, *spends(fit)) for fit in stand_ins])
    factors, own = spends(final)
    return factors[int(np.where(own >= min(aim, own.max()) * (1 - 1e-9), own, np.inf).argmin())]


def _loss_range(evaluation: Evaluation, losses: Floats) -> tuple[float, float]:
    """Return the least and the greatest loss that a row can have, as far as that is known."""
    task: Any = evaluation.task
    known: Any = [0.0]
    if task.classes is not None:
        known = [0, 1] if task.cost_matrix is None else task.cost_matrix
    elif task.must_buy:
        known = [task.lowest, task.highest]
    low, high = min(np.min(known), losses.min()), max(np.max(known), losses.max())
    return float(low), float(high if high > low else low + 1)


def _rounded_up(value: float) -> str:
    step = 10.0 ** (np.floor(np.log10(abs(value) or 1)) - 3)
    return f"{np.ceil(value / step) * step:.4g}"
