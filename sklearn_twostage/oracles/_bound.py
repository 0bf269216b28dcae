"""The excess-risk bound of the hinge_c surrogate."""

from .._data.checks import check_number
from .._data.warn import warn_caller


class UnusedExcess(float):
    """The hinge excess of scores that their model does not answer by."""


def excess_risk_bound(hinge_excess: float, n_classes: int, *, n_options: int = 1) -> float:
    """Bound a model's excess 0-1-c risk by its excess hinge_c risk.

    The bound is ``(n_options + 1) * (n_classes - 1) * hinge_excess``, which is
    ``2 (K - 1)`` times the excess for two stages. It is tight, and it holds with any cost
    matrix. The constant ``2 (K - 1) / K`` of Regol et al. is too small: see :doc:`/theory`.

    It covers a model that predicts the class of the largest hinge score, at the stage of the
    largest router weight. The gain router does not, and can exceed it, so the
    ``hinge_excess`` that ``evaluate`` reports for such a model gets a warning here.

    Parameters
    ----------
    hinge_excess : float
        The model's hinge_c risk minus the least such risk over all functions.
    n_classes : int
        Number of classes, K.
    n_options : int, default=1
        Number of costly options, not counting the first stage.

    Returns
    -------
    bound : float
        The largest excess over the Bayes risk that the model can have.

    Examples
    --------
    >>> from sklearn_twostage.oracles import excess_risk_bound
    >>> excess_risk_bound(0.01, n_classes=5)
    0.08
    """
    if isinstance(hinge_excess, UnusedExcess):
        warn_caller(
            "This hinge_excess is of a model that does not answer by its largest hinge score, as "
            "the gain router does not, so the bound does not hold for it. Read the report's excess "
            'instead, or fit with router="surrogate".'
        )
    check_number(hinge_excess, "hinge_excess", at_least=0)
    check_number(n_classes, "n_classes", integer=True, at_least=2)
    check_number(n_options, "n_options", integer=True, at_least=1)
    return float((n_options + 1) * (n_classes - 1) * hinge_excess)
