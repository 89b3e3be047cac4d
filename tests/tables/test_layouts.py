"""Tables as people lay them out: times in several columns, merged ids, bare totals and notes at the side."""

import calendar
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hidmark as hm

X = np.random.default_rng(0).normal(10 + 9 * (np.arange(36) // 6 % 2)).round(2).tolist()
#: The header, the step, and how the time of step k is written.
SPLIT_TIMES = [
    ("Year,Month", "1mo", lambda k: f"{2020 + k // 12},{calendar.month_name[k % 12 + 1]}"),
    ("year,month", "1mo", lambda k: f"{2020 + k // 12}.0,{k % 12 + 1}"),
    ("Year,Quarter", "1q", lambda k: f"{2010 + k // 4},Q{k % 4 + 1}"),
    ("year,month,day,hour", "4h", lambda k: f"2024,1,{1 + k // 6},{k % 6 * 4}"),
    ("Date,Hour", "4h", lambda k: f"202401{1 + k // 6:02},{k % 6 * 4}"),
    ("Time,Date", "4h", lambda k: f"{k % 6 * 4}:30,{13 + k // 6}.01.2024"),
]
STEPS = np.delete(np.arange(40), [5, 6, 7, 20])


def fitted(run, *arguments):
    outcome = run("fit", *arguments, "--states", 2, "-o", "m.json")
    assert outcome.status == 0, outcome.err
    return hm.load("m.json")


@pytest.mark.parametrize(("header", "step", "spell"), SPLIT_TIMES)
def test_a_time_in_several_columns_orders_the_rows_and_counts_the_gaps(run, header, step, spell):
    rows = [f"{spell(k)},{x}" for k, x in zip(STEPS, X)][::-1]
    Path("parts").mkdir()
    for name, own in (("t", rows), ("parts/a", rows[:14]), ("parts/b", rows[14:])):
        Path(f"{name}.csv").write_text("\n".join([f"{header},x", *own]))
    model, padded = fitted(run, "t.csv"), np.full(40, np.nan)
    assert (model.by, model.columns, model.step) == (None, ("x",), step)
    padded[STEPS] = X
    scores = [np.sum(model.log_likelihood(data)) for data in ("t.csv", "parts", pd.read_csv("t.csv"))]
    assert scores == pytest.approx([model.log_likelihood(padded)] * 3)
    Path("t.csv").write_text("\n".join([f"{header},x", *rows[::-1]]))
    run("decode", "m.json", "t.csv", "--method", "filter", "--lag", 40, "-o", "live.csv")
    assert pd.read_csv("live.csv").p_0.tolist() == pytest.approx(model.smooth(padded).probs[STEPS, 0])


def test_each_sequence_has_its_own_order(run):
    rows = [f"{site},2024-01-0{1 + k // 6},{k % 6 * 4},{x}" for site in "ab" for k, x in enumerate(X)]
    Path("t.csv").write_text("\n".join(["site,Date,Hour,x", *rows]))
    assert fitted(run, "t.csv").by == "site"


def test_the_format_of_the_date_is_enough_beside_hours_that_end_at_24(run):
    Path("t.csv").write_text(
        "Date,Hour,x\n" + "".join(f"0{1 + k // 6}/02/2024,{4 + k % 6 * 4},{X[k]}\n" for k in range(36))
    )
    assert "--date-format" in run("fit", "t.csv", "--states", 2).err
    assert fitted(run, "t.csv", "--date-format", "%d/%m/%Y").step == "4h"
    assert "2024-02-07 04:00:00" in run("forecast", "m.json", "t.csv", "--date-format", "%d/%m/%Y").out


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
