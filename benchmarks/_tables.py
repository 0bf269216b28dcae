"""Read a folder of benchmark tables, and split them for training and testing.

The folder holds ``<name>.csv.gz`` files with a ``target`` column, and a ``manifest.json``
that lists each table's ``cheap``, ``costly`` and ``categorical`` columns and its prices ``c``.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split


class Table(NamedTuple):
    name: str
    X: pd.DataFrame
    y: np.ndarray
    costly: list[str]
    prices: list[float]

    @property
    def cheap(self) -> list[str]:
        return [column for column in self.X if column not in self.costly]


def load_tables(folder: str | Path) -> list[Table]:
    tables = []
    for name, entry in json.loads(Path(folder, "manifest.json").read_text()).items():
        as_text = dict.fromkeys(entry["categorical"], str)
        frame = pd.read_csv(Path(folder, f"{name}.csv.gz"), dtype=as_text)
        y = np.array(frame.pop("target").tolist())
        X = frame[[*entry["cheap"], *entry["costly"]]]
        tables.append(Table(name, X, y, entry["costly"], entry["c"]))
    return tables


def split(table: Table, seed: int) -> list:
    """Return X_train, X_test, y_train, y_test, training on 60% but at most 5,000 rows."""
    n_train = min(len(table.y) * 3 // 5, 5000)
    return train_test_split(
        table.X, table.y, train_size=n_train, stratify=table.y, random_state=seed
    )
