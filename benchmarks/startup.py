"""Whole commands, start-up included: python -m benchmarks.startup"""

import os
import shutil
import subprocess
import sys
import tempfile

import pandas as pd

from benchmarks.timing import best_time, print_header, print_row
from benchmarks.workloads import Workload


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "HIDMARK_CACHE": f"{folder}/kernels"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

        def python(*arguments):
            subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)

        def hidmark(command):
            return lambda: python("-m", "hidmark", *command.split())

        model, x, _ = Workload("diag", 4, 3, 1, 1_000_000).build()
        model.replace(columns=["x0", "x1", "x2"]).save(f"{folder}/model.json")
        for name, rows in (("small", x[:200]), ("medium", x[:1000]), ("large", x)):
            pd.DataFrame(rows.round(6), columns=["x0", "x1", "x2"]).to_csv(f"{folder}/{name}.csv", index=False)

        def first_ever(command):
            shutil.rmtree(environment["HIDMARK_CACHE"], ignore_errors=True)
            hidmark(command)()

        print_header("command", "seconds")
        for title, call in {
            "the first ever `hidmark fit`, 1,000 rows, compiling": lambda: first_ever("fit medium.csv --states 4"),
            "the same again": hidmark("fit medium.csv --states 4"),
            "`hidmark --help`": hidmark("--help"),
            "`hidmark decode`, 200 rows": hidmark("decode model.json small.csv"),
            "`import hmmlearn.hmm`": lambda: python("-c", "import hmmlearn.hmm"),
            "`hidmark fit --states 4`, 1,000,000 rows of 3 columns": hidmark("fit large.csv --states 4"),
        }.items():
            print_row(title, f"{best_time(call, 0, 2):.2f}")


if __name__ == "__main__":
    main()
