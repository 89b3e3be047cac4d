"""Rows at the foot of a table that sum up the others."""

import math
from typing import TYPE_CHECKING, Any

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
#: A sum with no label must stand out from so many rows. Among fewer, it could be chance.
_ROWS_COMPARED = 12


def drop_totals(table: "Table") -> None:
    """A row goes only if it stands out, by its label or its size, and its numbers are indeed the sums or the means."""
    query = f"SELECT rowid, {', '.join(table.fields)} FROM cells ORDER BY rowid DESC LIMIT {_ROWS_COMPARED}"
    foot = table.database.sql(query).fetchall()
    labelled = []
    for rowid, *cells in foot[:_MOST_ROWS] if len(table.fields) > 1 else ():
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
    if not labelled and len(foot) == _ROWS_COMPARED and _is_bare_total(table, foot):
        table.database.execute(f"DELETE FROM cells WHERE rowid = {foot[0][0]}")
        report("Left out: the last row, which sums up the others.")


def _is_bare_total(table: "Table", foot: list[tuple[Any, ...]]) -> bool:
    """Whether the last row, whatever its label, has only sums that are too large for a chance match."""
    mark, columns = table.decimal or ".", list(zip(*foot))[1:]
    sizes = [[abs(to_number(cell or "", mark) or 0) for cell in cells] for cells in columns]
    if not any(last > 3 * max(above) > 0 for last, *above in sizes):
        return False
    matches = _matching_columns(table, list(foot[0][1:]), mean=False, above=foot[0][0], bare=True)
    return all(matches)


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
    matches = _matching_columns(table, cells, mean, above)
    return all(matches) and bool(matches) if mean else any(matches)


def _matching_columns(
    table: "Table", cells: list[str | None], mean: bool, above: int, bare: bool = False
) -> list[bool]:
    """For each number among the cells, whether it sums up its column. A `bare` one must also dwarf each value."""
    mark, matches = table.decimal or ".", []
    for field, cell in zip(table.fields, cells):
        if (stated := to_number(cell or "", mark)) is not None:
            query = f"SELECT {field}, count(*) FROM cells WHERE rowid < {above} GROUP BY ALL"
            numbers = [(to_number(text or "", mark), count) for text, count in table.database.sql(query).fetchall()]
            missing = {None, *table.options.missing_numbers}
            values, counts = np.array([pair for pair in numbers if pair[0] not in missing], float).reshape(-1, 2).T
            stands_out = not bare or abs(stated) / 3 > np.abs(values).max(initial=0)
            matches.append(stands_out and _matches(stated, values, counts, mean))
    return matches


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
