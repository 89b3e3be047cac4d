"""Small calls beside jitted dynamax, and how the time grows with the lag, the states and the steps ahead.

python -m benchmarks.everyday [small] [adapter] [growth]
"""

import sys
from functools import partial

import numpy as np
from scipy import sparse

import hidmark as hm
from benchmarks.peers import _dynamax_model
from benchmarks.timing import best_time, print_header, print_row
from benchmarks.workloads import Workload

STEPS, LOOPS, SECONDS = 12, 200, 0.05
SMALL = [
    Workload("diag", 3, 1, 1, STEPS),
    Workload("categorical", 4, 6, 1, STEPS),
    Workload("full", 5, 3, 1, STEPS),
    Workload("diag", 16, 13, 1, STEPS),
    Workload("mixture", 4, 2, 1, STEPS),
    Workload("diag", 6, 2, 1, STEPS, left_right=True),
]


def microseconds(call, loops=LOOPS):
    """The mean over a loop, so that work which is done now and then counts too."""

    def loop():
        for _ in range(loops):
            call()

    return best_time(loop, SECONDS) / loops * 1e6


def dynamax_calls(model, x):
    """In float32, with the parameters compiled in, the data already on the device, and the result left there."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing a short call to a thread only slows it
    peer, emission = _dynamax_model(model)
    given = {"initial_probs": model.start, "transition_matrix": model.transitions, **emission}
    params, _ = peer.initialize(jax.random.PRNGKey(0), **{name: jnp.asarray(own) for name, own in given.items()})
    methods = {
        "log_likelihood": lambda x: peer.marginal_log_prob(params, x),
        "filter": lambda x: peer.filter(params, x).filtered_probs,
        "smooth": lambda x: peer.smoother(params, x).smoothed_probs,
        "viterbi": lambda x: peer.most_likely_states(params, x),
    }
    x, jitted = jnp.asarray(x), {name: jax.jit(method) for name, method in methods.items()}
    return {name: lambda own=own: own(x).block_until_ready() for name, own in jitted.items()}


def small_calls():
    names = ["log_likelihood", "filter", "smooth", "viterbi", "push", "push, lag 1,000"]
    print_header(f"{STEPS} steps: microseconds (times dynamax's speed)", *names)
    for workload in SMALL:
        model, x, _ = workload.build()
        theirs, ours = dynamax_calls(model, x), our_calls(model, x)
        for name, call in theirs.items():
            np.testing.assert_allclose(ours[name](), call(), rtol=1e-3, atol=1e-4)
        peer = {name: microseconds(call) for name, call in theirs.items()}
        own = {name: microseconds(call) for name, call in ours.items()}
        # A push stands beside the peer's quickest call on all the steps.
        cells = (f"{own[name]:.1f} ({peer.get(name, peer['log_likelihood']) / own[name]:.1f}x)" for name in names)
        print_row(str(workload).rpartition(",")[0], *cells)


def adapter_calls():
    import hmmlearn.hmm

    import hidmark.hmmlearn.hmm

    model, x, _ = SMALL[0].build()
    print_header(f"adapter, {STEPS} steps", "hmmlearn, microseconds", "hidmark", "times")
    both = [own.GaussianHMM(3, implementation="scaling") for own in (hmmlearn.hmm, hidmark.hmmlearn.hmm)]
    for own in both:
        own.startprob_, own.transmat_ = model.start, model.transitions
        own.means_, own.covars_ = model.emission.means, model.emission.variances
    for name in ("score", "predict_proba", "predict"):
        calls = [partial(getattr(own, name), x) for own in both]
        np.testing.assert_allclose(*(call() for call in calls), atol=1e-10)
        theirs, ours = map(microseconds, calls)
        print_row(name, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}")


def our_calls(model, x):
    checked = model.stream()
    np.testing.assert_allclose([checked.push(row) for row in x], model.filter(hm.Batch([x])).probs, atol=1e-12)
    return {
        "log_likelihood": lambda: model.log_likelihood(x),
        "filter": lambda: model.filter(x).probs,
        "smooth": lambda: model.smooth(x).probs,
        "viterbi": lambda: model.viterbi(x).states,
        "push": pusher(model, x, 0),
        "push, lag 1,000": pusher(model, x, 1000),
    }


def pusher(model, x, lag):
    """Its stream is full, so every push gives an answer."""
    stream, row = model.stream(lag), x[-1]
    stream.extend(np.resize(x, (lag + 1, x.shape[1])))
    return lambda: stream.push(row)


def walk(n, jumps):
    """A sparse chain on a ring, which moves by one of the `jumps`."""
    sources, weights = np.arange(n).repeat(len(jumps)), np.random.default_rng(0).dirichlet(np.full(len(jumps), 9), n)
    matrix = sparse.csr_array((weights.ravel(), (sources, (sources + np.tile(jumps, n)) % n)))
    model = hm.HMM(np.full(n, 1 / n), matrix, hm.Gaussian(np.zeros(n), 1.0))
    np.testing.assert_allclose((shares := model.stationary_distribution()) @ matrix, shares, rtol=1e-9)
    return model


def growth():
    model, x, _ = SMALL[0].build()
    level = hm.LinearGaussian(0, 1, dynamics=1, dynamics_noise=1, observation=1, observation_noise=1)
    jobs = {
        "push, by lag": (10, lambda lag: microseconds(pusher(model, x, lag), max(2 * lag, LOOPS))),
        "state-space push, by lag": (10, lambda lag: microseconds(pusher(level, x, lag), max(lag, LOOPS))),
        "forecast, by steps": (10, lambda steps: microseconds(lambda: model.forecast(x, steps), 1)),
        "stationary distribution of a ring, by states": (20, lambda n: long_run(walk(n, [-1, 0, 1]))),
        "the same of a torus": (20, lambda n: long_run(walk(n, [-1, 1, int(n**0.5), -int(n**0.5)]))),
        "score_rows, by rows": (100, lambda n: microseconds(partial(model.score_rows, np.resize(x, n)), 1)),
    }
    print_header("microseconds", "smallest size", "there", "10 times", "100 times", "1,000 times")
    for name, (size, timed) in jobs.items():
        print_row(name, size, *(f"{timed(size * 10**power):,.1f}" for power in range(4)))


def long_run(model):
    return microseconds(model.stationary_distribution, 1)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["small", "adapter", "growth"]:
        {"small": small_calls, "adapter": adapter_calls, "growth": growth}[part]()
        print()
