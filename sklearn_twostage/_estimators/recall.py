"""Find a given share of one class, as cheaply as possible."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._data.checks import check_number
from .._data.fit_arguments import FitArguments
from .._data.header import listing
from .._data.pipelines import last_step
from .._data.warn import warn_caller
from .._policy.policy import Rule
from .._rules.budget import Budget
from .._rules.calibration_rows import inverse_propensities, units_of
from .._rules.loss import PriceFactor
from .._rules.recall import AddedCosts, MinRecall, difficulty
from .._rules.rerouting import Aim, reroute
from .._rules.threshold import Claims, Cutoff, rows_needed
from .._state import draw_seed
from .._tasks.base import Task
from .._tasks.miss_penalty import Label
from .._training.evaluation import Evaluation
from .._typing import Bools, Floats, Seed
from .buyer import Buyer
from .wrapper import Wrapper, evaluate

#: Under a promise, one positive row in so many helps to choose the purchases, and tests nothing.
_ONE_IN = 4
#: The share of the positive rows that may lack a result which the policy would buy.
_MOST_LACKING = 0.1


class GuaranteedRecall(Wrapper):
    """Find a given share of one class, at the least cost in other errors and in purchases.

    A miss of that class is made dearer until the recall is reached. That moves the boundary between
    the classes, and the purchases move with it: new routers learn where the wrapped model's stages
    are worth their price at the new stakes. The stages are not changed, and neither are their
    probabilities. A model that finds enough already is left as it is. Read more in
    :doc:`/guide/guarantees`.

    Parameters
    ----------
    estimator : estimator
        Any classifier of this package that buys, or a pipeline or search that ends in one. It is
        cloned and fitted, unless it is a ``FrozenEstimator``. Around a :class:`BudgetedDeferral`
        only the predictions move, so that the budget still holds.
    min_recall : float
        The share of the class to find, above 0 and at most 1.
    pos_label : label or list of labels, default=None
        The class to find. None is the second of two classes in sorted order, such as 1 or True.
        With a list, a row of any of them is a case, and is found if its answer is any of them.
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
    pos_label_ : label or ndarray
        The class that is found, or the classes.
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

    def _calibrate(self, rows: FitArguments, rng: np.random.RandomState) -> Rule:
        pilot = None
        if self._is_frozen:
            evaluation = evaluate(self.estimator_, rows)
        else:
            splits, template = rows.split(self.cv, rng), self._template(rng)
            if splits and self._searches(template):
                pilot = self._raise_stakes(template, rows.take(splits[0][0]))
            self._hold_out(rows, splits, template)
            evaluation, rows, *_ = self._on_unseen_rows(rows, splits, template)
        inner = evaluation.policy
        if pilot is not None:  # the stages were fitted at the raised stakes, not the real ones
            for node in range(len(inner.graph.nodes)):
                if evaluation.known(node).any():
                    evaluation.step(node)
            evaluation.batch.task = pilot.on(evaluation.purchased.cheap)
        if inner.has_rule(PriceFactor):
            raise ValueError(
                "estimator keeps a loss, which a recall would undo. Keep one of the two, and make "
                "misses dear in cost_matrix."
            )
        if inner.has_rule(MinRecall):
            raise ValueError(
                "estimator keeps a recall already, which a second guarantee would undo. Keep one, "
                "and make misses of other classes dear in cost_matrix."
            )
        label = self._read_label(inner.task.classes)
        self.pos_label_ = inner.task.classes[label]
        if not (cases := (evaluation.weight > 0) & (np.isin(evaluation.truth, label))).any():
            raise ValueError(f"No calibration row has the class {self._cases()}. {self._advice()}")
        self._heaviest(evaluation.weight * cases)  # max_weight is about the weights as given
        tried_all, has_all = (
            mask[cases][:, evaluation.used_groups].all(axis=1)
            for mask in (evaluation.tried, evaluation.has)
        )
        if 1 - tried_all.mean() > _MOST_LACKING and has_all.any():
            # No case ends up heavier than it was, so a bound on their weights still holds.
            factor = inverse_propensities(
                evaluation.batch,
                evaluation.truth,
                evaluation.weight,
                rows.metadata.get("propensity"),
                evaluation.tried,
                evaluation.used_groups,
            )
            evaluation.weight = evaluation.weight * (factor / factor[cases].max())
        weight = evaluation.weight * cases
        heaviest = self._heaviest(weight)
        misses = Claims.one_each(np.zeros(len(weight)), evaluation.purchased.cheap, weight)
        misses = replace(misses, units=units_of(evaluation, rows.metadata.get("groups")))
        if self.confidence is None:
            guiding, allowance = evaluation.weight, self._on_average(misses)
        else:
            misses, guiding = self._set_aside(misses.thinned(heaviest, rng), evaluation, label, rng)
            allowance = misses.with_confidence(1 - self.min_recall, self.confidence)
            if rows.metadata.get("sample_weight") is not None:
                self._warn_about_unseen_weights(weight[weight > 0], heaviest, 1 - self.min_recall)

        # The purchases are fixed first, so the last threshold is an order statistic. A miss is
        # then a claim on the allowance, and the rows that are dearest to find get theirs.
        missed = (allowance + misses.typical_weight / 2) / float(misses.weight.sum())
        aim = Aim(label, missed, guiding, by_labels=self.confidence is None)
        moves = not inner.has_rule(Budget) and (pilot is not None or aim.extra(evaluation) > 0)
        routers = reroute(evaluation, aim, draw_seed(rng)) if moves else {}
        if moves and self._is_frozen and inner.groups and len(inner.graph.nodes) == 1:
            warn_caller(
                "The frozen model has no stage for any costly group, since none paid at its own "
                "costs, so only its predictions can move. Pass it without FrozenEstimator, or fit "
                "it with a cost_matrix in which a miss is dear."
            )
        buying = MinRecall(label, Cutoff(-np.inf), routers, pilot)  # its answers are set below
        trace = evaluation.served(evaluation.walk(), buying)
        self._check_results(evaluation, (trace.lacking >= 0)[weight > 0])
        priority = difficulty(evaluation.task, label, trace.output)
        cutoff = replace(misses, priority=priority).cutoff(allowance)
        self.miss_cost_ = evaluation.task.unit * float(np.exp(min(cutoff.priority, 700)))
        return replace(buying, cutoff=cutoff)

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

    def _raise_stakes(self, template: Any, seen: FitArguments) -> Task | None:
        """Give a sequence the dearer miss before it is fitted. Return the real task, if it did.

        It trains stages only for the groups that pay, and more do once a miss is dear. A pilot fit
        tells how dear, without a look at the rows that may test a promise.
        """
        pilot = evaluate(seen.fit(template), seen)
        task: Any = pilot.policy.task
        label, costs = self._read_label(task.classes), task.cost_matrix
        extra = Aim(label, 1 - self.min_recall, pilot.weight, by_labels=False).extra(pilot)
        if not extra:
            return None
        errors = 1 - np.eye(len(task.classes))
        is_case = np.isin(np.arange(len(errors)), label)
        dearer = pilot.task.unit * extra * np.outer(is_case, ~is_case)
        model = last_step(template)
        if callable(model.cost_matrix):
            model.set_params(cost_matrix=AddedCosts(model.cost_matrix, dearer))
        else:
            model.set_params(cost_matrix=dearer + (errors if costs is None else costs))
        return task

    def _read_label(self, labels: np.ndarray) -> Label:
        classes = labels.tolist()
        if self.pos_label is None and len(classes) > 2:
            raise ValueError(
                "Only binary classification is supported without pos_label. Set it to the class "
                f"to find, one of {listing(classes)}."
            )
        if self.pos_label is None:
            return len(classes) - 1
        several = isinstance(self.pos_label, list | tuple | set | np.ndarray)
        wanted = list(self.pos_label) if several else [self.pos_label]
        if not wanted or any(np.ndim(label) or label not in classes for label in wanted):
            raise ValueError(
                f"pos_label={self.pos_label!r} is not one of the classes {listing(classes)}."
            )
        found = sorted({classes.index(label) for label in wanted})
        if len(found) == len(classes):
            raise ValueError("pos_label names every class, so every answer would find a case.")
        return found if several else found[0]

    def _cases(self) -> str:
        return listing(np.ravel(self.pos_label_).tolist())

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
            f"of the class {self._cases()}, and more if their weights differ, but there are "
            f"{n_rows} to go by. {self._advice()}"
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
        self, misses: Claims, evaluation: Evaluation, label: Label, rng: np.random.RandomState
    ) -> tuple[Claims, Floats]:
        """Return the claims that test the promise, and the weights that guide the purchases.

        No row does both. The other classes test nothing, so all their rows can guide.
        """
        candidates = rng.permutation(np.flatnonzero(misses.weight))
        needed = rows_needed(1 - self.min_recall, self.confidence)
        if len(candidates) < needed:
            raise ValueError(self._too_few(len(candidates), needed))
        guides = candidates[: min(len(candidates) // _ONE_IN, len(candidates) - needed)]
        positive = np.isin(evaluation.truth, label)
        testing, guiding = misses.weight.copy(), evaluation.weight * ~positive
        testing[guides] = 0
        guiding[guides] = evaluation.weight @ positive / max(len(guides), 1)
        return replace(misses, weight=testing), guiding

    def _check_results(self, evaluation: Evaluation, lacking: Bools) -> None:
        absent = [
            evaluation.policy.groups[group]
            for group in evaluation.used_groups
            if not evaluation.has[:, group].any()
        ]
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
        if lacking.any() and evaluation.policy.on_missing == "raise":
            warn_caller(f"{problem} They are answered from what they have.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_class = self.pos_label is not None
        return tags
