"""Every line of a file is the header, data, or reported as left out."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hidmark as hm
from hidmark.io.tables import ReadOptions, read_table
from hidmark.io.tables.live import LiveTable

pytestmark = pytest.mark.filterwarnings("error::hidmark.errors.ReadWarning")


def remarks(separator, changes, n=400):
    return f"x{separator}note\n" + "".join(f"{k % 7}.5{separator}{changes.get(k, 'fine')}\n" for k in range(n))


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    "changes",
    [{300: '"a'}, {399: '"a'}, {0: '"a'}, {250: '"a', 390: '"b'}, {250: '"a', 390: 'b"'}, {5: '"a', 6: 'b"'}],
    ids=str,
)
def test_a_stray_quote_is_named(cells, separator, changes):
    text = remarks(separator, changes)
    with pytest.raises(hm.FormatError, match=rf"Row {min(changes) + 2} .*quote.*quotes=False"):
        cells(text)
    with pytest.raises(hm.FormatError, match=rf"Row {min(changes) + 2} .*quote"):
        list(LiveTable(io.StringIO(text), ReadOptions()))
    assert [row[1] for row in cells(text, quotes=False)[1]] == [changes.get(k, "fine") for k in range(400)]


def test_a_stray_quote_in_the_header_is_named(cells):
    with pytest.raises(hm.FormatError, match=r"Row 1 .*quote"):
        cells(remarks(",", {50: 'b"'}).replace("note", '"note'))


def test_line_breaks_within_cells_are_kept(cells):
    names, rows = cells('x,"the\nnote"\n1,"dear all,\n\nwell, yes"\n2,5" nail\n3,  "a,b"\n')
    assert (names, rows) == (["x", "the\nnote"], [["1", "dear all,\n\nwell, yes"], ["2", '5" nail'], ["3", "a,b"]])
    assert cells('x,note\n1,"a\n2,b"\n3,c\n', quotes=True)[1] == [["1", "a\n2,b"], ["3", "c"]]


DAYS = pd.date_range("2024-01-01", periods=6)
WORDS = ["fog", "sun", "sun", "rain", "sun", "rain"]


@pytest.mark.parametrize(
    ("frame", "names"),
    [
        (pd.DataFrame({"sky": WORDS}, DAYS), ["column1", "sky"]),
        (pd.DataFrame({"sky": WORDS}, list("abcdef")), ["column1", "sky"]),
        (pd.DataFrame({"x": [np.inf, 1.5, 2, 3, 1, 2]}, DAYS), ["column1", "x"]),
        (pd.DataFrame({"x": [np.nan, 1.5, 2, 3, 1, 2]}, DAYS), ["column1", "x"]),
        (pd.Series([4, 1, 2, 3, 1, 2], DAYS), ["column1", "0"]),
        (pd.DataFrame(np.arange(12).reshape(6, 2)), ["column1", "0", "1"]),
        (pd.DataFrame(np.ones((6, 2)), list("abcdef"), DAYS[:2]), ["column1", "2024-01-01", "2024-01-02"]),
    ],
)
def test_pandas_headers(cells, frame, names):
    found, rows = cells(frame.to_csv())
    assert (found, len(rows)) == (names, 6)


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n3,4\n5,2\n1,1\n",
        "0\n3\n5\n1\n",
        "name,2020,2021\nann,3,4\nbob,5,2\ncy,1,1\n",
        "name,2015\nann,3\nbob,5\ncy,1\n",
        "400,410,420\n.1,.2,.3\n.3,.2,.1\n.1,.1,.1\n",
        "nan\n3\n5\n1\n",
    ],
)
def test_a_row_that_could_be_the_header_is_a_question(cells, text):
    with pytest.raises(hm.FormatError, match=r"header=True.*header=False"):
        cells(text)
    lines = [line.split(",") for line in text.split()]
    assert cells(text, header=True) == (lines[0], lines[1:])
    assert cells(text, header=False)[1] == lines


@pytest.mark.parametrize("text", ["a,\nb,1\na,2\nb,5\n", "2024-01-01,sun\n2024-01-02,fog\n", "inf\n2\n1\n"])
def test_no_header(cells, text):
    assert cells(text)[1] == [line.split(",") for line in text.split()]


@pytest.mark.parametrize("mark", "|;\t")
def test_marks_within_text_do_not_separate(cells, mark):
    rows = [[f"{k}.5", f"a{mark}b"] for k in range(9)]
    body = "".join(",".join(row) + "\n" for row in rows)
    assert cells("x,tags\n" + body) == (["x", "tags"], rows)
    assert cells(f"x,a{mark}b\n" + body) == (["x", f"a{mark}b"], rows)
    assert cells(body)[1] == rows


@pytest.mark.parametrize("title", ["# Exported: today\n# Source: us\n", "sep=,\n", "Sales\nof the year\n\n"])
@pytest.mark.parametrize("table", ["x\n1.5\n2\n", "x,y\n1.5,a\n2,b\n"])
def test_remarks_above_the_header(cells, title, table):
    names, *rows = (line.split(",") for line in table.split())
    with pytest.warns(hm.ReadWarning, match="above the table"):
        assert cells(title + table) == (names, rows)
        live = LiveTable(io.StringIO(title + table), ReadOptions())
    assert (live.names, list(live)) == (names, rows)


@pytest.mark.parametrize(
    ("text", "option", "names"),
    [
        ("tags\na|b\nc|d\n", {"separator": ","}, ["tags"]),
        ("sky\nfog\n\nhail\nsun\nsun\n", {"skip": 0}, ["sky"]),
        ("sky,wind\n\nfog,gale\nsun,low\nsun,low\n", {"skip": 0}, ["sky", "wind"]),
    ],
)
def test_among_words_a_header_is_not_taken_for_a_title(cells, text, option, names):
    with pytest.raises(hm.FormatError, match=f"{next(iter(option))}="):
        cells(text)
    with warnings.catch_warnings(action="ignore"):
        assert cells(text, **option) == (names, [line.split(",") for line in text.split()[1:]])


def test_a_short_table_with_a_footnote_is_not_one_column(cells):
    with pytest.raises(hm.FormatError, match="Row 4 has fewer cells"):
        cells("x,y\n1,2\n3,4\nSource: us\n")


def test_totals_go_only_if_they_are_the_totals(cells):
    text = "rating,x\ngood,1.25\npoor,2\ngood,4\n"
    assert len(cells(text + "average,2\n")[1]) == len(cells(text + "average,\n")[1]) == 4
    with pytest.warns(hm.ReadWarning, match="kept as data"):
        assert len(cells(text + "Total,9\n")[1]) == 4
    with pytest.warns(hm.ReadWarning, match="sums up") as said:
        assert len(cells(text + "Total:,7.25\nAverage,2.42\n")[1]) == 3
    assert len(said) == 2


def test_python_callers_learn_what_was_left_out(tmp_path):
    (tmp_path / "t.csv").write_text("Report\n\nx,site\n0.1,a\n\n,\n4.2,a\n0.3,a\n4.1,a\n\n")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with hm.Files(tmp_path / "t.csv").reader_for_fitting(None, None, ())(str(tmp_path / "t.csv")) as batch:
            assert batch.n_rows == 4
    assert [str(warning.message) for warning in said] == [
        "Left out: 1 line above the table, from 'Report'.",
        "Left out: 2 blank rows. To keep a missing step, write NA.",
        "Left out: the column site (constant).",
    ]
    assert {warning.filename for warning in said} == {__file__}


def test_rows_are_numbered_as_lines_of_the_file(tmp_path):
    (tmp_path / "t.csv").write_text('x,note\n1,"a\nb"\n\t\n,\n\n2,c,,,\n3,d\n')
    with pytest.warns(hm.ReadWarning, match="3 blank"), read_table(tmp_path / "t.csv") as table:
        assert list(map(table.row_number, range(3))) == [3, 7, 8]


CELLS = st.text("ab é1.,;|\t\"'\n", max_size=6).map(str.strip)
ROWS = st.lists(st.tuples(st.integers(-99, 99).map("{}.25".format), CELLS, CELLS).map(list), min_size=2, max_size=8)


def saved(rows, separator, ending="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows([["x", "y", "z"], *rows])
    return text.getvalue()


@settings(max_examples=40)
@given(
    ROWS,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_dialect_reads_back_cell_for_cell(cells, rows, separator, ending, quoting, encoding):
    text = saved(rows, separator, ending, quoting)
    assert cells(text, encoding=encoding, quotes=True) == (["x", "y", "z"], rows)
    assert list(LiveTable(io.StringIO(text), ReadOptions(separator=separator, quotes=True))) == rows


@settings(max_examples=40)
@given(
    st.sampled_from(",;\t"),
    st.lists(st.tuples(st.integers(0, 11), st.integers(0, 9), st.sampled_from(['"', '"', ",", ";", "\0", "x", ""]))),
)
def test_a_damaged_table_is_read_whole_or_refused(cells, separator, damage):
    lines = saved([[f"{k}.5", "ab", f"w{k % 2}"] for k in range(12)], separator).splitlines()
    for row, place, mark in damage[:3]:
        lines[row + 1] = lines[row + 1][:place] + mark + lines[row + 1][place + (not mark) :]
    try:
        names, rows = cells("\n".join(lines))
    except hm.FormatError as error:
        assert "Row " in str(error)
    else:
        assert (names, len(rows)) == (["x", "y", "z"], 12)
