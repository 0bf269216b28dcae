"""Draw a series of a monitor's reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._plotting import REFERENCE, as_percent, as_text, get_axes
from .report import MonitorReport

#: More lines, rows of alarms or labels than these can't be told apart.
_MAX_GROUPS, _MAX_SUBJECTS, _MAX_TICKS = 8, 10, 13
_ALARM = "tab:red"


def plot_reports(reports: Mapping[Any, MonitorReport], figure: Any, owner: object) -> Any:
    if figure is None:
        figure = get_axes(None, owner).figure
        figure.clear()
        figure.set_size_inches(8, 6.5)
    series = list(reports.values())
    subjects = _subjects(series)
    heights = [3, 3, 0.6 + 0.35 * len(subjects)]
    top, middle, bottom = axes = figure.subplots(3, sharex=True, height_ratios=heights)
    _draw_risk(top, series)
    _draw_shares(middle, series)
    _draw_alarms(bottom, subjects)
    for place in (k for k, report in enumerate(series) if report.alarms):
        for ax in axes:
            ax.axvspan(place - 0.5, place + 0.5, color=_ALARM, alpha=0.08, linewidth=0)
    ticks = range(0, len(series), -(-len(series) // _MAX_TICKS))
    labels = [as_text(name) for name in list(reports)[:: ticks.step]]
    slant = {"rotation": 30, "ha": "right"} if max(map(len, labels)) > 5 else {}
    bottom.set_xticks(ticks, labels, **slant)
    bottom.set_xlim(-0.5, len(series) - 0.5)
    figure.align_ylabels(axes)
    return figure


def _draw_risk(ax: Any, series: list[MonitorReport]) -> None:
    ax.plot([own.expected_risk for own in series], "o-", color="black", label="risk, no labels")
    if any(own.n_labelled for own in series):
        observed = [own.observed_risk for own in series]
        ax.plot(observed, "D", color="tab:orange", markersize=5, label="risk, with labels")
    ax.plot([own.spend for own in series], ".-", color="0.55", label="spend")
    ax.axhline(series[0].reference_risk, linestyle=":", label="reference", **REFERENCE)
    ax.axhline(series[0].reference_spend, linestyle=":", **REFERENCE)
    ax.set_ylabel("Cost of a row")
    ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    _legend(ax)


def _draw_shares(ax: Any, series: list[MonitorReport]) -> None:
    usual = series[0].reference_shares
    shares = {name: np.array([own.shares[name] for own in series]) for name in usual}
    bought = [name for name, own in shares.items() if (own > 0).any() or usual[name]]
    moves = {name: np.nanmax(np.abs(shares[name] - usual[name]), initial=0) for name in bought}
    shown = sorted(bought, key=lambda name: -moves[name])[:_MAX_GROUPS]
    for name in (name for name in bought if name in shown):
        (line,) = ax.plot(shares[name], ".-", label=as_text(name))
        ax.axhline(usual[name], linestyle=":", linewidth=1, color=line.get_color())
    ax.set_ylabel("Rows that bought")
    ax.set_ylim(-0.03, None)
    as_percent(ax.yaxis)
    if shown:
        _legend(ax, None if len(shown) == len(bought) else f"{len(shown)} of {len(bought)} groups")


def _subjects(series: list[MonitorReport]) -> dict[str, list[int]]:
    """Return the batches in which each subject has an alarm."""
    found: dict[str, list[int]] = {}
    for place, report in enumerate(series):
        for subject, _, kind in report.alarms:
            found.setdefault(f"({kind})" if subject is None else as_text(subject), []).append(place)
    if len(names := list(found)) > _MAX_SUBJECTS:
        rest = [place for name in names[_MAX_SUBJECTS - 1 :] for place in found.pop(name)]
        found[f"({len(names) - len(found)} others)"] = rest
    return found


def _draw_alarms(ax: Any, subjects: dict[str, list[int]]) -> None:
    for row, places in enumerate(subjects.values()):
        ax.plot(places, [row] * len(places), "s", color=_ALARM)
    ax.set_yticks(range(len(subjects)), list(subjects))
    ax.set(ylabel="Alarms", ylim=(max(len(subjects), 1) - 0.4, -0.6))
    ax.grid(axis="y", alpha=0.3)
    if not subjects:
        ax.text(0.5, 0.5, "none", ha="center", va="center", transform=ax.transAxes)


def _legend(ax: Any, title: str | None = None) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, title=title)
