import gzip
import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from benchmarks.skeleton import attempts, side_view
from hidmark.apps import reps
from hidmark.apps.reps.skeleton import point_names
from tests.apps.pipes import interrupted_after

SIZE = np.array([8000, 2500])


@pytest.fixture(scope="module")
def video():
    """For each frame, (id, (17, 3) keypoints) of those in view: track 7 does 3 squats, and track 2 does 5 curls."""
    rng = np.random.default_rng(0)
    people = {7: side_view("squat", attempts(rng, 3, fps=15)[0]), 2: side_view("curl", attempts(rng, 5, fps=15)[0])}
    frames = []
    for frame in range(len(people[2])):
        seen = []
        for who, points in people.items():
            if frame < len(points) and frame % 31 != 30:
                pose = np.column_stack([points[frame] + [4000 * (who == 2), 0], np.full(17, 0.9)]).round(2)
                pose[rng.integers(17)] = [[0, 0, 0.9], [9, 9, 0.2]][frame % 2]
                seen.append((who, pose))
        frames.append(seen[:: 1 if frame % 3 < 2 else -1])
    return frames


def counts(found):
    return [(item["track"], item["count"]) if isinstance(item, dict) else (item.track, item.count) for item in found]


def as_json(people, tracked=True):
    keypoints = [(who, dict(zip(("x", "y", "visible"), pose.T.tolist()))) for who, pose in people]
    return [{"name": "person", "keypoints": own, **({"track_id": who} if tracked else {})} for who, own in keypoints]


def as_table(video):
    names = ["frame", "track_id", *(f"{name}_{axis}" for name in reps.COCO for axis in ("x", "y", "conf"))]
    return pd.DataFrame([[k, who, *pose.flat] for k, seen in enumerate(video) for who, pose in seen], columns=names)


def write_labels(video, extra):
    Path("run/labels").mkdir(parents=True)
    for frame, people in enumerate(video, start=1):
        rows = [[0, 0.5, 0.5, 0.2, 0.9, *(pose / [*SIZE, 1]).flat, *extra(who)] for who, pose in people]
        if rows:
            Path(f"run/labels/my_clip_{frame}.txt").write_text(
                "".join(" ".join(f"{n:g}" for n in row) + "\n" for row in rows)
            )


class Tensor:
    def __init__(self, values):
        self.values = np.array(values, np.float32)

    def cpu(self):
        return self

    def numpy(self):
        return self.values


def as_result(people):
    data = Tensor([pose for _, pose in people] or np.empty((1, 0, 51)))
    ids = Tensor([who for who, _ in people]) if people else None
    return SimpleNamespace(keypoints=SimpleNamespace(data=data), boxes=SimpleNamespace(id=ids))


def test_ultralytics_results_offline_and_live(video):
    counter = reps.LiveCounter(fps=15)
    for people in video:
        counter.push([as_result(people)])  # as a model returns it for one image
    assert counts(reps.count([as_result(people)] for people in video)) == [(7, 3), (2, 5)]
    assert counts(reps.count(map(as_result, video), fps=15)) == counts(counter.flush()) == [(7, 3), (2, 5)]


def test_mediapipe_arrays_and_results():
    coco = side_view("squat", attempts(np.random.default_rng(0), 4)[0]) / SIZE
    places = [reps.COCO.index(name) if name in reps.COCO else 0 for name in reps.MEDIAPIPE]
    array = np.concatenate([coco[:, places], np.zeros((len(coco), 33, 1)), np.ones((len(coco), 33, 1))], axis=2)
    assert [reps.MEDIAPIPE.index(name) for name in ("left_shoulder", "right_wrist", "left_hip")] == [11, 16, 23]
    marks = [[SimpleNamespace(x=x, y=y, z=z, visibility=v) for x, y, z, v in pose] for pose in array]
    tasks = [SimpleNamespace(pose_landmarks=[pose]) for pose in marks]
    legacy = [SimpleNamespace(pose_landmarks=pose and SimpleNamespace(landmark=pose)) for pose in [*marks, None]]
    holistic = [SimpleNamespace(pose_landmarks=pose) for pose in [*marks, []]]
    for source in (array, array[:, :, :3], tasks, legacy, holistic):
        (found,) = reps.count(source, "squat", size=SIZE)
        assert (found.count, found.reps[0].range) == (4, pytest.approx(92, rel=0.12))
    assert [rep.range for rep in reps.count(array)[0].reps] == [None] * 4


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda frames: "\ufeff" + "\r\n".join(map(json.dumps, [[], *frames])),
        lambda frames: "".join(json.dumps(frame, indent=2) for frame in frames),
        lambda frames: json.dumps([json.dumps(frame).replace(" 9.0,", " NaN,") for frame in frames]),
        lambda frames: json.dumps(frames).replace('"track_id": 7', '"track_id": "7"'),
        lambda frames: json.dumps([{**one, "frame": k} for k, frame in enumerate(frames) for one in frame]),
    ],
)
def test_json_as_people_collect_it(run, video, write):
    Path("poses.gz").write_bytes(gzip.compress(write(list(map(as_json, video))).encode()))
    assert counts(run("reps", "count", "poses.gz", "--fps", 15, "--json").json) == [(7, 3), (2, 5)]


def test_people_without_ids_are_told_apart(run, video, monkeypatch):
    text = json.dumps([as_json(people, tracked=False) for people in video])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert counts(run("reps", "count", "-", "--json").json) == [(0, 3), (1, 5)]
    numbered = as_table(video).drop(columns="track_id").reset_index(names="id")
    assert counts(reps.count(numbered)) == [(0, 3), (1, 5)]


@pytest.mark.parametrize(
    ("extra", "ids"),
    [
        (lambda who: [], (0, 1)),
        (lambda who: [0.8], (0, 1)),
        (lambda who: [who], (7, 2)),
        (lambda who: [1, who], (7, 2)),
    ],
)
def test_label_folders(run, video, extra, ids):
    write_labels(video, extra)
    assert counts(run("reps", "count", "run", "--json").json) == list(zip(ids, (3, 5)))


@given(st.integers(5, 40), st.sampled_from([2, 3]), st.sampled_from([[], [0.83], [4], [0.83, 4]]))
def test_labels_with_any_number_of_points(tmp_path_factory, n_points, width, extra):
    folder, rng = tmp_path_factory.mktemp("labels"), np.random.default_rng(n_points)
    poses = rng.uniform([0.42, 0.1, 0.7], [0.58, 0.9, 1], (6, n_points, 3))[:, :, :width].round(4)
    for frame, pose in enumerate(poses):
        (folder / f"clip_{frame}.txt").write_text(" ".join(map(str, [0, 0.5, 0.5, 0.2, 0.8, *pose.flat, *extra])))
    read = reps.read_poses(folder)
    np.testing.assert_allclose(read.points, poses[:, :, :2])
    assert set(read.ids) == {4 if 4 in extra else None}


def test_angles_from_labels_need_the_size(run, video):
    write_labels(video, lambda who: [who])
    assert "is an input" in run("reps", "count", "run", "-o", "run/labels/my_clip_1.txt").err
    assert "image's size" in run("reps", "count", "run/labels", "--rule").err
    found = run("reps", "count", "run/labels", "--rule", "--size", "8000x2500", "--json").json
    assert counts(found) == [(7, 0), (2, 5)]
    assert found[1]["reps"][0]["range"] == pytest.approx(115, rel=0.12)


def test_tables_frames_and_arrays_agree(run, video):
    table = as_table(video)
    table.sample(frac=1, random_state=0).rename(columns=str.upper).to_csv("a.csv", sep=";", decimal=",", index=False)
    expected = {found.track: found.to_dict() for found in reps.count(table, fps=15)}
    assert {found["track"]: found for found in run("reps", "count", "a.csv", "--fps", 15, "--json").json} == expected
    array = np.zeros((len(video), 2, 17, 3))
    array[table.frame, (table.track_id == 2).astype(int)] = table.iloc[:, 2:].to_numpy().reshape(-1, 17, 3)
    np.save("a.npy", array)
    assert run("reps", "count", "a.npy", "--fps", 15, "--json").json[1]["reps"] == expected[2]["reps"]


def test_a_time_column_gives_the_frame_rate(video):
    table = as_table(video)
    timed = table.assign(time=(table.frame / 15).round(4)).drop(columns="frame")
    assert reps.count(timed)[1].reps[-1] == pytest.approx(reps.count(table, fps=15)[1].reps[-1], abs=0.01)


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_live_from_a_pipe(run, video, kind):
    lines = "\n".join(json.dumps(as_json(people)) for people in video)
    Path("poses").write_text(as_table(video).to_csv(index=False) if kind == "csv" else lines)
    told = counts(map(json.loads, run("reps", "count", "poses", "--live", "--fps", 15, "--json").out.splitlines()))
    assert [count for who, count in told if who == 2] == [1, 2, 3, 4, 5]
    assert dict(told) == {7: 3, 2: 5}


def told(text):
    return dict(counts(map(json.loads, text.splitlines())))


def test_live_text_in_another_encoding(run, video):
    as_table(video).replace({"track_id": {7: "Zo\u00eb"}}).to_csv("a.csv", index=False, encoding="utf-16")
    outcome = run("reps", "count", "a.csv", "--live", "--fps", 15, "--json", "--encoding", "utf-16")
    assert told(outcome.out) == {"Zo\u00eb": 3, 2: 5}


def test_a_pipe_outlasts_a_bad_cell_and_keeps_its_counts_after_ctrl_c(run, video, monkeypatch):
    table = as_table(video).astype({"nose_x": object})
    table.loc[50, "nose_x"] = "oops"
    with interrupted_after(table.to_csv(index=False), monkeypatch):
        outcome = run("reps", "count", "-", "--live", "--fps", 15, "--json", "-o", "told")
    assert outcome.status == 130 and "'oops'; taken as missing" in outcome.err
    assert told(Path("told").read_text()) == {7: 3, 2: 5}


def test_dates_order_the_rows(run, video):
    table = as_table(video)
    dated = table.assign(time=pd.Timestamp("2024-03-01") + pd.to_timedelta(table.frame / 15, "s").dt.round("ms"))
    shuffled = dated.drop(columns="frame").sample(frac=1, random_state=0)
    shuffled.to_csv("a.csv", index=False)
    assert (
        dict(counts(reps.count(shuffled))) == dict(counts(run("reps", "count", "a.csv", "--json").json)) == {7: 3, 2: 5}
    )
    assert "is earlier than the row before" in run("reps", "count", "a.csv", "--live").err


@pytest.mark.parametrize(("tracked", "step"), [(True, 15), (False, 15), (False, 2)])
def test_times_that_are_coarser_than_the_frames(run, video, tracked, step):
    table = as_table(video).assign(timestamp=lambda table: 1_700_000_000 + table.frame // step).drop(columns="frame")
    (table if tracked else table[table.track_id == 2].drop(columns="track_id")).to_csv("a.csv", index=False)
    command, expected = ("reps", "count", "a.csv", "--fps", 15, "--json"), [3, 5] if tracked else [5]
    assert sorted(count for _, count in counts(run(*command).json)) == expected
    assert sorted(told(run(*command, "--live").out).values()) == expected


def test_people_in_one_frame_may_be_stamped_a_moment_apart(run, video):
    table = as_table(video)
    timed = table.assign(time=table.frame / 15 + 1e-5 * table.groupby("frame").cumcount()).drop(columns="frame")
    for found, expected in zip(reps.count(timed), reps.count(table, fps=15), strict=True):
        assert [rep.peak for rep in found.reps] == [rep.peak for rep in expected.reps]
    timed.to_csv("a.csv", index=False)
    assert told(run("reps", "count", "a.csv", "--live", "--fps", 15, "--json").out) == {7: 3, 2: 5}


def test_people_without_ids_may_share_a_time(video):
    table = as_table(video).assign(time=lambda table: table.frame / 15).drop(columns=["frame", "track_id"])
    assert sorted(person.count for person in reps.count(table)) == [3, 5]


@given(st.sampled_from(reps.COCO[1:]), st.sampled_from(["", "_", " ", "-"]), st.booleans(), st.booleans())
def test_point_names_in_any_spelling(name, mark, short, reverse):
    side, part = name.split("_")
    words = [side[0] if short else side, part][:: -1 if reverse else 1]
    assert point_names([mark.join(word.title() for word in words)]) == (name,)


@given(st.integers(0, 3000), st.sampled_from(["", "]", "{", '"', ",", "null", "x", "[1]", "1e999"]))
def test_damaged_json_is_read_or_refused(tmp_path_factory, video, place, junk):
    text, path = json.dumps(list(map(as_json, video[:4]))), tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(text[:place] + junk + text[place + 3 :])
    try:
        assert all(found.count == 0 for found in reps.count(path))
    except hm.HMMError as error:
        assert str(error)


def test_faults_name_their_line(run, video):
    def refusal(path):
        outcome = run("reps", "count", path)
        assert outcome.status == 2
        return outcome.err

    lines = [json.dumps(as_json(people)) for people in video[:5]]
    for fault in (
        lines[2].replace(":", "", 1),
        lines[2].replace("keypoints", "box"),
        lines[2].replace('"x": [', '"x": [1,'),
    ):
        Path("a.json").write_text("\n".join([*lines[:2], fault, *lines[3:]]))
        assert "a.json, line 3" in refusal("a.json")
    write_labels(video[:5], lambda who: [who])
    good = Path("run/labels/my_clip_2.txt").read_text()
    for fault in (good[:-40], good[:-5] + "x 2"):
        Path("run/labels/my_clip_2.txt").write_text(fault)
        assert "my_clip_2.txt, line 2" in refusal("run")
    table = as_table(video[:5])
    pd.concat([table, table[:1]]).to_csv("a.csv", index=False)
    assert "Row 12, column 'track_id': 7 is in frame 0 for the second time" in refusal("a.csv")
    table.drop(columns="nose_y").to_csv("a.csv", index=False)
    assert "'nose' needs a column" in refusal("a.csv")
