"""What standard errors cost for each free parameter, in EM steps of the same model on the same data.

python -m benchmarks.standard_errors [WORD ...]    # only the cases whose names hold one of the words
"""

import sys

import numpy as np

import hidmark as hm
from benchmarks.timing import best_time, milliseconds, print_header, print_row


def sticky(n_states, emission, moves=None):
    moves = np.ones((n_states, n_states)) if moves is None else moves
    matrix = 0.9 * np.eye(n_states) + 0.1 * moves / moves.sum(axis=1, keepdims=True)
    return hm.HMM(np.full(n_states, 1 / n_states), matrix, emission)


def gaussian(n_states, n_columns, unit=1.0):
    means = 2.0 * np.arange(n_states)[:, None] + np.random.default_rng(0).normal(0, 0.5, (n_states, n_columns))
    return hm.Gaussian(unit * means, np.full(means.shape, unit**2))


def cases():
    """Each is a name, the truth, its rows and sequences, and the family that is fitted."""
    symbols = hm.Categorical(np.random.default_rng(0).dirichlet(np.full(8, 0.5), 3))
    ring = np.roll(np.eye(6), 1, axis=1)
    yield "Gaussian, 2 states", sticky(2, gaussian(2, 1)), 1000, 1, "gaussian"
    yield "Poisson, 3 states", sticky(3, hm.Poisson([2, 9, 20])), 5000, 1, "poisson"
    yield "Gaussian, 4 states, 3 columns", sticky(4, gaussian(4, 3)), 100_000, 1, "gaussian"
    yield "Gaussian in units of 10,000", sticky(3, gaussian(3, 2, 1e4)), 50_000, 1, "gaussian"
    yield "Gaussian, 6 states, 24 moves never made", sticky(6, gaussian(6, 2), ring), 20_000, 1, "gaussian"
    yield "8 symbols, 3 states, 500 sequences", sticky(3, symbols), 100, 500, "categorical"
    yield "gamma, 3 states", sticky(3, hm.Gamma([1, 5, 20], [0.5, 2, 6])), 20_000, 1, "gamma"


def main():
    print_header("model", "rows", "parameters", "EM step, ms", "standard errors, ms", "steps for each parameter")
    for name, truth, length, sequences, family in cases():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        fit = hm.fit(truth.sample(length, seed=0, sequences=sequences).data, truth.n_states, family, warn=False)
        step = best_time(lambda fit=fit: fit.model.maximize(fit.evidence.expect(fit.model)[1], fit.constraints), 0.05)
        errors = best_time(lambda fit=fit: hm.standard_errors(fit), 0.1, least=2)
        ratio = f"{errors / step / fit.n_parameters:.1f}"
        print_row(name, f"{fit.n_rows:,}", fit.n_parameters, milliseconds(step), milliseconds(errors), ratio)


if __name__ == "__main__":
    main()
