"""An id or a time that is spread over several columns, and named by them all: `store+item`, `Date+Time`.

Its cell is theirs written as one, such as 2024-3-31 13:00, which is then read as any id or time is.
"""

import re
from collections.abc import Sequence

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.cells import fold, is_missing
from hidmark.data.names import find_name
from hidmark.runtime.database import sql_text

#: What stands before the cell of a column so named. For any other, a space.
_MARKS = {"quarter": "Q", "month": "-", "day": "-", "minute": ":", "second": ":"}
#: Patterns and their replacements, for 2024.0, a date at midnight, Q1 and 20240131. DuckDB reads them too.
_RESPELLINGS = (
    (r"^(\d+)\.0$", r"\1"),
    (r"^([-\d]{10})[ T]00:00(:00(\.0+)?)?$", r"\1"),
    (r"^[Qq]([1-4])$", r"\1"),
    (r"^(19\d\d|20\d\d)([01]\d)([0-3]\d)$", r"\1-\2-\3"),
)


def joined_name(parts: Sequence[str]) -> str:
    return "+".join(parts)


def joined_parts(name: str, names: Sequence[str]) -> list[str]:
    """The columns that `name` joins, as `names` spells them; none if it is a column itself, or if any is absent."""
    if "+" not in name or find_name(name, names) is not None:
        return []
    places = [find_name(part, names) for part in name.split("+")]
    return [] if None in places else [names[place] for place in places if place is not None]


def _template(parts: Sequence[str]) -> str:
    marks = "".join(_MARKS.get(fold(part), " ") + "{}" for part in parts[1:])
    return "{}" + marks + (":00" if fold(parts[-1]) == "hour" else "")


def _respelled(cell: str) -> str:
    cell = cell.strip()
    for pattern, replacement in _RESPELLINGS:
        cell = re.sub(pattern, replacement, cell)
    return cell


def joined_cell(parts: Sequence[str], cells: Sequence[str]) -> str:
    """Empty if any of the cells is."""
    return _template(parts).format(*map(_respelled, cells)) if all(cells) else ""


def joined_column(parts: Sequence[str], columns: Sequence[AnyArray]) -> AnyArray:
    """Each row's `joined_cell`, or None."""
    texts = []
    for column in columns:
        cells = column.astype(str).tolist()
        spellings = {cell: _respelled(cell) for cell in set(cells)}
        texts.append(map(spellings.__getitem__, cells))
    joined = np.fromiter(map(_template(parts).format, *texts), object)
    joined[np.any([is_missing(column) for column in columns], axis=0)] = None
    return joined


def joined_in_sql(parts: Sequence[str], fields: Sequence[str]) -> str:
    """The expression for `joined_cell`, with NULL for empty."""
    cells = [f"nullif(trim({field}::VARCHAR), '')" for field in fields]
    for pattern, replacement in _RESPELLINGS:
        cells = [f"regexp_replace({cell}, {sql_text(pattern)}, {sql_text(replacement)})" for cell in cells]
    return f"format({sql_text(_template(parts))}, {', '.join(cells)})"
