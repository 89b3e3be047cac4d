"""Default fits of small data beside hmmlearn's default fit: python -m benchmarks.small_fits

hmmlearn takes at most ten steps from one start, in its default mode ("log") and in its faster one ("scaling").
Each of our cells has the time, the ratios to those two, and our log-likelihood less hmmlearn's.
"""

import argparse
import logging
import warnings
from functools import partial

import hmmlearn.hmm
import numpy as np
from threadpoolctl import threadpool_limits

import hidmark as hm
from benchmarks.timing import best_time, milliseconds, print_header, print_row
from benchmarks.workloads import SUITES, Workload
from hidmark.hmmlearn import hmm

SMALL_FITS = [
    Workload("diag", 2, 1, 1, 300),
    Workload("diag", 3, 1, 1, 1000),
    Workload("diag", 5, 1, 1, 4000),
    Workload("diag", 4, 3, 1, 2000),
    Workload("diag", 3, 6, 20, 50),
    Workload("full", 2, 2, 1, 500),
    Workload("full", 4, 4, 10, 300),
    Workload("categorical", 2, 4, 1, 400),
    Workload("categorical", 3, 6, 1, 2000),
    Workload("categorical", 5, 8, 100, 30),
    Workload("poisson", 2, 1, 1, 300),
    Workload("poisson", 4, 2, 8, 400),
]
ESTIMATORS = {"categorical": "CategoricalHMM", "poisson": "PoissonHMM", "diag": "GaussianHMM", "full": "GaussianHMM"}


def drawn(workload, seed):
    if workload.family != "poisson":
        return workload.build(seed)[1:]
    rng, n = np.random.default_rng(seed), workload.n_states
    rates = rng.permuted(np.tile((1 + np.arange(n)) ** 2.0, (workload.size, 1)), axis=1).T
    model = hm.HMM(np.full(n, 1 / n), 0.8 * np.eye(n) + 0.2 * rng.dirichlet(np.ones(n), n), hm.Poisson(rates))
    x = np.concatenate([model.sample(workload.steps, rng).observations for _ in range(workload.sequences)])
    return x, np.full(workload.sequences, workload.steps)


def fitters(workload, x, lengths):
    """The same fit through the library, the adapter and hmmlearn."""
    form = {"covariance_type": workload.family} if workload.family in ("diag", "full") else {}
    family = hm.Gaussian.family(covariance=workload.family) if form else workload.family

    def estimator(module, **mode):
        kind = getattr(module, ESTIMATORS[workload.family])
        return kind(workload.n_states, random_state=0, **mode, **form).fit(x, lengths)

    def library():
        return hm.fit(hm.Batch.from_lengths(x, lengths), workload.n_states, family)

    return library, partial(estimator, hmm), partial(estimator, hmmlearn.hmm)


def fixed_costs():
    """What `fit` adds to the two passes that one step from a given model needs."""
    print_header("one EM step", "through fit, ms", "its two passes, ms")
    for workload in (SMALL_FITS[1], *SUITES["main"][:3]):
        model, x, lengths = workload.build()
        data = hm.Batch.from_lengths(x, lengths)
        observed = model.observations(data)
        whole = best_time(partial(hm.fit, data, init=model, max_iter=1, tol=None), 0.1)
        passes = sum(best_time(partial(call, observed), 0.1) for call in (model.expect, model.log_likelihoods))
        print_row(workload, milliseconds(whole), milliseconds(passes))


def default_fits(seed):
    print_header("workload", "hmmlearn: log, scaling", "library", "adapter")
    ratios = []
    for workload in SMALL_FITS:
        x, lengths = drawn(workload, seed)
        library, adapter, peer = fitters(workload, x, lengths)
        with threadpool_limits(1):  # on so few rows, threads only slow it
            theirs = np.array([best_time(partial(peer, implementation=mode), 0.02, 2) for mode in ("log", "scaling")])
            their_score = peer().score(x, lengths)
        ours = [best_time(call, 0.02, 2) for call in (library, adapter)]
        gains = np.array([library().log_likelihood, adapter().score(x, lengths)]) - their_score
        ratios.append([theirs / own for own in ours])
        cells = (f"{milliseconds(own)}: {describe(theirs / own)}, {gain:+.0f}" for own, gain in zip(ours, gains))
        print_row(workload, ", ".join(map(milliseconds, theirs)), *cells)
    print_row("geometric mean", "", *map(describe, np.exp(np.log(ratios).mean(axis=0))))


def describe(ratios):
    return ", ".join(f"{ratio:.2f}x" for ratio in ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the data")
    seed = parser.parse_args().seed
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    default_fits(seed)
    print()
    fixed_costs()


if __name__ == "__main__":
    main()
