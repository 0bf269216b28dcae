"""One stage's convex problem, for a fixed router."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import row_norms

from .._data.folds import Folds
from .._tasks.classes import Classes
from .._training.node_table import z_score
from .._typing import Bools, Floats, Ints, Matrix
from ..losses import stage_hinge
from ..solvers import HingeSolution, solve_hinge
from ..solvers._softmax import fit_softmax
from .head import Head, Link, LinkKind, fit_link


@dataclass(frozen=True)
class Solver:
    name: str
    tol: float
    max_iter: int | None
    seed: int


@dataclass(frozen=True)
class CrossFit:
    """A head for each fold, their held-out scores, and the link fitted on those."""

    solutions: list[HingeSolution]
    link: Link
    logits: Floats
    guides: list[Floats]  # the logistic regression of each fold


@dataclass(frozen=True)
class HingeBlock:
    """Minimises ``sum(weight * emphasis * hinge) / sum(weight) + alpha / 2 * |coef|^2``.

    All blocks span the same rows. ``known`` is 0 where this stage has no features, and otherwise
    1 or what makes up for selective buying. ``emphasis`` is the router's weight on this stage.
    """

    features: Matrix
    y: Ints
    weight: Floats
    duplicates: Ints
    known: Floats
    task: Classes
    solver: Solver
    link_kind: LinkKind
    alpha: float
    guide_alpha: float

    def take(self, rows: Ints) -> "HingeBlock":
        by_row = ("features", "y", "weight", "duplicates", "known")
        parts = {name: getattr(self, name)[rows] for name in by_row}
        return replace(self, task=self.task.take(rows), **parts)

    def solve(
        self,
        emphasis: Floats | float = 1.0,
        start: HingeSolution | None = None,
        rows: Ints | None = None,
    ) -> HingeSolution:
        """Solve on ``rows``, or on all."""
        weight = self.weight
        if rows is not None:
            weight = np.zeros(len(weight))
            weight[rows] = self.weight[rows]
        own = weight * self.known * emphasis
        if not own.any():
            return HingeSolution(
                np.zeros((self.features.shape[1], len(self.task.classes))), 0.0, 0.0, 0
            )
        return solve_hinge(
            self.features,
            self.y,
            alpha=self.alpha * weight.sum() / own.sum(),  # solve_hinge averages over its weights
            sample_weight=own,
            cost_matrix=self.task.regret,
            solver=self.solver.name,
            tol=self.solver.tol,
            max_iter=self.solver.max_iter,
            warm_start=start,
            random_state=self.solver.seed,
        )

    def losses(self, coef: Floats) -> Floats:
        return stage_hinge(self.features @ coef, self.y, self.task.regret)

    def penalty(self, coef: Floats) -> float:
        return self.alpha / 2 * float((coef**2).sum())

    def head(self, coef: Floats, emphasis: Floats | float = 1.0) -> Head:
        """Return a head whose link is fitted on the training rows' own scores."""
        scores, weight = self.features @ coef, self.weight * self.known * emphasis
        rows = (scores, self.features, self.y, weight, self.task.regret)
        link, _ = fit_link(self.link_kind, *rows, held_out=False)
        return Head(coef, link)

    def cross_fit(
        self, folds: Folds, emphasis: Floats | float = 1.0, previous: CrossFit | None = None
    ) -> CrossFit:
        solutions: list[HingeSolution] = []
        for k, (train, _) in enumerate(folds):
            start = previous.solutions[k] if previous else solutions[-1] if solutions else None
            # Rows that no split tests have no classifier scores. A head on such scores is too
            # small to overfit, so it may learn from the test rows if there are no others.
            has_rows = self.link_kind != "pooled" or self.known[train].any()
            solutions.append(self.solve(emphasis, start, train if has_rows else None))
        scores, tested = self._held_out([solution.coef for solution in solutions], folds)
        weight = self.weight * self.known * emphasis
        guides = self._guides(folds, weight, previous) if self.link_kind == "guided" else []
        guide = (np.mean(guides, axis=0), self._held_out(guides, folds)[0]) if guides else None
        weight = weight * tested
        rows = (scores, self.features, self.y, weight, self.task.regret)
        fit = CrossFit(
            solutions, *fit_link(self.link_kind, *rows, held_out=True, guide=guide), guides
        )
        if self.link_kind == "multinomial":
            # A link that lowers the log loss can still move the argmax for the worse.
            plain = CrossFit(solutions, *fit_link("temperature", *rows, held_out=True), guides)
            if z_score(self.errors(fit) - self.errors(plain), weight, self.duplicates) > 1:
                return plain
        return fit

    def errors(self, fit: CrossFit) -> Floats:
        """Return the cost of each row's held-out decision."""
        return self.task.loss(self.y, self.task.decide(fit.logits))

    def _held_out(self, coefs: list[Floats], folds: Folds) -> tuple[Floats, Bools]:
        """Return each row's mean scores over the folds that test it, and whether any does."""
        scores, count = np.zeros((len(self.y), len(self.task.classes))), np.zeros(len(self.y))
        for coef, (_, test) in zip(coefs, folds, strict=True):
            scores[test] += (self.features @ coef)[test]
            count[test] += 1
        return scores / np.maximum(count, 1)[:, None], count > 0

    def _guides(self, folds: Folds, weight: Floats, previous: CrossFit | None) -> list[Floats]:
        """Return a logistic regression's coefficients for each fold."""
        coefs: list[Floats] = []
        for rows, _ in folds:
            start = previous.guides[len(coefs)] if previous else coefs[-1] if coefs else None
            coefs.append(self._guide(rows, weight, start))
        return coefs

    def _guide(self, rows: Ints, weight: Floats, start: Floats | None) -> Floats:
        mass = np.zeros((len(rows), len(self.task.classes)))
        mass[np.arange(len(rows)), self.y[rows]] = weight[rows] / self.weight[rows].sum()
        features = self.features if len(rows) == len(self.y) else self.features[rows]
        return fit_softmax(features, mass, self.guide_alpha, start=start, tol=1e-3)

    def on_all_rows(self, link: Link, emphasis: Floats | float = 1.0) -> Link:
        """Refit the logistic regression of a cross-fitted link."""
        if link.guide is None:
            return link
        weight = self.weight * self.known * emphasis
        return replace(link, guide=self._guide(np.arange(len(weight)), weight, link.guide))

    def tune_alpha(self, folds: Folds) -> float:
        """Lower alpha for as long as the held-out hinge loss falls by more than the tolerance."""
        weight = self.weight * self.known
        size = weight @ row_norms(self.features, squared=True) / weight.sum()
        # One fold settles it on many rows.
        enough = (
            int(np.searchsorted(np.cumsum([weight[test].sum() for _, test in folds]), 1500)) + 1
        )
        starts: list[HingeSolution | None] = [None] * min(enough, len(folds))
        best_loss, best_alpha, solver = np.inf, np.nan, self.solver
        if solver.name == "subgradient":  # its last digit takes most of its time
            solver = replace(solver, tol=10 * solver.tol)
        for alpha in size / self.weight.sum() * 4.0 ** -np.arange(-1, 7):
            block, loss = replace(self, alpha=alpha, solver=solver), 0.0
            for k, (train, test) in enumerate(folds[:enough]):
                starts[k] = solution = block.solve(start=starts[k], rows=train)
                loss += float(weight[test] @ block.losses(solution.coef)[test])
            if loss >= best_loss * (1 - 2e-3):
                break
            best_loss, best_alpha = loss, alpha
        return float(best_alpha)
