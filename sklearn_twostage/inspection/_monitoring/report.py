"""What a monitor found in one batch."""

import math
from dataclasses import dataclass
from textwrap import fill
from typing import Any, NamedTuple

from ..._state import packed, reduced, unpacked
from ..._storage.codec import stored
from .._text import align, money_format, percent

#: A printed report lists no more groups than this.
_SHOWN_GROUPS = 20


@stored("alarm")
class Alarm(NamedTuple):
    """A column's or a group's name, or None, and a sentence on what is wrong."""

    subject: Any
    message: str
    kind: str = "source"

    def __str__(self) -> str:
        return self.message


@dataclass(repr=False)
class MonitorReport:
    """What :meth:`Monitor.check` found in a batch. Print it, or read its attributes.

    It holds no rows, so it can be kept as a record. Amounts are means by row, in the user's money.

    Attributes
    ----------
    n_rows : int
        The size of the batch.
    alarms : list
        Each has a ``message``, a ``subject`` and a ``kind``. If that is "source", the subject is
        the name of the column or group at fault; an array's columns go by position. If it is
        "population", or "labels" for errors that cost more than expected, the subject is None.
    notes : list of str
        What could not be judged, and why.
    unjudged : list
        The groups that some rows asked for, but too few here or in the reference to judge them.
    expected_risk, reference_risk : float
        Error cost plus spend, estimated without the batch's labels; and the same of the reference.
    standard_error : float
        Of `expected_risk`, since the reference has only so many labels. NaN if it has none.
    assumption : str
        What `expected_risk` rests on.
    n_labelled : int
        The number of rows whose label has come in.
    observed_risk : float
        `expected_risk`, corrected by those labels; with all of them, the true risk. NaN without
        any. It is biased if a row's outcome decides how soon its label comes.
    spend, reference_spend : float
        The mean bill.
    shares, reference_shares : dict
        For each group, the share of rows that bought it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import Monitor
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0).fit(X[::2], y[::2])
    >>> report = Monitor(model).fit(X[1::2]).check(X[:5])
    >>> report.alarms, report.notes
    ([], ['The batch has too few rows to judge: 5, where 20 are needed.'])
    """

    n_rows: int
    alarms: list[Alarm]
    notes: list[str]
    unjudged: list[Any]
    expected_risk: float
    reference_risk: float
    standard_error: float
    assumption: str
    n_labelled: int
    observed_risk: float
    spend: float
    reference_spend: float
    shares: dict[Any, float]
    reference_shares: dict[Any, float]

    def __repr__(self) -> str:
        count = len(self.alarms)
        verdict = f"{count} alarm{'s' * (count > 1)}" if count else "no alarm"
        verdict += ", but not all could be judged" * bool(self.notes and not count)
        lines = [f"A batch of {self.n_rows:,} rows: {verdict}", ""]
        for mark, texts in (("!", self.alarms), ("-", self.notes)):
            style = {"initial_indent": f"{mark} ", "subsequent_indent": "  "}
            lines += [fill(str(text), 88, **style) for text in texts]  # type: ignore[arg-type]
        lines += [""] * bool(self.alarms or self.notes)
        return "\n".join([*lines, *self._table(), "", fill(self.assumption, 88)])

    def _table(self) -> list[str]:
        spec = money_format([self.expected_risk, self.reference_risk, self.observed_risk])

        def amounts(*values: float) -> list[str]:
            return ["-" if math.isnan(value) else f"{value:{spec}}" for value in values]

        table = [["", "batch", "reference"]]
        table.append(["expected risk", *amounts(self.expected_risk, self.reference_risk)])
        if not math.isnan(self.standard_error):
            table.append(["  its standard error", *amounts(self.standard_error), ""])
        if self.n_labelled:
            table.append(
                [f"risk with {self.n_labelled:,} labels", *amounts(self.observed_risk), ""]
            )
        table.append(["spend", *amounts(self.spend, self.reference_spend)])
        shares = {name: (own, self.reference_shares[name]) for name, own in self.shares.items()}
        bought = [name for name, pair in shares.items() if any(share > 0 for share in pair)]
        if len(bought) > _SHOWN_GROUPS:
            bought.sort(key=lambda name: -abs(shares[name][0] - shares[name][1]))
        table += [
            [f"bought {name}", *map(percent, shares[name])] for name in bought[:_SHOWN_GROUPS]
        ]
        more = len(bought) - _SHOWN_GROUPS
        return align(table) + [f"... and {more} more in shares"] * (more > 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self)

    def __getstate__(self) -> dict[str, Any]:
        return packed(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(unpacked(type(self), state))
