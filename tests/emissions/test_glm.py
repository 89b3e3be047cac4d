"""Regressions whose responses are choices, counts and amounts, against statsmodels and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import hidmark as hm
from hidmark.emissions.statistics import add
from hidmark.learning.compiled import _CompiledRun
from hidmark.learning.search import Search

MOVES = np.array([[0.95, 0.05], [0.1, 0.9]])
NAMES = {"response": "y", "covariates": ["a", "b"]}
SLOPES = [[1.0, -0.3], [-0.5, 0.3]]
TRUTHS = {
    "bernoulli": hm.GLM([-0.5, 1], [[3, 0], [-2, 0.3]], "bernoulli", **NAMES),
    "categorical": hm.GLM(
        [[0, -1], [1, 1]],
        [[[2, 0], [-2, 0.5]], [[-2, 0], [1, 0]]],
        "categorical",
        symbols=["go", "turn", "wait"],
        **NAMES,
    ),
    "poisson": hm.GLM([0.5, 1.5], SLOPES, "poisson", **NAMES),
    "negative-binomial": hm.GLM([1, 2.5], SLOPES, "negative-binomial", sizes=[2, 5], **NAMES),
    "gamma": hm.GLM([0, 1], SLOPES, "gamma", shapes=[2, 6], **NAMES),
}
each_distribution = pytest.mark.parametrize("name", TRUTHS)


def truth(name):
    return hm.HMM([2 / 3, 1 / 3], MOVES, TRUTHS[name])


def table(name, rows=500, seed=0, model=None):
    rng = np.random.default_rng(seed)
    covariates = {"a": rng.normal(size=rows), "b": rng.normal(2, 1, rows)}
    return {**covariates, "y": (model or truth(name)).sample(given=covariates, seed=seed + 1).observations}


def family(name, **options):
    return hm.Regression.family(**NAMES, distribution=name, **options)


def oracles(emission, data):
    """Each state's SciPy distribution at each row; for symbols, their probabilities."""
    eta = emission.intercepts + np.einsum("n...k,kr->rn...", emission.coefficients, [data["a"], data["b"]])
    match emission.distribution:
        case "categorical":
            return special.softmax(np.insert(eta, 0, 0, axis=2), axis=2)
        case "bernoulli":
            return stats.bernoulli(special.expit(eta))
        case "poisson":
            return stats.poisson(np.exp(eta))
        case "negative-binomial":
            return stats.nbinom(emission.sizes, emission.sizes / (emission.sizes + np.exp(eta)))
    return stats.gamma(emission.shapes, scale=np.exp(eta) / emission.shapes)


@each_distribution
def test_densities_against_scipy_with_missing_cells(name):
    emission, data = TRUTHS[name], table(name, 70)
    own, y = oracles(emission, data), data["y"][:, None]
    if name == "categorical":
        expected = np.log((own * (y == emission.symbols)[:, None]).sum(axis=2))
    else:
        expected = own.logpdf(y) if name == "gamma" else own.logpmf(y)
        np.testing.assert_allclose(emission.cdf(emission.encode(hm.Batch.of(data)))[:, :, 0], own.cdf(y), atol=1e-12)
    data["y"] = data["y"].astype(object)
    data["a"][0], data["y"][5], expected[[0, 5]] = np.nan, None, 0.0
    np.testing.assert_allclose(emission.log_density(data), expected, atol=1e-10)


@each_distribution
def test_an_unused_state_keeps_its_parameters(name):
    emission, data = TRUTHS[name], table(name, 50)
    stepped = emission.maximize(emission.statistics(data, np.tile([1.0, 0.0], (50, 1))))
    for field, values in emission.parameters.items():
        np.testing.assert_allclose(stepped.parameters[field][1], values[1])


def test_extreme_log_odds_are_scored_exactly():
    emission = hm.GLM([[0.0, 0.0]], [[[1.0], [0.9]]], "categorical")
    terms = np.array([-1e4, -300, -41, 0, 39, 40.5, 44, 300, 1e4])
    for code in range(3):
        expected = special.log_softmax(terms[:, None] * [0, 1, 0.9], axis=1)[:, code]
        found = emission.log_density(np.column_stack([np.full(len(terms), code), terms]))[:, 0]
        np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-13)


@each_distribution
def test_one_state_is_statsmodels_glm(name):
    sm, data = pytest.importorskip("statsmodels.api"), table(name)
    data["site"] = np.array(["north", "east", "south"])[np.arange(500) % 3]
    fit = hm.fit(data, 1, hm.Regression.family(response="y", distribution=name))
    x = np.column_stack([np.ones(500), data["a"], data["b"], data["site"] == "north", data["site"] == "south"])
    if name == "categorical":
        theirs = sm.MNLogit(np.unique(data["y"], return_inverse=True)[1], x).fit(disp=0)
    elif name == "negative-binomial":
        theirs = sm.NegativeBinomial(data["y"], x).fit(disp=0, gtol=1e-8, maxiter=500)
    else:
        kinds = {"bernoulli": sm.families.Binomial(), "poisson": sm.families.Poisson()}
        theirs = sm.GLM(data["y"], x, kinds.get(name, sm.families.Gamma(sm.families.links.Log()))).fit(tol=1e-12)
    emission, errors = fit.model.emission, hm.standard_errors(fit)
    assert emission.terms == ("a", "b", "site=north", "site=south")
    np.testing.assert_allclose(emission.intercepts[0], theirs.params[0], atol=1e-4)
    np.testing.assert_allclose(emission.coefficients[0].T, theirs.params[1:5], atol=1e-4)
    if name == "gamma":  # statsmodels takes the shape from Pearson's residuals, and not by maximum likelihood
        shapes = emission.shapes[0] * np.array([0.999, 1, 1.001])
        scores = [theirs.family.loglike(data["y"], theirs.mu, scale=1 / shape) for shape in shapes]
        assert np.argmax(scores) == 1 and fit.log_likelihood == pytest.approx(scores[1], abs=1e-5)
    else:
        assert fit.log_likelihood == pytest.approx(theirs.llf, abs=1e-5) and fit.aic == pytest.approx(theirs.aic)
        np.testing.assert_allclose(errors.errors["coefficients"][0].T, theirs.bse[1:5], rtol=0.01)


@each_distribution
def test_default_fit_finds_the_states_in_any_units_and_is_stored(name, tmp_path):
    data = table(name)
    fit = hm.fit(data, 2, family(name), start="free", warn=False)
    assert fit.converged and fit.log_likelihood > hm.fit(data, init=truth(name), warn=False).log_likelihood - 0.01
    assert np.diff(fit.history).min() > -1e-8
    moved = data | {"a": data["a"] * 1e-8, "b": data["b"] + 1e7}
    again = hm.fit(moved, 2, family(name), start="free", warn=False)
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)
    fit.model.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json") == fit.model


@pytest.mark.parametrize("name", ["bernoulli", "gaussian"])
def test_the_search_kernel_scores_rows_as_the_emission_does(name, monkeypatch):
    data, found = table("bernoulli" if name == "bernoulli" else "gamma"), []
    data["a"][::17] = np.nan
    search = Search.best
    monkeypatch.setattr(Search, "best", lambda self: found.append(search(self)) or found[-1])
    fit = hm.fit(data, 2, family(name), start="free", warn=False)
    (run,) = found
    assert isinstance(run, _CompiledRun) and run.objective == pytest.approx(fit.log_likelihood, abs=0.01)
    np.testing.assert_allclose(run.log_density[:, :500].T, run.model.emission.log_density(data), rtol=0.01, atol=0.01)


@settings(max_examples=30)
@given(st.sampled_from(list(TRUTHS)), st.integers(0, 999), st.sampled_from([None, "a", "intercepts", "coefficients"]))
def test_steps_gain_from_anywhere_and_gradients_and_sums_hold(name, seed, shared):
    rng, data = np.random.default_rng(seed), table(name, 90, seed)
    blank = family(name, shared=shared).blank(hm.Batch.of(data), 2)
    vector, weights = rng.normal(size=len(blank.unconstrained())), rng.random((90, 2))
    emission = blank.from_unconstrained(vector)

    def score(own):
        return (own.log_density(data) * weights).sum()

    halves = [({key: own[rows] for key, own in data.items()}, weights[rows]) for rows in (slice(30), slice(30, None))]
    summed = add(*(emission.statistics(*half) for half in halves))
    differences = [
        (score(blank.from_unconstrained(vector + nudge)) - score(blank.from_unconstrained(vector - nudge))) / 2e-5
        for nudge in 1e-5 * np.eye(len(vector))
    ]
    np.testing.assert_allclose(emission.gradient(summed), differences, rtol=1e-5, atol=1e-4)
    better = emission.maximize(summed)
    assert score(better) > score(emission) and better.replace() == better
    np.testing.assert_allclose(
        better.unconstrained(), emission.maximize(emission.statistics(data, weights)).unconstrained(), atol=1e-7
    )


@each_distribution
def test_residuals_and_forecasts_of_the_true_model(name):
    model, data = truth(name), table(name, 2000)
    assert stats.kstest(hm.residuals(model, data)[:, 0], "norm").pvalue > 0.005
    future = {"a": np.array([-1.0, 0.5]), "b": np.array([2.0, 0.0])}
    ahead, own = model.forecast(data, given=future, level=0.8), oracles(model.emission, future)
    if name == "categorical":
        np.testing.assert_allclose(ahead.symbols["y"]["go"], (ahead.probs * own[:, :, 0]).sum(axis=1))
        return
    np.testing.assert_allclose(ahead.mean[:, 0], (ahead.probs * own.mean()).sum(axis=1))
    below, upto = ((ahead.probs * own.cdf(ahead.upper - gap)).sum(axis=1) for gap in (1e-6, -1e-9))
    assert (below < 0.9).all() and (upto >= 0.9).all()


@pytest.mark.parametrize("name", ["categorical", "poisson"])
def test_lags_are_drawn_as_they_are_scored(name):
    plain = TRUTHS[name]
    lagged = np.full((*plain.intercepts.shape, 2 * plain.intercepts[0].size), 0.2)
    lagged[..., -1] = -0.4
    emission = plain.replace(coefficients=np.concatenate([plain.coefficients, lagged], axis=-1), lags=2)
    model = hm.HMM([2 / 3, 1 / 3], MOVES, emission)
    data = table(name, 3000, model=model)
    fitted = hm.fit(data, init=model, warn=False)
    assert fitted.log_likelihood - model.log_likelihood(data) < fitted.n_parameters + 5
    ahead = model.forecast(data, given={"a": [0.5], "b": [1.0]})
    outcomes = plain.symbols or range(80)
    longer = [{k: np.append(data[k][-200:], own) for k, own in {"a": 0.5, "b": 1.0, "y": y}.items()} for y in outcomes]
    chances = special.softmax([model.log_likelihood(rows) for rows in longer])
    if plain.symbols:
        np.testing.assert_allclose([own[0] for own in ahead.symbols["y"].values()], chances, atol=0.015)
    else:
        assert ahead.mean[0, 0] == pytest.approx(chances @ np.arange(80), rel=0.03)


@pytest.mark.parametrize("name", ["bernoulli", "categorical", "negative-binomial"])
def test_the_distribution_is_chosen_from_the_response(name):
    assert hm.fit(table(name), 1, family(None), warn=False).model.emission.distribution == name


@pytest.mark.parametrize("kind", ["complete", "level", "counts"])
@pytest.mark.parametrize("n_states", [1, 2])
def test_separation_gives_finite_coefficients_and_is_reported(kind, n_states):
    data = table("poisson" if kind == "counts" else "bernoulli", 400)
    data["b"] = np.where(np.arange(400) % 7, "usual", "rare")
    data["y"] = 1 * (data["a"] > 0.2) if kind == "complete" else data["y"] * (data["b"] == "usual")
    fit = hm.fit(data, n_states, family("poisson" if kind == "counts" else None), warn=False)
    assert fit.converged and np.abs(fit.model.emission.coefficients).max() < 200
    assert any("separation" in doubt for doubt in fit.diagnostics)


@each_distribution
def test_sound_fits_are_not_said_to_be_separated(name):
    assert not any("separation" in doubt for doubt in hm.fit(table(name), init=truth(name), warn=False).diagnostics)


def test_a_covariate_with_a_long_tail_is_fitted_in_few_steps_and_is_no_separation():
    sm, rng = pytest.importorskip("statsmodels.api"), np.random.default_rng(0)
    a = rng.lognormal(0, 2.5, 2000)
    y = 1 * (rng.random(2000) < special.expit(a - 2))
    fit = hm.fit({"a": a, "y": y}, 1, hm.Regression.family(response="y"))
    with np.errstate(over="ignore"):
        expected = sm.GLM(y, sm.add_constant(a), sm.families.Binomial()).fit().params
    np.testing.assert_allclose(fit.model.emission.unconstrained(), expected, atol=1e-4)
    assert fit.n_iter < 30 and not fit.diagnostics


def test_wrong_responses_name_the_cell():
    data = table("poisson", 50)
    with pytest.raises(hm.DataError, match=r"column 'y' is \d+, but must be 0 or 1"):
        hm.fit(data, 2, family("bernoulli"))
    with pytest.raises(hm.DataError, match="column 'y' is 0, but must be a positive"):
        hm.fit(data, 2, family("gamma"))
    with pytest.raises(hm.ModelError, match="must be one of: gaussian, bernoulli"):
        hm.fit(data, 2, family("probit"))
    with pytest.raises(hm.DataError, match=r"Row 0, column 'y' is 'run'.*'go', 'turn', 'wait'"):
        truth("categorical").log_likelihood({"a": [0], "b": [0], "y": ["run"]})


def test_response_times_and_correctness_reach_the_maximum_of_depmixs4(data):
    emission = dict.fromkeys(["rt", "corr"], hm.Regression.family(covariates=["Pacc"]))
    fit = hm.fit(data / "series/speed.csv", 2, emission, by="series", start="free", warn=False)
    assert fit.log_likelihood == pytest.approx(-291.9297, abs=1e-3)
    np.testing.assert_allclose(np.sort(fit.model.emission["rt"].intercepts), [5.492, 6.208], atol=2e-3)
