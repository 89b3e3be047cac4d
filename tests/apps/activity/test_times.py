import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import hidmark as hm
from hidmark.apps import activity
from hidmark.apps.activity.clock import Resampler, measured_order
from hidmark.apps.activity.recordings import Recordings
from tests.apps.activity.wearer import COLUMNS, in_bursts, table


@pytest.fixture(scope="module")
def model():
    bursts = pd.concat([in_bursts(table([seed])) for seed in (0, 1)])
    return activity.train(bursts, "label", columns=COLUMNS, by="session", time="time")


def resampled(seconds, x, rate=25):
    return Resampler(rate, 1).extend(np.asarray(seconds, float), np.asarray(x, float)[:, None], is_last=True)


def live_labels(model, frame, lag=3, at_once=7):
    live = activity.LiveRecognizer(model, lag)
    labels = [label for first in range(0, len(frame), at_once) for label in live.extend(frame[first : first + at_once])]
    return labels + live.flush()


@given(st.lists(st.sampled_from([0, 0.001, 0.02, 0.04, 0.1, 0.7, 99, -0.01, -2]), min_size=1, max_size=60), st.data())
def test_resampling_does_not_depend_on_the_pieces(waits, data):
    seconds, x = np.cumsum(waits), np.arange(len(waits), dtype=float)[:, None]
    whole, resampler = resampled(seconds, x[:, 0]), Resampler(25, 1)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(x)), max_size=5)))
    parts = [resampler.extend(*piece) for piece in zip(np.split(seconds, cuts), np.split(x, cuts))]
    rows, _, places = map(np.concatenate, zip(*parts, resampler.extend(seconds[:0], x[:0], is_last=True)))
    np.testing.assert_allclose(rows, whole.rows)
    assert places.tolist() == whole.places.tolist() == sorted(places)
    assert (len(places), places[0], places[-1]) == (len(x), 0, len(rows) - 1)


@pytest.mark.parametrize("size", [1, 5, 25])
def test_bursts_are_spread_back_to_when_they_were_measured(size):
    rows = np.arange(200)
    np.testing.assert_allclose(resampled(rows // size * size / 25 + rows % size / 1e4, rows).rows[:, 0], rows)


def test_slower_rows_are_interpolated_and_gaps_are_missing():
    np.testing.assert_allclose(resampled([0, 0.1, 0.2], [0, 5, 10]).rows[:, 0], [0, 2, 4, 6, 8, 10])
    rows, nearest, places = resampled([0, 0.04, 2, 2.04, 9999, 9999.04], range(6))
    assert places.tolist() == [0, 1, 50, 51, 301, 302]
    assert np.flatnonzero(~np.isnan(rows)).tolist() == np.flatnonzero(nearest >= 0).tolist() == places.tolist()


def test_late_packets_are_sorted_but_a_clock_that_was_set_back_is_not():
    assert measured_order(np.array([0, 1, 4, 5, 2, 3, 6])).tolist() == [0, 1, 4, 5, 2, 3, 6]
    assert measured_order(np.append(np.arange(50), np.arange(30, 80))) is None


@pytest.mark.parametrize(
    ("name", "times", "rate"),
    [
        ("t", np.arange(500) // 5 / 10, 50),
        ("t", np.append(np.arange(250), np.arange(9000, 9250)) / 50, 50),
        ("t", 1_700_000_000 + np.arange(5000) // 50, 50.5),
        ("t", 1_700_000_000_000 + 20 * np.arange(500), 50),
        ("t", 1_700_000_000_000_000_000 + 20_000_000 * np.arange(500), 50),
        ("time (ms)", 20 * np.arange(500), 50),
        ("t", pd.date_range("2024", periods=500, freq="20ms"), 50),
        ("t", np.arange(500), None),
    ],
)
def test_the_rate_is_read_from_times_whose_unit_is_plain(name, times, rate):
    shown = Recordings.of({name: times, "x": np.ones(len(times))}, None, name).rate
    assert shown == (rate and pytest.approx(rate, rel=0.02))


def spoiled(frame, how):
    if how == "milliseconds":
        return frame.assign(time=(5000 + 1000 * frame.time).round().astype(int))
    if how == "whole seconds":
        return frame.assign(time=1_700_000_000 + frame.time.astype(int))
    if how == "set back":
        return frame.assign(time=frame.time - 3 * (frame.time > 15))
    if how == "late packet":
        return frame.iloc[np.r_[:380, 400:420, 380:400, 420 : len(frame)]]
    return frame[(frame.time % 10 > 1.5)].pipe(lambda kept: kept.assign(time=kept.time + 1e6 * (kept.time > 20)))


@pytest.mark.parametrize("how", ["milliseconds", "whole seconds", "set back", "late packet", "gaps"])
def test_every_uneven_row_gets_its_label_offline_and_live(model, how):
    frame = spoiled(in_bursts(table([5], rounds=1, rate=40), 0.1), how)
    offline = model.decode(frame).to_dict()["activity"]
    assert model.rate == pytest.approx(25, abs=0.2)
    assert (offline == frame.label).mean() > 0.93
    assert (live_labels(model, frame, at_once=29) == frame.label).mean() > 0.9


def test_live_with_a_long_lag_is_offline_decoding(model):
    frame = spoiled(in_bursts(table([5], rounds=1)), "gaps")
    assert live_labels(model, frame, 600, 50) == model.decode(frame).labels


def test_episodes_keep_the_clock_across_a_gap(model):
    frame = table([5], rounds=1)
    episodes = model.decode(frame.assign(time=frame.time + 500 * (frame.time > 3))).episodes()
    assert episodes[-1].end == pytest.approx(500 + len(frame) / 25, abs=0.01)


def test_times_that_start_again_want_an_id(model):
    frame = table([5, 6], rounds=1).drop(columns="session")
    with pytest.raises(hm.DataError, match=r"goes back to a time.*by="):
        model.decode(frame)
    with pytest.raises(hm.DataError, match="goes back to a time"):
        live_labels(model, frame, at_once=500)
    with pytest.raises(hm.DataError, match="Row 3, column 'time' is empty"):
        model.decode(frame.assign(time=frame.time.mask(frame.index == 3)))
    with pytest.raises(hm.DataError, match="too few"):
        model.decode(frame[:50].assign(time=np.arange(50) * 0.9))


def in_turn(wearers, size):
    """Packets of `size` rows from each wearer in turn, with no id and no times. Each sensor sits askew."""
    parts = [table([5 + k], rounds=2)[COLUMNS][:1200].to_numpy().reshape(-1, size, 3) for k in range(wearers)]
    parts = [Rotation.from_euler("x", 0.4 * k).as_matrix() @ part[..., None] for k, part in enumerate(parts)]
    return pd.DataFrame(np.stack(parts, axis=1).reshape(-1, 3), columns=COLUMNS)


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize(("wearers", "size"), [(2, 1), (3, 1), (2, 5), (3, 10)])
def test_wearers_in_turn_are_refused_however_even_the_clock(model, wearers, size, is_timed):
    frame = in_turn(wearers, size)
    frame = frame.assign(time=frame.index / 25 / wearers) if is_timed else frame
    for use in (
        model.decode,
        lambda frame: live_labels(model, frame, at_once=100),
        lambda frame: activity.train(frame, frame.index // 500, rate=25 * wearers, columns=COLUMNS),
    ):
        with pytest.raises(hm.DataError, match=f"from {wearers} wearers"):
            use(frame)


def test_a_wearer_who_joins_a_live_recording_is_noticed(model):
    with pytest.raises(hm.DataError, match="from 2 wearers"):
        live_labels(model, pd.concat([in_turn(1, 1)[:1000], in_turn(2, 1)]), at_once=100)


@pytest.mark.parametrize("period", [2, 3, 4, 2.01])
@pytest.mark.parametrize("is_worn", [False, True])
def test_a_sensor_that_hums_is_one_wearer(period, is_worn):
    x = table([5], rounds=1, rate=100)[COLUMNS].to_numpy()
    x = x if is_worn else np.random.default_rng(0).normal(0, 0.05, x.shape)
    x = x + np.cos(2 * np.pi * np.arange(len(x)) / period)[:, None]
    (even,) = Recordings.of(x, None, None).timed(100).resampled(x, 100)
    assert (even.rows == x).all()


def exported(how):
    frame = table([5], rounds=2, rate=10 if how == "slow bursts" else 25)
    if how == "sensors on rows of their own":
        frame = table([5], rounds=2, rate=50)
        frame.loc[::2, "acc_x"] = frame.loc[1::2, ["acc_y", "acc_z"]] = np.nan
        return frame
    if how == "nanoseconds since switching on":
        return frame.assign(time=(frame.time * 1e9).astype(int) + 15 * 10**14)
    if how == "another name and rate":
        return table([5], rounds=2, rate=10).rename(columns={"time": "seconds_elapsed"})
    seconds = {"slow bursts": 2, "long bursts": 9, "very long bursts": 20}[how]
    return frame.assign(time=1_700_000_000 + seconds * (frame.time // seconds).astype(int))


@pytest.mark.filterwarnings("ignore::hidmark.apps.activity.SensorWarning")
@pytest.mark.parametrize(
    "how",
    [
        "slow bursts",
        "long bursts",
        "very long bursts",
        "nanoseconds since switching on",
        "another name and rate",
        "sensors on rows of their own",
    ],
)
def test_exports_of_phones_and_watches(model, how):
    frame = exported(how)
    result = model.decode(frame)
    assert result.rate == pytest.approx(len(frame) / len(table([5], rounds=2)) * 25, rel=0.3)
    assert all(fault.kind != "empty" for fault in result.faults)
    # A sensor's pace shows only once two bursts have come.
    later = slice(len(frame) // 10, None)
    assert (result.to_dict()["activity"] == frame.label)[later].mean() > 0.95
    assert (live_labels(model, frame, at_once=200) == frame.label)[later].mean() > 0.92


def test_an_index_of_dates_shows_another_rate(model):
    frame = table([5], rounds=1, rate=10)
    frame.index = pd.to_datetime(frame.pop("time").to_numpy(), unit="s")
    assert model.decode(frame).episodes()[-1].end == pytest.approx(len(frame) / 10)


def test_the_commands_find_a_time_that_repeats(model, run):
    frame = table([5], rounds=1, rate=10)
    frame.assign(timestamp=1_700_000_000_000 + frame.pop("time") // 0.5 * 500).to_csv("a.csv", index=False)
    model.save("m.json")
    assert run("activity", "train", "a.csv", "--labels", "label", "-o", "a.json", "--json").json[
        "rate"
    ] == pytest.approx(10, rel=0.02)
    for options in ((), ("--lag", "3")):
        run("activity", "run", "m.json", "a.csv", *options, "-o", "out.csv")
        assert (pd.read_csv("out.csv").activity == frame.label).mean() > 0.93


def test_a_date_and_a_time_in_columns_of_their_own(run):
    frame = table([0], rounds=2, rate=20).drop(columns="session")
    moments = pd.Timestamp("2024-03-01 23:59:40") + pd.to_timedelta(frame.pop("time"), unit="s")
    frame = frame.assign(Date=moments.dt.strftime("%Y-%m-%d"), Time=moments.dt.strftime("%H:%M:%S.%f"))
    frame.to_csv("a.csv", index=False)
    assert run("activity", "train", "a.csv", "--labels", "label", "-o", "m.json", "--json").json["rate"] == 20
    model, slower = hm.load("m.json"), frame[::2]
    slower.to_csv("b.csv", index=False)
    run("activity", "run", "m.json", "b.csv", "--lag", "9", "-o", "out.csv")
    result = model.decode(slower)
    assert result.rate == pytest.approx(10)
    assert (pd.read_csv("out.csv").activity == result.labels).mean() > 0.98
    assert live_labels(model, slower, lag=9, at_once=100) == pd.read_csv("out.csv").activity.tolist()
