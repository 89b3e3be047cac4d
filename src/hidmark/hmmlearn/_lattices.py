"""The per-sequence arrays that a subclass's `_accumulate_sufficient_statistics` is given.

The core keeps no forward or backward lattice, so they are rebuilt from its filter, run in each direction.
"""

from collections.abc import Iterator

import numpy as np

from hidmark import inference
from hidmark.arrays import FloatArray, IntArray, safe_log
from hidmark.data.batch import Batch
from hidmark.emissions import LogDensity
from hidmark.inference import Chain, Observations
from hidmark.transitions import Dense


def supplied(log_density: FloatArray, lengths: IntArray | None = None) -> tuple[LogDensity, Observations]:
    """(T, N) log-densities, as the emission and the data that the recursions take."""
    emission = LogDensity(log_density.shape[1])
    return emission, Observations.of(
        log_density if lengths is None else Batch.from_lengths(log_density, lengths), emission
    )


def lattices(
    chain: Chain, log_density: FloatArray, lengths: IntArray, scaling: bool
) -> Iterator[tuple[float, tuple[FloatArray, ...]]]:
    """Each sequence's log-likelihood, with its densities, posteriors, forward lattice and backward lattice.

    The densities and lattices are logarithms, unless `scaling`.
    """
    scores, posteriors = inference.posteriors(chain, *supplied(log_density, lengths))
    filtered, steps = _filter(chain, log_density, lengths)[::2]
    reverse = Chain(np.zeros(chain.n_states), Dense(chain.transitions.weights.T.copy()))
    _, log_ahead, back_steps = (part[::-1] for part in _filter(reverse, log_density[::-1], lengths[::-1]))
    for score, end, length in zip(scores, np.cumsum(lengths), lengths):
        rows = slice(end - length, end)
        with np.errstate(under="ignore", over="ignore"):
            up_to, back = np.cumsum(steps[rows])[:, None], back_steps[rows, None]
            backward = log_ahead[rows] + (np.cumsum(back[::-1])[::-1, None] - back)
            if scaling:
                onwards = score - up_to + steps[rows, None]
                arrays = np.exp(log_density[rows]), posteriors[rows], filtered[rows], np.exp(backward - onwards)
            else:
                arrays = log_density[rows], posteriors[rows], safe_log(filtered[rows]) + up_to, backward
        yield score, arrays


def _filter(chain: Chain, log_density: FloatArray, lengths: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The filtered probabilities, the log weights predicted from the step before, and each step's log-likelihood."""
    filtered = inference.posteriors(chain, *supplied(log_density, lengths), smooth=False)[1]
    with np.errstate(under="ignore"):
        log_predicted = safe_log(np.roll(filtered, 1, axis=0) @ chain.transitions.weights)
    log_predicted[np.cumsum(lengths) - lengths] = chain.log_start
    # Filtered is predicted times density over the step's likelihood, and the likeliest state shows that best.
    best = np.arange(len(filtered)), filtered.argmax(axis=1)
    return filtered, log_predicted, log_predicted[best] + log_density[best] - np.log(filtered[best])
