import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hidmark as hm

SPEEDS = hm.Categorical([[0.7, 0.25, 0.05], [0.1, 0.3, 0.6]], symbols=["slow", "medium", "fast"])
WALK = hm.HMM([0.8, 0.2], [[0.9, 0.1], [0.1, 0.9]], SPEEDS, states=["walk", "run"])
CODES = [0, 0, 2, 0, 0, 1, 2, 2, 1, 2]
WORDS = [SPEEDS.symbols[code] for code in CODES]
PLANE = hm.HMM([0.5, 0.5], WALK.transitions, hm.Gaussian([[0, 5], [3, 0]], np.ones((2, 2))), columns=["a", "b"])


@pytest.mark.parametrize(
    "x",
    [WORDS, CODES, np.array(WORDS), np.array(CODES, np.uint16)[:, None], pd.Series(WORDS, dtype="category"),
     pl.Series(WORDS), pd.DataFrame({"speed": WORDS}), [word.upper() for word in WORDS]],
)  # fmt: skip
def test_walk_and_run(x):
    path = WALK.viterbi(x)
    assert path.labels == ["walk"] * 5 + ["run"] * 5
    assert (WALK.log_likelihood(x), path.log_prob) == pytest.approx((-10.6696, -11.7315), abs=5e-5)
    assert [segment[:3] for segment in path.segments()] == [("walk", 0, 5), ("run", 5, 10)]


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_missing_symbol_is_summed_out(gap):
    total = sum(np.exp(WALK.log_likelihood(["slow", symbol, "fast"])) for symbol in SPEEDS.symbols)
    assert WALK.log_likelihood(["slow", gap, "fast"]) == pytest.approx(np.log(total))


def test_numeric_symbols_are_not_codes():
    dice = WALK.replace(emission=hm.Categorical(SPEEDS.probs, symbols=[1, 2, 3]))
    assert dice.log_likelihood(np.array(CODES) + 1) == WALK.log_likelihood(CODES)
    with pytest.raises(hm.DataError, match="Row 0 is 0, which is not one of"):
        dice.log_likelihood(CODES)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_frames_are_matched_by_name_and_results_return_in_frame_order(frame):
    columns = {
        "B": [0.0, 5, None, 4],
        "id": list("xyxy"),
        "t": [2, 1, 1, 2],
        "a": [3.0, 0, 0.2, 1],
        "note": list("pqrs"),
    }
    batch = hm.Batch.from_frame(frame(columns), by="id", time="t")
    expected = PLANE.smooth(hm.Batch([[[0.2, None], [3, 0]], [[0, 5], [1, 4]]]))
    posterior = PLANE.smooth(batch)
    assert np.array_equal(posterior.probs, expected.probs)
    assert posterior[1].log_likelihood == expected.log_likelihood[1]
    table = posterior.to_frame()
    assert list(table["id"]) == list("xyxy")
    assert list(table["p_1"]) == list(expected.probs[[1, 2, 0, 3], 1])


def test_frames_that_would_be_misread_are_refused():
    frame = pd.DataFrame({"id": list("xy"), "a": [0.0, 1], "b": [0.0, 1], "t": [1, 1]})
    assert PLANE.replace(by="id").log_likelihood(frame) == sum(map(PLANE.log_likelihood, (frame[:1], frame[1:])))
    with pytest.raises(hm.DataError, match="no column 'b'"):
        PLANE.viterbi(frame[["a", "t"]])
    with pytest.raises(hm.DataError, match="repeats the time 1"):
        hm.Batch.from_frame(frame, time="t")


def test_a_model_is_an_immutable_value():
    start = np.array([0.8, 0.2])
    model = WALK.replace(start=start)
    start[0] = 0
    assert model == WALK == pickle.loads(pickle.dumps(WALK)) != WALK.replace(start=[0.5, 0.5])
    assert hash(model) == hash(WALK)
    with pytest.raises(ValueError, match="read-only"):
        model.transitions[0, 0] = 1
    with pytest.raises(AttributeError):
        model.start = start


def test_samples_follow_the_model_and_the_seed():
    sample = WALK.sample(100_000, seed=0)
    assert np.array_equal(sample.observations, WALK.sample(100_000, seed=0).observations)
    counted = hm.fit(sample.observations, labels=sample.labels, init=WALK).model
    assert counted.transitions == pytest.approx(WALK.transitions, abs=0.005)
    assert counted.emission.probs == pytest.approx(SPEEDS.probs, abs=0.007)


def test_end_probabilities():
    model = hm.HMM([1, 0], [[0.5, 0.5], [0, 0.75]], SPEEDS, end=[0, 0.25])
    sample = model.sample(seed=0, sequences=3000)
    assert sample.batch.lengths.mean() == pytest.approx(2 + 4, rel=0.05)
    assert model.log_likelihood([0, 2]) == pytest.approx(np.log(0.7 * 0.5 * 0.6 * 0.25))
    assert model.filter([0]).probs.tolist() == [[1, 0]]
    with pytest.raises(hm.ImpossibleSequence, match="no path can end"):
        model.viterbi([0])


def test_supplied_log_densities():
    scores = SPEEDS.log_density(WORDS) + 7
    model = WALK.replace(emission=hm.LogDensity(2))
    assert model.log_likelihood(scores) == pytest.approx(WALK.log_likelihood(WORDS) + 70)
    with pytest.raises(hm.DataError, match="Row 0, column 1 is NaN"):
        model.viterbi([[0, np.nan]])


def score_a_long_sample(seed):
    return WALK.log_likelihood(np.random.default_rng(seed).integers(0, 3, 300_000))


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_threads_and_forked_workers():
    expected = [score_a_long_sample(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(score_a_long_sample, range(6))) == expected
    with multiprocessing.get_context("fork").Pool(2) as workers:
        assert workers.map_async(score_a_long_sample, range(6)).get(timeout=120) == expected
