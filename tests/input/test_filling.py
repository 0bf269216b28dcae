"""Bought cells go into a copy of a frame, whose labels, index and types survive."""

import numpy as np
import pandas as pd
import pytest

from sklearn_twostage._data.filling import blank, fill


@pytest.mark.parametrize(
    "labels", [["a", "b", "c"], [2, 0, 1], pd.MultiIndex.from_product([["x"], [1, 2, 3]])], ids=str
)
def test_filling_keeps_labels_index_and_types(labels):
    columns = [pd.array([1, None, 3], dtype="Int64"), pd.Categorical(["u", "v", "u"]), [0.5, 1, 2]]
    frame = pd.DataFrame(dict(enumerate(columns)), index=[7, 7, 2]).set_axis(labels, axis=1)
    before, where = frame.copy(), np.array([0, 1])
    empty = blank(frame, where)
    assert empty.isna().sum().tolist() == [3, 3, 0]
    filled = fill(empty, np.array([2, 0, 1]), where, frame.iloc[[2, 0, 1], :2])
    pd.testing.assert_frame_equal(filled, before)
    pd.testing.assert_frame_equal(frame, before)
