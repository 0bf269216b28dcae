"""Cross-fit a transformer that reads y, together with the learner that follows it.

Fitted once, it would make its own rows look easier than new ones, and the router would pay for
that. Each fold may select other columns, so the learner has to be fitted for each fold too.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import get_tags

from .._data.tables import StageInputs
from .._storage.codec import stored
from .._tasks.classes import softmax
from .._typing import Ints, Matrix, Table
from .crossfit import ConstantScorer, Job, Piece, Scorer, Targets
from .features import Transformed
from .kernel import Kernel, KernelMap
from .logistic import logistic_jobs
from .stage import plan_classes
from .user_estimators import parts_of


def reads_y(fitted: Transformed, output: Matrix, inputs: StageInputs, targets: Targets) -> bool:
    """Tell whether a transformer, which gave ``output`` in training, learns from the labels."""
    parts = [part for part in parts_of(fitted.transformer) if hasattr(part, "fit")]
    tagged = [part for part in parts if hasattr(part, "__sklearn_tags__")]
    if any(get_tags(part).target_tags.required for part in tagged):
        return True
    is_sklearn = all(type(part).__module__.startswith("sklearn.") for part in parts)
    if is_sklearn and not any(isinstance(part, SelectorMixin) for part in parts):
        return False
    # SelectKBest and most other libraries don't set the tag. See if other labels change the result.
    shuffled = replace(targets, y=np.random.default_rng(0).permutation(targets.y))
    other = _unfitted(fitted).fit_transform(inputs, shuffled)
    if other.shape != output.shape or sparse.issparse(other) != sparse.issparse(output):
        return True
    return bool(abs(other - output).max() > 1e-9 * abs(output).max())


def _unfitted(fitted: Transformed) -> Transformed:
    return Transformed(clone(fitted.transformer), keep_sparse=fitted.keep_sparse)


@stored("transformer_scorer")
@dataclass(frozen=True)
class TransformerScorer:
    """Class probabilities from the raw columns. The blend gives logits, and has no kernel."""

    numeric: Transformed
    kernel_map: KernelMap | None
    learner: Scorer
    gives_logits: bool

    def __call__(self, table: Table) -> Any:
        columns = self.numeric.transform(StageInputs([table]))
        output = self.learner(self.kernel_map.transform(columns) if self.kernel_map else columns)
        return softmax(output) if self.gives_logits else output

    @property
    def classifier(self) -> Any:
        """What ``stages_`` shows."""
        return self.numeric.transformer


def transformer_jobs(
    fitted: Transformed,
    output: Matrix,
    kernel: Kernel,
    inputs: StageInputs,
    targets: Targets,
    seed: int,
) -> list[Job]:
    """Return the jobs that finish the stage of all rows, and fit all of it again for each fold."""
    kernel.check_memory(len(inputs))
    return [
        partial(_fit_all_rows, fitted, output, kernel, targets, seed),
        *(partial(_fit_fold, fitted, kernel, inputs, targets, seed, f) for f in targets.folds),
    ]


def _fit_all_rows(
    fitted: Transformed, columns: Matrix, kernel: Kernel, targets: Targets, seed: int
) -> Piece:
    return Piece(model=_fit_learner(fitted, columns, kernel, targets, seed))


def _fit_fold(
    fitted: Transformed,
    kernel: Kernel,
    inputs: StageInputs,
    targets: Targets,
    seed: int,
    fold: tuple[Ints, Ints],
) -> Piece:
    train, test = np.isin(np.arange(len(inputs)), fold[0]), fold[1]
    known, own = targets.where(train), _unfitted(fitted)
    scorer: Scorer
    if (seen := np.bincount(known.y, minlength=known.n_outputs) > 0).sum() < 2:
        scorer = ConstantScorer.of(seen)
    else:
        known = replace(known, folds=[inner for inner in known.folds if all(map(len, inner))])
        columns = own.fit_transform(inputs.where(train), known)
        scorer = _fit_learner(own, columns, kernel, known, seed)
    return Piece([(test, scorer(inputs.take(test).joined()))])


def _fit_learner(
    numeric: Transformed, columns: Matrix, kernel: Kernel, targets: Targets, seed: int
) -> Scorer:
    if kernel.function == "auto":
        if targets.folds:  # without held-out rows its learners could not be weighed
            plan = plan_classes(None, columns, targets, seed)
            blend = plan.finish([[job() for job in own] for own in plan.jobs])[0]
            return TransformerScorer(numeric, None, blend, gives_logits=True)
        kernel = replace(kernel, function="rbf")
    kernel_map = None if kernel.is_linear else KernelMap(kernel, seed).fit(columns, targets.weight)
    features = kernel_map.transform(columns) if kernel_map else columns
    (job,) = logistic_jobs(features, replace(targets, folds=[]))
    logistic: Any = job().model
    return TransformerScorer(numeric, kernel_map, logistic, gives_logits=False)
