"""The interface that all tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state

from .._data.checks import check_number
from .._data.column_selectors import DEFAULT_OPTION
from .._data.costs import read_costs
from .._tasks.cost_matrix import read_cost_matrix
from .._typing import Bools, Cost, Floats, Ints, Seed, Table
from ._bound import UnusedExcess
from ._integration import N_POINTS, Points
from ._judged import JudgedModel
from ._report import RiskReport

#: Scores this close are tied, as they may be in single precision.
_ROUNDING = 1e-6


class TwoStageTask(ABC):
    """A known distribution of cheap features X, costly features Z and classes 0..K-1.

    Option 0 is the first stage. A subclass supplies the abstract methods, in which Z is a
    list with one block of columns for each costly option.
    """

    n_classes: int
    options: tuple[str, ...] | None = None
    _widths: tuple[int, ...]  # Columns of X, then of each option's Z.

    @abstractmethod
    def _draw(self, n: int, rng: np.random.RandomState) -> tuple[Floats, list[Floats], Ints]:
        """Draw rows at random."""

    @abstractmethod
    def _points(self, n_points: int) -> Points:
        """Return the rows over which expectations are taken."""

    @abstractmethod
    def _first_posterior(self, X: Floats) -> Floats:
        """Return P(y | x)."""

    @abstractmethod
    def _second_posterior(self, X: Floats, Z: Floats, option: int) -> Floats:
        """Return P(y | x, z) for the costly option at position `option`, counted from 0."""

    @abstractmethod
    def _least_errors(self, X: Floats, costs: Floats) -> Floats:
        """Return each option's least expected error cost given x, shape (n, L + 1)."""

    def _bayes_risk(self, c: Cost, costs: Floats) -> tuple[float, float]:
        """Return the Bayes risk and its error. Subclasses do better when `c` is a number."""
        points = self._points(N_POINTS)
        totals = self._least_errors(points.X, costs) + self._prices(c, points.X)
        return points.mean(totals.min(axis=1))

    def _check_support(self, values: Floats, block: int, name: str) -> None:  # noqa: B027
        """Refuse values that X (block 0) or an option's Z cannot take."""

    def sample(self, n: int, random_state: Seed = None) -> tuple[Floats, Any, Ints]:
        """Draw independent rows.

        Parameters
        ----------
        n : int
            Number of rows.
        random_state : int, RandomState instance or None, default=None
            Seeds the draw.

        Returns
        -------
        X : ndarray of shape (n, n_cheap)
            Cheap features.
        Z : ndarray of shape (n, n_costly), or dict of them
            Costly features; by option name if the task has named options.
        y : ndarray of shape (n,)
            Classes, from 0 to ``n_classes - 1``.
        """
        check_number(n, "n", integer=True, at_least=1)
        X, Z, y = self._draw(n, check_random_state(random_state))
        return X, self._as_given(Z), y

    def posterior(self, X: Table, Z: Any = None) -> Floats:
        """Return the class probabilities given X, or given X and Z.

        Parameters
        ----------
        X : array-like of shape (n, n_cheap)
            Cheap features.
        Z : array-like of shape (n, n_costly) or dict, default=None
            Costly features. With named options, a dict that holds the one that was bought.

        Returns
        -------
        posterior : ndarray of shape (n, n_classes)
            Each row sums to 1.
        """
        X = self._read(X, 0, "X")
        if Z is None:
            return self._first_posterior(X)
        option = 0
        if self.options is not None:
            if not isinstance(Z, Mapping) or len(Z) != 1 or not set(Z) <= set(self.options):
                raise ValueError(
                    f"Z must be a dict with exactly one of the options {list(self.options)}: "
                    "a row buys at most one."
                )
            ((name, Z),) = Z.items()
            option = self.options.index(name)
        Z = self._read(Z, option + 1, "Z")
        if len(Z) != len(X):
            raise ValueError(f"Z has {len(Z)} rows but X has {len(X)}; pass Z for every row.")
        return self._second_posterior(X, Z, option)

    def expected_gain(self, X: Table, *, cost_matrix: Any = None) -> Floats:
        """Return by how much buying Z lowers the least expected error cost.

        Parameters
        ----------
        X : array-like of shape (n, n_cheap)
            Cheap features.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``. By default every error costs 1.

        Returns
        -------
        gain : ndarray of shape (n,), or (n, n_options) with named options
            The gain before paying for Z; never negative.
        """
        errors = self._least_errors(self._read(X, 0, "X"), self._error_costs(cost_matrix))
        gain = np.maximum(errors[:, :1] - errors[:, 1:], 0)
        return gain[:, 0] if self.options is None else gain

    def bayes_predict(self, X: Table, Z: Any = None, *, cost_matrix: Any = None) -> Ints:
        """Return the class of least expected cost given X, or given X and Z.

        Parameters
        ----------
        X : array-like of shape (n, n_cheap)
            Cheap features.
        Z : array-like of shape (n, n_costly) or dict, default=None
            Costly features, as in :meth:`posterior`.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``. By default every error costs 1.

        Returns
        -------
        y : ndarray of shape (n,)
            The Bayes classifier of the first stage, or with Z of the second.
        """
        return (self.posterior(X, Z) @ self._error_costs(cost_matrix)).argmin(axis=1)

    def bayes_route(self, X: Table, c: Cost, *, cost_matrix: Any = None) -> Ints:
        """Return the option of least expected cost. Ties keep the first stage.

        Parameters
        ----------
        X : array-like of shape (n, n_cheap)
            Cheap features.
        c : float, callable or dict
            Cost of deferring: a number, a function of X, or one of those by option name.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``, in the units of `c`.

        Returns
        -------
        route : ndarray of shape (n,)
            0 for the first stage, and 1..L for the costly options.
        """
        X, costs = self._read(X, 0, "X"), self._error_costs(cost_matrix)
        totals = self._least_errors(X, costs) + self._prices(c, X)
        rounding = 1e-14 * np.abs(costs).max()  # a few sums' worth, so that exact ties stay ties
        return (totals <= totals.min(axis=1, keepdims=True) + rounding).argmax(axis=1)

    def bayes_defer(self, X: Table, c: Cost, *, cost_matrix: Any = None) -> Bools:
        """Say where the expected gain exceeds the cost.

        Parameters
        ----------
        X : array-like of shape (n, n_cheap)
            Cheap features.
        c : float, callable or dict
            Cost of deferring: a number, a function of X, or one of those by option name.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``, in the units of `c`.

        Returns
        -------
        deferred : ndarray of shape (n,), dtype=bool
            Where the Bayes router buys Z.
        """
        return self.bayes_route(X, c, cost_matrix=cost_matrix) > 0

    def bayes_model(self, c: Cost, *, cost_matrix: Any = None) -> "BayesModel":
        """Return the Bayes classifiers and router as one model.

        Parameters
        ----------
        c : float, callable or dict
            Cost of deferring: a number, a function of X, or one of those by option name.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``, in the units of `c`.

        Returns
        -------
        model : object
            Has ``defer(X)``, ``route(X)`` and ``predict(X, Z)``, with Z for all rows.
        """
        return BayesModel(self, c, self._error_costs(cost_matrix))

    def bayes_risk(self, c: Cost, *, cost_matrix: Any = None) -> float:
        """Return the least risk of any two-stage model.

        Parameters
        ----------
        c : float, callable or dict
            Cost of deferring: a number, a function of X, or one of those by option name.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``, in the units of `c`.

        Returns
        -------
        risk : float
            The Bayes 0-1-c risk. :meth:`evaluate` reports its numerical error.
        """
        return self._bayes_risk(c, self._error_costs(cost_matrix))[0]

    def optimal_hinge_risk(self, c: Cost, *, cost_matrix: Any = None) -> float:
        """Return the least hinge_c risk over all score functions and routers.

        Parameters
        ----------
        c : float, callable or dict
            Cost of deferring: a number, a function of X, or one of those by option name.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``, in the units of `c`. As in training, each
            row's minimum is subtracted first.

        Returns
        -------
        risk : float
            ``K / (K - 1)`` times the Bayes risk.
        """
        regrets = _without_row_minima(self._error_costs(cost_matrix))
        return self.n_classes / (self.n_classes - 1) * self._bayes_risk(c, regrets)[0]

    def risk(
        self, model: Any, c: Cost, *, cost_matrix: Any = None, n_points: int = N_POINTS
    ) -> float:
        """Return a fitted model's population risk.

        Parameters
        ----------
        model : object
            Anything with ``defer(X)`` and ``predict(X, Z)``, or an estimator, pipeline or
            search that was fitted on this task's X and Z or on the one table ``[X, Z]``.
        c : float, callable or dict
            Cost of deferring: a number, a function of X, or one of those by option name.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``, in the units of `c`.
        n_points : int, default=65536
            Rows on which the model is called, rounded up to a power of two. A finite task
            uses its support instead.

        Returns
        -------
        risk : float
            The 0-1-c risk. :meth:`evaluate` splits it and reports its numerical error.
        """
        return self._evaluate(model, c, cost_matrix, n_points, hinge=False).risk

    def evaluate(
        self, model: Any, c: Cost, *, cost_matrix: Any = None, n_points: int = N_POINTS
    ) -> RiskReport:
        """Split a fitted model's excess risk between its stages and its router.

        Each row is judged by the posterior given the features that it paid for, so a model
        gains nothing by looking at the Z of a row that it keeps.

        Parameters
        ----------
        model : object
            As in :meth:`risk`. If it has ``hinge_scores``, its hinge_c risk is reported too.
        c : float, callable or dict
            Cost of deferring: a number, a function of X, or one of those by option name.
        cost_matrix : array-like of shape (n_classes, n_classes), default=None
            Error costs as ``[true, predicted]``, in the units of `c`.
        n_points : int, default=65536
            As in :meth:`risk`.

        Returns
        -------
        report : RiskReport
            The risk, its parts and their numerical errors.
        """
        return self._evaluate(model, c, cost_matrix, n_points, hinge=True)

    def _evaluate(
        self, model: Any, c: Cost, cost_matrix: Any, n_points: int, *, hinge: bool
    ) -> RiskReport:
        # Only the excess is summed over the points. It is small and vanishes wherever the
        # model is right, so it is integrated far more accurately than the risk itself would be.
        costs, points = self._error_costs(cost_matrix), self._points(n_points)
        regrets, X, K = _without_row_minima(costs), points.X, self.n_classes
        totals = self._least_errors(X, regrets) + self._prices(c, X)
        option_regret = totals - totals.min(axis=1, keepdims=True)
        posteriors = [self._first_posterior(X)]
        posteriors += [self._second_posterior(X, Z, option) for option, Z in enumerate(points.Z)]
        class_costs = np.stack(posteriors, axis=1) @ regrets
        least_costs = class_costs.min(axis=2)

        judged = JudgedModel(model, X, points.Z, self.options)
        rows, route = np.arange(len(X)), judged.route()
        predicted = judged.predict(K)
        stage_regret = class_costs[rows, route, predicted] - least_costs[rows, route]
        figures = {
            "bayes_risk": self._bayes_risk(c, costs),
            "excess": points.mean(stage_regret + option_regret[rows, route]),
            "first_stage_excess": points.mean(stage_regret * (route == 0)),
            "second_stage_excess": points.mean(stage_regret * (route > 0)),
            "routing_excess": points.mean(option_regret[rows, route]),
            "deferral_rate": points.mean(route > 0),
        }
        figures["risk"] = _add(figures["bayes_risk"], figures["excess"])
        if hinge and (outputs := judged.hinge_outputs(K)) is not None:
            weights, scores = outputs
            scale = K / (K - 1)
            hinges = (class_costs * np.maximum(scores + 1 / (K - 1), 0)).sum(axis=2)
            hinge_regret = np.maximum(hinges - scale * least_costs, 0) + scale * option_regret
            figures["hinge_excess"] = points.mean((weights * hinge_regret).sum(axis=1))
            least, error = self._bayes_risk(c, regrets)
            figures["hinge_risk"] = _add((scale * least, scale * error), figures["hinge_excess"])
            # The excess bounds the decisions of the largest score and weight, and no others.
            used, slack = scores[rows, route], _ROUNDING * max(1, np.abs(scores).max())
            other_class = used[rows, predicted] < used.max(axis=1) - slack
            other_route = weights[rows, route] < weights.max(axis=1) - _ROUNDING
            if (other_class | other_route).any():
                excess, error = figures["hinge_excess"]
                figures["hinge_excess"] = UnusedExcess(excess), error
        return RiskReport(
            **{name: value for name, (value, _) in figures.items()},
            error={name: error for name, (_, error) in figures.items()},
        )

    def _as_given(self, Z: list[Floats]) -> Any:
        return Z[0] if self.options is None else dict(zip(self.options, Z, strict=True))

    def _read(self, values: Table, block: int, name: str) -> Floats:
        values = check_array(values, dtype=float, ensure_min_samples=0, input_name=name)
        if values.shape[1] != self._widths[block]:
            raise ValueError(
                f"{name} has {values.shape[1]} columns, but this task's has {self._widths[block]}."
            )
        self._check_support(values, block, name)
        return values

    def _error_costs(self, cost_matrix: Any) -> Floats:
        costs = read_cost_matrix(cost_matrix, np.arange(self.n_classes))
        return 1 - np.eye(self.n_classes) if costs is None else costs

    def _prices(self, c: Cost, X: Floats) -> Floats:
        """Return what each option costs each row, shape (n, L + 1)."""
        prices = read_costs(c, X, self.options or [DEFAULT_OPTION])
        return np.column_stack([np.zeros(len(X)), prices])


@dataclass(frozen=True, eq=False)
class BayesModel:
    """The Bayes router and the Bayes classifier of each stage."""

    task: TwoStageTask
    c: Cost
    cost_matrix: Floats

    def route(self, X: Table) -> Ints:
        """Return 0 for the first stage and 1..L for the task's options."""
        return self.task.bayes_route(X, self.c, cost_matrix=self.cost_matrix)

    def defer(self, X: Table) -> Bools:
        """Say which rows buy Z."""
        return self.route(X) > 0

    def predict(self, X: Table, Z: Any) -> Ints:
        """Answer each row from the stage that it is routed to."""
        options = self.task.options
        bought = [Z] if options is None else [{name: Z[name]} for name in options]
        answers = [
            self.task.bayes_predict(X, block, cost_matrix=self.cost_matrix)
            for block in (None, *bought)
        ]
        return np.array(answers)[self.route(X), np.arange(len(answers[0]))]


def _without_row_minima(costs: Floats) -> Floats:
    return costs - costs.min(axis=1, keepdims=True)


def _add(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    """Add two figures, and their errors."""
    return a[0] + b[0], a[1] + b[1]
