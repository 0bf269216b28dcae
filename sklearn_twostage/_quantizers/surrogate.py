"""How much of the label survives a quantizer."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._data.checks import label_codes
from .._data.header import Header, listing
from .._data.tables import as_rows, as_table
from .._state import VersionedEstimator, atomic_fit
from .._typing import Floats, Ints, Matrix, Table
from ..divergence._named import LossLike
from .cells import Cells, default_quantizer, fit_quantizer
from .data import read_rows, read_weighted_rows
from .risk import BinaryRisk, information, make_risk, smooth

#: The largest dense result of ``transform``: 4 GiB.
MAX_DENSE_ENTRIES = 2**29


class SurrogateDivergence(TransformerMixin, VersionedEstimator):
    """Measure how much of the label survives a quantizer.

    A quantizer maps each row to a cell. The least risk that a loss can reach from the cell alone
    is minus an f-divergence between the classes' masses on the cells. This estimator fits the
    quantizer and computes both. Read more in the :ref:`user guide <surrogate_divergence>`.

    Parameters
    ----------
    quantizer : estimator, callable or array-like of shape (n_codes, n_cells), default=None
        What makes the cells. An estimator is cloned and fitted, unless it is a
        :class:`~sklearn.frozen.FrozenEstimator`; a pipeline counts as its last step.

        - A tree or forest: its leaves. A :class:`QuantizedClassifier`: its joint cells.
        - A clusterer or another classifier: its predictions.
        - A mixture model: its components, as soft cells.
        - A transformer with discrete output, such as ``KBinsDiscretizer``: each combination of
          values that occurs. Continuous output is refused.
        - A function of X: the labels or the columns of codes that it returns, or soft cells if it
          returns rows of probabilities.
        - A stochastic matrix: X is one column of codes, and row ``x`` of the matrix holds the
          probabilities of the cells given the code ``x``.
        - None: an entropy tree with at most 8 leaves, each with 2% of the weight, on columns
          binned by :class:`OptimalQuantizer`.
    loss : str, callable or MarginLoss, default="hinge"
        See :func:`~sklearn_twostage.divergence.get_loss`. With more than two classes it must be
        ``"zero_one"``, ``"hinge"``, ``"logistic"`` or ``"least_squares"`` (twice the Brier score).
    sparse_output : bool, default=False
        Whether ``transform`` returns a sparse matrix.

    Attributes
    ----------
    divergence_ : float
        The f-divergence of ``masses_``. It is optimistic where cells hold few rows, or were
        chosen with the labels; ``score`` on other rows is not.
    risk_ : float
        The least surrogate risk on the training data, ``-divergence_``.
    information_ : float
        The risk with a single cell minus ``risk_``; never negative.
    named_divergence_ : float or None
        The familiar divergence that goes with a named loss and two classes.
    divergence_name_ : str or None
        Its name: ``"variational"``, ``"hellinger"``, ``"capacitory"``, ``"triangular"`` or
        ``"symmetric_kl"``.
    masses_ : ndarray of shape (n_cells, n_classes)
        The share of the training weight in each cell and class, without smoothing.
    discriminant_ : ndarray of shape (n_cells,) or (n_cells, n_classes)
        The best decision in each cell. With two classes it is positive for ``classes_[1]``. With
        more it is a sum-to-zero code of the likeliest class (0-1 and hinge), log-probabilities
        (logistic) or probabilities (least squares). It can be infinite in a pure cell.
    contributions_ : ndarray of shape (n_cells,)
        Each cell's term of ``divergence_``.
    cells_ : {ndarray, sparse matrix} of shape (n_cells, n_outputs)
        The quantizer's output for each cell. Of hard cells, only occupied ones are kept.
    quantizer_ : estimator, callable or ndarray
        The fitted quantizer.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    See Also
    --------
    OptimalQuantizer : Finds the bins of greatest divergence for each column.

    Examples
    --------
    >>> from sklearn_twostage import SurrogateDivergence
    >>> X, y = [[1], [2], [3], [4], [5]], [0, 0, 1, 0, 1]
    >>> model = SurrogateDivergence(lambda X: X > 2, loss="zero_one").fit(X, y)
    >>> model.masses_
    array([[0.4, 0. ],
           [0.2, 0.4]])
    >>> model.risk_, model.information_
    (0.2, 0.2)
    """

    def __init__(
        self, quantizer: Any = None, *, loss: LossLike = "hinge", sparse_output: bool = False
    ) -> None:
        self.quantizer = quantizer
        self.loss = loss
        self.sparse_output = sparse_output

    @atomic_fit
    def fit(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "SurrogateDivergence":
        """Fit the quantizer, and compute the masses of its cells and their divergence.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            Whatever the quantizer takes.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows. They also go to the quantizer, and to each step of a pipeline,
            that takes them.

        Returns
        -------
        self : SurrogateDivergence
            The fitted estimator.
        """
        if not isinstance(self.sparse_output, bool | np.bool_):
            raise TypeError(f"sparse_output must be True or False, got {self.sparse_output!r}.")
        self._header_ = Header.of(as_table(X, "X", allow_1d=self.quantizer is not None), "X")
        self._header_.publish(self)
        rows, labels = read_rows(as_rows(X, "X"), y, sample_weight)
        risk = make_risk(self.loss, len(labels.classes))
        quantizer = default_quantizer() if self.quantizer is None else self.quantizer
        self.classes_ = labels.classes
        self.quantizer_ = fit_quantizer(quantizer, rows, labels)
        self._cells_, memberships = Cells.find(self.quantizer_, rows)
        self.cells_ = self._cells_.codes

        with_unseen = self._masses(memberships, labels.codes, labels.weight)
        masses = with_unseen[:, :-1]
        self.masses_ = masses.T
        self.discriminant_ = risk.discriminant(masses).T
        self.contributions_ = 0.0 - risk.least(masses)
        self.divergence_ = float(self.contributions_.sum())
        self.risk_ = 0.0 - self.divergence_
        self.information_ = information(risk, masses)
        self.divergence_name_ = self.named_divergence_ = None
        if isinstance(risk, BinaryRisk):
            self.divergence_name_ = risk.loss.divergence_name
            self.named_divergence_ = risk.loss.named_divergence(masses[1], masses[0])
        prior = masses.sum(axis=1, keepdims=True)
        self._losses_ = risk.class_losses(smooth(with_unseen, prior, labels.row_mass))
        return self

    def _masses(self, memberships: Matrix, codes: Ints, weight: Floats) -> Floats:
        shape = len(self.classes_), len(codes)
        sums = sparse.csr_matrix((weight, (codes, np.arange(len(codes)))), shape) @ memberships
        return (sums.toarray() if sparse.issparse(sums) else sums) / weight.sum()

    def _check_rows(self, X: Table) -> Table:
        check_is_fitted(self)
        table = as_table(X, "X", allow_1d=self.n_features_in_ == 1)
        self._header_.check(table, "X", type(self).__name__)
        return as_rows(X, "X")

    def transform(self, X: Table) -> Matrix:
        """Return the probability of each cell given each row.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            The columns seen in ``fit``.

        Returns
        -------
        {ndarray, sparse matrix} of shape (n_samples, n_cells + 1)
            Rows that sum to 1. The last column stands for all cells that ``fit`` did not see.
        """
        rows = self._check_rows(X)
        memberships = self._cells_.memberships(rows)
        if self.sparse_output:
            return sparse.csr_matrix(memberships)
        if not sparse.issparse(memberships):
            return memberships
        if memberships.shape[0] * memberships.shape[1] > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"A dense result of shape {memberships.shape} is too large. Set "
                "sparse_output=True, or use a quantizer with fewer cells."
            )
        return memberships.toarray()

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the surrogate risk, on these rows, of the decisions learned in ``fit``.

        So that the result is finite, a class that a training cell lacks is given its prior share
        of one row there, and an unseen cell decides by the prior.

        To choose the number of cells, use ``loss="logistic"``, whose score falls with each useless
        cell. The hinge and 0-1 scores notice a cell only if it changes the predicted class.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            The columns seen in ``fit``.
        y : array-like of shape (n_samples,)
            Class labels, among ``classes_``.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        float
            A held-out counterpart of ``divergence_``; greater is better.
        """
        rows, labels, weight = read_weighted_rows(self._check_rows(X), y, sample_weight)
        codes = label_codes(labels, self.classes_)
        unseen = np.unique(labels[codes < 0]).tolist()
        if unseen:
            raise ValueError(
                f"y holds the classes {listing(unseen)}, which fit did not see. "
                "In cross-validation, pass a stratified splitter as cv."
            )
        masses = self._masses(self._cells_.memberships(rows), codes, weight)
        return 0.0 - float(masses[masses > 0] @ self._losses_[masses > 0])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in ``fit``.

        Returns
        -------
        ndarray of str objects
            ``cell_0, cell_1, ..., cell_unseen``.
        """
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        cells = [*range(len(self.masses_)), "unseen"]
        return np.array([f"cell_{cell}" for cell in cells], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        if hasattr(self.quantizer, "__sklearn_tags__") and not isinstance(self.quantizer, type):
            inner = get_tags(self.quantizer).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = inner.allow_nan, inner.sparse
        return tags
