"""Print results in the form in which the manual shows them."""

import numpy as np
import pandas as pd
from scipy.stats import gmean


def print_table(cells: pd.DataFrame, corner: str) -> None:
    """Print a frame of strings as a reStructuredText table. ``corner`` heads the index."""
    rows = [[corner, *cells.columns], *cells.fillna("").itertuples()]
    widths = np.max([[len(str(cell)) for cell in row] for row in rows], axis=0)
    rule = ["=" * width for width in widths]
    for row in (rule, rows[0], rule, *rows[1:], rule):
        padded = (str(cell).ljust(width) for cell, width in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip())
    print(flush=True)


def summary(ratios: pd.DataFrame) -> pd.DataFrame:
    """Return the geometric mean, the median and the range of each column of ratios."""
    rows = {"Mean": gmean, "Median": np.median, "Lowest": np.min, "Highest": np.max}
    return pd.DataFrame({name: ratios.apply(reduce) for name, reduce in rows.items()}).T
