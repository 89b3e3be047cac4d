from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import skew

import hidmark as hm
from benchmarks.skeleton import attempts, side_view
from hidmark.apps import activity
from hidmark.apps.activity.features import HISTORY, REACH, SPANS, Features, Layout
from hidmark.apps.activity.kernels import windows
from hidmark.apps.activity.stages import with_stages
from hidmark.apps.reps import COCO
from tests.apps.activity.wearer import COLUMNS, RATE, recording, table

SAMPLE = Path(__file__).parents[2] / "samples" / "activity-version-1.json"


@pytest.fixture(scope="module")
def model(trained):
    return trained


def accuracy(model, x, labels, **options):
    return np.mean(np.array(model.decode(x, **options).labels) == labels)


def test_window_statistics_match_numpy():
    x = np.random.default_rng(0).gamma(2, size=(203, 2))
    x[:, 1] += x[:, 0]
    x[40:47] = np.nan
    partner, terms = np.array([1, 0]), np.empty((41, windows.N_TERMS, 2))
    out = np.empty((41, len(SPANS), windows.N_STATISTICS, 2))
    windows.summarize_steps(x, partner, 5, terms)
    windows.describe_windows(terms, partner, SPANS, 0.0, 0, out)
    for step in (0, 9, 20, 40):
        for window, (low, high) in enumerate(np.clip(step + SPANS, 0, 40)):
            rows = slice(5 * low, 5 * high + 5)
            seen, jumps = x[rows][~np.isnan(x[rows, 0])], np.abs(np.diff(x, axis=0, prepend=np.nan))[rows]
            mean, spread = seen.mean(axis=0), seen.std(axis=0)
            extremes = [(seen.max(axis=0) - mean) / spread, (mean - seen.min(axis=0)) / spread]
            shape = [np.nanmean(jumps, axis=0) / spread, skew(seen), [np.corrcoef(seen.T)[0, 1]] * 2]
            np.testing.assert_allclose(out[step, window], [mean, spread, *shape, *extremes], atol=1e-9)


@given(st.integers(1, 400), st.sampled_from([1, 12, 50]), st.data())
def test_features_do_not_depend_on_where_the_work_is_cut(length, rate, data):
    x = np.random.default_rng(length).normal(size=(length, 3))
    features = Features.suited_to(x, COLUMNS, rate)
    n_steps = -(-length // features.hop)
    first = data.draw(st.integers(0, n_steps - 1))
    stop = data.draw(st.integers(first + 1, n_steps))
    np.testing.assert_array_equal(features.of_steps(x, first, stop)[0], features.of_steps(x, 0, n_steps)[0][first:stop])


def test_columns_are_grouped_by_their_names():
    layout = Layout.of(
        ["AccZ", "AccX", "AccY", "gyro x (rad/s)", "gyro y (rad/s)", "humidity", "hip_acc_x", "hip_acc_y"]
    )
    assert (layout.sensors, layout.body) == ([[1, 2, 0], [3, 4], [6, 7]], [])


def test_short_falls_survive_smoothing(model):
    result = activity.evaluate(model, table([5, 6, 7]), "label")
    assert result.accuracy > 0.97
    falls = result.activities["fall"]
    assert falls.episodes == falls.episodes_found == 12
    assert falls.recall > 0.7


def test_episodes_are_timed_in_seconds(model):
    frame = table([5])
    episodes = model.decode(frame).episodes()
    changes = frame[frame.label != frame.label.shift()]
    assert [episode.activity for episode in episodes] == changes.label.tolist()
    np.testing.assert_allclose([episode.start for episode in episodes], changes.time, atol=0.5)
    assert (episodes[-1].end, episodes[-1].recording) == (len(frame) / RATE, "s5")


def test_a_frame_is_split_and_sorted_by_the_remembered_columns(model):
    frame = table([5, 6], rounds=1)
    shuffled = frame.sample(frac=1, random_state=0)[frame.columns[::-1]]
    apart = [label for _, rows in frame.groupby("session") for label in model.decode(rows[COLUMNS].to_numpy()).labels]
    assert model.decode(shuffled).to_dict()["activity"].tolist() == np.array(apart)[shuffled.index].tolist()


@pytest.mark.filterwarnings("ignore::hidmark.apps.activity.SensorWarning")
def test_missing_and_wild_readings_are_tolerated(model):
    (x, labels), rng = recording(8), np.random.default_rng(0)
    x[rng.random(x.shape) < 0.1] = np.nan
    x[60:110] = np.nan
    x[700, 0] = 1e200
    assert accuracy(model, x, labels) > 0.93
    assert len(model.decode(x[:1]).labels) == 1


def test_another_rate_is_resampled(model):
    x, labels = recording(8, rate=100)
    assert accuracy(model, x, labels, rate=100) > 0.93


def test_sparse_labels_and_units_do_not_matter():
    (x, labels), (fresh, truth) = recording(0, rounds=6), recording(9)
    labels[np.random.default_rng(0).random(len(labels)) < 0.9] = None
    assert accuracy(activity.train(x * 1e-6 + 50, labels, rate=RATE), fresh * 1e-6 + 50, truth) > 0.95


def test_clips_of_one_activity_each_can_teach_a_mixed_recording():
    (x, labels), (fresh, truth) = recording(0), recording(9)
    names = ["stand", "walk", "run"]
    clips, known = hm.Batch([x[labels == name] for name in names]), [labels[labels == name] for name in names]
    kept = np.isin(truth, names)
    assert accuracy(activity.train(clips, known, rate=RATE), fresh[kept], truth[kept]) > 0.93


def test_postures_that_differ_by_a_small_tilt_stay_apart():
    rng, gravity = np.random.default_rng(0), np.array([[0, 0, 1], [0.2, 0, 0.98], [0, 0.2, 0.98], [1, 0, 0]])
    labels = rng.integers(4, size=(2, 30)).repeat(200, axis=1)
    x = gravity[labels] + rng.normal(0, 0.05, (*labels.shape, 3))
    assert accuracy(activity.train(x[0], labels[0], rate=RATE, columns=COLUMNS), x[1], labels[1]) > 0.97


def test_unlabelled_rows_can_be_an_activity():
    (x, labels), (fresh, _) = recording(0, rounds=6), recording(9)
    events = np.where(labels == "fall", labels, None)
    with pytest.raises(hm.DataError, match="unlabelled="):
        activity.train(x, events, rate=RATE)
    episodes = activity.train(x, events, rate=RATE, unlabelled="other").decode(fresh).episodes()
    assert [episode.activity for episode in episodes] == ["other", "fall"] * 4 + ["other"]


def test_poses_are_recognised_wherever_the_person_stands():
    def session(seed, scale, shift):
        rng = np.random.default_rng(seed)
        parts = [(name, side_view(name, attempts(rng, 5)[0])) for name in ["squat", "curl", "push-up"] * 2]
        points = np.concatenate([points for _, points in parts])
        points = (points + rng.normal(0, 10, points.shape)) * scale + shift
        points[rng.random(points.shape[:2]) < 0.05] = 0
        return points.reshape(len(points), -1), [name for name, points in parts for _ in points]

    columns = [f"{name}_{axis}" for name in COCO for axis in "xy"]
    model = activity.train(*session(0, 1, 0), rate=30, columns=columns)
    assert accuracy(model, *session(1, 0.3, 900)) > 0.9


@pytest.mark.parametrize("kind", ["LogisticRegression", "RidgeClassifier"])
def test_scikit_learn_classifiers_supply_the_emissions(kind, tmp_path):
    classifier = getattr(pytest.importorskip("sklearn.linear_model"), kind)(max_iter=500)
    model = activity.train(*recording(0), rate=RATE, classifier=classifier)
    assert accuracy(model, *recording(9)) > 0.93
    assert not hasattr(classifier, "classes_")
    with pytest.raises(hm.ModelError, match=kind):
        model.save(tmp_path / "model.json")


@pytest.mark.parametrize("lag", [1.8, 4])
def test_live_labels_come_within_the_lag(model, lag):
    x, live, labels = recording(8, rounds=1)[0], activity.LiveRecognizer(model, lag), []
    for count, row in enumerate(x, start=1):
        labels += live.push(dict(zip(COLUMNS, row)) if count % 2 else row)
        assert count - len(labels) < lag * RATE
    n_steps, ahead = -(-len(x) // 5), round(lag / 0.2) - REACH - 1
    scores = model.scores(model.describe(x, 0, n_steps), model.factors(None))
    ends = [min(step + ahead + 1, n_steps) for step in range(n_steps)]
    expected = [model.activities[model.stages.smooth(scores[:end], [end])[k].argmax()] for k, end in enumerate(ends)]
    assert labels + live.flush() == np.repeat(expected, 5)[: len(x)].tolist()
    assert len(live._rows) == 0


def test_live_with_a_long_lag_is_offline_decoding(model):
    x, live = recording(8, rounds=1)[0][:-3], activity.LiveRecognizer(model, 600)
    for _ in range(2):
        assert not any(live.extend(part) for part in np.array_split(x, 37))
        assert len(live._rows) <= (HISTORY + REACH + 1) * model.features.hop
        assert live.flush() == model.decode(x).labels


def test_a_saved_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = hm.load(tmp_path / "model.json")
    assert loaded == model
    assert (loaded.columns, loaded.rate, loaded.by) == (tuple(COLUMNS), RATE, "session")


def test_threads_do_not_change_the_model(monkeypatch):
    models = []
    for threads in "13":
        monkeypatch.setenv("HIDMARK_THREADS", threads)
        models.append(activity.train(*recording(0, rounds=2), rate=RATE))
    assert models[0] == models[1]


def test_a_stored_model_keeps_its_meaning():
    model, t = hm.load(SAMPLE), np.arange(60)[:, None]
    x = np.sin(t * np.linspace(0.1, 0.9, 11)) + np.arange(11)
    expected = [[0.596, 0.0427, -0.3467, -0.4127, 0.0534], [0.5883, 0.0223, -0.5488, -0.4345, 0.1363]]
    np.testing.assert_allclose(model.scores(model.describe(x, 3, 5), model.factors(None)), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"columns": None}, "columns="),
        ({"columns": ["acc_x", "label"]}, "both the labels and readings"),
        ({"columns": ["acc_w"]}, "no column 'acc_w'"),
        ({"rate": 0}, "rate is 0"),
        ({"labels": ["a", "b"]}, "2 labels for"),
        ({"labels": "time"}, "the limit is 500"),
    ],
)
def test_bad_training_input_is_named(change, message):
    with pytest.raises(hm.HMMError, match=message):
        activity.train(table([0], rounds=1), **{"labels": "label", "rate": RATE, "columns": COLUMNS, **change})


def test_bad_rows_are_named(model):
    with pytest.raises(hm.DataError, match="Row 1, column 2 is infinite"):
        model.decode([[0, 0, 1], [0, 0, np.inf]])
    with pytest.raises(hm.DataError, match="has 2 columns"):
        model.decode(np.zeros((9, 2)))
    with pytest.raises(hm.ModelError, match=r"from 1\.8"):
        activity.LiveRecognizer(model, 1)


def falls_amid_blanks(trials):
    """Ten seconds each of walking, of sitting, or of walking with a fall that alone is labelled."""
    frames = []
    for trial in trials:
        rng, kind = np.random.default_rng(trial), ["walk", "sit", "fall"][trial % 3]
        x, labels = rng.normal([0, 0, 1], 0.05, (250, 3)), np.full(250, None if kind == "fall" else kind, object)
        x[:, 2] += (kind != "sit") * 0.3 * np.sin(np.arange(250) * rng.uniform(0.4, 0.5))
        if kind == "fall":
            x[100:150], labels[100:150] = x[100:150] + rng.normal(0, 0.5, (50, 3)), "fall"
        frames.append(pd.DataFrame({"id": trial, **dict(zip(COLUMNS, x.T)), "label": labels}))
    return pd.concat(frames, ignore_index=True)


def test_blanks_around_an_event_do_not_stretch_it():
    model = activity.train(falls_amid_blanks(range(45)), "label", rate=RATE, columns=COLUMNS, by="id")
    assert 0.2 / (1 - model.hmm.transitions[0, 0]) == pytest.approx(2, rel=0.1)
    fresh = falls_amid_blanks(range(99, 129))
    falls = [(one.start, one.end) for one in model.decode(fresh).episodes() if one.activity == "fall"]
    np.testing.assert_allclose(falls, [(4, 6)] * 10, atol=0.61)
    # Three of the ten falls lose their label, and one label moves to where nothing happens.
    fresh.loc[fresh.id.isin([101, 104, 107]), "label"] = None
    fresh.loc[fresh.index[fresh.id == 107][:25], "label"] = "fall"
    counted = activity.evaluate(model, fresh, "label").activities["fall"]
    assert counted[3:] == (8, 7, 1, 3, pytest.approx(3 / 300 * 3600))


def test_short_samples_of_a_lasting_activity_are_no_events():
    (x, labels), (fresh, truth) = recording(0, rounds=6), recording(9)
    labels[(labels == "run") & (np.arange(len(x)) % 150 >= 40)] = None
    model = activity.train(x, labels, rate=RATE)
    assert [model.activities[event] for event in model.events] == ["fall"]
    assert accuracy(model, fresh, truth) > 0.95


@given(st.integers(2, 40), st.integers(0, 99))
def test_stages_keep_the_mean_duration(length, seed):
    transitions = np.random.default_rng(seed).dirichlet(np.ones(3), 3)
    transitions[1] = [0.25 / length, 1 - 1 / length, 0.75 / length]
    start, staged, owners = with_stages(np.full(3, 1 / 3), transitions, [1])
    inside = staged[np.ix_(owners == 1, owners == 1)]
    assert np.linalg.inv(np.eye(len(inside)) - inside)[0].sum() == pytest.approx(length)
    np.testing.assert_allclose([start.sum(), *staged.sum(axis=1)], 1)


@pytest.mark.parametrize(("value", "kind"), [(0, "stuck"), (0.7, "stuck"), (np.nan, "empty")])
def test_a_dead_column_is_missing_and_reported(model, value, kind):
    x, labels = recording(8)
    x[1000:2500, 0] = value
    with pytest.warns(activity.SensorWarning, match=f"'acc_x' is {kind}"):
        result = model.decode(x)
    assert result.faults == (("acc_x", kind, pytest.approx(41, abs=1), pytest.approx(99, abs=1), 0),)
    assert result.confidence[1050:2450].max() <= 0.5 < np.median(result.confidence[:900])
    assert np.mean(np.array(result.labels) == labels) > 0.9


@pytest.mark.parametrize("factor", [9.81, 1 / 9.81, 0])
def test_a_sensor_on_another_scale_gives_no_confident_label(model, factor):
    x = recording(8)[0]
    with pytest.raises(hm.DataError, match="No reading can be used: 'acc_x' is"):
        model.decode(x * factor)
    x[2000:] *= factor
    with pytest.warns(activity.SensorWarning):
        assert model.decode(x).confidence[2050:].max() <= 0.5


@pytest.mark.parametrize(("axis", "factor"), [(0, 9.81), (0, 1 / 9.81), (1, 9.81), (1, 1 / 9.81), (0, 2)])
def test_one_axis_on_another_scale_gives_no_confident_wrong_label(model, axis, factor):
    x, labels = recording(8)
    x[:, axis] *= factor
    with pytest.warns(activity.SensorWarning, match=f"'{COLUMNS[axis]}' is on another scale"):
        result = model.decode(x)
    assert result.confidence[np.array(result.labels) != labels].max(initial=0) <= 0.5


@pytest.mark.parametrize("factor", [0.5, 2, 3.28])
def test_gravity_of_the_wrong_size_is_refused(model, factor):
    with pytest.raises(hm.DataError, match="'acc_z' is on another scale"):
        model.decode(recording(8)[0] * [1, 1, factor])


def test_an_accelerometer_with_the_other_sign_gives_no_confident_wrong_label(model):
    x, labels = recording(8)
    x[1000:] *= -1
    with pytest.warns(activity.SensorWarning, match="other way up"):
        result = model.decode(x)
    assert result.confidence[1050:][(np.array(result.labels) != labels)[1050:]].max(initial=0) <= 0.5


def test_an_axis_in_other_units_is_done_without(model):
    x, labels = recording(8)
    with pytest.warns(activity.SensorWarning):
        result = model.decode(x * [1, 9.81, 1])
    assert {fault.column for fault in result.faults} == {"acc_y"}
    assert np.mean(np.array(result.labels) == labels) > 0.9


@pytest.mark.parametrize("gain", [0.95, 1.05])
def test_another_calibration_changes_little(model, gain):
    x, labels = recording(8)
    assert accuracy(model, x * gain, labels) > 0.96


@given(st.integers(0, 99))
def test_the_parts_across_and_along_gravity_do_not_depend_on_how_a_sensor_is_worn(seed):
    rng, layout = np.random.default_rng(seed), Layout.of([*COLUMNS, "gyro_x", "gyro_y", "gyro_z"], upright=True)
    x, turn = rng.normal([0, 0, 1, 0, 0, 0], 0.3, (60, 2 * 3)), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    up = pd.DataFrame(x[:, :3]).rolling(25, min_periods=1).mean().to_numpy()
    up = up / np.linalg.norm(up, axis=1, keepdims=True)
    parts = [(np.linalg.norm(np.cross(axes, up), axis=1), (axes * up).sum(axis=1)) for axes in np.hsplit(x, 2)]
    turned = (x.reshape(-1, 3) @ turn).reshape(x.shape)
    np.testing.assert_allclose(layout.channels(turned, 5)[:, -4:], np.reshape(parts, (4, -1)).T, atol=1e-6)


def test_wrist_falls_of_people_who_were_not_trained_on(data):
    frame = pd.read_csv(data / "activity" / "falls.csv.gz")
    is_fresh = frame.subject.isin([2, 7, 23])
    model = activity.train(frame[~is_fresh], "label", columns=COLUMNS, by="trial", time="time")
    result = activity.evaluate(model, frame[is_fresh], "label")
    falls = result.activities["fall"]
    assert (falls.episodes, result.accuracy > 0.83, falls.episodes_missed <= 2, falls.false_alarms <= 2) == (
        50,
        *[True] * 3,
    )


def test_hapt_subjects_that_were_not_trained_on(data):
    subjects = [pd.read_csv(path) for path in sorted((data / "activity" / "hapt").iterdir())]
    columns = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
    model = activity.train(pd.concat(subjects[:7]), "label", rate=50, columns=columns, by="recording")
    result = activity.evaluate(model, pd.concat(subjects[7:]), "label")
    assert result.accuracy >= 0.91 > result.accuracy_without_transitions
    assert min(recall.recall for recall in result.activities.values()) > 0.5
