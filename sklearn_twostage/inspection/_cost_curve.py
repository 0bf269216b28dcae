"""Risk against the price of a purchase."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_finite
from .._data.checks import check_choice
from .._data.warn import warns_once
from .._policy.batch import Batch
from .._policy.policy import Policy
from .._rules.budget import Budget
from .._rules.recall import MinRecall
from .._training.evaluation import Evaluation, Outcome, path_evaluations
from .._typing import Floats, Table
from ._curve import CurveDisplay
from ._plotting import REFERENCE
from ._references import by_route, fixed_policies, pick
from ._report import NEVER

_N_PRICES = 40


class CostCurveDisplay(CurveDisplay):
    """Risk against the price of a purchase, beside never buying and always buying.

    Routing pays at the prices where the curve lies below both straight lines. Create it with
    :meth:`from_estimator` or :meth:`from_path`.

    Parameters
    ----------
    prices : ndarray of shape (n_prices,)
        In rising order.
    risk : ndarray of shape (n_prices,)
        The model's risk at each price.
    never_buy : float
        The risk of the first stage alone. NaN for a ``ModelRouter``, which has none.
    always_buy : ndarray of shape (n_prices,)
        The risk of deferring every row, or of the best single model.
    operating_point : tuple of (float, float), default=None
        The model's own price, and its risk there.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The model's curve.
    ax_ : matplotlib Axes
        The axes with the curve.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    compare_policies : The same comparison at one price, with confidence intervals.

    Examples
    --------
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import CostCurveDisplay
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(400, random_state=0)
    >>> model = TwoStageClassifier(random_state=0).fit(X[:200], Z[:200], y[:200])
    >>> display = CostCurveDisplay.from_estimator(model, X[200:], y[200:], Z=Z[200:])
    >>> display.ax_.get_xlabel()
    'Price of a purchase'
    """

    def __init__(
        self,
        *,
        prices: Floats,
        risk: Floats,
        never_buy: float,
        always_buy: Floats,
        operating_point: tuple[float, float] | None = None,
        name: str | None = None,
    ) -> None:
        self.prices = prices
        self.risk = risk
        self.never_buy = never_buy
        self.always_buy = always_buy
        self.operating_point = operating_point
        self.name = name

    def _points(self) -> tuple[Floats, Floats]:
        return self.prices, self.risk

    def _finish(self, ax: Any, label: str, references: bool) -> None:
        if self.operating_point is not None:
            self._mark(self.operating_point, f"{label} at {self.operating_point[0]:,g}")
        if references:
            has_first_stage = not np.isnan(self.never_buy)
            if has_first_stage:
                never = np.full(len(self.prices), self.never_buy)
                ax.plot(self.prices, never, "--", label="never buy", **REFERENCE)
            # Always buying soon costs far more than the rest, and may leave the picture.
            ax.update_datalim([(self.prices[0], self.always_buy[0])])
            ax.autoscale_view()
            limits = ax.dataLim.frozen()
            label = "always buy" if has_first_stage else "best single model"
            ax.plot(self.prices, self.always_buy, ":", label=label, scaley=False, **REFERENCE)
            ax.dataLim.set(limits)
        ax.set(xlabel="Price of a purchase", ylabel="Risk (error cost plus spend, a row)")
        ax.legend(loc="lower right")

    @classmethod
    @warns_once
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        prices: ArrayLike | None = None,
        option: str | None = None,
        sample_weight: Any = None,
        name: str | None = None,
        references: bool = True,
        ax: Any = None,
        **kwargs: Any,
    ) -> "CostCurveDisplay":
        """Draw the risk of a fitted model on held-out rows, over a range of prices.

        A model that has ``with_cost``, or a search that chose one, is repriced, and so buys less
        as the price rises. Any other keeps its purchases and gives a straight line;
        :meth:`from_path` suits it better.

        Parameters
        ----------
        estimator : estimator
            A fitted two-stage model, or a pipeline or fitted search that ends in one.
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that the model has not seen, as ``estimator.predict`` takes them.
        y : array-like of shape (n_samples,)
            The true answers, as in ``fit``.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            The costly columns of all rows, unless X holds them.
        prices : array-like of shape (n_prices,), default=None
            By default from 0 to well past the model's own price and the one at which always
            buying stops paying.
        option : str, default=None
            With several options, the one whose price varies. The others keep the model's.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default=None
            The curve's name in the legend.
        references : bool, default=True
            Whether to draw never buying and always buying too.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for the curve.

        Returns
        -------
        display : CostCurveDisplay
            The drawn display.
        """
        evaluation = Evaluation(estimator, X, y, Z, sample_weight).check_complete()
        policy, outcome = evaluation.policy, evaluation.run()
        if not policy.one_purchase:
            raise TypeError(
                f"This {policy.owner} buys step by step, and can't be repriced without a "
                "new fit. Fit a cost_path, and pass it to CostCurveDisplay.from_path."
            )
        option, stops = _varied_option(policy, option), by_route(evaluation)
        own = _by_option(policy.price_list.charged, policy)
        never, always = (
            evaluation.mean(stops[k].error_cost)
            for k in (0, 1 + policy.schema.options.index(option))
        )
        worst = evaluation.task.unit * float(
            np.max(evaluation.task.ceiling)
        )  # infinite for a regressor
        marked = float(own[option]) if isinstance(own[option], Real) else np.nan
        if prices is None:
            highest = np.nanmax([3 * (never - always), 2 * marked, evaluation.task.unit / 100])
            prices = np.linspace(0, min(highest, np.fmax(worst, marked)), _N_PRICES)
        grid = _read_prices(prices)
        # A rule was calibrated at the model's own prices, and other routers were trained at them.
        has_gains = not np.isnan(evaluation.step(0).saving).all()
        can_reprice = has_gains and not policy.has_rule(Budget | MinRecall)

        def risk_at(price: float) -> float:
            cost, repriced = own | {option: price}, outcome
            if can_reprice:
                at_cost = replace(policy, price_list=replace(policy.price_list, c=cost))
                choice = Batch(at_cost, evaluation.purchased).first_step().choice()
                repriced = pick(evaluation, stops, 1 + choice)
            return evaluation.mean(repriced.loss(evaluation.prices(cost)))

        inside = grid[0] <= marked <= grid[-1]
        display = cls(
            prices=grid,
            risk=np.array([risk_at(price) for price in grid.tolist()]),
            never_buy=never,
            always_buy=always + grid,
            operating_point=(marked, evaluation.mean(outcome.loss(evaluation.prices())))
            if inside
            else None,
            name=name,
        )
        return display.plot(ax, references=references, **kwargs)

    @classmethod
    @warns_once
    def from_path(
        cls,
        estimators: Sequence[Any],
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        option: str | None = None,
        sample_weight: Any = None,
        name: str | None = None,
        references: bool = True,
        ax: Any = None,
        **kwargs: Any,
    ) -> "CostCurveDisplay":
        """Draw the risk of several models on held-out rows, each at its own ``c``.

        The models' stages may differ. Never buying and always buying then use the best ones.
        For multi-stage models, always buying follows a model's longest path. For routers among
        fixed models, the best single model takes the place of both lines.

        Parameters
        ----------
        estimators : list of estimators
            Models fitted at different costs, such as the result of ``cost_path``.
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that the models have not seen, as their ``predict`` takes them.
        y : array-like of shape (n_samples,)
            The true answers, as in ``fit``.
        Z : {frame, array-like, sparse matrix} or dict, default=None
            The costly columns of all rows, unless X holds them.
        option : str, default=None
            With several options, the one whose price varies. A multi-stage model needs none: it
            is then placed at the mean of its groups' prices.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default=None
            The curve's name in the legend.
        references : bool, default=True
            Whether to draw never buying and always buying too.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for the curve.

        Returns
        -------
        display : CostCurveDisplay
            The drawn display.
        """
        evaluations = path_evaluations(estimators, X, y, Z, sample_weight)
        if option is not None or evaluations[0].policy.one_purchase:
            option = _varied_option(evaluations[0].policy, option)
        evaluations.sort(key=lambda evaluation: _place(evaluation.policy, option))
        bills = [evaluation.prices(evaluation.policy.price_list.c) for evaluation in evaluations]
        fixed = [_fixed(evaluation, option) for evaluation in evaluations]
        mean, never = evaluations[0].mean, [own.pop(NEVER) for own in fixed if NEVER in own]
        always = [outcome for own in fixed for outcome in own.values()]
        display = cls(
            prices=np.array([_place(evaluation.policy, option) for evaluation in evaluations]),
            risk=np.array([mean(t.run().loss(b)) for t, b in zip(evaluations, bills, strict=True)]),
            never_buy=min((mean(outcome.error_cost) for outcome in never), default=np.nan),
            always_buy=np.array(
                [min((mean(o.loss(b)) for o in always), default=np.nan) for b in bills]
            ),
            name=name,
        )
        return display.plot(ax, references=references, **({"marker": "."} | kwargs))


def _varied_option(policy: Policy, option: Any) -> str:
    if option is None and len(policy.schema.options) == 1:
        return policy.schema.options[0]
    check_choice(option, "option", policy.schema.options)
    return option


def _by_option(cost: Any, policy: Policy) -> dict[str, Any]:
    return dict(cost) if isinstance(cost, Mapping) else dict.fromkeys(policy.schema.options, cost)


def _place(policy: Policy, option: str | None) -> float:
    """Return a model's place on the price axis: an option's price, or the mean of all."""
    cost = _by_option(policy.price_list.c, policy)
    prices = list(cost.values()) if option is None else [cost[option]]
    if others := [price for price in prices if not isinstance(price, Real)]:
        raise ValueError(
            "Each of the estimators needs a number as its c, to place it on the price "
            f"axis, got {others[0]!r}. SpendCurveDisplay takes any prices."
        )
    return float(np.mean(prices))


def _fixed(evaluation: Evaluation, option: Any) -> dict[str, Outcome]:
    is_star = evaluation.policy.one_purchase
    paths = (
        [[evaluation.policy.schema.options.index(option)]] if is_star else evaluation.main_paths()
    )
    return fixed_policies(evaluation, paths)


def _read_prices(prices: Any) -> Floats:
    grid = as_finite(prices, "prices")
    if grid.ndim != 1 or len(grid) < 2 or (grid < 0).any():
        raise ValueError(f"prices must list at least two numbers, none negative, got {prices!r}.")
    return np.sort(grid)
