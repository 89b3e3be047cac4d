"""Every kind of model has every verb and feature: on arrays, frames and files, in the library and the commands."""

import io
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import hidmark as hm
from tests.models.kinds import KINDS, linear_posterior

X = np.array([0.3, 2.9, np.nan, 3.4, 0.8])
FRAME = pd.DataFrame({"note": "a", "x": X, "t": range(len(X)), "id": "one"})


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(params=["array", "frame", "file"])
def data(request, tmp_path):
    FRAME.to_csv(tmp_path / "data.csv", index=False)
    return {"array": X, "frame": FRAME, "file": tmp_path / "data.csv"}[request.param]


def oracle(kind, x):
    """The log-likelihood, the columns that `smooth` should give, and those of `viterbi`."""
    if kind.joint is None:
        score, means, variances = linear_posterior(KINDS["linear"].model, x)
        return score, {"state": means, "state_sd": variances**0.5}, {"state": means}
    model, paths = kind.model, np.array(list(itertools.product(range(kind.n_states), repeat=len(x))))
    key = (kind.build, x.tobytes())
    if key not in JOINTS:
        JOINTS[key] = np.array([kind.joint(model, path, x) for path in paths])
    joint = JOINTS[key]
    variables = {"state": paths} if kind.n_states == 2 else {"a": paths // 2, "b": paths % 2}
    probs = {("p_1" if name == "state" else f"p_{name}_1"): joint @ z / joint.sum() for name, z in variables.items()}
    return np.log(joint.sum()), probs, {name: z[joint.argmax()] for name, z in variables.items()}


JOINTS = {}


def filtered(kind, x):
    prefixes = [oracle(kind, x[: t + 1])[1] for t in range(len(x))]
    return {name: [prefix[name][-1] for prefix in prefixes] for name in prefixes[0]}


def assert_columns(table, expected):
    for name, values in expected.items():
        assert_allclose(np.asarray(table[name], float), values, atol=1e-9, err_msg=name)


def predictive(model, past):
    """The next observation's grid and CDF, from ratios of likelihoods."""
    grid = np.linspace(-12, 16, 1401)
    scores = model.log_likelihood(hm.Batch([[*past, value] for value in grid])) - model.log_likelihood(past)
    return grid, integrate.cumulative_simpson(np.exp(scores), x=grid, initial=0)


def test_scoring_and_decoding(kind, data):
    (score, smoothed, best), model = oracle(kind, X), kind.model
    assert np.sum(model.log_likelihood(data)) == pytest.approx(score)
    assert hm.score(model, data) == pytest.approx([score])
    assert_columns(model.smooth(data).to_dict(), smoothed)
    assert_columns(model.filter(data).to_dict(), filtered(kind, X))
    assert_columns(model.viterbi(data).to_dict(), best)


def test_residuals(kind, data):
    residuals = hm.residuals(kind.model, data)
    assert residuals.shape == (5, 1) and np.isnan(residuals[2, 0])
    for t in (1, 4):
        assert stats.norm.cdf(residuals[t, 0]) == pytest.approx(np.interp(X[t], *predictive(kind.model, X[:t])), 1e-3)


def test_row_scores(kind, data):
    rows = kind.model.score_rows(data)
    totals = [oracle(kind, X[: t + 1])[0] for t in range(len(X))]
    assert_allclose(rows.log_likelihood, np.diff(totals, prepend=0), atol=1e-9)
    assert rows.surprise[2] == 0
    for t in (1, 4):
        below = np.interp(X[t], *predictive(kind.model, X[:t]))
        assert 10 ** -rows.surprise[t] == pytest.approx(2 * min(below, 1 - below), 2e-3)


def test_rows_far_out_are_ranked(kind):
    surprises = [kind.model.score_rows([*X, value]).surprise[-1] for value in (20, -200, 201 + 20, 1e4, 1e9)]
    assert 8 < surprises[0] < surprises[1] < surprises[2] < surprises[3] < surprises[4] < np.inf


def test_row_scores_keep_the_rows_and_the_index(kind):
    frame = pd.concat([FRAME, FRAME.assign(id="two", x=X[::-1])], ignore_index=True).sample(frac=1, random_state=0)
    table = kind.model.score_rows(frame).to_frame()
    assert table.index.equals(frame.index)
    assert_allclose(table.sort_index().surprise, np.ravel([kind.model.score_rows(x).surprise for x in (X, X[::-1])]))
    assert table.log_likelihood.sum() == pytest.approx(kind.model.log_likelihood(frame))


@pytest.mark.parametrize("lag", [0, 2])
def test_streams_score_rows(kind, lag):
    stream, rows, given = kind.model.stream(lag), kind.model.score_rows(X), X.copy()
    stream.push(X[0])
    assert stream.surprise == pytest.approx(rows.surprise[0])
    stream.extend(given[1:])
    given[:] = 0
    assert_allclose(stream.scores, [rows.log_likelihood[1:], rows.surprise[1:]], atol=1e-9)


def test_forecasts_have_intervals(kind, data):
    forecast, (grid, cdf) = kind.model.forecast(data, 2, level=0.8), predictive(kind.model, X)
    expected = [grid[-1] - integrate.trapezoid(cdf, grid), *np.interp([0.1, 0.9], cdf, grid)]
    simulated = isinstance(kind.model, hm.SwitchingAutoregression)
    assert forecast.mean.shape == (2, 1)
    found = [forecast.mean[0, 0], forecast.lower[0, 0], forecast.upper[0, 0]]
    assert_allclose(found, expected, atol=0.15 if simulated else 2e-3)


@pytest.mark.parametrize("lag", [0, 2])
def test_streams(kind, lag):
    stream = kind.model.stream(lag)
    assert (stream.push({"x": X[0]}) is None) == bool(lag)
    tables = [stream.to_dict(stream.extend(X[1:])), stream.to_dict(stream.flush())]
    later = [oracle(kind, X[: t + lag + 1])[1] for t in range(len(X))]
    for name in later[0]:
        found = np.concatenate([table[name] for table in tables])
        assert_allclose(found, [answer[name][t] for t, answer in enumerate(later)][not lag :], atol=1e-9)
    assert stream.log_likelihood == pytest.approx(oracle(kind, X)[0])


def test_samples_follow_the_model(kind):
    sample = kind.model.sample(400, seed=0, sequences=5)
    residuals = hm.residuals(kind.model, sample.data)
    assert stats.kstest(residuals[~np.isnan(residuals)], "norm").pvalue > 0.001
    tails = 10 ** -kind.model.score_rows(sample.data).surprise
    assert stats.kstest(tails, "uniform").pvalue > 0.001
    assert len(sample.to_frame()) == 2000


def training_frame(kind):
    frame = kind.model.sample(300, seed=1, sequences=3).to_frame().rename(columns={"step": "t"})[["id", "t", "x"]]
    return frame.assign(x=frame.x.mask(frame.t % 17 == 5))


@pytest.mark.parametrize("form", ["batch", "file"])
def test_fits_and_standard_errors(kind, form, tmp_path):
    frame = training_frame(kind)
    frame.to_csv(tmp_path / "data.csv", index=False)
    batch = kind.model.batch(frame)
    fit = hm.fit(batch if form == "batch" else tmp_path / "data.csv", init=kind.model, frozen=kind.frozen, tol=1e-8)

    def loss(vector):
        return -kind.build(vector).log_likelihood(batch).sum()

    best = optimize.minimize(
        loss,
        kind.truth,
        bounds=[(v - 0.9, v + 0.9) if v > 1 or not v else (v / 2, 0.99 if v < 1 else 2) for v in kind.truth],
        tol=1e-13,
    )
    steps = 1e-3 * np.eye(len(best.x))
    curvature = [
        [sum(i * j * loss(best.x + i * a + j * b) for i in (1, -1) for j in (1, -1)) for a in steps] for b in steps
    ]
    expected = np.sqrt(np.linalg.inv(np.array(curvature) / 4e-6).diagonal())
    assert type(fit) is hm.Fit and fit.converged and fit.n_parameters == len(kind.truth)
    assert (fit.n_rows, fit.n_sequences) == (900, 3)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    found = hm.standard_errors(fit)
    for place, estimate, error in zip(kind.reported, best.x, expected):
        if place:
            assert found.estimates[place[0]][place[1]] == pytest.approx(estimate, abs=0.02 * error)
            assert found.errors[place[0]][place[1]] == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize(
    "option",
    [{"method": "nonsense"}, {"frozen": ["nonsense"]}, {"max_iter": -1}, {"n_states": 7}, {"topology": "cyclic"}],
)
def test_bad_options_are_refused(kind, option):
    with pytest.raises(hm.ModelError, match=next(iter(option))):
        hm.fit(X, init=kind.model, **option)
    with pytest.raises(hm.ModelError, match=next(iter(option))):
        kind.model.fit(X, **option)


def table_of(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def test_the_commands(kind, run):
    kind.model.save("model.json")
    FRAME.to_csv("data.csv", index=False)
    assert hm.load("model.json") == kind.model
    files, (score, smoothed, best) = ("model.json", "data.csv"), oracle(kind, X)
    assert run("score", *files, "--json").json["log_likelihood"] == pytest.approx(score)
    assert_columns(table_of(run("decode", *files)), best)
    assert_columns(table_of(run("decode", *files, "--method", "smooth")), smoothed)
    assert_columns(table_of(run("decode", *files, "--method", "filter")), filtered(kind, X))
    assert_columns(table_of(run("decode", *files, "--method", "filter", "--lag", 4)), smoothed)
    rows = kind.model.score_rows(X).to_dict()
    assert_columns(table_of(run("score", *files, "--rows")), rows | {"t": FRAME.t})
    forecast = kind.model.forecast(X, 2, level=0.8)
    limits = {f"x_{part}": getattr(forecast, part)[:, 0] for part in ("mean", "lower", "upper")}
    assert_columns(table_of(run("forecast", *files, "--steps", 2, "--level", 0.8)), limits)
    assert len(table_of(run("sample", "model.json", "--length", 7))) == 7
    assert "free parameters" in run("show", "model.json").out
    assert "--topology" in run("fit", "data.csv", "--init", "model.json", "--topology", "cyclic").err


def test_the_report(kind, run):
    kind.model.save("model.json")
    training_frame(kind).to_csv("data.csv", index=False)
    assert run("fit", "data.csv", "--init", "model.json", "-o", "fitted.json", "--json").json["converged"]
    assert run("report", "fitted.json", "data.csv", "-o", "page.html").status == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert "Not shown" not in page and "standard error" in page and page.count("<img") >= 2
    assert f"{hm.score(hm.load('fitted.json'), 'data.csv').sum():,.2f}" in page
