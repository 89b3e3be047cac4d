"""The time and size of the HTML report, on small and large data.

python -m benchmarks.report [FOLDER]    # keeps the pages there
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hidmark as hm
from benchmarks.timing import print_header, print_row


def main(folder):
    emission = hm.Mixed({"load": hm.Gaussian([0, 3, 8], [1, 2, 4]), "errors": hm.Poisson([1, 4, 9])})
    truth = hm.HMM([0.4, 0.3, 0.3], 0.997 * np.eye(3) + 0.001, emission, by="host", time="stamp")
    print_header("rows", "ids", "seconds", "MB")
    for length, ids in ((2000, 1), (1_000_000, 1), (200, 5000)):
        table = dict(zip(truth.observed_columns, truth.sample(length, 0, sequences=ids).observations.T))
        table["host"] = np.arange(ids).repeat(length)
        table["stamp"] = np.datetime64("2024-01-01T00:00") + np.tile(np.arange(length), ids)
        fit, path = truth.fit(table), Path(folder, f"{length}x{ids}.html")
        began = time.perf_counter()
        hm.report(fit, table, path)
        print_row(
            f"{length * ids:,}", f"{ids:,}", f"{time.perf_counter() - began:.1f}", f"{path.stat().st_size / 1e6:.2f}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
