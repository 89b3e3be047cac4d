"""What this machine can do at best, and so the least time that each operation could take on it."""

from functools import cache

import numpy as np
from numba import njit

from benchmarks.timing import best_time
from hidmark.kernels.simd.pointer import vectors
from hidmark.kernels.simd.vector import HAS_AVX512, fma, sum_lanes
from hidmark.runtime.threads import parallel_map, thread_count

# Enough independent sums to fill the pipelines, and few enough to stay in registers.
_SUMS = 128 if HAS_AVX512 else 32
_ROUNDS = 2_000_000
#: Multiply-adds in one exponential to full precision.
_EXP = 16


@njit(nogil=True)
def _multiply_adds(starts):
    sums, factor = vectors(starts, _SUMS)[0], starts[0]
    for _ in range(_ROUNDS):
        sums = fma(sums, factor, 1e-9)
    return sum_lanes(sums)


@cache
def peaks():
    """float64 multiply-adds a second, and bytes a second copied into fresh memory, on all threads."""
    threads = thread_count()
    starts, arrays = [np.linspace(0.5, 0.6, _SUMS)] * threads, [np.ones(4_000_000) for _ in range(threads)]
    arithmetic = threads * _SUMS * _ROUNDS / best_time(lambda: parallel_map(_multiply_adds, starts))
    return arithmetic, 2 * threads * arrays[0].nbytes / best_time(lambda: parallel_map(np.copy, arrays))


def least_time(workload, operation):
    """The time for the textbook arithmetic, or for reading the input and writing the output, whichever is more."""
    n, d = workload.n_states, 1 if workload.family == "categorical" else workload.size
    emission = (
        n * {"categorical": 1, "diag": 2 * d, "full": d * (d + 3) // 2, "mixture": 4 * (2 * d + _EXP)}[workload.family]
    )
    arcs = 2 * n if workload.left_right else n * n
    score = emission + n * (_EXP + 2) + arcs
    smooth = score + arcs + 2 * n
    # An EM step, as `fit` takes it, reads the data again to score the new model.
    work = {
        "score": score,
        "smooth": smooth,
        "Viterbi": emission + 2 * arcs + n,
        "EM step": smooth + arcs + emission + score,
    }
    numbers = {"score": d, "smooth": d + n, "Viterbi": d + 1, "EM step": 2 * d}
    arithmetic, memory = peaks()
    return workload.sequences * workload.steps * max(work[operation] / arithmetic, 8 * numbers[operation] / memory)
