"""Rows at the foot of a table that sum up the others."""

import math
from typing import TYPE_CHECKING

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.data.cells import fold, to_number
from hidmark.io.tables.dialect import report
from hidmark.runtime.database import sql_text

if TYPE_CHECKING:
    from hidmark.io.tables.reading import Table

SUM_LABELS = {"total", "totals", "sum", "grand total"}
_MEAN_LABELS = {"average", "mean"}
_MOST_ROWS = 3


def drop_totals(table: "Table") -> None:
    """A row goes only if it has a label that no other row has, and its numbers are indeed the sums or the means."""
    if len(table.fields) < 2:
        return
    fields = ", ".join(table.fields)
    foot = table.database.sql(f"SELECT rowid, {fields} FROM cells ORDER BY rowid DESC LIMIT {_MOST_ROWS}").fetchall()
    labelled = []
    for rowid, *cells in foot:
        label = _label(table, cells)
        if label is None:
            break
        labelled.append((rowid, label, cells))
    for rowid, label, cells in labelled:
        if _sums_up(table, cells, _key(label) in _MEAN_LABELS, above=labelled[-1][0]):
            table.database.execute(f"DELETE FROM cells WHERE rowid = {rowid}")
            report(f"Left out: the row {label!r}, which sums up the others.")
        elif _key(label) in SUM_LABELS:
            report(f"The row {label!r} is kept as data, since its numbers are not the totals of the others.")


def _key(cell: str) -> str:
    return fold(cell).removesuffix(":")


def _label(table: "Table", cells: list[str | None]) -> str | None:
    for field, cell in zip(table.fields, cells):
        if cell and _key(cell) in SUM_LABELS | _MEAN_LABELS:
            same = f"lower(trim({field})) = lower(trim({sql_text(cell)}))"
            return cell.strip() if table.ask("count(*)", where=same)[0] == 1 else None
    return None


def _sums_up(table: "Table", cells: list[str | None], mean: bool, above: int) -> bool:
    """One sum is enough, since other columns may hold a mean. A mean could match by chance, so all must."""
    mark, matches = table.decimal or ".", []
    for field, cell in zip(table.fields, cells):
        if (stated := to_number(cell or "", mark)) is not None:
            query = f"SELECT {field}, count(*) FROM cells WHERE rowid < {above} GROUP BY ALL"
            numbers = [(to_number(text or "", mark), count) for text, count in table.database.sql(query).fetchall()]
            missing = {None, *table.options.missing_numbers}
            values, counts = np.array([pair for pair in numbers if pair[0] not in missing], float).reshape(-1, 2).T
            matches.append(_matches(stated, values, counts, mean))
    return all(matches) and bool(matches) if mean else any(matches)


def _matches(stated: float, values: FloatArray, counts: FloatArray, mean: bool) -> bool:
    n = counts.sum()
    if n < 2 or not np.isfinite([stated, *values]).all():
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        exact = float(values @ counts) / (n if mean else 1)
    # A spreadsheet adds unrounded values and shows them rounded.
    unit = 10.0 ** -next((places for places in range(9) if round(stated, places) == stated), 9)
    slack = (unit / 2 if unit < 1 else 0) if mean else min(unit * math.sqrt(n), abs(stated) / 100)
    return math.isclose(stated, exact, rel_tol=1e-9, abs_tol=slack + 1e-9)
