"""Keep the share of deferred rows within a budget."""

import copy
from typing import Any, overload

import numpy as np
from scipy.special import expit
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metaestimators import available_if

from .._data.call_forms import accepts_x_z_y
from .._data.checks import check_number, read_weights
from .._data.tables import StageInputs, is_pandas
from .._data.warn import warn_caller
from .._learners.foreign import seeded_clone
from .._state import atomic_fit, draw_seed
from .._tasks.base import Task
from .._typing import Floats, Seed, Table
from .caller_rows import CallerRows
from .one_purchase import TwoStagePredictor
from .quota import Claims, allowed_weight, priorities, rows_needed, training_shift
from .unwrap import Unwrapped, unwrap
from .wrapper import TwoStageWrapper

#: If less than this part of the budget falls on training rows, the model has learnt them by
#: heart. They then say nothing of new rows, and some rows must be held out instead.
_LEAST_TELLING_SHARE = 0.5


def _last_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator


def _has_expected_gain(self: "BudgetedDeferral") -> bool:
    return hasattr(getattr(self, "_inner_", _last_step(self.estimator)), "expected_gain")


class BudgetedDeferral(MetaEstimatorMixin, TwoStageWrapper):
    """Raise a two-stage model's threshold until the share deferred is within a budget.

    The rows that gain most over their cost keep their purchase. The threshold is never
    lowered, so less than the budget is used if more would not pay.

    The budget holds for new rows like those seen in ``fit``, not for each batch: a row gets
    the same decision alone as among others. Rows that tie at the threshold are ordered by a
    hash of their cheap columns. Identical rows therefore share one decision.

    Parameters
    ----------
    estimator : estimator
        A two-stage model, or a pipeline or search that ends in one. It is cloned and fitted,
        unless it is a ``FrozenEstimator``: then ``fit`` only sets the threshold, and needs
        neither labels nor costly features.
    budget : float
        The largest share of rows to defer, from 0 to 1, over all options together.
    confidence : float, default=None
        None aims at the budget on average. A number such as 0.95 is a promise: with that
        probability over the calibration rows, the model defers at most ``budget`` of the
        population that they were independently drawn from.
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
        The wrapped model's ``defer_proba`` at which deferral now starts. It is 0.5 if the
        budget does not bind.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    stages_ : list of length n_options + 1
        Those of the wrapped model.
    options_ : list of str
        The names of the costly options.
    costly_features_ : dict or None
        As in the two-stage model, so after any steps of a pipeline.
    cost_matrix_ : ndarray of shape (n_classes, n_classes), callable or None
        As in the two-stage model.
    n_features_in_ : int
        The number of columns of the table that ``estimator_`` was fitted on.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    TwoStageClassifier : Defers wherever it pays, however many rows that is.

    Examples
    --------
    >>> from sklearn.frozen import FrozenEstimator
    >>> from sklearn_twostage import BudgetedDeferral, TwoStageClassifier
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(3000, random_state=0)
    >>> model = TwoStageClassifier(c=0.001, random_state=0).fit(X[:500], Z[:500], y[:500])
    >>> limited = BudgetedDeferral(FrozenEstimator(model), 0.1, confidence=0.95).fit(X[500:1500])
    >>> bool(limited.defer(X[1500:]).mean() < 0.1 < model.defer(X[1500:]).mean())
    True
    """

    def __init__(
        self,
        estimator: Any,
        budget: float,
        *,
        confidence: float | None = None,
        cv: Any = 3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.budget = budget
        self.confidence = confidence
        self.cv = cv
        self.random_state = random_state

    @overload
    def fit(
        self, X: Table, Z: Any, y: Any, /, *, sample_weight: Any = None, groups: Any = None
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
    ) -> "BudgetedDeferral":
        """Fit the model unless it is frozen, and set the threshold. Also ``fit(X, Z, y)``.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As ``estimator`` takes it. For a frozen model, rows that it was not trained on;
            their cheap columns are enough.
        y : array-like of shape (n_samples,), default=None
            Class labels. A frozen model ignores them.
        Z : {frame, array-like, sparse matrix} of shape (n_samples, n_costly), default=None
            The costly columns, or a dict of them by option name. A frozen model ignores them.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for training. The budget is then a share of the total weight.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are never split between training and calibration.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_number(self.budget, "budget", at_least=0, at_most=1)
        check_number(self.confidence, "confidence", above=0, below=1, also=[None])
        rng = check_random_state(self.random_state)
        if isinstance(self.estimator, FrozenEstimator):
            self.estimator_, share = self.estimator, self.budget
            claims = _claims(self.estimator_, X, sample_weight)
        else:
            rows = CallerRows.read(X, y, Z=Z, sample_weight=sample_weight, groups=groups)
            claims, share = self._train(rows, rng)
        if self.confidence is not None:
            claims = claims.thinned(rng)
        allowance = allowed_weight(claims.weight, share, self.confidence)
        self._cutoff_ = claims.cutoff(allowance)
        self.threshold_ = float(expit(max(self._cutoff_.priority, 0)))
        self._warn_about_unused_budget(claims, allowance)

        steps, model = unwrap(self.estimator_)
        self._adopt(model)
        self._set_steps(steps)
        return self

    def _set_steps(self, steps: list[tuple[str, Any]]) -> None:
        """Put pipeline steps before the model. The first of them describes the input."""
        self._steps_ = steps
        reader = steps[0][1] if steps else self._inner_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(reader, name):
                setattr(self, name, getattr(reader, name))
            elif hasattr(self, name):
                delattr(self, name)

    def _train(self, rows: CallerRows, rng: np.random.RandomState) -> tuple[Claims, float]:
        """Set ``estimator_``. Return the calibration rows, and the share of them to defer."""

        def claims(estimator: Any, part: CallerRows) -> Claims:
            return _claims(estimator, part.X, part.metadata.get("sample_weight"))

        splits, template = rows.split(self.cv, rng), clone(self.estimator)
        if self.random_state is not None:
            template = seeded_clone(template, draw_seed(rng))
        if self.confidence is None:
            self.estimator_ = rows.fit(template)
            everyone = claims(self.estimator_, rows)
            if self.budget in (0, 1) or not splits:
                return everyone, self.budget
            # A model ranks its training rows otherwise than new ones. A threshold does not carry
            # over from models of fewer rows to the final one, but this difference in share does.
            shifts = []
            for seen, unseen in (map(rows.take, split) for split in splits):
                model = seen.fit(template)
                shifts.append(
                    training_shift(claims(model, seen), claims(model, unseen), self.budget)
                )
            share = self.budget + float(np.mean(shifts))
            if share >= _LEAST_TELLING_SHARE * self.budget:
                return everyone, share
        if not splits:
            raise ValueError(
                "cv leaves no rows to calibrate on, because every test row is needed to train "
                "its class. Pass more rows, or calibrate a FrozenEstimator."
            )
        seen, unseen = map(rows.take, splits[0])
        self.estimator_ = seen.fit(template)
        return claims(self.estimator_, unseen), self.budget

    def _warn_about_unused_budget(self, claims: Claims, allowance: float) -> None:
        if self.budget == 0 or self._cutoff_.priority < 0:
            return
        if allowance < 0:
            warn_caller(
                f"{len(claims.weight)} calibration row(s) are too few to keep a budget of "
                f"{self.budget:g}, so no row is deferred. It takes at least "
                f"{rows_needed(self.budget, self.confidence)}."
            )
            return
        used = claims.passing(self._cutoff_)
        # Less than one row's weight is left over, unless identical rows stand at the cut-off.
        if allowance - used > max(allowance / 5, 10 * claims.weight.max()):
            warn_caller(
                f"Only {used / allowance:.0%} of the budget can be used, because the next rows in "
                "line have identical cheap columns, and so share one decision. Add a cheap "
                "column that tells them apart, such as a random number."
            )

    def _visit(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        logits, advantage = self._inner_._visit(node, inputs, task, prices)
        return logits, advantage if node else self._cutoff_.shift(advantage, inputs.blocks[0])

    def _upstream(self, X: Table) -> Table:
        self._fitted_layout()
        return Unwrapped(self._steps_, self._inner_).transform(X)

    def _split_off_steps(self) -> tuple[list[tuple[str, Any]], "BudgetedDeferral"]:
        """Return a wrapped pipeline's steps, and the budgeted model that follows them."""
        rest = copy.copy(self)
        rest._set_steps([])
        return self._steps_, rest

    @available_if(_has_expected_gain)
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

    def _searches_c_without_price(self) -> bool:
        model = _last_step(self.estimator)  # its clone has forgotten that c was set
        return isinstance(model, TwoStagePredictor) and model._searches_c_without_price()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        tags.target_tags.required = not isinstance(self.estimator, FrozenEstimator)
        return tags


def _claims(estimator: Any, X: Table, sample_weight: Any) -> Claims:
    """Rank rows by a fitted model."""
    unwrapped = unwrap(estimator)
    model = unwrapped.model
    if not isinstance(model, TwoStagePredictor):
        raise TypeError(
            "estimator must end in one of sklearn_twostage's two-stage models, got a "
            f"{type(model).__name__}."
        )
    cheap = model._cheap(unwrapped.transform(X))
    weight = read_weights(sample_weight, X if is_pandas(X) else cheap)
    claims = Claims(priorities(model._screen(cheap)[1]), cheap, weight)
    return claims if weight.all() else claims.where(weight > 0)
