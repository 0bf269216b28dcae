"""The estimator that routes queries among fixed models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from sklearn.base import is_classifier, is_regressor

from .._data.header import listing
from .._data.losses import model_names, read_losses
from .._data.shelf import Shelf
from .._data.terms import select_groups
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._engine.chains import ChainSearch
from .._engine.graph import Node
from .._engine.held_out import HeldOut
from .._engine.loop import Trace
from .._engine.prices import Prices
from .._engine.search import Search
from .._learners.agreement import Panel, Panels
from .._learners.foreign import check_usable, seeded_clone
from .._learners.outputs import OutputReader, find_answers
from .._learners.prior import PriorFit
from .._learners.view import View
from .._tasks.models import NO_ANSWER, Models
from .._typing import Bools, Cost, Floats, Ints, Seed, Table
from .missing import MissingCostlyFeaturesError
from .sequence import Sequential
from .training import Training

#: The expected gain's share in the routers' target. On language-model logs of under 1,000 rows, a
#: share of 0.3 had 1% more risk, and a share of 1 a little more too.
_TRUST = 0.75


class _ModelTraining(Training):
    """Its stages are quick enough for the search to try the real ones."""

    def empty_table(self, rows: Bools) -> HeldOut:
        return replace(super().empty_table(rows), flexible=False, trust=_TRUST)

    @cached_property
    def panels(self) -> Panels:
        data, template = self.data, self.templates[0]
        origins = [inputs.origins[-1] for inputs in data.inputs[1:]]  # type: ignore[index]
        answers = find_answers([origin.table for origin in origins], data.y)
        readers = list(map(OutputReader, origins, answers, data.bought[:, 1:].T))
        outputs = [read(origin.table) for read, origin in zip(readers, origins, strict=True)]
        weights = np.column_stack([self.weight((m,)) for m in range(len(origins))])
        fit = PriorFit(data.y, weights, self.folds)
        if template is None:
            prior = fit.of_ridge(*self._encode(0), self.seed)
        else:
            _check_stage(template, data)
            prior = fit.of_estimator(seeded_clone(template, self.seed), data.cheap, self.n_jobs)
        return Panels(prior, readers, outputs, data.y, self.folds)

    def fit_stages(self, nodes: Sequence[Node]) -> None:
        tested = np.zeros(len(self.sample), dtype=bool)
        tested[np.concatenate([test for _, test in self.folds])] = True
        for node in nodes:
            if node not in self.stages and (weight := self.weight(node)).any():
                self.stages[node], view = self.panels.fit(node, self.weight)  # type: ignore[assignment]
                self.table.views[node] = View(view.output[self.sample], view.columns[self.sample])
                self.table.weights[node] = (weight * tested)[self.sample]


def _check_stage(stage: Any, data: TrainingData) -> None:
    check_usable(stage, data.weight if np.ptp(data.weight) else None)
    if not data.cheap.shape[1]:
        raise ValueError(
            "stage estimates the losses from the query's columns, but every column of X is a "
            "model's output. Add columns that describe the query, or pass stage=None."
        )
    if is_classifier(stage) and ((data.y > 0) & (data.y < 1)).any():
        raise ValueError("stage is a classifier, but the losses are graded. Pass a regressor.")


class _OwnScout:
    """Shows the search the real stages."""

    def __init__(self, training: Training, rows: Bools) -> None:
        self.training, self.rows = training, rows[training.sample]

    def view(self, node: Node) -> tuple[View, Floats]:
        self.training.fit_stages([(), node])
        table = self.training.table
        view = table.views.get(node, table.views[()])
        weight = table.weights.get(node, 0 * table.weights[()])
        return View(view.output[self.rows], view.columns[self.rows]), weight[self.rows]


class ModelRouter(Sequential):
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

    _NEEDS_NO_COLUMNS = True
    _training = _ModelTraining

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
        super()._check_params()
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

    def _costly(self, y: Any, Z: Any) -> tuple[Any, Any]:
        if not isinstance(Z, Mapping | None):
            raise TypeError("Z must be a dict from a model's name to a table of its outputs.")
        self._models_ = model_names(y, self.c, self.costly_features or Z or ())
        if Z is None or self.costly_features is not None:
            outputs = self.costly_features or {}
            return {model: outputs.get(model, []) for model in self._models_}, Z
        nothing = np.empty((len(y), 0))
        return None, {model: Z.get(model, nothing) for model in self._models_}

    def _select(self, costly_features: Any, table: Table) -> dict[Any, Ints]:
        return select_groups(costly_features, table, allow_empty=True)

    def _read_y(self, y: Any, X: Table) -> Floats:
        return read_losses(y, X, self._models_)

    def _make_task(self, y: Floats, cheap: Table, weight: Floats) -> tuple[Models, Floats]:
        task = Models(float(np.nanmin(y)), float(np.nanmax(y)))
        return task, task.code(y)

    def _keep_task(self, task: Models) -> None:
        self._task_ = task

    def _task(self, cheap: Table) -> Models:
        return self._task_

    def _truth(self, y: Any, X: Table) -> Floats:
        return self._task_.code(self._read_y(y, X))

    def _prices(self, cheap: Table, cost: Cost, name: str = "c") -> Prices:
        prices = super()._prices(cheap, cost, name)
        if name == "c" and prices.cap < np.inf:
            first = [m for m, before in enumerate(self._terms_.requires) if not before]
            if len(rows := np.flatnonzero(np.isinf(prices.ahead((), first)).all(axis=1))):
                raise ValueError(
                    f"max_spend={prices.cap:g} pays for no model in {len(rows)} row(s), at "
                    f"positions {listing(rows)}, but every query needs an answer. Raise it."
                )
        return prices

    def _search(self, training: Training, rows: Bools) -> Search:
        scout: Any = _OwnScout(training, rows)
        search = ChainSearch(training.empty_table(rows), scout, self._terms_.requires, training.log)
        search.blind = [m for m, own in enumerate(self._layout_.costly.values()) if not own.width]
        return search

    @property
    def stages_(self) -> dict[tuple[Any, ...], Any]:
        """The fitted stage for each set of models that a row may have called."""
        models, policy = self.groups_, self._policy_
        stages: dict[tuple[Any, ...], Any] = {
            tuple(models[m] for m in node): stage
            for node, stage in zip(policy.graph.nodes, policy.stages, strict=True)
        }
        if own := getattr(stages[()].prior.predict, "estimators", None):
            stages[()] = dict(zip(models, own, strict=True))
        return stages

    @property
    def answer_columns_(self) -> dict[Any, Any]:
        """For each model that has an answer to compare, the columns that hold or imply it."""
        models, layout, found = self.groups_, self._layout_, {}
        for panel in cast(Sequence[Panel], self._policy_.stages):
            for m, opinion in zip(panel.models, panel.opinions, strict=True):
                name, answer = layout.options[m], opinion.reader.answer
                header = layout.costly[name]
                places = layout.columns(name).tolist() if layout.positions else range(header.width)
                if answer is not None:
                    found[models[m]] = [(header.labels or places)[j] for j in answer.columns]
        return found

    def _trace(self, shelf: Shelf) -> Trace:
        trace = super()._trace(shelf)
        if len(rows := np.flatnonzero(trace.node == 0)):
            advice = "No model has answered them. Supply a model's outputs, or call acquire."
            raise MissingCostlyFeaturesError(rows, None, advice)
        return trace

    def _answers(self, decision: Ints) -> np.ndarray:
        if len(silent := np.flatnonzero(decision == NO_ANSWER)):
            warn_caller(f"No model answered the rows {listing(silent)}; their prediction is None.")
        return np.fromiter([*self.groups_, None], dtype=object)[decision]
