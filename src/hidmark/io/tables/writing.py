"""Writing tables: CSV with commas and decimal points, or by the file's ending TSV or Parquet."""

import csv
import io
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import factorize
from hidmark.data.cells import NUMBER
from hidmark.errors import DataError, FormatError
from hidmark.io.tables.formulas import as_text, as_text_in_sql
from hidmark.io.tables.parquet import rename_columns
from hidmark.io.tables.pieces import is_large
from hidmark.io.tables.reading import Table, partitions_of
from hidmark.results import unused_name
from hidmark.runtime.database import builtin_errors, connect, count_of, scratch_folder, sql_text, using_scratch_space
from hidmark.runtime.files import PathLike, check_ending, is_parquet_name, replacing, write_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def write_table(columns: Mapping[str, Any], path: PathLike | None = None, beside: Table | None = None) -> None:
    """Write `columns`, after the columns of `beside` if that is given. None and `-` are standard output."""
    check_ending(path, parquet=True)
    with ExitStack() as stack:
        folder = beside.folder if beside else stack.enter_context(scratch_folder())
        database = beside.database if beside else stack.enter_context(connect(folder))
        if path is None or str(path) == "-":
            with using_scratch_space(database):
                _write_file(database, columns, beside, folder / "output", "")
            with open(folder / "output", "rb") as written:
                sys.stdout.flush()
                shutil.copyfileobj(written, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            return
        with replacing(path) as draft, builtin_errors(database):
            _write_file(database, columns, beside, draft, path)


def _write_file(
    database: "DuckDBPyConnection", columns: Mapping[str, Any], beside: Table | None, file: Path, name: PathLike
) -> None:
    """Write `file` in the format that suits `name`."""
    selected, source = _select(database, columns, beside, guard=not is_parquet_name(name))
    if is_parquet_name(name):
        # Other readers of a partitioned folder refuse a column that the folder's name holds too.
        held = beside.partitions.items() & partitions_of(name).items() if beside else ()
        _write_parquet(database, {k: v for k, v in selected.items() if k not in dict(held)}, source, file)
    else:
        _write_csv(database, selected, source, file, str(name))


def table_text(columns: Mapping[str, AnyArray], beside: Table, separator: str = ",") -> str:
    file = beside.folder / ("part.csv" if separator == "," else "part.tsv")
    with using_scratch_space(beside.database):
        _write_file(beside.database, columns, beside, file, file.name)
    return file.read_bytes().decode()


def check_joinable(path: PathLike | None) -> None:
    if is_parquet_name(path) or _separator(path) != ",":
        raise DataError("Several files are joined as CSV only. To keep their format, give a folder as the output.")
    check_ending(path)


def write_joined(texts: Iterable[tuple[str, str]], path: PathLike | None) -> None:
    """Write tables under one header. Each is the name of its source, and its `table_text`."""
    first: tuple[str, str] | None = None
    with write_text(path) as stream:
        for source, text in texts:
            header, _, rows = text.partition("\n")
            if first and header != first[1]:
                raise FormatError(f"{source} has other columns than {first[0]}. Give a folder as the output.")
            stream.write(rows if first else text)
            first = first or (source, header)


def write_pieces(source: str, pieces: Iterable[tuple[Table, Mapping[str, AnyArray]]], path: PathLike | None) -> None:
    """`write_table`, for each piece of the file `source` with the columns to add to it."""
    check_ending(path, parquet=True)
    if not is_large(source):
        for table, columns in pieces:
            write_table(columns, path, table)
    elif path is None or not is_parquet_name(path):
        write_joined(((source, table_text(columns, table, _separator(path))) for table, columns in pieces), path)
    else:
        with scratch_folder() as folder, connect(folder) as database:
            files: list[Path] = []
            for table, columns in pieces:
                files.append(folder / f"{len(files)}.parquet")
                _write_file(table.database, columns, table, files[-1], path)
            # Joined by name, a column takes the type that holds all its pieces.
            names = ", ".join(sql_text(str(file)) for file in files)
            whole = f"read_parquet([{names}], union_by_name=true, hive_partitioning=false)"
            with replacing(path) as draft, builtin_errors(database):
                database.execute("SET threads = 1")  # more would hold rows back, to keep their order
                _copy(database, ["*"], whole, draft, "FORMAT parquet")


@contextmanager
def write_rows(
    names: Sequence[str], path: PathLike | None = None, live: bool = False
) -> Iterator[Callable[[Iterable[object]], None]]:
    """Yield a function that writes one row of CSV or TSV. A name that promises another format is refused at once.

    `live` rows are in the file as soon as they are written, and stay there whatever ends the work. Otherwise the file
    is replaced whole, or not at all. Either way it is untouched until there is a row, or the work has ended well.
    """
    check_ending(path)
    with ExitStack() as stack:
        streams: list[IO[str]] = []

        def begin() -> None:
            streams.append(stack.enter_context(write_text(path, live)))
            streams[0].write(_line(names, _separator(path)))

        def write(cells: Iterable[object]) -> None:
            if not streams:
                begin()
            streams[0].write(_line(cells, _separator(path)))
            if live:
                streams[0].flush()

        yield write
        if not streams:
            begin()


def _separator(path: PathLike | None) -> str:
    return "\t" if str(path).lower().removesuffix(".gz").endswith(".tsv") else ","


def _line(cells: Iterable[object], separator: str) -> str:
    line = io.StringIO()
    guarded = (as_text(cell) if isinstance(cell, str) else "" if cell != cell else cell for cell in cells)
    # With this line ending, the writer quotes both kinds of line break.
    csv.writer(line, delimiter=separator, lineterminator="\r\n").writerow(guarded)
    return line.getvalue()[:-2] + "\n"


def _write_csv(database: "DuckDBPyConnection", selected: dict[str, str], source: str, file: Path, name: str) -> None:
    # DuckDB's own header would rename `T` beside `t`.
    titles = _line(selected, _separator(name))
    prefix = titles if database.sql("FROM added LIMIT 1").fetchall() else titles.removesuffix("\n")
    header = f"HEADER false, PREFIX {sql_text(prefix)}, SUFFIX '\n'"
    compression = "gzip" if name.lower().endswith(".gz") else "none"
    items = [f"{expression} AS o{index}" for index, expression in enumerate(selected.values())]
    if len(items) == 1:  # an empty line would be no row
        items = [f"coalesce(({next(iter(selected.values()))})::VARCHAR, '')"]
    _copy(
        database,
        items,
        source,
        file,
        f"FORMAT csv, DELIMITER '{_separator(name)}', COMPRESSION {compression}, {header}",
    )


def _write_parquet(database: "DuckDBPyConnection", selected: dict[str, str], source: str, file: Path) -> None:
    items, stand_ins, taken = [], dict[str, str](), set()
    for name, expression in selected.items():
        title = f"c{uuid.uuid4().hex}" if name.lower() in taken else name
        stand_ins |= {title: name} if title != name else {}
        taken.add(name.lower())
        items.append(f'{expression} AS "{title.replace(chr(34), chr(34) * 2).replace(chr(0), "")}"')
    _copy(database, items, source, file, "FORMAT parquet")
    if stand_ins:
        rename_columns(file, stand_ins)


def _copy(database: "DuckDBPyConnection", items: list[str], source: str, file: Path, options: str) -> None:
    query = f"SELECT {', '.join(items)} FROM {source}"
    count_of(database, f"COPY ({query}) TO {sql_text(str(file.absolute()))} ({options}, USE_TMP_FILE false)")


def _select(
    database: "DuckDBPyConnection", columns: Mapping[str, Any], beside: Table | None, guard: bool
) -> tuple[dict[str, str], str]:
    """The expression for each column of the output, by its name; and the tables that they read."""
    selected = {name: _input_column(beside, name, guard) for name in beside.names} if beside else {}
    arrays = {}
    for index, (name, values) in enumerate(columns.items()):
        name = unused_name(name, selected) if beside else name
        arrays[f"a{index}"], selected[name] = _added_column(f"a{index}", np.asarray(values), guard)
    database.register("added", arrays)
    return selected, "cells POSITIONAL JOIN added" if beside else "added"


def _input_column(table: Table, name: str, guard: bool) -> str:
    field = table.field(name)
    if table.types[field] != "VARCHAR":
        return field
    text = f"nullif(trim({field}), '')"
    if name not in table.ids and _has_decimal_commas(table, name):
        text = f"CASE WHEN {_is_number(text, ',')} THEN translate({text}, ',. ''', '.') ELSE {text} END"
    return as_text_in_sql(text) if guard else _typed(table, text, is_id=name in table.ids)


def _is_number(text: str, decimal: str) -> str:
    return f"regexp_full_match({text}, {sql_text(NUMBER[decimal].pattern)})"


def _has_decimal_commas(table: Table, name: str) -> bool:
    """Where the table's columns disagree, one that was read as numbers speaks for itself."""
    if table.decimal == "," or name not in table.typeset:
        return table.decimal == ","
    text = f"trim({table.field(name)})"
    return table.has_row(f"{_is_number(text, ',')} AND NOT {_is_number(text, '.')}")


def _typed(table: Table, text: str, is_id: bool) -> str:
    """A column of text as numbers, where that loses nothing. Ids and codes stay as they are spelled."""
    number = f"try_cast({text} AS DOUBLE)"
    if table.has_row(f"{number} IS NULL AND {text} IS NOT NULL"):
        return text
    if table.ask(f"bool_and(try_cast({text} AS BIGINT)::VARCHAR IS NOT DISTINCT FROM {text})")[0]:
        return f"({text})::BIGINT"
    if is_id or table.ask(f"bool_or(regexp_full_match({text}, '0\\d+|\\d{{16,}}|.*_.*'))")[0]:
        return text
    # Measurements may well have both 0 and -0.0, or 2 and 2.0; but 1.1 beside 1.10 marks codes.
    spelled = f"regexp_replace({text}, '^-?(0)\\.?0*$|\\.0$', '\\1')"
    return number if table.ask(f"count(DISTINCT {spelled}) <= count(DISTINCT {number})")[0] else text


def _added_column(field: str, values: AnyArray, guard: bool) -> tuple[AnyArray, str]:
    """The numbers to hand to DuckDB, and the expression that reads them."""
    if values.dtype.kind == "O" and all(isinstance(cell, int | float) for cell in values):
        values = np.array(values.tolist())
    if values.dtype.kind == "M":
        is_day = values.dtype == "datetime64[D]"
        return values.astype("datetime64[us]"), f"{field}::DATE" if is_day else field
    if values.dtype.kind in "fiub":
        return np.ascontiguousarray(values), f"nullif({field}, 'NaN'::DOUBLE)" if values.dtype.kind == "f" else field
    distinct, codes = factorize(values)
    spell = as_text if guard else str
    words = ", ".join("NULL" if cell is None else sql_text(spell(str(cell))) for cell in distinct)
    return codes + 1, f"([{words}]::VARCHAR[])[{field}]"
