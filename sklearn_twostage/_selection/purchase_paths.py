"""The paths that a log's rows took, if a fixed rule led them, as a deployed model does.

Such a rule may reach one set of groups in several orders. The rows that have a set are then of two
kinds. Those that passed through it were chosen on what its stage sees, and mislead nobody. The
others got one of its groups later, on a result that the stage will not see. No weight can undo
that, since their like never got the group, so they are left out.

The log does not hold the order. But the group that a row bought next is the one that was certain.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from .._typing import Bools, Floats
from .purchase_log import PurchaseLog

#: Groups by number, in rising order.
Groups: TypeAlias = tuple[int, ...]

#: A path, a step or a random sample with fewer rows than this teaches nothing.
LEAST_ROWS = 20
#: A set at which fewer rows end is a slip, and a log with more sets than this has gaps, not paths.
_LEAST_ENDS, _MAX_SETS = 5, 60
#: A step counts as certain from this estimated chance on.
_CERTAIN = 0.8
#: A step that the rule itself took is open from this chance on. Its estimated border is blurred,
#: and each refit would otherwise pare it down.
_OPEN = 0.3
#: The columns explain at least the first share of a rule's choices. y may add the second, or a
#: third as much as they, since it makes up for what a quick learner misses in them.
_BY_COLUMNS, _BY_OUTCOME = 0.25, 0.1
#: Without propensities, only a rule with so few strays is taken for a fixed one.
_STRAYS = 0.03
#: With them, more strays than this are a batch of complete rows, if y adds less than that.
_MIXED_STRAYS, _MIXED_BY_OUTCOME = 0.08, 0.03


class Causes(NamedTuple):
    """What decided a log's purchases."""

    by_columns: float  # the share of the choices' variance that the columns in hand explain
    by_outcome: float  # and that y adds
    strays: float  # the share of the least likely rows that were chosen all the same

    @property
    def is_rule(self) -> bool:
        allowed = max(_BY_OUTCOME, self.by_columns / 3)
        return self.by_columns >= _BY_COLUMNS and self.by_outcome < allowed


def with_group(groups: Groups, group: int) -> Groups:
    return tuple(sorted((*groups, group)))


def _without(groups: Groups, group: int) -> Groups:
    return tuple(own for own in groups if own != group)


def common_sets(chosen: Bools) -> list[Groups]:
    """Return the sets of groups that many rows got, and enough smaller ones to lead to them."""
    masks, counts = np.unique(chosen, axis=0, return_counts=True)
    ends = [tuple(np.flatnonzero(mask).tolist()) for mask in masks[counts >= _LEAST_ENDS]]
    sets: set[Groups] = {()}
    for end in sorted(ends, key=len) if len(ends) <= _MAX_SETS else ():
        if chosen[:, end].all(axis=1).sum() >= LEAST_ROWS:
            last = max((own for own in sets if {*own} <= {*end}), key=lambda own: (len(own), own))
            while rest := [group for group in end if group not in last]:
                together = chosen[chosen[:, last].all(axis=1)].sum(axis=0)
                sets.add(last := with_group(last, max(rest, key=together.__getitem__)))
    return sorted(sets, key=lambda own: (len(own), own))


class Paths:
    """``chosen`` marks what the rule bought. Whatever else the log has was bought at random."""

    def __init__(self, log: PurchaseLog, chosen: Bools) -> None:
        self.log, self.chosen, self.sets = log, chosen, common_sets(chosen)
        extra = log.has & ~chosen
        self.explored = np.asarray(extra.any(axis=1))
        self._rate = float(log.known[extra].mean()) if log.known is not None and extra.any() else 0
        self._batch = np.zeros(len(chosen), dtype=bool)
        self._chances: dict[tuple[Groups, int], Floats] = {}
        self._reached: dict[Groups, Bools] = {(): log.rows(())}
        self._passed = {seen: log.rows(()) & (not seen) for seen in self.sets}
        self._least_chance = np.ones(len(chosen))  # of the steps on each row's path
        for seen in self.sets:
            if groups := self._next(seen):
                chances = np.array(
                    [np.where(chosen[:, g], self._chance(seen, g), -1) for g in groups]
                )
                going = self._passed[seen] & (chances.max(axis=0) >= 0)
                self._least_chance[going] = np.minimum(self._least_chance, chances.max(0))[going]
                for k, group in enumerate(groups):
                    self._passed[with_group(seen, group)] |= going & (chances.argmax(axis=0) == k)

    def add_complete_batch(self) -> bool:
        """Count as explored the rows that were certain of every group, though the rule would stop.

        They are a batch of complete rows, such as the first model's. Tell whether there is one.
        """
        complete = self.chosen[:, self.log.counts > 0].all(axis=1)
        batch = complete & (self._least_chance < _CERTAIN)
        if batch.sum() < LEAST_ROWS:
            return False
        share = batch.sum() / (batch | ~complete).sum()
        self._batch, self._rate = batch, share + (1 - share) * self._rate
        self.explored = self.explored | batch
        return True

    def weight(self, seen: Groups) -> Floats:
        """Return how much each row counts for a stage. Those that reached it count fully."""
        return np.maximum(self.reached(seen), self.random_sample(seen))

    def random_sample(self, seen: Groups) -> Floats:
        """Return weights that make the rows with these groups a sample of all, if any explored."""
        by_rule = self.chosen[:, seen].all(axis=1) & ~self._batch
        return np.where(by_rule, self._rate, 1.0) * self.log.rows(seen)

    def reached(self, seen: Groups) -> Bools:
        """Tell which rows the rule led through a set, or was certain to buy its groups for."""
        if seen not in self._reached:
            reached = self._passed.get(seen, False)
            for before, group in self._steps_to(seen):
                reached = reached | (self._chance(before, group) >= _CERTAIN)
            self._reached[seen] = reached & self.chosen[:, seen].all(axis=1) & self.log.rows(seen)
        return self._reached[seen]

    def is_explored(self, seen: Groups) -> bool:
        """Tell whether enough rows got these groups by chance to speak for the rest."""
        return bool((self.explored & self.log.rows(seen)).sum() >= LEAST_ROWS)

    def no_overlap(self, seen: Groups) -> Bools:
        """Tell which rows can't come to a set by any step that the log speaks for."""
        if not seen or self.is_explored(seen):
            return ~self.log.rows(())
        return np.asarray(np.all([self.barred(*step) for step in self._steps_to(seen)], axis=0))

    def barred(self, seen: Groups, group: int) -> Bools:
        """Tell for which rows with these groups the rule's choices say nothing of one more."""
        is_own = seen in self._passed and with_group(seen, group) in self._passed
        return self._chance(seen, group) < (_OPEN if is_own else _CERTAIN)

    def before(self, seen: Groups) -> Groups:
        """Return the set from which most rows came to this one."""
        rows = self.log.rows(seen)
        earlier = (before for before, _ in self._steps_to(seen))
        return max(earlier, key=lambda before: (self.reached(before) & rows).sum())

    def silent_on(self, group: int) -> Bools:
        """Tell which rows the log can't speak for, as to a group bought at any step."""
        return ~self.log.has[:, group] & (not self.is_explored((group,)))

    def _next(self, seen: Groups) -> list[int]:
        return [g for g in range(self.chosen.shape[1]) if with_group(seen, g) in self._passed]

    def _steps_to(self, seen: Groups) -> list[tuple[Groups, int]]:
        """Return the steps to a set from the rule's own sets, or else that by its rarest group."""
        groups = [group for group in seen if _without(seen, group) in self._passed]
        rarest = min(seen, key=self.log.counts.__getitem__)
        return [(_without(seen, group), group) for group in groups or [rarest]]

    def _chance(self, seen: Groups, group: int) -> Floats:
        """Return, out of fold, the chance that a row at a set gets a group then or later."""
        if (seen, group) not in self._chances:
            rows = self.reached(seen)
            chance = 1.0 * (rows & self.chosen[:, group])
            if chance.sum() < LEAST_ROWS:
                chance[:] = 0
            elif not chance[rows].all():
                chance[rows] = self._regress(seen, group, on_outcome=False)
            self._chances[seen, group] = chance
        return self._chances[seen, group]

    def _regress(self, seen: Groups, group: int, *, on_outcome: bool) -> Floats:
        rows = self.reached(seen)
        records = self.log.among(seen, rows)
        extra = np.hstack([records.doubt, *[records.outcome] * on_outcome])
        target = 1.0 * self.chosen[rows, group, None]
        return records.estimate(target, extra, records.weight)[:, 0].clip(0, 1)

    def causes(self) -> Causes:
        """Measure how far the choices followed the columns, and y."""
        errors, unlikely = np.zeros(3), [np.zeros(1, dtype=bool)]
        for seen in self.sets:
            rows = self.reached(seen)
            for group in self._next(seen):
                chosen, chance = self.chosen[rows, group], self._chance(seen, group)[rows]
                if LEAST_ROWS <= chosen.sum() < len(chosen):
                    guesses = chosen.mean(), chance, self._regress(seen, group, on_outcome=True)
                    errors += [self.log.base[rows] @ (chosen - guess) ** 2 for guess in guesses]
                    unlikely.append(chosen[chance <= np.median(chance[~chosen])])
        by_columns, by_outcome = -np.diff(errors) / (errors[0] or 1)
        return Causes(by_columns, by_outcome, float(np.concatenate(unlikely).mean()))


class CascadePaths(Paths):
    """The paths among fixed models, of which a later one was called where an earlier was unsure.

    It got the harder queries, so its losses there are a cautious guess of those on the others. All
    its calls count, and it is barred only from queries of a kind that never came to it.
    """

    def weight(self, seen: Groups) -> Floats:
        return super().weight(seen) if self.is_explored(seen) else 1.0 * self.log.rows(seen)

    def barred(self, seen: Groups, group: int) -> Bools:
        chance = self._chance((), group)
        is_known = self.log.rows(with_group(seen, group)).sum() >= LEAST_ROWS
        return (chance <= _OPEN * chance.mean()) | (not is_known)

    def silent_on(self, group: int) -> Bools:
        return self.no_overlap((group,))


def read_paths(log: PurchaseLog, kind: type[Paths]) -> Paths | None:
    """Return the paths of a log that a fixed rule wrote, or else None."""
    if log.known is None:
        # A single purchase has no order, and a model of its propensity finds where it stopped.
        if not _has_steps(log.has):
            return None
        causes = (paths := kind(log, log.has)).causes()
        return paths if causes.is_rule and causes.strays <= _STRAYS else None
    chosen = log.known == 1
    if not chosen.any() or not _explored_evenly(log, log.known, log.has & ~chosen):
        return None
    causes = (paths := kind(log, chosen)).causes()
    if is_mask(log.known) and causes.by_outcome > max(_BY_OUTCOME, causes.by_columns):
        raise ValueError(
            "propensity holds only 0 and 1, as if the columns had fixed what was bought. But y "
            "tells more of that than they do, so it looks like a mask of what was bought. Pass the "
            "chance that each row had of being bought, or None to have it estimated."
        )
    is_mixed = _has_steps(chosen) and causes.strays > _MIXED_STRAYS
    if is_mixed and causes.by_outcome < _MIXED_BY_OUTCOME and paths.add_complete_batch():
        return paths
    return paths if causes.is_rule else None


def _has_steps(chosen: Bools) -> bool:
    return bool((chosen.sum(axis=1) > 1).sum() >= LEAST_ROWS)


def is_mask(propensity: Floats) -> bool:
    return bool(((propensity == 0) | (propensity == 1)).all())


def _explored_evenly(log: PurchaseLog, known: Floats, explored: Bools) -> bool:
    """Tell whether the purchases that were not certain had chances that say nothing of y."""
    for chance, rows in zip(known.T, explored.T, strict=True):
        if rows.any() and np.ptp(chance[rows]):
            outcome = log.outcome[rows] - log.outcome[rows].mean(axis=0)
            terms = outcome * (chance[rows] - chance[rows].mean())[:, None]
            if (np.abs(terms.sum(axis=0)) > 3 * np.linalg.norm(terms, axis=0)).any():
                return False
    return True
