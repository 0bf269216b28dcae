"""The result of comparing purchasing policies, as text and as frames."""

import math
from dataclasses import dataclass
from typing import Any

from sklearn.utils import Bunch

from .._data.checks import check_choice

NEVER, CASCADE, MODEL = "never buy", "confidence cascade", "model"


@dataclass(frozen=True, repr=False, eq=False)
class PolicyReport:
    """How a two-stage model compares with simpler purchasing policies.

    :func:`compare_policies` makes it. Print it, or convert it with :meth:`to_frame`.

    Attributes
    ----------
    policies : dict of str to Bunch
        The figures of ``"never buy"``, ``"always buy"`` (``"always buy <option>"`` for each
        of several options), ``"confidence cascade"`` and ``"model"``. Costs are means a row,
        in the units of the model's cost matrix or else of one error.

        - ``n_rows``: the number of rows.
        - ``error``, ``error_cost``: the share of wrong predictions, and their cost.
        - ``share_bought``, ``spend``: the share of rows deferred, and their cost.
        - ``risk``, ``risk_low``, ``risk_high``: ``error_cost + spend``, with its interval.
        - ``excess``, ``excess_low``, ``excess_high``: the policy's risk minus the model's,
          with its paired interval. Above zero, the model is better.
        - ``errors_fixed``, ``errors_introduced``: the number of rows that the policy gets
          right and the first stage wrong, and the reverse. Weights don't enter them.
        - ``break_even_price``: the mean price of a purchase at which these same purchases
          would tie with never buying. NaN if nothing is bought.
    groups : dict
        For each value of the grouping column, the same as ``policies``. Empty without one.
    rows : Bunch of ndarray of shape (n_samples,)
        For each row, the model's ``stage`` (``"first stage"`` or the option's name),
        ``expected_gain`` (``expected_gain_<option>`` for each of several options; NaN unless
        the model has that method), ``spend``, ``y_true``, ``first_stage_prediction``,
        ``prediction`` and ``error_cost``, and its ``group`` if there are groups.
    confidence : float
        The level of the intervals.
    index : pandas.Index or None
        The index of X, if it had one.
    path : tuple
        The groups that always buying and the cascade take in turn, if a row may buy several.

    Examples
    --------
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import compare_policies
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(400, random_state=0)
    >>> model = TwoStageClassifier(random_state=0).fit(X[:200], Z[:200], y[:200])
    >>> report = compare_policies(model, X[200:], y[200:], Z=Z[200:])
    >>> report.to_frame().loc["always buy", ["share_bought", "spend"]].round(2).tolist()
    [1.0, 0.05]
    """

    policies: dict[str, Bunch]
    groups: dict[Any, dict[str, Bunch]]
    rows: Bunch
    confidence: float
    index: Any = None
    path: tuple[Any, ...] = ()

    @property
    def break_even_price(self) -> float:
        """The mean price at which the model's purchases would tie with never buying."""
        return self.policies[MODEL].break_even_price

    def to_frame(self, table: str = "policies") -> Any:
        """Return one of the report's tables as a pandas frame.

        Parameters
        ----------
        table : {"policies", "groups", "rows"}, default="policies"
            One line for each policy, for each group and policy, or for each row of X.

        Returns
        -------
        frame : pandas.DataFrame
            Its columns are the figures of the attribute of that name.
        """
        check_choice(table, "table", ("policies", "groups", "rows"))
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError(
                f"to_frame needs pandas. Install it, or read the attribute {table}."
            ) from error
        if table == "rows":
            return pd.DataFrame(dict(self.rows), index=self.index)
        if table == "policies":
            names = pd.Index(self.policies, name="policy")
            return pd.DataFrame(list(map(_flat, self.policies.values())), index=names)
        if not self.groups:
            raise ValueError("This report has no groups. Pass groups to compare_policies.")
        lines = {(g, name): _flat(f) for g, p in self.groups.items() for name, f in p.items()}
        index = pd.MultiIndex.from_tuples(lines, names=["group", "policy"])
        return pd.DataFrame(list(lines.values()), index=index)

    def __repr__(self) -> str:
        model = self.policies[MODEL]
        # Three significant digits of the largest risk, and the same decimals for all costs.
        largest = max(abs(figures.risk) for figures in self.policies.values()) or 1.0
        cost = f",.{max(0, 2 - math.floor(math.log10(largest)))}f"
        level = f"{100 * self.confidence:g}%"
        table = [
            ["", "error", "bought", "spend", f"risk [{level}]", f"minus the model's [{level}]"]
        ]
        for name, figures in self.policies.items():
            excess = "" if name == MODEL else _interval(figures, "excess", f"+{cost}")
            table.append([name, *_basics(figures, cost), _interval(figures, "risk", cost), excess])
        lines = [f"Purchasing policies on {model.n_rows:,} rows", "", *_align(table), ""]
        if model.share_bought:
            lines += [
                f"The model's purchases fix {model.errors_fixed:,} error(s) and introduce "
                f"{model.errors_introduced:,}.",
                f"They break even at a price of {model.break_even_price:{cost}}, and cost "
                f"{model.spend / model.share_bought:{cost}} each.",
            ]
        else:
            lines.append("The model buys nothing.")
        if self.groups:
            lines += ["", "The model by group", "", *self._group_lines(cost, level)]
        return "\n".join(lines)

    def _group_lines(self, cost: str, level: str, limit: int = 20) -> list[str]:
        table = [["", "rows", "error", "bought", "spend", "risk", f"saved by buying [{level}]"]]
        for group, policies in list(self.groups.items())[:limit]:
            model, saved = policies[MODEL], _interval(policies[NEVER], "excess", f"+{cost}")
            size, risk = f"{model.n_rows:,}", f"{model.risk:{cost}}"
            table.append([str(group), size, *_basics(model, cost), risk, saved])
        more = len(self.groups) - limit
        return _align(table) + [f'... and {more:,} more in to_frame("groups")'] * (more > 0)


def _flat(figures: Bunch) -> dict[str, Any]:
    """Leave out the figures of each class, which have a table of their own."""
    return {name: value for name, value in figures.items() if not isinstance(value, dict)}


def _basics(figures: Bunch, cost: str) -> list[str]:
    return [f"{figures.error:.1%}", f"{figures.share_bought:.1%}", f"{figures.spend:{cost}}"]


def _interval(figures: Bunch, name: str, spec: str) -> str:
    value, low, high = (figures[name + end] for end in ("", "_low", "_high"))
    return f"{value:{spec}}" + ("" if math.isnan(low) else f" [{low:{spec}}, {high:{spec}}]")


def _align(table: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in table
    ]
