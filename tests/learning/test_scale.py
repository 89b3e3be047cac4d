"""Files, memory maps, online EM, checkpoints and a real Dask cluster."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import hidmark as hm
from hidmark.learning import checkpoint, em, sources
from hidmark.runtime import pages

TRUTH = hm.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], hm.Gaussian([0, 1.5], [1, 0.5]), columns=["x"])


@pytest.fixture(scope="module")
def batch():
    return TRUTH.sample(1500, seed=0, sequences=6).data


@pytest.fixture
def folder(batch, tmp_path):
    (tmp_path / "parts").mkdir()
    for index, sequence in enumerate(batch):
        frame, path = pd.DataFrame({"x": sequence.column(0)}), tmp_path / "parts" / f"part{5 * index}"
        frame.to_parquet(f"{path}.parquet") if index % 2 else frame.to_csv(f"{path}.csv.gz", index=False)
    return tmp_path / "parts"


def assert_same(fit, other, tolerance=1e-10):
    assert fit.history == pytest.approx(other.history, rel=tolerance)
    assert fit.model.transitions == pytest.approx(other.model.transitions, abs=tolerance)
    assert fit.model.emission.means == pytest.approx(other.model.emission.means, abs=tolerance)


def test_files_give_what_the_batch_gives(batch, folder, run):
    assert_same(hm.fit(str(folder), 2), hm.fit(batch, 2))
    for data in (folder, str(folder / "part*"), hm.Files(folder)):
        assert TRUTH.log_likelihood(data) == pytest.approx(TRUTH.log_likelihood(batch), rel=1e-13)
    assert run("fit", folder, "--states", 2, "-o", "m.json", "--json").json["sequences"] == 6
    model = hm.load("m.json")
    assert run("score", "m.json", folder / "*", "--json").json["log_likelihood"] == pytest.approx(
        hm.score(model, batch).sum()
    )
    assert (
        run("decode", "m.json", folder, "-o", "all.csv").status
        == run("decode", "m.json", folder, "-o", "out/").status
        == 0
    )
    assert pd.read_csv("all.csv").state.tolist() == model.viterbi(batch).labels == model.viterbi(folder).labels
    assert pd.read_parquet("out/part5.parquet").state.tolist() == model.viterbi(batch[1]).labels
    assert "is an input" in run("decode", "m.json", folder, "-o", folder).err


def test_a_symbol_in_one_row_of_one_file_is_in_the_alphabet(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PREVIEW_ROWS", 100)
    words = np.random.default_rng(0).choice(["sun", "rain"], 6000).astype(object)
    words[4321] = "hail"
    for index, part in enumerate(np.split(words, 2)):
        pd.DataFrame({"sky": part}).to_csv(tmp_path / f"{index}.csv", index=False)
    assert hm.fit(tmp_path, 1).model.emission.symbols == ("hail", "rain", "sun")
    assert hm.fit(np.where(words == "hail", 700, words == "sun"), 1, "categorical").model.emission.symbols == (
        0,
        1,
        700,
    )


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_memory_maps_in_and_out(mode, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "BYTES_KEPT_MAPPED", 4096)
    x = TRUTH.sample(200_000, seed=0).observations
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    if mode != "r":
        mapped[:5000] = x[:5000] = np.nan
    assert_same(*(hm.fit(data, init=TRUTH, max_iter=2, tol=None) for data in (mapped, x)), tolerance=0)
    assert np.array_equal(TRUTH.smooth(mapped, out=tmp_path / "probs.npy").probs, TRUTH.smooth(x).probs)


def test_online_em_approaches_the_batch_fit_however_it_is_fed():
    x = TRUTH.sample(100_000, seed=0).observations
    poor = TRUTH.replace(transitions=[[0.7, 0.3], [0.3, 0.7]], emission=hm.Gaussian([-1, 1], [2, 2]))
    online, at_once = hm.OnlineEM(poor), hm.OnlineEM(poor).update(x)
    for part in np.array_split(x, 333):
        online.update(part)
    assert online.model == at_once
    assert online.model.log_likelihood(x) > hm.fit(x, 2).log_likelihood - 1e-4 * len(x)


def test_online_em_follows_a_drift():
    online = hm.OnlineEM(TRUTH, half_life=2000)
    for shift in np.append(np.linspace(0, 3, 60), np.full(30, 3)):
        online.update(TRUTH.sample(1000, seed=int(100 * shift) + online.steps).observations + shift)
    assert online.model.emission.means == pytest.approx([3, 4.5], abs=0.1)


def test_a_fit_resumes_after_an_interrupt(batch, tmp_path, monkeypatch):
    expected, step, steps = hm.fit(batch, init=TRUTH), em.BaumWelch.step, []

    def interrupted(climb, last=False):
        steps.append(len(climb.history))
        if len(steps) == 4:
            raise KeyboardInterrupt
        step(climb, last)

    monkeypatch.setattr(em.BaumWelch, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hm.fit(batch, init=TRUTH, checkpoint=tmp_path / "fit")
    kept = (tmp_path / "fit").read_bytes()
    assert hm.fit(batch, init=TRUTH, checkpoint=tmp_path / "fit").history == expected.history
    assert (steps[:5], (tmp_path / "fit").exists()) == ([1, 2, 3, 4, 4], False)
    (tmp_path / "fit").write_bytes(kept)
    assert hm.fit(batch[0], init=TRUTH, checkpoint=tmp_path / "fit").history == hm.fit(batch[0], init=TRUTH).history


def test_a_checkpoint_never_replaces_another_file(batch, tmp_path):
    TRUTH.save(tmp_path / "model.json")
    with pytest.raises(hm.FormatError, match="checkpoint"):
        hm.fit(batch, 2, checkpoint=tmp_path / "model.json")


def test_the_command_resumes_after_a_kill(folder, run):
    arguments = ["fit", str(folder), "--states", "4", "--max-iter", "60", "--json", "-o"]
    slowly = (
        f"import time, hidmark.cli, {checkpoint.__name__} as c; c.SECONDS_BETWEEN_SAVES = 0; save = c.Checkpoint.save\n"
        "c.Checkpoint.save = lambda self: (save(self), time.sleep(0.2)); hidmark.cli.main()"
    )
    with subprocess.Popen([sys.executable, "-c", slowly, *arguments, "killed.json"]) as process:
        while not os.path.exists("killed.json.checkpoint") and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        process.kill()
    resumed = run(*arguments, "killed.json")
    assert "Resuming" in resumed.err
    assert resumed.json == run(*arguments, "whole.json").json
    assert hm.load("killed.json") == hm.load("whole.json")


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=True, set_as_default=False, silence_logs=50, **options) as client:
        yield client


def test_a_cluster_gives_the_local_results(client, batch, folder, run):
    local = hm.fit(folder, 2)
    assert_same(hm.fit(folder, 2, client=client), local)
    assert_same(hm.fit(batch, 2, client=client), local)
    assert hm.select(batch, [1, 2], client=client).scores == pytest.approx(hm.select(batch, [1, 2]).scores, rel=1e-10)
    assert hm.score(TRUTH, batch, client) == pytest.approx(hm.score(TRUTH, folder, client))
    assert hm.decode(TRUTH, batch, client=client)[4].labels == TRUTH.viterbi(batch[4]).labels
    address = ("--scheduler", client.scheduler.address)
    summary = run("fit", folder, "--states", 2, "-o", "m.json", "--json", *address).json
    assert summary["log_likelihood"] == pytest.approx(local.log_likelihood, rel=1e-10)
    assert run("decode", "m.json", folder, *address).out == run("decode", "m.json", folder).out


def test_a_worker_may_be_killed_midway(client, folder, monkeypatch):
    options, step = {"init": TRUTH, "max_iter": 6, "tol": None}, em.BaumWelch.step
    local, killed = hm.fit(folder, **options), []

    def killing(climb, last=False):
        if len(climb.history) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], signal.SIGKILL)
        step(climb, last)

    monkeypatch.setattr(em.BaumWelch, "step", killing)
    assert_same(hm.fit(folder, client=client, **options), local)
    assert killed


@pytest.mark.parametrize("remote", [False, True])
def test_a_corrupt_shard_is_named(client, folder, remote):
    path = folder / "part15.parquet"
    path.write_bytes(path.read_bytes()[:-100])
    for options in ({"n_states": 2}, {"init": TRUTH}):
        with pytest.raises(hm.FormatError, match=r"part15\.parquet"):
            hm.fit(folder, client=client if remote else None, **options)
    path.write_text("x\n1.5\ninf\n")
    with pytest.raises(hm.DataError, match=r"Row 3 of \S*part15\.parquet, column 'x' is inf"):
        hm.fit(folder, init=TRUTH, client=client if remote else None)


def test_a_cluster_joins_files_as_this_process_does(client, batch, tmp_path, run):
    frame = pd.DataFrame({"id": np.repeat(range(6), 1500), "t": np.tile(range(1500), 6), "x": batch.column(0)})
    frame.to_csv("all.csv", index=False)
    os.mkdir("days")
    for number, rows in frame.groupby(frame.t // 500):
        rows.to_csv(f"days/{9 - number}.csv", index=False)
    fit = hm.fit("days", 2, client=client)
    assert_same(fit, hm.fit("all.csv", 2))
    assert hm.score(fit.model, "days", client) == pytest.approx(hm.score(fit.model, "all.csv"))
    hm.decode(fit.model, "days", "out.csv", client=client)
    assert pd.read_csv("out.csv").sort_values(["id", "t"]).state.tolist() == fit.model.viterbi(frame).labels
