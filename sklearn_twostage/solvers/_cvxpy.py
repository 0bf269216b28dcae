"""The reference solver: the problem as a quadratic program for CVXPY and Clarabel."""

import warnings

import numpy as np

from ._problem import Bounds

# A reference should be exact, and the last digits cost an interior-point method little.
_ACCURACY = 1e-10
_MAX_ITER = 200


def solve_cvxpy(bounds: Bounds, tol: float, max_iter: int | None) -> tuple[int, bool]:
    """Tighten `bounds`. Return the number of iterations and whether `tol` was reached."""
    import cvxpy as cp

    problem = bounds.problem
    # Clarabel's tolerances are partly absolute: it works best with weights of about one.
    scale = 1 / problem.weights.max()
    coef = cp.Variable(problem.zeros().shape)
    objective = scale * problem.alpha / 2 * cp.sum_squares(coef)
    hinges = []
    for term, weights in enumerate(problem.weights):
        rows = weights.nonzero()[0]
        if len(rows):
            scores = problem.X[rows] @ coef[term % problem.n_blocks]
            if problem.signs is not None:
                scores = cp.multiply(problem.signs[term, rows], scores)
            loss = cp.Variable(len(rows), nonneg=True)
            objective += scale * weights[rows] @ loss
            hinges.append((term, rows, loss >= scores + problem.offset))
    constraints = [constraint for _, _, constraint in hinges]
    if problem.n_blocks > 1:
        constraints.append(cp.sum(coef, axis=0) == 0)

    program = cp.Problem(cp.Minimize(objective), constraints)
    accuracy = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], min(_ACCURACY, tol))
    try:
        with warnings.catch_warnings():
            # The duality gap below says exactly how inaccurate it is.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            program.solve(solver=cp.CLARABEL, max_iter=max_iter or _MAX_ITER, **accuracy)
    except cp.SolverError as error:
        raise _failure("a numerical error") from error
    if coef.value is None:
        raise _failure(f"the status {program.status!r}")

    found = problem.centre(np.asarray(coef.value))
    bounds.offer_coef(found, problem.excess(found))
    multipliers = np.zeros(problem.weights.shape)
    for term, rows, constraint in hinges:
        caps = scale * problem.weights[term, rows]
        multipliers[term, rows] = np.clip(constraint.dual_value, 0, caps) / caps
    bounds.offer_multipliers(multipliers)
    return program.solver_stats.num_iters or 0, bounds.within(tol)


def _failure(cause: str) -> RuntimeError:
    return RuntimeError(
        f"solver='cvxpy' failed: Clarabel ended with {cause}. Scale the columns, raise alpha, "
        "or use solver='newton'."
    )
