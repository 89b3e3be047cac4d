"""Writing tables: CSV with commas and decimal points, or by the file's ending TSV or Parquet."""

import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.cells import NUMBER
from hidmark.io.tables.reading import Table
from hidmark.results import unused_name
from hidmark.runtime.database import connect, sql_text
from hidmark.runtime.files import PathLike, replacing

# Text that a spreadsheet would run as a formula gets an apostrophe in front. Signed numbers and bare signs do not.
_FORMULA = r"(?s)\s*[-=+@].*[\w(].*"
_SIGNED_NUMBER = r"(?i)\s*[-+]([\d.,' ]+(e[-+]?\d+)?%?|inf(inity)?)\s*"


def as_text(cell: str) -> str:
    """One cell, guarded as `write_table` guards it."""
    return f"'{cell}" if re.fullmatch(_FORMULA, cell) and not re.fullmatch(_SIGNED_NUMBER, cell) else cell


def write_table(columns: Mapping[str, Any], path: PathLike | None = None, beside: Table | None = None) -> None:
    """Write `columns`, after the columns of `beside` if that is given. None and `-` are standard output."""
    with ExitStack() as stack:
        folder = beside.folder if beside else Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hidmark-")))
        database = beside.database if beside else stack.enter_context(closing(connect(folder)))
        parquet = str(path).lower().endswith(".parquet")
        query = _query(database, columns, beside, guard=not parquet)
        if path is None or str(path) == "-":
            _copy(database, query, folder / "output", "FORMAT csv")
            with open(folder / "output", "rb") as written:
                sys.stdout.flush()
                shutil.copyfileobj(written, sys.stdout.buffer)
                sys.stdout.buffer.flush()
        else:
            with replacing(path) as draft:
                _copy(
                    database, query, draft.absolute(), "FORMAT parquet" if parquet else _csv_format(str(path).lower())
                )


def _csv_format(name: str) -> str:
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    return f"FORMAT csv, DELIMITER '{separator}', COMPRESSION {'gzip' if name.endswith('.gz') else 'none'}"


def _copy(database: Any, query: str, target: Path, options: str) -> None:
    import duckdb

    try:
        database.execute(f"COPY ({query}) TO {sql_text(str(target))} ({options}, USE_TMP_FILE false)")
    except duckdb.IOException as error:
        raise OSError(f"The output could not be written: {str(error).rpartition(': ')[2]}") from None


def _query(database: Any, columns: Mapping[str, Any], beside: Table | None, guard: bool) -> str:
    selected: dict[str, str] = {}
    for name, field in zip(beside.names, beside.fields) if beside else ():
        assert beside is not None
        selected[name] = _input_column(beside, field, guard)
    arrays = {}
    for index, (name, values) in enumerate(columns.items()):
        arrays[f"a{index}"], selected[unused_name(name, selected)] = _added_column(
            f"a{index}", np.asarray(values), guard
        )
    database.register("added", arrays)
    titles = database.sql(f"SELECT {', '.join(_as_text(sql_text(name), guard) for name in selected)}").fetchall()[0]
    items = (
        f'{expression} AS "{title.replace(chr(34), chr(34) * 2)}"'
        for expression, title in zip(selected.values(), titles)
    )
    return f"SELECT {', '.join(items)} FROM {'cells POSITIONAL JOIN added' if beside else 'added'}"


def _input_column(table: Table, field: str, guard: bool) -> str:
    if table.types[field] != "VARCHAR":
        return field
    text = f"nullif(trim({field}), '')"
    if table.decimal == ",":
        is_number = f"regexp_full_match({text}, {sql_text(NUMBER[','].pattern)})"
        text = f"CASE WHEN {is_number} THEN translate({text}, ',. ''', '.') ELSE {text} END"
    if not guard and not table.ask("count(*)", where=f"try_cast({text} AS DOUBLE) IS NULL AND {text} IS NOT NULL")[0]:
        whole = table.ask(f"bool_and(try_cast({text} AS BIGINT)::VARCHAR IS NOT DISTINCT FROM {text})")[0]
        padded = table.ask(f"bool_or(regexp_full_match({text}, '0\\d+|\\d{{16,}}'))")[0]
        return f"({text})::BIGINT" if whole else text if padded else f"({text})::DOUBLE"
    return _as_text(text, guard)


def _added_column(field: str, values: AnyArray, guard: bool) -> tuple[AnyArray, str]:
    """The numbers to hand to DuckDB, and the expression that reads them."""
    if values.dtype.kind == "O" and all(isinstance(cell, int | float) for cell in values):
        values = np.array(values.tolist())
    if values.dtype.kind in "fiub":
        return np.ascontiguousarray(values), f"nullif({field}, 'NaN'::DOUBLE)" if values.dtype.kind == "f" else field
    cells = values.tolist()
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells), start=1)}
    words = ", ".join("NULL" if cell is None else sql_text(str(cell)) for cell in places)
    codes = np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))
    return codes, _as_text(f"([{words}]::VARCHAR[])[{field}]", guard)


def _as_text(text: str, guard: bool) -> str:
    if not guard:
        return text
    formula = (
        f"regexp_full_match({text}, {sql_text(_FORMULA)}) AND NOT regexp_full_match({text}, {sql_text(_SIGNED_NUMBER)})"
    )
    return f"CASE WHEN try_cast({text} AS DOUBLE) IS NULL AND {formula} THEN '''' || {text} ELSE {text} END"
