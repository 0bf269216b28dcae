"""Find a given share of one class, as cheaply as possible."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from .._data.call_forms import accepts_x_z_y
from .._data.checks import check_number
from .._data.header import listing
from .._data.tables import StageInputs
from .._data.warn import warn_caller
from .._engine.loop import Trace
from .._learners.view import View
from .._state import atomic_fit, draw_seed
from .._tasks.base import Task
from .._tasks.dear_miss import log_extra_to_find
from .._typing import Bools, Floats, Seed, Table
from .buyer import Buyer
from .caller_rows import CallerRows
from .classifying import Classifying
from .limit import Limit
from .quota import Claims, as_priority, rows_needed
from .rerouting import Aim, reroute
from .sequence import Sequential
from .survey import Survey
from .unwrap import last_step

#: Under a promise, one positive row in so many helps to choose the purchases, and tests nothing.
_ONE_IN = 4
#: The share of the positive rows that may lack a result which the policy would buy.
_MOST_LACKING = 0.1


def _plus(costs: Callable[[Table], Any], more: Floats, cheap: Table) -> Floats:
    return np.asarray(costs(cheap), dtype=float) + more


class GuaranteedRecall(Limit):
    """Find a given share of one class, at the least cost in other errors and in purchases.

    A miss of that class is made dearer until the recall is reached. That moves the boundary between
    the classes, and the purchases move with it: new routers learn where the wrapped model's stages
    are worth their price at the new stakes. The stages are not changed, and neither are their
    probabilities. A model that finds enough already is left as it is. Read more in
    :doc:`/guide/recall`.

    Parameters
    ----------
    estimator : estimator
        Any classifier of this package that buys, or a pipeline or search that ends in one. It is
        cloned and fitted, unless it is a ``FrozenEstimator``. Around a :class:`BudgetedDeferral`
        only the predictions move, so that the budget still holds.
    min_recall : float
        The share of the class to find, above 0 and at most 1.
    pos_label : label, default=None
        The class to find. None is the second of two classes in sorted order, such as 1 or True.
    confidence : float, default=None
        None aims at the recall on average. A number such as 0.95 is a promise: with that
        probability over the calibration rows, the recall is at least `min_recall` on the
        population that they were independently drawn from.
    max_weight : float, default=None
        The largest ``sample_weight`` that any row of the population can have. No sample can rule
        out a rare, heavier row, so a promise about weighted rows rests on this bound. None takes
        the largest weight seen in the class.
    cv : int, splitter or list of (train, test) positions, default=3
        Supplies rows that the model has not seen, unless it is frozen. With ``confidence``, the
        model is trained on the first split's training rows and calibrated on its test rows.
        Without, it is trained on all rows, and calibrated on what one more fit for each split says
        of that split's test rows. An integer means shuffled folds.
    random_state : int, RandomState instance or None, default=None
        Shuffles the folds, seeds the routers and an ``estimator`` that has no seed of its own, and
        chooses the rows that test the promise.

    Attributes
    ----------
    estimator_ : estimator
        The fitted ``estimator``, without the guarantee. A :class:`MultiStageClassifier` that was
        not frozen has a dearer miss in its `cost_matrix`, so that it takes up the groups that pay
        at the new stakes.
    pos_label_ : label
        The class that is found.
    miss_cost_ : float
        What the predictions add to the cost of missing that class, in the units of `c`. It is the
        price of the recall: about what finding one more case would cost. It is 0 if the model
        found enough by itself.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    stages_ : list or dict
        Those of the wrapped model.
    options_ : list of str
        The names of the costly options or groups.
    costly_features_ : dict or None
        As in the wrapped model, so after any steps of a pipeline.
    cost_matrix_ : ndarray of shape (n_classes, n_classes), callable or None
        As in the wrapped model. ``score`` charges these costs, without `miss_cost_`.
    n_features_in_ : int
        The number of columns of the table that ``estimator_`` was fitted on.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    BudgetedDeferral : Limits the share of rows that buy, or their mean spend.

    Examples
    --------
    >>> from sklearn.metrics import recall_score
    >>> from sklearn_twostage import GuaranteedRecall, TwoStageClassifier
    >>> from sklearn_twostage.oracles import GaussianTask
    >>> task = GaussianTask([[0, 0], [1, 1]], n_cheap=1)
    >>> model = TwoStageClassifier(c=0.02, kernel="linear", random_state=0)
    >>> careful = GuaranteedRecall(model, 0.9, random_state=0)
    >>> careful = careful.fit(*task.sample(2000, random_state=0))
    >>> X, Z, y = task.sample(5000, random_state=1)
    >>> print(round(recall_score(y, careful.predict(X, Z)), 1))
    0.9
    """

    _KEEPS = "recall"

    def __init__(
        self,
        estimator: Any,
        min_recall: float,
        *,
        pos_label: Any = None,
        confidence: float | None = None,
        max_weight: float | None = None,
        cv: Any = 3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.min_recall = min_recall
        self.pos_label = pos_label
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
    ) -> "GuaranteedRecall": ...

    @overload
    def fit(
        self,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
    ) -> "GuaranteedRecall": ...

    @atomic_fit  # type: ignore[misc]
    @accepts_x_z_y
    def fit(
        self,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        propensity: Any = None,
    ) -> "GuaranteedRecall":
        """Fit the model unless it is frozen, and calibrate it. Also accepts ``fit(X, Z, y)``.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As ``estimator`` takes it, with the costly columns. For a frozen model, rows that it
            was not trained on.
        y : array-like of shape (n_samples,)
            Class labels.
        Z : {frame, array-like, sparse matrix} of shape (n_samples, n_costly), default=None
            The costly columns, or a dict of them by name, unless they are in X.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for training. The recall is then a share of the class's weight.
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
            self.estimator_ = self.estimator
            survey, pilot = Survey(self.estimator_, X, y, Z, sample_weight, propensity), None
        else:
            rows = CallerRows.read(
                X,
                y,
                has_classes=True,
                Z=Z,
                sample_weight=sample_weight,
                groups=groups,
                propensity=propensity,
            )
            survey, pilot = self._train(rows, rng)
        self._wrap()
        if (
            pilot is not None
        ):  # the wrapped model has the raised stakes, and the pilot the real ones
            self.cost_matrix_ = pilot.cost_matrix_
            survey.task = self._task(survey.shelf.cheap)
        if self._wraps("recall"):
            raise ValueError(
                "estimator keeps a recall already, which a second guarantee would undo. Keep one, "
                "and make misses of other classes dear in cost_matrix."
            )
        self._label_ = label = self._read_label(self.classes_)
        self.pos_label_ = self.classes_[label]
        if not (cases := (survey.weight > 0) & (survey.y == label)).any():
            raise ValueError(
                f"No calibration row has the class {listing([self.pos_label_])}. {self._advice()}"
            )
        self._heaviest(survey.weight * cases)  # max_weight is about the weights as they were given
        if _MOST_LACKING < 1 - survey.has[cases][:, survey.used].all(axis=1).mean() < 1:
            survey.stand_for_all(cases)
        weight = survey.weight * cases
        heaviest = self._heaviest(weight)
        misses = Claims.one_each(np.zeros(len(weight)), survey.shelf.cheap, weight)
        if self.confidence is None:
            guiding, allowance = survey.weight, self._on_average(misses)
        else:
            misses, guiding = self._set_aside(misses.thinned(heaviest, rng), survey, rng)
            allowance = misses.with_confidence(1 - self.min_recall, self.confidence)
            if sample_weight is not None:
                self._warn_about_unseen_weights(weight[weight > 0], heaviest, 1 - self.min_recall)

        # The purchases are fixed first, so the last threshold is an order statistic. A miss is
        # then a claim on the allowance, and the rows that are dearest to find get theirs.
        missed = (allowance + misses.one_draw / 2) / float(misses.weight.sum())
        aim = Aim(label, missed, guiding, by_labels=self.confidence is None)
        moves = not self._wraps("budget") and (pilot is not None or aim.extra(survey) > 0)
        self._rerouting_ = reroute(survey, aim, draw_seed(rng)) if moves else None
        if moves and self._is_frozen and self.groups_ and len(self._graph.nodes) == 1:
            warn_caller(
                "The frozen model has no stage for any costly group, since none paid at its own "
                "costs, so only its predictions can move. Pass it without FrozenEstimator, or fit "
                "it with a cost_matrix in which a miss is dear."
            )
        trace = survey.walk()
        self._check_results(survey, (trace.lacking >= 0)[weight > 0])
        self._cutoff_ = replace(misses, priority=self._difficulty(survey.task, trace)).cutoff(
            allowance
        )
        self.miss_cost_ = survey.task.unit * float(np.exp(min(self._cutoff_.priority, 700)))
        return self

    def _check_params(self) -> None:
        super()._check_params()
        check_number(self.min_recall, "min_recall", above=0, at_most=1)
        if self.min_recall == 1 and self.confidence is not None:
            raise ValueError(
                "No number of rows can promise a recall of 1. Lower min_recall, or leave "
                "confidence at None to find every case among the calibration rows."
            )
        if isinstance(model := last_step(self.estimator), Buyer) and not is_classifier(model):
            raise TypeError(
                f"A recall needs classes, but estimator ends in a {type(model).__name__}, which is "
                "no classifier."
            )

    def _train(self, rows: CallerRows, rng: np.random.RandomState) -> tuple[Survey, Any]:
        """Set ``estimator_``. Return what it would say of unseen rows, and any pilot model."""
        splits, template = rows.split(self.cv, rng), self._template(rng)
        pilot = None
        if splits and isinstance(last_step(template), Sequential):
            pilot = self._raise_stakes(template, rows.take(splits[0][0]))
        unseen = self._hold_out(rows, splits, template)
        first = Survey.of(self.estimator_, unseen)
        if self.confidence is not None:
            return first, pilot
        parts = [(splits[0][1], first)]
        parts += [
            (test, Survey.of(rows.take(train).fit(template), rows.take(test)))
            for train, test in splits[1:]
        ]
        # Only a model with the same stages can speak for another, and a search for sequences may
        # find other stages on other rows. If none can speak for all rows' model, the first stays.
        whole = Survey.of(on_all_rows := rows.fit(template), rows)
        if any(whole.is_like(part) for _, part in parts):
            self.estimator_ = on_all_rows
        else:
            whole = Survey.of(self.estimator_, rows)
        whole.hear([(test, part) for test, part in parts if whole.is_like(part)])
        return whole, pilot

    def _raise_stakes(self, template: Any, seen: CallerRows) -> Any:
        """Give a sequence the dearer miss before it is fitted. Return the pilot, if it did.

        It trains stages only for the groups that pay, and more do once a miss is dear. A pilot fit
        tells how dear, without a look at the rows that may test a promise.
        """
        pilot = Survey.of(seen.fit(template), seen)
        label, costs = self._read_label(pilot.model.classes_), pilot.model.cost_matrix_
        extra = Aim(label, 1 - self.min_recall, pilot.weight, by_labels=False).extra(pilot)
        if not extra:
            return None
        errors = 1 - np.eye(len(pilot.model.classes_))
        dearer = pilot.task.unit * extra * errors * (np.arange(len(errors)) == label)[:, None]
        model = last_step(template)
        if callable(model.cost_matrix):
            model.set_params(cost_matrix=partial(_plus, model.cost_matrix, dearer))
        else:
            model.set_params(cost_matrix=dearer + (errors if costs is None else costs))
        return pilot.model

    def _read_label(self, labels: np.ndarray) -> int:
        classes = labels.tolist()
        if self.pos_label is None and len(classes) > 2:
            raise ValueError(
                "Only binary classification is supported without pos_label. Set it to the class "
                f"to find, one of {listing(classes)}."
            )
        if self.pos_label is None:
            return len(classes) - 1
        if np.ndim(self.pos_label) or self.pos_label not in classes:
            raise ValueError(
                f"pos_label={self.pos_label!r} is not one of the classes {listing(classes)}."
            )
        return classes.index(self.pos_label)

    def _advice(self) -> str:
        if self._is_frozen:
            return "Pass more rows of that class."
        return "Pass more rows of that class, or a cv that holds out more of them."

    def _too_few(self, n_rows: int, needed: int) -> str:
        promise = (
            "on average" if self.confidence is None else f"with confidence {self.confidence:g}"
        )
        return (
            f"A recall of {self.min_recall:g} {promise} takes at least {needed} calibration rows "
            f"of the class {listing([self.pos_label_])}, and more if their weights differ, but "
            f"there are {n_rows} to go by. {self._advice()}"
        )

    def _on_average(self, misses: Claims) -> float:
        allowance = misses.on_average(1 - self.min_recall, self.max_weight)
        if allowance < 0 and self.min_recall < 1:
            problem = self._too_few(
                int((misses.weight > 0).sum()), rows_needed(1 - self.min_recall, None)
            )
            warn_caller(
                f"{problem} All of them are found, but the recall on new rows may be lower."
            )
        return max(allowance, 0)

    def _set_aside(
        self, misses: Claims, survey: Survey, rng: np.random.RandomState
    ) -> tuple[Claims, Floats]:
        """Return the claims that test the promise, and the weights that guide the purchases.

        No row does both. The other classes test nothing, so all their rows can guide.
        """
        candidates = rng.permutation(np.flatnonzero(misses.weight))
        needed = rows_needed(1 - self.min_recall, self.confidence)
        if len(candidates) < needed:
            raise ValueError(self._too_few(len(candidates), needed))
        guides = candidates[: min(len(candidates) // _ONE_IN, len(candidates) - needed)]
        positive = survey.y == self._label_
        testing, guiding = misses.weight.copy(), survey.weight * ~positive
        testing[guides] = 0
        guiding[guides] = survey.weight @ positive / max(len(guides), 1)
        return replace(misses, weight=testing), guiding

    def _check_results(self, survey: Survey, lacking: Bools) -> None:
        absent = [self.groups_[group] for group in survey.used if not survey.has[:, group].any()]
        problem = (
            f"{lacking.sum()} of the {len(lacking)} calibration rows of the class to find lack "
            "costly cells that the policy would buy."
        )
        if absent or lacking.mean() > _MOST_LACKING:
            problem = f"All calibration rows lack {listing(absent)}." if absent else problem
            raise ValueError(
                f"{problem} Whether a case is found depends on them, so calibrate on rows for "
                "which everything was bought."
            )
        if lacking.any() and self._settings.on_missing == "raise":
            warn_caller(f"{problem} They are answered from what they have.")

    def _task(self, cheap: Table) -> Task:
        return Classifying._task(self, cheap)  # type: ignore[arg-type]

    def _difficulty(self, task: Task, trace: Trace) -> Floats:
        return as_priority(log_extra_to_find(task, self._label_, trace.output))

    def _visit(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        theirs = task
        if self.cost_matrix_ is not self._inner_.cost_matrix_:  # type: ignore[attr-defined]
            theirs = self._inner_._task(inputs.blocks[0])
        output, advantage = self._inner_._visit(
            node, inputs, theirs, prices * (task.unit / theirs.unit)
        )
        if self._rerouting_ is None or node not in self._rerouting_.routers:
            return output, advantage
        view = View(output, self._rerouting_.columns(self._graph.nodes[node], inputs))
        advantage = self._rerouting_.advantage(node, view, task, prices)
        return output, np.where(self._unknown(node, inputs), -np.inf, advantage)

    def _decide(self, cheap: Table, trace: Trace) -> np.ndarray:
        task = self._task(cheap)
        left_alone = self._cutoff_.passes(self._difficulty(task, trace), cheap)
        return np.where(left_alone, task.decide(trace.output), self._label_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_class = self.pos_label is not None
        return tags
