"""The n best paths of one sequence, and paths drawn from its posterior."""

import numpy as np

from hidmark.arrays import FloatArray, IntArray, whole_number
from hidmark.emissions import Emission
from hidmark.emissions.base import as_block
from hidmark.errors import DataError
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations, rule_out
from hidmark.inference.passes import best_paths, log_filtered
from hidmark.kernels.recursions.alternatives import ranked_forward, sample_backward, trace_ranked
from hidmark.kernels.recursions.arcs import Arcs
from hidmark.kernels.recursions.sampling import draw_from_rows
from hidmark.runtime.workspace import Workspace

#: The limit on steps x paths, and for the n best on steps x paths x states.
MOST_CELLS = 500_000_000


def ranked_paths(chain: Chain, emission: Emission, data: Observations, count: int) -> tuple[FloatArray, IntArray]:
    """The log joint probabilities of the `count` best paths, or of all if fewer are possible; and those paths."""
    steps = _checked_length(data)
    count = whole_number("The number of paths", count, 1, MOST_CELLS // (steps * chain.n_states))
    best_paths(chain, emission, data)  # names the cell or the step, if the data is invalid or impossible
    log_density = log_densities(chain, emission, data)
    delta, origins = np.full((2, chain.n_states, count), -np.inf), np.zeros((steps, chain.n_states, count), np.int32)
    delta[0, :, 0] = chain.log_start + log_density[0]
    ranked_forward(*_arcs(chain, data), log_density, delta, origins)
    scores = (delta[(steps - 1) % 2] + chain.log_end[:, None]).ravel()
    lasts = np.argsort(-scores, kind="stable")[: min(count, int((scores > -np.inf).sum()))]
    trace_ranked(origins, lasts, paths := np.empty((len(lasts), steps), np.int64))
    return scores[lasts], paths


def drawn_paths(chain: Chain, emission: Emission, data: Observations, count: int, rng: np.random.Generator) -> IntArray:
    """(count, T) independent draws from the posterior over paths."""
    steps = _checked_length(data)
    paths = np.empty((whole_number("The number of paths", count, 1, MOST_CELLS // steps), steps), np.int64)
    _, log_alpha = log_filtered(chain, emission, data)
    last = log_alpha[-1:] + chain.log_end
    paths[:, -1] = draw_from_rows(np.exp(last - last.max()), np.zeros(count, np.int64), rng)
    sample_backward(*_arcs(chain, data), log_alpha, rng.random(paths.shape), paths)
    return paths


def _checked_length(data: Observations) -> int:
    if len(data.batch) > 1:
        raise DataError("This takes one sequence at a time. Loop over the batch: for sequence in batch.")
    return data.batch.n_rows


def log_densities(chain: Chain, emission: Emission, data: Observations) -> FloatArray:
    """(T, N), for each of the chain's states."""
    block = as_block(data.values)
    emission.block_log_density(block, by_state := np.empty((emission.n_states, block.shape[1])))
    if data.labels is not None:
        rule_out(by_state, as_block(data.labels), chain.transitions.exact)
    return np.ascontiguousarray(by_state[chain.emission_of, : len(data.values)].T)


def _arcs(chain: Chain, data: Observations) -> tuple[Arcs, FloatArray]:
    """With (1, arcs) log weights, or (T, arcs) if they change from row to row."""
    if (by_row := chain.transitions.by_row(data)) is None:
        return chain.transitions.arcs, chain.transitions.arc_list.log_weights[None].copy()
    n_rows = as_block(data.values[:, :1]).shape[1]
    with Workspace.borrow() as space:
        return by_row.arcs, by_row.block_log_weights(lambda name: as_block(getattr(data, name)), n_rows, space).T.copy()
