"""Chains that are not plain, beside what they should cost: python -m benchmarks.chains"""

import argparse

import numpy as np

import hidmark as hm
from benchmarks.core import OPERATIONS, describe, measure, restart_with_avx2_only
from benchmarks.timing import best_time, milliseconds, print_header, print_row
from benchmarks.workloads import Workload
from hidmark.models.durations import hazards_of

LEFT_RIGHT = [
    Workload("diag", 6, 1, 1, 300_000, left_right=True),
    Workload("categorical", 6, 8, 1, 123_457, left_right=True),
    Workload("diag", 4, 3, 1, 1_000_003, left_right=True),
]
STEPS = 5


def left_right():
    print_header("hidmark's ms / the fastest peer's", *OPERATIONS)
    for workload in LEFT_RIGHT:
        print_row(workload, *(describe(*cell) for cell in measure(workload, ["hmmlearn", "dynamax"])))


def em_step(model, data):
    """The time that one more step adds to a fit."""
    short, long = (best_time(lambda k=k: hm.fit(data, init=model, max_iter=k, tol=None)) for k in (1, 1 + STEPS))
    return (long - short) / STEPS


def durations():
    print_header("EM step, 4 states", "plain, ms", "durations up to 40, ms", "plain steps")
    emission, jumps = hm.Gaussian([0, 2, 4, 6], np.ones(4)), (1 - np.eye(4)) / 3
    fields = hm.SemiMarkov.fields_for(hazards_of(np.log([[5, 3], [10, 4], [15, 6], [20, 8]]), 40))
    plain = hm.HMM(np.full(4, 0.25), 0.9 * np.eye(4) + 0.1 * jumps, emission)
    for family, sequences, steps in [
        ("negative-binomial", 1, 10_000),
        ("negative-binomial", 1, 200_000),
        ("negative-binomial", 333, 301),
        ("free", 1, 200_000),
    ]:
        model = hm.SemiMarkov(plain.start, jumps, emission, family=family, **fields)
        x = np.concatenate([model.sample(steps, seed).observations for seed in range(sequences)])
        base, own = (em_step(each, hm.Batch.from_lengths(x, [steps] * sequences)) for each in (plain, model))
        print_row(f"{family}, {sequences} x {steps:,}", milliseconds(base), milliseconds(own), f"**{own / base:.1f}**")


if __name__ == "__main__":
    parts = {"left-right": left_right, "durations": durations}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--avx2", action="store_true", help="as on a processor without AVX-512")
    arguments = parser.parse_args()
    if arguments.avx2:
        restart_with_avx2_only()
    for part in arguments.parts:
        parts[part]()
        print()
