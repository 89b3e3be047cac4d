"""Repetition counting against the median rule and SciPy's peak finder: miscounts, then time.

python -m benchmarks.reps [FOLDER]

FOLDER holds activity/pose/, clips from UI-PRMD (Vakanski, Jun, Paul and Baker, 2018); and activity/video/, MediaPipe's
keypoints for RepCount's videos (Hu et al., 2022). Each lists its clips in counts.csv.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from benchmarks.skeleton import MOVES, attempts, joint_angle, median_rule, peak_rule, side_view, spoil
from benchmarks.timing import best_time, milliseconds, print_header, print_row
from hidmark.apps import reps
from hidmark.apps.reps.skeleton import JOINTS

DRAWS, SETS = 10, 150
CONDITIONS = {
    "clean": ({}, None, False),
    "noisy, 25% partial": ({"partial": 0.25}, None, True),
    "the same, between 150 and 100 degrees": ({"partial": 0.25}, (150, 100), True),
    "the same, 0.7 s a repetition": ({"partial": 0.25, "seconds": 0.7}, None, True),
}


def read_clips(folder):
    """Each clip's row of counts.csv, and its poses. Only the coordinate columns are read."""
    with open(folder / "counts.csv") as stream:
        rows = sorted(csv.DictReader(stream), key=lambda row: row["file"])
    return [(row, reps.read_poses(folder / row["file"])) for row in rows]


def video_counts(clips):
    """The (clips, 1) true counts; and (clips, 2) counts and confidences, unaided and with any preset that fits."""
    found = [[reps.count(poses, how, fps=30)[0] for how in (None, row["exercise"] or None)] for row, poses in clips]
    counts, confidences = (
        np.array([[getattr(one, name) for one in two] for two in found]) for name in ("count", "confidence")
    )
    return np.array([[int(row["count"])] for row, _ in clips]), counts, confidences


def report_videos(clips):
    """The settings were chosen on every other clip in order of name, from the first."""
    print_header("within one / mean relative error", "clips", "unaided", "preset", "peaks of the first component")
    for title, half in (("held out", clips[1::2]), ("used for tuning", clips[::2])):
        truth, counts, confidences = video_counts(half)
        peaks = [peak_rule(poses.points[:, :, :2], 30) for _, poses in half]
        errors = np.abs(np.column_stack([counts, peaks]) - truth)
        cells = zip((errors <= 1).mean(axis=0), (errors / truth).mean(axis=0))
        print_row(title, len(half), *(f"{share:.0%} / {error:.2f}" for share, error in cells))
        for name, chosen in (("0.7 or more", confidences >= 0.7), ("less", confidences < 0.7)):
            right = ((errors[:, :2] <= 1) & chosen).sum(axis=0)
            print_row(f"of those, confidence {name}", "", *map("{} of {}".format, right, chosen.sum(axis=0)), "")
    print()


def widest_joint(poses):
    """The baseline is told which joint to follow: the one that bends most in the clean clip."""
    spans = {name: np.nanpercentile(joint_angle(poses.points, name, poses.names), [5, 95]) for name in JOINTS}
    return max(spans, key=lambda name: np.ptp(spans[name]))


def clip_results(clips, draws, rng):
    """(clips, draws, 3): whether hidmark, the median rule and the peak finder are exact. No draws means clean."""
    exact = []
    for row, poses in clips:
        joint, fps = widest_joint(poses), float(row["fps"])
        for points in [spoil(poses.points, rng) for _ in range(draws)] or [poses.points]:
            ours = reps.count(points, fps=fps, names=poses.names)[0].count
            counts = [ours, median_rule(joint_angle(points, joint, poses.names)), peak_rule(points, fps)]
            exact.append(np.equal(counts, int(row["count"])))
    return np.reshape(exact, (len(clips), -1, 3))


def simulated_errors(options, angle_range, noisy, sets, rng):
    """(sets, 4) count errors: hidmark unaided, with the preset, the median rule, and the plain rule."""
    errors = []
    for index in range(sets):
        exercise = list(MOVES)[index % len(MOVES)]
        depth, full = attempts(rng, rng.integers(8, 21), **options)
        points, joint = side_view(exercise, depth, angle_range), f"right_{MOVES[exercise][0]}"
        points = spoil(points, rng) if noisy else points
        unaided, preset, rule = (reps.count(points, how, fps=30)[0].count for how in (None, exercise, reps.Rule(joint)))
        errors.append(np.array([unaided, preset, median_rule(joint_angle(points, joint)), rule]) - len(full))
    return np.array(errors)


def report_clips(clips):
    print_header("clips counted exactly", "clips", "hidmark, unaided", "median rule", "peaks of the first component")
    subjects = np.array([int(row["subject"]) for row, _ in clips])
    for title, draws in (("clean", 0), (f"noisy, mean of {DRAWS} draws", DRAWS)):
        exact = clip_results(clips, draws, np.random.default_rng(1))
        for who, chosen in (("all", subjects > 0), ("subjects 1-3", subjects <= 3), ("subjects 4-7", subjects > 3)):
            totals = exact[chosen].sum(axis=0)
            worst = f" (worst {totals[:, 0].min()})" if draws else ""
            ours, *others = (f"{mean:g}" for mean in totals.mean(axis=0))
            print_row(f"{title}, {who}", chosen.sum(), ours + worst, *others)
    print()


def report_simulation():
    print_header("simulated sets, mean absolute error", "unaided", "preset", "median rule", "plain rule")
    for title, condition in CONDITIONS.items():
        errors = simulated_errors(*condition, SETS, np.random.default_rng(1))
        print_row(title, *(f"{error:.2f}" for error in np.abs(errors).mean(axis=0)))
    print()


def report_speed():
    print_header("noisy squats at 30 fps, ms", "unaided", "peak finder", "ratio", "preset", "median rule", "counts")
    rng = np.random.default_rng(2)
    for count in (10, 1500):
        depth, full = attempts(rng, count)
        points = spoil(side_view("squat", depth), rng)
        calls = (
            lambda points=points: reps.count(points, fps=30)[0].count,
            lambda points=points: peak_rule(points, 30),
            lambda points=points: reps.count(points, "squat", fps=30)[0].count,
            lambda points=points: median_rule(joint_angle(points, "right_knee")),
        )
        times = list(map(best_time, calls))
        cells = [*map(milliseconds, times[:2]), f"{times[1] / times[0]:.1f}x", *map(milliseconds, times[2:])]
        print_row(f"{len(points):,} frames", *cells, f"{', '.join(str(call()) for call in calls)} of {len(full)}")

    def live():
        counter = reps.LiveCounter(fps=30)
        for frame in points[:3000]:
            counter.push(frame)

    print(f"\nLive and unaided, a frame takes {milliseconds(best_time(live, least=1) / 3000)} ms on average.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        report_videos(read_clips(Path(sys.argv[1], "activity", "video")))
        report_clips(read_clips(Path(sys.argv[1], "activity", "pose")))
    report_simulation()
    report_speed()
