"""Transforms and tracks, against the same model of values that were transformed by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import hidmark as hm
from hidmark.data.tracks import EARTH_RADIUS_KM
from hidmark.data.walks import random_walks

PLAIN = hm.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], hm.Gaussian([0.001, -0.002], [1e-4, 9e-4]), columns=["p"])
RETURNS = PLAIN.sample(600, seed=0).observations.ravel()
PRICES = 50 * np.exp(RETURNS.cumsum())
BY_HAND = {
    "log": np.log,
    "differences": lambda x: np.diff(x, prepend=np.nan),
    "log-returns": lambda x: np.diff(np.log(x), prepend=np.nan),
}
MOVES = hm.Mixed({"step": hm.Gamma([1.0, 9.0], [2.0, 2.0]), "angle": hm.VonMises([3.0, 0.0], [0.3, 4.0])})
WALKER = hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], MOVES, track=hm.Track("x", "y"))


@pytest.mark.parametrize("kind", BY_HAND)
def test_a_transform_is_that_of_the_values(kind, tmp_path):
    fit, by_hand = hm.fit({"p": PRICES}, 2, transform=kind), hm.fit(BY_HAND[kind](PRICES), 2)
    assert fit.log_likelihood == pytest.approx(by_hand.log_likelihood, abs=1e-3)
    fit.model.save(tmp_path / "model.json")
    loaded = hm.load(tmp_path / "model.json")
    assert loaded == fit.model
    np.testing.assert_allclose(
        loaded.smooth(PRICES).probs, by_hand.model.smooth(BY_HAND[kind](PRICES)).probs, atol=1e-3
    )


def test_a_change_spans_missing_rows_but_not_sequences():
    model, x = PLAIN.replace(transform="differences"), [1.0, 1.01, np.nan, 1.03]
    expected = PLAIN.log_likelihood(hm.Batch([[np.nan, 0.01, np.nan, 0.02], [np.nan, 0.01]]))
    np.testing.assert_allclose(model.log_likelihood(hm.Batch([x, [7.0, 7.01]])), expected)
    timed = model.replace(time="t", step=1)
    assert timed.log_likelihood({"t": [0, 1, 3], "p": [1.0, 1.01, 1.03]}) == pytest.approx(expected[0])


@pytest.mark.parametrize("size", [1, 7])
def test_online_em_takes_changes_across_its_updates(size):
    online = hm.OnlineEM(PLAIN.replace(transform="log-returns"), block=50)
    for first in range(0, 150, size):
        online.update(PRICES[first : first + size])
    by_hand = hm.OnlineEM(PLAIN, block=50).update(BY_HAND["log-returns"](PRICES[:150]))
    np.testing.assert_allclose(online.model.emission.variances, by_hand.emission.variances)


def test_a_level_that_drifts_is_told_to_try_its_changes():
    assert "transform='differences'" in hm.fit(PRICES, 2).diagnostics[0].replace('"', "'")


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("kind", ["returns", "lagged returns", "steps", "speeds"])
def test_a_stream_takes_the_tables_own_values(kind, lag):
    if "returns" in kind:
        emission = hm.Regression([0, 0], [[0.3], [-0.3]], [1e-4, 9e-4], lags=1) if "lag" in kind else PLAIN.emission
        model, rows = PLAIN.replace(transform="log-returns", emission=emission), pd.DataFrame({"p": PRICES[:30]})
    else:
        model, rows = WALKER, WALKER.sample(30, seed=1).to_frame()[["x", "y"]]
    if kind == "speeds":
        emission = hm.Mixed({"speed": MOVES.parts["step"], "angle": MOVES.parts["angle"]})
        model = model.replace(emission=emission, track=hm.Track("x", "y", interval=1.0), time="t")
        rows["t"] = np.random.default_rng(0).uniform(0.2, 3, 30).cumsum()
    rows.iloc[[5, 11, 12, 13, 15], 0] = np.nan
    stream = model.stream(lag)
    answers = [stream.push(row) for row in rows.to_dict("records")]
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(rows))
    np.testing.assert_allclose(answers[-1], model.smooth(rows).probs[-1 - lag])


@pytest.mark.parametrize("kind", BY_HAND)
def test_a_forecast_is_in_the_tables_units(kind):
    model = hm.HMM([1], [[1]], hm.Gaussian([0.01], [0.0004]), columns=["p"], transform=kind)
    ahead = model.forecast({"p": [9.0, 10.0, np.nan]}, 4)
    steps = 1 if kind == "log" else np.arange(1, 5)
    centre = 0.01 * steps + {"log": 0, "differences": 10, "log-returns": np.log(10)}[kind]
    back = (lambda x: x) if kind == "differences" else np.exp
    assert ahead.columns == ("p",)
    np.testing.assert_allclose(ahead.upper[:, 0], back(centre + 1.96 * 0.02 * np.sqrt(steps)), rtol=3e-3)
    np.testing.assert_allclose(ahead.mean[:, 0], back(centre), rtol=3e-3)


@pytest.mark.parametrize("model", [PLAIN.replace(transform="log-returns"), WALKER])
def test_a_model_is_recovered_from_its_samples(model):
    fit = model.fit(model.sample(1500, seed=2, sequences=2).data)
    np.testing.assert_allclose(fit.model.transitions, model.transitions, atol=0.04)


def test_bad_transforms_are_named():
    with pytest.raises(hm.DataError, match="Row 2, column 'p' is -1, but must be positive"):
        PLAIN.replace(transform="log").log_likelihood({"p": [1, 2, -1]})
    with pytest.raises(hm.ModelError, match="must be one of"):
        hm.fit(PRICES, 2, transform="returns")
    with pytest.raises(hm.ModelError, match="names 'q'"):
        hm.fit({"p": PRICES}, 2, transform={"q": "log"})
    with pytest.raises(hm.ModelError, match="differs from that of init"):
        PLAIN.replace(transform="log").fit(PRICES, transform="differences")


NOISE = np.random.default_rng(3).normal(size=4000)
SERIES = {
    "walk": (NOISE.cumsum(), "differences"),
    "price": (np.exp(0.01 * NOISE.cumsum()), "log-returns"),
    "growth with momentum": (np.exp(0.01 * lfilter([1], [1, -0.5], NOISE[:250] + 1).cumsum()), "log-returns"),
    "a smooth rise": (np.tanh(np.linspace(-2, 2, 4000)), None),
    "noise": (NOISE, None),
    "slow sensor": (lfilter([1], [1, -0.95], NOISE), None),
    "staircase": (np.repeat(NOISE[:40].cumsum(), 100), None),
    "noisy staircase": (np.repeat(NOISE[:40].cumsum(), 100) + 0.1 * NOISE, None),
    "short walk": (NOISE[:150].cumsum(), None),
}


@pytest.mark.parametrize("name", SERIES)
def test_only_a_plain_random_walk_is_modelled_by_its_changes(name):
    batch = hm.Batch.of({"v": SERIES[name][0]})
    assert random_walks(batch) == {}  # its roles were not guessed
    batch.choices = ()
    assert random_walks(batch).get("v") == SERIES[name][1]


@pytest.mark.parametrize(
    "options", [{"columns": ["p"]}, {"topology": "left-right"}, {"transform": "none"}, {"labels": PRICES > 50}]
)
def test_levels_are_kept_where_the_caller_has_said_more(options):
    assert hm.fit({"p": PRICES}, 2, warn=False, **options).model.transform is None


def test_a_frame_a_file_and_a_folder_get_the_same_transform(tmp_path):
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=600), "p": PRICES})
    (tmp_path / "parts").mkdir()
    frame.to_csv(tmp_path / "all.csv", index=False)
    for part in range(6):
        frame[100 * part :][:100].to_csv(tmp_path / "parts" / f"{part}.csv", index=False)
    fits = [hm.fit(data, 2) for data in (frame, frame.set_index("date"), tmp_path / "all.csv", tmp_path / "parts")]
    assert all(fit.model.transform == {"p": "log-returns"} and fit.model.time == "date" for fit in fits)
    np.testing.assert_allclose([fit.log_likelihood for fit in fits], fits[0].log_likelihood, atol=1e-3)
    assert fits[0].choices == fits[2].choices
    held_out = hm.select(frame, [1, 2], criterion="held-out").best
    assert (held_out.n_states, held_out.model.transform) == (2, {"p": "log-returns"})


def test_steps_and_angles_on_a_plane():
    rows = hm.Batch.of({"x": [0, 3, 3, 3, 2, 2.0], "y": [0, 0, 4, 4, 4, 3.0]})
    steps, angles = hm.Track("x", "y").measured(rows).values()
    np.testing.assert_allclose(steps, [np.nan, 3, 4, 0, 1, 1])
    np.testing.assert_allclose(angles, [np.nan, np.nan, np.pi / 2, np.nan, np.nan, np.pi / 2])


def test_steps_and_angles_on_the_sphere():
    # Along the equator across the date line, and then north.
    rows = hm.Batch.of({"Latitude": [0, 0, 0, 2.0], "lng": [178.5, 179.5, -179.5, -179.5]})
    track = hm.Track.suiting(rows, "latitude", "lng")
    steps, angles = track.measured(rows).values()
    assert (track.x, track.on_sphere) == ("lng", True)
    np.testing.assert_allclose(steps[1:], np.radians([1, 1, 2]) * EARTH_RADIUS_KM)
    np.testing.assert_allclose(angles[2:], [0, np.pi / 2], atol=1e-12)
    with pytest.raises(hm.DataError, match="must be a latitude"):
        track.measured(hm.Batch.of({"Latitude": [0, 91], "lng": [0, 0]}))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.booleans(),
    st.floats(-80, 80),
    st.lists(st.tuples(st.floats(0.01, 500), st.floats(-3, 3)), min_size=1, max_size=5),
)
def test_following_steps_and_measuring_them_are_inverses(on_sphere, latitude, moves):
    track, past = hm.Track("x", "y", on_sphere), np.array([[10, latitude], [10.5, latitude + 0.2]])
    lengths, angles = np.array(moves).T
    points = np.vstack([past, track.followed(past, lengths[None], angles[None], np.random.default_rng(0))[0]])
    steps, turns = track.measured(hm.Batch.of(dict(zip("xy", points.T)))).values()
    np.testing.assert_allclose(steps[2:], lengths, rtol=1e-6)
    np.testing.assert_allclose(turns[2:], angles, atol=1e-6)


def test_uneven_fixes_give_speeds():
    times = np.datetime64("2024-01-01T00:00") + np.array([0, 30, 150, 165])
    rows = hm.Batch.from_frame({"t": times, "x": [0, 1, 5, 5.5], "y": np.zeros(4)}, time="t")
    track = hm.Track.suiting(rows, "x", "y")
    np.testing.assert_allclose(track.measured(rows)["speed"], [np.nan, 2, 2, 2])


def test_a_track_is_fitted_and_forecast_from_its_positions():
    drawn = WALKER.sample(800, seed=4).to_frame().assign(depth=NOISE[:800])
    model = hm.fit(drawn, 2, track=("x", "y")).model
    assert model.observed_columns == ("step", "angle")
    assert (model.viterbi(drawn).states == drawn.state).mean() > 0.93
    ahead, last = model.forecast(drawn, 2), drawn[["x", "y"]].to_numpy()[-1]
    assert ((ahead.lower[1] < last + 30) & (last - 30 < ahead.upper[1])).all()
    assert hm.fit(drawn, 2, track=("x", "y"), columns=["depth"]).model.observed_columns == ("step", "angle", "depth")


@pytest.mark.filterwarnings("ignore::hidmark.ReadWarning")
def test_published_prices_and_tracks(data):
    prices = data / "series/sp500_prices.csv.gz"
    fit = hm.fit(prices, 2, start="stationary")
    assert fit.log_likelihood == pytest.approx(16030.922, abs=2e-3)
    assert hm.fit(prices, 2, start="stationary", step="row").log_likelihood == pytest.approx(16031.3338, abs=2e-3)
    assert fit.model.forecast(prices).mean[0, 0] == pytest.approx(2506.85, rel=0.005)
    fishers = hm.fit(data / "series/fishers.csv.gz", 2, track=("location.long", "location.lat"))
    resting, travelling = fishers.model.emission.parts["speed"].base.means.ravel()
    assert (fishers.n_sequences, travelling > 10 * resting) == (2, True)
    for name in ("ambient_temperature", "machine_temperature", "nyc_taxi"):
        assert hm.fit(data / f"series/{name}.csv.gz", 1, warn=False).model.transform is None
