"""Times, as a column and one at a time."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import hidmark as hm
from hidmark.data.times import as_times, sort_key


def times_of(cells, **options):
    return as_times(np.array(list(cells), object), str, **options)


@pytest.mark.parametrize(("first", "last"), [(1960, 1977), (1995, 2010), (1925, 2024)])
@pytest.mark.parametrize("direction", [1, -1])
def test_years_of_two_digits_stay_together(first, last, direction):
    months = pd.date_range(f"{first}-01", f"{last}-12", freq="MS")[::direction]
    np.testing.assert_array_equal(times_of(months.strftime("%b-%y")), months.to_numpy())


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["2024-03-31T01:30+01:00", "2024-03-31T03:30+02:00"], 1),
        ([datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-5)))], 5),
        ([date(2024, 2, 28), date(2024, 3, 1)], 48),
        (["2023Q4", "2024Q1"], 92 * 24),
        (["2020-W53", "2021-W01"], 7 * 24),
        (["9:30 AM", "1:30 PM"], 4),
        (pd.period_range("2024-02", periods=2, freq="M"), 29 * 24),
    ],
)
def test_elapsed_time(cells, hours):
    assert np.diff(times_of(cells, elapsed=True)) == np.timedelta64(hours, "h")


def test_gaps_that_depend_on_the_format_are_not_guessed():
    cells = ["01/01/2024", "01/02/2024", "01/04/2024"]
    assert times_of(cells).tolist() == [0, 1, 2]
    with pytest.raises(hm.DataError, match=r"gaps between the rows depend on it. Convert them to dates"):
        times_of(cells, elapsed=True)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("08.02.2024", "09.02.2024"),
        ("31.01.2024", "01.02.2024"),
        ("2/9/24 9:05 AM", "2/9/24 1:05 PM"),
        ("Dec-68", "Jan-69"),
        ("23:59", "00:01"),
        ("2023Q4", "2024Q1"),
        ("2024-02-08", "2024-02-08T00:00:01"),
    ],
)
def test_single_times_compare_in_any_spelling(earlier, later):
    assert sort_key(earlier) < sort_key(later)
    assert sort_key(earlier) <= sort_key(earlier)
    assert not sort_key(later) <= sort_key(earlier)


def test_newest_first_rows_are_not_filtered_backwards(run, model, tmp_path):
    (tmp_path / "t.csv").write_text("day,x\n09.02.2024,1\n08.02.2024,2\n")
    outcome = run("decode", "model.json", "t.csv", "--time", "day", "--method", "filter", "--lag", 1)
    assert (outcome.status, "08.02.2024" in outcome.err) == (2, True)


def test_a_frame_is_told_only_of_arguments_that_it_has():
    frame = pd.DataFrame({"day": pd.to_datetime(["2024-01-31"] * 2), "x": ["1", "a"]})
    with pytest.raises(hm.DataError, match=r"repeats the time 2024-01-31 within.* with by=\.$"):
        hm.Batch.from_frame(frame, time="day")
    with pytest.raises(hm.DataError, match=r"Correct it, or make it NaN\.$"):
        hm.Batch.of(frame[["x"]]).numbers()
