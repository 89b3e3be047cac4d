"""Tables as people save them give the clean table's values, or a message that names the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.data.cells import read_numbers
from hidmark.data.times import as_times
from hidmark.io.tables import ReadOptions, read_table, write_table
from hidmark.io.tables.models import plan_for_fitting

pytestmark = pytest.mark.filterwarnings("ignore::hidmark.errors.ReadWarning")

CLEAN = "shop,date,sales,sky\na,2024-01-30,1.5,sun\na,2024-02-01,,rain\nb,2024-01-30,-1200.25,sun\nb,2024-02-01,4,\n"
VARIANTS = {
    "clean": CLEAN,
    "semicolons, decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "missing-value words": CLEAN.replace(",,", ",#N/A,").replace("4,\n", "4,n/a\n"),
    "blank rows": CLEAN.replace("sky\n", "sky\n\n").replace("rain\n", "rain\n,,,\n  \n") + "\n\n",
    "title": "Sales, by shop\n\n" + CLEAN,
    "padded title": "Sales,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "letter case": CLEAN.replace("shop,date,sales,sky", "Shop,DATE, Sales ,Sky").replace("25,sun", "25,SUN"),
    "interleaved and reversed": "".join(CLEAN.splitlines(True)[k] for k in (0, 2, 4, 1, 3)),
    "day first": CLEAN.replace("2024-01-30", "30.01.2024").replace("2024-02-01", "01.02.2024"),
    "month names": CLEAN.replace("2024-01-30", '"Jan 30, 2024"').replace("2024-02-01", '"Feb 1, 2024"'),
    "accounting": CLEAN.replace("-1200.25", '"($1,200.25)"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "stray marks": CLEAN.replace("25,sun", "25,\uff53un.").replace("b,2024-02", "b\u200b,2024-02"),
    "totals": CLEAN + "Total,,-1194.75,\n",
}


@pytest.fixture
def read(tmp_path):
    def batch_of(text, columns=None, by=None, time=None, **options):
        (tmp_path / "t[1].csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        with read_table(tmp_path / "t[1].csv", ReadOptions(**options)) as table:
            return plan_for_fitting(table, columns, None, by, time).batch(table)

    return batch_of


@pytest.mark.parametrize("row", [2, 3, 4])
def test_an_empty_date_is_named(read, row):
    text = "date,x\n2024-01-02,1\n2024-01-03,2\n2024-01-04,4\n".replace(f"2024-01-0{row}", "")
    with pytest.raises(hm.DataError, match=f"Row {row}, column 'date' is empty"):
        read(text, time="date")


def parquet():
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["date"])
    return frame.to_parquet()


@pytest.mark.parametrize(
    "text", [*VARIANTS.values(), gzip.compress(CLEAN.encode()), parquet()], ids=[*VARIANTS, "gzip", "parquet"]
)
def test_variants_read_as_the_clean_table(read, text):
    batch = read(text, ["sales", "sky"], "shop", "date")
    assert (batch.ids, batch.lengths.tolist()) == (["a", "b"], [2, 2])
    np.testing.assert_array_equal(batch.column(0), [1.5, np.nan, -1200.25, 4])
    assert batch.column(1).tolist() == ["sun", "rain", "sun", None]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("Title\n\nx\n1,5\nn/a\n\n3\n", [1.5, np.nan, 3]),
        ('x\n1.5\n""\n0.5\n', [1.5, np.nan, 0.5]),
        ("7\n2\n5\n", [7, 2, 5]),
        ("x;y\n1,234;0\n2,500;0\n", [1.234, 2.5]),
        ('x,y\n"1,234",0.5\n"2,500",0.5\n', [1234, 2500]),
        ("x;y\n1.234;0,5\n2.500;0,5\n", [1234, 2500]),
        (",0\n0,0.5\n1,0.1\n2,0.7\n3,0.2\n", [0.5, 0.1, 0.7, 0.2]),
        ("Sky\n\nsky\nsun\nrain\nsun\n", ["sun", "rain", "sun"]),
        ("genotype\nAa\naa\nAA\naa\n", ["Aa", "aa", "AA", "aa"]),
    ],
)
def test_narrow_tables(read, text, values):
    np.testing.assert_array_equal(read(text).column(0), values)


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ('x,y\n"1,234",1\n"2,500",2\n', r"Row 2, column 'x' is '1,234'.*Files.*decimal=", {"decimal": ","}),
        (
            "T\n\nx,y\n1,1\n\nabout 2,2\n3,1\n",
            r"Row 6, column 'x' is 'about 2'.*missing='about 2'",
            {"missing": ("about 2",)},
        ),
        ("date,x\n01/02/2024,1\n02/01/2024,2\n", r"Row 2, column 'date'.*date_format=", {"date_format": "%d/%m/%Y"}),
        ("x,y\n1,2\n3,4\n5,6,7\n", "Row 4 has more cells", None),
        ("x,y\n1,2\n3,4\n5,6\n7\n", "Row 5 has fewer cells", None),
        ("x,y\nkm,s\n1,2\n3,4\n5,1\n", "Row 2, column 'x' is 'km'", None),
        ("x\n" + "".join(f"{k % 17} km\n" for k in range(60)), "not a number", None),
        ("x,x\n1,2\n", "Two columns", None),
        ("x,y\n", "no rows", None),
        ("", "empty", None),
        ("x\né\ne\n".encode("utf-16"), "not UTF-8.*encoding=", {"encoding": "utf-16"}),
        ("x\n1\n2\n".encode("utf-16-le"), "not UTF-8.*encoding=", {"encoding": "utf-16-le"}),
        ("x\né\ne\n".encode("cp1252"), "not UTF-8.*encoding=", {"encoding": "cp1252"}),
        ("x\n<0.1\n<0.1\n0.5\n0.3\n0.9\n", "Row 2, column 'x' is '<0.1'", {"missing": "<0.1"}),
        ("x\nERR\n0.5\n0.3\n0.9\n", "Row 2, column 'x' is 'ERR'.*skip=", {"skip": 1}),
        ("x,y\n\nERR,1\n0.5,2\n0.3,1\n0.9,4\n", "Row 3, column 'x' is 'ERR'", None),
        (b"PK\x03\x04 and no more", "archive", None),
        # Named, since the bytes hold the time, and parallel workers must agree on every test's id.
        pytest.param(gzip.compress(CLEAN.encode())[:-12], "cut short", None, id="truncated gzip"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(read, text, message, options):
    with pytest.raises(hm.HMMError, match=message):
        read(text)
    assert options is None or read(text, **options).n_rows > 1


def test_ids_dates_and_counters_are_never_features(read):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"branch": list("abc") * 20, "day": np.repeat(pd.date_range("2024-01-01", periods=20), 3)})
    frame = frame.assign(n=range(60), code=[f"r{k}" for k in range(60)], size=[5, 7, 9] * 20, sales=rng.normal(size=60))
    batch = read(frame.to_csv())
    assert (batch.names, batch.by, batch.time) == (("sales",), "branch", "day")


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)) | st.none(), min_size=1, max_size=8),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")]),
)
def test_numbers_in_any_locale(values, marks):
    spelling = str.maketrans({",": marks[0], ".": marks[1]})
    cells = np.array(["n/a" if x is None else f"{x:,.2f}".translate(spelling) for x in values], dtype=object)
    np.testing.assert_array_equal(read_numbers(cells, str, None), np.array(values, dtype=float))


@given(
    st.lists(st.datetimes(pd.Timestamp("1990-01-01"), pd.Timestamp("2035-01-01")), min_size=1, max_size=5),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d %B %Y", "%Y-%m", "%d.%m.%Y %H:%M"]
    ),
)
def test_times_are_read_rightly_or_are_refused(times, spelling):
    cells = np.array([time.strftime(spelling) for time in times], dtype=object)
    try:
        found = as_times(cells, str, elapsed=True)
    except hm.DataError as error:
        assert "day or the month first" in str(error)
        return
    expected = pd.to_datetime(cells, format=spelling.replace("+02:00", "%z"), utc=True).tz_localize(None)
    assert found.tolist() == expected.to_pydatetime().tolist()


@given(st.text(alphabet='ab1.,;"\n\r\t -=', max_size=40))
def test_any_text_is_read_or_refused_clearly(read, text):
    try:
        assert read(text).n_rows > 0
    except hm.HMMError as error:
        assert str(error)


def test_output_has_points_and_no_formulas(tmp_path):
    (tmp_path / "in.csv").write_text('x;"=it\'s ""so"""\n-1.234,5;=SUM(A1)\n2;-a|b\n3;-\n')
    with read_table(tmp_path / "in.csv") as table:
        write_table({"x": np.array(["@s", None, "o'k"], dtype=object)}, tmp_path / "out.csv", beside=table)
    assert list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))) == [
        ["x", "'=it's \"so\"", "x_2"],
        ["-1234.5", "'=SUM(A1)", "'@s"],
        ["2", "'-a|b", ""],
        ["3", "-", "o'k"],
    ]
