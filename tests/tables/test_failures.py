"""A signal, a full disk or a bad cell loses nothing, leaves no litter, and gives one clear line."""

import gzip
import io
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import hidmark as hm
from hidmark.io.tables import ReadOptions, write_rows
from hidmark.io.tables.live import LiveTable
from hidmark.io.tables.reading import SYMBOLS
from hidmark.runtime import files, progress
from hidmark.runtime.database import connect, count_of

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@posix
@pytest.mark.parametrize(("name", "message"), [("SIGTERM", "Stopped by SIGTERM.\n"), ("SIGINT", "Interrupted.\n")])
def test_a_signal_leaves_no_litter(model, name, message):
    Path("scratch").mkdir()
    number, command = (
        getattr(signal, name),
        [sys.executable, "-m", "hidmark", "decode", "model.json", "-", "-o", "x.csv"],
    )
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": os.path.abspath("scratch")},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"x\n1.5\n")
        process.stdin.flush()
        while not list(Path("scratch").glob("*/copy")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        assert (process.wait(60), process.stderr.read().decode()) == (128 + number, message)
    assert sorted(map(str, Path().rglob("*"))) == ["model.json", "scratch"]


@posix
@pytest.mark.parametrize("execute", [count_of, lambda database, query: database.execute(query).fetchall()])
def test_ctrl_c_within_a_query_is_a_keyboard_interrupt(execute):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), connect() as database:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            execute(database, "SELECT count(*) FROM range(400_000_000) WHERE hash(range) = 3")
    finally:
        signal.signal(signal.SIGINT, previous)


@posix
@pytest.mark.parametrize(("limit", "output"), [(30_000, "out.csv"), (30_000, "out.parquet"), (1_000, "out.csv")])
def test_a_full_disk_is_named_and_the_old_file_stays(run, model, monkeypatch, limit, output):
    import resource

    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("scratch"))
    np.savetxt("t.csv", np.random.default_rng(0).normal(2, 2, 3000), "%.4f", header="x", comments="")
    Path(output).write_text("old")
    command = ("decode", "model.json", "t.csv", "--method", "smooth", "-o")
    assert run(*command, os.devnull).status == 0
    before, limits = sorted(Path().rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        outcome = run(*command, output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.status == 2
    assert outcome.err.endswith(f"{output if limit > 1_000 else 'scratch'}: File too large.\n")
    assert (sorted(Path().rglob("*")), Path(output).read_text()) == (before, "old")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_gives_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "hidmark", "--version"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n"), b"No space left" in done.stderr) == (2, 1, True)


@pytest.mark.parametrize(("name", "opener"), [("out.tsv", open), ("out.tsv.gz", gzip.open)])
def test_live_rows_outlast_ctrl_c_and_others_are_whole_or_absent(tmp_path, name, opener):
    for live in (False, True):
        with pytest.raises(KeyboardInterrupt), write_rows(["x", "y"], tmp_path / name, live) as write:
            write(["=1+a", 0.5])
            raise KeyboardInterrupt
        assert os.listdir(tmp_path) == [name] * live
    with pytest.raises(hm.DataError), write_rows(["z"], tmp_path / name, live=True):
        raise hm.DataError("before any row")
    with opener(tmp_path / name, "rt") as stream:
        assert stream.read() == "x\ty\n'=1+a\t0.5\n"


class Notices(progress.Reporter, list):
    notice = list.append


def test_a_pipe_outlives_bad_cells_and_a_file_does_not():
    def read(lines, live):
        table = LiveTable(io.StringIO("x,sky\n1,sun\n" + lines), ReadOptions(), live)
        return [(table.value(cells, "x"), table.value(cells, "sky", SYMBOLS, "sun".__eq__)) for cells in table]

    with progress.reporting(notices := Notices()):
        rows = read(("ERR,sun\n" * 20 + "2,ERR\n") * 2 + "3\n", live=True)
    np.testing.assert_array_equal([x for x, _ in rows], [1] + ([np.nan] * 20 + [2]) * 2)
    assert (rows[-1][1], len(notices), notices[0]) == (None, 43, "Row 3, column 'x' is 'ERR'; taken as missing.")
    with pytest.raises(hm.DataError, match=r"Row 23, column 'x' is 'ERR'.*more than 20 in a row"):
        read("ERR,sun\n" * 21, live=True)
    with pytest.raises(hm.DataError, match="Row 3, column 'x' is 'ERR'"):
        read("ERR,sun\n", live=False)


@pytest.mark.parametrize("states", [[(0, 1), (1, 0)], ["\ud800", "b"]], ids=["tuples", "surrogate"])
def test_save_refuses_what_load_would(model, states):
    with pytest.raises(hm.ModelError, match="cannot be saved"):
        model.replace(states=states).save("model.json")
    assert hm.load("model.json") == model


def test_an_array_file_is_unmapped_first_where_renaming_needs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_RENAMES_MAPPED_FILES", False)
    with files.new_array_file(tmp_path / "p.npy", (3, 2)) as array:
        array[:] = 0.5
    mapping = array.base
    del array
    assert (mapping.closed, np.load(tmp_path / "p.npy").sum()) == (True, 3)


def test_a_pipe_outlives_a_bad_cell(run):
    mixed = hm.Mixed({"n": hm.Poisson([1, 9]), "w": hm.Categorical([[0.9, 0.1], [0.2, 0.8]], ["a", "b"])})
    (model := hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], mixed)).save("mixed.json")
    command = [sys.executable, "-m", "hidmark", "decode", "mixed.json", "-", "--method", "filter"]
    done = subprocess.run(command, input="n,w\n1,a\ninf,b\n8,ERR\n-1,b\n", capture_output=True, text=True)
    expected = model.filter({"n": [1, None, 8, None], "w": ["a", "b", None, "b"]}).probs[:, 1]
    assert [float(line.split(",")[-1]) for line in done.stdout.splitlines()[1:]] == pytest.approx(expected)
    assert done.returncode == 0 and done.stderr.count("taken as missing") == 3
