"""Learn from a log in which the costly groups were bought selectively.

The rows that have a stage's groups differ from the others, but only part of that does harm. Write
the logarithm of a row's propensity for them as ``a(x) + b(x, z, y)``. A stage and a router are
functions of x, so ``a`` changes only where they have data, and weights need only undo ``b``. They
are then far more even than inverse propensities, and waste fewer rows.

For classes, an unweighted stage with shifted logits would do too. On seven tables it was no better
than the weights, with 1% more risk on average.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from .._data.duplicates import as_evidence
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._stages.forest import Forest, extra_trees
from .._stages.stage import Stage
from .._storage.codec import stored
from .._typing import Bools, Floats, Matrix
from .false_propensities import warn_if_contradicted
from .propensity_model import bent, explained_by
from .purchase_log import PurchaseLog
from .purchase_paths import LEAST_ROWS, CascadePaths, Paths, is_mask, read_paths

#: A guard's trees, the fewest rows in their leaves, and the most rows that they learn from.
_TREES, _LEAF_ROWS, _GUARD_ROWS = 12, 3, 20_000
#: A guard bars a row if so many of the rows like it are unlearnable. Below half, to be careful.
_BARRED = 0.3
#: The ridge penalty on a guard's directions, in rows.
_PENALTY = 10.0
#: No overlap on a smaller share of the rows is not worth a warning, and so many groups are named.
_NOTABLE, _MAX_NAMED = 0.02, 5


def _with_scores(columns: Matrix, directions: Floats) -> Floats:
    scores = columns @ directions  # trees are poor at slanted borders
    return scores if sparse.issparse(columns) else np.hstack([columns, scores])


@stored("overlap_guard")
@dataclass(frozen=True)
class Guard:
    """Tells the rows without overlap: the log has no purchase for their kind."""

    directions: Floats
    forest: Forest

    def __call__(self, columns: Matrix) -> Bools:
        return self.forest(_with_scores(columns, self.directions))[:, 0] > _BARRED


class TrainingLog(PurchaseLog):
    """The selection among a fit's rows, and what the fit must do about it."""

    def __init__(self, data: TrainingData) -> None:
        outcome, has = data.task.as_numbers(data.y), data.bought[:, 1:]
        super().__init__(data.inputs, has, outcome, data.weight, data.duplicates, data.propensity)
        self.schema = data.schema
        # A model's loss is known only where it was called. No test can then show that the calls
        # did not depend on it, so known propensities always count.
        self._is_of_models = data.y.ndim == 2
        self._untestable = self._is_of_models and data.propensity is not None
        self._weights: dict[tuple[int, ...], Floats | None] = {}
        self._guards: dict[tuple[tuple[int, ...], ...], Stage | None] = {}
        warn_if_contradicted(self, dict(enumerate(self.schema.groups)), self._is_of_models)
        self.paths = read_paths(self, CascadePaths if self._is_of_models else Paths)
        if self.known is not None and not self.paths and is_mask(self.known):
            self.known, self._untestable = None, False  # it tells nothing that the gaps don't
        #: Whether the groups are fixed models, of which hardly any row has called two.
        self.is_split = (
            self._is_of_models and not self.paths and (has.sum(axis=1) > 1).sum() < LEAST_ROWS
        )

    def no_overlap(self, groups: Sequence[int], *, whatever_y: bool = False) -> Bools:
        if self.paths:
            return self.paths.no_overlap(tuple(groups))
        if self.is_split and len(groups) == 2:  # each model's own rows then speak for the pair
            first, second = (self.no_overlap([g], whatever_y=whatever_y) for g in groups)
            return first | second
        return super().no_overlap(groups, whatever_y=whatever_y)

    def is_unproven(self, node: tuple[int, ...]) -> bool:
        """Tell whether a set is a late step of a sequence for which no fixed rule has vouched."""
        is_own = self.paths is not None and node in self.paths.sets
        return len(node) > 1 and not is_own and not self._is_of_models

    def before(self, node: tuple[int, ...]) -> tuple[int, ...]:
        """Return the groups that the rows with these ones had a step earlier."""
        if self.paths:
            return self.paths.before(node)
        return tuple(sorted(self._commonest_first(node)[:-1]))

    def corrected(self, groups: Sequence[int]) -> Floats | None:
        """Return each row's weight, or None if those with these groups may be taken as they are."""
        if (node := tuple(groups)) not in self._weights:
            self._weights[node] = self._correct(node) if self.rows(node).any() else None
        return self._weights[node]

    def _correct(self, node: tuple[int, ...]) -> Floats | None:
        if self.paths:  # a stage that no row may go to still needs some rows
            weight = self.paths.weight(node)
            return self.base * weight if weight.sum() >= LEAST_ROWS else None
        has, logs, blind = self.rows(node), np.zeros(len(self.has)), []
        for earlier, rows, choice in self.steps(node):
            # A result that the stage won't see is as much a cause of bias as y is.
            on_unseen = np.ptp(choice.blind_propensity) and set(earlier) - set(node)
            if choice.on_outcome or on_unseen or self._untestable:
                logs[rows] += np.log(choice.propensity)
                blind += [] if earlier else [np.log(choice.blind_propensity)[:, None]]
        if not np.ptp(logs[has]):
            return None
        records = self.records(())
        columns = np.hstack([records.description, *blind])[has]
        a, _ = explained_by(logs[has], columns, bent(self.outcome)[has], records.weight[has])
        return self._inverse(has, logs[has] - a)

    def _inverse(self, has: Bools, logs: Floats) -> Floats:
        """Return inverse propensities that add up to no more evidence than they are."""
        inverse = np.exp((logs.min() - logs).round(6))
        # Truncating at the root of the number of rows keeps the variance finite (Ionides, 2008).
        inverse = np.minimum(inverse, inverse.mean() * np.sqrt(len(inverse)))
        weight = np.zeros(len(has))
        weight[has] = as_evidence(self.base[has] * (inverse + 1e-9), self.duplicates[has])
        return weight

    def inverse_propensity_weights(self, groups: Sequence[int]) -> Floats:
        """Return the weights that make the rows with these groups a sample of all rows."""
        has = self.rows(groups)
        logs = np.log(self.propensity(groups)[has])
        return self._inverse(has, logs) if has.any() and np.ptp(logs) else self.base * has

    def risk(
        self,
        losses: Floats,
        charges: Floats,
        gains: Floats,
        weights: Floats,
        rows: Any,
        factors: Floats | float = 1.0,
    ) -> float:
        """Return the held-out risk of a choice among options, as it would be on all of ``rows``.

        ``losses`` and ``weights`` have a column for each stage, the others one for each option.
        ``factors`` undo a sample's preference for rare classes.
        """
        options = range(gains.shape[1])
        barred = np.transpose([self.no_overlap([g], whatever_y=True)[rows] for g in options])
        net = np.where(barred, -np.inf, gains - charges)
        risk = np.average(losses[:, 0], weights=weights[:, 0])
        for option in options:
            goes = (net.argmax(axis=1) == option) & (net[:, option] > 0)
            weight = self.inverse_propensity_weights([option])[rows] * (weights[:, option + 1] > 0)
            if weight.any():
                change = goes * (losses[:, option + 1] + charges[:, option] - losses[:, 0])
                covered = np.average(~barred[:, option], weights=weights[:, 0])
                risk += covered * np.average(change, weights=weight * factors)
        return float(risk)

    def guard(self, node: tuple[int, ...], later: tuple[int, ...]) -> Stage | None:
        """Return a stage whose output tells a node's rows that must not go on, if any must not."""
        if (node, later) not in self._guards:
            self._guards[node, later] = self._fit_guard(node, later)
        return self._guards[node, later]

    def _fit_guard(self, node: tuple[int, ...], later: tuple[int, ...]) -> Stage | None:
        if not self.paths:
            rows = self.rows(node) & ~self.no_overlap(node, whatever_y=True)
            barred = self.no_overlap(later, whatever_y=True)[rows]
        elif self.paths.is_explored(later):
            return None
        else:
            rows = self.rows(node) if (weight := self.corrected(node)) is None else weight > 0
            barred = self.paths.barred(node, *set(later) - set(node))[rows]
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

    def warn_if_no_overlap(self) -> None:
        shares = []
        for group in np.flatnonzero(self.counts).tolist():
            paths = self.paths
            silent = paths.silent_on(group) if paths else self.no_overlap([group], whatever_y=True)
            share = np.average(silent, weights=self.base)
            if share >= _NOTABLE:
                name = self.schema.name_of(self.schema.options[group])
                shares.append(f"{name} for {share:.0%} of the rows")
        if shares:
            warn_caller(
                f"The log is silent on {', and on '.join(shares[:_MAX_NAMED])}: it was never "
                "bought for rows of their kind, or only for one class of them. Its gain there is "
                "unknown, so the model does not count on it for such rows. To find out, buy it "
                "for a few of them at random, as acquire(..., explore=0.05) does."
            )
