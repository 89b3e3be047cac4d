"""Samples of a model whose exact states are entered between visits, and recorded at that very time."""

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.base import as_block
from hidmark.errors import ModelError
from hidmark.inference import Observations
from hidmark.runtime.workspace import Workspace
from hidmark.transitions import Continuous

_BISECTIONS = 40


def ended_exactly(
    transitions: Continuous, visits: Observations, path: IntArray, rng: np.random.Generator
) -> tuple[IntArray, Batch]:
    """From the `path` at the visits: each sequence ends at its first row in an exact state, moved back to the entry."""
    if transitions.rule.free[list(transitions.exact)].any():
        raise ModelError("An exact state that can be left cannot be sampled. Use model.replace(exact=None).")
    batch, is_exact = visits.batch, np.isin(path, transitions.exact)
    firsts = batch.offsets[:-1]
    lengths = np.minimum(np.add.reduceat(~is_exact, firsts, dtype=np.int64) + 1, batch.lengths)
    ended, lasts = batch.windows(firsts, lengths), firsts + lengths - 1
    ended.single, enters = batch.single, is_exact[lasts] & (lengths > 1)
    if enters.any():
        times, rows = np.array(ended.times), ended.offsets[1:][enters] - 1
        shares = _shares_before_entry(transitions, visits, path, lasts[enters], rng)
        times[rows] = times[rows - 1] + shares * (times[rows] - times[rows - 1])
        ended.times = times
    return path[np.arange(ended.n_rows) + np.repeat(firsts - ended.offsets[:-1], lengths)], ended


def _shares_before_entry(
    transitions: Continuous, visits: Observations, path: IntArray, rows: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Of the gaps before these rows. The chance of having entered only grows with time, so bisection inverts it."""
    by_row, arcs = transitions.by_row(visits), path[rows] * transitions.n_states + path[rows - 1]

    def log_entered(shares: FloatArray) -> FloatArray:
        blocks = {"gaps": as_block(visits.gaps[rows] * shares[:, None])}
        blocks |= {} if visits.covariates is None else {"covariates": as_block(visits.covariates[rows])}
        with Workspace.borrow() as space:
            log_weights = by_row.block_log_weights(blocks.__getitem__, blocks["gaps"].shape[1], space)
        return log_weights[arcs, np.arange(len(rows))]

    shares, target = np.full(len(rows), 0.5), log_entered(np.ones(len(rows))) - rng.exponential(size=len(rows))
    for halving in range(2, _BISECTIONS):
        shares += np.where(log_entered(shares) < target, 1, -1) * 0.5**halving
    return shares
