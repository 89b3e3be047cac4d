"""Ids, names and cells survive each kind of file, on the way in and on the way out."""

import io
import os
import pickle
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hidmark as hm
from hidmark.io.tables import ReadOptions, read_table, write_rows, write_table
from hidmark.io.tables.live import LiveTable
from hidmark.io.tables.reading import NUMBERS, SYMBOLS, WORDS, reading_for_symbols


def decoded(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("ids", [["aBc1", "abc1", "ABC1"], ["1.1", "1.10", "2E3", "2000"], ["1.100", "1100", "NA"]])
def test_ids_are_text_compared_exactly(run, model, ids):
    Path("t.csv").write_text("who;x\n" + "".join(f"{who};0,5\n" for who in ids * 2))
    scored = run("score", "model.json", "t.csv", "--by", "who")
    assert (decoded(scored).who.tolist(), "look alike" in scored.err) == (ids, "abc1" in ids)
    assert decoded(run("decode", "model.json", "t.csv", "--by", "who")).who.tolist() == ids * 2
    assert run("decode", "model.json", "t.csv", "--by", "who", "-o", "out.parquet").status == 0
    assert pq.read_table("out.parquet").select(["who", "x"]).to_pydict() == {"who": ids * 2, "x": [0.5] * 2 * len(ids)}


def test_codes_that_are_not_the_id_stay_text_in_parquet(run, model):
    Path("t.csv").write_text("version,x\n1.1,0\n1.10,-0.0\n2,2.0\n2,2\n")
    assert run("decode", "model.json", "t.csv", "-o", "out.pq").status == 0
    saved = pq.read_table("out.pq").to_pydict()
    assert (saved["version"], saved["x"]) == (["1.1", "1.10", "2", "2"], [0, 0, 2, 2])


def test_a_missing_number_may_be_spelled_in_any_way(tmp_path):
    text, options = "x;y\n-999,0;a\n-999;b\n-9,99e2;c\n1,5;d\n", ReadOptions(missing=["-999", 9.97e36])
    (tmp_path / "t.csv").write_text(text)
    pd.DataFrame({"x": np.float32([-999, 9.97e36, -999, 1.5])}).to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        with read_table(tmp_path / name, options) as table:
            np.testing.assert_array_equal(table.column("x"), [np.nan] * 3 + [1.5])
    live = LiveTable(io.StringIO(text), options)
    np.testing.assert_array_equal([live.value(cells, "x") for cells in live], [np.nan] * 3 + [1.5])


def test_names_that_differ_in_case_are_kept(run, model):
    Path("t.csv").write_text("t,T,x\n0,20.5,0.1\n1,21.5,3.9\n")
    assert run("decode", "model.json", "t.csv").out == "t,T,x,state\n0,20.5,0.1,0\n1,21.5,3.9,1\n"
    assert run("decode", "model.json", "t.csv", "-o", "out.parquet").status == 0
    assert pq.read_table("out.parquet").to_pydict() == {
        "t": [0, 1],
        "T": [20.5, 21.5],
        "x": [0.1, 3.9],
        "state": [0, 1],
    }
    assert run("decode", "model.json", "out.parquet").out.startswith("t,T,x,state,state_2\n")


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.text("aA1.-=+@(',\"\té", min_size=1, max_size=4).map(str.strip), st.floats()), min_size=1),
    st.sampled_from(["out.csv", "out.tsv.gz", "out.parquet", "rows.csv"]),
)
def test_our_own_output_reads_back(tmp_path, rows, name):
    words, numbers = [word or None for word, _ in rows], [number for _, number in rows]
    if name == "rows.csv":
        with write_rows(["-word", "x", "n"], tmp_path / name) as write:
            for row in zip(words, numbers, range(len(rows))):
                write(row)
    else:
        write_table({"-word": np.array(words, object), "x": numbers, "n": range(len(rows))}, tmp_path / name)
    with read_table(tmp_path / name) as table:
        assert table.column("-word", WORDS).tolist() == words
        np.testing.assert_array_equal(table.column("x", NUMBERS), numbers)


def test_tables_of_no_rows_or_one_column(capfd):
    write_table({"x": [], "y": []})
    write_table({"x": [1.5, np.nan]})
    assert capfd.readouterr().out == 'x,y\nx\n1.5\n""\n'


def test_a_sample_of_signed_symbols_can_be_scored(run):
    signs = hm.HMM([1.0], [[1.0]], hm.Categorical([[0.5, 0.5]], ["-ve", "+ve"]), columns=["x"])
    signs.save("signs.json")
    assert run("sample", "signs.json", "-n", 20, "-o", "drawn.csv").status == 0
    assert run("score", "signs.json", "drawn.csv", "--json").json["log_likelihood"] == pytest.approx(20 * np.log(0.5))


def test_symbols_that_reading_would_change_are_read_exactly():
    for symbols in (["Rain", "rain"], ["NA", "EU"], ["007", "8"], ["1.1", "1.10"]):
        assert reading_for_symbols(symbols) == WORDS
    for symbols in (None, [1, 2], ["1", "2.5"], ["rain", "sun"], ["Aa", "aa"]):
        assert reading_for_symbols(symbols) == SYMBOLS


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_workbooks(run, model):
    rows = [["Readings"], [], ["id", "day", "x"], [7, date(2024, 1, 2), 4.125], [7, date(2024, 1, 1), "#N/A"]]
    save_workbook("one.xlsx", About=[["Read me"]], Data=[*rows, [7, date(2023, 1, 1), 0.25], ["Total", None, 4.375]])
    outcome = run("decode", "model.json", "one.xlsx")
    assert outcome.out == 'id,day,x,state\n7,2024-01-02,4.125,1\n7,2024-01-01,"#N/A",0\n7,2023-01-01,0.25,0\n'
    assert all(name in outcome.err for name in ("'About'", "'Readings'", "'Total'"))
    assert run("decode", "model.json", "one.xlsx", "-o", "out/").status == 0
    assert Path("out/one.xlsx.csv").read_text() == outcome.out
    save_workbook("two.xlsx", Notes=[["Version", 2]], Data=[*rows, [7, date(2023, 1, 1), "ERR"]])
    assert "'Notes', 'Data'. Choose one, as in --sheet Notes" in run("score", "model.json", "two.xlsx").err
    assert "The sheets are: Sheet, Notes, Data" in run("score", "model.json", "two.xlsx", "--sheet", "x").err
    for sheet in ("data", "3"):
        assert "Row 6, column 'x' is 'ERR'" in run("score", "model.json", "two.xlsx", "--sheet", sheet).err
    with pytest.warns(hm.ReadWarning):
        score = model.log_likelihood(hm.Files("two.xlsx", sheet="Data", missing="ERR", time="day"))
    assert score == pytest.approx(model.log_likelihood([np.nan, np.nan, 4.125]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("t.csv --sheet 1", "--sheet 1 does not apply to a text file"),
        ("t.csv --encoding rot13", "'rot13' is unknown"),
        ("latin.csv", "--encoding cp1252"),
        ("t.csv -o out.xlsx", "cannot be written as .xlsx"),
        ("t.csv -o out.parquet.gz", "cannot be written as .parquet.gz"),
        ("t.csv --method filter --lag 1 -o out.parquet", "cannot be written as .parquet"),
        ("twice.csv --time day", "Row 4, column 'day' repeats the time 31.01.2024 within one sequence"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(run, model, arguments, message):
    Path("t.csv").write_text("x\n0.5\n4\n")
    Path("latin.csv").write_bytes("x,°C\n0.5,1\n".encode("cp1252"))
    Path("twice.csv").write_text("day,x\n31.01.2024,1\n01.02.2024,2\n31.01.2024,3\n")
    outcome = run("decode", "model.json", *arguments.split())
    assert (outcome.status, outcome.out, list(Path().glob("out*"))) == (2, "", [])
    assert message in outcome.err


def test_parquet_with_nested_and_categorical_columns(run, model):
    x = [0.1, 4.2, 0.3, 3.9]
    pq.write_table(pa.table({"meta": [{"a": 1, "b": [2]}] * 4, "tags": [[1], [2], [], None], "x": x}), "t.parquet")
    read = hm.Files("t.parquet").reader_for_fitting(None, None, ())
    with pytest.warns(hm.ReadWarning, match=r"meta \(nested\), tags \(nested\)"), read("t.parquet") as batch:
        assert batch.names == ("x",)
    assert decoded(run("decode", "model.json", "t.parquet")).state.tolist() == list("0101")
    assert "'meta' is nested" in run("decode", "model.json", "t.parquet", "--by", "meta").err
    pd.DataFrame({"x": x, "code": pd.Categorical([200, 404, 200, 404])}).to_parquet("codes.parquet")
    with read_table("codes.parquet") as table:
        assert table.batch({"x": NUMBERS, "code": NUMBERS}).categorical == {1}


def test_partitioned_folders_keep_their_column(run, model):
    frame = pd.DataFrame({"shop": ["a b"] * 2 + ["c"] * 2, "x": [0.1, 4.2, 0.3, 3.9]})
    frame.to_parquet("rate=1/shops", partition_cols=["shop"])
    assert decoded(run("score", "model.json", "rate=1/shops", "--by", "shop")).shop.tolist() == ["a b", "c"]
    for source in ("rate=1/shops", "rate=1/shops/*/*.parquet"):
        joined = decoded(run("decode", "model.json", source))
        assert (list(joined), joined.shop.tolist()) == (["x", "shop", "state"], frame.shop.tolist())
    assert run("decode", "model.json", "rate=1/shops", "-o", "out/").status == 0
    assert pd.read_parquet("out").shop.tolist() == frame.shop.tolist()


def test_a_word_is_not_a_folder_to_a_model_of_its_letters(model):
    letters = hm.HMM([1.0], [[1.0]], hm.Categorical([[0.5, 0.25, 0.25]], list("adt")))
    for folder in ("data", "parts"):
        Path(folder).mkdir()
        Path(folder, "t.csv").write_text("x\n1.5\n")
    assert letters.log_likelihood("data") == pytest.approx(np.log(0.25 * 0.5 * 0.25 * 0.5))
    assert all(hm.Files.of(*given) for given in [("data", model), ("data/", letters), ("parts", letters)])


def test_relative_paths_are_the_callers_wherever_they_are_read(model):
    for folder, x in (("here", 0.5), ("there", 9.5)):
        Path(folder).mkdir()
        Path(folder, "t.csv").write_text(f"x\n{x}\n")
    os.chdir("here")
    sent = pickle.dumps(hm.Files("t.csv"))
    os.chdir("../there")
    assert model.log_likelihood(pickle.loads(sent)) == pytest.approx(model.log_likelihood([0.5]))
