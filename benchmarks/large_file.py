"""Time and peak memory of the commands on one large CSV file: python -m benchmarks.large_file [MEGABYTES]

The file has 10,000 interleaved ids, an hourly time and two columns of numbers. TMPDIR needs four times its size.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import print_header, print_row

N_IDS, HOURS_AT_ONCE = 10_000, 50


def write_panel(folder, size):
    """Write panel.csv, and truth.bin with each row's state."""
    import duckdb
    import numpy as np

    duckdb.execute("SET enable_progress_bar = false")
    rng, path, hours = np.random.default_rng(0), Path(folder, "panel.csv"), 0
    states = rng.integers(3, size=N_IDS)
    with open(path, "wb") as table, open(Path(folder, "truth.bin"), "wb") as truth:
        table.write(b"stamp,sensor_id,load,heat\n")
        while table.tell() < size:
            path_taken = np.empty((HOURS_AT_ONCE, N_IDS), np.int8)
            for row in path_taken:
                row[:] = states = np.where(rng.random(N_IDS) < 0.06, rng.integers(3, size=N_IDS), states)
            rows, means = np.arange(path_taken.size), 2.0 * path_taken.ravel()
            block = {"hour": hours + rows // N_IDS, "id": rows % N_IDS, "x": rng.normal(means), "y": rng.normal(-means)}
            duckdb.register("block", block)
            cells = "TIMESTAMP '2024-01-01' + to_hours(hour), 'sensor' || id, round(x, 6), round(y, 6)"
            duckdb.sql(f"SELECT {cells} FROM block").write_csv(f"{path}.part", header=False)
            table.write(Path(f"{path}.part").read_bytes())
            truth.write(path_taken.data)
            hours += HOURS_AT_ONCE


def measured(folder, *arguments):
    """A command's seconds, and the peak resident megabytes of its process."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "hidmark", *arguments], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return f"{time.perf_counter() - began:.0f}", f"{usage.ru_maxrss * 1024 / 1e6:.0f}"


def agreement(folder):
    """The rows decoded, and the share whose state is the true one. States are numbered by their first mean."""
    import duckdb
    import numpy as np

    truth = np.fromfile(Path(folder, "truth.bin"), np.int8)
    found = duckdb.read_csv(f"{folder}/states.csv").select("state::TINYINT AS state").fetchnumpy()["state"]
    return f"{len(found):,} rows, {np.mean(found == truth):.2%} in their true state"


def main(megabytes="3000"):
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak starts at its parent's size, so this process stays small until both are measured.
        writing = f"from benchmarks.large_file import write_panel; write_panel({folder!r}, {float(megabytes) * 1e6})"
        subprocess.run([sys.executable, "-c", writing], check=True)
        size = f"{Path(folder, 'panel.csv').stat().st_size / 1e6:,.0f} MB"
        fit = measured(folder, "fit", "panel.csv", "--states", "3", "-o", "model.json")
        decode = measured(folder, "decode", "model.json", "panel.csv", "-o", "states.csv")
        print_header(f"a CSV file of {size}", "s", "peak MB")
        print_row("`hidmark fit --states 3`", *fit)
        print_row(f"`hidmark decode`: {agreement(folder)}", *decode)


if __name__ == "__main__":
    main(*sys.argv[1:])
