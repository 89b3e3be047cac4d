"""Whole commands on files: python -m benchmarks.commands [decode|growth]

`decode` is against pandas and hmmlearn doing the same job. `growth` makes each dimension ten times as large.
"""

import compileall
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import print_header, print_row

PEER = """
import pickle, sys, pandas
model, table = pickle.load(open("peer.pickle", "rb")), pandas.read_csv(sys.argv[1], engine="pyarrow")
if "stamp" in table:
    rows = table.sort_values(["sensor_id", "stamp"])
    states = model.predict(rows.filter(like="x").to_numpy(), rows.groupby("sensor_id").size().to_numpy())
    table["state"] = pandas.Series(states, rows.index)
else:
    table["state"] = model.predict(table.to_numpy())
table.to_csv("theirs.csv", index=False)
"""
#: For each dimension, its smaller size and the others' sizes.
GROWTH = {
    "rows": (100_000, {"ids": 100}),
    "ids": (10_000, {"rows": 500_000}),
    "columns": (100, {"rows": 2000}),
    "files": (100, {"rows": 100_000, "ids": 100}),
}


def write_case(folder, rows, ids=0, columns=3, files=1):
    """Write model.json, peer.pickle and the folder `data`. Any `ids` are interleaved, and have an hourly time."""
    import numpy as np
    import pandas as pd
    from hmmlearn import hmm

    from benchmarks.peers import to_hmmlearn
    from benchmarks.workloads import Workload

    model, names = Workload("diag", 4, columns, 1, 10).build()[0], [f"x{k}" for k in range(columns)]
    x = model.sample(rows, seed=0).observations.reshape(max(ids, 1), -1, columns).swapaxes(0, 1).reshape(rows, -1)
    table, roles = pd.DataFrame(x.round(6), columns=names), {}
    if ids:
        hours, owners = np.divmod(np.arange(rows), ids)
        table.insert(0, "sensor_id", np.char.add("s", owners.astype(str)))
        table.insert(0, "stamp", np.datetime64("2024-01-01T01:00:00") + hours * np.timedelta64(1, "h"))
        roles = {"by": "sensor_id", "time": "stamp", "step": "1h"}
    model.replace(columns=names, **roles).save(f"{folder}/model.json")
    Path(folder, "peer.pickle").write_bytes(pickle.dumps(to_hmmlearn(model, hmm)))
    Path(folder, "data").mkdir()
    for k, own in enumerate(np.array_split(np.arange(rows), files)):
        table.iloc[own].to_csv(f"{folder}/data/{k}.csv", index=False, date_format="%Y-%m-%d %H:%M:%S")


def measured(folder, *arguments):
    """Python's seconds on these arguments, and the peak resident megabytes of its process."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=said, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = os.waitstatus_to_exitcode(status), time.perf_counter() - began
        said.seek(0)
        assert process.returncode == 0, said.read().decode()
    return seconds, usage.ru_maxrss * 1024 / 1e6


def in_child(statement):
    """A child's peak starts at its parent's size, so this process stays small."""
    measured(".", "-c", statement)


def best(folder, *arguments, runs=2):
    return min(measured(folder, *arguments) for _ in range(runs))


def decode():
    print_header("1,000,000 rows of 3 numbers", "hidmark decode, s", "pandas and hmmlearn, s", "ratio")
    for title, ids in (("one sequence", 0), ("with 1,000 interleaved ids and a time", 1000)):
        with tempfile.TemporaryDirectory() as folder:
            in_child(f"from benchmarks.commands import write_case; write_case({folder!r}, 1_000_000, {ids})")
            ours, _ = best(folder, "-m", "hidmark", "decode", "model.json", "data/0.csv", "-o", "ours.csv", runs=4)
            theirs, _ = best(folder, "-c", PEER, "data/0.csv")
            read = "pandas.read_csv"
            measured(folder, "-c", f"import pandas; assert {read}('ours.csv').equals({read}('theirs.csv'))")
            print_row(title, f"{ours:.2f}", f"{theirs:.2f}", f"**{theirs / ours:.1f}x**")


def growth(*dimensions):
    commands = {
        "fit": "fit data --states 4",
        "score": "score model.json data",
        "decode": "decode model.json data -o out.csv",
    }
    print_header("grown", "size", *(f"{name}: s, MB" for name in commands))
    for dimension in dimensions or GROWTH:
        least, others = GROWTH[dimension]
        for size in (least, 10 * least):
            with tempfile.TemporaryDirectory() as folder:
                sizes = {dimension: size, **others}
                in_child(f"from benchmarks.commands import write_case; write_case({folder!r}, **{sizes})")
                found = (best(folder, "-m", "hidmark", *command.split()) for command in commands.values())
                print_row(dimension, f"{size:,}", *(f"{seconds:.2f}, {peak:.0f}" for seconds, peak in found))


if __name__ == "__main__":
    compileall.compile_dir("src", quiet=1)  # as installing does, and has done for the peers
    for job in [globals()[sys.argv[1]]] if len(sys.argv) > 1 else (decode, growth):
        job(*sys.argv[2:])
