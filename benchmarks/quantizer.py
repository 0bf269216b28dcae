"""Time OptimalQuantizer beside optbinning on one long column, and compare their divergences.

Both maximise the Hellinger divergence with at most 8 bins of at least 5% of the rows and no
monotone trend. All bins are judged by one formula, the one that optbinning reports: half the sum
of squared differences between the roots of the two classes' distributions over the bins.

    python benchmarks/quantizer.py [--rows 1000000] [--repeats 3] [--shapes wave ...]
"""

import argparse
import time

import numpy as np
from optbinning import OptimalBinning
from scipy.special import expit

from sklearn_twostage import OptimalQuantizer

# For each shape: how to draw the column, and the log-odds of the label.
SHAPES = {
    "wave": (lambda rng, n: rng.normal(size=n), lambda x: np.sin(3 * x) + x / 2),
    "linear": (lambda rng, n: rng.normal(size=n), lambda x: x),
    "rare": (lambda rng, n: rng.lognormal(size=n), lambda x: np.log(x) ** 2 / 3 - 4),
    "sentinel": (
        lambda rng, n: np.where(rng.random(n) < 0.02, -9999, rng.normal(size=n)),
        lambda x: np.sin(3 * x),
    ),
    "counts": (lambda rng, n: rng.poisson(30, n).astype(float), lambda x: np.cos(x / 4)),
    "cauchy": (lambda rng, n: rng.standard_cauchy(n), np.arctan),
}


def ours(x, y):
    quantizer = OptimalQuantizer(8, loss="exponential", min_bin_size=0.05)
    return quantizer.fit(x[:, None], y).bin_edges_[0][1:-1]


def theirs(x, y, **options):
    binning = OptimalBinning(
        divergence="hellinger", max_n_bins=8, min_bin_size=0.05, monotonic_trend=None, **options
    )
    return binning.fit(x, y).splits


METHODS = {
    "OptimalQuantizer": ours,
    "optbinning, default": theirs,
    "optbinning, quantile": lambda x, y: theirs(x, y, prebinning_method="quantile"),
}


def hellinger(x, y, cuts):
    bins = np.searchsorted(cuts, x, side="right")
    p, q = (np.bincount(bins[y == k], minlength=len(cuts) + 1) / np.sum(y == k) for k in (0, 1))
    return np.sum((np.sqrt(p) - np.sqrt(q)) ** 2) / 2


def best_time(method, x, y, repeats):
    method(x[:2000], y[:2000])  # the first call pays for imports
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        cuts = method(x, y)
        seconds.append(time.perf_counter() - start)
    return min(seconds), cuts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    args = parser.parse_args()

    print(f"{'shape':10}{'method':22}{'seconds':>9}{'/ ours':>8}{'Hellinger':>11}{'ours /':>8}")
    for shape in args.shapes:
        rng = np.random.default_rng(0)
        draw, log_odds = SHAPES[shape]
        x = draw(rng, args.rows)
        y = (rng.random(args.rows) < expit(log_odds(x))).astype(int)
        reference = None
        for name, method in METHODS.items():
            seconds, cuts = best_time(method, x, y, args.repeats)
            divergence = hellinger(x, y, cuts)
            reference = reference or (seconds, divergence)
            print(
                f"{shape:10}{name:22}{seconds:9.3f}{seconds / reference[0]:8.1f}"
                f"{divergence:11.6f}{reference[1] / divergence:8.4f}"
            )


if __name__ == "__main__":
    main()
