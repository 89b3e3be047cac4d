"""Tables as people lay them out: times in several columns, merged ids, bare totals and notes at the side."""

import calendar
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import hidmark as hm

X = np.random.default_rng(0).normal(10 + 9 * (np.arange(36) // 6 % 2)).round(2).tolist()
MONTHS = calendar.month_name[1:]
SPLIT_TIMES = {
    "Year,Month": [f"{2020 + k // 12},{MONTHS[k % 12]}" for k in range(36)],
    "year,month": [f"{2020 + k // 12},{k % 12 + 1}" for k in range(36)],
    "Year,Quarter": [f"{2010 + k // 4},Q{k % 4 + 1}" for k in range(36)],
    "Date,Hour": [f"2024-01-{1 + k // 6:02},{k % 6 * 4}" for k in range(36)],
    "Time,Date": [f"{k % 6 * 4}:30,{13 + k // 6}.01.2024" for k in range(36)],
}


def fitted(run, *arguments):
    outcome = run("fit", *arguments, "--states", 2, "-o", "m.json")
    assert outcome.status == 0, outcome.err
    return hm.load("m.json")


@pytest.mark.parametrize("header", SPLIT_TIMES)
def test_a_time_in_several_columns_is_one_sequence_in_order(run, header):
    rows = [f"{time},{x}" for time, x in zip(SPLIT_TIMES[header], X)]
    Path("t.csv").write_text("\n".join([f"{header},x", *rows]))
    model = fitted(run, "t.csv")
    assert (model.by, model.columns) == (None, ("x",))
    Path("newest.csv").write_text("\n".join([f"{header},x", *rows[::-1]]))
    assert "together give the time, but row 3 is earlier" in run("score", "m.json", "newest.csv").err
    assert fitted(run, "newest.csv", "--time", "").columns == ("x",)


def test_each_sequence_has_its_own_order(run):
    rows = [f"{site},{time},{x}" for site in "ab" for time, x in zip(SPLIT_TIMES["Date,Hour"], X)]
    Path("t.csv").write_text("\n".join(["site,Date,Hour,x", *rows]))
    assert fitted(run, "t.csv").by == "site"


def test_a_merged_id_belongs_to_each_of_its_rows(cells, tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "x"], ["a", 0], [None, 2.5], [None, 0], ["b", 4], [None, 5]):
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.save(tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx")[1] == [["a", "0"], ["a", "2.5"], ["a", "0"], ["b", "4"], ["", "5"]]


@pytest.mark.parametrize("label", ["", "Summe"])
def test_a_sum_goes_whatever_its_label(cells, label):
    text = "note,x\n" + "".join(f"a,{x}\n" for x in X)
    with pytest.warns(hm.ReadWarning, match="the last row, which sums up"):
        assert len(cells(f"{text}{label},{sum(X):.2f}\n")[1]) == len(X)
    assert len(cells(f"{text}{label},{sum(X) + 1:.2f}\n")[1]) == len(X) + 1


def test_a_count_that_equals_the_sum_by_chance_stays(cells):
    assert len(cells("x\n" + "0\n" * 20 + "1\n1\n2\n")[1]) == 23


def test_notes_beside_a_table_are_not_observations(run):
    notes = ["Mean,14.2", "SD,4.1", "Max,21", *[","] * 33]
    Path("t.csv").write_text("x,y,,,\n" + "".join(f"{x},{y},,{note}\n" for x, y, note in zip(X, X[3:] + X[:3], notes)))
    assert fitted(run, "t.csv").columns == ("x", "y")
