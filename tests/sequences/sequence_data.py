"""Small tables whose best way of buying is known."""

import numpy as np
import pandas as pd

GROUPS = {"blood": ["iron", "salt"], "scan": ["shadow"], "swab": ["germ"]}
PRICES = {"blood": 0.01, "scan": 0.04, "swab": 0.02}
COSTLY = ["iron", "salt", "shadow", "germ"]


def ward(n, seed=0):
    """Return patients whose blood and scan each tell part of the truth, and a useless swab."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        rng.normal(size=(n, 4)), columns=["iron", "age", "salt", "shadow"], index=rng.permutation(n)
    )
    table["germ"] = rng.choice(["none", "few", "many"], n)
    signal = table.age + 1.5 * table.iron + table.shadow + 0.2 * rng.normal(size=n)
    return table, np.where(signal > 0, "ill", "well")


def normals(n, width, seed):
    return np.random.default_rng(seed).normal(size=(n, width))


class Lab:
    """A ``buy`` function that counts what it is asked for, and may break down at one call."""

    def __init__(self, table, groups=GROUPS, fails_at=None):
        self.table, self.groups, self.fails_at, self.calls = table, groups, fails_at, []
        self.asked = np.zeros((len(table), len(groups)), dtype=int)

    def __call__(self, group, rows):
        self.calls.append(group)
        if len(self.calls) == self.fails_at:
            raise ConnectionError("the line is down")
        self.asked[rows, list(self.groups).index(group)] += 1
        return self.table.iloc[rows][self.groups[group]]
