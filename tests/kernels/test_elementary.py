import numpy as np
from numba import njit

from hidmark.kernels.simd.elementary import EXP_CUTOFF, exp, log
from hidmark.kernels.simd.pointer import vectors
from hidmark.transitions.base import split_log_weights


@njit
def exp_and_log(x, exps, logs):
    for k in range(len(x) // 8):
        vectors(exps, 8)[k], vectors(logs, 8)[k] = exp(vectors(x, 8)[k]), log(vectors(x, 8)[k])


def test_exp_and_log_are_accurate_to_rounding():
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.uniform(EXP_CUTOFF, 700, 4000), 1 + rng.normal(0, 1e-6, 800), 10 ** rng.uniform(-300, 2, 800)]
    )
    x = np.append(x, [0, 1, -np.inf, np.nan, EXP_CUTOFF - 1, -1e300, 2, 0.5])
    exps, logs = np.empty_like(x), np.empty_like(x)
    exp_and_log(x, exps, logs)
    np.testing.assert_allclose(exps, np.where(x > EXP_CUTOFF, np.exp(x), 0), rtol=1e-15)
    np.testing.assert_allclose(logs[x > 0], np.log(x[x > 0]), rtol=1e-15)
    assert (logs[~(x > 0)] == -np.inf).all()


def test_split_weights_have_no_limit_of_range():
    x = np.append(-(10.0 ** np.linspace(-3, 300, 100)), [-np.inf, 0, 1e5])
    mantissas, exponents = split_log_weights(x)
    np.testing.assert_allclose(np.log(mantissas) + exponents * np.log(2), x, rtol=1e-12)
