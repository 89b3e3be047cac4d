"""How the time of a default fit grows with each dimension: python -m benchmarks.fit_growth"""

import warnings
from dataclasses import replace

import hidmark as hm
from benchmarks.timing import best_time, milliseconds, print_header, print_row
from benchmarks.workloads import Workload

#: Each dimension, the field that holds it, and the smaller of its two problems.
DIMENSIONS = [
    ("columns", "size", Workload("diag", 3, 100, 1, 2000)),
    ("rows", "steps", Workload("diag", 3, 4, 1, 10_000)),
    ("ids", "sequences", Workload("diag", 3, 4, 1000, 10)),
    ("symbols", "size", Workload("categorical", 3, 100, 1, 20_000)),
    ("states", "n_states", Workload("diag", 4, 8, 1, 10_000)),
]


def seconds(workload):
    _, x, lengths = workload.build()
    data, family = hm.Batch.from_lengths(x, lengths), "categorical" if workload.family == "categorical" else None
    return best_time(lambda: hm.fit(data, workload.n_states, family), 0, 1)


def main():
    warnings.simplefilter("ignore")
    print_header("ten times the", "from", "ms", "then", "ratio")
    for name, field, small in DIMENSIONS:
        before, after = seconds(small), seconds(replace(small, **{field: 10 * getattr(small, field)}))
        print_row(name, small, milliseconds(before), milliseconds(after), f"{after / before:.1f}")


if __name__ == "__main__":
    main()
