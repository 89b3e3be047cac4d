"""What a frame says about its columns reaches the Batch."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hidmark as hm


class Subclass(pd.DataFrame):
    pass


@pytest.mark.parametrize(
    "holder",
    [
        Subclass,
        pa.RecordBatch.from_pydict,
        lambda columns: pa.table(columns).to_reader(),
        lambda columns: pd.DataFrame(columns).to_records(index=False),
        pl.LazyFrame,
    ],
)
def test_columns_are_matched_by_name_in_any_holder(holder):
    batch = hm.Batch.of(holder({"b": [100.0, 101.0], "a": [0.0, 1.0]}))
    assert batch.select(["a", "b"]).numbers().tolist() == [[0, 100], [1, 101]]


def test_the_index_follows_the_rows():
    frame = pd.DataFrame({"id": list("abab"), "t": [2, 2, 1, 1], "x": [0.0, 1, 2, 3]}, index=list("pqrs"))
    batch = hm.Batch.from_frame(frame, "id", "t")
    assert list(batch.index) == list("pqrs")
    assert [list(sequence.index) for sequence in batch] == [["r", "p"], ["s", "q"]]
    assert list(batch.joined().index) == list("rpsq")
    assert list(hm.Batch([frame[:1], frame[2:]]).select(["x"]).index) == list("prs")
    assert hm.Batch.of(pl.DataFrame({"x": [1]})).index is hm.Batch.of(np.ones(2)).index is None


def test_a_series_keeps_its_name_and_is_matched_by_position():
    for series in (pd.Series([1.0, 2.0], name="load"), pl.Series("load", [1.0, 2.0])):
        assert (hm.Batch.of(series).name, hm.Batch.of(series).names) == ("load", None)
    assert hm.Batch.of(pd.Series([1.0])).name is None


def test_declared_categories_are_kept():
    frame = pd.DataFrame({"id": [1, 1], "x": [3, 4], "code": pd.Categorical([200, 404])})
    for data in (frame, pa.table(frame), dict(frame.items())):
        batch = hm.Batch.from_frame(data, "id")
        assert batch.categorical == batch[0].categorical == hm.Batch.concatenate([batch, batch]).categorical == {1}
        assert (batch.select(["code"]).categorical, batch.select(["x"]).categorical) == ({0}, set())
        assert batch.column(1).tolist() == [200, 404]
    for data in (frame["code"], frame["code"].array, pl.Series(["1"], dtype=pl.Enum(["1"]))):
        assert hm.Batch.of(data).categorical == {0}
