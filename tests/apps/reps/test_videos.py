"""What real videos do to keypoints, simulated; and the videos themselves."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.reps import video_counts
from benchmarks.skeleton import NAMES, filmed
from hidmark.apps import reps
from hidmark.errors import DataError


def wave(count, frames=45):
    return np.tile(np.sin(np.linspace(0, np.pi, frames)) ** 2, count)


def counted(points, exercise=None):
    return reps.count(points, exercise, fps=30, names=NAMES, channels="xyz"[: points.shape[2]])[0]


def runs(share, length, n_frames):
    return (np.random.default_rng(0).random(n_frames // length) < share).repeat(length)


def squats(turn):
    return filmed(knee=100 * wave(20), trunk=30 * wave(20), turn=turn)[..., :2]


def curls(**view):
    return filmed(elbow=110 * wave(20), shoulder=20, **view)


def swapped_sides():
    points, rows = squats(40), runs(0.4, 10, 900)
    points[rows, 1:] = points[rows, 1:].reshape(-1, 6, 2, 2)[:, :, ::-1].reshape(-1, 12, 2)
    return points


def invented_poses():
    errors = np.random.default_rng(1).normal(0, 50, (90, 13, 2)).repeat(10, axis=0)
    return curls()[..., :2] + errors * runs(0.25, 10, 900)[:, None, None]


def another_pose_for_moments():
    points, rows = curls()[..., :2], np.arange(900) % 37 < 6
    points[rows] = curls(tilt=120)[rows, :, :2]
    return points


def guessed_legs():
    points, rng = curls()[..., :2], np.random.default_rng(1)
    points[:, 9:] += rng.normal(0, 25, (900, 4, 2)) + rng.normal(0, 25, (90, 4, 2)).repeat(10, axis=0)
    return points


def lost_at_the_far_end():
    points, is_lost = curls()[..., :2], runs(0.6, 45, 900)
    is_lost[:45] = is_lost[-45:] = False
    points[is_lost & (wave(20) > 0.6)] = np.nan
    return points


def stretching_between_sets():
    quick, slow = np.append(wave(10, 24), np.zeros(150)), np.append(np.zeros(240), wave(1, 150))
    return filmed(elbow=60 * np.tile(quick, 2), knee=140 * np.tile(slow, 2), trunk=70 * np.tile(slow, 2))[..., :2]


def tiring():
    depth = np.concatenate([np.append(wave(1, 25 + 3 * k), np.zeros(k * k // 6)) for k in range(20)])
    return filmed(elbow=110 * depth)[..., :2]


def quick_sets():
    return filmed(knee=100 * np.tile(np.concatenate([np.zeros(60), wave(5, 21), np.zeros(60)]), 4))[..., :2]


def quick_set_and_slow_set():
    return filmed(knee=100 * np.concatenate([wave(14, 30), np.zeros(150), wave(6, 180)]))[..., :2]


def missing_points_at_minus_one():
    points = squats(0)
    points[(np.random.default_rng(0).random((90, 13)) < 0.15).repeat(10, axis=0)] = -1
    return points


SCENES = {
    "quick sets between rests": (quick_sets, "squat"),
    "a quick set and a slow set": (quick_set_and_slow_set, "squat"),
    "missing points at -1": (missing_points_at_minus_one, "squat"),
    "front view": (lambda: squats(88), "squat"),
    "cut from the side to the front": (lambda: squats(np.repeat([0, 88], 450)), "squat"),
    "cut from left to right": (lambda: curls(turn=np.repeat([0, 180], 450))[..., :2], "curl"),
    "cut from standing to lying": (lambda: curls(tilt=np.repeat([0, 90], 450))[..., :2], "curl"),
    "mirrored in runs": (lambda: curls(turn=180 * runs(0.5, 20, 900))[..., :2], "curl"),
    "swapped sides": (swapped_sides, "squat"),
    "invented poses": (invented_poses, "curl"),
    "another pose for moments": (another_pose_for_moments, "curl"),
    "guessed legs": (guessed_legs, "curl"),
    "lost at the far end": (lost_at_the_far_end, "curl"),
    "false depth": (lambda: curls() + np.outer([0, 0, 0, 1, 1, 2, 2, *[0] * 6], [0, 0, 200]), "curl"),
    "crunches": (lambda: filmed(trunk=28 * wave(20), tilt=-90)[..., :2], "sit-up"),
    "stretching between sets": (stretching_between_sets, "push-up"),
    "tiring": (tiring, "curl"),
}


@pytest.mark.parametrize("scene", SCENES)
def test_twenty_repetitions_are_counted(scene):
    make, exercise = SCENES[scene]
    assert [counted(make(), how).count for how in (None, exercise)] == [20, 20]


def test_the_exercise_says_which_movement_counts():
    swings = filmed(elbow=100 * wave(8), shoulder=10)
    reach = filmed(shoulder=np.linspace(10, 170, 30))
    pulls = filmed(elbow=120 * wave(6), shoulder=170 - 120 * wave(6))
    assert counted(np.concatenate([swings, reach, pulls])[..., :2], "pull-up").count == 6
    mixed = np.concatenate([squats(0), curls()[:270, :, :2]])
    assert [counted(mixed, how).count for how in ("squat", "curl")] == [20, 6]


def test_a_long_absence_is_not_filled_with_repetitions():
    points = np.tile(curls()[..., :2], (3, 1, 1))
    points[920:1820] = np.nan
    assert counted(points).count == pytest.approx(40, abs=1)


def test_poor_poses_are_counted_with_doubt_when_the_named_joint_seems_idle():
    points = squats(0)
    points[np.arange(900) % 45 < 12] = np.nan
    unaided, named = counted(points), counted(points, "curl")
    assert unaided.count == named.count == 20
    assert named.confidence < 0.5 < unaided.confidence


@pytest.mark.parametrize(("frames", "count"), [(150, 20), (600, 6)])
def test_walking_into_place_is_not_counted(frames, count):
    walk, stride = squats(0)[:1].repeat(frames, axis=0), np.sin(np.arange(frames) / 5)[:, None]
    walk[:, 9:, 0] += stride * [25, -25, 50, -50]
    walk[:, :, 0] += np.linspace(-4 * frames, 0, frames)[:, None]
    points = np.concatenate([walk, squats(0)[: 45 * count]])
    assert [counted(points, how).count for how in (None, "squat")] == [count, count]


def test_a_preset_finds_its_set_beside_a_longer_one_of_another_exercise():
    points = np.concatenate([filmed(knee=100 * wave(8, 60), trunk=30 * wave(8, 60)), filmed(elbow=120 * wave(12, 50))])
    assert counted(points[..., :2], "squat").count == 8


def test_someone_alone_keeps_their_live_count_after_a_long_absence():
    counter = reps.LiveCounter(fps=30, names=NAMES)
    for pose in [*squats(0)[:135], *[None] * 200, *squats(0)[:135]]:
        counter.push(pose)
    assert [found.count for found in counter.flush()] == [6]


def test_confidence_falls_with_the_quality_of_the_poses():
    clean, spoiled = counted(curls()[..., :2]), counted(invented_poses())
    assert clean.confidence > 0.85 > spoiled.confidence > 0
    assert clean.reason is None


@pytest.mark.parametrize(
    ("points", "how", "reason"),
    [
        (squats(0), "curl", "elbow bends by only"),
        (curls(), "pull-up", "seldom above the head"),
        (filmed(knee=10 * wave(20)), None, "too small"),
        (filmed(knee=np.linspace(0, 100, 90)), None, "out and back"),
        (squats(0)[:3], None, "fewer than 5 frames"),
        (squats(0), reps.Rule("knee", down=30), "never falls from above 145 degrees to below 30"),
    ],
)
def test_a_count_of_zero_has_a_reason(points, how, reason):
    found = counted(points, how)
    assert found.count == 0
    assert reason in found.reason


def as_table(points):
    names = [f"{name}_{axis}" for name in NAMES for axis in "xyz"[: points.shape[2]]]
    return pd.DataFrame(points.reshape(len(points), -1), columns=names)


def test_an_empty_column_is_named_or_done_without(run):
    table = as_table(curls())
    assert reps.count(table.assign(left_wrist_z=np.nan, right_wrist_z=np.nan), "curl")[0].count == 20
    table.assign(left_wrist_y=np.nan, right_wrist_y=np.nan).to_csv("a.csv", index=False)
    assert "left_wrist, right_wrist" in run("reps", "count", "a.csv", "--exercise", "curl").out
    assert "left_wrist, right_wrist" in run("reps", "count", "a.csv", "--json").json[0]["reason"]


def test_people_in_turn_need_a_frame_or_an_id(run):
    table = as_table(np.stack([squats(0), squats(0) + np.array([400, 0])], axis=1).reshape(-1, 13, 2))
    with pytest.raises(DataError, match="2 people in turn"):
        reps.count(table)
    table.to_csv("a.csv", index=False)
    assert "2 people in turn" in run("reps", "count", "a.csv", "--live").err
    assert [found.count for found in reps.count(table.assign(frame=table.index // 2))] == [20, 20]


def test_the_plot_marks_each_repetition(run, tmp_path):
    found = counted(squats(0))
    (ax,) = reps.plot([found]).axes
    assert [text.get_position()[0] for text in ax.texts] == [rep.peak for rep in found.reps]
    as_table(squats(0)).assign(track="$a_$").to_csv("a.csv", index=False)
    assert "20 repetitions" in run("reps", "count", "a.csv", "--plot", "a.png").out
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "must end in" in run("reps", "count", "a.csv", "--plot", "a.gif").err


def test_the_videos_on_which_the_settings_were_chosen(data):
    folder = data / "activity" / "video"
    rows = pd.read_csv(folder / "counts.csv", keep_default_na=False).sort_values("file")[::2].to_dict("records")
    truth, counts, _ = video_counts([(row, pd.read_csv(folder / row["file"])) for row in rows])
    assert ((np.abs(counts - truth) <= 1).mean(axis=0) >= 0.78).all()
    assert ((np.abs(counts - truth) / truth).mean(axis=0) <= 0.21).all()
