"""Regressions beside dynamax and depmixS4, and the cost of covariates: python -m benchmarks.regressions PART [FILE]

PART is `steps`, `dynamax` or `depmix`. The last needs Rscript on the path, with depmixS4, and as FILE that package's
`speed` data (https://cran.r-project.org/package=depmixS4) as CSV, with a column `series` that numbers its three runs.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import hidmark as hm
from benchmarks.timing import best_time, milliseconds, print_header, print_row
from hidmark.models.constraints import Constraints

#: A fit has arrived when it is within this many nats of the maximum.
NEAR = 0.1
#: Adam's rate and its steps in each of dynamax's M-steps. The first is its default.
ADAM = [(0.01, 50), (0.05, 10), (0.05, 3), (0.1, 1)]


def sticky(n, stay=0.95):
    return np.where(np.eye(n), stay, (1 - stay) / (n - 1))


def cost_of_steps(rng, n=4):
    start, plain = np.ones(n) / n, hm.Gaussian(2.0 * np.arange(n), np.ones(n))
    odds = np.stack([np.log(sticky(n) / 0.95), rng.normal(0, 0.5, (n, n)) * (1 - np.eye(n))], axis=2)
    slopes, names = rng.normal(0, 0.5, (n, 1)), {"response": "x", "covariates": "c"}
    emissions = {
        "gaussian": hm.Regression(plain.means, slopes, 1.0, **names),
        "bernoulli": hm.GLM(np.linspace(-2, 2, n), slopes, "bernoulli", **names),
        "categorical, 3 symbols": hm.GLM(rng.normal(size=(n, 2)), rng.normal(size=(n, 2, 1)), "categorical", **names),
        "poisson": hm.GLM(np.arange(n), slopes, "poisson", **names),
        "negative binomial": hm.GLM(np.arange(n), slopes, "negative-binomial", sizes=5.0, **names),
        "gamma": hm.GLM(np.arange(n), slopes, "gamma", shapes=5.0, **names),
    }
    base = hm.HMM(start, sticky(n), plain, columns=["x"])
    models = {
        "plain Gaussian": base,
        "a transition covariate": base.replace(transitions=hm.CovariateTransitions(odds, "c")),
    }
    models |= {f"{name} regression": hm.HMM(start, sticky(n), own) for name, own in emissions.items()}

    def step(model, rows):
        given = {"c": rng.normal(size=rows)}
        observed = model.observations(given | {"x": model.sample(given=given, seed=0).observations})
        return best_time(lambda: model.maximize(model.expect(observed)[1], Constraints()), 0.15)

    sizes = (5_000, 100_000, 1_000_000)
    print_header("an EM step with 4 states: ms, and plain steps", *(f"{rows:,} rows" for rows in sizes))
    seconds = {name: np.array([step(model, rows) for rows in sizes]) for name, model in models.items()}
    for name, own in seconds.items():
        print_row(name, *(f"{milliseconds(t)} ({ratio:.1f})" for t, ratio in zip(own, own / seconds["plain Gaussian"])))


def dynamax_time(init, x, y, score, goal, rate, inner, most_seconds):
    """How long its compiled EM steps take to reach the `goal`, in single precision."""
    import jax
    import optax
    from dynamax.hidden_markov_model import LogisticRegressionHMM

    flat = {"initial_probs_concentration": 1 + 1e-6, "transition_matrix_concentration": 1 + 1e-6}
    peer = LogisticRegressionHMM(
        init.n_states, x.shape[2], **flat, m_step_optimizer=optax.adam(rate), m_step_num_iters=inner
    )
    parts = (init.start, init.transitions, init.emission.coefficients, init.emission.intercepts)
    names = ("initial_probs", "transition_matrix", "emission_weights", "emission_biases")
    params, props = peer.initialize(**{name: jax.numpy.array(own) for name, own in zip(names, parts)})
    x, y = jax.numpy.array(x), jax.numpy.array(y, float)

    @jax.jit
    def step(params, state):
        return peer.m_step(params, props, jax.vmap(lambda y, x: peer.e_step(params, y, x)[0])(y, x), state)

    state, seconds = peer.initialize_m_step_state(params, props), 0.0
    jax.block_until_ready(step(*step(params, state)))
    while seconds < most_seconds:
        began = time.perf_counter()
        params, state = jax.block_until_ready(step(params, state))
        seconds += time.perf_counter() - began
        emission = init.emission.replace(intercepts=params.emissions.biases, coefficients=params.emissions.weights)
        if score(hm.HMM(params.initial.probs, params.transitions.transition_matrix, emission)) > goal:
            return seconds
    return np.inf


def beside_dynamax(rng, n, n_inputs, count, length):
    truth = hm.GLM(rng.normal(size=n), rng.normal(0, 2, (n, n_inputs)), "bernoulli")
    x = rng.normal(size=(count, length, n_inputs))
    model = hm.HMM(np.ones(n) / n, sticky(n, 0.98), truth)
    y = model.sample(given=hm.Batch(list(x)), seed=0).observations.reshape(count, length)
    data = hm.Batch(list(np.dstack([y, x])))
    rough = truth.replace(
        intercepts=np.zeros(n), coefficients=0.5 * truth.coefficients + rng.normal(0, 0.3, (n, n_inputs))
    )
    init, observed = hm.HMM(model.start, sticky(n, 0.9), rough), model.observations(data)
    fits = [
        lambda: hm.fit(data, init=init, tol=NEAR / 10, warn=False),
        lambda: hm.fit(data, n, hm.Regression.family(distribution="bernoulli"), start="free", warn=False),
    ]
    goal = hm.fit(data, init=init, warn=False).log_likelihood - NEAR
    assert all(fit().log_likelihood > goal for fit in fits)
    ours, times = [best_time(fit) for fit in fits], [5.0]
    for setting in ADAM[::-1]:
        most = 5.0 if setting == ADAM[0] else min(times)
        times.append(dynamax_time(init, x, y, lambda own: own.log_likelihood(observed).sum(), goal, *setting, most))
    default, tuned = min(times[-1], 5.0), min(times)
    peers = (f"{milliseconds(own)} ({own / ours[0]:.1f}x)" + " or more" * (own == 5) for own in (default, tuned))
    print_row(f"{n} states, {n_inputs} inputs, {count} x {length:,}", *map(milliseconds, ours), *peers)


def beside_depmix(path):
    command = ["Rscript", Path(__file__).with_suffix(".R"), path]
    runs = np.array(subprocess.run(command, capture_output=True, check=True).stdout.split(), float).reshape(-1, 2)
    trials, columns = pd.read_csv(path), {"covariates": "Pacc", "response": "corr", "symbols": ["cor", "inc"]}
    parts = {
        "rt": hm.Regression([5.5, 6.3], [[0], [0]], 0.09, response="rt", covariates="Pacc"),
        "corr": hm.GLM([0, -1], [[0], [0]], "bernoulli", **columns),
    }
    init = hm.HMM([0.5, 0.5], sticky(2, 0.9), hm.Mixed(parts), by="series")
    data, families = init.batch(trials), dict.fromkeys(parts, hm.Regression.family(covariates="Pacc"))
    # Its own criterion is a gain of a millionth of the log-likelihood.
    fits = [lambda: hm.fit(data, init=init, tol=3e-4), lambda: hm.fit(data, 2, families, start="free")]
    reached = [fit().log_likelihood for fit in fits]
    arrived = runs[1:, 0] > max(reached) - NEAR
    assert min(reached) > runs[:, 0].max() - 1e-3 and runs[0, 0] > max(reached) - NEAR, (reached, runs)
    print_header("speed.csv", "log L", "hidmark, ms", "depmixS4, ms", "ratio")
    titles = ["from the same start", f"our whole search; its random starts until one arrives ({arrived.mean():.0%} do)"]
    for title, fit, score, theirs in zip(titles, fits, reached, (runs[0, 1], runs[1:, 1].sum() / arrived.sum())):
        ours = best_time(fit, 1.0)
        print_row(title, f"{score:.4f}", milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.0f}x")


def main(part, *paths):
    rng = np.random.default_rng(0)
    if part == "steps":
        cost_of_steps(rng)
    elif part == "depmix":
        beside_depmix(*paths)
    else:
        titles = ("hidmark, ms", "our whole search", "dynamax's default", "dynamax, tuned")
        print_header("logistic fit from one start", *titles)
        for shape in [(2, 2, 1, 2_000), (3, 4, 50, 1_000), (3, 3, 20, 500)]:
            beside_dynamax(rng, *shape)


if __name__ == "__main__":
    main(*sys.argv[1:])
