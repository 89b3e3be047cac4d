"""Score, smooth, Viterbi and one EM step, beside the fastest peer in each cell: python -m benchmarks.core"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import peers, recorded
from benchmarks.limits import least_time, peaks
from benchmarks.peers import OPERATIONS
from benchmarks.timing import best_time, geometric_mean, milliseconds, print_header, print_row
from benchmarks.workloads import SUITES

#: The environment in which hidmark and every peer use no more than AVX2.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+sse4.2,+popcnt",
    "NPY_ENABLE_CPU_FEATURES": "X86_V3",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def agree(operation, model, x, lengths, ours, theirs):
    """Whether a float64 peer's result equals ours. Tied paths may differ, so paths are compared by probability."""
    if operation == "Viterbi":
        return np.isclose(path_score(model, x, lengths, ours), path_score(model, x, lengths, theirs), rtol=1e-10)
    if operation == "EM step":  # hmmlearn leaves the rows of unvisited states at zero
        return np.allclose(ours[theirs.sum(axis=1) > 0.5], theirs[theirs.sum(axis=1) > 0.5], rtol=1e-6, atol=1e-8)
    return np.allclose(ours, theirs, rtol=1e-9, atol=1e-7)


def path_score(model, x, lengths, path):
    firsts = np.cumsum(lengths) - lengths
    probabilities = np.concatenate([[1.0], model.transitions[path[:-1], path[1:]]])
    probabilities[firsts] = model.start[path[firsts]]
    return np.log(probabilities).sum() + model.emission.log_density(x)[np.arange(len(x)), path].sum()


def time_peer(call, to_beat):
    """A peer that is far behind another is timed once. Its first run, which may compile, never counts."""
    result = call()
    began = time.perf_counter()
    call()
    once = time.perf_counter() - began
    return result, once if once > 1.5 * to_beat else min(once, best_time(call, 0.2, 2))


def measure(workload, libraries):
    """For each operation: our time, the best peer's time, and that peer."""
    model, x, lengths = workload.build()
    ours = peers.ours(model, x, lengths)
    times = {operation: best_time(ours[operation]) for operation in OPERATIONS}
    best, checked = dict.fromkeys(OPERATIONS, (np.inf, "")), set()
    for library in libraries:
        for name, theirs in peers.PEERS[library](model, x, lengths):
            for operation in OPERATIONS:
                try:
                    result, seconds = time_peer(theirs[operation], best[operation][0])
                except ValueError:  # hmmlearn's scaling mode gives up when it underflows
                    continue
                best[operation] = min(best[operation], (seconds, name))
                if name == "hmmlearn" and agree(operation, model, x, lengths, ours[operation](), result):
                    checked.add(operation)
    if "hmmlearn" in libraries and checked != set(OPERATIONS):
        raise SystemExit(f"{workload}: results differ from hmmlearn's in {set(OPERATIONS) - checked}")
    return [(times[operation], *best[operation]) for operation in OPERATIONS]


def restart_with_avx2_only():
    """The libraries read these settings when they are imported."""
    if not AVX2_ONLY.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_ONLY)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="*", default=list(SUITES), choices=list(SUITES))
    parser.add_argument("--peers", nargs="*", default=list(peers.PEERS), choices=list(peers.PEERS))
    parser.add_argument("--avx2", action="store_true", help="as on a processor without AVX-512")
    parser.add_argument("--real", type=Path, metavar="DATA", help="also the real inputs of recorded.py")
    arguments = parser.parse_args()
    if arguments.avx2:
        restart_with_avx2_only()
    print("Each cell: hidmark's ms / the fastest peer's ms (its initial) = ratio")
    suites = {name: SUITES[name] for name in arguments.suites}
    suites |= {"real": recorded.workloads(arguments.real)} if arguments.real else {}
    for suite, workloads in suites.items():
        print()
        print_header(f"workload ({suite})", *OPERATIONS)
        ratios, shares = [], {}
        for workload in workloads:
            cells = measure(workload, arguments.peers)
            ratios += [theirs / ours for ours, theirs, _ in cells]
            if suite == "main":
                shares[workload] = [least_time(workload, name) / cell[0] for name, cell in zip(OPERATIONS, cells)]
            print_row(workload, *(describe(*cell) for cell in cells))
        if arguments.peers:
            print(f"\nGeometric mean {geometric_mean(ratios):.1f}x; lowest {min(ratios):.1f}x.")
        if suite == "main":
            arithmetic, memory = peaks()
            print(f"\nThe limits: {arithmetic / 1e9:.0f} G multiply-adds and {memory / 1e9:.0f} GB a second.\n")
            print_header("share of the limit", *OPERATIONS)
            for workload, own in shares.items():
                print_row(workload, *(f"{share:.0%}" for share in own))


def describe(ours, theirs, peer):
    return milliseconds(ours) + (f" / {milliseconds(theirs)} ({peer[0]}) = **{theirs / ours:.1f}x**" if peer else "")


if __name__ == "__main__":
    main()
