"""The classifier that buys step by step."""

from typing import Any

from sklearn.base import ClassifierMixin, is_classifier

from .._data.training_data import TrainingData
from .._state import VersionedEstimator
from .._tasks.base import TaskReader
from .._tasks.cost_matrix import classification
from .._training.fit import Trainer
from .._training.trainers import SequenceTrainer
from .._training.voting import VotingLearner
from .._typing import Cost, Seed
from .buyer import Probabilities
from .learner import Learner, progress_printer


class MultiStageClassifier(Probabilities, Learner, ClassifierMixin, VersionedEstimator):
    """Buy groups of costly columns one at a time, and stop when the next one would not pay.

    Each group, such as a lab test, has its own price. ``fit`` searches for the few sets of groups
    that are worth having, and trains a *stage*, which is a classifier, for each set. After every
    result a *router* predicts what each possible next purchase would save, counting the purchases
    that it would lead to. The row takes the purchase whose saving exceeds its price by most, or
    stops. Raw frames need no preprocessing. Read more in :doc:`/guide/sequences`.

    Parameters
    ----------
    c : float, callable or dict, default=0.05
        The price of each group by name, or one price for all, in units of one error or of
        `cost_matrix`. A function takes the cheap columns and returns a price for each row.
    price : float, callable, dict or None, default=None
        What :meth:`score` charges for the groups; None means `c`. Set it when searching over `c`.
    costly_features : dict, list, slice, mask, callable or None, default=None
        A dict from each group's name to its columns. Any other selection makes each of its
        columns a group, named after the column. There may be up to 500 groups, and no cheap
        column at all. With None, pass :meth:`fit` a dict Z with a table for each group.
    shared_costs : dict, default=None
        From a tuple of groups to a fee that is charged once to a row that buys any of them, such
        as the cost of drawing blood. A fee is a number or a function of the cheap columns.
    requires : dict, default=None
        From a group to the groups that must be bought before it.
    max_spend : float, default=None
        The most that any row may spend at `price`, fees included.
    stage : classifier, default=None
        Cloned and cross-fitted for each set of groups, on the raw cheap columns and those of the
        set. None is the blend that :class:`TwoStageClassifier` uses by default, or a logistic
        regression on wide sparse data or fewer than 50 rows. The search for the sets always uses
        a quick learner of its own.
    cost_matrix : array-like, frame, "balanced" or callable, default=None
        Cost of each ``[true, predicted]`` pair, as in :class:`TwoStageClassifier`. None charges 1
        for every error.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of a group's cells are missing in a row: that the group was not
        bought, or that it came back empty, which the stages then learn from.
    on_missing : {"raise", "stop"}, default="raise"
        What :meth:`predict` does for a row that needs a group which it lacks: raise
        :class:`MissingCostlyFeaturesError`, or answer from the groups bought up to there.
    cv : int, splitter or iterable of index pairs, default=3
        The folds for cross-fitting. An integer makes shuffled folds, stratified or by `groups`.
    n_jobs : int, default=None
        Number of jobs that fit stages in parallel, through joblib. It does not change the model.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds, the search, the routers, and a `stage` left unseeded.
    verbose : int, default=0
        If positive, print progress.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    groups_ : list
        The names of the groups, in the order of the columns of :meth:`purchases`.
    stages_ : dict
        From each tuple of groups that a row may have bought to its fitted stage, which is a clone
        of `stage` if you passed one. The empty tuple is the first stage.
    costly_features_ : dict or None
        Positions of each group's columns in the table, or None if Z came separately.
    cost_matrix_ : ndarray of shape (n_classes, n_classes), callable or None
        The cost matrix in the order of `classes_`, or the function that gives each row's.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    TwoStageClassifier : Makes at most one purchase a row.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_twostage import MultiStageClassifier
    >>> table, y = load_wine(return_X_y=True, as_frame=True)
    >>> table = table[["alcohol", "flavanoids", "color_intensity", "ash"]]
    >>> prices = {"flavanoids": 0.03, "color_intensity": 0.02, "ash": 0.3}
    >>> model = MultiStageClassifier(prices, costly_features=list(prices), random_state=0)
    >>> model = model.fit(table, y)
    >>> done = model.acquire(table[["alcohol"]], lambda group, rows: table[group].iloc[rows])
    >>> model.groups_
    ['flavanoids', 'color_intensity', 'ash']
    >>> done.bought.mean(axis=0).round(1)  # the share of rows that bought each  # doctest: +VARIES
    array([0.9, 0.4, 0. ])
    """

    def __init__(
        self,
        c: Cost = 0.05,
        *,
        price: Cost | None = None,
        costly_features: Any = None,
        shared_costs: Any = None,
        requires: Any = None,
        max_spend: float | None = None,
        stage: Any = None,
        cost_matrix: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        cv: Any = 3,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.c = c
        self.price = price
        self.costly_features = costly_features
        self.shared_costs = shared_costs
        self.requires = requires
        self.max_spend = max_spend
        self.stage = stage
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return classification(self.cost_matrix)

    def _trainer(self, data: TrainingData) -> Trainer:
        settings = self.cv, self.random_state, self.n_jobs, progress_printer(self)
        return SequenceTrainer(VotingLearner.of(data, (self.stage, self.stage), *settings))

    def _check_params(self) -> None:
        is_estimator = hasattr(self.stage, "__sklearn_tags__") and not isinstance(self.stage, type)
        if self.stage is not None and not (is_estimator and is_classifier(self.stage)):
            raise TypeError(f"stage must be a scikit-learn classifier or None, got {self.stage!r}.")
