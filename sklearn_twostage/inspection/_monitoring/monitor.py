"""The monitor: a reference's summaries, against which batches are checked."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..._data.checks import check_number
from ..._data.header import listing
from ..._data.warn import TwoStageWarning, warn_caller
from ..._policy.acquisition import Acquisition
from ..._policy.policy import policy_of
from ..._state import VersionedEstimator, atomic_fit
from ..._typing import Ints, Table
from ...metrics._draws import find_draws, read_groups
from .._text import few_of, money_format
from .checks import MIN_ROWS, Columns, Population, Purchase, Sample, blame
from .plot import plot_reports
from .report import Alarm, MonitorReport
from .risk import Calibration, Outcomes
from .served import COMPLETE, Served, column_names, sampled

#: How ``alpha`` is shared among the checks of the purchases, the population and the labels.
_PURCHASES, _POPULATION, _LABELS = 0.7, 0.15, 0.15
#: A reference that lacks this share of the results asked for may be another policy's log.
_MANY_EMPTY = 0.25


class Monitor(VersionedEstimator):
    """Tell whether a model in service still works, and which column or group is at fault if not.

    A costly column is seen only in the rows that the policy chose. So each is compared with the
    reference's rows that would have bought it, given all that was known of a row before: its
    level and spread, its gaps, and values that the reference never had. The belief before a
    purchase must also be the mean of the belief after it. Neither changes if other people come,
    as far as the cheap columns show who they are. Read more in :doc:`/guide/monitoring`.

    The monitor keeps quantiles, common categories and regression coefficients, and no rows.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or a pipeline or fitted search that ends in one. If you refit it,
        refit the monitor. To let it survive ``clone``, wrap it in a ``FrozenEstimator``.
    alpha : float, default=0.05
        The greatest chance of any alarm on a batch like the reference.
    costly_features : column selector or dict, default=None
        Each group's columns in the raw table. Needed only if a pipeline's steps rename or combine
        them.

    Attributes
    ----------
    reference_ : MonitorReport
        The reference's own risk, spend and shares. Its ``unjudged`` groups were bought by fewer
        than 20 of its rows, so they can't be watched.

    See Also
    --------
    compare_policies : Judge a model on labelled rows, before it goes into service.

    Examples
    --------
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import Monitor
    >>> from sklearn_twostage.oracles import GaussianTask
    >>> import numpy as np
    >>> X, Z, y = GaussianTask([[0, 4], [1, 6]], n_cheap=1).sample(2500, random_state=0)
    >>> table = np.hstack([X, Z])
    >>> model = TwoStageClassifier(costly_features=[1], random_state=0).fit(table[:1000], y[:1000])
    >>> monitor = Monitor(model).fit(table[1000:2000], y[1000:2000])
    >>> monitor.check(table[2000:]).alarms
    []
    >>> [alarm.subject for alarm in monitor.check(table[2000:] * [1, 0.7]).alarms]
    [1]
    """

    def __init__(self, estimator: Any, *, alpha: float = 0.05, costly_features: Any = None) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.costly_features = costly_features

    @atomic_fit
    def fit(self, X: Table | Acquisition, y: Any = None, *, groups: Any = None) -> "Monitor":
        """Summarise a reference: rows from a time when all was well, which the model has not seen.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} or Acquisition
            Complete rows, or rows that the model has served. If it was fitted with a separate Z,
            those columns follow the cheap ones. A few thousand rows are best.
        y : array-like of shape (n_samples,) or (n_samples, n_models), default=None
            The true answers, or a router's losses, with gaps where they are not known. They correct
            the model's own estimate of its risk.
        groups : str or array-like of shape (n_samples,), default=None
            The name of a column, or one value a row, that is the same for rows that depend on one
            another, such as a patient's visits. Exact copies are found without it.

        Returns
        -------
        self : Monitor
        """
        check_number(self.alpha, "alpha", above=0, below=1)
        self._policy_ = policy = policy_of(self.estimator)
        served = Served.read(policy, X, self.costly_features, is_reference=True)
        _check_reference(served)
        rows, clusters = sampled(served.n_rows), _clusters(served, groups)
        self._columns_ = columns = Columns.fit(served, rows)
        sample = columns.read(served, rows, clusters)
        self._population_ = Population.fit(columns.cheap, sample)
        self._purchases_ = [
            Purchase.fit(group, name, columns, sample)
            for group, name in enumerate(policy.groups)
            if len(sample.buyers(group)) >= MIN_ROWS
        ]
        outcomes = Outcomes.of(served, y, clusters)
        labelled, self._calibration_ = outcomes.labelled(), None
        if len(labelled.actual) >= MIN_ROWS:
            self._calibration_ = Calibration.fit(columns.cheap, labelled)
        self.reference_ = self._report(served, sample, outcomes, None)
        return self

    def check(
        self, batch: Table | Acquisition, y: Any = None, *, groups: Any = None
    ) -> MonitorReport:
        """Compare a batch with the reference. The monitor does not change.

        Parameters
        ----------
        batch : {frame, array-like, sparse matrix} or Acquisition
            Rows that the model has served. In a table, a result that the policy asks for and that
            is missing counts as one that came back empty. An acquisition also knows its failed
            and open orders, the results that were in hand, and the real bills.
        y : array-like of shape (n_samples,) or (n_samples, n_models), default=None
            The true answers, or a router's losses, with NaN or None for those that are not in yet.
        groups : str or array-like of shape (n_samples,), default=None
            As in :meth:`fit`.

        Returns
        -------
        report : MonitorReport
            Print it, or read its ``alarms`` and ``expected_risk``.
        """
        check_is_fitted(self)
        check_number(self.alpha, "alpha", above=0, below=1)
        with warnings.catch_warnings():  # the report says what serving would warn of
            warnings.simplefilter("ignore", TwoStageWarning)
            served = Served.read(self._policy_, batch, self.costly_features)
        if not served.n_rows:
            blank: Any = dict.fromkeys(
                ["expected_risk", "standard_error", "observed_risk", "spend"], np.nan
            )
            blank |= {"n_rows": 0, "n_labelled": 0, "unjudged": [], "notes": [_too_few(0)]}
            return replace(self.reference_, shares=dict.fromkeys(served.groups, np.nan), **blank)
        clusters = _clusters(served, groups)
        sample = self._columns_.read(served, sampled(served.n_rows), clusters)
        outcomes = Outcomes.of(served, y, clusters)
        report = self._report(served, sample, outcomes, self.reference_)
        if served.n_rows < MIN_ROWS:
            return replace(report, notes=[_too_few(served.n_rows)])
        general = self._population_.alarms(sample, _POPULATION * self.alpha)
        broken = [alarm.subject for alarm in general if alarm.subject is not None]
        faults, notes = blame(self._purchases_, sample, _PURCHASES * self.alpha, broken)
        errors = self._label_alarms(outcomes.labelled(), served.unit)
        if faults or broken or errors:
            report.assumption += " The alarms say otherwise, so don't rely on it here."
        return replace(report, alarms=faults + general + errors, notes=notes + report.notes)

    def plot(
        self, reports: Sequence[MonitorReport] | Mapping[Any, MonitorReport], *, figure: Any = None
    ) -> Any:
        """Draw the risk, the purchases and the alarms of a series of batches.

        Parameters
        ----------
        reports : list or dict of MonitorReport
            What :meth:`check` returned, in order of time. A dict's keys label the batches.
        figure : matplotlib Figure or SubFigure, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        figure : matplotlib Figure
            It has three axes. Dotted lines show the reference.
        """
        if isinstance(reports, MonitorReport):
            reports = [reports]
        named = reports if isinstance(reports, Mapping) else dict(enumerate(reports, 1))
        if not named or not all(isinstance(own, MonitorReport) for own in named.values()):
            raise TypeError("reports must be a list or a dict of what check returned, not empty.")
        return plot_reports(named, figure, self)

    def _report(
        self, served: Served, sample: Sample, outcomes: Outcomes, reference: MonitorReport | None
    ) -> MonitorReport:
        """Return the figures of some rows, without any alarm."""
        unit, spend = served.unit, float(served.book.spend().mean())
        expected, labelled = outcomes.expected.mean(), outcomes.labelled()
        observed = expected + labelled.surprise.mean() if len(labelled.actual) else np.nan
        correction, error = self._correction(outcomes)
        risk = float(unit * (expected + correction) + spend)
        shares = dict(
            zip(served.groups, served.book.trace.bought.mean(axis=0).tolist(), strict=True)
        )
        watched = {own.group for own in self._purchases_}
        unjudged = [
            name
            for group, name in enumerate(served.groups)
            if ((count := len(sample.buyers(group))) or shares[name])
            and (count < MIN_ROWS or group not in watched)
        ]
        notes = [
            f"Too few rows asked for {few_of(list(map(repr, unjudged)), 8)} to judge the results: "
            f"the batch and the reference each need {MIN_ROWS}."
        ] * bool(unjudged)
        if waiting := int((served.book.trace.wish >= 0).sum()):
            notes.append(f"{waiting:,} rows wait for a result, and count with their answer so far.")
        source = "as they stand" if self._calibration_ is None else "and the reference's labels"
        return MonitorReport(
            n_rows=served.n_rows,
            alarms=[],
            notes=notes,
            unjudged=unjudged,
            expected_risk=risk,
            standard_error=unit * error,
            reference_risk=reference.expected_risk if reference else risk,
            assumption=f"The expected risk rests on the model's beliefs {source}. It assumes that "
            "rows with the same columns have the same outcomes as before.",
            n_labelled=len(labelled.actual),
            observed_risk=float(unit * observed + spend),
            spend=spend,
            reference_spend=reference.spend if reference else spend,
            shares=shares,
            reference_shares=dict(reference.shares if reference else shares),
        )

    def _correction(self, rows: Outcomes) -> tuple[float, float]:
        return (0.0, np.nan) if self._calibration_ is None else self._calibration_.correction(rows)

    def _label_alarms(self, rows: Outcomes, unit: float) -> list[Alarm]:
        if len(rows.actual) < MIN_ROWS:
            return []
        found = rows.compare() if self._calibration_ is None else self._calibration_.compare(rows)
        if found.excess[0] <= 0 or found.p_values()[0] / 2 >= _LABELS * self.alpha:
            return []
        actual = unit * rows.actual.mean()
        expected = unit * (rows.expected.mean() + self._correction(rows)[0])
        spec = money_format([actual])
        message = (
            f"The errors of the {len(rows.actual):,} labelled rows cost {actual:{spec}} a row, "
            f"where {expected:{spec}} was expected."
        )
        return [Alarm(None, message, "labels")]


def _too_few(n_rows: int) -> str:
    return f"The batch has too few rows to judge: {n_rows}, where {MIN_ROWS} are needed."


def _check_reference(served: Served) -> None:
    if served.n_rows < MIN_ROWS:
        raise ValueError(
            f"The reference has too few rows: {served.n_rows}. Pass at least {MIN_ROWS}, and a few "
            "thousand if you can."
        )
    asked, usual = served.turn > 0, served.book.policy.empty_shares
    for group in np.flatnonzero(asked.any(axis=0)).tolist():
        count = asked[:, group].sum()
        by_chance = (0.5 if usual is None else max(usual[group], 0.5)) ** count
        if served.empty[asked[:, group], group].all() and by_chance < 1e-3:
            raise ValueError(
                f"The reference has no result of {served.groups[group]!r}, in the columns "
                f"{listing(column_names(served.table, group))}, for any of the {count} rows that "
                f"ask for it. {COMPLETE}"
            )
        share = served.empty[asked[:, group], group].mean()
        if count >= MIN_ROWS and share > _MANY_EMPTY and not served.table.schema.empty_is_result:
            warn_caller(
                f"The reference has no result of {served.groups[group]!r} for {share:.0%} of the "
                "rows that ask for it. If it is the log of another policy, the monitor takes those "
                f"gaps for usual, and the reference's risk is wrong. {COMPLETE}"
            )


def _clusters(served: Served, groups: Any) -> Ints:
    groups = read_groups(groups, served.table.X, served.n_rows)
    tables = [served.table.cheap, *map(served.cells, range(len(served.groups)))]
    return find_draws(tables, np.zeros(served.n_rows), np.ones(served.n_rows), groups).clusters
