"""The regressors that buy: once a row, or step by step."""

from typing import Any

from sklearn.base import RegressorMixin, is_regressor

from .._data.training_data import TrainingData
from .._state import VersionedEstimator
from .._tasks.base import TaskReader
from .._tasks.numbers import regression
from .._training.borrowing import BorrowingLearner
from .._training.fit import Trainer
from .._training.stage_learner import StageLearner
from .._training.trainers import OptionTrainer, SequenceTrainer
from .._typing import Cost, Floats, Seed, Table
from .learner import Learner, progress_printer, repriced
from .one_purchase import OnePurchase, expected_gain


def _check_stage(stage: Any, name: str) -> None:
    is_estimator = hasattr(stage, "__sklearn_tags__") and not isinstance(stage, type)
    if stage is not None and not (is_estimator and is_regressor(stage)):
        raise TypeError(f"{name} must be a scikit-learn regressor or None, got {stage!r}.")


class TwoStageRegressor(OnePurchase, Learner, RegressorMixin, VersionedEstimator):
    """Predict a number from cheap features, and buy costly ones only where they pay.

    A first stage sees the cheap columns X, and a second stage also sees the costly columns Z. A
    router, which sees only X, predicts how much loss the second stage would remove, and defers a
    row when that exceeds the cost ``c``. Raw frames need no preprocessing. Read more in
    :doc:`/guide/regression`.

    Parameters
    ----------
    c : float, callable, dict or "auto", default="auto"
        Cost of deferring a row, in units of the loss: those of y for the absolute error, and their
        square for the squared error. A function takes the cheap columns and returns a cost for each
        row. With several options, a dict of these by name. "auto" is 5% of what the best constant
        loses in :meth:`fit`, without far outliers, so it decides alike in any unit of y.
    price : float, callable, dict or None, default=None
        What :meth:`score` charges for a deferral; None means `c`. Set it when searching over `c`.
    costly_features : list, slice, mask, callable, dict or None, default=None
        The columns of a single table that are Z, as in :class:`TwoStageClassifier`. A dict of these
        names several options. With None, pass Z to :meth:`fit`.
    loss : {"squared_error", "absolute_error"}, default="squared_error"
        What an error costs. The default stages predict the mean under the first, and the median
        under the second.
    first_stage : regressor, default=None
        Fitted on the raw cheap columns, and cross-fitted for the router unless it is a
        ``FrozenEstimator``. Its predictions are used as they are. None is a blend of boosted trees,
        kernel ridge regression, an additive model and extra trees; on wide sparse data or fewer
        than 50 rows it is a ridge regression.
    second_stage : regressor, default=None
        The same for the cheap and costly columns together. Each option gets a clone.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of Z's cells are missing in a row: that Z was not bought, or that
        it came back empty, which the second stage then learns from.
    on_missing : {"raise", "stop", "first_stage"}, default="raise"
        What to do with a deferred row whose costly cells are all missing: raise
        :class:`MissingCostlyFeaturesError`, or answer from X. "first_stage" means "stop".
    cv : int, splitter or iterable of index pairs, default=3
        The folds for cross-fitting. An integer makes shuffled folds with a like spread of y, or
        folds by `groups`.
    n_jobs : int, default=None
        Number of jobs that fit stages in parallel, through joblib. It does not change the model.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds, the learners, the router, and stages left unseeded.
    verbose : int, default=0
        If positive, print progress.

    Attributes
    ----------
    options_ : list of str
        Names of the costly options; ``["costly"]`` for a single unnamed one.
    stages_ : list of length n_options + 1
        The fitted stages, the first stage first. They are clones of yours if you passed any, and an
        option that no row bought has None.
    costly_features_ : dict or None
        Positions of each option's columns in the table, or None if Z came separately.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    MultiStageRegressor : Buys several groups of columns, one after another.

    Examples
    --------
    Here Z matters only where the first cheap column is positive, and is bought only there.

    >>> import numpy as np
    >>> from sklearn_twostage import TwoStageRegressor
    >>> X, Z = np.split(np.random.default_rng(0).normal(size=(1000, 3)), [2], axis=1)
    >>> y = X[:, 1] + (X[:, 0] > 0) * Z[:, 0]
    >>> model = TwoStageRegressor(c=0.3, random_state=0).fit(X, Z, y)
    >>> bought, matters = model.defer(X), X[:, 0] > 0
    >>> print(f"{bought[matters].mean():.1f} there, {bought[~matters].mean():.1f} elsewhere")
    1.0 there, 0.0 elsewhere
    """

    def __init__(
        self,
        c: Cost | str = "auto",
        *,
        price: Cost | None = None,
        costly_features: Any = None,
        loss: str = "squared_error",
        first_stage: Any = None,
        second_stage: Any = None,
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
        self.loss = loss
        self.first_stage = first_stage
        self.second_stage = second_stage
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _check_params(self) -> None:
        _check_stage(self.first_stage, "first_stage")
        _check_stage(self.second_stage, "second_stage")

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return regression(self.loss)

    def _trainer(self, data: TrainingData) -> Trainer:
        settings = self.cv, self.random_state, self.n_jobs, progress_printer(self)
        stages = self.first_stage, self.second_stage
        return OptionTrainer(StageLearner.of(data, stages, *settings))

    def expected_gain(self, X: Table) -> Floats:
        """Predict how much loss buying Z would remove.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            The cheap columns, or the whole table. Costly columns are not read.

        Returns
        -------
        gain : ndarray of shape (n_samples,), or (n_samples, n_options) with several options
            In the units of `c`. A row is deferred when its gain exceeds its cost.
        """
        return expected_gain(self.policy_, X)

    def with_cost(self, c: Cost) -> "TwoStageRegressor":
        """Return a fitted copy with a new cost, which decides as a new fit at that cost would.

        Parameters
        ----------
        c : float, callable or dict
            The new cost, in the same forms as the parameter `c`.

        Returns
        -------
        model : TwoStageRegressor
            It shares the stages with this model, which is left unchanged.
        """
        return repriced(self, c)


class MultiStageRegressor(Learner, RegressorMixin, VersionedEstimator):
    """Predict a number, buying groups of costly columns one at a time for as long as they pay.

    This is :class:`MultiStageClassifier` for a numeric y. ``fit`` searches for the few sets of
    groups that are worth having, and trains a *stage*, which is a regressor, for each set. After
    every result a *router* predicts how much loss each possible next purchase would remove, and the
    row takes the one that exceeds its price by most, or stops. Read more in
    :doc:`/guide/regression`.

    Parameters
    ----------
    c : float, callable, dict or "auto", default="auto"
        The price of each group by name, or one price for all, in units of the loss: those of y for
        the absolute error, and their square for the squared error. A function takes the cheap
        columns and returns a price for each row. "auto" is 5% of what the best constant loses in
        :meth:`fit`, without far outliers, so it decides alike in any unit of y.
    price : float, callable, dict or None, default=None
        What :meth:`score` charges for the groups; None means `c`. Set it when searching over `c`.
    costly_features : dict, list, slice, mask, callable or None, default=None
        A dict from each group's name to its columns. Any other selection makes each of its
        columns a group, named after the column. There may be up to 500 groups, and no cheap
        column at all. With None, pass :meth:`fit` a dict Z with a table for each group.
    shared_costs : dict, default=None
        From a tuple of groups to a fee that is charged once to a row that buys any of them. A fee
        is a number or a function of the cheap columns.
    requires : dict, default=None
        From a group to the groups that must be bought before it.
    max_spend : float, default=None
        The most that any row may spend at `price`, fees included.
    loss : {"squared_error", "absolute_error"}, default="squared_error"
        What an error costs. The default stages predict the mean under the first, and the median
        under the second.
    stage : regressor, default=None
        Cloned and cross-fitted for each set of groups, on the raw cheap columns and those of the
        set. None is the blend that :class:`TwoStageRegressor` uses by default. The search for
        the sets always uses a quick learner of its own.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of a group's cells are missing in a row: that the group was not
        bought, or that it came back empty, which the stages then learn from.
    on_missing : {"raise", "stop"}, default="raise"
        What :meth:`predict` does for a row that needs a group which it lacks: raise
        :class:`MissingCostlyFeaturesError`, or answer from the groups bought up to there.
    cv : int, splitter or iterable of index pairs, default=3
        The folds for cross-fitting. An integer makes shuffled folds with a like spread of y, or
        folds by `groups`.
    n_jobs : int, default=None
        Number of jobs that fit stages in parallel, through joblib. It does not change the model.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds, the search, the routers, and a `stage` left unseeded.
    verbose : int, default=0
        If positive, print progress.

    Attributes
    ----------
    groups_ : list
        The names of the groups, in the order of the columns of :meth:`purchases`.
    stages_ : dict
        From each tuple of groups that a row may have bought to its fitted stage, which is a clone
        of `stage` if you passed one. The empty tuple is the first stage.
    costly_features_ : dict or None
        Positions of each group's columns in the table, or None if Z came separately.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    TwoStageRegressor : Makes at most one purchase a row.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_twostage import MultiStageRegressor
    >>> table, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> table = table[["age", "bmi", "bp", "s5", "s6"]]
    >>> model = MultiStageRegressor(100, costly_features=["s5", "s6"], random_state=0).fit(table, y)
    >>> model.purchases(table).mean(axis=0).round()  # s5 is worth its price, and s6 is not
    array([1., 0.])
    """

    def __init__(
        self,
        c: Cost | str = "auto",
        *,
        price: Cost | None = None,
        costly_features: Any = None,
        shared_costs: Any = None,
        requires: Any = None,
        max_spend: float | None = None,
        loss: str = "squared_error",
        stage: Any = None,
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
        self.loss = loss
        self.stage = stage
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _check_params(self) -> None:
        _check_stage(self.stage, "stage")

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return regression(self.loss)

    def _trainer(self, data: TrainingData) -> Trainer:
        settings = self.cv, self.random_state, self.n_jobs, progress_printer(self)
        return SequenceTrainer(BorrowingLearner.of(data, (self.stage, self.stage), *settings))
