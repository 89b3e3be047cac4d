"""Writing tables: CSV with commas and decimal points, or by the file's ending TSV or Parquet."""

import csv
import io
import itertools
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import factorize
from hidmark.data.cells import NUMBER
from hidmark.errors import DataError, FormatError
from hidmark.io.tables.formulas import as_text, as_text_in_sql
from hidmark.io.tables.loading import partitions_of
from hidmark.io.tables.parquet import listed, rename_columns
from hidmark.io.tables.pieces import is_large
from hidmark.io.tables.reading import Table
from hidmark.results import unused_name
from hidmark.runtime.database import builtin_errors, connect, count_of, scratch_folder, sql_text, using_scratch_space
from hidmark.runtime.files import PathLike, check_ending, is_parquet_name, replacing, write_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Cells = AnyArray | Sequence[object]
#: A table, and the columns to add to it.
Beside = tuple[Table, Mapping[str, AnyArray]]
#: Each holds all that the one before does.
_TYPES = ("BIGINT", "DOUBLE", "VARCHAR")


class _Selection(NamedTuple):
    """The expression for each column of an output, by its name; and the tables that they read."""

    columns: dict[str, str]
    source: str


def write_table(columns: Mapping[str, Cells], path: PathLike | None = None, beside: Table | None = None) -> None:
    """Write `columns`, after the columns of `beside` if that is given. None and `-` are standard output."""
    check_ending(path, parquet=True)
    with ExitStack() as stack:
        folder = beside.folder if beside else stack.enter_context(scratch_folder())
        database = beside.database if beside else stack.enter_context(connect(folder))
        if beside and _can_append(beside, columns, path):
            return _write_appended(beside, columns, path)
        if path is not None and str(path) != "-":
            return _write_file(database, _select(database, columns, beside, path), path)
        with using_scratch_space(database):
            _write_csv(database, _select(database, columns, beside, ""), folder / "output", "")
        with open(folder / "output", "rb") as written:
            sys.stdout.flush()
            shutil.copyfileobj(written, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _can_append(table: Table, columns: Mapping[str, Cells], path: PathLike | None) -> bool:
    """Whether the output is the file's own lines, each with one more digit. That is how most states are written."""
    text, digits = table.text, np.asarray(next(iter(columns.values()), ()))
    is_one_digit = len(columns) == 1 and digits.dtype.kind in "iu" and 0 <= digits.min() <= digits.max() <= 9
    if not is_one_digit or is_parquet_name(path):
        return False
    if not (text and text.is_tidy and text.dialect.separator == _separator(path)) or table.typeset or table.partitions:
        return False
    if (table.n_rows, len(table.names)) != (text.census.lines, len(text.dialect.names)) or table.decimal == ",":
        return False
    words = [table.field(name) for name in table.names if not table.is_all_numbers(name)]
    return not (words and table.has_row(" OR ".join(f"{as_text_in_sql(own)} <> {own}" for own in words)))


def _write_appended(table: Table, columns: Mapping[str, Cells], path: PathLike | None) -> None:
    ((name, digits),), separator, first = columns.items(), _separator(path), 0
    with write_text(path) as stream:
        stream.write(_line([*table.names, unused_name(name, table.names)], separator))
        for lines in table.text.lines() if table.text else ():
            longer = bytearray(lines.replace(b"\n", f"{separator}0\n".encode()))
            codes = np.frombuffer(longer, np.uint8)
            ends = np.flatnonzero(codes == ord("\n"))
            codes[ends - 1] = ord("0") + np.asarray(digits)[first : first + len(ends)]
            first += len(ends)
            stream.write(longer.decode())


def _write_file(database: "DuckDBPyConnection", selection: _Selection, path: PathLike) -> None:
    with replacing(path) as draft, builtin_errors(database):
        if is_parquet_name(path):
            _write_parquet(database, selection, draft)
        else:
            _write_csv(database, selection, draft, str(path))


def table_text(columns: Mapping[str, AnyArray], beside: Table, separator: str = ",") -> str:
    file = beside.folder / ("part.csv" if separator == "," else "part.tsv")
    with using_scratch_space(beside.database):
        _write_csv(beside.database, _select(beside.database, columns, beside, file.name), file, file.name)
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


def write_each(tables: Iterable[Beside], target_of: Callable[[str], PathLike | None]) -> None:
    """`write_table` for each file, from tables as `read_files` gives them."""
    for source, pieces in itertools.groupby(tables, lambda beside: next(iter(beside[0].files))):
        check_ending(path := target_of(source), parquet=True)
        if not is_large(source):
            table, columns = next(pieces)
            if len(table.files) == 1:
                write_table(columns, path, table)
            else:
                _write_stack(table, columns, [target_of(own) or "" for own in table.files])
        elif path is not None and is_parquet_name(path):
            _write_parquet_pieces(pieces, path)
        else:
            write_joined(((source, table_text(columns, table, _separator(path))) for table, columns in pieces), path)


def _write_stack(table: Table, columns: Mapping[str, AnyArray], paths: list[PathLike]) -> None:
    """Text is written once and cut up, where each row is a line. Otherwise each file takes a query."""
    spans = list(itertools.pairwise([0, *itertools.accumulate(table.files.values())]))
    formats = {None if is_parquet_name(path) else _separator(path) for path in paths}
    if len(formats) == 1 and (separator := formats.pop()):
        header, *lines = table_text(columns, table, separator).split("\n")
        if len(lines) == table.n_rows + 1:
            for path, (first, end) in zip(paths, spans):
                with write_text(path) as stream:
                    stream.write("\n".join([header, *lines[first:end], ""]))
            return
    selections = {is_parquet_name(path): path for path in reversed(paths)}
    selected = {key: _select(table.database, columns, table, path).columns for key, path in selections.items()}
    table.database.execute("CREATE TABLE beside AS FROM cells POSITIONAL JOIN added")
    for path, (first, end) in zip(paths, spans):
        source = f"beside WHERE rowid >= {first} AND rowid < {end}"
        _write_file(table.database, _Selection(selected[is_parquet_name(path)], source), path)


def _write_parquet_pieces(pieces: Iterable[Beside], path: PathLike) -> None:
    """Text waits as it is spelled, until every piece has shown what type its column can have."""
    types: dict[str, int] = {}
    with scratch_folder() as folder, connect(folder) as database:
        files: list[Path] = []
        for table, columns in pieces:
            files.append(folder / f"{len(files)}.parquet")
            selected, source = _select(table.database, columns, table, path, typed=False)
            for name in (name for name in table.names if name in selected and table.is_text(name)):
                types[name] = max(types.get(name, 0), _TYPES.index(_type_of(table, selected[name], name in table.ids)))
            with using_scratch_space(table.database):
                _copy(table.database, _numbered(selected), source, files[-1], "FORMAT parquet")
        final = {name: f"o{k}::{_TYPES[types[name]]}" if name in types else f"o{k}" for k, name in enumerate(selected)}
        database.execute("SET threads = 1")  # more would hold rows back, to keep their order
        whole = f"read_parquet({listed(files)}, union_by_name=true, hive_partitioning=false)"
        _write_file(database, _Selection(final, whole), path)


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


def _numbered(selected: dict[str, str]) -> list[str]:
    return [f"{expression} AS o{index}" for index, expression in enumerate(selected.values())]


def _write_csv(database: "DuckDBPyConnection", selection: _Selection, file: Path, name: str) -> None:
    selected, source = selection
    # DuckDB's own header would rename `T` beside `t`.
    titles = _line(selected, _separator(name))
    prefix = titles if database.sql("FROM added LIMIT 1").fetchall() else titles.removesuffix("\n")
    header = f"HEADER false, PREFIX {sql_text(prefix)}, SUFFIX '\n'"
    compression = "gzip" if name.lower().endswith(".gz") else "none"
    items = _numbered(selected)
    if len(items) == 1:  # an empty line would be no row
        items = [f"coalesce(({next(iter(selected.values()))})::VARCHAR, '')"]
    options = f"FORMAT csv, DELIMITER '{_separator(name)}', COMPRESSION {compression}, {header}"
    _copy(database, items, source, file, options)


def _write_parquet(database: "DuckDBPyConnection", selection: _Selection, file: Path) -> None:
    selected, source = selection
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
    database: "DuckDBPyConnection",
    columns: Mapping[str, Cells],
    beside: Table | None,
    path: PathLike,
    typed: bool = True,
) -> _Selection:
    """For the format that suits `path`."""
    guard = not is_parquet_name(path)
    selected = {name: _input_column(beside, name, guard, typed) for name in beside.names} if beside else {}
    arrays = {}
    for index, (name, values) in enumerate(columns.items()):
        name = unused_name(name, selected) if beside else name
        arrays[f"a{index}"], selected[name] = _added_column(f"a{index}", np.asarray(values), guard)
    database.register("added", arrays)
    # Other readers of a partitioned folder refuse a column that the folder's name holds too.
    for name, _ in beside.partitions.items() & partitions_of(path).items() if beside and not guard else ():
        del selected[name]
    return _Selection(selected, "cells POSITIONAL JOIN added" if beside else "added")


def _input_column(table: Table, name: str, guard: bool, typed: bool) -> str:
    field = table.field(name)
    if not table.is_text(name):
        return field
    # What no line of the file has need not be looked for in each cell.
    census = table.text.census if table.text and name not in table.partitions else None
    text = f"nullif({field if census and not census.has_outer_spaces else f'trim({field})'}, '')"
    if name not in table.ids and _has_decimal_commas(table, name):
        text = f"CASE WHEN {_is_number(text, ',')} THEN translate({text}, ',. ''', '.') ELSE {text} END"
    if guard:
        return text if table.is_all_numbers(name) else as_text_in_sql(text)
    return f"({text})::{_type_of(table, text, name in table.ids)}" if typed else text


def _is_number(text: str, decimal: str) -> str:
    return f"regexp_full_match({text}, {sql_text(NUMBER[decimal].pattern)})"


def _has_decimal_commas(table: Table, name: str) -> bool:
    """Where the table's columns disagree, one that was read as numbers speaks for itself."""
    if table.decimal == "," or name not in table.typeset:
        return table.decimal == ","
    text = f"trim({table.field(name)})"
    return table.has_row(f"{_is_number(text, ',')} AND NOT {_is_number(text, '.')}")


def _type_of(table: Table, text: str, is_id: bool) -> str:
    """A column of text becomes numbers, where that loses nothing. Ids and codes stay as they are spelled."""
    number = f"try_cast({text} AS DOUBLE)"
    if table.has_row(f"{number} IS NULL AND {text} IS NOT NULL"):
        return "VARCHAR"
    if table.ask(f"bool_and(try_cast({text} AS BIGINT)::VARCHAR IS NOT DISTINCT FROM {text})")[0]:
        return "BIGINT"
    if is_id or table.ask(f"bool_or(regexp_full_match({text}, '0\\d+|\\d{{16,}}|.*_.*'))")[0]:
        return "VARCHAR"
    # Measurements may well have both 0 and -0.0, or 2 and 2.0; but 1.1 beside 1.10 marks codes.
    spelled = f"regexp_replace({text}, '^-?(0)\\.?0*$|\\.0$', '\\1')"
    return "DOUBLE" if table.ask(f"count(DISTINCT {spelled}) <= count(DISTINCT {number})")[0] else "VARCHAR"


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
    # One literal is parsed far faster than a list of many. Its place 0 is NULL.
    words, mark = [spell(str(cell)) for cell in distinct], uuid.uuid4().hex
    places = np.array([0 if cell is None else place for place, cell in enumerate(distinct, 1)], np.int64)
    return places[codes], f"string_split({sql_text(mark.join(words))}, '{mark}')[{field}]"
