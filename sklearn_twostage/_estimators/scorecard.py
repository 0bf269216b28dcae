"""The classifier that is a protocol on one page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin

from .._data.checks import check_number
from .._data.header import listing
from .._data.masks import group_number, read_unavailable
from .._data.training_data import TrainingData
from .._data.warn import warns_once
from .._policy.batch import Batch
from .._policy.policy import Policy
from .._policy.prices import PriceList
from .._stages.scorecard import plain, text
from .._stages.scorecard.card import Card, Tariff
from .._stages.scorecard.stage import CardClasses, CardStage, reasons_of
from .._state import VersionedEstimator
from .._tasks.base import Task, TaskReader
from .._tasks.classes import Classes
from .._tasks.cost_matrix import classification, read_cost_matrix
from .._training.fit import Trainer
from .._training.scorecard.table import blank_card, schema_of
from .._training.scorecard.trainer import CardTrainer, trained_from
from .._training.stage_learner import StageLearner
from .._typing import Cost, Ints, Seed, Table
from .buyer import Probabilities, describe, fitted
from .learner import Learner, progress_printer, terms_of


class MultiStageScorecard(Probabilities, Learner, ClassifierMixin, VersionedEstimator):
    """A protocol of tests, whole points and thresholds, which can be followed by hand or in SQL.

    A rule has one or two conditions on raw columns, and gives points. They add up over the steps,
    and after each step the total says whether to answer or to order the next test. ``fit`` learns
    the order of the tests, the rules and the thresholds, for the least error cost plus spend. The
    printed card is the model. Read more in :doc:`/guide/scorecard`.

    Parameters
    ----------
    c : float or dict, default=0.05
        The price of each group by name, or one price for all, in units of one error or of
        `cost_matrix`. No price, fee or cost may be a function, which a card could not print.
    max_rules : int, default=20
        The most rules on the card, over all its steps.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        For two classes. From a numeric column's name to 1 if a higher value may only move the
        protocol's answer towards ``classes_[1]``, or to -1 if only away from it.
    price : float, dict or None, default=None
        What :meth:`score` charges and the card prints; None means `c`.
    costly_features : dict, list, slice, mask, callable or None, default=None
        A dict from each group's name to its columns, or any other form that
        :class:`MultiStageClassifier` takes.
    shared_costs : dict, default=None
        From a tuple of groups to a fee that is charged once to a row that buys any of them.
    requires : dict, default=None
        From a group to the groups that must be bought before it.
    max_spend : float, default=None
        The most that any row may spend at `price`, fees included.
    cost_matrix : array-like, frame or "balanced", default=None
        Cost of each ``[true, predicted]`` pair. None charges 1 for every error.
    empty_means : {"not_bought", "result"}, default="not_bought"
        What it means when all of a group's cells are missing in a row: that the group was not
        bought, or that it came back empty, which the rules then learn from.
    on_missing : {"raise", "stop"}, default="raise"
        What :meth:`predict` does for a row that needs a group which it lacks: raise
        :class:`MissingCostlyFeaturesError`, or answer from the steps up to there.
    cv : int, splitter or iterable of index pairs, default=3
        The folds of a flexible model, whose held-out probabilities take some noise out of the
        labels. It is not kept, and is not used on a biased or sparse log, or over 20,000 rows.
    n_jobs : int, default=None
        Number of jobs that fit those folds, through joblib. It does not change the card.
    random_state : int, RandomState instance or None, default=None
        Seeds that model, and the sample that is taken of more than 20,000 rows.
    verbose : int, default=0
        If positive, print progress.

    Attributes
    ----------
    n_rules_ : int
        The number of rules on the card.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    groups_ : list
        The names of the groups, in the order of the columns of :meth:`purchases`.
    costly_features_ : dict or None
        Positions of each group's columns in the table, or None if Z came separately.
    cost_matrix_ : ndarray of shape (n_classes, n_classes) or None
        The cost matrix in the order of `classes_`.
    n_features_in_ : int
        Number of columns of X in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if all are strings.

    See Also
    --------
    MultiStageClassifier : Has less risk, and can't be read.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_twostage import MultiStageScorecard
    >>> table, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> table = table[["mean radius", "worst concave points"]]
    >>> card = MultiStageScorecard(0.02, costly_features=["worst concave points"], max_rules=4)
    >>> print(card.fit(table, y).to_text())
    Add the points of every line that holds, ...
    After worst concave points
    ...
    """

    _card_: Card

    def __init__(
        self,
        c: Cost = 0.05,
        *,
        max_rules: int = 20,
        monotonic_cst: Any = None,
        price: Cost | None = None,
        costly_features: Any = None,
        shared_costs: Any = None,
        requires: Any = None,
        max_spend: float | None = None,
        cost_matrix: Any = None,
        empty_means: str = "not_bought",
        on_missing: str = "raise",
        cv: Any = 3,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.c = c
        self.max_rules = max_rules
        self.monotonic_cst = monotonic_cst
        self.price = price
        self.costly_features = costly_features
        self.shared_costs = shared_costs
        self.requires = requires
        self.max_spend = max_spend
        self.cost_matrix = cost_matrix
        self.empty_means = empty_means
        self.on_missing = on_missing
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _check_params(self) -> None:
        check_number(self.max_rules, "max_rules", integer=True, at_least=1)
        for name in ("c", "price", "shared_costs", "cost_matrix"):
            _refuse_function(getattr(self, name), name)

    def _task_reader(self, y: Any, Z: Any) -> TaskReader:
        return classification(self.cost_matrix)

    def _trainer(self, data: TrainingData) -> Trainer:
        signs = _read_signs(self.monotonic_cst, card := blank_card(data))
        settings = self.cv, self.random_state, self.n_jobs, progress_printer(self)
        teacher = StageLearner.of(data, (None, None), *settings)
        return CardTrainer(card, teacher, signs, self.max_rules)

    @property
    def policy_(self) -> Policy:
        """All that the fitted model decides by. The package's tools read it; it is opaque."""
        policy = super().policy_
        return replace(policy, task=CardClasses(policy.task.classes, policy.task.error_costs))

    def _tariff(self) -> Tariff:
        policy = self.policy_
        price_list, matrix = policy.price_list, policy.task.error_costs
        _refuse_function(price_list.charged, "price")
        terms, prices = price_list.terms, price_list.bills(np.empty((1, 0)))
        tariff = Tariff(
            prices.own[0].tolist(),
            [(covered, float(fee[0])) for covered, fee in prices.fees],
            terms.requires,
            None if terms.cap == np.inf else terms.cap,
            None if matrix is None else matrix.tolist(),
        )
        if not tariff.affords(self._card_.order):
            raise ValueError("At the new price, the card's tests exceed max_spend. Fit it again.")
        return tariff

    def to_text(self) -> str:
        """Write the card for people. Whoever follows it gets the model's purchases and answers.

        Returns
        -------
        text : str
            The instructions, and each step's rules and thresholds. A notebook shows the same as
            a table.
        """
        return text.to_text(fitted(self, "_card_"), self._tariff())

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if "_card_" not in vars(self):
            return super()._repr_html_
        return lambda: text.to_html(fitted(self, "_card_"), self._tariff())

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**kwargs)
        return bundle | {"text/html": self._repr_html_()} if "text/html" in bundle else bundle

    def to_dict(self) -> dict[str, Any]:
        """Return the card as plain data, to store as JSON or to edit.

        Returns
        -------
        card : dict
            Its keys are listed in :meth:`from_dict`. Later releases will read it.
        """
        card, tariff = fitted(self, "_card_"), self._tariff()
        _check_units(card, tariff, self.policy_.task, "cost_matrix")  # or it could not be read back
        return plain.to_dict(card, tariff)

    @classmethod
    def from_dict(cls, card: Mapping[str, Any]) -> "MultiStageScorecard":
        """Make a fitted model of a card that was stored, edited or typed in.

        Parameters
        ----------
        card : dict
            As :meth:`to_dict` returns it. An error names the entry that is wrong. The keys are:

            - ``format``: 1.
            - ``classes``: the labels, in sorted order.
            - ``points_for``: of two classes, the one that a high total speaks for.
            - ``columns``: all the table's, each with a ``name`` and a ``kind``. That is "number"
              (the default), "boolean" for yes and no or 1 and 0, "category" with a list of
              ``categories``, or "other".
            - ``groups``: each with a ``name``, its ``columns``, a ``price``, and any groups that it
              ``requires``.
            - ``steps``: see below.
            - Optionally ``shared_costs``, each with ``groups`` and a ``fee``; ``max_spend``,
              ``cost_matrix`` and ``empty_means``; and ``by_position``, for a table without names.

            Each step but the first comes ``after`` a group. Each of its ``rules`` gives ``points``
            ``if`` one or two conditions hold. A condition is ``[column, op, value]``, with "<",
            "<=", ">" or ">=" for a number, "is" for a boolean, and "in" or "not in" for a list of
            categories. It may also be ``[column, "missing"]`` or ``[column, "present"]``.

            With two classes, the answer is ``points_for`` at a total of ``answer_from`` or more.
            Before the last step, a row stops at a total of at most ``stop_up_to`` or at least
            ``stop_from``. With more classes, ``points`` is a list with an entry for each. So are
            ``always``, which every row gets, and ``stop_at_lead``. None means never to stop.

            A step's optional ``log_odds``, ``at_zero`` and ``per_point``, give the probabilities
            and never change an answer. Without them a point counts as one unit of log-odds, so
            that ``predict_proba`` only ranks the rows.

        Returns
        -------
        model : MultiStageScorecard
            It follows the card. Its parameters are the card's prices, groups and costs.
        """
        own, tariff = plain.from_dict(card)
        model = cls(max_rules=max(len(own.rules), 1), **_parameters(own, tariff))
        schema, trained, classes = schema_of(own), trained_from(own), np.array(own.classes)
        task = Classes(classes, read_cost_matrix(tariff.cost_matrix, classes))
        _check_units(own, tariff, task, "card['cost_matrix']")
        prices = PriceList(schema.options, dict(model.c), terms_of(model, schema.groups))
        parts, known = (
            (trained.graph, trained.stages, trained.routers),
            np.ones(len(own.groups), bool),
        )
        policy = Policy(schema, task, *parts, prices, known, one_purchase=False, reads_arrays=True)
        describe(model, policy)
        model.__dict__.update(trained.attributes, _policy_=policy)
        return model

    def to_sql(
        self,
        table: str | Sequence[str],
        *,
        dialect: str,
        bought: Mapping[Any, str] | None = None,
        unavailable: Any = None,
    ) -> str:
        """Write the card as a query that agrees with :meth:`next_purchase` and :meth:`acquire`.

        It needs sqlglot: ``pip install sqlglot``.

        Parameters
        ----------
        table : str or tuple of str
            The name of a table or view, or ``(schema, name)``. It is quoted, and never parsed.
            A result that has not been bought is NULL there.
        dialect : str
            "sqlite", "duckdb", "postgres" or "spark". sqlglot's other dialects are untested.
        bought : dict, default=None
            From a group to a column that is true, or 1, where the group has been paid for. Without
            it, a test that came back empty is asked for again.
        unavailable : list of str or dict, default=None
            The groups that can't be had, or a dict from a group to a column that marks such rows.

        Returns
        -------
        query : str
            A ``SELECT`` of the table's columns, ``next_purchase``, which is NULL where the row
            stops, and ``prediction``, which is NULL until then.
        """
        card, groups = fitted(self, "_card_"), self.groups_
        if not find_spec("sqlglot"):
            raise ImportError("to_sql needs sqlglot: pip install sqlglot")
        from .._stages.scorecard.sql import to_sql

        paid, closed = _marks({} if bought is None else bought, "bought", groups), {}
        if isinstance(unavailable, Mapping):
            closed = _marks(unavailable, "unavailable", groups)
        elif unavailable is not None:
            everywhere = read_unavailable(unavailable, np.empty((1, 0)), groups)[0]
            closed = dict.fromkeys(np.flatnonzero(everywhere).tolist())
        return to_sql(card, self._tariff(), table, dialect, paid, closed)

    @warns_once
    def reasons(self, X: Table, Z: Any = None, *, n: int = 4) -> list[list[tuple[str, int]]]:
        """Tell which rules did most for each answer of :meth:`predict`.

        The rules that a row meets come first. If too few of those speak for its answer, the rules
        follow that would have spoken against it, as "not (...)".

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.
        n : int, default=4
            The most reasons for a row.

        Returns
        -------
        reasons : list of lists of (str, int)
            For each row, rules as the card prints them, each with the points by which it favours
            the answer over the runner-up.
        """
        check_number(n, "n", integer=True, at_least=1)
        batch = Batch.read(policy := self.policy_, X, Z)
        ends = batch.replay().node
        found: dict[int, list[tuple[str, int]]] = {}
        for node, stage in enumerate(cast("Sequence[CardStage]", policy.stages)):
            if len(rows := np.flatnonzero(ends == node)):
                for part, inputs in batch.purchased.inputs(policy.graph.nodes[node], rows):
                    own = reasons_of(stage, inputs, n)
                    found.update(zip(rows[part].tolist(), own, strict=True))
        return [found[row] for row in range(batch.n_rows)]


def _refuse_function(value: Any, name: str) -> None:
    if any(map(callable, value.values() if isinstance(value, Mapping) else [value])):
        raise ValueError(
            f"{name} holds a function, which a card can't print: its thresholds are the same for "
            "every row. Pass numbers, or use MultiStageClassifier."
        )


def _check_units(card: Card, tariff: Tariff, task: Task, name: str) -> None:
    if task.in_units(np.array(dearest := max(tariff.along(card.order), default=0))) >= 1:
        raise ValueError(
            f"{name} makes the worst error cost {task.unit:g}, so a test at a price of "
            f"{dearest:g} can never pay. Give the errors' costs in the money of the prices."
        )


def _read_signs(constraints: Any, card: Card) -> Ints:
    """Return each column's monotonic constraint."""
    names = [column.name for column in card.columns]
    if constraints is None:
        constraints = {}
    if isinstance(constraints, Mapping):
        keys = list(range(len(names))) if card.by_position else names
        if unknown := [name for name in constraints if name not in keys]:
            raise ValueError(f"monotonic_cst names {listing(unknown)}, which X does not have.")
        constraints = [constraints.get(key, 0) for key in keys]
    if np.shape(constraints) != (len(names),) or any(x not in (-1, 0, 1) for x in constraints):
        raise ValueError(
            f"monotonic_cst must give -1, 0 or 1, by name or for each of the {len(names)} columns."
        )
    signs = np.array(constraints, dtype=np.intp)
    if signs.any() and len(card.classes) > 2:
        raise ValueError("monotonic_cst needs two classes, since more have no direction.")
    if texts := [
        own.name for own, x in zip(card.columns, signs, strict=True) if x and own.kind == "category"
    ]:
        raise ValueError(
            f"monotonic_cst names {listing(texts)}, whose categories have no order. Code them as "
            "numbers."
        )
    return signs


def _parameters(card: Card, tariff: Tariff) -> dict[str, Any]:
    """Return the parameters with which ``fit`` would face the same task as a card."""
    names = [group.name for group in card.groups]
    labels = [j if card.by_position else own.name for j, own in enumerate(card.columns)]
    fees: dict[tuple[Any, ...], float] = {}
    for covered, fee in tariff.fees:
        key = tuple(names[group] for group in covered)
        fees[key] = fees.get(key, 0) + fee
    needs = zip(names, tariff.requires, strict=True)
    return {
        "c": dict(zip(names, tariff.prices, strict=True)),
        "costly_features": {name: [labels[j] for j in own] for name, own in card.groups} or None,
        "shared_costs": fees or None,
        "requires": {name: [names[g] for g in before] for name, before in needs if before} or None,
        "max_spend": tariff.max_spend,
        "cost_matrix": tariff.cost_matrix,
        "empty_means": "result" if card.empty_is_result else "not_bought",
    }


def _marks(columns: Any, name: str, groups: Sequence[Any]) -> dict[int, Any]:
    if not isinstance(columns, Mapping) or not all(isinstance(x, str) for x in columns.values()):
        raise TypeError(f"{name} must be a dict from a group to a column's name, got {columns!r}.")
    return {group_number(group, groups): column for group, column in columns.items()}
