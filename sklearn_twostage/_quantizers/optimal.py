"""Supervised binning of each column."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._data.checks import check_choice, check_number
from .._data.header import listing
from .._data.tables import as_table
from .._state import VersionedEstimator, atomic_fit
from .._typing import Floats, Ints, Matrix, Table
from ..divergence._named import LossLike
from .atoms import Binning
from .column import TRENDS, ColumnDesigner
from .data import Features, read_rows
from .partition import BinRisk
from .risk import information, make_risk, posterior

MAX_GRID_SIZE = 16384
#: The monotone search stores a float for each bin count and pair of cuts; this many are 1 GiB.
MAX_MONOTONE_STATES = 2**27


class OptimalQuantizer(TransformerMixin, VersionedEstimator):
    """Bin each column so that it keeps as much of the label as possible.

    Dynamic programming finds the bins of least surrogate risk, that is of greatest f-divergence
    between the classes. Numeric and date columns are cut into intervals; the values of text and
    categorical columns are grouped. Read more in the :ref:`user guide <optimal_quantizer>`.

    Parameters
    ----------
    n_bins : int or array-like of shape (n_features,), default=8
        The largest number of bins, not counting the one for missing values. A column gets fewer
        if more would not lower its risk.
    loss : str, callable or MarginLoss, default="logistic"
        The loss whose risk is minimised; see :func:`~sklearn_twostage.divergence.get_loss`. The
        default maximises the mutual information. With more than two classes it must be
        ``"zero_one"``, ``"hinge"``, ``"logistic"`` or ``"least_squares"``. Under
        ``"symmetric_kl"`` a pure bin has an infinite divergence, so none is formed.
    min_bin_size : float, default=None
        The least share of the total weight in a bin, except in that for missing values.
    monotonic : {"increasing", "decreasing", "auto"} or list of those and None, default=None
        Make the rate of ``classes_[1]`` monotone over the bins of the numeric columns, or of each
        column as listed. ``"auto"`` takes the better direction. Needs two classes.
    categorical_features : list, mask, slice or callable, default=None
        Columns, by name or position, whose numbers are codes of categories. Text and categorical
        types are recognised without it.
    grid_size : int, default=1024
        A column with at most this many distinct values is cut exactly. A longer one is cut at the
        best of about this many quantiles, and the cuts are then refined between their neighbours.
        Time grows with the square; at most 16,384.
    encode : {"ordinal", "onehot", "onehot-dense"}, default="ordinal"
        Return the number of the bin, or indicator columns in a sparse matrix or an array.

    Attributes
    ----------
    bin_edges_ : ndarray of shape (n_features,)
        For each numeric column, an array of its least value, its cuts and its greatest value.
        A value on a cut belongs to the bin on the right. Dates are in seconds since 1970.
        None for a categorical column.
    n_bins_ : ndarray of shape (n_features,)
        The number of bins of each column. It is also the number of the further bin that takes
        missing values and unknown categories.
    divergence_ : ndarray of shape (n_features,)
        Each binned column's f-divergence on the training data: minus its least risk.
    information_ : ndarray of shape (n_features,)
        The risk with a single bin minus the risk with each column's bins.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings.

    See Also
    --------
    QuantizedClassifier : Chooses the cuts of all columns together.
    SurrogateDivergence : Measures any quantizer, also on held-out data.
    sklearn.preprocessing.KBinsDiscretizer : Bins columns without regard to the label.

    Examples
    --------
    >>> from sklearn_twostage import OptimalQuantizer
    >>> X = [[1], [2], [3], [4], [5], [6]]
    >>> quantizer = OptimalQuantizer().fit(X, [0, 0, 1, 1, 1, 0])
    >>> quantizer.bin_edges_[0]
    array([1. , 2.5, 5.5, 6. ])
    >>> quantizer.transform([[0], [4], [9], [None]]).ravel()
    array([0., 1., 2., 3.])
    """

    def __init__(
        self,
        n_bins: int | ArrayLike = 8,
        *,
        loss: LossLike = "logistic",
        min_bin_size: float | None = None,
        monotonic: str | list[str | None] | None = None,
        categorical_features: Any = None,
        grid_size: int = 1024,
        encode: str = "ordinal",
    ) -> None:
        self.n_bins = n_bins
        self.loss = loss
        self.min_bin_size = min_bin_size
        self.monotonic = monotonic
        self.categorical_features = categorical_features
        self.grid_size = grid_size
        self.encode = encode

    @atomic_fit
    def fit(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "OptimalQuantizer":
        """Find the bins of each column.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            Numbers, dates or categories, with or without missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows. Only their proportions matter.

        Returns
        -------
        self : OptimalQuantizer
            The fitted transformer.
        """
        table, labels = read_rows(as_table(X, "X"), y, sample_weight)
        settings = self._check_parameters(table.shape[1], len(labels.classes))
        self.classes_ = labels.classes
        self._risk_ = make_risk(self.loss, len(labels.classes))
        self._features_ = Features(table, self.categorical_features)
        self._features_.header.publish(self)

        bin_risk = BinRisk(self._risk_, self.min_bin_size or 0.0)
        designer = ColumnDesigner(labels, bin_risk, self.grid_size)
        self._binnings_: list[Binning] = []
        self._masses_: list[Floats] = []
        self.bin_edges_ = np.full(table.shape[1], None, dtype=object)
        for j, (values, categorical) in enumerate(self._features_.typed_columns(table)):
            n_bins, trend = settings[j]
            if categorical:
                binning, masses = designer.group(values, n_bins)
            else:
                binning, masses = designer.cut(values, n_bins, trend)
                low, high = np.fmin.reduce(values), np.fmax.reduce(values)
                edges = [-np.inf, np.inf] if np.isnan(low) else [low, *binning.atoms.points, high]
                self.bin_edges_[j] = np.array(edges)
            self._binnings_.append(binning)
            self._masses_.append(masses)

        self.n_bins_ = np.array([binning.bins[-1] for binning in self._binnings_])
        self.divergence_ = 0.0 - np.array([self._risk_.least(m).sum() for m in self._masses_])
        self.information_ = np.array([information(self._risk_, m) for m in self._masses_])
        return self

    def _check_parameters(self, n_features: int, n_classes: int) -> list[tuple[int, str | None]]:
        """Return each column's number of bins and trend."""
        check_number(self.min_bin_size, "min_bin_size", at_least=0, below=1, also=[None])
        check_number(self.grid_size, "grid_size", integer=True, at_least=2, at_most=MAX_GRID_SIZE)
        check_choice(self.encode, "encode", ["ordinal", "onehot", "onehot-dense"])
        settings = list(
            zip(
                _for_each_column(self.n_bins, "n_bins", n_features),
                _for_each_column(self.monotonic, "monotonic", n_features),
                strict=True,
            )
        )
        for n_bins, trend in settings:
            check_number(n_bins, "n_bins", integer=True, at_least=1)
            if trend is None:
                continue
            check_choice(trend, "monotonic", TRENDS)
            if n_classes > 2:
                raise ValueError(
                    f"monotonic needs an event rate, and so two classes, but y has {n_classes}. "
                    "Pass monotonic=None, or one class against the rest."
                )
            if int(n_bins) * int(self.grid_size) ** 2 // 2 > MAX_MONOTONE_STATES:
                raise ValueError(
                    f"monotonic with n_bins={n_bins} and grid_size={self.grid_size} needs over "
                    f"1 GiB. Keep n_bins * grid_size**2 within {2 * MAX_MONOTONE_STATES}."
                )
        return settings

    def transform(self, X: Table) -> Matrix:
        """Replace each value with its bin.

        Parameters
        ----------
        X : {array-like, dataframe, sparse matrix} of shape (n_samples, n_features)
            The columns seen in ``fit``.

        Returns
        -------
        {ndarray, sparse matrix} of shape (n_samples, n_features_out)
            Bin numbers, or indicators. The bin for missing values and unknown categories has an
            indicator only if it held training rows.
        """
        check_is_fitted(self)
        bins = self._features_.bin(self._features_.check(X, self), self._binnings_)
        if self.encode == "ordinal":
            return bins.astype(float)
        widths = self._widths()
        rows, columns = np.nonzero(bins < widths)
        positions = bins[rows, columns] + (widths.cumsum() - widths)[columns]
        indicators = sparse.csr_matrix(
            (np.ones(len(rows)), (rows, positions)), shape=(len(bins), widths.sum())
        )
        return indicators if self.encode == "onehot" else indicators.toarray()

    def _widths(self) -> Ints:
        """Return each column's number of bins, with that for missing values if it was used."""
        return self.n_bins_ + [masses[:, -1].any() for masses in self._masses_]

    def _input_names(self, input_features: ArrayLike | None = None) -> np.ndarray:
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input columns; by default those seen in ``fit``, or ``x0, x1, ...``.

        Returns
        -------
        ndarray of str objects
            The input names, or for indicators ``name_0, name_1, ..., name_missing``.
        """
        check_is_fitted(self)
        names = self._input_names(input_features)
        if self.encode == "ordinal":
            return names
        indicators = [
            f"{name}_{b if b < n_bins else 'missing'}"
            for name, n_bins, width in zip(names, self.n_bins_, self._widths(), strict=True)
            for b in range(width)
        ]
        return np.array(indicators, dtype=object)

    def binning_table(self, feature: int | str) -> dict[str, np.ndarray]:
        """Describe the bins of one column on the training data.

        Parameters
        ----------
        feature : int or str
            The column's position or name.

        Returns
        -------
        dict of ndarray of shape (n_bins,)
            A table that ``pandas.DataFrame`` accepts, with a row for each bin:

            - ``bin``: its number;
            - ``values``: its interval or its categories as text, or ``"missing"``;
            - ``share``: its share of the weight;
            - ``rate_<class>``: the share of each class in it;
            - ``discriminant``: the loss's best decision in it, if there are two classes;
            - ``contribution``: its term of the column's ``divergence_``.
        """
        check_is_fitted(self)
        j = self._position(feature)
        width = self._widths()[j]
        masses = self._masses_[j][:, :width]
        descriptions = [*self._features_.describe(j, self._binnings_[j]), "missing"]
        table = {
            "bin": np.arange(width),
            "values": np.array(descriptions[:width], dtype=object),
            "share": masses.sum(axis=0),
        }
        for label, rates in zip(self.classes_, posterior(masses), strict=True):
            table[f"rate_{label}"] = np.where(table["share"] > 0, rates, np.nan)
        if len(self.classes_) == 2:
            table["discriminant"] = self._risk_.discriminant(masses)
        return {**table, "contribution": 0.0 - self._risk_.least(masses)}

    def _position(self, feature: int | str) -> int:
        names = self._input_names().tolist()
        if isinstance(feature, Integral) and -len(names) <= int(feature) < len(names):
            return int(feature)
        if isinstance(feature, str) and feature in names:
            return names.index(feature)
        raise ValueError(
            f"feature must be a position below {len(names)} or one of the names "
            f"{listing(names)}, got {feature!r}."
        )

    def ranking_table(self) -> dict[str, np.ndarray]:
        """Rank the columns by their divergence on the training data, greatest first.

        Returns
        -------
        dict of ndarray of shape (n_features,)
            A table that ``pandas.DataFrame`` accepts, with the columns ``feature``, ``n_bins``,
            ``divergence`` and ``information``.
        """
        check_is_fitted(self)
        order = np.argsort(-self.divergence_, kind="stable")
        return {
            "feature": self._input_names()[order],
            "n_bins": self.n_bins_[order],
            "divergence": self.divergence_[order],
            "information": self.information_[order],
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _for_each_column(value: Any, name: str, n_features: int) -> list[Any]:
    if isinstance(value, dict):
        raise TypeError(f"{name} must be one value or a list with one for each column, not a dict.")
    if isinstance(value, str) or not np.iterable(value):
        return [value] * n_features
    values = list(value)
    if len(values) != n_features:
        raise ValueError(
            f"{name} has {len(values)} values, but X has {n_features} columns. Pass one value, or "
            "one for each column."
        )
    return values
