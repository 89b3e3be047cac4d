"""The core cells beside another version of hidmark, in turns: python -m benchmarks.versions OTHER/src"""

import argparse
import json
import os
import subprocess
import sys

import numpy as np

from benchmarks import peers
from benchmarks.timing import best_time, geometric_mean, milliseconds, print_header, print_row
from benchmarks.workloads import SUITES


def measure():
    cells = [peers.ours(*workload.build()) for workload in SUITES["main"]]
    return [[best_time(calls[operation], 0.05) for operation in peers.OPERATIONS] for calls in cells]


def measure_apart(source=None):
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    return json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.versions"], env=environment))


def compare(source, rounds):
    ours, theirs = np.min([(measure_apart(), measure_apart(source)) for _ in range(rounds)], axis=0)
    print_header("ms / the other version's", *peers.OPERATIONS)
    for workload, *rows in zip(SUITES["main"], ours, theirs):
        print_row(workload, *(f"{milliseconds(a)} / {milliseconds(b)} = **{b / a:.2f}x**" for a, b in zip(*rows)))
    print(f"\nGeometric mean {geometric_mean((theirs / ours).ravel()):.2f}x; lowest {(theirs / ours).min():.2f}x.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="without it, print this version's seconds as JSON")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.source:
        compare(arguments.source, arguments.rounds)
    else:
        print(json.dumps(measure()))
