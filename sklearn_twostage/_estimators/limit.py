"""What the estimators that hold any model to a budget or a recall have in common."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from .._data.checks import check_number
from .._data.propensity import known_chances
from .._data.shelf import Shelf
from .._data.warn import warn_caller
from .._learners.foreign import seeded_clone
from .._learners.purchase_log import PurchaseLog
from .._state import VersionedEstimator, draw_seed
from .._typing import Floats, Seed, Table
from .buyer import Buyer
from .caller_rows import CallerRows
from .classifying import Classifying
from .one_purchase import OnePurchase, TwoStagePredictor
from .unwrap import Unwrapped, last_step, unwrap
from .wrapper import Wrapper

#: A promise about weighted rows is in doubt if its allowance holds fewer of the heaviest rows than
#: this: one unseen row of ten times their weight would then take over a fifth of it.
_LEAST_HEAVY_ROWS = 50


def if_wrapped_has(method: Callable[..., Any]) -> Any:
    """Offer a method only if the wrapped model has one of that name."""

    def check(self: "Limit") -> bool:
        model = getattr(self, "_inner_", last_step(self.estimator))
        # With any other estimator fit fails, and the method says that it is not fitted.
        return hasattr(model, method.__name__) or not isinstance(model, Buyer)

    return available_if(check)(method)


class Limit(MetaEstimatorMixin, Wrapper, VersionedEstimator):
    """Calibrates a model, a pipeline or a search on rows that it has not seen."""

    #: What a subclass keeps. Wrappers read it of the ones inside them.
    _KEEPS: ClassVar[str]

    estimator: Any
    confidence: float | None
    max_weight: float | None
    cv: Any
    random_state: Seed

    predict_proba = if_wrapped_has(Classifying.predict_proba)
    decision_function = if_wrapped_has(Classifying.decision_function)
    stage_proba = if_wrapped_has(TwoStagePredictor.stage_proba)
    route = if_wrapped_has(OnePurchase.route)
    route_proba = if_wrapped_has(OnePurchase.route_proba)
    defer = if_wrapped_has(OnePurchase.defer)
    defer_proba = if_wrapped_has(OnePurchase.defer_proba)

    @property
    def _is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)

    def _check_params(self) -> None:
        check_number(self.confidence, "confidence", above=0, below=1, also=[None])
        check_number(self.max_weight, "max_weight", above=0, also=[None])

    def _template(self, rng: np.random.RandomState) -> Any:
        template = clone(self.estimator)
        return template if self.random_state is None else seeded_clone(template, draw_seed(rng))

    def _hold_out(self, rows: CallerRows, splits: list[Any], template: Any) -> CallerRows:
        """Fit ``estimator_`` on the first split's training rows, and return its test rows."""
        if not splits:
            raise ValueError(
                "cv leaves no rows to calibrate on, because every test row is needed to train "
                "its class. Pass more rows, or calibrate a FrozenEstimator."
            )
        seen, unseen = map(rows.take, splits[0])
        self.estimator_ = seen.fit(template)
        return unseen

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

    def _wrap(self) -> None:
        """Answer through ``estimator_`` from now on."""
        steps, model = open_buyer(self.estimator_)
        self._adopt(model)
        self._set_steps(steps)

    def _wraps(self, kept: str) -> bool:
        """Tell whether a wrapper inside this one keeps a budget, or a recall."""
        inner = self._inner_
        return isinstance(inner, Limit) and (kept == inner._KEEPS or inner._wraps(kept))

    def _set_steps(self, steps: list[tuple[str, Any]]) -> None:
        """Put pipeline steps before the model. The first of them describes the input."""
        self._steps_ = steps
        reader = steps[0][1] if steps else self._inner_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(reader, name):
                setattr(self, name, getattr(reader, name))
            elif hasattr(self, name):
                delattr(self, name)

    def _upstream(self, X: Table) -> Table:
        self._fitted_layout()
        return Unwrapped(self._steps_, self._inner_).transform(X)

    def _split_off_steps(self) -> tuple[list[tuple[str, Any]], "Limit"]:
        """Return a wrapped pipeline's steps, and the limited model that follows them."""
        rest = copy.copy(self)
        rest._set_steps([])
        return self._steps_, rest

    def _searches_c_without_price(self) -> bool:
        model = last_step(self.estimator)  # its clone has forgotten that c was set
        return (
            not self._is_frozen and isinstance(model, Buyer) and model._searches_c_without_price()
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        if isinstance(model := last_step(self.estimator), Buyer):
            for name in ("estimator_type", "target_tags", "classifier_tags", "regressor_tags"):
                setattr(tags, name, getattr(get_tags(model), name))
        return tags


def inverse_chances(
    model: Buyer, shelf: Shelf, truth: np.ndarray, weight: Floats, propensity: Any
) -> Floats:
    """Return for how many rows each stands, if only those with the shelf's groups are to count.

    If no row has them all, each stands for itself.
    """
    has, cells = np.zeros((shelf.n_rows, len(model.groups_)), dtype=bool), {}
    for group in range(has.shape[1]):
        if (own := shelf.whole(group)) is not None:
            cells[group], has[:, group] = own, shelf.layout.has_result(own)
    counted, inverse = weight > 0, np.ones(len(weight))
    if has[counted][:, list(cells)].all(axis=1).any():
        known = known_chances(propensity, shelf.cheap, has & counted[:, None], model.groups_)
        outcome = model._task(shelf.cheap).as_numbers(truth)
        log = PurchaseLog.of(shelf, cells, has, outcome, weight, known)
        inverse[counted] = log.inverse_chance(list(cells))
    return inverse


def open_buyer(estimator: Any) -> Unwrapped:
    """Unwrap a fitted estimator, which must end in one that the engine can lead."""
    unwrapped = unwrap(estimator)
    if not isinstance(unwrapped.model, Buyer):
        raise TypeError(
            "estimator must end in one of sklearn_twostage's models that buy, got a "
            f"{type(unwrapped.model).__name__}."
        )
    return unwrapped
