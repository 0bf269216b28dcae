"""The questions that training and serving ask of every task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from .._typing import Floats, Table

SomeTask = TypeVar("SomeTask", bound="Task")


class Uncertainty(NamedTuple):
    """What a router reads from a stage's output."""

    loss: Floats  # the expected loss of the best decision
    basis: Floats  # functions of how close the decision is; trees read the last three
    belief: Floats  # the output itself, in columns of about unit size


class Task(ABC):
    """The loss on some rows.

    An *output* is what a stage believes of each row, as a matrix, and a *decision* is the answer
    given. Losses leave out what no decision can avoid, and are multiples of ``unit``, so that the
    constants of training suit any currency.
    """

    #: The labels that y's codes stand for, if it holds classes.
    classes: Any = None
    #: Whether the cheap columns give no answer, so that every row has to buy something.
    must_buy: ClassVar = False

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of columns of an output."""

    @property
    def error_costs(self) -> Any:
        """The cost matrix, the function that gives each row's, or None."""
        return None

    @abstractmethod
    def read_y(self, y: Any, X: Table) -> np.ndarray:
        """Check the user's y against the rows of X."""

    def code(self, y: np.ndarray) -> np.ndarray:
        """Return a checked y as the other methods read it."""
        return y

    def answers(self, decision: np.ndarray) -> np.ndarray:
        """Return decisions as ``predict`` does."""
        return decision

    def on(self: SomeTask, cheap: Table) -> SomeTask:
        """Return the task on the rows that have these cheap columns."""
        return self

    @property
    @abstractmethod
    def unit(self) -> float:
        """A loss of 1, in the user's money."""

    @property
    def ceiling(self) -> Floats | float:
        """The most that any purchase can save: a number, or a column with one for each row."""
        return np.inf

    def take(self: SomeTask, rows: Any) -> SomeTask:
        """Return the task on some of the rows. Only stakes that vary by row need more."""
        return self

    def in_units(self, money: Floats) -> Floats:
        # Rounding makes the result the same, bit for bit, in any currency.
        return np.round(money / self.unit, 12)

    @abstractmethod
    def decide(self, output: Floats) -> np.ndarray:
        """Return the decisions of least expected loss."""

    @abstractmethod
    def loss(self, y: np.ndarray, decision: np.ndarray) -> Floats:
        """Return what each decision loses, as routers learn it: far outliers may be tamed."""

    def cost(self, y: np.ndarray, decision: np.ndarray) -> Floats:
        """Return what each decision costs in the user's money, the unavoidable part included."""
        return self.unit * self.loss(y, decision)

    def benchmark(self, y: np.ndarray, weight: Floats) -> float:
        """Return the mean cost at which ``score`` is zero."""
        return 1.0

    @abstractmethod
    def expected_loss(self, output: Floats, decision: np.ndarray) -> Floats:
        """Return the loss that an output expects of any decisions."""

    @abstractmethod
    def log_loss(self, y: np.ndarray, output: Floats) -> Floats:
        """Return a smooth loss of the output itself, which shows a small gain on few rows."""

    @abstractmethod
    def uncertainty(self, output: Floats) -> Uncertainty:
        """Describe an output to a router."""

    def as_numbers(self, y: np.ndarray) -> Floats:
        """Return the columns that a quick learner should estimate by least squares."""
        raise NotImplementedError

    def from_estimate(self, estimate: Floats, y: np.ndarray) -> Floats:
        """Return the outputs that such held-out estimates amount to."""
        raise NotImplementedError


class TaskReader(NamedTuple):
    """How ``fit`` reads y."""

    read_y: Callable[[Any, Table], np.ndarray]
    #: From the y, cheap columns and weights of the rows that count, to the task and the coded y.
    make_task: Callable[[np.ndarray, Table, Floats], tuple[Task, np.ndarray]]
    #: The costly groups, if y names them. They then need no columns.
    groups: list[Any] | None = None
