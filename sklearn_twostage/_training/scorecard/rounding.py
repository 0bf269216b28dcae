"""From real points to the steps of a card: whole points, their thresholds and probabilities."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ..._stages.scorecard.card import CardStep, Leads, PointRule, Thresholds, lead_of
from ..._tasks.classes import softmax
from ..._typing import Floats, Ints
from .points import PointModel
from .protocol import Draft, Rows
from .stopping import OFF_PATH, Chain, Reading

#: The most points that the strongest rule may give. Fewer are preferred if they lose little.
_MAX_POINTS = range(5, 13)
#: What one more of those points must gain, in nats.
_SIMPLICITY = 0.3


def _rounded(model: PointModel, unit: float) -> Floats:
    """Round one rule at a time, and let the others make up for it (Babai's nearest plane)."""
    points, covariance = model.points.T / unit, np.linalg.inv(model.hessian)
    n_steps = model.problem.n_steps
    for k in n_steps + np.argsort(-np.ptp(np.c_[model.points, 0 * model.ridge], axis=1)[n_steps:]):
        own = points[:, k] - (np.median(points[:, k]) if len(points) > 1 else 0)
        whole = own.round() * (model.problem.sign(model.terms[k]) * own >= 0)
        pull = covariance[:, k] / covariance[:, k, k, None]
        shift = points[:, k] - own
        points += pull * (whole - own)[:, None]
        covariance -= pull[:, :, None] * covariance[:, k, None]
        points[:, k] -= shift
    points[:, n_steps:] = points[:, n_steps:].round()
    return points.T


def whole_points(model: PointModel) -> Ints:
    """Return the points of the rules, on the scale at which rounding loses least."""
    own = model.points[model.problem.n_steps :]
    if own.shape[1] > 1:
        own = own - np.median(own, axis=1, keepdims=True)
    if not own.any():
        return own.astype(np.intp)
    tried = []
    for most in _MAX_POINTS:
        points = _rounded(model, unit := np.abs(own).max() / most)
        centred = points - points.mean(axis=1, keepdims=True) * (own.shape[1] > 1)
        loss = replace(model, points=unit * centred).loss + _SIMPLICITY * most
        tried.append((round(loss, 6), points))
    return min(tried, key=lambda pair: pair[0])[1][model.problem.n_steps :].astype(np.intp)


def _calibrate(totals: Floats, proba: Floats, weight: Floats) -> tuple[Floats, float]:
    """Fit each class's logit at a total of 0, and a positive slope that they share."""
    distinct, place = np.unique(totals, axis=0, return_inverse=True)
    counts: Floats = np.column_stack([np.bincount(place.ravel(), weight * own) for own in proba.T])
    counts += 0.5 * counts.sum(axis=1, keepdims=True) / counts.sum() / counts.shape[1]
    counts = counts / counts.sum()
    centre = counts.sum(axis=1) @ distinct
    centred = distinct - centre

    def loss(x: Floats) -> tuple[float, Floats]:
        fitted = softmax(x[1:] + x[0] * centred)
        residual = fitted * counts.sum(axis=1, keepdims=True) - counts
        value = -np.vdot(counts, np.log(fitted + 1e-300))
        return float(value), np.r_[np.vdot(residual, centred), residual.sum(axis=0)]

    bounds = [(0.01, 10), *[(None, None)] * len(centre)]
    x = minimize(loss, np.r_[0.3, 0 * centre], jac=True, bounds=bounds, tol=1e-10).x
    return x[1:] - x[0] * centre, round(float(x[0]), 3)


def _head_starts(totals: Floats, start: Floats, regret: Floats) -> Ints:
    """Improve the points that each class gets for nothing, given each row's weighted regrets."""
    rows, best = np.arange(len(totals)), start.round()
    moves = np.vstack([0 * best, np.eye(len(best)), -np.eye(len(best))])
    for _ in range(100):
        risks = [regret[rows, (totals + best + move).argmax(axis=1)].sum() for move in moves]
        if not (choice := int(np.argmin(np.round(risks, 6)))):
            break
        best += moves[choice]
    return (best - best.min()).astype(np.intp)


def card_steps(draft: Draft, rows: Rows, chain: Chain) -> tuple[CardStep, ...]:
    """Return the steps that some row reaches, up to the last that has a rule."""
    model, n_classes = draft.model.refitted(), len(rows.regret)
    points = whole_points(model)
    met, step_of = model.met[model.problem.n_steps :], model.steps[model.problem.n_steps :]
    points_for = int((rows.mass_at(()) @ rows.proba).round(9)[::-1].argmin() == 0)  # the rarer
    if n_classes == 2 and not points_for:
        points = -points
    steps, readings = [], []
    given: Ints = np.zeros(points.shape[1], dtype=np.intp)
    for k in range(int(step_of[points.any(axis=1)].max(initial=0)) + 1):
        totals = met[step_of <= k].T @ points[step_of <= k]
        weight = rows.weight_at(draft.order[:k]) * np.maximum(draft.stops.reach[k], OFF_PATH)
        verdict: Thresholds | Leads
        if n_classes == 2:
            verdict, base = _thresholds(totals, points_for, rows, weight), given
            above = totals[:, 0] - verdict.answer_from
            lead = np.maximum(above, -1 - above)
        else:
            verdict, start = _leads(totals, rows, weight)
            totals, base, given = totals + start, start - given, start
            base, lead = base - base.min(), lead_of(totals)
        readings.append(Reading(verdict.answers(totals), lead.astype(np.intp)))
        rules = (
            PointRule(
                tuple(rows.blocks[block].candidates[i].condition for block, i in term.conditions),
                tuple(own.tolist()),
            )
            for term, own in zip(model.rules, points, strict=True)
            if term.step == k and own.any()
        )
        group = draft.order[k - 1] if k else None
        steps.append(
            CardStep(group, tuple(sorted(rules, key=_place)), tuple(base.tolist()), verdict)
        )
    stops = replace(chain, prices=chain.prices[: len(steps) - 1]).stops(readings)
    n_steps = sum(bool(reach @ rows.mass_at(())) for reach in stops.reach)
    leads: list[list[int | None]] = [*stops.leads[: n_steps - 1], [0] * n_classes]
    return tuple(map(_stopping_at, steps, leads))


def _place(rule: PointRule) -> tuple[int, list[tuple[int, str, Any]]]:
    """Order the rules by column, and those on one side of a number from the widest on."""
    keys = [(j, op[0], -value if op[0] == "<" else value) for j, op, value in rule.conditions]
    return len(keys), keys


def _thresholds(totals: Floats, points_for: int, rows: Rows, weight: Floats) -> Thresholds:
    at_zero, per_point = _calibrate(totals * (np.arange(2) == points_for), rows.labels, weight)
    odds = round(float(at_zero[points_for] - at_zero[1 - points_for]), 3)
    even = (np.log(rows.stakes[1 - points_for] / rows.stakes[points_for]) - odds) / per_point
    # At even odds the first class answers, as everywhere in scikit-learn.
    cut = np.floor(even.round(9)) + 1 if points_for else np.ceil(even.round(9))
    return Thresholds(points_for, int(cut), None, None, (odds, per_point))


def _leads(totals: Floats, rows: Rows, weight: Floats) -> tuple[Leads, Ints]:
    at_zero, per_point = _calibrate(totals, rows.labels, weight)
    lean = np.log(rows.stakes)
    start = ((at_zero + lean) / per_point).round()
    if (rows.regret == 1 - np.eye(len(lean))).all():  # the likeliest class must be the answer
        return Leads((), ((0.0,) * len(lean), per_point)), (start - start.min()).astype(np.intp)
    regret = weight[:, None] * softmax(at_zero + per_point * totals) @ rows.regret
    best = _head_starts(totals, start, regret)
    at_zero -= per_point * best
    return Leads((), (tuple((at_zero - at_zero[0]).round(3).tolist()), per_point)), best


def _stopping_at(step: CardStep, leads: list[int | None]) -> CardStep:
    if isinstance(verdict := step.verdict, Leads):
        return step._replace(verdict=replace(verdict, stop_at_lead=tuple(leads)))
    low, high, cut = leads[1 - verdict.points_for], leads[verdict.points_for], verdict.answer_from
    low, high = None if low is None else cut - 1 - low, None if high is None else cut + high
    return step._replace(verdict=replace(verdict, stop_up_to=low, stop_from=high))
