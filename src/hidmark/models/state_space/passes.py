"""Feeds the Kalman kernels: flattened matrices, the smoother's tape, and threads across sequences."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray, read_only
from hidmark.kernels.recursions import kalman
from hidmark.kernels.recursions.kalman_factors import WIDTH
from hidmark.kernels.recursions.kalman_matrices import Matrices, Series
from hidmark.kernels.recursions.kalman_steps import Estimates, Tape, plain
from hidmark.models.state_space.covariances import diffuse_states, finite_part, square_root
from hidmark.models.state_space.rows import Rows, Task, blank_estimates, check_scores
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace

# Short sequences go to a thread together, in runs of about this many rows.
_RUN = 4096
# A term of a Taylor series that is this small beside those before it ends the series.
_LAST_TERM = 1e-18
UNUSED = read_only(np.empty((0, 0, 0)))
NO_TAPE = Tape(np.empty(0), np.empty(0, np.int64), np.empty((0, 0)), np.empty((0, 0)))


class Linear(NamedTuple):
    """One mode's matrices, or stacks of them. In continuous time the first two are the drift and the diffusion."""

    dynamics: FloatArray
    dynamics_noise: FloatArray
    observation: FloatArray
    observation_noise: FloatArray


def packed_start(mean: FloatArray, covariance: FloatArray, log_prob: float = 0.0) -> FloatArray:
    """(1, 1, n + 3, n): see `kalman_steps`."""
    diffuse = diffuse_states(covariance)
    factor = square_root(finite_part(covariance)).T + np.diag(diffuse)
    return read_only(np.vstack([factor, mean, diffuse, np.full(len(mean), log_prob)])[None, None].copy())


def matrices_of(modes: Sequence[Linear], is_continuous: bool = False) -> Matrices:
    errors = [square_root(mode.observation_noise) for mode in modes]
    diagonals = [root.diagonal(axis1=-2, axis2=-1) for root in errors]
    variances = [mode.observation_noise.diagonal(axis1=-2, axis2=-1) for mode in modes]
    correlated = any(np.count_nonzero(root != 0) > np.count_nonzero(own) for root, own in zip(errors, diagonals))
    noiseless = any((own**2 <= 1e-14 * whole).any() for own, whole in zip(diagonals, variances))
    sensor = _flattened([mode.observation for mode in modes]), _flattened(errors)
    if is_continuous:
        flow, rate, reach = _flow(modes)
        return Matrices(UNUSED, UNUSED, *sensor, flow, rate, reach, correlated, noiseless)
    motion = _flattened([mode.dynamics for mode in modes]), _flattened([square_root(m.dynamics_noise) for m in modes])
    return Matrices(*motion, *sensor, UNUSED, 0.0, 0.0, correlated, noiseless)


def _flattened(each: list[FloatArray]) -> FloatArray:
    stacks = [own.reshape(-1, own.shape[-2] * own.shape[-1]) for own in each]
    return read_only(np.ascontiguousarray(stacks[0][None] if len(each) == 1 else np.broadcast_arrays(*stacks)))


def _flow(modes: Sequence[Linear]) -> tuple[FloatArray, float, float]:
    """The Taylor series of F = exp(A t) and of Q, which solves dQ/dt = A Q + Q A' + diffusion; their rate and reach."""
    drift, diffusion = (np.stack([mode[part] for mode in modes]) for part in (0, 1))
    # This is the least norm that the drift has in any units of the state. For chains of integrators it is zero:
    # their series end, and so hold for any gap.
    speed = float(np.abs(np.linalg.eigvals(np.abs(drift))).max())
    rate = max(2 * speed, 1e-9) if speed else 1.0
    identity = np.broadcast_to(np.eye(drift.shape[1]), drift.shape)
    terms = [np.stack([identity, 0 * identity], axis=1), np.stack([drift, diffusion], axis=1) / rate]
    size = np.abs(terms[0])
    while (np.abs(terms[-1]) > (_LAST_TERM * size if speed else 0)).any():
        size = size + np.abs(terms[-1])
        term = drift[:, None] @ terms[-1] / (rate * len(terms))
        term[:, 1] = term[:, 1] + term[:, 1].mT
        terms.append(term)
    flow = np.stack(terms[:-1], axis=1).reshape(len(modes), len(terms) - 1, -1)
    return read_only(flow), rate, 1.0 if speed else np.inf


def bare_series(rows: Rows) -> Series:
    """For a model without inputs."""
    return Series(rows.values[None], UNUSED, rows.gaps, rows.places)


def in_runs(
    run: Callable[[IntArray, FloatArray, Estimates], None], offsets: IntArray, starts: FloatArray, out: Estimates
) -> None:
    """Call `run` with the offsets, starts and estimates of a few sequences at a time, on several threads."""
    if len(offsets) == 2:
        return run(offsets, starts, out)

    def run_some(some: slice) -> None:
        own = out._replace(scores=out.scores[some], ends=out.ends[some])
        run(offsets[some.start : some.stop + 1], starts[some] if len(starts) > 1 else starts, own)

    edges = [0, *(np.flatnonzero(np.diff(offsets[:-1] // _RUN)) + 1).tolist(), len(offsets) - 1]
    parallel_map(run_some, list(map(slice, edges[:-1], edges[1:])))


def run_kalman(
    matrices: Matrices,
    series: Series,
    rows: Rows,
    starts: FloatArray,
    task: Task,
    resumes: bool = False,
    keeps_ends: bool = False,
) -> Estimates:
    def run(offsets: IntArray, starts: FloatArray, out: Estimates) -> None:
        if task is not Task.SMOOTH:
            return kalman.forward(plain(matrices, series, out, NO_TAPE), offsets, starts, resumes)
        own, d = slice(offsets[0], offsets[-1]), rows.values.shape[1]
        with Workspace.borrow() as space:
            tape = blank_tape(space, int(own.stop - own.start), len(offsets) - 1, starts.shape[3], d)
            kalman.forward(plain(matrices, series, out, tape), offsets, starts, resumes)
            kalman.backward(tape, offsets - own.start, d, out.means[own], out.covariances[own])

    out = blank_estimates(rows, starts, task, keeps_ends)
    in_runs(run, rows.offsets, starts, out)
    return check_scores(out, rows, task)


def blank_tape(space: Workspace, steps: int, sequences: int, n: int, d: int) -> Tape:
    """It has room for the longest records. Pages that are never written cost nothing."""
    shifts = space.array("shifts", steps + WIDTH, n)
    shifts[steps:] = 0.0
    records = space.array("records", steps * longest_record(n, d) + WIDTH)
    return Tape(records, space.array("places", steps, dtype=np.int64), shifts, np.zeros((sequences, n)))


def longest_record(n: int, d: int) -> int:
    return 2 + n * (4 * n + d)
