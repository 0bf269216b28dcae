"""Fit the latent class model."""

from dataclasses import replace

import numpy as np

from .._stages.any_subset.mixture import Mixture
from .._typing import Floats, Ints

_N_BINS = 8
#: The spread of a row over its neighbouring bins, in bins, where a column has all of them.
_BANDWIDTH = 0.8
#: The pull of a class's histogram towards that of all rows, and of a component's towards its
#: class's, in rows.
_PULL_CLASS, _PULL_COMPONENT = 2.0, 0.3
#: Each class is split in each of these numbers of clusters that leaves them so many rows.
_SPLITS, _CLUSTER_ROWS = (1, 4, 8, 16, 32, 48), 2
#: No further split is made once the histograms would have more numbers than this.
_MAX_CELLS = 10**6
_LLOYD_STEPS = 5


def blank_mixture(columns: Floats, read: Ints, owner: Ints) -> Mixture:
    """Return a mixture that has only its bins. Equal values never lie in different ones."""
    cuts = np.full((len(read), _N_BINS - 1), np.inf, dtype=np.float32)
    for own, column in zip(cuts, columns[:, read].T, strict=True):
        values = np.unique(column)
        quantiles = np.quantile(column, np.arange(1, _N_BINS) / _N_BINS, method="lower")
        places = np.searchsorted(values, quantiles).clip(max=len(values) - 2)
        places = np.arange(len(values) - 1) if len(values) <= _N_BINS else np.unique(places)
        own[: len(places)] = (values[places] + values[places + 1]) / 2
    return Mixture(read, owner[read], cuts, np.empty(0), np.empty(0))


def fit_mixture(
    blank: Mixture,
    columns: Floats,
    y: Ints,
    weight: Floats,
    n_classes: int,
    rng: np.random.Generator,
) -> Mixture:
    """Average several clusterings of each class, which is steadier than the best one."""
    cells = _smoothers(blank.cuts)[np.arange(len(blank.read)), blank.bins(columns)]
    cells, weight = cells.reshape(len(y), -1), (weight / weight.mean()).astype(np.float32)
    overall = weight @ cells / weight.sum()
    affordable = np.array(_SPLITS)[np.cumsum(_SPLITS) * n_classes * len(overall) <= _MAX_CELLS]
    shares = np.zeros((n_classes, max(affordable.sum(), 1)))
    histograms = np.tile(overall, (*shares.shape, 1))
    shares[:, 0] = 1
    for k in np.unique(y):
        rows = np.flatnonzero(y == k)
        splits = [1, *(n for n in affordable[1:] if n * _CLUSTER_ROWS <= len(rows))]
        points = columns[rows][:, blank.read]
        member = np.vstack([_clusters(points, n, rng) for n in splits]) * weight[rows]
        counts, mass = member @ cells[rows], member.sum(axis=1, keepdims=True)
        histograms[k, 0] = whole = (counts[0] + _PULL_CLASS * overall) / (mass[0] + _PULL_CLASS)
        parts = (counts + _PULL_COMPONENT * whole) / (mass + _PULL_COMPONENT)
        histograms[k, 1 : len(mass)], shares[k, : len(mass)] = parts[1:], mass[:, 0] / mass.sum()
    used = shares.any(axis=0)
    histograms = histograms[:, used].reshape(n_classes, used.sum(), -1, _N_BINS)
    return replace(blank, shares=shares[:, used], histograms=histograms)


def unsplit(mixture: Mixture) -> Mixture:
    """Return naive Bayes, which has one component for each class."""
    shares = np.ones((len(mixture.shares), 1))
    return replace(mixture, shares=shares, histograms=mixture.histograms[:, :1].copy())


def _smoothers(cuts: Floats) -> Floats:
    """Return for each column and bin the share of a row that goes to each bin."""
    n_bins, bins = 1 + np.isfinite(cuts).sum(axis=1)[:, None, None], np.arange(_N_BINS)
    distance = (bins[:, None] - bins) / (_BANDWIDTH * n_bins / _N_BINS)
    kernel = (np.exp(-(distance**2) / 2) + 1e-12) * (bins < n_bins)
    return (kernel / kernel.sum(axis=2, keepdims=True)).astype(np.float32)


def _clusters(points: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return for each cluster of a quick k-means whether each point is in it."""
    centres = points[rng.choice(len(points), n_clusters, replace=False)]
    for _ in range(_LLOYD_STEPS):
        nearest = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        member = np.eye(n_clusters, dtype=np.float32)[nearest].T
        centres = member @ points / np.maximum(member.sum(axis=1, keepdims=True), 1)
    return member
