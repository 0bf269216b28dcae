"""Two separately trained classifiers, and a rule on the first one's confidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.checks import check_choice
from .._data.folds import make_folds
from .._data.row_hash import row_uniforms
from .._data.training_data import TrainingData
from .._policy.step import Saving
from .._stages.kernel import Kernel
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.base import Task, TaskReader
from .._tasks.cost_matrix import classification
from .._training.fit import Trained
from .._typing import Cost, Floats, Seed
from ._baseline import (
    SOFTNESS,
    Baseline,
    as_saving,
    check_stage,
    check_tested,
    confidence,
    default_alpha,
    errors_made,
    two_stages,
)
from ._stages import StageRecipe


class ConfidenceCascade(Baseline):
    """Defer the rows on which the first stage is least confident.

    The stages are trained separately. Confidence is the first stage's largest probability
    or, with a cost matrix, 1 minus its least expected cost as a share of the worst error.
    These are the baselines CT, CT-c and soft deferral of Regol et al.

    Parameters
    ----------
    c : float or callable, default=0.05
        Cost of deferring, in units of one error or of `cost_matrix`; or a function of the
        cheap columns that returns one cost a row.
    rule : {"tuned", "cost", "soft"}, default="tuned"
        - ``"tuned"`` (CT): defer below the confidence that gives the least out-of-fold risk.
        - ``"cost"`` (CT-c): defer below the second stage's out-of-fold accuracy minus `c`.
        - ``"soft"``: defer with probability 1 minus the confidence, whatever `c` is. The coin
          is a hash of the row's cheap columns, so equal rows get equal decisions.
    price : float or callable, default=None
        What :meth:`score` charges for a deferral; by default `c`.
    costly_features : names, positions, mask, slice or callable, default=None
        The columns of a single table that are Z.
    first_stage : classifier, default=None
        Receives the raw cheap columns. By default, logistic regression on imputed, scaled
        and encoded columns. A ``FrozenEstimator`` is used as it is.
    second_stage : classifier, default=None
        The same for the cheap and the costly columns together.
    cost_matrix : array-like, frame, "balanced" or callable, default=None
        Error costs as ``[true, predicted]``, in the order of ``classes_``. A function of the cheap
        columns, which gives each row its own, needs ``rule="tuned"``.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of Z's cells are missing in a row: that Z was not bought, or that
        it came back empty, which the second stage then learns from.
    on_missing : {"raise", "stop", "first_stage"}, default="raise"
        What to do with a deferred row that has no costly features.
    cv : int, splitter or iterable of index pairs, default=5
        Splits for the out-of-fold predictions. The soft rule needs none.
    n_jobs : int, default=None
        Number of folds fitted in parallel.
    random_state : int, RandomState instance or None, default=None
        Seeds the splits, the soft rule's coins, and stages that have no seed of their own.

    Attributes
    ----------
    threshold_ : float or None
        The confidence below which a row is deferred; infinite if all rows are, or none. If
        `c` varies by row, this is for the mean cost, and falls by what a row costs more.
        None with the soft rule.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    stages_ : list of length n_options + 1
        The fitted stages. Where you passed a classifier, its entry is that classifier.
    options_ : list of str
        The name of the costly option; empty without Z.
    costly_features_ : dict of str to ndarray, or None
        Positions of the costly columns, if fitted on one table.
    cost_matrix_ : ndarray of shape (n_classes, n_classes), callable or None
        The cost matrix in the order of ``classes_``, or the function that gives each row's.
    n_features_in_ : int
        Number of columns of X in fit.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had any.

    See Also
    --------
    sklearn_twostage.TwoStageClassifier : Defers where Z is expected to change the answer.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage.baselines import ConfidenceCascade
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ConfidenceCascade(c=0.05, costly_features=[2, 3], random_state=0).fit(X, y)
    >>> print(f"deferred {model.defer(X).mean():.1f}, score {model.score(X, y):.1f}")
    deferred 0.7, score 0.9
    """

    def __init__(
        self,
        c: Cost = 0.05,
        *,
        rule: str = "tuned",
        price: Cost | None = None,
        costly_features: Any = None,
        first_stage: Any = None,
        second_stage: Any = None,
        cost_matrix: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.c = c
        self.rule = rule
        self.price = price
        self.costly_features = costly_features
        self.first_stage = first_stage
        self.second_stage = second_stage
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _check_params(self) -> None:
        check_choice(self.rule, "rule", ("tuned", "cost", "soft"))
        check_stage(self.first_stage, "first_stage")
        check_stage(self.second_stage, "second_stage")

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return classification(self.cost_matrix, f'rule="{self.rule}"' * (self.rule != "tuned"))

    def _learn(self, data: TrainingData, seed: int) -> Trained:
        recipe = StageRecipe(Kernel("linear"), default_alpha(data), seed, self.n_jobs)
        has_z, soft = data.trained.any(), self.rule == "soft"
        folds = make_folds(self.cv, data, seed) if has_z and not soft else []
        first_folds = folds if self.rule == "tuned" else []
        first, before, first_tested = recipe.cross_fit(self.first_stage, data, 0, first_folds)
        second, threshold, mean_cost = None, None if soft else -np.inf, 0.0
        if has_z:
            second, after, tested = recipe.cross_fit(self.second_stage, data, 1, folds)
        if has_z and not soft:
            if self.rule == "tuned":
                tested &= first_tested  # A frozen second stage scores untested rows too.
            check_tested(tested)
            weight = data.log.inverse_propensity_weights([0]) if data.log else data.weight
            weight, costs = weight[tested], data.costs[tested, 0]
            deferring = errors_made(after, data)[tested] + costs
            mean_cost = float(np.average(costs, weights=weight))
            if self.rule == "cost":
                threshold = 1 - float(np.average(deferring, weights=weight))
            else:
                sure = confidence(data.task, before)[tested]
                saving = weight * (errors_made(before, data)[tested] - deferring)
                threshold = _best_threshold(sure + costs - mean_cost, saving)
        router = ConfidenceRouter(threshold, mean_cost, seed)
        return two_stages(data, first, second, router, threshold_=threshold)


@stored("confidence_router")
@dataclass(frozen=True)
class ConfidenceRouter:
    """Defers below a confidence or, without a threshold, by a coin that is a hash of the row."""

    threshold: float | None
    mean_cost: float
    seed: int
    softness: float = SOFTNESS

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        sure = confidence(task, view.output)[:, None]
        if self.threshold is None:
            return as_saving(
                row_uniforms(view.inputs.blocks[0], self.seed)[:, None] - sure, self.softness
            )
        return as_saving(
            self.threshold - sure - (task.in_units(price) - self.mean_cost), self.softness
        )


def _best_threshold(sure: Floats, saving: Floats) -> float:
    """Return the lowest cut that maximises the total saving of the rows below it."""
    # Rounding keeps a cut from falling between rows that differ by floating-point noise.
    values, level = np.unique(sure.round(9), return_inverse=True)
    totals = np.r_[0, np.bincount(level, saving).cumsum()]
    cuts = np.r_[-np.inf, (values[:-1] + values[1:]) / 2, np.inf]
    return float(cuts[np.argmax(totals >= totals.max() - 1e-12 * np.abs(saving).sum())])
