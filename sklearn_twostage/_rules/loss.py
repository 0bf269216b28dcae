"""The rule that keeps a mean loss at the least spend, and its calibration."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from .._policy.loop import Trace
from .._policy.policy import Rows, Rule
from .._policy.step import Step
from .._storage.codec import stored
from .._training.evaluation import Evaluation, Outcome
from .._typing import Floats, Ints

#: The price factors that are tried. Neighbours differ by about one purchase in this many.
_N_FACTORS = 100
#: How many are tried on a lattice, and the least of them but zero as a share of the greatest.
_N_EVEN_FACTORS, _LEAST_SHARE = 60, 0.002
#: Stands for a factor of zero: among purchases that save alike, the cheapest still wins.
LEAST_FACTOR = 1e-9


@stored("price_factor")
@dataclass(frozen=True)
class PriceFactor(Rule):
    """Buys as if every purchase cost ``factor`` times its bill, which may be more or less."""

    factor: float

    def adjust(self, step: Step, batch: Rows, rows: Ints, trace: Trace | None) -> Step:
        gross, bill = _gross_and_bill(step, batch, rows, trace)
        return replace(step, net=gross - self.factor * bill)


def _gross_and_bill(
    step: Step, batch: Rows, rows: Ints, trace: Trace | None
) -> tuple[Floats, Floats]:
    """Return each purchase's saving and its bill, in the task's unit."""
    paid = step.seen if trace is None else trace.bought[rows]
    bill = replace(batch.bills.take(rows), cap=np.inf).ahead(paid, step.groups)
    price = batch.task.in_units(np.where(step.net > -np.inf, step.price, 0))
    return step.net + price, batch.task.in_units(bill)


def price_path(
    evaluation: Evaluation, lowest: float = 0.0, highest: float = np.inf
) -> Iterator[tuple[float, Outcome]]:
    """Yield rising factors with what the model does at each. No label decides which they are.

    The last is below ``highest`` only if no higher factor changes a purchase.
    """
    factors = _even_factors(evaluation) if evaluation.lattice else _telling_factors(evaluation)
    for factor in np.unique(np.clip([LEAST_FACTOR, *factors], lowest, highest)).tolist():

        def consult(node: int, rows: Ints, trace: Trace, factor: float = factor) -> Step:
            step = evaluation.consult(node, rows, trace)
            return PriceFactor(factor).adjust(step, evaluation.batch, rows, trace)

        trace = evaluation.served(evaluation.walk(consult), PriceFactor(factor))
        yield factor, evaluation.judge(trace)


def _critical_factors(evaluation: Evaluation) -> Floats:
    """Return the factors at which some row's purchase at some node breaks even."""
    found = [np.array([LEAST_FACTOR])]
    for node, edges in enumerate(evaluation.graph.edges):
        if edges and len(rows := np.flatnonzero(evaluation.known(node))):
            step = evaluation.step(node).take(rows)
            found.append(
                _break_even(*_gross_and_bill(step, evaluation.batch, rows, None), step.forced)
            )
    return np.concatenate(found)


def _telling_factors(evaluation: Evaluation) -> list[float]:
    """Return factors between the critical ones, so that no row is at a tie."""
    levels = np.linspace(0, 1, _N_FACTORS)
    critical = np.unique(np.quantile(_critical_factors(evaluation), levels, method="nearest"))
    return [*np.sqrt(critical[1:] * critical[:-1])[1:], 2 * critical[-1]]


def _even_factors(evaluation: Evaluation) -> list[float]:
    """Return factors in equal ratios, for a lattice, whose nodes show only the first purchase."""
    last = 1.01 * max(_critical_factors(evaluation).max(), LEAST_FACTOR / _LEAST_SHARE)
    return list(np.geomspace(_LEAST_SHARE * last, last, _N_EVEN_FACTORS))


def _break_even(gross: Floats, bill: Floats, forced: bool) -> Floats:
    """Return the factors at which purchases tie with the cheapest thing that their row can do."""
    if forced:
        cheapest = np.where(gross > -np.inf, bill, np.inf).argmin(axis=1)[:, None]
        gross, bill = (part - np.take_along_axis(part, cheapest, axis=1) for part in (gross, bill))
    counts = np.isfinite(gross) & (gross > LEAST_FACTOR * bill) & (bill > 0)
    return gross[counts] / bill[counts]


def upper_bound(losses: Floats, confidence: float) -> float:
    """Bound the mean of independent numbers in [0, 1] from above, given them in random order.

    For zeros and ones this is Clopper and Pearson's bound. For others it is the betting bound of
    Waudby-Smith and Ramdas (2024), which narrows with their variance.
    """
    n_rows, total = len(losses), losses.sum()
    if total == n_rows:
        return 1.0
    if np.isin(losses, (0, 1)).all():
        return float(stats.beta.ppf(confidence, total + 1, n_rows - total))
    count, needed = np.arange(2, n_rows + 2), -np.log1p(-confidence)
    mean = (0.5 + np.cumsum(losses)) / count
    variance = np.r_[0.25, (0.25 + np.cumsum((losses - mean) ** 2)) / count][:-1]
    stake = np.minimum(np.sqrt(2 * needed / (n_rows * variance)), 0.9)
    low, high = 0.0, 1.0
    for _ in range(20):  # the bettor's capital rises with the mean that is bet against
        middle = (low + high) / 2
        is_refuted = np.cumsum(np.log1p(stake * (middle - losses))).max() >= needed
        low, high = (low, middle) if is_refuted else (middle, high)
    return high
