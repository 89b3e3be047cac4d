"""Opening a file, or some rows of files, as a `Table`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from hidmark.errors import FormatError, HMMError, file_argument
from hidmark.io.tables.dialect import Dialect, ReadOptions
from hidmark.io.tables.parquet import PARQUET_MAGIC, column_names, declared_categories, listed
from hidmark.io.tables.reading import Table
from hidmark.io.tables.text import TextTable, report_blank_rows
from hidmark.io.tables.totals import drop_totals
from hidmark.io.tables.workbooks import WORKBOOK_MAGIC, sheet_to_csv
from hidmark.results import unused_name
from hidmark.runtime.database import connect, count_of, scratch_folder, sql_text, using_scratch_space
from hidmark.runtime.files import PathLike, open_bytes

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@contextmanager
def read_table(path: PathLike, options: ReadOptions | None = None) -> Iterator[Table]:
    """Open a CSV, TSV or Parquet file or a workbook, which may be gzipped; `-` is standard input.

    Lines that are left out are reported by a `ReadWarning`.
    """
    with empty_table(options or ReadOptions()) as table:
        with using_scratch_space(table.database):
            copy_file(path, table.folder / "copy")
        fill(table, [str(path)], _load)
        yield table


@contextmanager
def empty_table(options: ReadOptions) -> Iterator[Table]:
    with scratch_folder() as folder, connect(folder) as database:
        yield Table(folder, database, options)


def fill(table: Table, paths: Sequence[str], load: Callable[[Table], list[int]]) -> None:
    """With rows of these files. `load` gives how many each has."""
    import duckdb

    try:
        with using_scratch_space(table.database):
            table.files = dict(zip(paths, load(table)))
            table.n_rows = sum(table.files.values())
            _add_partitions(table)
    except (duckdb.Error, HMMError) as error:
        message = str(error).splitlines()[0].replace(str(table.folder / "copy"), "The file")
        raise FormatError(f"{paths[0]}: {message}") from None


def copy_file(path: PathLike, copy: Path) -> Path:
    """A private copy spares DuckDB pipes, and names that it would take for patterns or addresses."""
    with open_bytes(path) as source, open(copy, "wb") as target:
        # A read at a time, so that a signal is heard between them.
        target.writelines(iter(lambda: source.read1(1 << 20), b""))  # type: ignore[attr-defined]
    return copy


def magic_of(path: PathLike) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(4)


def _load(table: Table) -> list[int]:
    options, copy = table.options, table.folder / "copy"
    if (magic := magic_of(copy)) == PARQUET_MAGIC:
        return with_rows(load_parquet(table, [copy]))
    if magic in WORKBOOK_MAGIC:
        _refuse_options(options, "a workbook", "encoding", "separator", "quotes")
        sheet_to_csv(copy, options.sheet, copy, options.decimal or ".")
        options = replace(options, separator=",", quotes=True, decimal=options.decimal or ".", sheet=None)
    text = load_text(table, options)
    text.dialect.report_titles()
    report_blank_rows(text.n_blank - text.census.trailing)
    return with_rows(drop_totals(table, [table.n_rows]))


def with_rows(counts: list[int]) -> list[int]:
    if not all(counts):
        raise FormatError("The table has no rows of data.")
    return counts


def load_parquet(table: Table, copies: Sequence[Path], limits: str = "") -> list[int]:
    """The files must have the same columns."""
    _refuse_options(table.options, "a Parquet file", "sheet", "encoding", "separator", "quotes", "skip", "header")
    names = column_names(table.database, copies[0])
    fields = ", ".join(f"c{index}" for index in range(len(names)))
    source = f"read_parquet({listed(copies)}, hive_partitioning=false)"
    n_rows = count_of(table.database, f"CREATE TABLE cells AS FROM {source} AS source({fields}) {limits}")
    table.categorical = declared_categories(table.database, copies)
    _name_columns(table, names)
    return [n_rows]


def load_text(table: Table, options: ReadOptions, dialect: Dialect | None = None) -> TextTable:
    """From the file `copy` in the table's folder."""
    _refuse_options(options, "a text file", "sheet")
    table.text = TextTable(table.database, table.folder / "copy", options, dialect)
    _name_columns(table, table.text.dialect.names)
    return table.text


def load_lines(table: Table, lines: str, dialect: Dialect | None) -> TextTable:
    (table.folder / "copy").write_bytes(lines.encode())
    return load_text(table, replace(table.options, encoding=None), dialect)


def _refuse_options(options: ReadOptions, kind: str, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None:
            raise FormatError(f"{file_argument(name, value)} does not apply to {kind}.")


def _name_columns(table: Table, names: list[str]) -> None:
    """Name the columns that have no name, or drop them if they are empty too."""
    tests = [f"bool_or(trim(c{index}::VARCHAR) <> '')" for index, name in enumerate(names) if not name]
    are_filled, seen, apart = iter(table.ask(*tests) if tests else ()), set[str](), False
    given = list(filter(None, names))
    for index, name in enumerate(names):
        if name and name in seen:
            raise FormatError(f"Two columns are named {name!r}. Rename one.")
        seen.add(name)
        if name or next(are_filled):
            table.names.append(name or unused_name(f"column{index + 1}", given))
            table.fields.append(f"c{index}")
            table.aside.update(table.names[-1:] * apart)
        else:
            apart = bool(table.names)


def partitions_of(path: PathLike) -> dict[str, str]:
    """The columns and values that the folders above `path` spell as key=value."""
    pairs = (part.partition("=") for part in Path(path).parent.parts) if "=" in str(path) else ()
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in pairs if key and sign}


def _add_partitions(table: Table) -> None:
    found = [partitions_of(path) for path in table.files]
    for index, name in enumerate(found[0]):
        if name in table.options.partitions and name not in table.names:
            first = sql_text(found[0][name])
            table.database.execute(f"ALTER TABLE cells ADD COLUMN p{index} VARCHAR DEFAULT {first}")
            if len(found) > 1:
                _set_by_file(table, f"p{index}", [own[name] for own in found])
            table.names.append(name)
            table.fields.append(f"p{index}")
            table.partitions[name] = found[0][name]
    table.__dict__.pop("types", None)


def _set_by_file(table: Table, field: str, values: list[str]) -> None:
    table.database.register("owners", {"file": np.arange(1, len(values) + 1).repeat(list(table.files.values()))})
    cells = f"cells.* REPLACE ([{', '.join(map(sql_text, values))}][file] AS {field})"
    table.database.execute(f"CREATE OR REPLACE TABLE cells AS SELECT {cells} FROM cells POSITIONAL JOIN owners")
