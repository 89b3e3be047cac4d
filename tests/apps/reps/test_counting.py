import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hidmark as hm
from benchmarks.reps import CONDITIONS, clip_results, read_clips, simulated_errors
from benchmarks.skeleton import MOVES, attempts, joint_angle, side_view, spoil
from hidmark.apps import reps
from hidmark.apps.reps.kernels.signals import mend


def session(exercise="squat", count=8, seed=0, **options):
    rng = np.random.default_rng(seed)
    depth, full = attempts(rng, count, **options)
    return spoil(side_view(exercise, depth), rng), full


def total(points, exercise=None, **options):
    (found,) = reps.count(points, exercise, **{"fps": 30, **options})
    return found.count


@given(arrays(float, st.tuples(st.integers(1, 12), st.just(1)), elements=st.sampled_from([0, 1, 2, 9, -9, np.nan])))
def test_mending_drops_what_is_far_from_the_median(x):
    out, rows, values = np.empty_like(x), np.arange(len(x)), x[:, 0]
    mend(x, 1, 2, 3.0, out)
    kept = []
    for row in rows[~np.isnan(values)]:
        near = values[max(row - 2, 0) : row + 3]
        low, high = (np.nanquantile(near, 0.5, method=method) for method in ("lower", "higher"))
        kept += [row] if low - 3 <= values[row] <= high + 3 else []
    np.testing.assert_allclose(out[:, 0], np.interp(rows, kept, values[kept]) if kept else np.nan, atol=1e-12)


@pytest.mark.parametrize("exercise", MOVES)
@pytest.mark.parametrize("named", [False, True])
def test_each_full_repetition_has_its_start_end_and_range(exercise, named):
    points, full = session(exercise, 12, partial=0.3)
    (found,) = reps.count(points, exercise if named else None, fps=30)
    joint, rest, far = MOVES[exercise]
    assert 6 < found.count == len(full) < 12
    np.testing.assert_allclose([(rep.start, rep.end) for rep in found.reps], full, atol=12)
    np.testing.assert_allclose([rep.peak for rep in found.reps], np.mean(full, axis=1), atol=6)
    assert found.reps[1].start_time == pytest.approx(found.reps[1].start / 30, abs=1e-3)
    assert found.unit == "degrees"
    if joint in found.joint:
        np.testing.assert_allclose([rep.range for rep in found.reps], rest - far, rtol=0.17)
    else:
        assert (exercise, named) == ("squat", False)  # the hip bends as far as the knee


@pytest.mark.parametrize("condition", list(CONDITIONS)[1:])
def test_fewer_miscounts_than_the_median_rule(condition):
    unaided, preset, median, _ = np.abs(simulated_errors(*CONDITIONS[condition], 60, np.random.default_rng(3))).sum(0)
    assert max(unaided, preset) < median / 2


@pytest.mark.parametrize("jitter", [0, 15, 30])
def test_an_idle_person_counts_zero(jitter):
    rng = np.random.default_rng(jitter)
    sway = side_view("squat", 0.05 + 0.05 * np.sin(np.arange(900) / 15)) + rng.normal(0, 3, (900, 1, 2)).cumsum(axis=0)
    assert [total(spoil(sway, rng, jitter), how) for how in (None, "squat", "curl") for _ in range(10)] == [0] * 30


@pytest.mark.parametrize("points", [np.ones((50, 17, 2)), np.full((50, 17, 2), np.nan), np.ones((1, 17, 2)) * 5])
@pytest.mark.parametrize("how", [None, "squat"])
def test_degenerate_input_counts_zero(points, how):
    assert total(points, how) == 0


@pytest.mark.parametrize("how", [None, "push-up"])
def test_getting_down_to_the_floor_is_no_repetition(how):
    (first, _), (second, _) = session("push-up", 6), session("push-up", 9, seed=1)
    standing, plank = side_view("squat", np.zeros(90)), side_view("push-up", np.zeros(1))
    down = standing[0] + (plank - standing[0]) * np.linspace(0, 1, 50)[:, None, None]
    visits = [part for points in (first, second) for part in (standing, down, points, down[::-1])]
    assert total(np.concatenate([*visits, standing]), how) == 15


@pytest.mark.parametrize("how", [None, "squat"])
def test_counts_follow_neither_place_size_pace_nor_frame_rate(how):
    points, _ = session()
    growing = np.linspace(1, 2, len(points))[:, None, None]
    assert total(points * growing + 3000 * growing, how) == total(points * 1e-2, how) == 8
    assert total(points[::5], how, fps=6) == total(points[::3], how, fps=None) == 8
    assert total(session(seconds=8)[0], how) == total(session(fps=240)[0], how, fps=240) == 8
    assert total(np.concatenate([points, np.full((500, 17, 2), np.nan), points + 900]), how) == 16


@pytest.mark.parametrize("how", [None, "squat"])
def test_one_repetition_counts_and_an_unfinished_one_does_not(how):
    points, full = session()
    assert total(points[: full[0][1]], how) == 1
    assert total(points[: sum(full[-1]) // 2], how) == 7


def test_sides_that_take_turns_and_sides_out_of_view():
    depth, full = attempts(np.random.default_rng(0), 8)
    right = np.isin(np.searchsorted([start for start, _ in full], np.arange(len(depth)), "right"), [1, 3, 5, 7])
    points = side_view("curl", depth * right)
    points[:, 1::2] = side_view("curl", depth * ~right)[:, 1::2]
    assert total(points, "curl") == 8
    assert total(points, reps.Exercise("left_elbow")) == 4
    squats = session()[0]
    squats[:, 1::2] = np.nan
    assert total(squats, "Squats") == total(squats) == 8


@given(st.lists(st.sampled_from([60, 89, 91, 120, 144, 146, 170, np.nan]), min_size=1, max_size=30))
def test_the_plain_rule_counts_changes_from_up_to_down(degrees):
    stage, expected = None, 0
    for angle in degrees:
        expected += angle < 90 and stage == "up"
        stage = "up" if angle > 145 else "down" if angle < 90 else stage
    points = side_view("curl", np.array(degrees) / 180, (0, 180))
    np.testing.assert_allclose(joint_angle(points, "right_elbow"), degrees)
    if not np.isnan(degrees).all():
        assert total(points, reps.Rule()) == total(points, reps.Rule((6, 8, 10))) == expected


def test_the_plain_rule_has_settings():
    points = side_view("squat", attempts(np.random.default_rng(0), 5)[0], (150, 100))
    assert (total(points, reps.Rule("knee")), total(points, reps.Rule("knee", up=140, down=110))) == (0, 5)


@pytest.mark.parametrize("how", [None, "squat", reps.Rule("knee", down=100)])
def test_live_counts_keep_up_and_end_as_offline(how):
    rng = np.random.default_rng(1)
    depth, full = attempts(rng, 26, partial=0.2)
    points = spoil(side_view("squat", depth), rng, wild=0)
    counter, told = reps.LiveCounter(how, fps=30), {}
    for frame, pose in enumerate(points):
        for changed in counter.push(pose):
            told[changed.count] = frame
    assert counter.flush()[0].count == total(points, how) == len(full)
    assert all(start < told[count] < end + 10 for count, (start, end) in enumerate(full[:-1], start=1))
    assert len(counter._people[0].frames) <= 41 * 30


def test_a_live_count_outlasts_its_track():
    counter = reps.LiveCounter(fps=30)
    for pose in [*session(count=4)[0], *[None] * 1300]:
        counter.push(pose)
    assert not counter._in_memory
    assert [found.count for found in counter.flush()] == [4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: reps.count(x, "burpee"), "no exercise 'burpee'"),
        (lambda x: reps.count(x, fps=0), "fps is 0"),
        (lambda x: reps.count(x[0]), r"shape \(17, 2\)"),
        (lambda x: reps.count(x[:, :12], "squat"), "needs the points right_hip"),
        (lambda x: reps.count(x, names=["a"]), "1 names for 17"),
        (lambda x: reps.count(x / 4000, reps.Rule()), "image's size"),
        (lambda x: reps.Rule(up=80), "thresholds"),
        (lambda x: reps.Exercise("toe"), "three different points"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(hm.HMMError, match=message):
        call(session(count=2)[0])


def test_recorded_clips(data):
    clips, rng = read_clips(data / "activity" / "pose"), np.random.default_rng(0)
    assert clip_results(clips, 0, rng)[:, 0, 0].sum() >= 46
    ours, median, _ = clip_results(clips, 2, rng).sum(axis=0).T
    assert ours.min() >= 44
    assert ours.min() > median.max()
