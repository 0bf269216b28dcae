"""The largest problem that each solver takes."""

SOLVERS = ("newton", "cvxpy", "subgradient")

MAX_CLASSES = 1_000
#: Rows x classes. Every solver keeps up to a dozen arrays of this size, 2 GB each at the limit.
MAX_TERMS = 250_000_000
#: Columns x classes, the size of the coefficients.
MAX_COEFFICIENTS = 200_000_000
#: Blocks x columns**2. With factors and inverses, Newton needs 8 to 16 GB at the limit.
MAX_HESSIAN_ENTRIES = 500_000_000
#: Rows x columns x classes, the size of the constraint matrix that CVXPY builds from dense rows.
MAX_CVXPY_ENTRIES = 50_000_000


def check_classes(n_rows: int, n_classes: int) -> None:
    """Raise a ValueError if a score for each row and class is more than any model here takes."""
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"y holds {n_classes:,} distinct values, but at most {MAX_CLASSES:,} classes are "
            "supported. Merge rare classes, and check that y holds classes and not measurements."
        )
    if int(n_rows) * int(n_classes) > MAX_TERMS:
        raise ValueError(
            f"At most {MAX_TERMS:,} rows x classes are supported, but there are {n_rows:,} rows "
            f"and {n_classes:,} classes. Fit on a sample of the rows."
        )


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
