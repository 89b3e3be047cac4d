"""The families against SciPy's distributions and optimisers."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import hidmark as hm
from hidmark.emissions.base import by_column
from hidmark.emissions.choice import family_for, family_name
from hidmark.emissions.fitting import m_step, settings_for
from hidmark.emissions.statistics import LEAST_COUNT, ratio
from hidmark.io.model_file import from_plain
from hidmark.models.autoregression import SwitchingAutoregression

EXAMPLES = {
    "bernoulli": hm.Bernoulli([[0.1, 0.2, 0.8], [0.85, 0.7, 0.3]]),
    "beta": hm.Beta([0.2, 0.7], [3, 25]),
    "exponential": hm.Exponential([0.5, 9]),
    "gamma": hm.Gamma([[1, 4], [8, 2]], [[0.7, 3], [5, 40]]),
    "log-normal": hm.LogNormal([[0, 1], [2, 1]], [[0.5, 0.1], [0.2, 1]]),
    "multinomial": hm.Multinomial([[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]], 8),
    "negative-binomial": hm.NegativeBinomial([[2, 300], [15, 9000]], [[1.5, 2], [6, 30]]),
    "student-t": hm.StudentT([[0, 1], [5, 1]], [[1, 0.3], [2, 1]], [[3, 12], [6, 4]]),
    "von-mises": hm.VonMises([-3.0, 0.2], [1.5, 8]),
    "zero-inflated-gamma": hm.ZeroInflated(hm.Gamma([1, 8], [2, 5]), [0.4, 0.05]),
    "zero-inflated-negative-binomial": hm.ZeroInflated(hm.NegativeBinomial([6, 40], [4, 10]), [0.4, 0.1]),
    "zero-inflated-poisson": hm.ZeroInflated(hm.Poisson([2, 11]), [0.4, 0.1]),
}
MATRICES = [[[1, 0.5], [0.5, 2]], [[3, -1], [-1, 1]]]
OTHERS = {
    "categorical": hm.Categorical([[0, 0.6, 0.4], [0.2, 0.1, 0.7]], "abc"),
    "diag": hm.Gaussian([[0, 1], [3, 2]], [[1, 2], [3, 1]]),
    "spherical": hm.Gaussian([[0, 1], [3, 2]], [1, 2]),
    "full": hm.Gaussian([[0, 1], [3, 2]], covariances=MATRICES),
    "tied": hm.Gaussian([[0, 1], [3, 2]], covariances=MATRICES[0]),
    "mixture": hm.GaussianMixture([[0.3, 0.7], [0.5, 0.5]], [[0, 4], [2, 9]], [[1, 2], [1, 3]]),
    "tied-mixture": hm.GaussianMixture([[0.3, 0.7]] * 2, [[[0, 4], [2, 9]], [[1, 1], [7, 0]]], covariances=MATRICES),
    "poisson": hm.Poisson([[0, 3], [2, 9]]),
    "certain": hm.Bernoulli([[0, 0.4], [1, 0.7]]),
    "mixed": hm.Mixed({name: EXAMPLES[name] for name in ("von-mises", "zero-inflated-gamma", "zero-inflated-poisson")}),
}
ORACLES = {
    "bernoulli": lambda probs: stats.bernoulli(probs),
    "beta": lambda means, total: stats.beta(means * total, (1 - means) * total),
    "exponential": lambda means: stats.expon(scale=means),
    "gamma": lambda means, shapes: stats.gamma(shapes, scale=means / shapes),
    "log-normal": lambda means, variances: stats.lognorm(np.sqrt(variances), scale=np.exp(means)),
    "negative-binomial": lambda means, sizes: stats.nbinom(sizes, sizes / (sizes + means)),
    "student-t": lambda locations, scales, dof: stats.t(dof, locations, scales),
    "von-mises": lambda means, concentrations: stats.vonmises(concentrations, means),
}


def model_of(emission):
    n = emission.n_states
    return hm.HMM(np.ones(n) / n, 0.9 * np.eye(n) + 0.1 / n, emission)


def draw(emission, rows=600, blanks=0.0, seed=0):
    x = model_of(emission).sample(rows, seed=seed).observations.reshape(rows, -1).astype(float)
    return np.where(np.random.default_rng(seed).random(x.shape) < blanks, np.nan, x)


def objective(emission, x, weights):
    return (emission.log_density(x) * weights).sum()


def settled(emission, x, weights, frozen=()):
    """Repeat the M-step, which must never lose."""
    settings = settings_for(emission, x, None, LEAST_COUNT)
    for _ in range(200):
        before = objective(emission, x, weights)
        emission = m_step(emission, emission.statistics(x, weights), frozen, settings)
        gain = objective(emission, x, weights) - before
        assert gain > -1e-7
        if gain < 1e-8:
            break
    return emission


def gain_left(emission, x, weights):
    def loss(vector):
        return -objective(emission.from_unconstrained(vector), x, weights)

    start = emission.unconstrained()
    return loss(start) - optimize.minimize(loss, start, method="L-BFGS-B", options={"maxiter": 4}).fun


@pytest.mark.parametrize("name", ORACLES)
def test_densities_and_distributions_agree_with_scipy(name):
    emission = EXAMPLES[name]
    x, oracle = draw(emission, blanks=0.1), ORACLES[name](*map(by_column, emission.parameters.values()))
    cells = (oracle.logpmf if emission.discrete[0] else oracle.logpdf)(x[:, None])
    np.testing.assert_allclose(emission.log_density(x), np.nansum(cells, axis=2), rtol=1e-10, atol=1e-10)
    if name != "von-mises":
        np.testing.assert_allclose(emission.cdf(x), oracle.cdf(x[:, None]), atol=1e-10)
        np.testing.assert_allclose(emission.cdf(x - 1e4), oracle.cdf(x[:, None] - 1e4), atol=1e-10)
        np.testing.assert_allclose(emission.expected(), oracle.mean())


def test_multinomial_is_conditioned_on_the_total_of_its_observed_cells():
    emission = EXAMPLES["multinomial"]
    expected = [
        stats.multinomial.logpmf([3, 0, 5000], 5003, emission.probs),
        stats.binom.logpmf(2, 7, [7 / 8, 2 / 7]),
        [0, 0],
    ]
    np.testing.assert_allclose(emission.log_density([[3, 0, 5000], [2, None, 5], [None] * 3]), expected, atol=1e-9)


def test_zero_inflation_adds_to_the_zeros_of_counts_and_replaces_those_of_measurements():
    x, extra = np.array([0, 3, np.nan]), np.array([0.4, 0.1])
    counts = [extra + (1 - extra) * np.exp([-2, -11]), (1 - extra) * stats.poisson.pmf(3, [2, 11]), [1, 1]]
    np.testing.assert_allclose(EXAMPLES["zero-inflated-poisson"].log_density(x), np.log(counts))
    waits = [extra, (1 - extra) * stats.expon.pdf(3, scale=[0.5, 9]), [1, 1]]
    np.testing.assert_allclose(hm.ZeroInflated(EXAMPLES["exponential"], extra).log_density(x), np.log(waits))


@pytest.mark.parametrize("name", EXAMPLES | OTHERS)
def test_every_family_passes_the_checker(name):
    assert {"cdf", "expected", "unconstrained"} <= set(hm.check_emission((EXAMPLES | OTHERS)[name]))


@pytest.mark.parametrize("name", EXAMPLES)
def test_steps_from_afar_never_lose_and_reach_the_maximum(name):
    emission, rng = EXAMPLES[name], np.random.default_rng(1)
    x, vector = draw(emission, blanks=0.1), emission.unconstrained()
    weights = model_of(emission).smooth(x).probs
    best = settled(emission.from_unconstrained(vector + rng.normal(0, 2, len(vector))), x, weights)
    assert gain_left(best, x, weights) < 1e-4


@pytest.mark.parametrize("name", EXAMPLES)
def test_default_fit_is_as_good_as_one_from_the_truth(name, tmp_path):
    x = draw(EXAMPLES[name], blanks=0.05)
    fit = hm.fit(x, 2, name, start="free")
    assert fit.converged and family_name(fit.model.emission) == name
    assert fit.log_likelihood > hm.fit(x, init=model_of(EXAMPLES[name])).log_likelihood - 0.01
    assert np.diff(fit.history).min() > -1e-7
    fit.model.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json") == fit.model


@pytest.mark.parametrize("name", ["exponential", "gamma", "log-normal", "student-t", "zero-inflated-gamma"])
def test_units_do_not_change_a_fit(name):
    x = draw(EXAMPLES[name], 300)
    plain = hm.fit(x, 2, name).model.smooth(x).probs
    for other in (x * 1e-9, x * 1e9, *([x + 1e8] if name == "student-t" else [])):
        np.testing.assert_allclose(hm.fit(other, 2, name).model.smooth(other).probs, plain, atol=1e-3)


@pytest.mark.filterwarnings("ignore::hidmark.FitWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_repeated_values_and_spare_states_leave_a_model_that_scores_fresh_data(name):
    x = draw(EXAMPLES[name], 40)
    x[10:30] = x[10]
    for rows in (x, x[10:30]):
        fit = hm.fit(rows, 3, name, restarts=2, max_iter=20)
        assert np.isfinite(fit.log_likelihood) and np.diff(fit.history).min() > -1e-4
        assert np.isfinite(fit.model.log_likelihood(draw(EXAMPLES[name], seed=1)))


@given(st.floats(-2, 12), st.floats(-2, 4), st.integers(0, 99))
def test_negative_binomial_histograms_keep_the_sums_of_any_counts(log_mean, log_size, seed):
    emission = hm.NegativeBinomial([10**log_mean], [10**log_size])
    x = np.minimum(emission.sample(np.zeros(50, int), np.random.default_rng(seed)), 2**53)
    bins = emission.statistics(x, np.ones((50, 1))).weights.ravel()
    nodes = hm.emissions.families.negative_binomial.NODES[: len(bins)]
    for function in (np.ones_like, np.square, np.log1p):
        assert bins @ function(nodes) == pytest.approx(function(x * 1.0).sum(), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "cell", "wanted"),
    [
        ("bernoulli", 2, "0 or 1"),
        ("beta", 1, "between 0 and 1"),
        ("exponential", -1, "from 0"),
        ("gamma", 0, "zero-inflated"),
        ("log-normal", -1, "positive"),
        ("multinomial", 0.5, "a count"),
        ("negative-binomial", -1, "a count"),
        ("student-t", np.inf, "finite"),
        ("von-mises", 90, "radians"),
        ("zero-inflated-gamma", -1, "0 or a positive"),
    ],
)
def test_wrong_data_names_the_row_and_column(name, cell, wanted):
    column = draw(EXAMPLES[name], 20)[:, 0]
    with pytest.raises(hm.DataError, match=f"Row 7, column 'b' is .*{wanted}"):
        hm.fit({"a": column, "b": np.where(np.arange(20) == 7, cell, column)}, 2, name)


@pytest.mark.parametrize(
    ("emission", "kind"),
    [
        (hm.Poisson([2, 9, 30]), hm.Poisson),
        (hm.Poisson([0.2, 1.5]), hm.Poisson),
        (hm.NegativeBinomial([3, 12], [3, 6]), hm.NegativeBinomial),
        (hm.NegativeBinomial([20, 200], [1, 2]), hm.NegativeBinomial),
        (EXAMPLES["zero-inflated-gamma"], hm.ZeroInflated),
        (EXAMPLES["exponential"], hm.Gaussian),
    ],
)
def test_default_family_follows_the_spread_within_states(emission, kind):
    assert {family_for(None, hm.Batch.of(draw(emission, 1500, seed=seed))).kind for seed in range(10)} == {kind}


def test_default_family_of_rounded_measurements():
    x = np.abs(draw(hm.Gaussian([70, 120], 600.0), 3000).round())
    assert x.min() < 20 and family_for(None, hm.Batch.of(x)).kind is hm.Gaussian


@pytest.mark.parametrize(
    ("file", "column", "kind"), [("geyser", "waiting", hm.Gaussian), ("earthquakes", -1, hm.Poisson)]
)
def test_default_family_of_real_series(data, file, column, kind):
    table = np.genfromtxt(data / "series" / f"{file}.csv", delimiter=",", names=True)
    values = table[column if isinstance(column, str) else table.dtype.names[column]]
    assert family_for(None, hm.Batch.of(values)).kind is kind


SHAREABLE = {name: (EXAMPLES | OTHERS)[name] for name in [*EXAMPLES, "diag", "spherical", "full", "categorical"]}
SHAREABLE["poisson"] = hm.Poisson([2, 9])


@pytest.mark.parametrize(("name", "field"), [(name, field) for name in SHAREABLE for field in SHAREABLE[name].links])
def test_shared_parameters_reach_the_constrained_maximum(name, field, tmp_path):
    free = SHAREABLE[name].take([1, 0, 1])
    values = getattr(free, field)[[0, 0, 2]]
    emission = free.replace(**{field: values}, shared={field: [[0, 1]]})
    assert emission.free_parameters()[field] == free.take([0, 2]).free_parameters()[field]
    sample = model_of(free).sample(400, seed=2)
    x, weights = free.encode(sample.data) * 1.0, 0.97 * np.eye(3)[sample.states] + 0.01
    best = settled(emission, x, weights)
    assert gain_left(best, x, weights) < 1e-4
    turned = best.take([2, 0, 1])
    assert turned.shared == {field: (0, 1, 1)}
    hm.save(turned, tmp_path / "emission.json")
    assert hm.load(tmp_path / "emission.json") == turned


@pytest.mark.parametrize("name", ["beta", "gamma", "log-normal", "negative-binomial", "student-t", "von-mises"])
def test_frozen_parameters_stay_while_the_others_improve(name):
    emission = EXAMPLES[name]
    x = draw(emission, 200)
    for field in emission.links:
        best = settled(emission, x, model_of(emission).smooth(x).probs, [field])
        assert [key for key in emission.links if np.array_equal(getattr(best, key), getattr(emission, key))] == [field]


def test_fit_with_shared_parameters():
    x = draw(hm.Gaussian([0, 3, 6], [1, 1, 1]))
    fit = hm.fit(x, 3, hm.Gaussian.family(shared="variances"))
    tied = hm.fit(x, 3, hm.Gaussian.family(covariance="tied"))
    assert (fit.log_likelihood, fit.n_parameters) == pytest.approx((tied.log_likelihood, tied.n_parameters))


@pytest.mark.parametrize(
    ("shared", "message"),
    [
        ("rates", "can be shared"),
        ("means", "must be the same"),
        ({"shapes": [0]}, "each of the 2"),
        ({"shapes": [[0, 2]]}, "0 to 1"),
    ],
)
def test_wrong_ties_are_refused(shared, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.Gamma([1, 2], 3, shared=shared)


@pytest.mark.parametrize("emission", [hm.StudentT([0], 1, 1e18), hm.Gamma([1], 1e18), hm.NegativeBinomial([3], 1e18)])
def test_parameters_far_beyond_their_limits_come_back(emission):
    x = np.arange(1.0, 9)[:, None]
    best = emission.maximize(emission.statistics(x, np.ones((8, 1))))
    assert best.unconstrained()[-1] < np.log(1e8)


def test_stored_sample_keeps_its_values():
    models = from_plain(json.loads((Path(__file__).parents[1] / "samples/emissions-version-1.json").read_text()))
    assert all(models[name] == emission for name, emission in EXAMPLES.items())
    assert models["shared"] == hm.Gaussian([0, 1, 2], [1, 1, 4], shared={"variances": [[0, 1]]})
    assert models["regression"] == hm.Regression([0, 1], [[1, 0.5], [2, 0.5]], [1, 2], 1, "y", "a", shared="lags")
    assert models["autoregression"] == SwitchingAutoregression([[0.9, 0.1], [0.2, 0.8]], [-1, 2], [0.5, -0.2], 1)


@dataclass(frozen=True, eq=False)
class Rayleigh(hm.Emission):
    scales: np.ndarray
    fault: str = ""

    def log_density(self, x):
        return np.log(x) - (x / self.scales) ** 2 / 2 - (0 if self.fault == "constant" else 2) * np.log(self.scales)

    def statistics(self, x, weights):
        totals = np.stack([weights.sum(axis=0), x[:, 0] ** 2 @ weights / 2])
        return totals / totals[0] if self.fault == "averages" else totals

    def maximize(self, stats):
        squares = stats[1] / stats[0] if self.fault == "division" else ratio(stats[1], stats[0], self.scales**2)
        return self.replace(scales=squares ** (0.4 if self.fault == "step" else 0.5))

    def sample(self, states, rng):
        return rng.rayleigh(self.scales[states])


@pytest.mark.parametrize(
    ("fault", "message"),
    [("constant", "disagree"), ("averages", "add and scale"), ("step", "lowered"), ("division", "no weight")],
)
def test_checker_finds_faults(fault, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.check_emission(Rayleigh(np.array([1.0, 3.0]), fault))


def test_optional_methods_say_what_is_lacking():
    emission = Rayleigh(np.array([1.0, 3.0]))
    assert "cdf" not in hm.check_emission(emission)
    model = hm.HMM([0.5, 0.5], np.eye(2), emission)
    for call in (lambda: hm.residuals(model, [1.0]), emission.unconstrained):
        with pytest.raises(hm.ModelError, match="Rayleigh defines no"):
            call()


def test_two_layers_of_extra_zeros_are_one():
    twice = hm.ZeroInflated(EXAMPLES["zero-inflated-poisson"], [0.5, 0.2])
    once = hm.ZeroInflated(hm.Poisson([2, 11]), [0.7, 0.28])
    x = np.arange(20.0)[:, None]
    np.testing.assert_allclose(twice.log_density(x), once.log_density(x))
    assert twice.free_parameters() == once.free_parameters()
    data = hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], once).sample(500, seed=0).observations
    fits = [hm.fit(data, 2, emission=hm.ZeroInflated.family(base)) for base in ("poisson", "zero-inflated-poisson")]
    assert fits[0].bic == fits[1].bic


def test_angles_with_extra_zeros_are_averaged_on_the_circle():
    model = hm.HMM([1.0], [[1.0]], hm.ZeroInflated(hm.VonMises([3.0], [4.0]), [0.2]))
    angles = model.sample(200_000, seed=0).observations
    direction = np.angle(np.exp(1j * angles).mean())
    np.testing.assert_allclose(model.emission.expected(), [[direction]], atol=0.01)
    np.testing.assert_allclose(model.forecast(angles[:10]).mean, direction, atol=0.05)
