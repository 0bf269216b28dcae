"""Warm up each stage, then the router, then train all of them together on the surrogate."""

from copy import deepcopy
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from .._policy.step import best_edge
from .._typing import Floats, Ints
from ._descent import Descent
from ._losses import CrossEntropyCLoss, HingeCLoss
from ._networks import RouterNetwork, StageNetwork, TwoStageNetwork, evaluate, to_array
from ._rows import Rows, Split
from ._torch import Tensor, nn, torch


@dataclass
class Trainer:
    """Trains ``network`` in place, on hinge_c or else on the cross-entropy surrogate."""

    network: TwoStageNetwork
    hinge: bool
    descent: Descent

    def train(self, split: Split, stage_names: list[str], *, jointly: bool = True) -> None:
        # A stage that the router ignores gets no gradient, and a poor stage is ignored. So
        # each stage first learns from all the rows that it can see.
        for stage, name in enumerate(stage_names):
            self._warm_up_stage(stage, name, split.of_stage(stage))
        self._calibrate(split)
        if len(stage_names) > 1:
            self._warm_up_router(split.where_bought(list(range(1, len(stage_names)))))
            if jointly:
                self._train_jointly(split)

    def _classes(self, y: Ints) -> Tensor:
        return torch.tensor(y, dtype=torch.long, device=self.network.regret.device)

    def _warm_up_stage(self, stage: int, name: str, split: Split) -> None:
        train, validation = split.train, split.validation
        y = self._classes(train.y)

        def row_losses(module: StageNetwork, rows: Ints) -> Tensor:
            logits = module(self.network.tensor(train.features[stage][rows]))
            return nn.functional.cross_entropy(logits, y[rows], reduction="none")

        def validate(module: StageNetwork) -> float:
            log_proba = to_array(evaluate(module, validation.features[stage]).log_softmax(dim=1))
            return -validation.mean(_pick(log_proba, validation.y))

        self.descent.minimise(name, self.network.stages[stage], train.weight, row_losses, validate)

    def _calibrate(self, split: Split) -> None:
        for number, stage in enumerate(self.network.stages):
            rows = split.of_stage(number).validation
            logits = to_array(evaluate(stage, rows.features[number]))
            cast(StageNetwork, stage).rescale(_inverse_temperature(logits, rows.y, rows.weight))

    def _gains(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """Return the first stage's margin, and what each option saves: expected and realised."""
        logits = _all_logits(self.network, rows)
        # The loss of each stage for each true class. At a vertex code, where the hinge is
        # least, it is proportional to the cost of the decision.
        losses = _errors(self.network, logits) if self.hinge else -logits.log_softmax(dim=2)
        saved = losses[:, :1] - losses[:, 1:]
        expected = (logits[:, 1:].softmax(dim=2) * saved).sum(dim=2)
        margin = self.network.margin(logits[:, 0])
        return to_array(margin), to_array(expected), _pick(to_array(saved), rows.y)

    def _warm_up_router(self, split: Split) -> None:
        """Regress the gains that the costly stages expect, which are far less noisy than labels."""
        train, validation, tensor = split.train, split.validation, self.network.tensor
        margin, gains, _ = self._gains(train)
        held_margin, held_gains, realised = self._gains(validation)
        credit = _credit(validation, held_gains, realised)
        gains, held_gains = gains * credit, held_gains * credit
        margins, targets, known = tensor(margin), tensor(gains), tensor(train.factors[:, 1:])

        def row_losses(router: RouterNetwork, rows: Ints) -> Tensor:
            predicted = router(tensor(train.features[0][rows]), margins[rows])
            return (known[rows] * (predicted - targets[rows]) ** 2).sum(dim=1)

        def validate(router: RouterNetwork) -> float:
            predicted = to_array(evaluate(router, validation.features[0], held_margin))
            squares = validation.factors[:, 1:] * (predicted - held_gains) ** 2
            return validation.mean(squares.sum(axis=1)) ** 0.5

        mass = train.weight[:, None] * train.factors[:, 1:]
        self.network.router.start_from(tensor(np.average(gains, axis=0, weights=mass)))
        self.descent.minimise("router", self.network.router, train.weight, row_losses, validate)

    def _train_jointly(self, split: Split) -> None:
        train, validation, tensor = split.train, split.validation, self.network.tensor
        loss = HingeCLoss(cost_matrix=self.network.regret) if self.hinge else CrossEntropyCLoss()
        y, costs = self._classes(train.y), tensor(train.costs)
        not_bought = tensor(train.bought) == 0

        def row_losses(network: TwoStageNetwork, rows: Ints) -> Tensor:
            features = [tensor(block[rows]) for block in train.features]
            logits = torch.stack([f(x) for f, x in zip(network.stages, features, strict=True)], 1)
            advantage = nn.functional.pad(
                network.advantage(features[0], logits[:, 0], costs[rows]), (1, 0)
            )
            router = advantage.masked_fill(not_bought[rows], -torch.inf).softmax(dim=1)
            scores = network.hinge_scores(logits) if self.hinge else logits
            return loss._row_losses(scores, router, y[rows], costs[rows])

        def validate(network: TwoStageNetwork) -> float:
            return validation.mean(_risks(network, validation))

        warm, before = deepcopy(self.network.state_dict()), _risks(self.network, validation)
        self.descent.minimise(
            "joint model", self.network, train.weight, row_losses, validate, fine_tune=True
        )
        self._calibrate(split)
        # The best of many epochs looks better than it is, so it has to win by a standard error.
        saved = before - _risks(self.network, validation)
        mean, variance = _mean_and_variance(saved, validation.weight, validation.duplicates)
        if mean <= (np.sqrt(variance) if split.held_out else 0):
            self.network.load_state_dict(warm)
            self.descent.say("joint model: no clear gain, so the warmed-up networks are kept")


def _pick(values: Floats, index: Ints) -> Floats:
    """Take from each row the entry of its last axis that ``index`` names."""
    return values[np.arange(len(index)), ..., index]


def _all_logits(network: TwoStageNetwork, rows: Rows) -> Tensor:
    return torch.stack(list(map(evaluate, network.stages, rows.features)), dim=1)


def _errors(network: TwoStageNetwork, logits: Tensor) -> Tensor:
    """Return what each stage's decision would cost for each true class, as (n, L + 1, K)."""
    return network.regret.T[network.expected_costs(logits).argmin(dim=2)]


def _risks(network: TwoStageNetwork, rows: Rows) -> Floats:
    """Return each row's 0-1-c loss, when it is routed among the options that it bought."""
    logits = _all_logits(network, rows)
    gains = evaluate(network.router, rows.features[0], to_array(network.margin(logits[:, 0])))
    routes = 1 + best_edge(
        np.where(rows.bought[:, 1:], to_array(gains) - rows.costs, -np.inf), forced=False
    )
    errors = _pick(to_array(_errors(network, logits)), rows.y)
    return _pick(errors + np.pad(rows.costs, [(0, 0), (1, 0)]), routes)


def _mean_and_variance(values: Floats, weight: Floats, duplicates: Ints) -> tuple[float, float]:
    """Return a weighted mean, and the square of its standard error."""
    share = weight / weight.sum()
    mean = float(share @ values)
    return mean, (np.bincount(duplicates, share * (values - mean)) ** 2).sum()


def _credit(rows: Rows, expected: Floats, realised: Floats) -> Floats:
    """Return the factor by which each option's expected gains come true on ``rows``.

    A stage expects to gain wherever it disagrees with the first, even if Z is noise.
    """
    credit = np.ones(expected.shape[1])
    for option, factor in enumerate(rows.factors.T[1:]):
        weight = rows.weight * factor
        if weight @ expected[:, option] > 0:
            missed = (expected - realised)[:, option]
            shortfall, noise = _mean_and_variance(missed, weight, rows.duplicates)
            # James-Stein shrinkage: a shortfall within the rows' noise counts for nothing.
            if shortfall**2 > noise:
                promised = np.average(expected[:, option], weights=weight)
                credit[option] -= (shortfall - noise / shortfall) / promised
    return np.maximum(credit, 0)


def _inverse_temperature(logits: Floats, y: Ints, weight: Floats) -> float:
    """Return the factor on the logits that minimises the log loss."""
    share = weight / weight.sum()

    def objective(log_factor: float) -> float:
        # The penalty keeps the factor near 1 when there are few rows, or no errors.
        log_proba = log_softmax(np.exp(log_factor) * logits, axis=1)
        return log_factor**2 / len(y) - float(share @ _pick(log_proba, y))

    return float(np.exp(minimize_scalar(objective, bounds=(-5, 5)).x))
