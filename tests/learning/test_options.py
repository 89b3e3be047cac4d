"""Each option of `fit` takes effect or is refused, for every kind of model."""

import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hidmark as hm
from tests.models.kinds import KINDS

TRUTH = KINDS["hmm"].model
X = TRUTH.sample(200, seed=0).observations
TABLE = {"x": X, "heat": np.cos(np.arange(200))}
OPTIONS = {
    "n_states": 3,
    "emission": hm.Gaussian.family(min_variance=9),
    "labels": (X > 2).astype(int),
    "inputs": TABLE["heat"],
    "start": "stationary",
    "topology": "left-right",
    "end": True,
    "covariates": ["heat"],
    "durations": "poisson",
    "max_duration": 7,
    "tied": np.eye(2),
    "prior": hm.Prior(3, 3),
    "frozen": ["means"],
    "free": ["dynamics"],
    "method": "variational",
    "max_iter": 1,
    "tol": 50.0,
    "transform": "differences",
}


def test_every_option_is_tried():
    # These say where the work is done, how it is told, or how a search draws; other tests cover them.
    others = {"data", "init", "client", "checkpoint", "warn", "seed", "restarts"}
    others |= {"columns", "by", "time", "step", "exact", "cycles", "track"}
    assert set(inspect.signature(hm.fit).parameters) == others | set(OPTIONS)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("kind", [None, *KINDS])
def test_an_option_takes_effect_or_is_refused(kind, name):
    plain = {"init": KINDS[kind].model} if kind else {"n_states": 2, "emission": {"x": "gaussian"}}
    if (kind, name) == ("semi-markov", "tied"):
        pytest.skip("two states that must alternate have nothing to tie")
    plain |= {"max_iter": 40 if name == "tol" else 4, "warn": False}
    try:
        changed = hm.fit(TABLE if name == "covariates" else {"x": X}, **plain | {name: OPTIONS[name]})
    except hm.HMMError:
        assert kind or name in ("inputs", "max_duration", "frozen", "free", "method")
        return
    unchanged = hm.fit({"x": X}, **plain)
    assert (changed.model, changed.converged) != (unchanged.model, unchanged.converged)


MIXTURE = TRUTH.replace(emission=hm.GaussianMixture([[0.5, 0.5]] * 2, [[0, 1], [2, 3]], 1))
LAGGED = TRUTH.replace(emission=hm.Regression([0, 1], [[0.1], [0.2]], 1, lags=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": MIXTURE, "emission": hm.GaussianMixture.family(components=3)}, "components"),
        ({"init": LAGGED, "emission": hm.Regression.family(lags=2)}, "lags"),
        ({"init": TRUTH, "emission": {"x": "gaussian"}}, "Mixed"),
        ({"init": TRUTH, "emission": hm.Gaussian.family(covariance="diag", shared="means")}, "shared"),
        ({"init": TRUTH, "restarts": 20}, "restarts"),
        ({"init": TRUTH, "frozen": "transitions", "tied": np.eye(2)}, "not tied"),
        ({"init": TRUTH, "frozen": "start", "start": "stationary"}, "cannot be frozen"),
        ({"n_states": 2, "prior": hm.Prior(end=1)}, "prior.end"),
        ({"n_states": 2, "emission": OPTIONS["emission"], "method": "variational"}, "min_variance"),
        ({"n_states": 2, "method": "variational", "checkpoint": "unused"}, "checkpoint"),
    ],
)
def test_what_cannot_take_effect_is_refused(options, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.fit({"x": X}, **options)


def test_one_columns_part_can_be_frozen():
    model = TRUTH.replace(emission=hm.Mixed(dict.fromkeys(TABLE, TRUTH.emission)), columns=None)
    fit = model.fit(TABLE, ["heat.means"], max_iter=3, warn=False)
    assert fit.model.emission["heat"].means.tolist() == [0, 3] != fit.model.emission["x"].means.tolist()
    assert fit.n_parameters == 3 + 4 + 2


def test_a_labelled_variational_fit_reports_its_models_likelihood():
    fit = hm.fit(X, labels=OPTIONS["labels"], method="variational")
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(X))


def test_a_range_with_durations_may_begin_at_one():
    assert hm.select(X, range(1, 3), durations="poisson", max_iter=3, warn=False).best.n_states == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit data.csv --states 2 -o both.json --report ./both.json", "both"),
        ("fit data.csv --states 2 --criterion aic", "--criterion"),
        ("fit data.csv --states 2 --method variational --start stationary", "--start stationary"),
        ("decode model.json data.csv --every 9", "--every"),
        ("decode model.json data.csv --method filter --lag 2 -o out.parquet", "out.parquet"),
    ],
)
def test_flags_that_cannot_take_effect(run, command, message):
    pd.DataFrame({"x": X}).to_csv("data.csv", index=False), TRUTH.save("model.json")
    outcome = run(*command.split())
    assert outcome.status == 2 and message in outcome.err
    assert {path.name for path in Path().iterdir()} == {"data.csv", "model.json"}


def test_a_lag_keeps_a_files_order(run):
    table = pd.DataFrame({"id": ["a", "b", "b", "a", "b", "a"], "t": range(6), "x": X[:6]})
    table.to_csv("data.csv", index=False), TRUTH.save("model.json")
    assert run("decode", "model.json", "data.csv", "--method", "filter", "--lag", 2, "-o", "out.csv").status == 0
    assert pd.read_csv("out.csv").t.tolist() == list(range(6))
    assert hm.score(TRUTH, table) == pytest.approx([TRUTH.log_likelihood(own.x) for _, own in table.groupby("id")])


def test_results_keep_the_index_and_a_series_name():
    series = pd.Series(X, pd.date_range("2024-01-01", periods=200), name="flow")
    model = hm.fit(series, 2).model
    frame = series.to_frame()
    frame["p"] = model.smooth(frame).to_frame()["p_0"]
    assert frame.p.tolist() == model.smooth(X).probs[:, 0].tolist()
    assert "flow_mean" in model.forecast(series).to_frame()


@pytest.mark.parametrize(
    "damage", [lambda text: "", lambda text: text[:300], lambda text: text.replace('"history": [', '"history": ["a", ')]
)
def test_a_damaged_checkpoint_is_set_aside(damage, tmp_path):
    from hidmark.learning.checkpoint import Saved

    hm.save(Saved("", TRUTH, [1.0], {}), path := tmp_path / "checkpoint")
    path.write_text(damage(path.read_text()))
    assert TRUTH.fit(X, checkpoint=path).model == TRUTH.fit(X).model and not path.exists()
    path.write_text(json.dumps({"my": "notes"}))
    with pytest.raises(hm.FormatError, match="is not one"):
        TRUTH.fit(X, checkpoint=path)


def test_the_classifier_takes_classes_in_a_column():
    sequences = list(X.reshape(4, 50))
    assert hm.SequenceClassifier(1).fit(sequences, [[0], [1], [0], [1]]).classes_.tolist() == [0, 1]
    with pytest.raises(hm.DataError, match="continuous"):
        hm.SequenceClassifier(1).fit(sequences, [0.1, 0.2, 0.3, 0.4])
