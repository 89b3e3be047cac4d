"""Totals and subtotals are left out, and rows that only look like them are not."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import hidmark as hm

X = np.random.default_rng(0).normal(50, 9, (4, 6)).round(2)


def report(label, summary=np.sum, separator=",", spell=str):
    """The lines of a table with a row below each shop, and the rows of data alone."""
    lines, rows = [f"shop{separator}x"], []
    for shop, own in zip(("north", "south", "east", "west"), X):
        rows += [[shop, spell(x)] for x in own]
        lines += [separator.join(row) for row in rows[-len(own) :]]
        lines.append(f"{label.format(shop)}{separator}{spell(summary(own).round(2))}")
    return lines, rows


@pytest.mark.parametrize(
    ("label", "summary"),
    [("Subtotal", np.sum), ("{} Total", np.sum), ("Total for {}:", np.sum), ("SUM", np.sum), ("{} Average", np.mean)],
)
def test_subtotals_are_left_out(cells, label, summary):
    lines, rows = report(label, summary)
    with pytest.warns(hm.ReadWarning, match="5 rows of subtotals or totals"):
        assert cells("\n".join([*lines, f"Grand Total,{X.sum():.2f}"]))[1] == rows


def test_subtotals_may_be_nested_typeset_or_of_one_row(cells):
    lines, rows = report("Total", separator=";", spell=lambda x: f"{x * 10:_.1f}".replace(".", ",").replace("_", "."))
    lines.insert(15, f"Total 2023;{X[:2].sum() * 10:.0f}")
    lines += [f"Total 2024;{X[2:].sum() * 10:.0f}", "pole;7,5", "Total;7,5"]
    with pytest.warns(hm.ReadWarning, match="7 rows of subtotals"):
        assert cells("\n".join(lines))[1] == [*rows, ["pole", "7,5"]]


def test_a_wrong_subtotal_is_kept_and_named(cells):
    lines, rows = report("Subtotal")
    lines[14] = "Subtotal,77"
    with pytest.warns(hm.ReadWarning) as said:
        assert cells("\n".join(lines))[1] == [*rows[:12], ["Subtotal", "77"], *rows[12:]]
    assert "'Subtotal' is kept as data" in str(said[1].message)


@pytest.mark.parametrize("words", [["average", "good"], ["sum", "product"], ["total loss {}", "dent"]])
def test_words_of_the_data_are_no_labels_though_some_match_by_chance(cells, words):
    rng = np.random.default_rng(1)
    rows = [[words[rng.random() < 0.8].format(k), str(rng.integers(1, 6))] for k in range(400)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cells("\n".join(map(",".join, [["word", "x"], *rows])))[1] == rows


def test_an_id_that_sounds_like_a_total_counts_in_the_total(cells):
    rows = [[name, str(x)] for own in X for name, x in zip(("Shell", "Total Energies", "Eni"), own)]
    with pytest.warns(hm.ReadWarning, match="the row 'Total', which sums up"):
        assert cells("\n".join(map(",".join, [["firm", "x"], *rows, ["Total", f"{X[:, :3].sum():.2f}"]])))[1] == rows


def test_rows_that_are_read_one_at_a_time_name_a_subtotal(run, model):
    Path("t.csv").write_text("\n".join(report("Subtotal")[0]))
    said = run("decode", "model.json", "t.csv", "--method", "filter", "--lag", 1).err
    assert said.count("Row 8, 'Subtotal', is kept as data") == said.count("kept as data") == 1
