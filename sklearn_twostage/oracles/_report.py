"""What an oracle says about a model."""

from dataclasses import dataclass, field, fields


@dataclass(frozen=True)
class RiskReport:
    """A model's population risk and where its excess comes from.

    Returned by the ``evaluate`` method of every task. The three parts of the excess are
    never negative and add up to ``excess``.

    Attributes
    ----------
    risk : float
        Expected cost of errors plus expected cost of deferring.
    bayes_risk : float
        The least risk of any two-stage model.
    excess : float
        ``risk - bayes_risk``.
    first_stage_excess : float
        What the rows that are kept lose against the Bayes classifier of X.
    second_stage_excess : float
        What the deferred rows lose against the Bayes classifier of X and the Z they buy.
    routing_excess : float
        What the model's router would lose if every stage were its Bayes classifier.
    deferral_rate : float
        Probability of deferring.
    hinge_risk, hinge_excess : float or None
        The hinge_c risk, and its distance from the least such risk. ``None`` unless the
        model has ``hinge_scores``. The excess bounds nothing if the model answers otherwise
        than by the largest score, as under the gain router.
    error : dict of str to float
        The estimated numerical error of each figure above, by name: one standard error for
        quasi-Monte Carlo, the change under refinement for quadrature, and 0 for a sum.

    Examples
    --------
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> task = SlantedSigmoidTask(n_classes=5)
    >>> report = task.evaluate(task.bayes_model(c=0.03), c=0.07)
    >>> round(report.routing_excess, 4), report.first_stage_excess
    (0.0056, 0.0)
    >>> print(f"risk {report.risk:.4f} +/- {report.error['risk']:.4f}")
    risk 0.3879 +/- 0.0000
    """

    risk: float
    bayes_risk: float
    excess: float
    first_stage_excess: float
    second_stage_excess: float
    routing_excess: float
    deferral_rate: float
    hinge_risk: float | None = None
    hinge_excess: float | None = None
    error: dict[str, float] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        names = [entry.name for entry in fields(self) if entry.name in self.error]
        return "\n".join(
            f"{name:<20}{getattr(self, name):>10.6f} +/- {self.error[name]:.0e}" for name in names
        )
