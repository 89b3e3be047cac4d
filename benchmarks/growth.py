"""Time and memory as states, symbols and rows grow tenfold: python -m benchmarks.growth"""

import argparse
import tracemalloc

import numpy as np
from scipy import sparse

import hidmark as hm
from benchmarks import peers
from benchmarks.timing import best_time, milliseconds, print_header, print_row
from hidmark.runtime import workspace


def symbols(n_states=8, n_symbols=20, sequences=1, steps=100_000, transitions=None):
    rng = np.random.default_rng(0)
    if transitions is None:
        transitions = 0.8 * np.eye(n_states) + 0.2 * rng.dirichlet(np.ones(n_states), n_states)
    emission = hm.Categorical(rng.dirichlet(np.ones(n_symbols), n_states))
    model = hm.HMM(np.full(n_states, 1 / n_states), transitions, emission)
    return model, rng.integers(n_symbols, size=(sequences * steps, 1)), np.full(sequences, steps)


def band(n_states, ring):
    """Each state stays, or moves on by one or two."""
    sources = np.arange(n_states).repeat(3)
    targets = sources + np.tile([0, 1, 2], n_states)
    targets = targets % n_states if ring else np.minimum(targets, n_states - 1)
    return sparse.csr_array((np.full(len(sources), 1 / 3), (sources, targets)))


#: What grows: its sizes, how much more arithmetic each tenfold takes, and the model and data.
DIMENSIONS = {
    "states, dense": ((10, 100, 1000), 100, lambda n: symbols(n, sequences=16, steps=100)),
    "states, a ring": ((30, 300, 3000), 10, lambda n: symbols(n, steps=5000, transitions=band(n, True))),
    "states, left-right": ((30, 300, 3000), 10, lambda n: symbols(n, steps=5000, transitions=band(n, False))),
    "symbols": ((1000, 10_000, 100_000), 1, lambda size: symbols(n_symbols=size, steps=1_000_000)),
    "rows": ((30_000, 300_000, 3_000_000), 10, lambda steps: symbols(steps=steps)),
    "rows, left-right": (
        (30_000, 300_000, 3_000_000),
        10,
        lambda steps: symbols(steps=steps, transitions=band(8, False)),
    ),
    "sequences of 10 rows": ((3000, 30_000, 300_000), 10, lambda count: symbols(sequences=count, steps=10)),
}


def peak_megabytes(call):
    """With the result, and with the working memory that is otherwise kept between calls."""
    workspace._idle.clear()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", nargs="+", default=list(DIMENSIONS), choices=list(DIMENSIONS))
    print_header("ms, MB", "size", *peers.OPERATIONS)
    for name in parser.parse_args().dimensions:
        sizes, arithmetic, build = DIMENSIONS[name]
        for size in sizes:
            calls = peers.ours(*build(size)).values()
            cells = [f"{milliseconds(best_time(call, 0.02, 1))}, {peak_megabytes(call):.1f}" for call in calls]
            print_row(f"{name} (work x{arithmetic})" if size == sizes[0] else "", f"{size:,}", *cells)


if __name__ == "__main__":
    main()
