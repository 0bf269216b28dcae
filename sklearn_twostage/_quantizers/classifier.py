"""A classifier that learns a quantizer and its discriminant together."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._data.checks import check_number
from .._data.input_warnings import warn_if_row_numbers
from .._data.tables import Origin, as_table
from .._state import VersionedEstimator, atomic_fit
from .._typing import Floats, Ints, Seed, Table
from ..divergence import universally_equivalent
from ..divergence._named import LossLike
from .atoms import DECIMALS, Binning
from .data import Features, read_rows
from .joint import Feature, JointSearch, Levels, shape_of
from .partition import BinRisk
from .risk import CellRisk, is_bounded, make_risk, posterior, smooth

MAX_BINS = 32
MAX_CELLS = 2**16


class QuantizedClassifier(
    OneToOneFeatureMixin, ClassifierMixin, TransformerMixin, VersionedEstimator
):
    """Reduce each feature to a few levels, and classify by a table over the levels.

    The cuts and the table are chosen together, to minimise the empirical surrogate risk. This is
    the setting of Theorem 2 of Nguyen, Wainwright and Jordan: the minimiser approaches the least
    error that any such quantizer allows if the loss is equivalent to the 0-1 loss, as the hinge
    is. The search is local, from several starts. Read more in the :ref:`user guide
    <quantized_classifier>`.

    Parameters
    ----------
    n_bins : int, default=3
        The largest number of levels of a feature, at most 32. Missing values share these levels.
    loss : str, callable or MarginLoss, default="hinge"
        A loss with a lower bound; see :func:`~sklearn_twostage.divergence.get_loss`. With more
        than two classes it must be ``"zero_one"``, ``"hinge"``, ``"logistic"`` or
        ``"least_squares"``.
    max_cells : int, default=32
        The largest size of the table, the product of the features' numbers of levels; at most
        65,536. Features for which there is no room get one level and are ignored. This is what
        limits overfitting, so choose it by cross-validation.
    categorical_features : list, mask, slice or callable, default=None
        Columns, by name or position, whose numbers are codes of categories. Text and categorical
        types are recognised without it.
    n_restarts : int, default=4
        The number of random starts, beside one from no cuts and one from each feature's own
        best cuts. They find features that are informative only together.
    random_state : int, RandomState instance or None, default=None
        Seeds the random starts.

    Attributes
    ----------
    n_bins_ : ndarray of shape (n_features,)
        The number of levels of each feature; 1 if it is ignored.
    cuts_ : ndarray of shape (n_features,)
        An array of cuts for each numeric feature, and None for a categorical one. A value on a
        cut belongs to the level on the right.
    support_ : ndarray of shape (n_used,)
        The positions of the features with several levels: the axes of the table.
    masses_ : ndarray of shape ``(*n_bins_[support_], n_classes)``
        The share of the training weight in each joint cell and class.
    discriminant_ : ndarray of shape ``n_bins_[support_]``
        The loss's best decision in each joint cell, positive for ``classes_[1]``. With more than
        two classes it has a last axis of classes, as in :class:`SurrogateDivergence`.
    risk_ : float
        The empirical surrogate risk.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    See Also
    --------
    OptimalQuantizer : Bins each column on its own, exactly.

    Examples
    --------
    Neither feature tells anything about an exclusive or, but the two together do:

    >>> import numpy as np
    >>> from sklearn_twostage import QuantizedClassifier
    >>> X = np.random.RandomState(0).randint(10, size=(500, 2))
    >>> y = (X[:, 0] > 2) ^ (X[:, 1] > 4)
    >>> model = QuantizedClassifier(n_bins=2, random_state=0).fit(X, y)
    >>> model.cuts_.tolist()
    [array([2.5]), array([4.5])]
    >>> model.discriminant_
    array([[-1.,  1.],
           [ 1., -1.]])
    """

    def __init__(
        self,
        n_bins: int = 3,
        *,
        loss: LossLike = "hinge",
        max_cells: int = 32,
        categorical_features: Any = None,
        n_restarts: int = 4,
        random_state: Seed = None,
    ) -> None:
        self.n_bins = n_bins
        self.loss = loss
        self.max_cells = max_cells
        self.categorical_features = categorical_features
        self.n_restarts = n_restarts
        self.random_state = random_state

    @atomic_fit
    def fit(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "QuantizedClassifier":
        """Learn the levels of the features and the table.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            Numbers, dates or categories, with or without missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        self : QuantizedClassifier
            The fitted classifier.
        """
        check_number(self.n_bins, "n_bins", integer=True, at_least=2, at_most=MAX_BINS)
        check_number(self.max_cells, "max_cells", integer=True, at_least=2, at_most=MAX_CELLS)
        check_number(self.n_restarts, "n_restarts", integer=True, at_least=0)
        rng = check_random_state(self.random_state)
        table, labels = read_rows(as_table(X, "X"), y, sample_weight)
        risk = make_risk(self.loss, len(labels.classes))
        if not is_bounded(risk):
            raise ValueError(
                f"loss={self.loss!r} has no lower bound, so any quantizer with a pure cell would "
                "minimise it. Use a bounded loss, such as 'hinge' or 'logistic'."
            )
        self.classes_ = labels.classes
        self._features_ = Features(table, self.categorical_features)
        self._features_.header.publish(self)
        if table.shape[1] > 1:  # a lone column is there on purpose
            warn_if_row_numbers(Origin("X", table), labels.codes, np.arange(table.shape[0]))
        columns = self._features_.typed_columns(table)
        features = [Feature.of(values, categorical, labels) for values, categorical in columns]

        search = JointSearch(features, labels, self.n_bins, self.max_cells)
        levels = self._best_levels(search, risk, rng)
        self._store_levels(features, levels)
        masses = search.masses(levels)
        shape = shape_of(levels)
        discriminant = risk.discriminant(masses).T
        self.masses_ = masses.T.reshape(*shape, -1)
        self.discriminant_ = discriminant.reshape((*shape, *discriminant.shape[1:]))
        self.risk_ = float(risk.least(masses).sum())
        fallback = _naive_bayes(self.masses_, labels.row_mass)
        self._proba_ = posterior(smooth(masses, fallback, labels.row_mass)).T
        return self

    def _best_levels(
        self, search: JointSearch, risk: CellRisk, rng: np.random.RandomState
    ) -> Levels:
        bin_risk = BinRisk(risk)
        starts = [{}, *(search.random_start(rng) for _ in range(self.n_restarts))]
        if universally_equivalent(self.loss, "zero_one"):
            # A count of errors is flat until some cell changes its class, which stalls the search.
            # A strictly concave risk leads it out of such plateaus first.
            guide = BinRisk(make_risk("least_squares", len(self.classes_)))
            starts = [search.descend(levels, guide) for levels in starts]
        starts.append(search.separate_start(bin_risk))
        results = [search.descend(levels, bin_risk) for levels in starts]
        results.sort(key=lambda levels: np.prod(shape_of(levels)))  # ties go to the smallest table
        return results[bin_risk.first_least(np.array([search.risk(r, bin_risk) for r in results]))]

    def _store_levels(self, features: list[Feature], levels: Levels) -> None:
        self._binnings_ = []
        self.cuts_ = np.full(len(features), None, dtype=object)
        for j, feature in enumerate(features):
            level = levels.get(j, np.zeros(len(feature.atoms), dtype=np.intp)).copy()
            if not feature.mass[-1]:
                level[-1] = np.bincount(level, feature.mass).round(DECIMALS).argmax()
            self._binnings_.append(Binning(feature.atoms, level).simplified())
            if not feature.atoms.categorical:
                self.cuts_[j] = self._binnings_[j].atoms.points
        self.n_bins_ = np.array([binning.bins.max() + 1 for binning in self._binnings_])
        self.support_ = np.array(list(levels), dtype=np.intp)

    def _levels(self, X: Table) -> Ints:
        check_is_fitted(self)
        return self._features_.bin(self._features_.check(X, self), self._binnings_)

    def transform(self, X: Table) -> Floats:
        """Replace each value with its level.

        Unknown categories go with the missing values. If a feature had none in ``fit``, both go to
        its level of greatest weight.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Levels, counted from 0.
        """
        return self._levels(X).astype(float)

    def predict_proba(self, X: Table) -> Floats:
        """Return the classes' shares of the training weight in each row's joint cell.

        Where a cell lacks a class, one row's worth of weight is shared out by naive Bayes on the
        levels. So empty cells have an answer, and no class is impossible.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of ``classes_``.
        """
        levels = self._levels(X)
        cells = np.zeros(len(levels), dtype=np.intp)
        for j in self.support_:
            cells = cells * self.n_bins_[j] + levels[:, j]
        return self._proba_[cells]

    def predict(self, X: Table) -> np.ndarray:
        """Return the likeliest class in each row's joint cell.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            The columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class labels.
        """
        proba = self.predict_proba(X)
        return self.classes_[proba.argmax(axis=1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _naive_bayes(masses: Floats, row_mass: float) -> Floats:
    """Return the posterior, of shape (n_classes, n_cells), if the levels were independent."""
    axes = range(masses.ndim - 1)
    prior = masses.sum(axis=tuple(axes))
    scores = np.broadcast_to(np.log(prior), masses.shape)
    for axis in axes:
        marginal = masses.sum(axis=tuple(set(axes) - {axis}), keepdims=True) + row_mass * prior
        scores = scores + np.log(marginal / marginal.sum(axis=axis, keepdims=True))
    return softmax(scores.reshape(-1, len(prior)), axis=1).T
