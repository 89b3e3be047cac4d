"""Continuous time, against SciPy's matrix exponential and the fits published for msm."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm
from scipy.stats import kstest

import hidmark as hm
from hidmark.learning.checkpoint import Checkpoint

GENERATORS = {
    "plain": [[0, 0.4, 0.1], [0.3, 0, 0.2], [0.05, 0.6, 0]],
    "defective": [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
    "stiff": [[0, 1e5, 0], [2e5, 0, 1e-3], [1e-2, 0, 0]],
}
EMISSION = hm.Gaussian([0.0, 3.0, 6.0], [1.0, 1.0, 1.0])
TABLE = pd.DataFrame({"t": [0, 0.3, 0.3 + 1e-9, 1.7, 140.0], "x": [0.1, 2.0, np.nan, 3.1, 5.5]})
CAV = {"by": "PTNUM", "time": "years", "exact": [4], "start": "free"}


def model_of(name, **fields):
    return hm.HMM([0.5, 0.3, 0.2], hm.Rates(GENERATORS[name]), EMISSION, columns=["x"], time="t", **fields)


def joint(model, table):
    """The probability of each path and the observations, with an axis for each row."""
    density, total = np.exp(model.emission.log_density(table.x.to_numpy())), None
    moves = [expm(model.transitions.rates * gap) for gap in np.diff(table.t)]
    total = model.start * density[0]
    for move, own in zip(moves, density[1:]):
        total = total[..., None] * move * own
    return total


def visits(model, count, length, seed=0):
    rng = np.random.default_rng(seed)
    when = pd.DataFrame({"id": np.arange(count).repeat(length), "t": rng.exponential(1.0, count * length).cumsum()})
    when["dose"] = rng.normal(size=len(when))
    sample = model.replace(by="id").sample(given=when, seed=seed)
    return when.assign(x=np.ravel(sample.observations), truth=sample.states)


@pytest.mark.parametrize("name", GENERATORS)
def test_every_verb_against_enumeration(name):
    model = model_of(name)
    paths = joint(model, TABLE)
    smoothed = np.array([np.moveaxis(paths, t, 0).reshape(3, -1).sum(axis=1) for t in range(5)]) / paths.sum()
    assert model.log_likelihood(TABLE) == pytest.approx(np.log(paths.sum()), abs=1e-7)
    assert_allclose(model.smooth(TABLE).probs, smoothed, atol=1e-7)
    assert_array_equal(model.viterbi(TABLE).states, np.unravel_index(paths.argmax(), paths.shape))
    ranked = [path.log_prob for path in model.best_paths(TABLE, 3)]
    assert_allclose(ranked, np.log(np.sort(paths, None)[:-4:-1]), atol=1e-7)
    assert_allclose((model.sample_paths(TABLE, 4000, seed=0) == 1).mean(axis=0), smoothed[:, 1], atol=0.03)
    stream = model.stream(lag=4)
    assert [stream.push(row) is None for row in TABLE.to_dict("records")] == [True] * 4 + [False]
    assert_allclose(stream.flush(), smoothed[1:], atol=1e-7)
    ahead = model.forecast(TABLE, times=[140.5, 143.0])
    assert_allclose(ahead.probs, [smoothed[-1] @ expm(model.transitions.rates * t) for t in (0.5, 3)], atol=1e-7)
    assert_array_equal(ahead.times, [140.5, 143.0])


def test_probabilities_keep_their_digits_from_no_time_to_very_long():
    chain = hm.Rates(GENERATORS["defective"])
    assert_array_equal(chain.at(0.0), np.eye(3))
    for t in (1e-12, 1.0, 300.0):
        assert_allclose(chain.at(t)[0, :2], [np.exp(-t), t * np.exp(-t)], rtol=1e-11)
    assert chain.at(1e-12)[0, 2] == pytest.approx(0.5e-24, rel=1e-9, abs=0)
    assert_allclose(hm.Rates([[0, 1e8], [3e8, 0]]).at(1e12), [[0.75, 0.25]] * 2, rtol=1e-12)


@pytest.mark.parametrize("scale", [1, 300])  # uniformisation, and squaring
def test_fits_reach_the_maximum_with_its_curvature(scale):
    rates = [[0, 0.4, 0], [0.3, 0, 0.2], [0.1, 0, 0]]
    truth = model_of("plain", by="id").replace(transitions=hm.Rates(rates))
    table = visits(truth, 20, 40)
    table.loc[39::40, "t"] += scale
    fit = hm.fit(table, init=truth, frozen=["start", "emission"], tol=1e-9)
    free, best = np.array(rates) > 0, np.log(fit.model.transitions.rates[np.array(rates) > 0])

    def score(logs):
        moved = np.zeros((3, 3))
        moved[free] = np.exp(logs)
        return truth.replace(transitions=hm.Rates(moved)).log_likelihood(table)

    steps = 1e-3 * np.eye(4)
    assert_allclose([(score(best + a) - score(best - a)) / 2e-3 for a in steps], 0, atol=2e-3)
    signs = list(itertools.product((1, -1), repeat=2))
    curvature = [[sum(i * j * score(best + i * a + j * b) for i, j in signs) / -4e-6 for a in steps] for b in steps]
    expected = np.exp(best) * np.sqrt(np.linalg.inv(curvature).diagonal())
    assert_allclose(hm.standard_errors(fit).errors["transitions"][free], expected, rtol=0.01)


def test_random_times_are_continuous_unasked(run):
    truth = model_of("plain")
    visits(truth, 1, 8000)[["t", "x"]].to_csv("data.csv", index=False)
    outcome = run("fit", "data.csv", "--states", 3, "--time", "t", "-o", "model.json")
    assert "Time is continuous" in outcome.out
    assert_allclose(hm.load("model.json").transitions.rates, truth.transitions.rates, atol=0.07)
    decoded = pd.read_csv(io.StringIO(run("decode", "model.json", "data.csv", "--method", "filter", "--lag", 0).out))
    assert_allclose(decoded.p_1, hm.load("model.json").filter("data.csv").probs[:, 1], atol=1e-9)
    assert run("report", "model.json", "data.csv", "-o", "page.html").status == 0
    assert len(run("sample", "model.json", "--length", 5).out.splitlines()) == 6


def test_rows_stay_steps_where_the_times_do_not_matter():
    steps = hm.HMM([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], hm.Gaussian([0.0, 3.0], [1.0, 1.0]))
    times = np.random.default_rng(0).exponential(size=1500).cumsum()
    fit = hm.fit({"t": times, "x": np.ravel(steps.sample(1500, seed=0).observations)}, 2, time="t")
    assert fit.model.step == "row" and "Rows are steps" in str(fit)


def test_covariates_of_rates_are_those_of_the_earlier_visit():
    rates = hm.Rates([[0, 0.4], [0.3, 0]], [[[0], [0.8]], [[-0.5], [0]]], ["dose"])
    truth = hm.HMM([0.5, 0.5], rates, hm.Gaussian([0.0, 4.0], [1.0, 1.0]), columns=["x"], by="id", time="t")
    table = visits(truth, 100, 40)
    density = np.exp(truth.emission.log_density(table.x[:2].to_numpy()))
    move = expm(rates.generator(table.dose[0]) * (table.t[1] - table.t[0]))
    assert truth.log_likelihood(table[:2]) == pytest.approx(np.log(truth.start * density[0] @ move @ density[1]))
    fit = hm.fit(table, 2, columns=["x"], by="id", time="t", step="continuous", covariates=["dose"])
    errors = hm.standard_errors(fit).errors["rate_coefficients"]
    assert (np.abs(fit.model.transitions.coefficients - rates.coefficients) <= 3 * errors).all() and errors.max() < 0.1
    future = pd.DataFrame({"t": [table.t[39] + 1, table.t[39] + 3], "dose": [2.0, 9.0]})
    first = truth.filter(table[:40]).probs[-1] @ rates.at(1.0, table.dose[39])
    assert_allclose(truth.forecast(table[:40], given=future).probs, [first, first @ rates.at(2.0, 2.0)])


def test_an_exact_state_is_entered_at_its_time():
    rates = hm.Rates([[0, 0.4, 0.1], [0.3, 0, 0.2], [0, 0, 0]])
    model = hm.HMM([1, 0, 0], rates, None, states=["well", "ill", "dead"], time="t", labels="state", exact=["dead"])
    table = {"t": [0, 1.0, 1.5, 3.5], "state": ["well", None, "ill", "dead"]}
    alive = rates.at(1.0)[0, :2] @ rates.at(0.5)[:2, 1]
    assert model.log_likelihood(table) == pytest.approx(np.log(alive * rates.at(2.0)[1, :2] @ [0.1, 0.2]))
    assert model.viterbi(table).labels[2:] == ["ill", "dead"]


def test_a_model_with_rates_needs_times_and_is_stored(tmp_path):
    model = model_of("plain")
    model.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json") == model
    with pytest.raises(hm.DataError, match="time"):
        model.log_likelihood([0.1, 0.2])


def test_cav_as_in_the_manual_of_msm(data, run):
    moves, path = "1>2,1>4,2>1,2>3,2>4,3>2,3>4", data / "series/cav.csv"
    fit = hm.fit(pd.read_csv(path), labels="state", columns=[], step="continuous", topology=moves, **CAV)
    rates, found = fit.model.transitions.rates, hm.standard_errors(fit)
    assert -2 * fit.log_likelihood == pytest.approx(3968.798, abs=1e-3)
    # From msm with reltol=1e-16. Its manual's figures come from a run that stops up to 6e-5 short of these.
    assert_allclose(rates[rates > 0], [0.127874, 0.042485, 0.225102, 0.342596, 0.040266, 0.130624, 0.30646], atol=1e-4)
    assert_allclose([found.lower["transitions"][0, 1], found.upper["transitions"][0, 1]], [0.11135, 0.14684], atol=5e-5)
    assert_allclose(fit.model.dwell_times()[:3], [5.870, 1.645, 2.288], atol=1e-3)
    flags = ["--labels", "state", "--columns", "", "--by", "PTNUM", "--time", "years", "--topology", moves]
    flags += ["--step", "continuous", "--start", "free", "--json"]
    assert -2 * run("fit", path, *flags, "--exact", 4).json["log_likelihood"] == pytest.approx(3968.798, abs=1e-3)
    assert -2 * run("fit", path, *flags).json["log_likelihood"] == pytest.approx(3986.087, abs=1e-3)


def test_cav_with_misread_grades(data):
    cav = pd.read_csv(data / "series/cav.csv")
    is_known = (cav.firstobs == 1) | (cav.state == 4)
    cav = cav.assign(known=cav.state.where(is_known), grade=cav.state.mask(is_known))
    misread = hm.Categorical([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9], [0, 0, 1]], symbols=[1, 2, 3])
    rates = hm.Rates([[0, 0.15, 0, 0.02], [0, 0, 0.2, 0.08], [0, 0, 0, 0.13], [0, 0, 0, 0]])
    names = {"states": [1, 2, 3, 4], "columns": ["grade"], "by": "PTNUM", "time": "years"}
    init = hm.HMM([1, 0, 0, 0], rates, misread, labels="known", exact=[4], **names)
    assert -2 * hm.fit(cav, init=init).log_likelihood == pytest.approx(3933.738, abs=1e-3)


def test_lung_function_until_death(data):
    fev = pd.read_csv(data / "series/fev.csv")
    fev = fev.assign(known=np.where(fev.fev == 999, 3, np.nan), fev=fev.fev.mask(fev.fev == 999))
    roles = {"columns": ["fev"], "by": "ptnum", "time": "days", "labels": "known", "exact": [3]}
    rates = hm.Rates([[0, 1e-3, 1e-4], [0, 0, 1e-3], [0, 0, 0]])
    init = hm.HMM([1, 0, 0], rates, hm.Gaussian([100.0, 54, 0], [256.0, 324, 1]), states=[1, 2, 3], **roles)
    fit = hm.fit(fev, init=init, frozen=["start"])
    assert -2 * fit.log_likelihood == pytest.approx(51815.813, abs=1e-3)
    assert_allclose(fit.model.emission.means[:2], [97.357, 49.423], atol=5e-3)
    free = hm.fit(fev, 3, topology="1>2,1>3,2>3", start="free", **roles)
    assert -2 * free.log_likelihood == pytest.approx(51735.243, abs=1e-3)


def test_samples_at_given_times_keep_the_frames_order():
    model = model_of("defective", by="id").replace(start=[1, 0, 0])
    when = pd.DataFrame({"id": [1, 2, 2, 1], "t": [99.0, 5.0, 80.0, 0.0]})
    sample = model.sample(given=when, seed=0)
    assert sample.states.tolist() == [2, 0, 2, 0] and sample.to_frame().t.tolist() == when.t.tolist()
    assert model.log_likelihood(sample.data).sum() == model.log_likelihood(when.assign(x=sample.observations))


def test_with_no_topology_an_exact_state_that_no_row_follows_is_never_left():
    deaths = np.random.default_rng(0).exponential(2, 50)
    times = np.column_stack([0 * deaths, deaths]).ravel()
    table = {"id": np.arange(50).repeat(2), "t": times, "state": ["alive", "dead"] * 50}
    fit = hm.fit(table, labels="state", columns=[], by="id", time="t", exact="dead")
    assert_allclose(fit.model.dwell_times(), [deaths.mean(), np.inf], rtol=1e-3)


def test_bare_times_are_refused_where_rates_have_covariates():
    rates = hm.Rates(GENERATORS["plain"], coefficients=np.zeros((3, 3, 1)), covariates=["age"])
    with pytest.raises(hm.ModelError, match="the times go in given="):
        model_of("plain").replace(transitions=rates).forecast(TABLE.assign(age=1.0), times=[200])


@pytest.mark.parametrize("stop", [1, 3, 6])
def test_a_fit_resumes_to_the_steps_of_an_unbroken_one(tmp_path, monkeypatch, stop):
    truth = hm.HMM(
        [0.5, 0.5], hm.Rates([[0, 0.4], [0.9, 0]]), hm.Gaussian([0.0, 2.0], [1.0, 1.0]), columns=["x"], time="t"
    )
    table = truth.sample(times=np.random.default_rng(0).exponential(size=800).cumsum(), seed=0).to_frame()
    init, record = truth.replace(transitions=hm.Rates([[0, 0.1], [0.1, 0]])), Checkpoint.record

    def interrupted(self, run):
        record(self, run)
        if len(run.history) > stop:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Checkpoint, "record", interrupted)
        init.fit(table, checkpoint=tmp_path / "saved.json")
    assert (tmp_path / "saved.json").exists()
    assert init.fit(table, checkpoint=tmp_path / "saved.json").history == init.fit(table).history


@pytest.mark.parametrize("unit", [1.0, np.timedelta64(24, "h")])
def test_a_sample_enters_an_exact_state_between_visits(unit):
    rates = hm.Rates([[0, 0.1], [0, 0]], np.full((2, 2, 1), np.log(3)), ["smokes"])
    model = hm.HMM([1, 0], rates, states=["alive", "dead"], by="id", time="t", labels="state", exact=["dead"])
    origin, ids = (0.0 if unit == 1.0 else np.datetime64("2024-01-01")), np.arange(2000).repeat(3)
    visits = {"id": ids, "t": origin + np.tile([0, 5, 200], 2000) * unit, "smokes": ids % 2}
    sample = model.sample(given=visits, seed=0)
    assert sample.states.sum() == 2000
    lifetimes = (sample.times[sample.states == 1] - origin) / unit * (0.1 * 3 ** (np.arange(2000) % 2))
    assert kstest(lifetimes, "expon").pvalue > 0.01
    with pytest.raises(hm.ModelError, match="can be left"):
        model.replace(transitions=hm.Rates([[0, 1], [1, 0]])).sample(times=[0, 1])
