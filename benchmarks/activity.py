"""Activity recognition against trees on rolling statistics: falls, then accuracy on HAPT, then time.

python -m benchmarks.activity FOLDER [falls|accuracy|speed]

FOLDER holds activity/hapt/: subjects 1 to 10 of UCI data set 341 (Reyes-Ortiz, Anguita, Oneto and Parra, 2015).
It also holds activity/falls.csv.gz: the wrist accelerometer of 17 people in WEDA-FALL (Marques and Moreno).
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from benchmarks.timing import best_time, milliseconds, print_header, print_row
from hidmark.apps import activity

COLUMNS = ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"]
RATE, HOP = 50, 10
WRIST = COLUMNS[:3]
#: Each group is labelled by a model of everyone else. The settings were chosen on the first kind alone.
GROUPS = {
    "used for tuning": [[1, 5, 22, 26], [2, 7, 23], [4, 25]],
    "held out": [[8, 13, 28], [10, 14, 29], [11, 31]],
}


def read_subjects(folder, subjects):
    return pd.concat([pd.read_csv(folder / f"subject{number:02}.csv.gz") for number in subjects], ignore_index=True)


def rolling_statistics(readings):
    """Over 2.56 s. The peer, like hidmark, classifies only every tenth row."""
    window = readings.rolling(128, center=True, min_periods=1, step=HOP)
    return np.hstack([window.mean(), window.std(), window.min(), window.max()])


def train_trees(frame):
    recordings = [rows for _, rows in frame.groupby("recording")]
    x = np.vstack([rolling_statistics(rows[COLUMNS]) for rows in recordings])
    y = pd.concat([rows.label[::HOP] for rows in recordings])
    return HistGradientBoostingClassifier(l2_regularization=1, random_state=0).fit(x[y.notna()], y.dropna())


def run_trees(trees, readings):
    return trees.predict(rolling_statistics(readings)).repeat(HOP)[: len(readings)]


def run_live(model, x, lag, rows_at_once):
    live = activity.LiveRecognizer(model, lag)
    parts = [live.extend(x[first : first + rows_at_once]) for first in range(0, len(x), rows_at_once)]
    return [label for part in [*parts, live.flush()] for label in part]


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def report_accuracy(model, trees, test):
    result = activity.evaluate(model, test, "label")
    recordings = [rows[COLUMNS] for _, rows in test.groupby("recording", sort=False)]
    peer = np.concatenate([run_trees(trees, readings) for readings in recordings]) == test.label
    print_header("subjects 8-10", "rows", "hidmark", "without transitions", "boosted trees", "episodes found")
    overall = (result.accuracy, result.accuracy_without_transitions, peer[test.label.notna()].mean())
    print_row("all labelled rows", f"{result.rows:,}", *(f"{share:.1%}" for share in overall), "")
    for name, (rows, recall, alone, episodes, found, *_) in result.activities.items():
        shares = (f"{share:.1%}" for share in (recall, alone, peer[test.label == name].mean()))
        print_row(name, f"{rows:,}", *shares, f"{found} of {episodes}")
    print()
    print_header("live, lag in seconds", "labelled rows right")
    for lag in (1.8, 3, 10):
        labels = np.concatenate([run_live(model, readings.to_numpy(), lag, 1000) for readings in recordings])
        print_row(lag, f"{(labels == test.label)[test.label.notna()].mean():.1%}")
    print()


def report_speed(model, trees, frame, training_times):
    print_header("features included, ms", "hidmark", "boosted trees", "ratio", "times real time")
    ours, theirs = training_times
    print_row("training on subjects 1-7", milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.1f}x", "")
    for title, seconds in (("decoding a minute", 60), ("decoding an hour", 3600)):
        readings = frame[COLUMNS][: seconds * RATE]
        ours = best_time(lambda readings=readings: model.decode(readings).labels)
        theirs = best_time(lambda readings=readings: run_trees(trees, readings))
        print_row(title, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.1f}x", f"{seconds / ours:,.0f}")
    x = frame[COLUMNS][: 60 * RATE].to_numpy()
    live = best_time(lambda: run_live(model, x, 3, 1))
    print_row("a minute live, row by row", milliseconds(live), "", "", f"{60 / live:,.0f}")


def forest_labels(training, test):
    """A random forest whose probabilities are averaged over 2.6 s. It takes the rows as evenly spaced."""
    trials = [rows for _, rows in training.groupby("trial")]
    x, y = (
        np.vstack([rolling_statistics(rows[WRIST]) for rows in trials]),
        pd.concat([rows.label[::HOP] for rows in trials]),
    )
    forest = RandomForestClassifier(50, random_state=0).fit(x[y.notna()], y.dropna())
    labels = []
    for _, rows in test.groupby("trial", sort=False):
        probs = pd.DataFrame(forest.predict_proba(rolling_statistics(rows[WRIST]))).rolling(13, 1, center=True).mean()
        labels.append(forest.classes_[probs.to_numpy().argmax(axis=1)].repeat(HOP)[: len(rows)])
    return np.concatenate(labels)


def live_labels(model, test):
    """Each row's label at the default lag, and the time on the recording's clock at which it is given."""
    labels, times = [], []
    for _, rows in test.groupby("trial", sort=False):
        live, columns = activity.LiveRecognizer(model), {name: rows[name].to_numpy() for name in ["time", *WRIST]}
        for first in range(0, len(rows), 5):
            burst = {name: cells[first : first + 5] for name, cells in columns.items()}
            labels += live.extend(burst) + (live.flush() if first + 5 >= len(rows) else [])
            times += [burst["time"].max()] * (len(labels) - len(times))
    return labels, times


def label_group(frame, people):
    training, test = frame[~frame.subject.isin(people)], frame[frame.subject.isin(people)]
    model = activity.train(training, "label", columns=WRIST, by="trial", time="time")
    (live, told), offline = live_labels(model, test), model.decode(test).to_dict()["activity"]
    return test.assign(offline=offline, live=live, told=told, forest=forest_labels(training, test))


def report_falls(frame):
    print_header("people", "method", "falls found", "other trials with a false alarm", "labelled rows right")
    for title, groups in GROUPS.items():
        rows = pd.concat([label_group(frame, people) for people in groups])
        falls = rows[rows.label == "fall"]
        others = rows[~rows.trial.isin(falls.trial)]
        for method in ("offline", "live", "forest"):
            found, false = ((part[method] == "fall").groupby(part.trial).any() for part in (falls, others))
            right = (rows[method] == rows.label)[rows.label.notna()].mean()
            print_row(title, method, f"{found.sum()} of {len(found)}", f"{false.sum()} of {len(false)}", f"{right:.1%}")
        delays = (falls[falls.live == "fall"].groupby("trial").told.min() - falls.groupby("trial").time.max()).dropna()
        print_row(title, f"live alarm after a fall's end: median {delays.median():.1f} s, at most {delays.max():.1f} s")
    print()


def main(folder, parts):
    if "falls" in parts:
        report_falls(pd.read_csv(folder / "falls.csv.gz"))
    if parts == ["falls"]:
        return
    training, test = read_subjects(folder / "hapt", range(1, 8)), read_subjects(folder / "hapt", range(8, 11))

    def train(frame):
        return activity.train(frame, "label", rate=RATE, columns=COLUMNS, by="recording")

    train(training[:5000])  # loads the kernels
    (model, ours), (trees, theirs) = timed(lambda: train(training)), timed(lambda: train_trees(training))
    if "accuracy" in parts:
        report_accuracy(model, trees, test)
    if "speed" in parts:
        report_speed(model, trees, training, (ours, theirs))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1], "activity"), sys.argv[2:] or ["falls", "accuracy", "speed"])
