"""The result of comparing purchasing policies, as text and as frames."""

import math
from dataclasses import dataclass
from itertools import chain
from textwrap import fill
from typing import Any

from sklearn.utils import Bunch

from .._data.checks import check_choice
from ._text import align, few_of, money_format, percent, with_interval

NEVER, CASCADE, MODEL = "never buy", "confidence cascade", "model"


@dataclass(frozen=True, repr=False, eq=False)
class PolicyReport:
    """How a model compares with simpler purchasing policies.

    :func:`compare_policies` makes it. Print it, or convert it with :meth:`to_frame`.

    Attributes
    ----------
    policies : dict of str to Bunch
        The figures of ``"never buy"``, ``"always buy"`` (``"always buy <option>"`` for each
        of several options), ``"confidence cascade"``, any rivals and ``"model"``. A
        ``ModelRouter`` has ``"always <model>"`` in place of the first two. Costs are means a row,
        in the units of the model's prices.
        Only a classifier has figures that count errors or name classes.

        - ``n_rows``: the number of rows.
        - ``error``: the share of wrong predictions.
        - ``error_cost``: what the predictions cost, which for a regressor is its loss.
        - ``share_bought``, ``spend``: the share of rows that buy anything, and the cost.
        - ``risk``, ``risk_low``, ``risk_high``: ``error_cost + spend``, with its interval.
        - ``excess``, ``excess_low``, ``excess_high``: the policy's risk minus the model's,
          with its paired interval. Above zero, the model is better.
        - ``uncovered``: only if some rows lack costly cells, so that all figures are estimates.
          The share of rows for which the policy buys what the log can't judge.
        - ``errors_fixed``, ``errors_introduced``: the number of rows that the policy gets
          right and the first stage wrong, and the reverse. Weights don't enter them.
        - ``break_even_price``: the mean bill of a row that buys at which these same purchases
          would tie with never buying. NaN if nothing is bought.
        - ``recall``, ``precision``: dicts by class. Recall is the share of a class's rows that
          are found, and precision the share of its predictions that are right. Their intervals
          are in ``recall_low``, ``recall_high``, ``precision_low`` and ``precision_high``.
        - ``cases``: a dict of each class's number of rows.
    groups : dict
        For each value of the grouping column, the same as ``policies``. Empty without one.
    rows : Bunch of ndarray of shape (n_samples,)
        For each row, the model's ``stage`` (``"first stage"``, or the groups bought, joined by
        ``" + "``), ``spend``, ``y_true``, ``first_stage_prediction``, ``prediction`` and
        ``error_cost``, and its ``group`` if there are groups. A two-stage model also gives
        ``expected_gain`` (``expected_gain_<option>`` for each of several options), which is
        NaN unless its router estimates it. A ``ModelRouter`` has no ``y_true`` and no first stage.
        A row that lacks what the model would buy has the prediction from what it has, and an
        ``error_cost`` of NaN.
    confidence : float
        The level of the intervals.
    index : pandas.Index or None
        The index of X, if it had one.
    path : tuple
        The groups that always buying and the cascade take in turn, if a row may buy several.
    rivals : tuple
        The names of the rivals among the policies.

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
    rivals: tuple[str, ...] = ()

    @property
    def break_even_price(self) -> float:
        """The mean price at which the model's purchases would tie with never buying."""
        return self.policies[MODEL].break_even_price

    def to_frame(self, table: str = "policies") -> Any:
        """Return one of the report's tables as a pandas frame.

        Parameters
        ----------
        table : {"policies", "groups", "rows", "classes", "group_classes"}, default="policies"
            One line for each policy, for each group and policy, for each row of X, for each
            policy and class, or for each group, policy and class.

        Returns
        -------
        frame : pandas.DataFrame
            Its columns are the figures of the attribute of that name. Those by class are
            ``recall`` and ``precision`` with their intervals, and ``cases``.
        """
        check_choice(table, "table", ("policies", "groups", "rows", "classes", "group_classes"))
        pd = import_pandas({"classes": "policies", "group_classes": "groups"}.get(table, table))
        if table.startswith("group") and not self.groups:
            raise ValueError("This report has no groups. Pass groups to compare_policies.")
        if table.endswith("classes"):
            if "recall" not in self.policies[MODEL]:
                raise ValueError("This report has no classes, because the model predicts none.")
            by_group = self.groups if table == "group_classes" else {None: self.policies}
            cells = {
                (group, name, label): {k: v[label] for k, v in own.items() if isinstance(v, dict)}
                for group, policies in by_group.items()
                for name, own in policies.items()
                for label in own.cases
            }
            index = pd.MultiIndex.from_tuples(cells, names=["group", "policy", "class"])
            frame = pd.DataFrame(list(cells.values()), index=index)
            return frame.droplevel("group") if table == "classes" else frame
        if table == "rows":
            return pd.DataFrame(dict(self.rows), index=self.index)
        if table == "policies":
            names = pd.Index(self.policies, name="policy")
            return pd.DataFrame(list(map(_flat, self.policies.values())), index=names)
        lines = {(g, name): _flat(f) for g, p in self.groups.items() for name, f in p.items()}
        index = pd.MultiIndex.from_tuples(lines, names=["group", "policy"])
        return pd.DataFrame(list(lines.values()), index=index)

    def __repr__(self) -> str:
        model = self.policies[MODEL]
        cost = money_format(figures.risk for figures in self.policies.values())
        level = f"{100 * self.confidence:g}%"
        table = [["", *_basics(model, cost), f"risk [{level}]", f"minus the model's [{level}]"]]
        for name, figures in self.policies.items():
            excess = "" if name == MODEL else _interval(figures, "excess", f"+{cost}")
            basics = _basics(figures, cost).values()
            table.append([str(name), *basics, _interval(figures, "risk", cost), excess])
        lines = [f"Purchasing policies on {model.n_rows:,} rows", "", *align(table), ""]
        if "uncovered" in model:
            shares = {name: own.uncovered for name, own in self.policies.items()}
            silent = [f"{percent(share)} under {name}" for name, share in shares.items() if share]
            lines.append("Some rows lack costly cells, so these figures are estimates.")
            lines += [f"The log can't judge all rows: not {', '.join(silent)}."] * bool(silent)
            lines.append("")
        if "recall" in model:
            lines += [*self._class_lines(level), ""]
        if self.path:
            who = (
                "Always buying and the cascade take"
                if NEVER in self.policies
                else "The cascade calls"
            )
            lines.append(fill(f"{who} {few_of(self.path, 12)}.", 88))
        lines += self._purchase_lines(cost) if model.share_bought else ["The model buys nothing."]
        if self.groups:
            lines += ["", "The model by group", "", *self._group_lines(cost, level)]
        if self.groups and "recall" in model:
            lines += ["", *self._case_lines(level)]
        return "\n".join(lines).rstrip()

    def _purchase_lines(self, cost: str) -> list[str]:
        model = self.policies[MODEL]
        if NEVER not in self.policies:
            return []
        saved = self.policies[NEVER].error_cost - model.error_cost
        effect = f"lower the loss by {saved:{cost}} a row"
        if "errors_fixed" in model:
            effect = (
                f"fix {model.errors_fixed:,} error(s) and introduce {model.errors_introduced:,}"
            )
        each = "for each row that buys" if self.path else "each"
        return [
            f"The model's purchases {effect}.",
            f"They break even at a price of {model.break_even_price:{cost}}, and cost "
            f"{model.spend / model.share_bought:{cost}} {each}.",
        ]

    def _class_lines(self, level: str, limit: int = 10) -> list[str]:
        model, others = self.policies[MODEL], [NEVER, *self.rivals]
        titles = ["recall without buying", *(f"recall of {name}" for name in self.rivals)]
        table = [["class", "cases", f"recall [{level}]", f"precision [{level}]", *titles]]
        for label in list(model.recall)[:limit]:
            own = (_share(model, name, label) for name in ("recall", "precision"))
            recalls = (percent(self.policies[name].recall[label]) for name in others)
            table.append([str(label), f"{model.cases[label]:,}", *own, *recalls])
        return align(table) + _more(len(model.recall) - limit, "classes")

    def _case_lines(self, level: str, limit: int = 20) -> list[str]:
        """Show each group's cases and recall, for all classes of two or the rarest of more."""
        cases = self.policies[MODEL].cases
        labels = sorted(filter(cases.get, cases), key=cases.get)[:2]
        titles = ([f"cases of {label}", f"recall [{level}]"] for label in labels)
        table = [["", *chain.from_iterable(titles)]]
        for group, policies in list(self.groups.items())[:limit]:
            own = policies[MODEL]
            cells = ([f"{own.cases[label]:,}", _share(own, "recall", label)] for label in labels)
            table.append([str(group), *chain.from_iterable(cells)])
        return align(table) + _more(len(self.groups) - limit, "group_classes")

    def _group_lines(self, cost: str, level: str, limit: int = 20) -> list[str]:
        fixed = [name for name in self.policies if name not in (CASCADE, MODEL, *self.rivals)]
        reference = NEVER if NEVER in fixed else min(fixed, key=lambda n: self.policies[n].risk)
        saving = "saved by buying" if reference == NEVER else f"saved against {reference}"
        table = [["", "rows", *_basics(self.policies[MODEL], cost), "risk", f"{saving} [{level}]"]]
        for group, policies in list(self.groups.items())[:limit]:
            model, saved = policies[MODEL], _interval(policies[reference], "excess", f"+{cost}")
            size, risk = f"{model.n_rows:,}", f"{model.risk:{cost}}"
            table.append([str(group), size, *_basics(model, cost).values(), risk, saved])
        return align(table) + _more(len(self.groups) - limit, "groups")


def import_pandas(attribute: str) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError(
            f"to_frame needs pandas. Install it, or read the attribute {attribute}."
        ) from error
    return pd


def _flat(figures: Bunch) -> dict[str, Any]:
    """Leave out the figures of each class, which have a table of their own."""
    return {name: value for name, value in figures.items() if not isinstance(value, dict)}


def _basics(figures: Bunch, cost: str) -> dict[str, str]:
    first = {"loss": f"{figures.error_cost:{cost}}"}
    if "error" in figures:
        first = {"error": percent(figures.error)}
    return first | {"bought": percent(figures.share_bought), "spend": f"{figures.spend:{cost}}"}


def _interval(figures: Bunch, name: str, spec: str) -> str:
    return with_interval(figures[name], figures[f"{name}_low"], figures[f"{name}_high"], spec)


def _share(figures: Bunch, name: str, label: Any) -> str:
    value, low, high = (figures[name + end][label] for end in ("", "_low", "_high"))
    return percent(value) + ("" if math.isnan(low) else f" [{100 * low:.1f}, {100 * high:.1f}]")


def _more(count: int, table: str) -> list[str]:
    return [f'... and {count:,} more in to_frame("{table}")'] * (count > 0)
