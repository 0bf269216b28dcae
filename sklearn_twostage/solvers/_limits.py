"""The largest problem that each solver takes. ``benchmarks/limits.py`` runs them in 8 GB."""

from .._data.checks import check_classes

SOLVERS = ("newton", "cvxpy", "subgradient")

#: Columns x classes, the size of the coefficients. A fit keeps some for each fold and stage.
MAX_COEFFICIENTS = 25_000_000
#: Blocks x columns**2. With factors and inverses, Newton needs up to four times as many numbers.
MAX_HESSIAN_ENTRIES = 100_000_000
#: Rows x columns x classes, the size of the constraint matrix that CVXPY builds from dense rows.
MAX_CVXPY_ENTRIES = 10_000_000


def check_limits(
    solver: str, n_rows: int, n_columns: int, n_classes: int, *, sparse: bool = False
) -> None:
    """Raise a ValueError that names the remedy if `solver` cannot take a problem of this shape."""
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise ValueError(f"solver must be one of {SOLVERS}; got {solver!r}.")
    n_rows, n_columns, n_classes = int(n_rows), int(n_columns), int(n_classes)
    check_classes(n_rows, n_classes)
    # Two classes need one Hessian block. Dense rows span at most n_rows dimensions.
    n_blocks = 1 if n_classes == 2 else n_classes
    width = n_columns if sparse else min(n_rows, n_columns)
    fewer_columns = "fewer columns (for a kernel, a smaller n_components)"

    limits = [
        ("columns x classes", n_columns * n_classes, MAX_COEFFICIENTS, f"Use {fewer_columns}"),
    ]
    if solver == "newton":
        remedy = f"Use solver='subgradient', or {fewer_columns}"
        limits.append(("Hessian entries", n_blocks * width**2, MAX_HESSIAN_ENTRIES, remedy))
    elif solver == "cvxpy":
        size = n_rows * n_columns * n_classes
        remedy = "Use solver='newton', which reaches the same optimum, or solver='subgradient'"
        limits.append(("rows x columns x classes", size, MAX_CVXPY_ENTRIES, remedy))

    for what, size, limit, remedy in limits:
        if size > limit:
            raise ValueError(
                f"solver={solver!r} takes at most {limit:,} {what}, but {n_rows:,} rows, "
                f"{n_columns:,} columns and {n_classes:,} classes make {size:,}. {remedy}."
            )
