"""A state-space stream with a long lag, against smoothing all that has come."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hidmark as hm

NAMES = {"columns": ["x"], "time": "t"}
TREND = {"start_mean": [0, 0], "dynamics": [[1, 1], [0, 1]], "observation": [[1, 0]], "observation_noise": 30, **NAMES}
NOISE = {"dynamics_noise": np.diag([0, 1e-3])}
MODELS = {
    "rows": hm.LinearGaussian(**TREND, **NOISE, start_covariance=9),
    "diffuse, with gaps": hm.LinearGaussian(**TREND, **NOISE, start_covariance=np.inf, step=1),
    "nonlinear": hm.NonlinearGaussian(
        **TREND | {"observation": lambda x: x[:, :1] + np.sin(x[:, 1:])}, **NOISE, start_covariance=1, step=1
    ),
    "continuous": hm.LinearGaussian.continuous(
        start_mean=0, start_covariance=1, drift=-0.01, diffusion=0.1, observation=1, observation_noise=30, **NAMES
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_long_lag_equals_smoothing(name):
    model, rng, lag = MODELS[name], np.random.default_rng(0), 20
    frame = pd.DataFrame({"t": rng.choice([1, 1, 3], 120).cumsum(), "x": rng.normal(size=120).cumsum()})
    frame.loc[[0, 2, 50], "x"] = np.nan
    stream = model.stream(lag)
    answers = list(zip(*stream.extend(frame[:10])))
    answers += filter(None, map(stream.push, frame[10:70].to_dict("records")))
    answers += [*zip(*stream.flush()), *zip(*stream.extend(frame[70:])), *zip(*stream.flush())]
    assert len(answers) == len(frame)
    for t in [0, 1, 2, 3, 4, 19, 24, 25, 49, 50, 69, 70, 91, 119]:
        expected = model.smooth(frame[: min(t + lag + 1, 70 if t < 70 else 120)])
        assert_allclose(answers[t][0], expected.means[t], atol=1e-8)
        assert_allclose(answers[t][1], expected.covariances[t], atol=1e-8)
