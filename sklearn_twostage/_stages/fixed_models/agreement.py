"""Estimate the losses of fixed models, in three steps of which each reads the one before.

The query gives a *prior* for every model. A model's own outputs turn that into its *opinion*, the
log-odds of its loss. Among several called models, each opinion is corrected by the others, in one
way where their answers agree and in another where they differ. The last step has few coefficients,
so it can be fitted to many sets of models and to a short log.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ..._data.folds import Folds
from ..._data.tables import StageInputs
from ..._storage.codec import stored
from ..._typing import Floats, Table
from ..view import View
from .outputs import SAME_LOSS, OutputReader, Outputs
from .prior import Prior

#: The precision of the Gaussian prior on the main terms of a logistic model, and those that are
#: tried for its many details. The first switches the details off.
_MAIN_PENALTY, _DETAIL_PENALTIES = 3.0, (1e6, 30.0, 3.0)
#: Where the effect of a normal score may bend.
_KINKS = np.array([-0.7, 0.0, 0.7])

_beside = partial(np.concatenate, axis=1)


class Regressors(NamedTuple):
    """The regressors of a logistic model."""

    offset: Floats
    main: Floats
    details: Floats

    @property
    def design(self) -> Floats:
        return np.hstack([np.ones((len(self.offset), 1)), self.main, self.details])

    def log_odds(self, coef: Floats) -> Floats:
        split = 1 + self.main.shape[1]
        return self.offset + coef[0] + self.main @ coef[1:split] + self.details @ coef[split:]


def _newton(
    design: Floats, offset: Floats, loss: Floats, weight: Floats, penalty: Floats, coef: Floats
) -> Floats:
    for _ in range(30):
        expected = expit(offset + design @ coef)
        gradient = (weight * (expected - loss)) @ design + penalty * coef
        hessian = (design.T * (weight * expected * (1 - expected))) @ design + np.diag(penalty)
        step = np.linalg.solve(hessian, gradient)
        # Far from the optimum a full step can overshoot, so no log-odds may move by more than 4.
        coef = coef - step / max(np.abs(design @ step).max() / 4, 1)
        if gradient @ step < 0.1:  # the step just taken leaves about its square
            break
    return coef


def fit_logistic(
    regressors: Regressors, loss: Floats, weight: Floats, folds: Folds
) -> tuple[Floats, Floats]:
    """Regress a loss between 0 and 1. Return the coefficients and the out-of-fold log-odds."""
    design, offset = regressors.design, regressors.offset
    loss = np.where(weight > 0, loss, 0)
    mean = np.average(loss, weights=weight)
    # A graded loss is less noisy than a coin of the same mean, so each of its rows says more.
    variance = np.average((loss - mean) ** 2, weights=weight)
    weight = weight * np.clip(mean * (1 - mean) / (variance + 1e-12), 1, 100)
    sizes = 1, regressors.main.shape[1], regressors.details.shape[1]
    coef: Floats = np.zeros(sum(sizes))
    least, best = np.inf, (coef, offset)
    for detail in _DETAIL_PENALTIES if sizes[2] else _DETAIL_PENALTIES[:1]:
        penalty = np.repeat([0.1, _MAIN_PENALTY, detail], sizes)
        coef = _newton(design, offset, loss, weight, penalty, coef)
        held_out = offset + design @ coef
        for train, test in folds:
            own = _newton(design[train], offset[train], loss[train], weight[train], penalty, coef)
            held_out[test] = offset[test] + design[test] @ own
        deviance = float(weight @ (np.logaddexp(0, held_out) - loss * held_out))
        if deviance > least:
            break
        least, best = deviance, (coef, held_out)
    return best


def own_regressors(outputs: Outputs, *prior: Floats) -> Regressors:
    """Return the terms that tell from one model's outputs whether it errs."""
    scores = outputs.scores
    kinks = np.abs(scores[:, :, None] - _KINKS).reshape(len(scores), -1)
    # Many numbers, such as an embedding, would overfit as main terms.
    n_main = scores.shape[1] if scores.shape[1] <= 20 else 0
    details = [kinks if n_main else scores, outputs.flags]
    return Regressors(
        np.zeros(len(scores)), _beside([*prior, scores[:, :n_main]]), _beside(details)
    )


def _joint_regressors(
    own: int, outputs: Sequence[Outputs], opinions: Sequence[Floats]
) -> Regressors:
    mine, main, details = outputs[own], [opinions[own]], [outputs[own].flags]
    for k, (theirs, opinion) in enumerate(zip(outputs, opinions, strict=True)):
        if k != own:
            agree = 1.0 * (mine.answer == theirs.answer)
            differ = (1 - agree)[:, None]
            main += [agree, opinion * agree, opinion * differ[:, 0]]
            for giver, taker in (mine, theirs), (theirs, mine):
                if len(giver.classes):
                    main.append(giver.support_for(taker.answer) * differ[:, 0])
            details += [opinions[own][:, None] * differ, mine.flags * differ, theirs.flags * differ]
    return Regressors(opinions[own], np.array(main).T, _beside(details))


@stored("opinion")
@dataclass(frozen=True)
class Opinion:
    """From one model's raw outputs and its prior to the log-odds of its loss."""

    reader: OutputReader
    coef: Floats

    def __call__(self, table: Table, prior: Floats) -> tuple[Outputs, Floats]:
        outputs = self.reader(table)
        return outputs, own_regressors(outputs, prior).log_odds(self.coef)


@stored("panel")
@dataclass(frozen=True)
class Panel:
    """The stage for a set of called models. Its output is each one's expected loss."""

    models: tuple[int, ...]
    prior: Prior
    opinions: list[Opinion]
    coefs: list[Floats]  # none unless there are several models
    same_loss: bool

    def __call__(self, inputs: StageInputs) -> View:
        prior = inputs.read(0, self.prior)
        heard = [
            inputs.read(1 + k, self.opinions[k], prior[:, m : m + 1])
            for k, m in enumerate(self.models)
        ]
        outputs, opinions = [own for own, _ in heard], [opinion for _, opinion in heard]
        joint = [
            _joint_regressors(k, outputs, opinions).log_odds(c) for k, c in enumerate(self.coefs)
        ]
        return self.view(prior, outputs, joint or opinions)

    @property
    def estimator(self) -> Any:
        """Before any call, the user's estimator for each model. Otherwise this stage."""
        return self if self.models else getattr(self.prior.predict, "estimators", self)

    def view(self, prior: Floats, outputs: list[Outputs], log_odds: list[Floats]) -> View:
        output = np.full(prior.shape, np.inf)
        if self.models:
            losses = expit(np.array(log_odds))
            if self.same_loss:
                answers = np.array([own.answer for own in outputs])
                agree = (answers[:, None] == answers) | np.eye(len(answers), dtype=bool)[..., None]
                # The small share of its own estimate lets the better model speak for the group.
                losses += (1 - 1e-6) * ((agree * losses).sum(axis=1) / agree.sum(axis=1) - losses)
            output[:, self.models] = losses.T
        return View(output, _beside([*(own.flags for own in outputs), 2 * prior]))


class Panels:
    """Fits the stage of any set of models, and shares the first two steps among them."""

    def __init__(
        self,
        prior: tuple[Prior, Floats],
        readers: Sequence[OutputReader],
        outputs: Sequence[Outputs],
        losses: Floats,
        weights: Floats,
        folds: Folds,
    ) -> None:
        self.prior, self.held_out_prior = prior
        self.readers, self.outputs, self.folds = readers, outputs, folds
        self.losses, self.weights = losses, weights
        self._opinions: dict[int, tuple[Opinion, Floats]] = {}

    def opinion(self, m: int) -> tuple[Opinion, Floats]:
        """Return a model's opinion, and its log-odds out of fold."""
        if m not in self._opinions:
            regressors = own_regressors(self.outputs[m], self.held_out_prior[:, [m]])
            known = self.losses[:, m], self.weights[:, m]
            coef, held_out = fit_logistic(regressors, *known, self.folds)
            self._opinions[m] = Opinion(self.readers[m], coef), held_out
        return self._opinions[m]

    def fit(self, models: tuple[int, ...], weight: Floats | None) -> tuple[Panel, View]:
        """Return a stage and its out-of-fold view. Without ``weight``, opinions stand alone."""
        outputs, opinions = [self.outputs[m] for m in models], [self.opinion(m)[1] for m in models]
        joint, same_loss = [], False
        if weight is not None and len(models) > 1:
            same_loss = self._same_loss(models, weight)
            for k, m in enumerate(models):
                regressors = _joint_regressors(k, outputs, opinions)
                joint.append(fit_logistic(regressors, self.losses[:, m], weight, self.folds))
        panel = Panel(
            models,
            self.prior,
            [self.opinion(m)[0] for m in models],
            [coef for coef, _ in joint],
            same_loss,
        )
        log_odds = [held_out for _, held_out in joint] or opinions
        return panel, panel.view(self.held_out_prior, outputs, log_odds)

    def _same_loss(self, models: tuple[int, ...], weight: Floats) -> bool:
        """Tell whether the same answer has the same loss, as it need not with a noisy judge."""
        answers = np.array([self.outputs[m].answer[weight > 0] for m in models])
        losses = self.losses[weight > 0][:, models].T
        gaps = np.abs(losses[:, None] - losses)
        agree = (answers[:, None] == answers) & ~np.eye(len(models), dtype=bool)[..., None]
        return bool(agree.any() and gaps[agree].mean() < SAME_LOSS * gaps.mean())
