"""Learn what further groups save, from any set of groups. No price enters.

Value iteration would count the option to stop, too. But there the worth of a useless purchase is
that of all the purchases after it, and small errors in so large a sum make it look worth its price.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from .._policy.detour import Scopes
from .._stages.any_subset.columns import Known
from .._stages.any_subset.network import BATCH, Descent
from .._stages.any_subset.planner import HORIZON, Planner, PlannerInputs
from .._typing import Bools, Floats, Ints
from .node_table import NodeTable
from .student import Examples

_HIDDEN, _RATE, _DECAY = 48, 0.01, 0.5
#: The passes over the rows, and the fewest and most steps.
_PASSES, _STEPS = 20, (120, 480)
#: The groups that are tried beside each example's plan.
N_TRIED = 4
#: The share of the examples whose plan is empty.
_UNPLANNED = 0.5
#: The share of the gain that is expected by the fullest answer, and not observed.
_EXPECTED_WEIGHT = 0.8


def fit_planner(
    examples: Examples,
    inputs: PlannerInputs,
    answer: Callable[[Known], Floats],
    known: Callable[[Ints, Bools], Known],
    table: NodeTable,
    scopes: Scopes,
    rng: np.random.Generator,
) -> Planner:
    """``known`` tells what is known of some rows of ``table`` that have some groups."""
    (row, scope, has), groups, task = examples, inputs.groups, table.task.take(examples.row)
    seen, fullest = known(row, has), answer(known(row, scopes.most[scope]))

    def judged_loss(picked: Ints, output: Floats) -> Floats:
        """Return the loss of an output's decision, given all that the training row holds."""
        own = task.take(picked)
        decision = own.decide(output)
        observed = own.loss(table.y[row[picked]], decision)
        expected = own.expected_loss(fullest[picked], decision)
        return observed + _EXPECTED_WEIGHT * (expected - observed)

    plan, tried = _draw_plans((scopes.most[scope] & ~has)[:, groups], rng)
    source, edge = tried.nonzero()
    output, gain = answer(seen), np.zeros(tried.shape)
    if len(source):
        after = has[source]
        after[:, groups] |= plan[source] | (np.arange(len(groups)) == edge[:, None])
        before = judged_loss(np.arange(len(row)), output)[source]
        gain[source, edge] = before - judged_loss(source, answer(known(row[source], after)))
    uncertainty = task.uncertainty(output)
    x = np.hstack([inputs(seen, uncertainty), plan])

    def gradient(output: Floats, batch: Ints) -> Floats:
        # That of a quasi-likelihood, which is unbiased whatever the noise of a gain.
        error = uncertainty.loss[batch, None] * expit(output) - gain[batch]
        return tried[batch] * error / inputs.typical_loss

    # Where a group was never tried, the networks keep their start, at which it does not pay.
    share = gain.sum(axis=0) / (uncertainty.loss @ tried + 1e-12)
    start, fold = logit(np.clip(share, 1e-3, 0.9)), np.asarray(seen.fold)
    descent = Descent([x.shape[1], _HIDDEN], start, fold, rng, rate=_RATE, decay=_DECAY)
    n_steps = np.clip(_PASSES * len(table.y) // BATCH, *_STEPS)
    return Planner(inputs, descent.run(n_steps, x.__getitem__, gradient))


def _draw_plans(is_open: Bools, rng: np.random.Generator) -> tuple[Bools, Bools]:
    """Deal each example's open groups at random: some into its plan, and some to try beside it."""
    turn = (rng.random(is_open.shape) - is_open).argsort(axis=1).argsort(axis=1)
    size = rng.integers(1, HORIZON, len(turn)) * (rng.random(len(turn)) > _UNPLANNED)
    size = np.minimum(size, is_open.sum(axis=1) - 1)[:, None]
    return turn < size, is_open & (turn >= size) & (turn < size + N_TRIED)
