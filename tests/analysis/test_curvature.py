"""Standard errors are right where the differences are hard, and take few passes."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hidmark as hm
from hidmark.learning.expectation import InMemory
from hidmark.runtime import progress

MOVES = [[0.9, 0.1, 0.0], [0.0, 0.9, 0.1], [0.1, 0.0, 0.9]]
X = hm.HMM([1, 0, 0], MOVES, hm.Gaussian([0, 4, 8], [1, 2, 1])).sample(2000, seed=0).observations


@pytest.fixture
def passes(monkeypatch):
    counts = Counter()
    for name in ("expect", "score"):
        run = getattr(InMemory, name)
        monkeypatch.setattr(InMemory, name, lambda *given, name=name, run=run: counts.update([name]) or run(*given))
    return counts


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0, 1e-9), (0, 1e12), (1e5, 1), (-3e7, 0.1)])
def test_units_change_neither_the_errors_nor_much_the_work(offset, unit, passes):
    plain, fit = (hm.fit(x, 3, "gaussian", tol=1e-9) for x in (X, offset + unit * X))
    expected = hm.standard_errors(plain).errors
    passes.clear()
    found = hm.standard_errors(fit).errors
    assert passes["expect"] + passes["score"] / 2 < 3 * fit.n_parameters
    for name, power in (("means", 1), ("variances", 2), ("transitions", 0)):
        assert_allclose(found[name], expected[name] * unit**power, rtol=2e-3)


@pytest.mark.parametrize("start", [None, "free", "stationary"])
def test_a_stored_model_gets_the_errors_of_its_fit(start):
    fit = hm.fit(X, 3, "gaussian", start=start)
    expected, found = (hm.standard_errors(*given).to_dict()["error"] for given in ([fit], [fit.model, X]))
    assert_allclose(found, expected, rtol=1e-3)


def test_a_far_off_regressor_gets_the_errors_of_least_squares():
    rng = np.random.default_rng(0)
    year = 2000 + rng.random(500)
    y = 3 * year + rng.normal(size=500)
    fit = hm.fit({"y": y, "year": year}, 1, hm.Regression.family(response="y"))
    errors, spread = hm.standard_errors(fit).errors, np.sqrt(fit.model.emission.variances.item() / 500) / year.std()
    assert errors["coefficients"].item() == pytest.approx(spread, rel=1e-3)
    assert errors["intercepts"].item() == pytest.approx(spread * np.sqrt(np.mean(year**2)), rel=1e-3)


@pytest.mark.parametrize("kept", [(), ("transitions", "start")])
def test_values_stand_in_for_a_gradient_that_is_not_analytic(kept, passes, monkeypatch):
    fit, slopes, done = hm.fit(X, 2, "gaussian"), hm.HMM.slopes, []
    expected = hm.standard_errors(fit).to_dict()["error"]
    monkeypatch.setattr(hm.HMM, "slopes", lambda *given: {name: slopes(*given)[name] for name in kept})

    class Bar(progress.Reporter):
        @contextmanager
        def task(self, description, total):
            assert passes.total() <= 2
            yield done.append
            assert sum(done) == total

    passes.clear()
    with progress.reporting(Bar()):
        assert_allclose(hm.standard_errors(fit).to_dict()["error"], expected, rtol=2e-3)
    assert done and passes["expect"] == (1 + fit.n_parameters if kept else 1)
