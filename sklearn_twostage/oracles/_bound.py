"""The excess-risk bound of the hinge_c surrogate."""

from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_scalar


def excess_risk_bound(hinge_excess: float, n_classes: int, *, n_options: int = 1) -> float:
    """Bound a model's excess 0-1-c risk by its excess hinge_c risk.

    The bound is ``(n_options + 1) * (n_classes - 1) * hinge_excess``, which is
    ``2 (K - 1)`` times the excess for two stages. It is tight, and it holds with any cost
    matrix. The constant ``2 (K - 1) / K`` of Regol et al. is too small: see :doc:`/theory`.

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
    check_scalar(hinge_excess, "hinge_excess", Real, min_val=0)
    if np.isnan(hinge_excess):
        raise ValueError("hinge_excess is NaN; pass a number that is at least 0.")
    check_scalar(n_classes, "n_classes", Integral, min_val=2)
    check_scalar(n_options, "n_options", Integral, min_val=1)
    return float((n_options + 1) * (n_classes - 1) * hinge_excess)
