"""How often `fit.diagnostics` doubts a true model, and how often it doubts a wrong one, in seeded simulations.

python -m benchmarks.doubts [SEEDS]
"""

import sys
import time
from collections import Counter

import numpy as np

import hidmark as hm
from benchmarks.timing import milliseconds, print_header, print_row

KINDS = ("autocorrelated", "geometric", "nearly unused", "collapsed", "same emission", "converged")
MOVES, THREE = [[0.95, 0.05], [0.1, 0.9]], [[0.9, 0.07, 0.03], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]]
LEVELS = hm.Gaussian([0, 3], [1, 2])


def hmm(emission, moves=MOVES, **options):
    return hm.HMM(np.full(len(moves), 1 / len(moves)), moves, emission, **options)


def drawn(truth, length, family, sequences=None, missing=0.0, n_states=None, **options):
    def fit(seed):
        data = truth.sample(length, seed, sequences=sequences).data
        if missing:
            cells = data.numbers()
            data = data.with_values(np.where(np.random.default_rng(seed).random(cells.shape) < missing, np.nan, cells))
        return hm.fit(data, n_states or truth.n_states, family, warn=False, **options)

    return fit


def with_absent_rows(seed):
    times = np.flatnonzero(np.random.default_rng(seed).random(3000) < 0.7)
    table = {"t": times, "x": hmm(LEVELS).sample(3000, seed).observations[times]}
    return hm.fit(table, 2, "gaussian", time="t", warn=False)


def lagged(slope):
    return hmm(hm.Regression([0, 3], [[slope], [slope]], [1, 1], lags=1))


def timed(lengths):
    return hm.SemiMarkov([0.5, 0.5], [[0, 1], [1, 0]], LEVELS, [np.divide(lengths, np.sum(lengths))] * 2)


def true_models():
    """Each with the share of the seeds that it gets."""
    symbols = hm.Categorical([[0.6, 0.3, 0.05, 0.05], [0.05, 0.15, 0.3, 0.5]])
    wide = hm.Gaussian(np.outer([0, 1], np.ones(30)), np.ones((2, 30)))
    onward = hm.HMM([1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]], hm.Gaussian([0, 3, 6], [1, 1, 1]))
    from_one = hm.HMM([1, 0], MOVES, hm.Gaussian([0, 1.5], [1, 1]))
    steady = timed([0, 0, 1, 3, 6, 8, 6, 3, 1])
    yield "Gaussian, 60 rows", drawn(hmm(LEVELS), 60, "gaussian"), 1
    yield "Gaussian, 300 rows", drawn(hmm(LEVELS), 300, "gaussian"), 1
    yield "Gaussian, overlapping, 2,000 rows", drawn(hmm(hm.Gaussian([0, 0], [1, 4])), 2000, "gaussian"), 1
    yield "Gaussian, a million rows", drawn(hmm(LEVELS), 1_000_000, "gaussian"), 0.05
    yield "Gaussian, long stays", drawn(hmm(LEVELS, [[0.998, 0.002], [0.003, 0.997]]), 50_000, "gaussian"), 0.2
    yield "Gaussian, a rare state", drawn(hmm(LEVELS, [[0.9995, 0.0005], [0.1, 0.9]]), 50_000, "gaussian"), 0.2
    yield "Gaussian, 30 columns, 20% missing", drawn(hmm(wide), 500, "gaussian", missing=0.2), 0.2
    yield "Gaussian, 30% of rows absent", with_absent_rows, 0.5
    yield "Gaussian, 2,000 ids of 15 rows", drawn(hmm(LEVELS), 15, "gaussian", 2000), 0.2
    yield "Gaussian, overlapping, 5,000 ids from one state", drawn(from_one, 8, "gaussian", 5000), 0.1
    yield "Gaussian, left-right, 800 ids", drawn(onward, 40, "gaussian", 800, topology="left-right"), 0.2
    yield "Poisson, 3 states, 30% missing", drawn(hmm(hm.Poisson([1, 6, 15]), THREE), 800, "poisson", missing=0.3), 1
    yield "categorical, 20 ids", drawn(hmm(symbols), 100, "categorical", 20), 1
    yield "gamma", drawn(hmm(hm.Gamma([1, 5], [1, 3])), 1000, "gamma"), 0.5
    yield "von Mises", drawn(hmm(hm.VonMises([3, 0], [1, 4])), 1000, "von-mises"), 0.5
    yield "autoregression", drawn(lagged(0.6), 1000, hm.Regression.family(lags=1)), 0.5
    yield "semi-Markov", drawn(steady, 1000, "gaussian", durations="free", max_duration=12), 0.1


def wrong_models():
    yield "autoregression of 0.5, as Gaussian", drawn(lagged(0.5), 1000, "gaussian"), 0.2
    yield "autoregression of 0.9, as Gaussian, 200 rows", drawn(lagged(0.9), 200, "gaussian"), 0.2
    yield "stays of 15 to 25, as geometric", drawn(timed([0] * 14 + [1] * 11), 1000, "gaussian"), 0.2
    yield "stays of 2 or 60, as geometric", drawn(timed([0, 3] + [0] * 57 + [1]), 4000, "gaussian"), 0.2
    yield "3 states, as 1", drawn(hmm(hm.Poisson([1, 6, 15]), THREE), 300, "poisson", n_states=1), 0.2


def main(n_seeds=200):
    for title, cases in (("true model", true_models()), ("wrong model", wrong_models())):
        print_header(title, "fits", "doubted", "why", "ms to read")
        for name, fit, share in cases:
            doubts, seconds = [], np.inf
            for result in map(fit, range(max(round(share * n_seeds), 1))):
                began = time.perf_counter()
                doubts.append(" ".join(result.diagnostics))
                seconds = min(seconds, time.perf_counter() - began)
            why = Counter(kind for text in doubts for kind in KINDS if kind in text)
            reasons = ", ".join(f"{kind} {count}" for kind, count in why.items())
            print_row(name, len(doubts), sum(map(bool, doubts)), reasons, milliseconds(seconds))
        print()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
