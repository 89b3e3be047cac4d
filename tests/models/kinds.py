"""A small model of every kind, each built from a vector, with an oracle that uses none of hidmark's recursions."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import hidmark as hm

NAMES = {"columns": ["x"], "by": "id", "time": "t"}


class Kind(NamedTuple):
    build: Callable
    truth: list
    #: Where `standard_errors` reports each entry of the vector. All else is frozen.
    reported: list
    frozen: list
    #: For discrete states: P(path, x), and how many states a path chooses among.
    joint: Callable | None = None
    n_states: int = 2

    @property
    def model(self):
        return self.build(self.truth)


def rows(stay_0, stay_1):
    return np.array([[stay_0, 1 - stay_0], [1 - stay_1, stay_1]])


def density(x, means, variances):
    return np.nanprod(stats.norm.pdf(x, means, np.sqrt(variances)))


def hmm(v):
    return hm.HMM([0.3, 0.7], rows(*v[:2]), hm.Gaussian(v[2:4], v[4:]), **NAMES)


def hmm_joint(m, z, x):
    moves = m.transitions[z[:-1], z[1:]].prod()
    return m.start[z[0]] * moves * density(x, m.emission.means[z], m.emission.variances[z])


def semi_markov(v):
    durations = [[0.2, 0.5, 0.3], [0.1, 0.3, 0.6]]
    return hm.SemiMarkov([0.3, 0.7], 1 - np.eye(2), hm.Gaussian(v[:2], v[2:]), durations, **NAMES)


def semi_markov_joint(m, z, x):
    *whole, (state, last) = [(state, len(list(run))) for state, run in itertools.groupby(z)]
    table = np.pad(m.durations, ((0, 0), (0, len(z))))
    stays = np.prod([table[own, length - 1] for own, length in whole]) * table[state, last - 1 :].sum()
    return m.start[z[0]] * stays * density(x, m.emission.means[z], m.emission.variances[z])


def autoregression(v):
    return hm.SwitchingAutoregression(rows(*v[:2]), v[2:4], v[4:5], v[5], **NAMES)


def autoregression_joint(m, z, x):
    gaps, leave = x - m.means[z], 1 - m.transitions.diagonal()
    chain = leave[1 - z[0]] / leave.sum() * m.transitions[z[:-1], z[1:]].prod()
    return chain * density(gaps[1:], m.coefficients[z[1:], 0] * gaps[:-1], m.variances[z[1:]])


def network(v):
    hidden = {"a": hm.Hidden("a[-1]", rows(*v[:2]), [0.3, 0.7]), "b": hm.Hidden("b[-1]", rows(0.7, 0.8))}
    observed = hm.Observed.sum_of({"a": v[2:4], "b": [0, v[4]]}, v[5])
    return hm.Network(hidden, {"x": observed}, by="id", time="t")


def network_joint(m, z, x):
    paths, emission = {"a": z // 2, "b": z % 2}, m.observed["x"].emission
    chains = [m.hidden[name].start[p[0]] * m.hidden[name].table[p[:-1], p[1:]].prod() for name, p in paths.items()]
    return np.prod(chains) * density(x, emission.means[z, 0], emission.variances[z, 0])


def linear(v):
    return hm.LinearGaussian(1, 2, dynamics=v[0], dynamics_noise=v[1], observation=1, observation_noise=v[2], **NAMES)


def nonlinear(v):
    return hm.NonlinearGaussian(**{name: own for name, own in linear(v).fields().items() if own is not None})


def switching(v):
    """The second mode is never entered."""
    return hm.SwitchingGaussian([1, 0], np.eye(2), [linear(v), linear([0.5, 9, 2])])


def linear_posterior(m, x):
    """The log-likelihood, and the states' means and variances, by conditioning one joint normal."""
    steps, seen = np.arange(len(x)), ~np.isnan(x)
    reach = np.tril(m.dynamics.item() ** np.abs(steps[:, None] - steps))
    mean, spread = reach[:, 0], reach @ np.diag([2, *[m.dynamics_noise.item()] * (len(x) - 1)]) @ reach.T
    total = spread[np.ix_(seen, seen)] + m.observation_noise.item() * np.eye(seen.sum())
    gain = spread[:, seen] @ np.linalg.inv(total)
    score = stats.multivariate_normal(mean[seen], total).logpdf(x[seen])
    return score, mean + gain @ (x - mean)[seen], (spread - gain @ spread[seen]).diagonal()


STAYS = [("transitions", (0, 0)), ("transitions", (1, 1))]
NORMALS = [("means", 0), ("means", 1), ("variances", 0), ("variances", 1)]
KINDS = {
    "hmm": Kind(hmm, [0.9, 0.8, 0, 3, 1, 2], STAYS + NORMALS, ["start"], hmm_joint),
    "semi-markov": Kind(semi_markov, [0, 3, 1, 2], NORMALS, ["start", "durations"], semi_markov_joint),
    "autoregression": Kind(
        autoregression,
        [0.9, 0.8, 0, 3, 0.4, 0.7],
        [*STAYS, *NORMALS[:2], ("coefficients", (0, 0)), ("variances", 0)],
        [],
        autoregression_joint,
    ),
    "network": Kind(
        network,
        [0.9, 0.8, 0, 4, 1.5, 0.3],
        [("a.table", (0, 0)), ("a.table", (1, 1)), ("x.means", (0, 0)), ("x.means", (2, 0)), None, ("x.variances", 0)],
        ["a.start", "b"],
        network_joint,
        4,
    ),
    "linear": Kind(
        linear,
        [0.8, 1, 0.5],
        [("dynamics", (0, 0)), ("dynamics_noise", (0, 0)), ("observation_noise", (0, 0))],
        ["start_mean", "start_covariance", "observation"],
    ),
    "nonlinear": Kind(
        nonlinear,
        [0.8, 1, 0.5],
        [("dynamics", (0, 0)), ("dynamics_noise", (0, 0)), ("observation_noise", (0, 0))],
        ["start_mean", "start_covariance", "observation"],
    ),
    "switching": Kind(
        switching,
        [0.8, 1, 0.5],
        [("0.dynamics", (0, 0)), ("0.dynamics_noise", (0, 0)), ("0.observation_noise", (0, 0))],
        ["start_mean", "start_covariance", "observation", "1"],
    ),
}
