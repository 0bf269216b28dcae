"""The cost of a batch's errors: without labels, and from those that have come in."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._data.cells import is_missing
from ..._data.checks import check_aligned
from ..._data.losses import read_losses
from ..._data.tables import as_array, missing_cells, take_rows
from ..._storage.codec import stored
from ..._tasks.models import Models
from ..._typing import Floats, Ints, Table
from .baseline import Baseline, Comparison, long_run_variance
from .scores import Block, Quantiles
from .served import Served, sampled

#: Where the basis bends, in the normal scores of the expected cost.
_BENDS = np.array([0.0, 1.0])
#: Without the reference's labels, errors may cost this many times what the model expects. Nothing
#: shows how well it knows itself.
_UNCHECKED = 1.5


def error_costs(served: Served, y: Any) -> Floats:
    """Return what each row's answer cost, or NaN if its label is not in yet."""
    batch, missing = served.book.batch, np.full(served.n_rows, np.nan)
    task, decision = batch.task, batch.decide(served.book.trace.output)
    if y is None:
        return missing
    if isinstance(task, Models):
        if np.ndim(y) == 2 and missing_cells(as_array(y, "y")).all():
            return missing
        return task.cost(task.code(read_losses(y, served.aligned, task.names)), decision)
    labels = as_array(y, "y")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise ValueError(f"y must have one label for each row, got shape {labels.shape}.")
    check_aligned(served.aligned, y, len(labels), "y")
    words = set() if task.classes is None else {str(own).strip() for own in task.classes.tolist()}
    if len(rows := np.flatnonzero([not is_missing(label, words) for label in labels.tolist()])):
        truth = task.code(task.read_y(labels[rows], np.empty((len(rows), 0))))
        missing[rows] = task.take(rows).cost(truth, decision[rows])
    return missing


class Outcomes(NamedTuple):
    """What some rows' answers were expected to cost, and what they did, in the task's unit."""

    expected: Floats
    actual: Floats
    clusters: Ints
    cheap: Table

    @classmethod
    def of(cls, served: Served, y: Any, clusters: Ints) -> "Outcomes":
        costs = np.array([served.expected_cost(), error_costs(served, y)]) / served.unit
        return cls(costs[0], costs[1], clusters, served.table.cheap)

    def take(self, rows: Ints) -> "Outcomes":
        return Outcomes(*(take_rows(part, rows) for part in self))

    def labelled(self) -> "Outcomes":
        return self.take(np.flatnonzero(~np.isnan(self.actual)))

    def sample(self) -> "Outcomes":
        return self.take(sampled(len(self.actual)))

    @property
    def surprise(self) -> Floats:
        return (self.actual - self.expected)[:, None]

    def compare(self) -> Comparison:
        """Compare labelled rows with the model's own word, leaving room for its error."""
        room = _UNCHECKED * self.expected
        variance = long_run_variance((self.actual - room)[:, None], self.clusters) + 1e-12
        observed, expected = (values.mean(keepdims=True) for values in (self.actual, room))
        degrees = max(len(np.unique(self.clusters)) - 1, 1)
        return Comparison(observed, expected, np.sqrt(variance / len(room)), degrees)


@stored("monitor_calibration")
@dataclass(frozen=True)
class Calibration:
    """By how much the reference's errors cost more than the model expected, and for whom."""

    cheap: Block
    quantiles: Quantiles
    baseline: Baseline

    @classmethod
    def fit(cls, cheap: Block, rows: Outcomes) -> "Calibration":
        quantiles, rows = Quantiles.of(rows.expected), rows.sample()
        basis = _basis(cheap, quantiles, rows)
        return cls(cheap, quantiles, Baseline.fit(basis, rows.surprise, rows.clusters))

    def correction(self, rows: Outcomes) -> tuple[float, float]:
        """Return what to add to the rows' mean expected cost, and its standard error.

        It is shrunk as far as it may be sampling noise, since the model's word is evidence too.
        What the basis misses is no reason to shrink: the model's word misses that as well.
        """
        basis = _basis(self.cheap, self.quantiles, rows.sample())
        found = float(self.baseline.predict(basis).mean())
        noise = float(self.baseline.variance[0]) * self.baseline.leverage(basis)[0]
        return found**3 / (found**2 + noise) if found else 0.0, noise**0.5

    def compare(self, rows: Outcomes) -> Comparison:
        basis = _basis(self.cheap, self.quantiles, rows := rows.sample())
        return self.baseline.compare(basis, rows.surprise, rows.clusters)


def _basis(cheap: Block, quantiles: Quantiles, rows: Outcomes) -> Floats:
    score, columns = quantiles.score(rows.expected)[:, None], cheap.read(rows.cheap)
    return np.hstack([score, np.maximum(score - _BENDS, 0), cheap.basis(columns, curved=False)])
