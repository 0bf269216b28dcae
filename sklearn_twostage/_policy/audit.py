"""The audit trail: an acquisition's trace as plain records."""

from typing import Any

import numpy as np

from .order_book import OrderBook


def audit_trail(book: OrderBook) -> list[dict[str, Any]]:
    """Return a record for each decision, by row and then in turn."""
    by_row: list[list[tuple[int, float, float, bool]]] = [[] for _ in range(book.table.n_rows)]
    for _, rows, step, choice in book.trace.visits:
        # A row that stops shows the best purchase that it turned down, if any was open.
        best = np.column_stack([np.full(len(rows), -np.inf), step.net]).argmax(axis=1)
        for edge, group in enumerate(step.groups):
            best[choice == group] = 1 + edge
        saving, price = (
            np.column_stack([np.full(len(rows), np.nan), values])[np.arange(len(rows)), best]
            for values in (step.saving, step.price)
        )
        for row, *decision in zip(
            *(x.tolist() for x in (rows, choice, saving, price)), strict=True
        ):
            by_row[row].append((*decision, False))
    if exploration := book.ledger.exploration:
        for row, group in np.argwhere(exploration.drawn & book.ledger.ordered).tolist():
            by_row[row].append((group, np.nan, book.batch.prices.own[row, group], True))
    names = [name.item() if isinstance(name, np.generic) else name for name in book.policy.groups]
    records = []
    for row, decisions in enumerate(by_row):
        for k, (group, saving, price, explored) in enumerate(decisions):
            revised = any(later[0] == group for later in decisions[k + 1 :])
            outcome = (
                "stop" if group < 0 else "withdrawn" if revised else _outcome(book, row, group)
            )
            paid = outcome in ("received", "empty")
            records.append(
                {
                    "row": row,
                    "step": k + 1,
                    "group": names[group] if group >= 0 else None,
                    "expected_saving": _number(saving),
                    "price": _number(price),
                    "outcome": outcome,
                    "charged": _number(book.ledger.charged[row, group]) if paid else None,
                    "explored": explored,
                }
            )
    return records


def _outcome(book: OrderBook, row: int, group: int) -> str:
    ledger = book.ledger
    for outcome, mask in (
        ("pending", ledger.pending),
        ("failed", ledger.failed),
        ("empty", ledger.empty),
        ("received", book.trace.bought),
    ):
        if mask[row, group]:
            return outcome
    return "wanted" if book.trace.wish[row] == group else "withdrawn"


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
