"""The parts of the search. The compiled steps are checked against the model's own E-step and M-step."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import hidmark as hm
from hidmark.emissions.covariance import correlation_gains
from hidmark.emissions.fitting import settings_for
from hidmark.hmmlearn import hmm
from hidmark.kernels.clustering import k_means
from hidmark.learning.compiled import CompiledRunner
from hidmark.learning.expectation import InMemory
from hidmark.learning.race import Finish, Race
from hidmark.learning.starts import Guess, MovingMeans, Starts
from hidmark.learning.workers import Workers
from hidmark.models.constraints import Constraints, Prior

MEANS, LEANING = 1e3 + np.array([[0, 0, 0], [2, -2, 1], [-2, 3, 3]]), 0.5 + 0.5 * np.eye(3)
PARTS = {
    "x": hm.Gaussian([0, 0.003, 0.006], [1e-6, 2e-6, 1e-6]),
    "n": hm.Poisson([1, 6, 15]),
    "code": hm.Categorical([[0.8, 0.1, 0.05, 0.05], [0.1, 0.8, 0.05, 0.05], [0.05, 0.05, 0.45, 0.45]]),
}
EMISSIONS = {
    "diagonal": hm.Gaussian(MEANS, variances=np.ones((3, 3))),
    "full": hm.Gaussian(MEANS, covariances=[LEANING, np.eye(3), 2 * LEANING]),
    "tied": hm.Gaussian(MEANS, covariances=LEANING),
    "counts": hm.Poisson([[1, 9], [6, 2], [15, 30]]),
    "mixed": hm.Mixed(PARTS),
    **PARTS,
}


def runner_for(model, batch, family=None):
    observed = model.observations(batch)
    constraints = Constraints(settings=settings_for(model.emission, observed.every(1), family, 1e-8))
    starts = Starts(model, observed, constraints, np.random.default_rng(0))
    return CompiledRunner.of(starts, Race(InMemory(observed), constraints, lambda steps: None, Workers()))


def sticky(emission):
    return hm.HMM(np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05, emission)


@pytest.mark.parametrize("name", EMISSIONS)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), rows=st.integers(150, 700), cuts=st.sampled_from([0, 3, 60]))
def test_compiled_steps_end_at_a_fixed_point_of_exact_ones(name, seed, rows, cuts):
    rng, model = np.random.default_rng(seed), sticky(EMISSIONS[name])
    states = np.arange(rows) // 11 % 3
    drawn = [part.sample(states, rng) for part in (PARTS.values() if name == "mixed" else [model.emission])]
    x = np.column_stack(drawn).astype(float)
    x[rng.random(rows if name in ("full", "tied") else x.shape) < 0.05] = np.nan
    lengths = np.diff(np.unique([0, rows, *rng.integers(rows, size=cuts)]))
    runner = runner_for(model, hm.Batch.from_lengths(x, lengths))
    weights = np.resize(states, runner.starts.block.shape[1]) == np.arange(3)[:, None]
    (run,) = runner.begin([Guess(weights, 0.5)])
    found, evidence = run.finished(Finish(0.5, 1000, 1e-7)), runner.race.evidence
    constraints = Constraints(prior=Prior(start=0.5), settings=runner.race.constraints.settings)
    log_likelihood, counts = evidence.expect(found)
    assert run.objective == pytest.approx(log_likelihood + found.log_prior(constraints), abs=1e-6)
    assert_allclose(run.posterior[:, :rows].T, evidence.posterior(found), atol=1e-3)
    assert not run.posterior[:, rows:].any()
    assert_allclose(run.log_density[:, :rows].T, found.emission.log_density(x), atol=0.02, rtol=1e-2)
    stepped = found.maximize(counts, constraints)
    assert evidence.score(stepped) + stepped.log_prior(constraints) == pytest.approx(run.objective, abs=1e-6)


def test_what_the_compiled_steps_cannot_do_is_left_to_the_model():
    rng, flat = np.random.default_rng(0), sticky(PARTS["x"])
    x, partly_missing = rng.normal(size=300), rng.normal(size=(300, 3))
    partly_missing[5, 1] = np.nan
    assert runner_for(flat, x) is not None
    assert runner_for(flat, x + 1e9 * (np.arange(300) > 150)) is None
    assert runner_for(flat, hm.Batch.from_lengths(x, [100, 200], np.array([1.0, 2.0]))) is None
    assert runner_for(flat.replace(transitions=hm.left_right(3)), x) is None
    assert runner_for(flat, x, hm.Gaussian.family(prior=hm.GaussianPrior(0, 1))) is None
    assert runner_for(sticky(hm.Gaussian([0, 1, 2], [1, 1, 1], shared="variances")), x) is None
    assert runner_for(sticky(EMISSIONS["full"]), partly_missing) is None


@pytest.mark.parametrize(("length", "window"), [(3, 9), (40, 1), (40, 7), (90, 51)])
def test_moving_means(length, window):
    points = np.random.default_rng(0).normal(size=(2, length))
    expected = [points[:, max(t - window // 2, 0) : t + window // 2 + 1].mean(axis=1) for t in range(length)]
    assert_allclose(MovingMeans(points)(window).T, expected, atol=1e-12)


@pytest.mark.parametrize("rows", [90, np.arange(0, 90, 2)])
def test_padding_attracts_no_centre(rows):
    rng, groups = np.random.default_rng(0), np.arange(96) % 3
    points = 20.0 * np.eye(3)[:, groups] + rng.normal(size=(3, 96))
    points[:, 90:] = 1e4
    labels = k_means(points, 3, rng, rows)[:90]
    assert len(set(labels)) == len(set(zip(labels, groups))) == 3


def test_gains_of_correlations():
    rng, states = np.random.default_rng(0), np.arange(90) % 2
    x = rng.normal(size=(90, 4)) @ rng.normal(size=(4, 4)) + 5 * states[:, None]
    parts = [x[states == k] - x[states == k].mean(axis=0) for k in (0, 1)]
    own = [part.T @ part / 45 for part in parts]

    def score(matrices):
        return sum(multivariate_normal(cov=matrix).logpdf(part).sum() for matrix, part in zip(matrices, parts))

    diagonal, weights = score([np.diag(matrix.diagonal()) for matrix in own]), np.eye(2)[:, states]
    expected = {"full": score(own) - diagonal, "tied": score([sum(own) / 2] * 2) - diagonal}
    assert correlation_gains(x, weights, np.zeros(4)) == pytest.approx(expected)
    assert correlation_gains(x[:9], weights[:, :9], np.zeros(4)).keys() == {"tied"}


@pytest.mark.parametrize(("rows", "columns", "common", "form"), [(120, 300, 0, "diag"), (900, 30, 3, "tied")])
def test_wide_data_gets_the_covariance_that_it_supports(rows, columns, common, form):
    rng, states = np.random.default_rng(0), np.arange(rows) // 20 % 2
    x = states[:, None] * rng.normal(size=columns) + rng.normal(size=(rows, columns))
    model = hm.fit(x + common * rng.normal(size=(rows, 1)), 2).model
    assert model.emission.covariance == form
    assert abs((model.viterbi(x).states == states).mean() - 0.5) > 0.49


@pytest.mark.parametrize("prior", [{}, {"transmat_prior": 50.0}])
def test_the_adapter_reports_the_search_and_still_applies_priors(prior):
    x = (4 * (np.arange(300) // 30 % 2) + np.random.default_rng(0).normal(size=300))[:, None]
    model = hmm.GaussianHMM(2, random_state=0, **prior).fit(x)
    assert model.monitor_.converged and model.monitor_.iter == len(model.monitor_.history) > 1
    assert model.monitor_.history[-1] == pytest.approx(model.score(x), abs=0.5 if prior else 1e-8)
    assert model.transmat_[0, 0] == pytest.approx(0.78 if prior else 0.97, abs=0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="Only there does the command line fork.")
@pytest.mark.parametrize(("allow", "compiles"), [(True, True), (True, False), (False, True)])
def test_a_rehearsal_runs_only_beside_compiling_and_ends_with_the_block(allow, compiles, tmp_path, monkeypatch):
    monkeypatch.setenv("HIDMARK_THREADS", "2")
    script = f"""
        import pathlib, time
        from hidmark.runtime import forking
        done = pathlib.Path("done")
        if {allow}:
            forking.allow()
        with forking.rehearsing(lambda: (time.sleep(0.05), done.touch(), 1 / 0)):
            if {compiles}:
                forking.begin_rehearsal()
        print(done.exists())
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path, capture_output=True)
    assert (result.stdout, result.stderr) == (f"{allow and compiles}\n".encode(), b"")
