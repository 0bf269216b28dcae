"""Let a mixture choose for each row, where a few fixed sets of groups can't hold the good paths."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._data.sampling import sample_rows, sampling_weights
from .._policy.lattice import Lattice, MixtureRouter
from .._policy.prices import Prices
from .._stages.any_subset.mixture import Mixture, MixtureStage
from .._stages.any_subset.network import N_FOLDS
from .._stages.calibration import Pool, fit_pool
from .._stages.stage import FEW_ROWS
from .._typing import Bools, Floats, Ints
from .detour import DetourTrainer
from .fit import Trained
from .mixture import blank_mixture, fit_mixture, unsplit
from .node_table import z_score

#: With fewer groups, a few fixed sets have held the good paths on every table that was tried.
_MANY_GROUPS = 8
#: Beyond these sizes a step takes too long.
_MAX_CLASSES, _MAX_COLUMNS, _MAX_DEPTH = 30, 400, 32
#: The most rows that the mixture learns from, and that it is judged on.
_FITTED_ROWS, _JUDGED_ROWS = 10_000, 2000
#: The worths of one nat that are tried, the usual one first.
_WORTHS = (0.25, 0.125, 0.5)
#: The mixture must lower the held-out risk by this many standard errors. It is few, because the
#: graph was chosen on the same rows, which flatter it.
_EVIDENCE = 0.5
#: The mixture is given up if, untuned, its risk on so many rows is so many times the graph's.
_FIRST_LOOK, _HOPELESS = 600, 1.15


class _Tuned(NamedTuple):
    is_split: bool
    pool: Pool
    worth: float


class _Trial:
    """Held-out rows of the node table, each with the mixture that has not seen it."""

    def __init__(self, trainer: "RowByRowTrainer", prices: Prices, size: int) -> None:
        self.trainer, self.table, self.prices = trainer, trainer.table, prices
        self.rows, self.weight = trainer.sample(self.table.weights[()] > 0, size)
        self.bins = trainer.blank.bins(trainer.detours.columns[1][self.rows])

    def steps(self, tuned: _Tuned) -> Iterator[tuple[Ints, Bools, list[Floats]]]:
        """Lead the rows to their end. Yield those of a step, their groups, and the pool's terms."""
        lattice, fold = self.trainer.lattice, self.trainer.detours.fold[self.rows]
        bought, n_groups = np.zeros((len(fold), lattice.n_groups), dtype=bool), lattice.n_groups
        for k, whole in enumerate(self.trainer.held_out):
            mixture, going = whole if tuned.is_split else unsplit(whole), np.flatnonzero(fold == k)
            while len(going):
                rows, has = self.rows[going], bought[going]
                task, location = self.table.task.take(rows), mixture.locate(self.bins[going], has)
                terms = [self.table.views[()].output[rows], location.evidence]
                yield going, has, terms
                output = tuned.pool(terms)
                gain = mixture.gains(location.components, output, task, tuned.worth, n_groups)
                net = gain - task.in_units(self.prices.take(rows).ahead(has, range(n_groups)))
                net[~lattice.is_open(has, has)] = -np.inf
                going, net = going[buys := net.max(axis=1) >= 0], net[buys]
                bought[going, net.argmax(axis=1)] = True

    def risks(self, tuned: _Tuned) -> Floats:
        """Return each row's loss and spend."""
        risks = np.empty(len(self.rows))
        for going, has, terms in self.steps(tuned):
            task, rows = self.table.task.take(self.rows[going]), self.rows[going]
            risks[going] = task.loss(self.table.y[rows], task.decide(tuned.pool(terms)))
            risks[going] += task.in_units(self.prices.take(rows).spend(has))
        return risks

    def best(self, candidates: list[_Tuned]) -> tuple[_Tuned, Floats]:
        tried = [(tuned, self.risks(tuned)) for tuned in candidates]
        return min(tried, key=lambda pair: self.weight @ pair[1])

    def calibrated(self, tuned: _Tuned) -> _Tuned:
        """Weigh the mixture's evidence by the rows' steps."""
        steps, _, terms = zip(*self.steps(tuned), strict=True)
        going, stacked = np.concatenate(steps), list(np.concatenate(terms, axis=1))
        y, weight = self.table.y[self.rows[going]], (self.weight / np.bincount(going))[going]
        pool = fit_pool(stacked, y, weight, start=[1.0, 1.0], penalty=5.0, bias=False)
        return tuned._replace(pool=pool)


class RowByRowTrainer:
    """Offers a policy that chooses row by row, if it beats a graph's on held-out rows."""

    def __init__(self, detours: DetourTrainer) -> None:
        self.detours, self.learner, self.table = detours, detours.learner, detours.table

    def __call__(self, rival: Floats, prices: Prices) -> Trained | None:
        """``rival`` is the graph's held-out loss and spend on each row of the node table."""
        if not self._is_suited():
            return None
        trial, plain = _Trial(self, prices, _FIRST_LOOK), Pool(np.ones(2), np.zeros(1), None)
        kinds = [trial.calibrated(_Tuned(split, plain, _WORTHS[0])) for split in (False, True)]
        tuned, risks = trial.best(kinds)
        if trial.weight @ risks > _HOPELESS * trial.weight @ rival[trial.rows]:
            return None
        trial = _Trial(self, prices, _JUDGED_ROWS)
        tuned, risks = trial.best([tuned._replace(worth=worth) for worth in _WORTHS])
        lead, duplicates = rival[trial.rows] - risks, self.table.duplicates[trial.rows]
        if z_score(lead, trial.weight, duplicates) < _EVIDENCE:
            return None
        self.learner.progress("found that choosing row by row does better")
        (readers, _, owner), first = self.detours.columns, self.learner.stages[()]
        mixture = self._whole if tuned.is_split else unsplit(self._whole)
        stages: list[Any] = [first, MixtureStage(readers, owner, mixture, tuned.pool)]
        routers = {0: MixtureRouter(mixture, tuned.worth)}
        return Trained(self.lattice, stages, routers, reads_arrays=True)

    def _is_suited(self) -> bool:
        learner, classes = self.learner, self.table.task.classes
        return bool(
            classes is not None
            and len(classes) <= _MAX_CLASSES
            and learner.data.trained.sum() >= _MANY_GROUPS
            and learner.templates == (None, None)
            and not learner.data.log
            and np.bincount(self.detours.fold, self.table.weights[()] > 0, N_FOLDS).min()
            >= FEW_ROWS
            and 0 < len(self.blank.read) <= _MAX_COLUMNS
        )

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.learner.data.trained, self.detours.requires, _MAX_DEPTH)

    @cached_property
    def blank(self) -> Mixture:
        readers, columns, owner = self.detours.columns
        # The flags at the end of a block repeat its columns, whose evidence would count twice.
        read = [np.flatnonzero(owner == g)[: len(own.warp.centre)] for g, own in readers.items()]
        return blank_mixture(columns, np.concatenate([np.arange(0), *read]), owner)

    @cached_property
    def held_out(self) -> list[Mixture]:
        """For each fold, the mixture of the others."""
        return [self._fit(self.detours.fold != k) for k in range(N_FOLDS)]

    @cached_property
    def _whole(self) -> Mixture:
        return self._fit(True)

    def sample(self, among: Bools, size: int) -> tuple[Ints, Floats]:
        """Return some rows, with more than their share of a rare class, and their weights."""
        rows = np.flatnonzero(among)
        drawn = sample_rows(y := self.table.y[rows], size, self.learner.seed)
        return rows[drawn], self.table.weights[()][rows[drawn]] * sampling_weights(y, drawn)

    def _fit(self, among: Bools | bool) -> Mixture:
        table, rng = self.table, np.random.default_rng(self.learner.seed)
        rows, weight = self.sample(among & (table.weights[()] > 0), _FITTED_ROWS)
        columns = self.detours.columns[1][rows]
        return fit_mixture(self.blank, columns, table.y[rows], weight, table.task.n_outputs, rng)
