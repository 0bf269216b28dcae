"""Estimate the losses that a log lacks: of calls that were not graded, and of calls not made."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from ..._data.header import listing
from ..._data.warn import warn_caller
from ..._typing import Bools, Floats
from .agreement import Panels, fit_logistic, own_regressors
from .outputs import Outputs

#: Models find the same queries hard. Where one's outputs raise the log-odds of its loss by 1, they
#: are taken to raise another's by this much. On six of seven real logs 0.3 and 0.6 did about alike.
_SHARED_DIFFICULTY = 0.4
#: The precision of the prior on a coefficient, for the standard error of an estimated loss.
_PENALTY = 3.0
#: A warning needs this share of a model's calls to be estimated, and their log-odds to exceed those
#: of the graded calls by so many of the latter's standard deviations.
_NOTABLE, _BEYOND = 0.05, 1.0


def with_ungraded_calls(
    losses: Floats, outputs: Sequence[Outputs], weights: Floats, names: Sequence[Any]
) -> Floats:
    """Return the losses, with an estimate wherever a call has a weight and no grade."""
    graded, filled, guessed = ~np.isnan(losses), losses.copy(), []
    answers = np.column_stack([own.answer for own in outputs])
    is_right_or_wrong = np.isin(losses[graded], [0, 1]).all()
    for m in np.flatnonzero(((weights > 0) & ~graded).any(axis=0)).tolist():
        loss, wanted = filled[:, m], (weights[:, m] > 0) & ~graded[:, m]
        comparable = graded & ~np.isnan(answers + answers[:, [m]])
        same = comparable & (answers == answers[:, [m]])
        if is_right_or_wrong:  # an answer that differs from a right one is wrong
            loss[wanted & (comparable & (losses == 0)).any(axis=1)] = 1
        rows = wanted & same.any(axis=1)
        loss[rows] = np.nanmean(np.where(same, losses, np.nan)[rows], axis=1)
        rest, known = wanted & np.isnan(loss), (weights[:, m] > 0) & ~np.isnan(loss)
        if rest.any():
            log_odds = _cautious_log_odds(outputs[m], loss, weights[:, m] * known)
            loss[rest] = expit(log_odds[rest])
            guessed += [names[m]] * _is_extrapolated(log_odds, rest, known)
    if guessed:
        warn_caller(
            f"The calls to {listing(guessed)} that were not graded look harder than those that "
            "were, as when only the served answer is graded. Their losses are extrapolated from "
            "the model's outputs. To be sure of them, grade a random few of those calls too."
        )
    return filled


def _cautious_log_odds(outputs: Outputs, loss: Floats, weight: Floats) -> Floats:
    """Regress a loss on the outputs, and add a standard error, which grows beyond the graded."""
    regressors = own_regressors(outputs)
    regressors = regressors._replace(details=regressors.details[:, :0])  # kinks don't extrapolate
    log_odds, design = fit_logistic(regressors, loss, weight, [])[1], regressors.design
    information = (design.T * (weight * expit(log_odds) * expit(-log_odds))) @ design
    covariance = np.linalg.inv(information + _PENALTY * np.eye(len(information)))
    return log_odds + np.sqrt(((design @ covariance) * design).sum(axis=1))


def _is_extrapolated(log_odds: Floats, rest: Bools, known: Bools) -> bool:
    beyond = log_odds[rest].mean() - log_odds[known].mean() > _BEYOND * log_odds[known].std() + 1e-6
    return bool(beyond and rest.sum() >= _NOTABLE * (rest | known).sum())


def expected_of_uncalled(panels: Panels) -> Floats:
    """Return the loss to expect of every model, given the outputs of the one that a row called.

    No row shows how two models' losses go together. Taking them for independent would promise that
    a second call does as well on the hard queries as on all.
    """
    prior, weights = panels.held_out_prior, panels.weights
    expected = np.tile(panels.prior.mean, (len(prior), 1))
    for called in np.flatnonzero(weights.any(axis=0)).tolist():
        rows, opinion = weights[:, called] > 0, panels.opinion(called)[1]
        difficulty = _SHARED_DIFFICULTY * (opinion - prior[:, called])[rows]
        for m, mean in enumerate(panels.prior.mean):
            log_odds = prior[rows, m] + difficulty
            expected[rows, m] = _with_mean(log_odds, weights[rows, called], mean)
        expected[rows, called] = expit(opinion[rows])
    return expected


def _with_mean(log_odds: Floats, weight: Floats, mean: float) -> Floats:
    """Shift log-odds so that their probabilities have this mean, and return those."""
    shift = brentq(lambda x: np.average(expit(log_odds + x), weights=weight) - mean, -100, 100)
    return np.asarray(expit(log_odds + shift))
