"""Choose the rules of all steps together, and their points as real numbers.

The logits of a step are the sum of the points of all rules so far, times a scale of the step's own,
and the objective is the sum of the steps' weighted log losses. Given the scales, the model is one
logistic regression on indicators, in which a rule counts at its own step and at every later one.
Rules are added greedily and then exchanged, and each pays for the length of its description.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._typing import Floats, Ints
from .conditions import Block

#: A Gaussian prior on the points, in log-odds.
_RIDGE = 0.3
#: A Gaussian prior on the logarithm of each step's scale.
_SCALE_RIDGE = 20.0
#: The share of its description's length, in nats, that a rule must gain in log likelihood.
_EVIDENCE = 0.3
#: So many candidates are scored again, allowing for what the other rules already say.
_SHORTLIST = 24


class Term(NamedTuple):
    """A rule without its points. A condition is the number of a block and of a candidate in it."""

    step: int
    conditions: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Problem:
    """The rows' targets and weights, and at which step each block of conditions becomes known."""

    blocks: Sequence[Block]
    known_from: dict[int, int]
    target: Floats  # probabilities, of shape (n_scores, n_rows); two classes have one score
    weight: Floats  # of shape (n_steps, n_rows)

    @property
    def n_steps(self) -> int:
        return len(self.weight)

    @cached_property
    def column_length(self) -> float:
        return float(np.log(1 + sum(len(self.blocks[b].cells) for b in self.known_from)))

    def indicator(self, term: Term) -> Floats:
        met = np.ones(self.weight.shape[1])
        for block, index in term.conditions:
            met *= self.blocks[block].holds(index)
        return met

    def sign(self, term: Term) -> int:
        return int(np.sign(sum(self.blocks[b].sign[k] for b, k in term.conditions)))

    def penalty(self, term: Term) -> float:
        lengths = (1 + self.column_length + self.blocks[b].length[k] for b, k in term.conditions)
        return _EVIDENCE * sum(lengths)


@dataclass(frozen=True)
class PointModel:
    """Terms with points. The first has no condition, and nor has one for each further step."""

    problem: Problem
    terms: list[Term]
    met: Floats  # of shape (n_terms, n_rows)
    points: Floats  # of shape (n_terms, n_scores)
    scale: Floats  # of shape (n_steps,)

    @classmethod
    def of(cls, problem: Problem, rules: Sequence[Term] = ()) -> "PointModel":
        terms = [*(Term(step, ()) for step in range(problem.n_steps)), *rules]
        met = np.array([problem.indicator(term) for term in terms])
        points = np.zeros((len(terms), len(problem.target)))
        model = cls(problem, terms, met, points, np.ones(problem.n_steps)).refitted(12)
        return model.rescaled().rescaled().rescaled()

    @property
    def rules(self) -> list[Term]:
        return self.terms[self.problem.n_steps :]

    @cached_property
    def steps(self) -> Ints:
        return np.array([term.step for term in self.terms])

    @cached_property
    def ridge(self) -> Floats:
        return np.where(np.arange(len(self.terms)) < self.problem.n_steps, 1e-3, _RIDGE)

    @cached_property
    def logits(self) -> Floats:
        """Of shape (n_steps, n_scores, n_rows)."""
        counts = self.steps <= np.arange(self.problem.n_steps)[:, None, None]
        points = counts * self.scale[:, None, None] * self.points.T
        flat = points.reshape(-1, len(self.terms)) @ self.met
        return flat.reshape(self.problem.n_steps, -1, self.met.shape[1])

    @cached_property
    def _odds(self) -> tuple[Floats, Floats]:
        odds = np.exp(np.minimum(self.logits, 300))
        return odds, odds.sum(axis=1) + (odds.shape[1] == 1) + 1e-300

    @cached_property
    def loss(self) -> float:
        by_row = np.log(self._odds[1]) - (self.logits * self.problem.target).sum(axis=1)
        prior = self.ridge @ (self.points**2).sum(axis=1) / 2
        prior += _SCALE_RIDGE * (np.log(self.scale) ** 2).sum() / 2
        return float(np.vdot(self.problem.weight, by_row) + prior)

    @property
    def objective(self) -> float:
        return self.loss + sum(map(self.problem.penalty, self.rules))

    @cached_property
    def slopes(self) -> tuple[Floats, Floats]:
        """The loss's first and second derivatives by a row's points from each step on."""
        proba, scale = self._odds[0] / self._odds[1][:, None], self.scale[:, None, None]
        weight = scale * self.problem.weight[:, None]
        first, second = weight * (proba - self.problem.target), scale * weight * proba * (1 - proba)
        for step in range(len(first) - 1, 0, -1):
            first[step - 1] += first[step]
            second[step - 1] += second[step]
        # Classes are updated side by side. Unchecked, two rivals would each make the whole move.
        return first, second * (1 if second.shape[1] == 1 else 1.6)

    def curvature(self, met: Floats, steps: Ints) -> Floats:
        """Return for each score the second derivatives by some terms' points and by our own."""
        second = self.slopes[1].transpose(1, 0, 2)
        theirs = (met * second[:, steps]) @ self.met.T
        ours = (theirs if met is self.met else (self.met * second[:, self.steps]) @ met.T).swapaxes(
            1, 2
        )
        return np.where(steps[:, None] >= self.steps, theirs, ours)

    @cached_property
    def hessian(self) -> Floats:
        return self.curvature(self.met, self.steps) + np.diag(self.ridge)

    def gradient(self, met: Floats, steps: Ints) -> Floats:
        return np.einsum("tcn,tn->ct", self.slopes[0][steps], met)

    def refitted(self, max_iter: int = 4) -> "PointModel":
        """Take Newton steps, which keep the signs that monotonic columns demand."""
        model, sign = self, np.array([self.problem.sign(term) for term in self.terms])
        for _ in range(max_iter):
            gradient = model.gradient(model.met, model.steps) + model.ridge * model.points.T
            free = (sign * gradient[0] <= 0) | (model.points[:, 0] != 0)
            hessian = np.where(np.outer(free, free), model.hessian, np.eye(len(free)))
            move = np.linalg.solve(hessian, (gradient * free)[..., None])[..., 0].T
            if np.vdot(move, gradient.T) < 0.02:
                break
            for size in (1, 0.4, 0.1, 0.01):
                points = model.points - size * move
                points[sign * points[:, 0] < 0] = 0
                if (trial := replace(model, points=points)).loss < model.loss:
                    break
            else:
                break
            gained, model = model.loss - trial.loss, trial
            if gained < 0.3:
                break
        return model

    def rescaled(self) -> "PointModel":
        """Take a Newton step in the scales, and refit the points.

        Each result leaves less unexplained, so a point is worth more log-odds at a later step.
        Without scales, rules would be spent on repeating the earlier ones. With more than two
        classes a test may tell only some apart, and one scale for all did not lower the risk.
        """
        if (n_steps := self.problem.n_steps) == 1 or self.points.shape[1] > 1 or not self.rules:
            return self
        logits, proba = self.logits[:, 0], self._odds[0][:, 0] / self._odds[1]
        doubt = self.problem.weight * proba * (1 - proba) + 1e-300
        centre = np.average(logits, axis=1, weights=doubt)
        spread = logits - centre[:, None]
        slope = (self.problem.weight * (proba - self.problem.target) * spread).sum(axis=1)
        slope += _SCALE_RIDGE * np.log(self.scale)
        move = np.clip(-slope / ((doubt * spread**2).sum(axis=1) + _SCALE_RIDGE), -0.5, 0.5)
        scale, points = self.scale * (1 + move), self.points.copy()
        points[:n_steps, 0] -= np.diff(centre * move / scale, prepend=0)
        trial = replace(self, points=points, scale=scale)
        return trial.refitted() if trial.loss < self.loss else self

    def with_rule(self, term: Term) -> "PointModel":
        met = np.vstack([self.met, self.problem.indicator(term)])
        points = np.vstack([self.points, np.zeros(self.points.shape[1])])
        return replace(self, terms=[*self.terms, term], met=met, points=points).refitted()

    def without_rule(self, term: Term) -> "PointModel":
        kept = np.arange(len(self.terms)) != self.terms.index(term)
        terms = [other for other in self.terms if other != term]
        return replace(self, terms=terms, met=self.met[kept], points=self.points[kept]).refitted()

    def _shortlist(self, parents: Sequence[Term], blocks: Sequence[int]) -> list[Term]:
        """Return each column's best condition, alone or beside a parent's, if it is promising."""
        problem, (first, second) = self.problem, self.slopes
        bases = [Term(step, ()) for step in range(problem.n_steps)] + list(parents)
        bases.sort(key=lambda base: -base.step)
        values = np.stack([first, second], axis=1)[[base.step for base in bases]]
        values *= np.array([problem.indicator(base) for base in bases])[:, None, None]
        whole, values = values.sum(axis=-1), values.reshape(-1, values.shape[-1]).T
        everyone = second.sum(axis=-1)[[base.step for base in bases]] + 1e-9
        signs, penalties = (np.array(list(map(f, bases))) for f in (problem.sign, problem.penalty))
        found = []
        for number in blocks:
            if not (block := problem.blocks[number]).candidates:
                continue
            n = sum(base.step >= problem.known_from[number] for base in bases)
            sums = block.sums(np.ascontiguousarray(values[:, : n * whole[0].size]))
            sums = sums.reshape(len(sums), n, 2, -1)
            slope, bend = sums[:, :, 0], sums[:, :, 1]
            gain = (slope**2 / (bend * (1 - bend / everyone[:n]) + _RIDGE)).sum(axis=-1) / 2
            gain -= _EVIDENCE * block.length[:, None] + penalties[:n]
            gain[np.outer(~block.alone, [not base.conditions for base in bases[:n]])] = -np.inf
            if block.sign.any() or signs.any():
                wrong = (block.sign[:, None] * slope[..., 0] > 0) | (signs[:n] * slope[..., 0] > 0)
                gain[wrong | (block.sign[:, None] * signs[:n] < 0)] = -np.inf
            base, best = gain.argmax(axis=1), gain.max(axis=1).round(6)
            order = np.lexsort((-best, block.column))
            for k in order[np.diff(block.column[order], prepend=-1) > 0].tolist():
                step, conditions = bases[base[k]]
                if (number, k) not in conditions:
                    found.append((-best[k], Term(step, tuple(sorted([*conditions, (number, k)])))))
        terms = (term for rank, term in sorted(found) if rank < np.inf and term not in self.terms)
        return list(terms)[:_SHORTLIST]

    def best_rule(self, parents: Sequence[Term], blocks: Sequence[int]) -> Term | None:
        """Return the rule that gains most once all points are refitted, if any pays."""
        problem = self.problem
        if not (terms := self._shortlist(parents, blocks)):
            return None
        met, steps = (
            np.array([problem.indicator(t) for t in terms]),
            np.array([t.step for t in terms]),
        )
        shared = self.curvature(met, steps)
        explained = (
            shared * np.linalg.solve(self.hessian, shared.swapaxes(1, 2)).swapaxes(1, 2)
        ).sum(-1)
        own = np.einsum("tcn,tn->ct", self.slopes[1][steps], met) + _RIDGE
        gain = (self.gradient(met, steps) ** 2 / (own - explained)).sum(axis=0) / 2
        gain = (gain - list(map(problem.penalty, terms))).round(6)
        return terms[gain.argmax()] if gain.max() > 0 else None

    def parents(self, rules: Sequence[Term]) -> list[Term]:
        """Return the conditions of some rules, at each rule's step and at two later ones."""
        last = self.problem.n_steps - 1
        return sorted(
            {
                Term(step, (condition,))
                for rule in rules
                for condition in rule.conditions
                for step in (rule.step, min(rule.step + 1, last), last)
            }
        )

    def grown(self, max_rules: int, blocks: Sequence[int] | None = None) -> "PointModel":
        """Add rules, each with a new condition from these blocks, for as long as they pay."""
        model, blocks = self, list(self.problem.known_from) if blocks is None else blocks
        while (n := len(rules := model.rules)) < max_rules:
            parents = model.parents([rules[-1], rules[n // 4]] if rules else [])
            if (term := model.best_rule(parents, blocks)) is None:
                break
            if (larger := model.with_rule(term)).objective >= model.objective:
                break
            model = larger.rescaled()
        return model

    def exchanged(self) -> "PointModel":
        """Take out each rule in turn, and put the best one in its place."""
        model, blocks = self, list(self.problem.known_from)
        for rule in self.rules:
            options = [model, smaller := model.without_rule(rule)]
            term = smaller.best_rule(model.parents([rule]), blocks)
            if term not in (None, rule):
                options.append(smaller.with_rule(term))  # type: ignore[arg-type]
            model = min(options, key=lambda option: round(option.objective, 6)).rescaled()
        return model
