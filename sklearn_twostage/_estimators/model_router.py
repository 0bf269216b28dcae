"""The estimator that routes queries among fixed models."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from sklearn.base import is_classifier, is_regressor

from .._data.costs import unscaled
from .._data.losses import model_names
from .._data.training_data import TrainingData
from .._stages.fixed_models.agreement import Panel
from .._state import VersionedEstimator
from .._tasks.base import TaskReader
from .._tasks.models import model_choice
from .._training.fit import Trainer
from .._training.fixed_models import PanelLearner, chain_search
from .._training.trainers import SequenceTrainer
from .._typing import Cost, Seed
from .learner import Learner, progress_printer


class ModelRouter(Learner, VersionedEstimator):
    """Route each query among fixed models or experts, from a log of how well they answered.

    ``fit(X, losses)`` takes a loss for each model and logged query, such as 1 minus correct. The
    router picks the first model from the query, calls further ones only where their expected
    saving exceeds their price, and names the called model whose answer is likely to be best. It
    finds the outputs that hold answers, and learns from their agreement. Read more in
    :doc:`/guide/model_routing`.

    Parameters
    ----------
    c : float, callable or dict
        The price of a call to each model by name, or one price for all, in the units of the
        losses. A function takes the query's columns and returns a price for each row.
    price : float, callable, dict or None, default=None
        What :meth:`score` charges for the calls; None means `c`. Set it when searching over `c`.
    costly_features : dict or None, default=None
        From a model's name to the columns that calling it reveals, such as its answer and its
        confidence. A model that is left out reveals nothing. All other columns describe the
        query, and there need not be any. Outputs may instead come as a dict Z of tables.
    shared_costs : dict, default=None
        From a tuple of models to a fee that is charged once to a row that calls any of them.
    requires : dict, default=None
        From a model to the models that must be called before it.
    max_spend : float, default=None
        The most that any row may spend at `price`, fees included. It must allow each row one call.
    stage : regressor or classifier, default=None
        Cloned and cross-fitted for each model, to estimate its loss from the query's raw columns;
        for instance a pipeline that starts with a text vectorizer. A classifier needs losses of
        two values. None is a ridge regression. The models' outputs then correct this estimate.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of a model's outputs are missing in a row: that it gave no answer,
        or that the silence is its answer, whose loss is in the log.
    on_missing : {"raise", "stop"}, default="raise"
        What :meth:`predict` does for a row that lacks the outputs of a model which it needs: raise
        :class:`MissingCostlyFeaturesError`, or choose among the models called up to there. If
        there is none, the next best model is called first.
    cv : int, splitter or iterable of index pairs, default=5
        The folds for cross-fitting. An integer makes shuffled folds, by `groups` if given.
    n_jobs : int, default=None
        Number of jobs that fit `stage` in parallel, through joblib. It does not change the model.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds, the routers, and a `stage` left unseeded.
    verbose : int, default=0
        If positive, print progress.

    Attributes
    ----------
    groups_ : list
        The names of the models, in the order of the columns of :meth:`purchases`. They are the
        columns of the loss table. If ``fit`` gets an array, its columns are in the order of `c`.
        Other methods read an array of losses in the order of this list.
    answer_columns_ : dict
        For each model that has an answer to compare with others', a list of the columns that hold
        it, or of the class scores that imply it.
    stages_ : dict
        From each tuple of models that a row may have called to its fitted stage. If you passed
        `stage`, the empty tuple has a dict with each model's clone of it. The clones predict losses
        on a scale from 0 for the least in the log to 1 for the greatest.
    costly_features_ : dict or None
        Positions of each model's columns in the table, or None if Z came separately.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    MultiStageClassifier : With class labels, it can also combine the models' answers.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_twostage import ModelRouter
    >>> rng = np.random.default_rng(0)
    >>> log = pd.DataFrame({"confidence": rng.uniform(size=1000)})
    >>> small_is_wrong = rng.uniform(size=1000) > log["confidence"]
    >>> losses = pd.DataFrame({"small": small_is_wrong, "large": rng.uniform(size=1000) < 0.1})
    >>> prices, outputs = {"small": 0.01, "large": 0.3}, {"small": ["confidence"]}
    >>> router = ModelRouter(prices, costly_features=outputs, random_state=0).fit(log, losses)
    >>> router.predict(pd.DataFrame({"confidence": [0.9, 0.2]}))
    array(['small', 'large'], dtype=object)
    """

    def __init__(
        self,
        c: Cost,
        *,
        price: Cost | None = None,
        costly_features: Any = None,
        shared_costs: Any = None,
        requires: Any = None,
        max_spend: float | None = None,
        stage: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        cv: Any = 5,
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
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _check_params(self) -> None:
        stage = self.stage
        is_estimator = hasattr(stage, "__sklearn_tags__") and not isinstance(stage, type)
        if stage is not None and not (
            is_estimator
            and (is_regressor(stage) or (is_classifier(stage) and hasattr(stage, "predict_proba")))
        ):
            raise TypeError(
                f"stage must be a regressor, a classifier with predict_proba or None, got "
                f"{stage!r}. Put a transformer in a pipeline that ends in one, such as Ridge()."
            )
        if not isinstance(self.costly_features, Mapping | None):
            raise TypeError(
                "costly_features must be a dict from a model's name to the columns that calling it "
                f"reveals, or None, got {self.costly_features!r}."
            )

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        if not isinstance(Z, Mapping | None):
            raise TypeError("Z must be a dict from a model's name to a table of its outputs.")
        return model_choice(model_names(y, unscaled(self.c)[0], self.costly_features or Z or ()))

    def _trainer(self, data: TrainingData) -> Trainer:
        settings = self.cv, self.random_state, self.n_jobs, progress_printer(self)
        learner = PanelLearner.of(data, (self.stage, self.stage), *settings)
        return SequenceTrainer(learner, chain_search)

    @property
    def answer_columns_(self) -> dict[Any, Any]:
        """For each model that has an answer to compare, the columns that hold or imply it."""
        models, schema, found = self.groups_, self.policy_.schema, {}
        for panel in cast(Sequence[Panel], self.policy_.stages):
            for m, opinion in zip(panel.models, panel.opinions, strict=True):
                name, answer = schema.options[m], opinion.reader.answer
                header = schema.costly[name]
                places = schema.columns(name).tolist() if schema.positions else range(header.width)
                if answer is not None:
                    found[models[m]] = [(header.labels or places)[j] for j in answer.columns]
        return found
