"""A two-stage classifier whose stages and router are small neural networks."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state

from .._data.checks import check_choice, check_number
from .._data.training_data import TrainingData
from .._estimators.buyer import Probabilities
from .._estimators.learner import Learner
from .._estimators.one_purchase import OnePurchase, every_stage
from .._policy.graph import Graph
from .._state import VersionedEstimator, publish
from .._tasks.base import Task, TaskReader
from .._tasks.classes import Classes
from .._tasks.cost_matrix import classification
from .._training import fit
from .._typing import Cost, Floats, Seed, Table
from ._descent import Descent
from ._networks import TwoStageNetwork
from ._rows import encode_rows, split_rows
from ._serving import NetworkStage, serving_parts
from ._torch import torch
from ._training import Trainer


class TwoStageMLPClassifier(
    Probabilities, OnePurchase, Learner, ClassifierMixin, VersionedEstimator
):
    """A two-stage classifier whose stages and router are small neural networks.

    The networks follow Regol, Cotnareanu, Glavas and Coates. Each stage is warmed up alone on
    the log loss, and the router on the gain from deferring. Then all are trained together on
    hinge_c, and that step is kept if it clearly lowers the validation 0-1-c risk.
    Data is passed as to :class:`~sklearn_twostage.TwoStageClassifier`.

    Parameters
    ----------
    c : float, callable or dict, default=0.05
        Cost of deferring, in units of one error or of `cost_matrix`. A function of the cheap
        columns gives one cost a row, and a dict gives one of either for each option.
    price : float, callable or dict, default=None
        What :meth:`score` charges for a deferral. None means `c`.
    costly_features : array-like, slice, callable or dict, default=None
        The columns of a single table that are Z, or a dict of them by option name.
    hidden_layer_sizes : int or sequence of int, default=(64, 64)
        Widths of each stage's hidden layers. The router has the first of them only.
    loss : {"hinge", "cross_entropy"}, default="hinge"
        The surrogate. Cross-entropy reads `c` in nats and is not consistent; it is offered
        for comparison, and uses `cost_matrix` only to choose a class.
    learning_rate_init : float, default=0.01
        Adam's step size in the warm-up. Joint training takes a tenth of it.
    weight_decay : float, default=0.0
        Decoupled weight decay, as in ``torch.optim.AdamW``.
    batch_size : int or "auto", default="auto"
        Most rows in a batch. "auto" takes a sixteenth of the rows, from 64 to 512.
    max_iter : int, default=200
        Most epochs in each phase of training.
    validation_fraction : float or None, default=0.1
        Share of the rows, or of the groups, held out for early stopping and probabilities.
        With None, or with at most 64 distinct rows, the training rows serve for both.
    n_iter_no_change : int, default=20
        A phase stops after this many epochs without a better validation score.
    cost_matrix : array-like, frame or "balanced", default=None
        ``[true, predicted]`` error costs in the order of `classes_`, or labelled by class.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of Z's cells are missing in a row: that Z was not bought, or that
        it came back empty, which the second stage then learns from.
    on_missing : {"raise", "stop", "first_stage"}, default="raise"
        What to do for a deferred row whose costly features are all missing.
    device : str or torch.device, default="cpu"
        Where to train, such as ``"cuda"``. The fitted model is kept and predicts on the CPU.
    random_state : int, RandomState instance or None, default=None
        Seeds the split, the initial weights and the batches. PyTorch's global random state is
        neither used nor changed.
    verbose : int, default=0
        1 prints a line for each phase, and 2 for each epoch.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    stages_ : list of length n_options + 1
        Each stage's network, which reads the encoded columns; None if no row bought them.
    options_ : list of str
        Names of the costly options, in the order that :meth:`route` counts them.
    costly_features_ : dict or None
        Positions of each option's columns, after a fit on one table.
    cost_matrix_ : ndarray of shape (n_classes, n_classes) or None
        `cost_matrix` in the order of `classes_`.
    validation_curves_ : dict of str to list of float
        For each phase, its score after each epoch: a stage's log loss, the router's
        root mean squared error on the gain, and for ``"joint model"`` the 0-1-c risk, in units
        of the worst error.
    n_iter_ : int
        Epochs of the longest phase. If that is `max_iter`, more epochs may help.
    n_features_in_ : int
        Number of columns of X seen in fit.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they are all strings.

    See Also
    --------
    HingeCLoss : The loss alone, for networks of your own.

    Examples
    --------
    >>> from sklearn_twostage.neural import TwoStageMLPClassifier
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(n_classes=2).sample(500, random_state=0)
    >>> model = TwoStageMLPClassifier(c=0.03, max_iter=5, random_state=0).fit(X, Z, y)
    >>> buy = model.defer(X)
    >>> model.predict(X, Z[buy]).shape
    (500,)
    """

    def __init__(
        self,
        c: Cost = 0.05,
        *,
        price: Cost | None = None,
        costly_features: Any = None,
        hidden_layer_sizes: int | Sequence[int] = (64, 64),
        loss: str = "hinge",
        learning_rate_init: float = 0.01,
        weight_decay: float = 0.0,
        batch_size: int | str = "auto",
        max_iter: int = 200,
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 20,
        cost_matrix: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        device: Any = "cpu",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.c = c
        self.price = price
        self.costly_features = costly_features
        self.hidden_layer_sizes = hidden_layer_sizes
        self.loss = loss
        self.learning_rate_init = learning_rate_init
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _widths(self) -> list[Any]:
        sizes: Any = self.hidden_layer_sizes
        return list(sizes) if np.iterable(sizes) else [sizes]

    def _check_params(self) -> None:
        if not self._widths():
            raise ValueError("hidden_layer_sizes must name at least one layer, such as (64,).")
        for width in self._widths():
            check_number(width, "Each of hidden_layer_sizes", integer=True, at_least=1)
        check_choice(self.loss, "loss", ("hinge", "cross_entropy"))
        check_number(self.learning_rate_init, "learning_rate_init", above=0)
        check_number(self.weight_decay, "weight_decay", at_least=0)
        check_number(self.batch_size, "batch_size", integer=True, at_least=1, also=["auto"])
        check_number(self.max_iter, "max_iter", integer=True, at_least=1)
        check_number(self.validation_fraction, "validation_fraction", above=0, below=1, also=[None])
        check_number(self.n_iter_no_change, "n_iter_no_change", integer=True, at_least=1)
        try:
            torch.zeros(1, device=self.device).cpu()
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            raise ValueError(
                f'PyTorch cannot use device={self.device!r} here. Pass "cpu", or a device that '
                f"your build of PyTorch supports. It said: {error}"
            ) from error

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return classification(self.cost_matrix, type(self).__name__)

    def _check_sizes(self, task: Task, blocks: list[Table]) -> None:
        """Training in batches takes any number of rows and classes."""

    def _trainer(self, data: TrainingData) -> fit.Trainer:
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        # An option that no row bought gets no network, so networks are numbered without it.
        numbers = np.flatnonzero(data.bought.any(axis=0)).tolist()
        encoders, rows = encode_rows(data, numbers)
        split = split_rows(rows, data, self.validation_fraction, seed)
        network = TwoStageNetwork(
            [block.shape[1] for block in rows.features],
            [int(width) for width in self._widths()],
            cast(Classes, data.task).regret,
            torch.Generator().manual_seed(seed),
        ).to(self.device)
        descent = Descent(
            self.learning_rate_init,
            self.weight_decay,
            self.batch_size,
            self.max_iter,
            self.n_iter_no_change,
            self.verbose,
            np.random.default_rng(seed),
        )
        names = ["first stage"] + [f"stage {data.schema.options[s - 1]}" for s in numbers[1:]]
        with torch.enable_grad():
            trainer = Trainer(network, self.loss == "hinge", descent)
            trainer.train(split, names, jointly=not data.is_skewed)
        # In single precision a row's scores depend on its batch enough to flip close calls.
        network = network.cpu().double().requires_grad_(False)
        curves, graph = descent.curves, Graph.star(len(data.trained))
        attributes = {"validation_curves_": curves, "n_iter_": max(map(len, curves.values()))}
        stages, routers = serving_parts(network, encoders, numbers, len(data.trained))
        return fit.already(fit.Trained(graph, stages, routers, attributes))

    def hinge_scores(self, X: Table, Z: Any = None) -> Floats:
        """Return every stage's hinge scores, whatever the router says.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            The costly columns of all rows.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_options + 1, n_classes)
            The first stage comes first. Each stage's scores sum to zero, and are NaN where
            its costly features were not bought.
        """
        return every_stage(self.policy_, X, Z, NetworkStage.hinge_scores)


publish(__package__, [TwoStageMLPClassifier])
