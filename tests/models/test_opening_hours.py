"""Closures, clocks and the ways of writing a time: a table that has every open step has no gaps."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hidmark as hm
from hidmark.data.grid import Grid, find_grid, timed
from hidmark.data.week import Week
from hidmark.data.zones import to_local, to_utc
from tests.models.test_time import TRUTH, dated

WEEKDAYS = dict.fromkeys(range(5), (9, 17))
SPELLINGS = {
    "zoned": lambda times: times,
    "utc": lambda times: times.tz_convert(None),
    "offsets": lambda times: times.astype(str),
    "seconds": lambda times: times.as_unit("s").asi8,
    "milliseconds": lambda times: times.as_unit("ms").asi8,
}


def opening(hours, every="h", zone=None, start="2024-01-08", end="2024-04-28"):
    """`hours` has each open weekday's first hour and the one at which it shuts."""
    times = pd.date_range(start, end, freq=every, tz=zone)
    first, stop = np.array([hours.get(day, (0, 0)) for day in range(7)])[times.day_of_week].T
    clock = times.hour + times.minute / 60
    return times[(clock >= first) & (clock < stop)]


def check(times, spell=lambda times: times, known=0.7, lost=0.0):
    """The grid of the first rows counts the steps of all, and leads on to the rest."""
    rows = np.flatnonzero(np.random.default_rng(0).random(len(times)) >= lost)
    batch = hm.Batch.from_frame(pd.DataFrame({"t": spell(times[rows]), "x": 0.0}), time="t")
    count = int(known * len(rows))
    grid = Grid.parse(find_grid(batch.windows(np.array([0]), np.array([count]))).spelled)
    assert_array_equal(grid.steps_between(batch)[1:], np.diff(rows))
    whole = hm.Batch.from_frame(pd.DataFrame({"t": spell(times), "x": 0.0}), time="t").times
    assert_array_equal(grid.after(whole[:1], len(whole) - 1)[0], whole[1:])
    return grid.spelled


@pytest.mark.parametrize("lost", [0, 0.2])
@pytest.mark.parametrize(
    ("hours", "every", "closures"),
    [
        (WEEKDAYS | {5: (9, 13)}, "h", "Sun,0:00-9:00,17:00-24:00,Sat 13:00-17:00"),
        (WEEKDAYS | {5: (10.25, 12.5)}, "15min", "Sun,0:00-9:00,17:00-24:00,Sat 9:00-10:15,Sat 12:30-17:00"),
        (dict.fromkeys(range(4), (0, 24)) | {4: (0, 17), 6: (17, 24)}, "h", "Sat,Fri 17:00-24:00,Sun 0:00-17:00"),
        (dict.fromkeys(range(5), (8, 18)), "2h", "Sat,Sun,0:00-8:00,18:00-24:00"),
    ],
)
def test_each_weekday_has_its_own_hours(hours, every, closures, lost):
    assert check(opening(hours, every), lost=lost).endswith(f" except {closures}")


@pytest.mark.parametrize("share", [0.1, 0.4, 0.6])
@pytest.mark.parametrize("weeks", [2, 4, 9])
def test_rows_that_are_lost_at_random_close_nothing(share, weeks):
    times = pd.date_range("2024-02-12", periods=168 * weeks, freq="h").as_unit("us").to_numpy()
    for seed in range(10):
        kept = times[np.random.default_rng(seed).random(len(times)) >= share]
        assert find_grid(timed(kept, len(kept))).spelled == "1h"


def test_two_short_saturdays_are_no_evidence():
    times = opening(WEEKDAYS | {5: (9, 13)}, end="2024-01-27").as_unit("us").to_numpy()
    assert "Sat" not in find_grid(timed(times, len(times))).spelled


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("zone", ["America/Chicago", "Europe/Berlin", "Australia/Sydney"])
def test_hours_follow_daylight_saving_however_the_times_are_written(zone, spelling):
    times = opening(dict.fromkeys(range(5), (9.5, 16)) | {5: (9.5, 12)}, "30min", zone, end="2024-11-20")
    assert " in " in check(times, SPELLINGS[spelling], known=0.45)


def test_a_frames_own_zone_serves_before_any_change_is_seen():
    assert check(opening(WEEKDAYS, zone="America/Denver"), known=0.3).endswith("in America/Denver")
    indexed = dated(opening(WEEKDAYS, zone="Asia/Tokyo")).set_index("t")
    assert hm.fit(indexed, 2).model.step == "1h except Sat,Sun,0:00-9:00,17:00-24:00 in Asia/Tokyo"


@pytest.mark.parametrize(("hours", "every"), [(WEEKDAYS, "h"), (dict.fromkeys(range(5), (0, 24)), "D")])
@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London"])
def test_local_times_that_lost_their_zone_are_not_taken_for_utc(zone, hours, every):
    table = dated(opening(hours, every, zone, start="2024-04-08", end="2024-09-28"))
    model = hm.fit(table, 2, time="t").model
    assert model.log_likelihood(table.assign(t=table.t.dt.tz_convert(None))) == model.log_likelihood(table)
    bare = table.assign(t=table.t.dt.tz_localize(None))
    if zone == "Europe/London" and every == "D":  # midnight is 1:00 of the same day, so nothing moves
        assert model.log_likelihood(bare) == model.log_likelihood(table)
        return
    bare.to_csv("bare.csv", index=False)
    for data in (bare, "bare.csv"):
        with pytest.raises(hm.DataError, match=f"clock of {zone}. These times have no zone"):
            model.log_likelihood(data)


def pushing(stream):
    return lambda rows: stream.push(rows.iloc[0].to_dict())


FOLLOWERS = {
    "stream": lambda model, level: model.stream().extend,
    "online": lambda model, level: hm.OnlineEM(model).update,
    "state stream": lambda model, level: level.stream().extend,
    "state pushes": lambda model, level: pushing(level.stream()),
}


@pytest.mark.parametrize("follower", FOLLOWERS.values(), ids=FOLLOWERS)
def test_local_times_that_come_one_by_one_are_not_taken_for_utc(follower):
    zone = "America/New_York"
    table = dated(opening(WEEKDAYS, "h", zone, start="2024-04-08", end="2024-06-28"))
    model = hm.fit(table, 2, time="t").model
    level = hm.LinearGaussian(0, 1, 1, 0.5, 1, 1, columns=["x"], time="t", step=model.step)

    def follow(times):
        take, rows = follower(model, level), table.assign(t=times)
        for row in range(30):
            take(rows.iloc[row : row + 1])

    before_opening = table.t.mask(table.index == 8, table.t - pd.Timedelta(hours=1))
    follow(before_opening)
    follow(before_opening.dt.tz_convert(None))
    with pytest.raises(hm.DataError, match=f"clock of {zone}. These times have no zone"):
        follow(table.t.dt.tz_localize(None))


@pytest.mark.parametrize("spelling", ["zoned", "utc", "seconds"])
@pytest.mark.parametrize("every", ["B", "D", "W", "MS", "ME", "QE", "BME", "BMS"])
def test_days_and_months_keep_their_local_time(every, spelling):
    check(
        pd.date_range("2010-01-01", periods=500 if len(every) == 1 else 60, freq=every, tz="Europe/London"),
        SPELLINGS[spelling],
    )


@pytest.mark.parametrize("day", [15, 28, 30, 31])
def test_a_day_of_the_month_outlasts_february(day):
    check(pd.DatetimeIndex([pd.Timestamp(2020, 12, day) + pd.DateOffset(months=k) for k in range(2, 40)]))


def test_a_clock_that_jitters_about_the_hour_opens_no_more_hours():
    times = opening(WEEKDAYS)
    times += pd.to_timedelta(np.random.default_rng(0).integers(-3, 4, len(times)), "s")
    batch = timed(times.as_unit("us").to_numpy(), len(times))
    assert (find_grid(batch).steps_between(batch) == 1).all()


@pytest.mark.parametrize(("count", "step"), [(300, "5min"), (100, None)])
def test_the_rows_of_an_id_with_a_finer_step_stay_apart(count, step):
    times = pd.date_range("2024", periods=600, freq="h").append(pd.date_range("2024", periods=count, freq="5min"))
    grid = find_grid(hm.Batch.from_frame(dated(times).assign(id=np.arange(len(times)) < 600), "id", "t"))
    assert (grid and grid.spelled) == step


def test_an_hour_that_the_clock_skips_or_repeats_counts_as_it_passes():
    check(opening(dict.fromkeys(range(1, 7), (0, 24)), zone="Europe/Paris", end="2024-11-20"))


def test_seconds_since_1970_fit_as_their_dates_do():
    table = dated(times := opening(WEEKDAYS, zone="UTC", end="2024-02-10"))
    numbers = table.assign(t=SPELLINGS["seconds"](times))
    fits = [hm.fit(own, 2, time="t") for own in (table, numbers)]
    assert fits[1].model.step == "1h except Sat,Sun,0:00-9:00,17:00-24:00"
    assert fits[1].log_likelihood == pytest.approx(fits[0].log_likelihood)
    assert fits[1].model.forecast(numbers).times.tolist() == [pd.Timestamp("2024-02-12 09:00").timestamp()]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Kolkata"])
def test_local_clocks_agree_with_pandas(zone):
    times = pd.date_range("1995", "2030", freq="437min", tz=zone).as_unit("us")
    local = to_local(times.tz_convert(None).to_numpy(), zone)
    assert_array_equal(local, times.tz_localize(None))
    assert_array_equal(to_local(to_utc(local, zone), zone), local)


@given(st.lists(st.tuples(st.integers(0, 10079), st.integers(1, 2000)), min_size=1, max_size=4))
def test_any_week_reads_back(closures):
    is_open = np.ones(7 * 1440, bool)
    for first, length in closures:
        is_open[first : first + length] = False
    assert_array_equal(Week.parse(Week(is_open.reshape(7, -1)).spelled).is_open.ravel(), is_open)


@pytest.mark.parametrize(
    "step", ["1h except Sat 25:00-26:00", "1h except 0:00-24:00", "1h in Mars/Olympus", "2 except Sun"]
)
def test_closures_that_cannot_be_are_refused(step):
    with pytest.raises(hm.ModelError, match="step"):
        TRUTH.replace(step=step)


@pytest.mark.parametrize(
    ("unit", "step", "spell"),
    [
        ("5min", "5min", None),
        ("D", "1d", None),
        ("250ms", "250ms", None),
        ("h", "1h", lambda own: str(own.to_pytimedelta())),
        ("h", "1h", lambda own: f"{own // pd.Timedelta('1h'):02}:00:00"),
    ],
)
def test_lengths_of_time_are_read_as_they_are_written(run, unit, step, spell):
    table = dated(pd.timedelta_range(0, periods=400, freq=unit)).drop(range(100, 130))
    (table.assign(t=table.t.map(spell)) if spell else table).to_csv("data.csv", index=False)
    run("fit", "data.csv", "--states", 2, "--time", "t", "-o", "model.json")
    model = hm.load("model.json")
    assert model.step == step
    assert model.log_likelihood("data.csv") == pytest.approx(model.log_likelihood(table))
    assert model.log_likelihood(pd.read_csv("data.csv")[::-1]) == pytest.approx(model.log_likelihood(table))
    live = pd.read_csv(io.StringIO(run("decode", "model.json", "data.csv", "--method", "filter", "--lag", 0).out))
    assert live.p_1.to_numpy() == pytest.approx(model.filter(table).probs[:, 1], abs=1e-9)


def test_a_cell_that_is_no_length_of_time_is_named():
    with pytest.raises(hm.DataError, match="Row 2, column 't' is 'soon'"):
        hm.Batch.from_frame({"t": ["3 days 00:00:00", "3 days 01:00:00", "soon"], "x": [0, 1, 2]}, time="t")


def test_lengths_of_time_may_be_negative():
    lengths = pd.timedelta_range("-10min", periods=5, freq="5min")
    batch = hm.Batch.from_frame({"t": lengths.astype(str), "x": np.zeros(5)}, time="t")
    assert batch.gaps()[1:] == pytest.approx(5 / 1440)


def test_a_fit_with_covariates_on_uneven_visits_says_that_rows_are_steps():
    table = dated(np.random.default_rng(0).exponential(size=200).cumsum()).assign(dose=np.arange(200) % 3)
    fit = hm.fit(table, 2, time="t", covariates=["dose"], warn=False)
    assert fit.model.step == "row"
    assert "takes rows as steps. With step='continuous', the covariates act on rates" in " ".join(fit.choices).replace(
        '"', "'"
    )


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Chicago"])
def test_a_forecasts_table_has_the_datas_own_clock(zone, run):
    days = pd.bdate_range("2023-01-02", periods=301, tz=zone)
    table = dated(days[:-1])
    table.to_csv("t.csv", index=False)
    model = hm.fit(table, 2).model
    assert str(model.forecast(table).to_frame().t[0]) == str(days[-1])
    model.save("m.json")
    assert str(days[-1]) in run("forecast", "m.json", "t.csv").out


def test_a_stream_and_a_forecast_read_a_time_in_two_columns():
    table = dated(pd.date_range("2024-01-01", periods=200, freq="h").delete(slice(50, 70)))
    table = table.assign(date=table.t.dt.date, hour=table.t.dt.hour).drop(columns="t")
    model = hm.fit(table, 2).model
    np.testing.assert_allclose(model.stream().extend(table), model.filter(table).probs)
    assert model.forecast(table, given={"date": ["2024-02-01"], "hour": [5]}).times == np.datetime64("2024-02-01T05")
