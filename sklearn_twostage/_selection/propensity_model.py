"""Explain which rows got a group of costly columns, from what the log holds of every row."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import chi2
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from .._data.folds import Folds
from .._stages.crossfit import Targets
from .._stages.scout import Scout
from .._stages.stage import plan_classes, side_by_side
from .._typing import Bools, Floats, Ints, Matrix

#: Test levels. A needless correction for y costs little, so its test is the more lenient one.
_OUTCOME_LEVEL, _LEVEL = 0.01, 0.001
#: At this level, known propensities are taken not to describe the rows that lack a group.
_MISFIT_LEVEL = 1e-6
#: The models learn from at most this many rows, and nothing is inferred from fewer than the least.
_MAX_ROWS, _LEAST_ROWS = 20_000, 20
#: With many classes, only this many of them are crossed with the columns.
_MAX_CROSSED = 4
#: Prior standard deviations, in log-odds, of a coefficient that may be decisive, and of a column's.
_WIDE_PRIOR, _NARROW_PRIOR = 5.0, 0.5
#: There is no overlap in a stratum that a fair sample would have given this many purchases, but
#: which got less than this share of them, and less than this propensity.
_FAIR_PURCHASES, _NO_OVERLAP_SHARE, _NO_OVERLAP_PROPENSITY = 10, 0.02, 0.005
#: No estimated propensity is lower, which bounds the inverse-propensity weights.
_LEAST_PROPENSITY = 1 / 500
#: A row has overlap if its known propensity is at least this.
_KNOWN_PROPENSITY = 0.01
#: A known propensity depends on y if y explains this share of what the columns leave of its
#: logarithm.
_EXPLAINED = 0.2
#: Logarithms of propensities that differ by less are equal.
_ROUNDING = 1e-9


class Choice(NamedTuple):
    """How one purchase was decided. Each array has an entry for each row."""

    propensity: Floats  # given the columns and y
    blind_propensity: Floats  # given the columns alone
    on_outcome: bool  # whether y mattered, given the columns
    no_overlap: Bools  # rows of a kind, y included, that never got the group
    unlearnable: Bools  # rows whose columns are those of such a kind


class Records:
    """Rows among which a purchase was decided. ``outcome`` is y in the form of numbers."""

    def __init__(self, columns: Matrix, outcome: Floats, weight: Floats, duplicates: Ints) -> None:
        self.columns, self.outcome, self.weight = columns, outcome, weight
        self.duplicates = np.unique(duplicates, return_inverse=True)[1]
        # Copies of a row stay together. No seed is asked for, so a log has one explanation.
        lot = np.random.default_rng(0).permutation(self.duplicates.max() + 1)[self.duplicates]
        self.sample = np.flatnonzero(lot < _MAX_ROWS)
        self.folds: Folds = [
            (self.sample[lot[self.sample] % 3 != k], np.flatnonzero(lot % 3 == k)) for k in range(3)
        ]
        self.scout = Scout([columns], outcome, self.folds, seed=0)
        self.narrow = self.scout.blocks[0]

    @cached_property
    def belief(self) -> Floats:
        """What the columns say of y, out of fold. Old rules mostly buy where it is unsure."""
        return self.scout.estimate((), self.weight)[0]

    @cached_property
    def doubt(self) -> Floats:
        """The belief in the commonest classes, and in the likeliest one."""
        belief = self.belief[:, np.argsort(-self.belief.var(axis=0))[:_MAX_CROSSED]]
        if self.outcome.shape[1] > 1:
            belief = np.column_stack([belief, self.belief.max(axis=1)])
        return standard(belief)

    @property
    def description(self) -> Floats:
        """The columns and the belief, as regressors."""
        return np.hstack([self.narrow, bent(standard(self.belief))])

    def estimate(self, target: Floats, extra: Floats, weight: Floats) -> Floats:
        """Regress on the columns and ``extra``, out of fold. Rows of weight zero are not read."""
        scout = Scout([self.narrow, extra], target, self.folds, seed=0)
        return scout.estimate((0,), weight)[0]

    def explain(self, has: Bools, known: Floats | None) -> Choice:
        """Tell why some rows have the group. ``known`` propensities come first."""
        if known is None:
            return self._infer(has)
        possible = (known >= _KNOWN_PROPENSITY) & (
            known < 1
        )  # 1 may be a placeholder for "unknown"
        # Many logs hold the chance of what was done, which for a row without the group is 1 minus
        # its propensity. Such values are no evidence, and give themselves away.
        surprise = (has - known)[:, None] * np.column_stack([known, 1 - known])
        if possible[~has].all() and not (np.ptp(known) and self._rejects(surprise, _MISFIT_LEVEL)):
            return self._read_off(known)
        choice = self._infer(has)
        on_outcome = choice.on_outcome
        if np.ptp(logs := np.log(known[has])) > _ROUNDING and not on_outcome:
            without, with_outcome = (
                explained_by(logs, self.description[has], outcome[has], self.weight[has])[1]
                for outcome in (self.outcome[:, :0], bent(self.outcome))
            )
            on_outcome = with_outcome < (1 - _EXPLAINED) * without
        no_overlap, unlearnable = (
            choice.no_overlap,
            choice.unlearnable & ~(choice.no_overlap & possible),
        )
        propensity = np.where(has, known, 1)
        return Choice(
            propensity, choice.blind_propensity, on_outcome, no_overlap & ~possible, unlearnable
        )

    def _read_off(self, known: Floats) -> Choice:
        """Explain a purchase of which every row had a known propensity, and so overlap."""
        logs, none = np.log(known)[:, None], np.zeros(len(known), dtype=bool)
        if self.duplicates.max() < _LEAST_ROWS or np.ptp(logs) < _ROUNDING:
            return Choice(known, known, False, none, none)
        scores = standard(self.belief[:, :_MAX_CROSSED])
        blind = self.estimate(logs, scores, self.weight)
        on_outcome = self._follows_outcome(logs - blind, scores)
        return Choice(known, np.exp(blind[:, 0]), on_outcome, none, none)

    def _follows_outcome(self, residual: Floats, scores: Floats) -> bool:
        """Test whether y tells of what the columns leave unexplained, overall or in some places."""
        # A product of two residuals has mean zero if either model is right (Shah and Peters, 2020).
        products = residual * (self.outcome - self.belief)
        return (
            self._rejects(products, _OUTCOME_LEVEL)
            or self._rejects(_crossed(products, scores), _LEVEL)
            or self._rejects(_crossed(products, self.narrow), _LEVEL)
        )

    def _infer(self, has: Bools) -> Choice:
        share, none = np.average(has, weights=self.weight), np.zeros(len(has), dtype=bool)
        if self.duplicates.max() < _LEAST_ROWS or not 0 < share < 1 or self._looks_fair(has, share):
            even = np.full(len(has), share)
            return Choice(even, even, False, none, none)
        scores = standard(np.column_stack([self.doubt, self._log_odds(has, self.doubt)]))
        table, smooth = side_by_side([self.columns, scores], len(has)), [bent(scores), self.narrow]

        strata = self._tree(table, has).apply(table)
        blind = self._logistic(has, _indicators(strata), smooth)
        if not self._follows_outcome((has - blind)[:, None], scores):
            no_overlap = self._empty(strata, has, share)[strata]
            return Choice(blind, blind, False, no_overlap, no_overlap)

        tree = self._tree(whole := side_by_side([self.outcome, table], len(has)), has)
        strata, outcome = tree.apply(whole), standard(self.outcome)
        smooth += [_crossed(outcome, scores), _crossed(outcome, self.narrow)]
        propensity = self._logistic(
            has, np.hstack([_indicators(strata), bent(self.outcome)]), smooth
        )
        empty = self._empty(strata, has, share)
        unlearnable = empty[strata]
        if np.isin(self.outcome, [0, 1]).all() and self.outcome.shape[1] == 1:
            # Where only one of two classes was ever tested, nothing shows how to tell them apart.
            unlearnable |= empty[tree.apply(side_by_side([1 - self.outcome, table], len(has)))]
        return Choice(propensity, blind, True, empty[strata], unlearnable)

    def _log_odds(self, has: Bools, belief: Floats) -> Floats:
        """Predict the purchase from the columns, out of fold, with the stages' own blend."""
        targets = Targets(1 * has, np.arange(2), self.weight, self.folds)
        plan = plan_classes(None, np.hstack([self.narrow, belief]), targets, seed=0)
        logits = plan.finish([[job() for job in own] for own in plan.jobs])[1]
        return logits[:, 1] - logits[:, 0]

    def _looks_fair(self, has: Bools, share: float) -> bool:
        """Run the quick tests that spare a fair sample every model."""
        residual = (has - share)[:, None]
        outcome = bent(self.outcome - np.average(self.outcome, axis=0, weights=self.weight))
        return not (
            self._rejects(residual * outcome, _OUTCOME_LEVEL)
            or self._rejects(residual * self.scout.bases[0], _LEVEL)
            or self._rejects(residual * _crossed(outcome, self.narrow), _LEVEL)
            or self._tree(self.columns, has).get_n_leaves() > 1
        )

    def _rejects(self, terms: Floats, level: float) -> bool:
        """Tell whether any combination of these columns has a mean other than zero."""
        rows = self.sample
        by_draw = sparse.csr_matrix(
            (self.weight[rows], (self.duplicates[rows], np.arange(len(rows))))
        )
        totals = by_draw @ terms[rows]
        values, vectors = np.linalg.eigh(totals.T @ totals)
        kept = values > 1e-9 * values.max(initial=0)
        statistic = ((totals.sum(axis=0) @ vectors[:, kept]) ** 2 / values[kept]).sum()
        return bool(kept.any() and statistic > chi2.isf(level, kept.sum()))

    def _tree(self, table: Matrix, has: Bools) -> DecisionTreeClassifier:
        """Find the sharp rules. A split must stand out among all the cuts that were tried."""
        rows, weight = self.sample, self.weight[self.sample]
        # Cuts near each other are nearly the same test, so a column counts as about 20 tests.
        deviance = chi2.isf(_LEVEL / (20 * table.shape[1]), 1)
        tree = DecisionTreeClassifier(
            criterion="entropy",
            min_samples_leaf=_FAIR_PURCHASES,
            min_impurity_decrease=deviance / (2 * np.log(2) * weight.sum()),  # in bits a row
            random_state=0,
        )
        return tree.fit(table[rows], has[rows], weight)

    def _logistic(self, has: Bools, design: Floats, blocks: Sequence[Floats]) -> Floats:
        """Return a logistic regression's propensities, with the blocks that prove their worth."""
        rows, weight = self.sample, self.weight[self.sample]
        if np.ptp(1 * has[rows]) == 0:
            return np.full(len(has), np.average(has, weights=self.weight))

        def fit(design: Floats) -> tuple[Floats, float]:
            model = LogisticRegression(solver="newton-cg", tol=1e-5, max_iter=200)
            propensity = model.fit(design[rows], has[rows], weight).predict_proba(design)[:, 1]
            return propensity, -2 * weight @ np.log(
                np.where(has, propensity, 1 - propensity)[rows] + 1e-12
            )

        design = _WIDE_PRIOR * design
        propensity, deviance = fit(design)
        for block in (block for block in blocks if block.shape[1]):
            wider = np.hstack([design, _NARROW_PRIOR * block])
            if deviance - (better := fit(wider))[1] > chi2.isf(_LEVEL, block.shape[1]):
                design, (propensity, deviance) = wider, better
        return np.maximum(propensity, _LEAST_PROPENSITY)

    def _empty(self, strata: Ints, has: Bools, share: float) -> Bools:
        """Tell for each stratum's number whether it lacks overlap."""
        rows, purchases = np.bincount(strata, self.weight), np.bincount(strata, self.weight * has)
        rare = purchases <= rows * min(_NO_OVERLAP_SHARE * share, _NO_OVERLAP_PROPENSITY)
        return rare & (rows * share >= _FAIR_PURCHASES)


def explained_by(
    values: Floats, columns: Floats, outcome: Floats, weight: Floats
) -> tuple[Floats, float]:
    """Regress on the columns and the outcome. Return the columns' term, and the squared error."""
    design = np.hstack([columns, outcome, np.ones((len(values), 1))])
    # Only the columns are penalised, so a function of the outcome alone owes nothing to them.
    own = np.arange(design.shape[1]) < columns.shape[1]
    weighted = design.T * weight
    coef = np.linalg.lstsq(weighted @ design + np.diag(own), weighted @ values, rcond=None)[0]
    return columns @ coef[own], float(weight @ (values - design @ coef) ** 2)


def standard(columns: Floats) -> Floats:
    return (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-9)


def bent(columns: Floats) -> Floats:
    """Return the columns, and for each graded one a centred kink at each of its quartiles."""
    knots = np.quantile(columns, [0.25, 0.5, 0.75], axis=0)
    inside = (columns.min(axis=0) < knots) & (knots < columns.max(axis=0))
    kinks = np.abs(columns[:, inside.nonzero()[1]] - knots[inside])
    return np.hstack([columns, kinks - kinks.mean(axis=0)])


def _indicators(strata: Ints) -> Floats:
    return 1.0 * (strata[:, None] == np.unique(strata))


def _crossed(outcome: Floats, columns: Floats) -> Floats:
    return (outcome[:, :_MAX_CROSSED, None] * columns[:, None]).reshape(len(outcome), -1)
