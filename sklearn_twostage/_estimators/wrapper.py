"""A wrapper is a model that buys, plus one rule that is calibrated on rows it has not seen."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metaestimators import available_if

from .._data.call_forms import accepts_x_z_y
from .._data.checks import check_number
from .._data.fit_arguments import FitArguments
from .._data.hidden_gaps import gaps_restored
from .._data.pipelines import last_step, unwrap
from .._data.warn import warn_caller
from .._policy.policy import Policy, Rule, policy_of
from .._rules.calibration_rows import CalibrationRows, pool_folds, same_stages
from .._stages.user_estimators import seeded_clone
from .._state import VersionedEstimator, atomic_fit, draw_seed
from .._training.evaluation import Evaluation
from .._typing import Floats, Seed, Table
from .buyer import Buyer, Probabilities, describe, fitted
from .learner import Learner, costly_positions, searches_c
from .one_purchase import OnePurchase

#: A promise about weighted rows is in doubt if its allowance holds fewer of the heaviest rows than
#: this: one unseen row of ten times their weight would then take over a fifth of it.
_LEAST_HEAVY_ROWS = 50


Self = TypeVar("Self", bound="Wrapper")


class Fit(NamedTuple):
    model: Any
    rows: FitArguments  # on which it was trained


class Unseen(NamedTuple):
    """Calibration rows, and what a model does on them. Other fits may have spoken for it."""

    evaluation: Evaluation
    rows: FitArguments
    stand_ins: Sequence[Fit] = ()
    final: Fit | None = None


def evaluate(estimator: Any, rows: FitArguments) -> Evaluation:
    Z, weight, bought = map(rows.metadata.get, ("Z", "sample_weight", "bought"))
    return CalibrationRows(estimator, rows.X, rows.y, Z, weight, bought=bought)


def if_wrapped_has(method: Callable[..., Any]) -> Any:
    """Offer a method only if the wrapped model has one of that name."""

    def check(self: "Wrapper") -> bool:
        is_fitted = hasattr(self, "estimator_")
        model = unwrap(self.estimator_).model if is_fitted else last_step(self.estimator)
        # With any other estimator fit fails, and the method says that it is not fitted.
        return hasattr(model, method.__name__) or not isinstance(model, Buyer)

    return available_if(check)(method)


class Wrapper(MetaEstimatorMixin, Probabilities, OnePurchase, VersionedEstimator):
    """A subclass has the parameters annotated below, and says how its rule is calibrated."""

    estimator: Any
    confidence: float | None
    max_weight: float | None
    cv: Any
    random_state: Seed

    predict_proba = if_wrapped_has(Probabilities.predict_proba)
    decision_function = if_wrapped_has(Probabilities.decision_function)
    stage_proba = if_wrapped_has(OnePurchase.stage_proba)
    route = if_wrapped_has(OnePurchase.route)
    route_proba = if_wrapped_has(OnePurchase.route_proba)
    defer = if_wrapped_has(OnePurchase.defer)
    defer_proba = if_wrapped_has(OnePurchase.defer_proba)

    @property
    def policy_(self) -> Policy:
        """All that the fitted model decides by. The package's tools read it; it is opaque."""
        policy = fitted(self, "_rule_").applied_to(policy_of(self.estimator_))
        # The fitted clone has forgotten that c was set.
        searched = not self._is_frozen and searches_c(innermost(self.estimator))
        return replace(policy, searches_c=searched, owner=type(self).__name__)

    @overload
    def fit(
        self: Self,
        X: Table,
        Z: Any,
        y: Any,
        /,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
        bought: Any = None,
    ) -> Self: ...

    @overload
    def fit(
        self: Self,
        X: Table,
        y: Any = None,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
        bought: Any = None,
    ) -> Self: ...

    @atomic_fit  # type: ignore[misc]
    @accepts_x_z_y
    def fit(
        self: Self,
        X: Table,
        y: Any = None,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
        bought: Any = None,
    ) -> Self:
        """Fit the model unless it is frozen, and calibrate it. Also accepts ``fit(X, Z, y)``.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As ``estimator`` takes it. For a frozen model, rows that it was not trained on. A budget
            needs only their cheap columns, except for the spend of a model that buys step by step.
        y : array-like of shape (n_samples,), default=None
            As ``estimator`` takes it. A budget on a frozen model reads it only to explain why rows
            lack results.
        Z : {frame, array-like, sparse matrix} of shape (n_samples, n_costly), default=None
            The costly columns, or a dict of them by name, unless they are in X.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for training. What is kept is then a weighted share or mean.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a patient's visits, are never split between training and
            calibration, and count as one draw in a promise. So do copies of a row.
        propensity : array-like of shape (n_samples, n_groups), default=None
            The chance that each row's costly columns were bought. None estimates it if some rows
            lack them. See :doc:`/guide/selective_logs`.
        bought : array-like of bool of shape (n_samples, n_groups), default=None
            The groups that were paid for, as ``acquire`` returns them. With it, the limit also
            covers results that come back empty.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_params()
        metadata = {"Z": Z, "sample_weight": sample_weight, "groups": groups}
        metadata |= {"propensity": propensity, "bought": bought}
        rng, has_classes = check_random_state(self.random_state), is_classifier(self)
        if self._is_frozen:  # it reads the arguments itself, and no row is split off
            self.estimator_ = self.estimator
            self._rule_ = self._calibrate(FitArguments(X, y, metadata, has_classes), rng)
        else:
            with gaps_restored(X, partial(costly_positions, innermost(self.estimator))) as X:
                rows = FitArguments.read(X, y, has_classes=has_classes, **metadata)
                self._rule_ = self._calibrate(rows, rng)
        describe(self, self.policy_)
        return self

    @abstractmethod
    def _calibrate(self, rows: FitArguments, rng: np.random.RandomState) -> Rule:
        """Set ``estimator_`` unless it is frozen, and return the rule."""

    @property
    def _is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)

    def _check_params(self) -> None:
        check_number(self.confidence, "confidence", above=0, below=1, also=[None])
        check_number(self.max_weight, "max_weight", above=0, also=[None])

    def _template(self, rng: np.random.RandomState) -> Any:
        template = clone(self.estimator)
        return template if self.random_state is None else seeded_clone(template, draw_seed(rng))

    def _hold_out(self, rows: FitArguments, splits: list[Any], template: Any) -> FitArguments:
        """Fit ``estimator_`` on the first split's training rows, and return its test rows."""
        if not splits:
            raise ValueError(
                "cv leaves no rows to calibrate on, because every test row is needed to train "
                "its class. Pass more rows, or calibrate a FrozenEstimator."
            )
        seen, unseen = map(rows.take, splits[0])
        self.estimator_ = seen.fit(template)
        return unseen

    def _on_unseen_rows(self, rows: FitArguments, splits: list[Any], template: Any) -> Unseen:
        """After ``_hold_out``, set the final ``estimator_``. Return what it does on new rows."""
        tests = [test for _, test in splits]
        if self.confidence is not None:
            return Unseen(evaluate(self.estimator_, unseen := rows.take(tests[0])), unseen)
        fits = [Fit(self.estimator_, rows.take(splits[0][0]))]
        fits += [Fit(seen.fit(template), seen) for seen in (rows.take(t) for t, _ in splits[1:])]
        parts = list(map(evaluate, (fit.model for fit in fits), map(rows.take, tests)))
        # Only a model with the same stages can speak for another, and a search for sequences may
        # find other stages on other rows. If none can speak for all rows' model, the first stays.
        whole = evaluate(*(final := Fit(rows.fit(template), rows)))
        if not any(same_stages(whole, part) for part in parts):
            whole, final = evaluate(self.estimator_, rows), fits[0]
        self.estimator_ = final.model
        alike = [k for k, part in enumerate(parts) if same_stages(whole, part)]
        pool_folds(whole, [(tests[k], parts[k]) for k in alike])
        return Unseen(whole, rows, [fits[k] for k in alike], final)

    def _learner(self, template: Any) -> Any:
        """Return the model in the template, if it is one that learns from its own settings."""
        model = last_step(template)
        is_frozen = model is last_step(self.estimator)  # the caller's own, which is not refitted
        return model if isinstance(model, Learner) and not is_frozen else None

    def _searches(self, template: Any) -> bool:
        """Tell whether the model has stages only for the groups that pay at its settings."""
        return not isinstance(self._learner(template), OnePurchase | None)

    def _heaviest(self, weight: Floats) -> float:
        """Return the most that a row of the population is taken to weigh."""
        if self.max_weight is not None and weight.max() > self.max_weight:
            raise ValueError(
                f"sample_weight reaches {weight.max():g}, but max_weight is {self.max_weight:g}. "
                "Set it to the largest weight that any row can have; rows without one weigh 1."
            )
        return self.max_weight or float(weight.max())

    def _warn_about_unseen_weights(self, weight: Floats, heaviest: float, share: float) -> None:
        """Speak up if a promise about a share of the weight needs a bound on the weights."""
        heavy_rows = share * weight.sum() / heaviest
        if self.confidence and self.max_weight is None and 0 < heavy_rows < _LEAST_HEAVY_ROWS:
            warn_caller(
                f"The promise holds only if no row can have a sample_weight above {heaviest:g}, "
                f"the largest seen, and {len(weight)} calibration rows are too few to rule that "
                "out. Set max_weight to the largest weight that any row can have."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        if isinstance(model := last_step(self.estimator), Buyer):
            for name in ("estimator_type", "target_tags", "classifier_tags", "regressor_tags"):
                setattr(tags, name, getattr(get_tags(model), name))
        return tags


def innermost(estimator: Any) -> Any:
    """Return the model that learns the stages, inside any wrappers that are not fitted."""
    model = last_step(estimator)
    return innermost(model.estimator) if isinstance(model, Wrapper) else model
