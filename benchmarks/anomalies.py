"""The manual's recipe for anomalies beside a z-score: python -m benchmarks.anomalies FOLDER [STATES] [SEED]

FOLDER has machine_temperature.csv.gz, ambient_temperature.csv.gz and nyc_taxi.csv.gz, from the Numenta Anomaly
Benchmark (https://github.com/numenta/NAB, data/realKnownCause), and anomaly_windows.csv with the series, start and end
of each window that its authors labelled. No fit sees the windows.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hidmark as hm
from benchmarks.timing import print_header, print_row


def surprise(table, n_states=3, seed=0):
    levels = hm.Regression.family(covariates=[], cycles=["day", "week"], shared=["coefficients", "variances"])
    return hm.fit(table, n_states, levels, time="timestamp", seed=seed).model.score_rows(table).surprise


def hits(times, scores, windows):
    """How many of the top 20 rows lie in a window, and how many windows the top five that are a day apart touch."""
    ranked, apart = times[np.argsort(-scores, kind="stable")], []
    for time in ranked:
        if len(apart) < 5 and all(abs(time - other) >= np.timedelta64(1, "D") for other in apart):
            apart.append(time)

    def inside(chosen):
        return (chosen[:, None] >= windows.start.to_numpy()) & (chosen[:, None] <= windows.end.to_numpy())

    return inside(ranked[:20]).any(axis=1).sum(), inside(np.array(apart)).any(axis=0).sum()


def main(folder, *settings):
    labelled, rows = pd.read_csv(Path(folder, "anomaly_windows.csv"), parse_dates=["start", "end"]), []
    print_header("file", "windows", "top 20 in a window", "windows touched", "z-score: top 20", "z-score: touched")
    for name, windows in labelled.groupby("series", sort=False):
        table = pd.read_csv(Path(folder, f"{name}.csv.gz"), parse_dates=["timestamp"])
        both = surprise(table, *map(int, settings)), (table.value - table.value.mean()).abs().to_numpy()
        rows.append([len(windows), *(n for own in both for n in hits(table.timestamp.to_numpy(), own, windows))])
        print_row(name, *rows[-1])
    print_row("all", *np.sum(rows, axis=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
