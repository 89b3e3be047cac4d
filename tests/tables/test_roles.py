"""A frame and a file get the same roles, each with its reason."""

import numpy as np
import pandas as pd
import pytest

import hidmark as hm

pytestmark = pytest.mark.filterwarnings("ignore::hidmark.ReadWarning")
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 120)) + np.arange(120) // 3 % 2 * 4
RUNS, VISITS = np.repeat(RNG.permutation(900)[:20] + 100, 6), RNG.uniform(0.5, 2, (20, 6)).cumsum(axis=1).ravel()
WORDS = RNG.choice(["sun", "rain"], 120)
DAYS = pd.date_range("2024-01-01", periods=120)
ROWS, CODES = np.arange(120), np.random.default_rng(1).integers(10**6, size=20)
CASES = {
    "runs within which a time rises": ({"PT": RUNS, "years": VISITS, "x": X}, "PT", "years", ["x"]),
    "runs within which an unnamed time rises": ({"PT": RUNS, "km": VISITS, "x": X}, "PT", None, ["x"]),
    "an age, for want of another time": ({"PT": RUNS, "age": VISITS, "x": X}, "PT", "age", ["x"]),
    "short runs of a time with fractions": ({"id": RUNS, "time": VISITS, "x": X}, "id", "time", ["x"]),
    "a survey, wave by wave": ({"who": np.tile(RUNS[::6], 6), "wave": ROWS // 20, "x": X}, "who", "wave", ["x"]),
    "record numbers, by date": ({"RecNo": RNG.choice(CODES, 120), "on": DAYS, "x": X}, "RecNo", "on", ["x"]),
    "prices recur too": ({"cents": RNG.choice(CODES, 120), "on": DAYS}, None, "on", ["cents"]),
    "and so do counts": ({"order_number": RNG.poisson(20, 120), "on": DAYS}, None, "on", ["order_number"]),
    "an id in two columns": ({"on": DAYS[ROWS // 6], "a": ROWS % 2, "b": ROWS % 3, "x": X}, "a+b", "on", ["x"]),
    "two named ids": ({"on": DAYS[ROWS // 6], "a_id": ROWS % 2, "b_id": ROWS % 3, "x": X}, "a_id+b_id", "on", ["x"]),
    "an id, and its group's": ({"on": DAYS[ROWS // 6], "a_id": ROWS % 2, "id": ROWS % 6, "x": X}, "id", "on", ["x"]),
    "seconds since 1970": ({"ts": 1.7e9 + 60 * ROWS + ROWS % 3, "x": X}, None, "ts", ["x"]),
    "long lengths of time": ({"run_time": 1e8 + 1e8 * np.abs(X), "y": Y}, None, None, ["run_time", "y"]),
    "a date's weekday": ({"on": DAYS, "Weekday": DAYS.day_name(), "x": X}, None, "on", ["x"]),
    "a change from the first visit": ({"id": RUNS, "change": X * (ROWS % 6 > 0)}, "id", None, ["change"]),
    "a price beside its range": ({"Price": X, "High": Y, "Low": X * Y, "Change %": X + Y}, None, None, ["Price"]),
    "runs with dates that start again": (
        {"who": RUNS, "on": DAYS[np.arange(120) % 6 + RUNS % 97], "x": X},
        "who",
        "on",
        ["x"],
    ),
    "phases are no ids": ({"on": DAYS, "phase": np.repeat(["a", "b", "c"], 40), "x": X}, None, "on", ["phase", "x"]),
    "a staircase is no id": ({"level": RUNS, "x": X}, None, None, ["level", "x"]),
    "many runs of words": ({"station": [f"s{run}" for run in RUNS], "x": X}, "station", None, ["x"]),
    "series": ({"series": np.arange(120) // 40, "x": X}, "series", None, ["x"]),
    "a constant id beside a real one": ({"type_id": 7, "trackId": RUNS, "x": X}, "trackId", None, ["x"]),
    "a measured length of time": ({"days": np.abs(X), "y": Y}, None, None, ["days", "y"]),
    "copies": ({"c": X, "y": Y, "f": (1.8 * X + 32).round(6), "minus": -Y}, None, None, ["c", "y"]),
    "a code and its name": ({"sky": WORDS, "wet": (WORDS == "rain") * 1, "x": X}, None, None, ["sky", "x"]),
    "sensors that nearly agree": ({"a": 1000 * (X > 2) + X, "b": 1000 * (X > 2) + Y}, None, None, ["a", "b"]),
    "bookkeeping": ({"id": RUNS, "new": np.arange(120) % 6 == 0, "crc": (1e6 * Y).round(), "x": X}, "id", None, ["x"]),
    "prices": (dict(zip(["Open", "High", "Low", "Close", "Volume"], RNG.normal(size=(5, 120)))), None, None, ["Close"]),
}


@pytest.mark.parametrize("name", CASES)
def test_roles(name, tmp_path):
    columns, by, time, observed = CASES[name]
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "table.csv", index=False)
    fits = [hm.fit(data, 1, warn=False) for data in (frame, tmp_path / "table.csv")]
    for fit in fits:
        assert (fit.model.by, fit.model.time, list(fit.model.observed_columns)) == (by, time, observed)
        assert all(column in str(fit) for column in frame if column not in observed)
        assert fit.model.log_likelihood(frame) == pytest.approx(fits[1].log_likelihood)


def test_a_comparison_and_a_frame_of_text_get_the_same_model():
    walk = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 400).cumsum())
    frame = pd.DataFrame({"id": np.arange(400) // 200, "price": walk})
    for model in (hm.select(frame, [1], warn=False).best.model, hm.fit(frame.astype(str), 1).model):
        assert (model.by, model.transform) == ("id", {"price": "log-returns"})


def test_nothing_is_guessed_for_a_caller_who_has_said_what_to_model():
    frame = pd.DataFrame({"id": RUNS, "x": X})
    for data, options in ((frame, {"emission": "gaussian"}), (frame.to_numpy(), {}), (hm.Batch.of(frame), {})):
        model = hm.fit(data, 1, warn=False, **options).model
        assert (model.by, model.emission.n_columns) == (None, 2)


def test_the_levels_of_an_index_are_an_id_and_a_time():
    flat = pd.DataFrame({"shop": np.tile(["a", "b"], 60), "day": DAYS[:60].repeat(2), "x": X})[::-1]
    frame, fit = flat.set_index(["shop", "day"]), hm.fit(flat, 2)
    assert hm.fit(frame, 2).model == fit.model
    assert fit.model.log_likelihood(frame) == pytest.approx(fit.log_likelihood)
    assert fit.model.smooth(frame).to_frame().index.equals(frame.index)


def test_a_count_of_days_can_be_named_as_the_time(tmp_path):
    frame = pd.DataFrame({"since": pd.to_timedelta(np.delete(np.arange(121), 50) * 14, "D"), "x": X})
    frame.to_csv(tmp_path / "table.csv", index=False)
    fits = [hm.fit(data, 2, time="since") for data in (frame, tmp_path / "table.csv")]
    assert [fit.model.step for fit in fits] == ["2w", "2w"]
    assert fits[0].log_likelihood == pytest.approx(fits[1].log_likelihood)


LIVES = pd.DataFrame(np.where(np.arange(6) < RNG.integers(1, 6, (40, 1)), "home", "away"), columns=list("abcdef"))
LIVES.iloc[0, 4:], LIVES.iloc[1, 2] = None, None
LIVES.insert(0, "sex", RNG.integers(0, 2, 40))


def test_a_wide_table_is_its_rows_as_sequences(tmp_path):
    rows = [list(row[1:]) for row in LIVES.replace({np.nan: None}).to_numpy()]
    rows[0] = rows[0][:4]
    LIVES.assign(f=LIVES.f.str.upper()).to_csv(tmp_path / "wide.csv", index=False)
    expected = hm.fit(hm.Batch(rows), 2).log_likelihood
    for data in (hm.Batch.from_wide(LIVES, first="a", last="f"), hm.Files(tmp_path / "wide.csv", wide="a:f")):
        fit = hm.fit(data, 2)
        assert fit.log_likelihood == pytest.approx(expected)
    assert fit.model.log_likelihood(LIVES) == pytest.approx(expected)
    hm.decode(fit.model, tmp_path / "wide.csv", tmp_path / "states.csv")
    states = pd.read_csv(tmp_path / "states.csv").filter(like="state_")
    assert states.to_numpy()[states.notna()].tolist() == fit.model.viterbi(LIVES).states.tolist()


def test_a_column_for_each_year_makes_a_table_wide(tmp_path):
    frame = pd.DataFrame(X.reshape(20, 6), columns=range(2015, 2021), index=[f"land {k}" for k in range(20)])
    frame.to_csv(tmp_path / "wide.csv", index_label="country")
    expected = hm.fit(hm.Batch(X.reshape(20, 6)), 2).log_likelihood
    for data in (frame, tmp_path / "wide.csv"):
        fit = hm.fit(data, 2)
        assert [fit.log_likelihood, np.sum(fit.model.log_likelihood(data))] == pytest.approx([expected] * 2)


def test_wide_files_take_covariates_and_name_a_bad_cell(tmp_path):
    for name, part in (("one", LIVES[:25]), ("two", LIVES[25:])):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    fit = hm.fit(hm.Files(tmp_path, wide="a:f"), 2, covariates=["sex"], warn=False)
    assert fit.model.log_likelihood(LIVES) == pytest.approx(fit.log_likelihood)
    with pytest.raises(hm.DataError, match="Row 3, column 'c'"):
        fit.model.log_likelihood(LIVES.assign(c=np.where(np.arange(40) == 3, "moon", "home")))
    with pytest.raises(hm.DataError, match="must name a first and a last column"):
        hm.fit(hm.Files(tmp_path, wide="a:z"), 2)


def test_published_tables(data):
    cav = hm.fit(data / "series/cav.csv", 2, warn=False)
    assert (cav.model.by, cav.model.time, cav.n_sequences) == ("PTNUM", "years", 622)
    lives = hm.fit(hm.Files(data / "series/biofam.csv.gz", wide="a15:a30"), 2, warn=False)
    assert (lives.n_sequences, lives.model.column_families) == (2000, {"a15:a30": "categorical"})
