"""Factors and cycles, in regressions, transitions and rates, against columns made by hand."""

import numpy as np
import pandas as pd
import pytest

import hidmark as hm
from hidmark.io.tables.models import covariates_for_model

LANDS = np.array(["field", "scrub", "wood"])
ROWS = 1200
RULE = hm.CovariateTransitions(
    [[[0] * 5, [-2, 1, -1, 1.5, 0]], [[-2, -1, 1, 0, -1.5], [0] * 5]],
    design=hm.Design(["land"], {"land": LANDS}, ["day"]),
)
EMISSION = hm.Regression(
    [0, 6], [[1, -1, 2, 0], [0, 1, 0, 2]], 0.5, response="y", design=hm.Design(["land"], {"land": LANDS}, ["day"])
)
MODEL = hm.HMM([0.5, 0.5], RULE, EMISSION, time="stamp", step="1h")
TERMS = ["land=scrub", "land=wood", "day sin 1", "day cos 1"]
BY_HAND = hm.HMM(
    MODEL.start,
    hm.CovariateTransitions(RULE.coefficients, TERMS),
    hm.Regression(EMISSION.intercepts, EMISSION.coefficients, 0.5, response="y", covariates=TERMS),
)


def table(model=MODEL, rows=ROWS):
    stamps = pd.date_range("2024-01-01", periods=rows, freq="h")
    frame = pd.DataFrame({"stamp": stamps, "land": np.random.default_rng(0).choice(LANDS, rows)})
    return frame.assign(y=model.sample(given=frame, seed=1).observations)


def by_hand(frame):
    angles = 2 * np.pi * frame["stamp"].dt.hour / 24
    values = [frame["land"] == "scrub", frame["land"] == "wood", np.sin(angles), np.cos(angles)]
    return frame.drop(columns="land").assign(**{name: 1.0 * own for name, own in zip(TERMS, values)})


def test_every_verb_equals_that_of_terms_made_by_hand(tmp_path):
    frame = table(rows=60)
    past, future = frame[:50], frame[50:].drop(columns="y")
    assert MODEL.log_likelihood(frame) == pytest.approx(BY_HAND.log_likelihood(by_hand(frame)))
    assert (MODEL.viterbi(frame).states == BY_HAND.viterbi(by_hand(frame)).states).all()
    ours = MODEL.forecast(past, given=future[["land"]])
    theirs = BY_HAND.forecast(by_hand(past), given=by_hand(future))
    for part in ("probs", "mean", "upper"):
        np.testing.assert_allclose(getattr(ours, part), getattr(theirs, part), atol=1e-9)
    stream = MODEL.stream()
    live = [stream.push(row) for row in frame.to_dict("records")]
    np.testing.assert_allclose(live, BY_HAND.filter(by_hand(frame)).probs, atol=1e-9)
    MODEL.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json") == MODEL


@pytest.mark.parametrize("step", ["row", "continuous"])
def test_a_fit_with_factors_equals_one_with_indicators(step):
    frame, options = table(rows=400), {"columns": ["y"], "time": "stamp", "step": step, "warn": False}
    expected = hm.fit(by_hand(frame), 2, covariates=TERMS[:2], **options)
    codes = frame.assign(land=pd.Categorical(frame["land"].map({"field": 10, "scrub": 20, "wood": 5e3})))
    for data in (codes, frame):
        fit = hm.fit(data, 2, covariates=["land"], **options)
        assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)
        assert fit.n_parameters == expected.n_parameters
    assert fit.model.transitions.covariates == tuple(TERMS[:2]) and fit.model.covariates == ("land",)
    ahead = fit.model.forecast(frame, given={"land": ["Wood", "field"]})
    theirs = expected.model.forecast(by_hand(frame), given={TERMS[0]: [0, 0], TERMS[1]: [1, 0]})
    np.testing.assert_allclose(ahead.probs, theirs.probs, atol=1e-3)


@pytest.mark.parametrize("model", [MODEL.replace(transitions=np.ones((2, 2)) / 2), MODEL])
def test_an_unseen_level_names_its_cell(model):
    frame = table(rows=9)
    frame.loc[4, "land"] = "marsh"
    with pytest.raises(hm.DataError, match=r"Row 4, column 'land' is 'marsh'.*'field', 'scrub', 'wood'"):
        model.log_likelihood(frame)


def test_a_missing_level_leaves_a_row_unscored_but_stops_a_transition():
    frame, plain = table(rows=9), MODEL.replace(transitions=np.ones((2, 2)) / 2)
    frame.loc[4, "land"] = None
    assert plain.log_likelihood(frame) == pytest.approx(plain.log_likelihood(frame.drop(4)))
    with pytest.raises(hm.DataError, match=r"Row 4, column 'land' .* needs a value"):
        MODEL.log_likelihood(frame)


WAVES = hm.Design(cycles={"day": 2})
SEASONAL = {
    "the emission": hm.HMM(
        [0.5, 0.5],
        [[0.95, 0.05], [0.05, 0.95]],
        hm.GLM([1.5, 3], [[0.5, 0, 0, 0.4]] * 2, "poisson", response="y", design=WAVES),
        time="stamp",
    ),
    "the transitions": hm.HMM(
        [0.5, 0.5],
        hm.CovariateTransitions([[[0] * 5, [-2, 2, 0, 0, 0]], [[-2, -2, 0, 0, 0], [0] * 5]], design=WAVES),
        hm.Poisson([4, 20]),
        time="stamp",
    ),
}


@pytest.mark.parametrize("place", SEASONAL)
def test_cycles_go_where_they_belong_and_forecast_with_no_future_table(place):
    frame = table(SEASONAL[place]).drop(columns="land")
    fit = hm.fit(frame, 2, "poisson", time="stamp", cycles=["day"])
    assert f"The cycles (day) are in {place}, which BIC chose." in fit.choices
    assert fit.log_likelihood > SEASONAL[place].log_likelihood(frame) - 1
    ahead, expected = (model.forecast(frame, 30) for model in (fit.model, SEASONAL[place]))
    assert ahead.times[-1] == expected.times[-1] == frame["stamp"].iloc[-1] + pd.Timedelta(hours=30)
    np.testing.assert_allclose(ahead.mean, expected.mean, rtol=0.2)


@pytest.mark.parametrize("place", SEASONAL)
def test_a_refit_keeps_its_cycles_where_they_are(place):
    model = SEASONAL[place]
    frame = table(model, 300).drop(columns="land")
    assert hm.fit(frame, init=model, cycles=["day"], warn=False).model.designs == model.designs
    with pytest.raises(hm.ModelError, match="init has the cycles"):
        hm.fit(frame, init=model, cycles=["week"])


def test_cycles_keep_to_the_wall_clock_when_it_is_changed(tmp_path):
    stamps = pd.date_range("2024-02-20", "2024-04-10", freq="h", tz="America/Denver")
    wave = np.sin(2 * np.pi * stamps.hour.to_numpy() / 24)
    frame = pd.DataFrame({"stamp": stamps, "y": wave + np.random.default_rng(0).normal(0, 0.01, len(stamps))})
    first = hm.fit(frame[:400], 1, "gaussian", time="stamp", cycles="day").model
    np.testing.assert_allclose(first.forecast(frame[:400], 200).mean[:, 0], wave[400:600], atol=0.01)
    frame.to_csv(path := tmp_path / "offsets.csv", index=False)
    for data in (frame, frame.astype({"stamp": str}), path):
        emission = hm.fit(data, 1, "gaussian", time="stamp", cycles="day").model.emission
        assert emission.variances < 2e-4 and emission.design.zone == "America/Denver"


def test_harmonics_follow_the_data_and_not_its_regimes():
    rng, hours = np.random.default_rng(0), np.arange(24 * 7 * 12)
    shape = np.sin(2 * np.pi * 5 * hours / 24) + np.cos(2 * np.pi * 3 * hours / 168)
    slow = np.repeat(rng.normal(0, 3, 21), 96)
    frame = {"stamp": np.datetime64("2024-01-01T00") + hours, "y": shape + slow + rng.normal(0, 0.2, len(hours))}
    fit = hm.fit(frame, 1, "gaussian", time="stamp", cycles=["week", "day"])
    assert fit.model.emission.cycles == {"day": 5, "week": 3}
    numbered = hm.fit(frame | {"stamp": hours}, 1, "gaussian", time="stamp", cycles=[24, 168])
    assert numbered.log_likelihood == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize(
    ("times", "cycle", "message"),
    [
        (np.datetime64("2024-01-01") + np.arange(90), "day", "1 point of the cycle 'day'"),
        (np.datetime64("2024-01-01") + np.arange(90), "year", "24% of the cycle 'year'"),
        (np.arange(90), "week", "length of a week is not known"),
        (np.arange(90), "month", "takes day, week, year"),
        (None, "day", "need each row's time"),
    ],
)
def test_cycles_that_cannot_be_learned_are_refused(times, cycle, message):
    frame = {"y": np.random.default_rng(0).normal(size=90)} | ({} if times is None else {"t": times})
    with pytest.raises(hm.HMMError, match=message):
        hm.fit(frame, 2, "gaussian", time=None if times is None else "t", cycles=[cycle])


def test_one_state_has_no_moves_for_covariates_to_drive():
    frame = table(rows=50)[["land", "y"]]
    driven, plain = hm.fit(frame, 1, covariates=["land"], warn=False), hm.fit(frame[["y"]], 1)
    assert driven.bic == pytest.approx(plain.bic)


def test_a_move_whose_probability_underflows_is_still_scored():
    rule = hm.CovariateTransitions([[[0, 0], [0, -900]], [[0, 0], [0, 0]]], ["c"])
    model = hm.HMM([1, 0], rule, hm.Categorical(np.eye(2)))
    assert model.log_likelihood({"c": [0, 1], "x": [0, 1]}) == pytest.approx(-900)


def test_the_commands_read_words_and_name_the_terms(run, tmp_path):
    frame, path, saved = table(rows=500), tmp_path / "table.csv", tmp_path / "model.json"
    frame.to_csv(path, index=False)
    flags = ["--response", "y", "--regressors", "land", "--covariates", "land", "--cycles", "day=1"]
    fitted = run("fit", path, "--states", "2", *flags, "-o", saved)
    assert fitted.status == 0 and all(fitted.out.count(term) == 2 for term in TERMS), fitted
    model = hm.load(saved)
    assert model.log_likelihood(path)[0] == pytest.approx(model.log_likelihood(frame))
    assert model.log_likelihood(frame) > MODEL.log_likelihood(frame)
    frame[["land"]][:3].to_csv(tmp_path / "future.csv", index=False)
    assert len(run("forecast", saved, path, "--given", tmp_path / "future.csv").out.splitlines()) == 4
    live, whole = (run("decode", saved, path, *how) for how in (["--lag", "0"], ["--method", "filter"]))
    assert run("decode", saved, path, "--method", "walk-forward", "--initial", 400, "--every", 50).status == 0
    assert live.status == 0 and [row.split(",")[3] for row in live.out.splitlines()] == [
        row.split(",")[3] for row in whole.out.splitlines()
    ]


def test_cycles_refuse_to_compare_bare_times_with_zoned_ones(tmp_path):
    stamps = pd.date_range("2024-03-01", periods=400, freq="h", tz="America/New_York")
    zoned = pd.DataFrame({"t": stamps, "y": np.sin(stamps.hour * np.pi / 12) + np.arange(400) % 7 / 10})
    bare = zoned.assign(t=stamps.tz_localize(None))
    for own, other in ((zoned, bare), (bare, zoned)):
        model = hm.fit(own, 1, hm.Regression.family(covariates=[], cycles={"day": 1}), time="t", warn=False).model
        other.to_csv(tmp_path / "t.csv", index=False)
        for verb, data in ((model.filter, other), (model.filter, tmp_path / "t.csv"), (model.stream().extend, other)):
            with pytest.raises(hm.DataError, match="zone"):
                verb(data)
        own.to_csv(tmp_path / "t.csv", index=False)
        own[-3:][["t"]].assign(t=own.t[-3:] + pd.Timedelta(3, "h")).to_csv(tmp_path / "ahead.csv", index=False)
        given = covariates_for_model(tmp_path / "ahead.csv", model, None)
        assert model.forecast(tmp_path / "t.csv", given=given).mean == pytest.approx(model.forecast(own, 3).mean)
