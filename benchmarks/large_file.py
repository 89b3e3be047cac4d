"""Time and peak memory of the commands on one large CSV file: python -m benchmarks.large_file [MEGABYTES [IDS]]

The file has 10,000 interleaved ids, a time and two columns of numbers. With 0 ids it is one sensor's log, which lacks
one row in a thousand. TMPDIR needs four times its size.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.commands import in_child, measured
from benchmarks.timing import print_header, print_row

ROWS_AT_ONCE = 500_000


def write_table(folder, size, n_ids):
    """Write table.csv, and truth.bin with each row's state."""
    import duckdb
    import numpy as np

    duckdb.execute("SET enable_progress_bar = false")
    rng, path, width, first = np.random.default_rng(0), Path(folder, "table.csv"), max(n_ids, 1), 0
    states = rng.integers(3, size=(1, width))
    with open(path, "wb") as table, open(Path(folder, "truth.bin"), "wb") as truth:
        table.write(b"stamp,sensor_id,load,heat\n" if n_ids else b"stamp,load,heat\n")
        while table.tell() < size:
            # A state is drawn anew at 6% of the steps, and otherwise is that of the latest such step.
            draws = np.vstack([states[-1:], rng.integers(3, size=(ROWS_AT_ONCE // width, width))])
            latest = np.maximum.accumulate((rng.random(draws.shape) < 0.06) * np.arange(len(draws))[:, None])
            states = np.take_along_axis(draws, latest, axis=0)[1:]
            rows = np.flatnonzero(rng.random(states.size) >= 0.001 * (not n_ids))
            means = 2.0 * states.ravel()[rows]
            block = {"step": first + rows // width, "id": rows % width, "x": rng.normal(means), "y": rng.normal(-means)}
            duckdb.register("block", block)
            keys = "to_hours(step), 'sensor' || id" if n_ids else "to_seconds(step)"
            cells = f"TIMESTAMP '2024-01-01' + {keys}, round(x, 6), round(y, 6)"
            duckdb.sql(f"SELECT {cells} FROM block").write_csv(f"{path}.part", header=False)
            table.write(Path(f"{path}.part").read_bytes())
            truth.write(states.ravel()[rows].astype(np.int8).data)
            first += len(states)


def agreement(folder):
    """The rows decoded, and the share whose state is the true one. States are numbered by their first mean."""
    import duckdb
    import numpy as np

    truth = np.fromfile(Path(folder, "truth.bin"), np.int8)
    found = duckdb.read_csv(f"{folder}/states.csv").select("state::TINYINT AS state").fetchnumpy()["state"]
    return f"{len(found):,} rows, {np.mean(found == truth):.2%} in their true state"


def main(megabytes="3000", ids="10000"):
    with tempfile.TemporaryDirectory() as folder:
        arguments = folder, float(megabytes) * 1e6, int(ids)
        in_child(f"from benchmarks.large_file import write_table; write_table{arguments}")
        print_header(f"a CSV file of {Path(folder, 'table.csv').stat().st_size / 1e6:,.0f} MB", "s", "peak MB")
        for command in (
            "fit table.csv --states 3 -o model.json",
            "score model.json table.csv",
            "decode model.json table.csv -o states.csv",
        ):
            seconds, peak = measured(folder, "-m", "hidmark", *command.split())
            print_row(f"`hidmark {command}`", f"{seconds:.0f}", f"{peak:.0f}")
        print(agreement(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
