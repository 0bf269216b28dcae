"""The two-stage classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils.metaestimators import available_if

from .._data.checks import check_choice, check_number
from .._data.folds import make_folds
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._hinge.assembly import Recipe, assemble_problem, check_heads, warn_if_collapsed
from .._hinge.block import Solver
from .._hinge.closed_form import closed_form_trainer, hinge_scores, stage_kinds
from .._hinge.descent import SurrogateTrainer
from .._hinge.rounds import GainTrainer
from .._stages.kernel import Kernel
from .._state import VersionedEstimator, draw_seed
from .._tasks.base import Task, TaskReader
from .._tasks.cost_matrix import classification
from .._training.fit import Trainer
from .._training.stage_learner import StageLearner
from .._typing import Cost, Floats, Seed, Table
from ..solvers._limits import SOLVERS
from .buyer import Probabilities
from .learner import Learner, progress_printer, repriced
from .one_purchase import OnePurchase, every_stage, expected_gain


def has_gain_router(model: Any) -> bool:
    if getattr(model, "router_", model.router) == "surrogate":
        raise AttributeError('Only router="gain" predicts a gain and can be repriced.')
    return True


class TwoStageClassifier(Probabilities, OnePurchase, Learner, ClassifierMixin, VersionedEstimator):
    """Classify from cheap features, and buy costly ones only where they pay.

    A first stage sees the cheap columns X. A second stage also sees the costly columns Z.
    A router, which sees only X, defers a row to the second stage at the cost ``c``. Raw frames
    need no preprocessing.

    By default each stage is a blend of boosted trees, kernel ridge regression, an additive model
    and extra trees. The stages are fitted separately, and the router learns from their
    out-of-fold predictions how much error Z would remove.

    The method of Regol et al. is ``TwoStageClassifier(kernel="rbf", router="surrogate")``. There
    each stage ends in a *hinge head*, a linear classifier of its features under the multiclass
    hinge loss, and the heads are trained together with the router. The stages get such heads
    whenever `kernel`, `alpha` or `solver` is set, `router` is ``"surrogate"``, or some stage is
    neither a blend nor a classifier. `tol`, `max_iter` and `max_rounds` apply only then.

    Parameters
    ----------
    c : float, callable or dict, default=0.05
        Cost of deferring a row: the price of Z divided by the cost of an error, or in the
        units of `cost_matrix`. A callable takes the cheap columns and returns one cost for
        each row. With several options, a dict of these by option name.
    price : float, callable, dict or None, default=None
        What :meth:`score` charges for a deferral; None means `c`. Set it when searching
        over `c`.
    costly_features : list, slice, mask, callable, dict or None, default=None
        The columns of a single table that are Z: names, positions, a mask, a slice, or a
        callable such as ``make_column_selector``. A dict of these names several options.
        With None, pass Z to :meth:`fit`.
    kernel : str or callable, default="auto"
        ``"linear"``, a name that ``pairwise_kernels`` knows, or a function of two rows or of
        two matrices. ``"auto"`` is the best choice for tables and may improve between releases.
        It is the blend, except that it is ``"linear"`` on wide sparse data and ``"rbf"`` on fewer
        than 50 rows. The blend ignores the next four parameters, and warns if they are set.
    gamma : float, default=None
        Width of the kernel, on standardised columns. None is 1 over their total variance.
    degree : float, default=3
        Degree of the polynomial kernel.
    coef0 : float, default=1.0
        Constant of the polynomial and sigmoid kernels.
    n_components : int, default=300
        Rank of the kernel. The kernel is exact on up to this many distinct rows.
    alpha : float or "auto", default="auto"
        L2 penalty on the hinge heads, added to the mean loss. ``"auto"`` chooses one for each
        stage, out of fold for a kernel.
    solver : {"auto", "newton", "cvxpy", "subgradient"}, default="auto"
        See :func:`~sklearn_twostage.solvers.solve_hinge`. ``"auto"`` is ``"newton"`` up to
        2,000 features, or 400 sparse ones, and ``"subgradient"`` above.
    tol : float, default=1e-3
        Relative accuracy of the solver, and the progress below which surrogate rounds stop.
    max_iter : int, default=None
        Most iterations of one solver call. None is the solver's own default.
    max_rounds : int, default=10
        Most joint rounds, each of which refits the stages and then the router. With 0 the
        stages are trained separately.
    router : {"auto", "gain", "surrogate"}, default="auto"
        ``"gain"`` defers when the gain predicted from out-of-fold errors exceeds the cost.
        ``"surrogate"`` is a sigmoid trained on hinge_c, the loss of Regol et al. ``"auto"`` is
        ``"gain"``.
    first_stage : estimator, default=None
        A transformer or classifier for the raw cheap columns. A transformer is fitted once, on
        all rows, and `kernel` applies after it. A classifier is cross-fitted, unless it is a
        ``FrozenEstimator``, and its scores are calibrated on the held-out rows. None encodes,
        imputes and scales the columns.
    second_stage : estimator, default=None
        The same for the cheap and costly columns together. Each option gets a clone.
    cost_matrix : array-like, frame, "balanced" or callable, default=None
        Cost of each ``[true, predicted]`` pair, in the order of `classes_` or labelled with
        the classes. None charges 1 for every error. ``"balanced"`` charges in inverse proportion
        to the true class's share of the training rows. A function takes the cheap columns and
        returns a matrix for each row, with shape (n_samples, n_classes, n_classes); it needs the
        gain router, and hinge heads then train on the mean matrix.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of Z's cells are missing in a row: that Z was not bought, or that
        it came back empty, which the second stage then learns from.
    on_missing : {"raise", "stop", "first_stage"}, default="raise"
        What to do with a deferred row whose costly cells are all missing: raise
        :class:`MissingCostlyFeaturesError`, or answer from X. "first_stage" means "stop".
    cv : int, splitter or iterable of index pairs, default=3
        The folds for cross-fitting. An integer makes shuffled folds, stratified or by `groups`.
    n_jobs : int, default=None
        Number of jobs that fit folds and stages in parallel. It does not change the model.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds, the kernel's landmarks, the solver, and stages left unseeded.
    verbose : int, default=0
        If positive, print progress.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    stages_ : list of length n_options + 1
        The fitted stages, the first stage first. Where you passed a classifier or a transformer,
        its entry is your estimator, fitted on all rows that have the stage's columns. The
        package's own stages are opaque objects, and an option that no row bought has None.
    options_ : list of str
        Names of the costly options; ``["costly"]`` for a single unnamed one.
    costly_features_ : dict or None
        Positions of each option's columns in the table, or None if Z came separately.
    cost_matrix_ : ndarray of shape (n_classes, n_classes), callable or None
        The cost matrix in the order of `classes_`, or the function that gives each row's.
    kernel_ : list of length n_options + 1
        Each stage's features: a kernel, ``"blend"`` or ``"classifier"``.
    alpha_ : ndarray of shape (n_options + 1,)
        The penalty on each stage's hinge head, and 0 without heads.
    solver_ : list of str
        The solver of each stage's hinge head, and ``"closed form"`` without heads: see
        :meth:`hinge_scores`.
    router_ : str
        ``"gain"`` or ``"surrogate"``.
    objective_history_ : ndarray of shape (`n_rounds_` + 1,)
        The objective after separate training and after each round that was kept; it never
        rises. It is the penalised hinge_c risk with the surrogate router, and the out-of-fold
        risk with the gain router, in units of the worst error.
    n_rounds_ : int
        Number of joint rounds kept, which is 0 without hinge heads.
    n_iter_ : int
        Number of solver iterations that led to the hinge heads, and 1 without them.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    TwoStageClassifierCV : Chooses `c` by cross-validation.
    MultiStageClassifier : Buys several groups of columns, one after another.
    BudgetedDeferral : Limits the share of rows deferred, or the mean spend.

    References
    ----------
    Regol, Cotnareanu, Glavas and Coates, "Is the acquisition worth the cost? Surrogate
    losses for Consistent Two-stage Classifiers".

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_twostage import TwoStageClassifier
    >>> table, y = load_breast_cancer(return_X_y=True)
    >>> X, Z = table[:, :2], table[:, 2:]
    >>> model = TwoStageClassifier(c=0.05, random_state=0).fit(X[::2], Z[::2], y[::2])
    >>> X_new, Z_new = X[1::2], Z[1::2]
    >>> buy = model.defer(X_new)
    >>> right = model.predict(X_new, Z_new[buy]) == y[1::2]
    >>> print(f"accuracy minus spend: {right.mean() - 0.05 * buy.mean():.1f}")
    accuracy minus spend: 0.9
    """

    def __init__(
        self,
        c: Cost = 0.05,
        *,
        price: Cost | None = None,
        costly_features: Any = None,
        kernel: str | Callable[..., Any] = "auto",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1.0,
        n_components: int = 300,
        alpha: float | str = "auto",
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int | None = None,
        max_rounds: int = 10,
        router: str = "auto",
        first_stage: Any = None,
        second_stage: Any = None,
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
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.alpha = alpha
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_rounds = max_rounds
        self.router = router
        self.first_stage = first_stage
        self.second_stage = second_stage
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _kernel(self) -> Kernel:
        return Kernel(self.kernel, self.gamma, self.degree, self.coef0, self.n_components)

    def _check_params(self) -> None:
        self._kernel().check(also=("auto",))
        check_number(self.alpha, "alpha", above=0, also=["auto"])
        check_choice(self.solver, "solver", ["auto", *SOLVERS])
        check_number(self.tol, "tol", above=0)
        check_number(self.max_iter, "max_iter", integer=True, at_least=1, also=[None])
        check_number(self.max_rounds, "max_rounds", integer=True, at_least=0)
        check_choice(self.router, "router", ["auto", "gain", "surrogate"])
        for name in ("first_stage", "second_stage"):
            stage = getattr(self, name)
            is_estimator = hasattr(stage, "__sklearn_tags__") and not isinstance(stage, type)
            if stage is not None and not (
                is_estimator and (is_classifier(stage) or hasattr(stage, "transform"))
            ):
                raise TypeError(
                    f"{name} must be a scikit-learn classifier, a transformer or None, "
                    f"got {stage!r}."
                )

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return classification(self.cost_matrix, 'router="surrogate"' * (self.router == "surrogate"))

    def _check_sizes(self, task: Task, blocks: list[Table]) -> None:
        super()._check_sizes(task, blocks)
        solver = Solver(self.solver, self.tol, self.max_iter, seed=0)
        stages = self.first_stage, self.second_stage
        check_heads(stages, self._kernel(), solver, blocks, len(task.classes))

    def _trainer(self, data: TrainingData) -> Trainer:
        progress, seed = progress_printer(self), draw_seed(self.random_state)
        folds, stages = make_folds(self.cv, data, seed), (self.first_stage, self.second_stage)
        router = "gain" if self.router == "auto" else self.router
        if self.kernel == self.alpha == self.solver == "auto" and router == "gain":
            kinds = stage_kinds(stages, data, folds)
            if "head" not in kinds:
                self._warn_if_unused(kinds)
                learner = StageLearner(data, folds, stages, seed, self.n_jobs, progress)
                return closed_form_trainer(learner, kinds)
        solver = Solver(self.solver, self.tol, self.max_iter, seed)
        recipe = Recipe(*stages, self._kernel(), self.alpha, solver, router, self.n_jobs)
        problem = assemble_problem(recipe, data, folds, progress)
        self._warn_if_unused(problem.kernels)
        alphas, solvers = zip(*((b.alpha, b.solver.name) for b in problem.blocks), strict=True)
        progress(f"chose kernel {problem.kernels}, alpha {np.array(alphas)} and solver {solvers}")
        trainer_class = GainTrainer if router == "gain" else SurrogateTrainer
        trainer = trainer_class(problem, 0 if data.is_skewed else self.max_rounds, progress)
        if self.kernel == "linear" and problem.kernels[0] == "linear":
            warn_if_collapsed(problem.blocks[0], trainer.initial_head.coef)
        return trainer

    def _warn_if_unused(self, kernels: Any) -> None:
        """Name the kernel's settings that were given, but that "auto" found no use for."""
        names = ["degree", "coef0"] + ["gamma", "n_components"] * ("rbf" not in kernels)
        given = [name for name in names if getattr(self, name) != getattr(Kernel, name)]
        if self.kernel == "auto" and given:
            warn_caller(
                f'kernel="auto" ignores {" and ".join(given)}. Name a kernel, such as "rbf" or '
                '"poly", or leave these at their defaults.'
            )

    def hinge_scores(self, X: Table, Z: Any = None) -> Floats:
        """Return every stage's hinge scores for all rows, whatever the router says.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`, as if every row were deferred to every option.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_options + 1, n_classes)
            They sum to zero over the classes, and are NaN where Z was not bought. A stage
            without a hinge head gives the scores that minimise the hinge loss under its
            probabilities: 1 for the class that it predicts, and ``-1 / (n_classes - 1)`` for
            the others. Use :meth:`stage_proba` to rank its rows.
        """
        policy = self.policy_
        return every_stage(policy, X, Z, partial(hinge_scores, policy.task))

    @available_if(has_gain_router)
    def expected_gain(self, X: Table) -> Floats:
        """Predict how much error cost buying Z would remove. Needs the gain router.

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

    @available_if(has_gain_router)
    def with_cost(self, c: Cost) -> "TwoStageClassifier":
        """Return a fitted copy with the same stages and a new cost. Needs the gain router.

        Parameters
        ----------
        c : float, callable or dict
            The new cost, in the same forms as the parameter `c`.

        Returns
        -------
        model : TwoStageClassifier
            It shares the stages with this model, which is left unchanged.
        """
        return repriced(self, c)
