"""Keep the share of rows that buy, or their mean spend, within a budget."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from .._data.checks import check_choice, check_number, read_weights
from .._data.fit_arguments import FitArguments
from .._data.hidden_gaps import transform_keeping_gaps
from .._data.masks import read_mask
from .._data.tables import as_table, is_pandas
from .._data.warn import warn_caller
from .._policy.batch import Batch
from .._policy.policy import Policy, Rule, policy_of
from .._rules.budget import EXPLORING_RATES, ShareBudget, SpendBudget
from .._rules.calibration_rows import called, dependent_units, inverse_propensities
from .._rules.loss import PriceFactor
from .._rules.price_multiplier import Results, spend_claims
from .._rules.recall import MinRecall
from .._rules.threshold import LARGEST, Claims, Cutoff, priorities, rows_needed, training_shift
from .._typing import Bools, Floats, Seed, Table
from .one_purchase import expected_gain
from .wrapper import Wrapper, if_wrapped_has

#: If less than this part of the budget falls on training rows, the model has learnt them by
#: heart. They then say nothing of new rows, and some rows must be held out instead.
_LEAST_TELLING_SHARE = 0.5
#: The part of the spend that may rest on the worst case for calibration rows that lack a result.
_MOST_GUESSED = 0.1


class _Use(NamedTuple):
    """What some rows would use under a fitted model."""

    claims: Claims
    guessed: Bools  # the claims that are only the worst case, for a row that lacks a result
    complete: float  # what a row uses that buys everything
    #: If gaps may be empty results, what gives the mean spend under a rule in case they all are.
    if_empty: Callable[[Rule], float] | None = None


def _least(claims: Claims, inner: Policy) -> float:
    """Return the mean use that no cut-off can avoid."""
    if not inner.task.must_buy:
        return 0.0
    return claims.used(Cutoff(LARGEST - 1)) / float(claims.weight.sum() or 1)


def _tables_in(Z: Any, n_rows: int) -> list[Table]:
    """Return the tables of costly cells that cover all rows."""
    parts = [own for own in (Z.values() if isinstance(Z, Mapping) else [Z]) if own is not None]
    tables = [
        as_table(own, "Z", allow_1d=True, allow_empty=True) for own in parts if not callable(own)
    ]
    return [table for table in tables if table.shape[0] == n_rows]


class BudgetedDeferral(Wrapper):
    """Hold a model to a budget: a share of rows that may buy, or a mean spend for each row.

    The purchases that gain most are kept. The model is never made to buy more, so less than the
    budget is used if more would not pay. The result has the methods of the model that it wraps.
    Read more in :doc:`/guide/guarantees`.

    The budget holds for new rows like those seen in ``fit``, not for each batch: a row gets the
    same decision alone as among others. Only if many identical rows stand at the threshold do they
    take turns. When ``acquire`` explores, the policy buys less, so that the budget covers both.

    Parameters
    ----------
    estimator : estimator
        Any model of this package that buys, or a pipeline or search that ends in one. It is cloned
        and fitted, unless it is a ``FrozenEstimator``: then ``fit`` only sets the threshold, and
        needs no labels.
    budget : float
        The most that may be used, in `unit`.
    unit : {"share", "spend"}, default="share"
        With "share", `budget` is the share of rows that buy anything, from 0 to 1, and rows are
        ranked by their gain minus its price. With "spend", it is the mean bill of a row as
        ``score`` charges it, fees included, and purchases are ranked by their gain over its price.
    confidence : float, default=None
        None aims at the budget on average. A number such as 0.95 is a promise: with that
        probability over the calibration rows, the model keeps the budget on the population that
        they were independently drawn from.
    max_weight : float, default=None
        The largest ``sample_weight`` that any row of the population can have. No sample can rule
        out a rare, heavier row, so a promise about weighted rows rests on this bound. None takes
        the largest weight seen.
    cv : int, splitter or list of (train, test) positions, default=3
        Supplies rows that the model has not seen, unless it is frozen. With ``confidence``,
        the model is trained on the first split's training rows and calibrated on its test
        rows. Without, it is trained on all rows, and one more fit for each split measures
        how differently it ranks new rows; a model that knows its training rows by heart is
        treated as with ``confidence``. An integer means shuffled folds.
    random_state : int, RandomState instance or None, default=None
        Shuffles the folds, seeds an ``estimator`` that has no seed of its own, and thins
        weighted rows under ``confidence``.

    Attributes
    ----------
    estimator_ : estimator
        The fitted ``estimator``, without the budget.
    threshold_ : float
        For a share, the wrapped model's ``defer_proba`` at which buying now starts: 0.5 if the
        budget does not bind. For a spend, how many times its price a gain router must now expect a
        purchase to save: 1 if the budget does not bind.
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
    TwoStageClassifier : Defers wherever it pays, however many rows that is.
    GuaranteedRecall : Finds a given share of a class, as cheaply as it can.

    Examples
    --------
    >>> from sklearn.frozen import FrozenEstimator
    >>> from sklearn_twostage import BudgetedDeferral, TwoStageClassifier
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(3000, random_state=0)
    >>> model = TwoStageClassifier(c=0.001, random_state=0).fit(X[:500], Z[:500], y[:500])
    >>> limited = BudgetedDeferral(FrozenEstimator(model), 0.1).fit(X[500:1500])
    >>> print(limited.defer(X[1500:]).mean().round(1))
    0.1
    """

    def __init__(
        self,
        estimator: Any,
        budget: float,
        *,
        unit: str = "share",
        confidence: float | None = None,
        max_weight: float | None = None,
        cv: Any = 3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.budget = budget
        self.unit = unit
        self.confidence = confidence
        self.max_weight = max_weight
        self.cv = cv
        self.random_state = random_state

    def _calibrate(self, rows: FitArguments, rng: np.random.RandomState) -> Rule:
        if self._is_frozen:
            use, aim = self._claims(self.estimator_, rows), self.budget
            heaviest = self._heaviest(use.claims.weight)
        else:
            heaviest = self._heaviest(rows.weight)
            use, aim = self._train(rows, rng)
        claims, guessed, complete, if_empty = use
        inner = policy_of(self.estimator_)
        if self.unit == "spend" and self.budget * (1 + 1e-9) < (least := _least(claims, inner)):
            self._check_guesses(claims, guessed, Cutoff(LARGEST - 1))
            raise ValueError(
                f"No policy keeps a budget of {self.budget:g}: every row must call a model, "
                f"and the cheapest ones that this router starts with cost {least:g} a row. "
                "Raise the budget, or fit the router with a higher c, so that it takes up "
                "cheaper models, and give the real prices as price."
            )
        if rows.metadata.get("sample_weight") is not None and self.budget < claims.most:
            self._warn_about_unseen_weights(claims.weight, heaviest, self.budget / claims.most)
        if self.confidence is None:
            allow = partial(claims.on_average, one_row=self.max_weight or claims.typical_weight)
        else:
            claims = claims.thinned(heaviest, rng)
            allow = partial(claims.with_confidence, confidence=self.confidence)
        cutoff = claims.cutoff(allowance := allow(aim), split_ties=True)
        self._check_guesses(claims, guessed, cutoff)
        self._warn_about_binding(claims, allowance, cutoff, inner)
        exploring = []
        for rate in EXPLORING_RATES:  # those rows buy everything, and the others share what is left
            left = np.inf if aim >= complete else (aim - rate * complete) / max(1 - rate, 1e-9)
            if left > 1e-9 * aim + _least(claims, inner):
                exploring.append((rate, claims.cutoff(allow(left), split_ties=True)))
        if self.unit == "share":
            self.threshold_ = float(expit(max(cutoff.priority, 0)))
            return ShareBudget(cutoff, exploring=tuple(exploring))
        multiplier = np.inf if cutoff.priority >= LARGEST else np.exp(cutoff.priority)
        self.threshold_ = 1 + float(multiplier)
        largest_bill = np.inf if self.confidence is None else claims.most
        rule = SpendBudget(cutoff, largest_bill, exploring=tuple(exploring))
        # A row that stops at an empty result spends no more than if the result had come.
        if if_empty and if_empty(rule) > min(aim, allowance / (claims.weight.sum() or 1)):
            return replace(rule, goes_round=False)
        return rule

    def _check_params(self) -> None:
        super()._check_params()
        check_choice(self.unit, "unit", ("share", "spend"))
        check_number(
            self.budget, "budget", at_least=0, at_most=1 if self.unit == "share" else np.inf
        )

    def _claims(self, estimator: Any, rows: FitArguments) -> _Use:
        policy, given = policy_of(estimator), rows.metadata.get
        table = transform_keeping_gaps(policy.steps, rows.X, policy.schema)
        policy, Z = replace(policy, steps=()), given("Z")
        batch = Batch.read_cheap(policy, table)
        cheap = batch.purchased.cheap
        weight = read_weights(given("sample_weight"), rows.X if is_pandas(rows.X) else cheap)
        whole = policy.schema.as_table(table)
        units = dependent_units([whole, *_tables_in(Z, len(weight))], given("groups"))
        if self.unit == "share":
            if policy.task.must_buy and self.budget < 1:
                raise ValueError(
                    f"A {policy.owner} calls at least one model for every row, so no share "
                    'below 1 can be kept. Limit the money with unit="spend".'
                )
            claims = Claims.one_each(priorities(batch.first_step().log_odds), cheap, weight)
            return _Use(replace(claims, units=units), np.zeros(len(weight), dtype=bool), 1.0)
        only_cheap = whole.shape[1] == cheap.shape[1]
        batch, paid = Batch.read(policy, table, {} if Z is None and only_cheap else Z), None
        if given("bought") is not None:
            paid = read_mask(given("bought"), "bought", cheap, policy.groups)
        if policy.task.must_buy and rows.y is not None and not policy.schema.empty_is_result:
            paid = called(batch.task.read_y(rows.y, cheap), paid)
        results = Results(batch, paid)
        claims, guessed, needed = spend_claims(results, weight)
        everything = batch.bills.spend(np.ones(len(policy.groups), dtype=bool))
        complete = np.minimum(everything, batch.bills.cap)
        most = complete.max() if self.confidence else np.average(complete, weights=weight)
        if rows.y is not None and guessed.any():  # a selective log, which y explains
            truth = batch.task.code(batch.task.read_y(rows.y, cheap))
            tried = results.tried()
            factor = inverse_propensities(batch, truth, weight, given("propensity"), tried, needed)
            claims = replace(claims, weight=weight * factor / factor[weight > 0].max())
        if_empty = partial(results.spend_if_empty, weight=weight)
        in_doubt = results.are_in_doubt(has_bought=given("bought") is not None)
        return _Use(
            replace(claims, units=units), guessed, float(most), if_empty if in_doubt else None
        )

    def _train(self, rows: FitArguments, rng: np.random.RandomState) -> tuple[_Use, float]:
        """Set ``estimator_``. Return the calibration rows' claims, and the mean use to aim at."""
        claims = self._claims
        splits, template = rows.split(self.cv, rng), self._template(rng)
        if self.confidence is None:
            self.estimator_ = rows.fit(template)
            everyone = claims(self.estimator_, rows)
            if not 0 < self.budget < everyone[0].most or not splits:
                return everyone, self.budget
            # A model ranks its training rows otherwise than new ones. A threshold does not carry
            # over from models of fewer rows to the final one, but this difference in use does.
            shifts = []
            for seen, unseen in (map(rows.take, split) for split in reversed(splits)):
                use = claims(model := seen.fit(template), unseen)
                shifts.append(training_shift(claims(model, seen).claims, use.claims, self.budget))
            aim = self.budget + float(np.mean(shifts))
            if aim >= _LEAST_TELLING_SHARE * self.budget:
                return everyone, aim
            self.estimator_ = model  # of the first split
            return use, self.budget
        unseen = self._hold_out(rows, splits, template)
        return claims(self.estimator_, unseen), self.budget

    def _check_guesses(self, claims: Claims, guessed: Bools, cutoff: Cutoff) -> None:
        if not guessed.any():
            return
        passes = claims.passes(cutoff)
        load = claims.load * passes
        problem = (
            f"What a row spends depends on its results, but {len(np.unique(claims.row[guessed]))} "
            f"of {len(claims.weight)} calibration rows lack costly cells that the model would buy."
        )
        if load @ guessed > _MOST_GUESSED * load.sum():
            raise ValueError(
                f"{problem} Pass rows with their costly columns, or y if some rows have them all, "
                'or use unit="share", which needs only the cheap ones.'
            )
        if load @ guessed > 0:
            warn_caller(f"{problem} They count as spending the most that they can.")

    def _warn_about_binding(
        self, claims: Claims, allowance: float, cutoff: Cutoff, inner: Policy
    ) -> None:
        if cutoff.priority < (0 if self.unit == "share" else -LARGEST):
            return
        if inner.has_rule(MinRecall):
            warn_caller(
                "The budget takes purchases away from GuaranteedRecall, whose recall no longer "
                "holds. To keep both, put GuaranteedRecall around BudgetedDeferral."
            )
        if inner.has_rule(PriceFactor):
            raise ValueError(
                "GuaranteedLoss spends the least that its max_loss allows, so this lower budget "
                "would break that promise. Keep one of the two."
            )
        if self.budget == 0:
            return
        if allowance < 0:
            needed = rows_needed(self.budget / claims.most, self.confidence)
            warn_caller(
                f"{np.count_nonzero(claims.weight)} calibration row(s) are too few to keep a "
                f"budget of {self.budget:g}, so no row is deferred. It takes at least "
                f"{needed + (claims.most_is_estimated and bool(self.confidence))}, and more if "
                "their weights differ. A group, or the copies of a row, count as one."
            )

    @if_wrapped_has
    def expected_gain(self, X: Table) -> Floats:
        """Return the wrapped model's expected gain, which the budget does not change.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table. Costly columns are not read.

        Returns
        -------
        gain : ndarray of shape (n_samples,) or (n_samples, n_options)
            As the wrapped model returns it.
        """
        return expected_gain(self.policy_, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not self._is_frozen
        return tags
