"""Keep the share of rows that buy, or their mean spend, within a budget."""

from dataclasses import replace
from typing import Any, overload

import numpy as np
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from .._data.call_forms import accepts_x_z_y
from .._data.checks import check_choice, check_number, read_weights
from .._data.tables import StageInputs, is_pandas
from .._data.warn import warn_caller
from .._engine.gain import gain_advantage
from .._state import atomic_fit
from .._tasks.base import Task
from .._typing import Bools, Floats, Seed, Table
from .caller_rows import CallerRows
from .limit import Limit, if_wrapped_has, inverse_chances, open_buyer
from .quota import LARGEST, Claims, Cutoff, priorities, rows_needed, training_shift
from .toll import levy, spend_claims, surcharges

#: If less than this part of the budget falls on training rows, the model has learnt them by
#: heart. They then say nothing of new rows, and some rows must be held out instead.
_LEAST_TELLING_SHARE = 0.5
#: The part of the spend that may rest on the worst case for calibration rows that lack a result.
_MOST_GUESSED = 0.1


class BudgetedDeferral(Limit):
    """Hold a model to a budget: a share of rows that may buy, or a mean spend for each row.

    The purchases that gain most are kept. The model is never made to buy more, so less than the
    budget is used if more would not pay. The result has the methods of the model that it wraps.
    Read more in :doc:`/guide/budgets`.

    The budget holds for new rows like those seen in ``fit``, not for each batch: a row gets
    the same decision alone as among others. Rows that tie at the threshold are ordered by a
    hash of their cheap columns. Identical rows therefore share one decision.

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

    _KEEPS = "budget"
    _by_spend_ = False  # as in every model of format 1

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

    @overload
    def fit(
        self,
        X: Table,
        Z: Any,
        y: Any,
        /,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
    ) -> "BudgetedDeferral": ...

    @overload
    def fit(
        self,
        X: Table,
        y: Any = None,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
    ) -> "BudgetedDeferral": ...

    @atomic_fit  # type: ignore[misc]
    @accepts_x_z_y
    def fit(
        self,
        X: Table,
        y: Any = None,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
    ) -> "BudgetedDeferral":
        """Fit the model unless it is frozen, and set the threshold. Also ``fit(X, Z, y)``.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As ``estimator`` takes it. For a frozen model, rows that it was not trained on. Their
            cheap columns are enough, except for the spend of a model that buys step by step.
        y : array-like of shape (n_samples,), default=None
            As ``estimator`` takes it. A frozen model reads it only for the spend of a sequence, if
            many rows lack its results.
        Z : {frame, array-like, sparse matrix} of shape (n_samples, n_costly), default=None
            The costly columns, or a dict of them by name.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for training. The budget is then a weighted share or mean.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are never split between training and calibration.
        propensity : array-like of shape (n_samples, n_groups), default=None
            The chance that each row's costly columns were bought. None estimates it if some rows
            lack them. See :doc:`/guide/selective_logs`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_params()
        rng = check_random_state(self.random_state)
        if self._is_frozen:
            self.estimator_, aim = self.estimator, self.budget
            claims, guessed = self._claims(self.estimator_, X, y, Z, sample_weight, propensity)
            heaviest = self._heaviest(claims.weight)
        else:
            rows = CallerRows.read(
                X,
                y,
                has_classes=is_classifier(self),
                Z=Z,
                sample_weight=sample_weight,
                groups=groups,
                propensity=propensity,
            )
            heaviest = self._heaviest(rows.weight)
            (claims, guessed), aim = self._train(rows, rng)
        self._wrap()
        self._check_feasible(claims)
        if sample_weight is not None and self.budget < claims.most:
            self._warn_about_unseen_weights(claims.weight, heaviest, self.budget / claims.most)
        if self.confidence is None:
            allowance = claims.on_average(aim, self.max_weight)
        else:
            claims = claims.thinned(heaviest, rng)
            allowance = claims.with_confidence(aim, self.confidence)
        self._cutoff_ = claims.cutoff(allowance)
        if self.unit == "share":
            self.threshold_ = float(expit(max(self._cutoff_.priority, 0)))
        else:
            self._by_spend_ = True
            # Where prices vary by row, a promise needs a bound on the bills still to come.
            self._largest_bill_ = np.inf if self.confidence is None else claims.most
            task = self._task(claims.cheap)
            toll = np.inf if self._cutoff_.priority >= LARGEST else np.exp(self._cutoff_.priority)
            self.threshold_ = 1 + float(
                toll * task.unit / gain_advantage(np.ones(()), np.zeros(()))
            )
        self._check_guesses(claims, guessed)
        self._warn_about_binding(claims, allowance)
        return self

    def _check_params(self) -> None:
        super()._check_params()
        check_choice(self.unit, "unit", ("share", "spend"))
        check_number(
            self.budget, "budget", at_least=0, at_most=1 if self.unit == "share" else np.inf
        )

    def _claims(
        self, estimator: Any, X: Table, y: Any, Z: Any, sample_weight: Any, propensity: Any
    ) -> tuple[Claims, Bools]:
        """Return what rows would use under a fitted model, and which claims are only guesses."""
        unwrapped = open_buyer(estimator)
        model, table = unwrapped.model, unwrapped.transform(X)
        cheap = model._cheap(table)
        weight = read_weights(sample_weight, X if is_pandas(X) else cheap)
        if self.unit == "spend":
            only_cheap = model._layout_.as_table(table).shape[1] == cheap.shape[1]
            shelf = model._shelf(table, {} if Z is None and only_cheap else Z)
            claims, guessed = spend_claims(model, shelf, weight)
            lacking = weight[np.unique(claims.row[guessed])].sum() / weight.sum()
            if y is not None and lacking > _MOST_GUESSED:  # a selective log, which y explains
                factor = inverse_chances(model, shelf, model._truth(y, cheap), weight, propensity)
                claims = replace(claims, weight=weight * factor / factor[weight > 0].max())
            return claims, guessed
        if model._graph.must_buy and self.budget < 1:
            raise ValueError(
                f"A {type(model).__name__} calls at least one model for every row, so no share "
                'below 1 can be kept. Limit the money with unit="spend".'
            )
        claims = Claims.one_each(priorities(model._screen(cheap)[1]), cheap, weight)
        return claims, np.zeros(len(weight), dtype=bool)

    def _train(
        self, rows: CallerRows, rng: np.random.RandomState
    ) -> tuple[tuple[Claims, Bools], float]:
        """Set ``estimator_``. Return the calibration rows' claims, and the mean use to aim at."""

        def claims(estimator: Any, part: CallerRows) -> tuple[Claims, Bools]:
            Z, propensity = map(part.metadata.get, ("Z", "propensity"))
            return self._claims(estimator, part.X, part.y, Z, part.weight, propensity)

        splits, template = rows.split(self.cv, rng), self._template(rng)
        if self.confidence is None:
            self.estimator_ = rows.fit(template)
            everyone = claims(self.estimator_, rows)
            if not 0 < self.budget < everyone[0].most or not splits:
                return everyone, self.budget
            # A model ranks its training rows otherwise than new ones. A threshold does not carry
            # over from models of fewer rows to the final one, but this difference in use does.
            shifts = []
            for seen, unseen in (map(rows.take, split) for split in splits):
                model = seen.fit(template)
                shifts.append(
                    training_shift(claims(model, seen)[0], claims(model, unseen)[0], self.budget)
                )
            aim = self.budget + float(np.mean(shifts))
            if aim >= _LEAST_TELLING_SHARE * self.budget:
                return everyone, aim
        unseen = self._hold_out(rows, splits, template)
        return claims(self.estimator_, unseen), self.budget

    def _check_feasible(self, claims: Claims) -> None:
        if self.unit == "spend" and self._graph.must_buy:
            least = claims.used(Cutoff(LARGEST - 1)) / claims.weight.sum()
            if least > self.budget * (1 + 1e-9):
                raise ValueError(
                    f"No policy keeps a budget of {self.budget:g}: every row must call a model, "
                    f"and the cheapest ones that this router starts with cost {least:g} a row. "
                    "Raise the budget, or fit the router with a higher c, so that it takes up "
                    "cheaper models, and give the real prices as price."
                )

    def _check_guesses(self, claims: Claims, guessed: Bools) -> None:
        if not guessed.any():
            return
        passes = claims.passes(self._cutoff_)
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

    def _warn_about_binding(self, claims: Claims, allowance: float) -> None:
        if self._cutoff_.priority < (0 if self.unit == "share" else -LARGEST):
            return
        if self._wraps("recall"):
            warn_caller(
                "The budget takes purchases away from GuaranteedRecall, whose recall no longer "
                "holds. To keep both, put GuaranteedRecall around BudgetedDeferral."
            )
        if self.budget == 0:
            return
        if allowance < 0:
            needed = rows_needed(self.budget / claims.most, self.confidence)
            warn_caller(
                f"{np.count_nonzero(claims.weight)} calibration row(s) are too few to keep a "
                f"budget of {self.budget:g}, so no row is deferred. It takes at least "
                f"{needed + (claims.most_is_estimated and bool(self.confidence))}, and more if "
                "their weights differ."
            )
            return
        used = claims.used(self._cutoff_)
        # Less than one row's use is left over, unless identical rows stand at the cut-off.
        if allowance - used > max(allowance / 5, 10 * claims.most * float(claims.weight.max())):
            warn_caller(
                f"Only {used / allowance:.0%} of the budget can be used, because the next rows in "
                "line have identical cheap columns, and so share one decision. Add a cheap "
                "column that tells them apart, such as a random number."
            )

    def _visit(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        output, advantage = self._inner_._visit(node, inputs, task, prices)
        cheap = inputs.blocks[0]
        if not advantage.shape[1]:
            return output, advantage
        if not self._by_spend_:
            return output, advantage if node else self._cutoff_.shift(advantage, cheap)
        bills, forced = (
            self._prices(cheap, self._price(), "price"),
            self._graph.must_buy and not node,
        )
        step = self._graph.nodes[node], list(self._graph.edges[node])
        extra = surcharges(advantage, replace(bills, cap=np.inf).ahead(*step), forced)
        too_dear = np.isinf(replace(bills, cap=self._largest_bill_).ahead(*step)) & (extra > 0)
        return output, levy(
            self._cutoff_, np.where(too_dear, -np.inf, advantage), extra, cheap, forced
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
        table = self._upstream(X)
        return self._inner_.expected_gain(table)  # type: ignore[attr-defined]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not self._is_frozen
        return tags
