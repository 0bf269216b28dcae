"""Learn from a log in which the costly groups were bought selectively.

The rows that have a stage's groups differ from the others, but only part of that does harm. Write
the logarithm of a row's chance of having them as ``a(x) + b(x, z, y)``. A stage and a router are
functions of x, so ``a`` changes only where they have data, and weights need only undo ``b``. They
are then far more even than inverse chances, and waste fewer rows.

For classes, an unweighted stage with shifted logits would do too. On seven tables it was no better
than the weights, with 1% more risk on average.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from .._data.draws import as_evidence
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._typing import Bools, Floats, Matrix
from .chances import bent, explained_by
from .forest import Forest, extra_trees
from .purchase_log import PurchaseLog
from .stage import Stage

#: A guard's trees, the fewest rows in their leaves, and the most rows that they learn from.
_TREES, _LEAF_ROWS, _GUARD_ROWS = 12, 3, 20_000
#: A guard bars a row if so many of the rows like it are unlearnable. Below half, to be careful.
_BARRED = 0.3
#: The ridge penalty on a guard's directions, in rows.
_PENALTY = 10.0
#: Silence on a smaller share of the rows is not worth a warning, and so many groups are named.
_NOTABLE, _MAX_NAMED = 0.02, 5


def _with_scores(columns: Matrix, directions: Floats) -> Floats:
    scores = columns @ directions  # trees are poor at slanted borders
    return scores if sparse.issparse(columns) else np.hstack([columns, scores])


@dataclass(frozen=True)
class Guard:
    """Tells the rows of a kind on which the log is silent."""

    directions: Floats
    forest: Forest

    def __call__(self, columns: Matrix) -> Bools:
        return self.forest(_with_scores(columns, self.directions))[:, 0] > _BARRED


class TrainingLog(PurchaseLog):
    """The selection among a fit's rows, and what the fit must do about it."""

    def __init__(self, data: TrainingData) -> None:
        outcome, has = data.task.as_numbers(data.y), data.bought[:, 1:]
        super().__init__(data.inputs, has, outcome, data.weight, data.draws, data.propensity)
        self.layout = data.layout
        # A model's loss is known only where it was called. No test can then show that the calls
        # did not depend on it, so known chances always count.
        self._untestable = data.y.ndim == 2 and data.propensity is not None
        self._weights: dict[tuple[int, ...], Floats | None] = {}
        self._guards: dict[tuple[tuple[int, ...], ...], Stage | None] = {}

    def corrected(self, groups: Sequence[int]) -> Floats | None:
        """Return each row's weight, or None if those with these groups may be taken as they are."""
        if (node := tuple(groups)) not in self._weights:
            self._weights[node] = self._correct(node) if self.rows(node).any() else None
        return self._weights[node]

    def _correct(self, node: tuple[int, ...]) -> Floats | None:
        has, logs, blind = self.rows(node), np.zeros(len(self.has)), []
        for earlier, rows, choice in self.steps(node):
            # A result that the stage won't see is as much a cause of bias as y is.
            on_unseen = np.ptp(choice.blind_chance) and set(earlier) - set(node)
            if choice.on_outcome or on_unseen or self._untestable:
                logs[rows] += np.log(choice.chance)
                blind += [] if earlier else [np.log(choice.blind_chance)[:, None]]
        if not np.ptp(logs[has]):
            return None
        records = self.records(())
        columns = np.hstack([records.description, *blind])[has]
        a, _ = explained_by(logs[has], columns, bent(self.outcome)[has], records.weight[has])
        return self._inverse(has, logs[has] - a)

    def _inverse(self, has: Bools, logs: Floats) -> Floats:
        """Return inverse chances that add up to no more evidence than they are."""
        inverse = np.exp((logs.min() - logs).round(6))
        # Truncating at the root of the number of rows keeps the variance finite (Ionides, 2008).
        inverse = np.minimum(inverse, inverse.mean() * np.sqrt(len(inverse)))
        weight = np.zeros(len(has))
        weight[has] = as_evidence(self.base[has] * (inverse + 1e-9), self.draws[has])
        return weight

    def stands_for(self, groups: Sequence[int]) -> Floats:
        """Return weights under which the rows that have these groups stand for all rows."""
        has = self.rows(groups)
        logs = np.log(self.chance(groups)[has])
        return self._inverse(has, logs) if has.any() and np.ptp(logs) else self.base * has

    def risk(
        self, losses: Floats, charges: Floats, gains: Floats, weights: Floats, rows: Any
    ) -> float:
        """Return the held-out risk of a choice among options, as it would be on all of ``rows``.

        ``losses`` and ``weights`` have a column for each stage, the others one for each option.
        """
        options = range(gains.shape[1])
        barred = np.transpose([self.silent([g], whatever_y=True)[rows] for g in options])
        net = np.where(barred, -np.inf, gains - charges)
        risk = np.average(losses[:, 0], weights=weights[:, 0])
        for option in options:
            goes = (net.argmax(axis=1) == option) & (net[:, option] > 0)
            weight = self.stands_for([option])[rows] * (weights[:, option + 1] > 0)
            if weight.any():
                change = goes * (losses[:, option + 1] + charges[:, option] - losses[:, 0])
                covered = np.average(~barred[:, option], weights=weights[:, 0])
                risk += covered * np.average(change, weights=weight)
        return float(risk)

    def guard(self, node: tuple[int, ...], later: tuple[int, ...]) -> Stage | None:
        """Return a stage whose output tells a node's rows that must not go on, if any must not."""
        if (node, later) not in self._guards:
            self._guards[node, later] = self._fit_guard(node, later)
        return self._guards[node, later]

    def _fit_guard(self, node: tuple[int, ...], later: tuple[int, ...]) -> Stage | None:
        rows = self.rows(node) & ~self.silent(node, whatever_y=True)
        barred = self.silent(later, whatever_y=True)[rows]
        if not barred.any() or not self.counts[list(later)].all():  # or the edge is untrained
            return None
        sample = np.random.default_rng(0).permutation(len(barred))[:_GUARD_ROWS]
        columns, marks = self.columns(node, rows)[sample], 1.0 * barred[sample]
        targets = np.column_stack([marks, self.outcome[rows][sample]])
        directions = Ridge(_PENALTY).fit(columns, targets).coef_.T
        settings: dict[str, Any] = {"min_samples_leaf": _LEAF_ROWS, "max_features": None}
        forest = extra_trees(_with_scores(columns, directions), marks, None, _TREES, 0, **settings)
        encoders = [encoder for encoder, _ in self.blocks(node)]
        return Stage(encoders, Guard(directions, forest), reads_raw=False)

    def warn_if_silent(self) -> None:
        shares = []
        for group in np.flatnonzero(self.counts).tolist():
            share = np.average(self.silent([group], whatever_y=True), weights=self.base)
            if share >= _NOTABLE:
                name = self.layout.name_of(self.layout.options[group])
                shares.append(f"{name} for {share:.0%} of the rows")
        if shares:
            warn_caller(
                f"The log is silent on {', and on '.join(shares[:_MAX_NAMED])}: it was never "
                "bought for rows of their kind, or only for one class of them. Its gain there is "
                "unknown, so the model will not buy it for such rows. To find out, buy it for a "
                "few of them at random, as acquire(..., explore=0.05) does."
            )
