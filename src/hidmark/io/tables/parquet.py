"""What DuckDB does not carry through a Parquet file: names that differ only in letter case, and pandas' categories."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hidmark.runtime.database import sql_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PARQUET_MAGIC = b"PAR1"


def listed(files: Sequence[Path]) -> str:
    return f"[{', '.join(sql_text(str(file)) for file in files)}]"


def schemas(database: "DuckDBPyConnection", files: Sequence[Path]) -> list[list[tuple[object, ...]]]:
    """Each file's names and types."""
    nodes = database.execute(f"FROM parquet_schema({listed(files)})").fetchall()
    found: dict[str, list[tuple[object, ...]]] = {str(file): [] for file in files}
    for file, *node in nodes:
        found[file].append(tuple(node))
    return list(found.values())


def count_rows(database: "DuckDBPyConnection", files: Sequence[Path]) -> list[int]:
    query = f"SELECT file_name, num_rows FROM parquet_file_metadata({listed(files)})"
    counts = dict(database.execute(query).fetchall())
    return [counts[str(file)] for file in files]


def column_names(database: "DuckDBPyConnection", file: Path) -> list[str]:
    """The schema is a tree, listed depth first. The columns are its root's children."""
    nodes = database.sql(f"SELECT name, coalesce(num_children, 0) FROM parquet_schema({sql_text(str(file))})")
    names, descendants = [], 0
    for name, children in nodes.fetchall()[1:]:
        if descendants:
            descendants -= 1
        else:
            names.append(name)
        descendants += children
    return names


def declared_categories(database: "DuckDBPyConnection", files: Sequence[Path]) -> set[str]:
    """The columns that were categorical in the pandas frames that were saved."""
    query, names = f"SELECT DISTINCT value FROM parquet_kv_metadata({listed(files)}) WHERE key = 'pandas'", set[str]()
    for (frame,) in database.execute(query).fetchall():
        with suppress(ValueError, LookupError, TypeError):
            names |= {own["name"] for own in json.loads(frame)["columns"] if own["pandas_type"] == "categorical"}
    return names


def rename_columns(file: Path, names: Mapping[str, str]) -> None:
    """Give columns the `names` for which they have stand-ins. Those must occur nowhere else in the file's footer.

    The footer comes last, then its length and the magic bytes. It holds no offsets into itself.
    """
    with open(file, "r+b") as stream:
        stream.seek(-8, os.SEEK_END)
        size = int.from_bytes(stream.read(4), "little")
        start = stream.seek(-8 - size, os.SEEK_END)
        footer = stream.read(size)
        for stand_in, name in names.items():
            footer = footer.replace(_thrift_string(stand_in), _thrift_string(name))
        stream.seek(start)
        stream.write(footer + len(footer).to_bytes(4, "little") + PARQUET_MAGIC)
        stream.truncate()


def _thrift_string(text: str) -> bytes:
    """The length, seven bits to a byte with the lowest first, and then the text."""
    data = text.encode()
    groups = [len(data) >> shift & 0x7F for shift in range(0, len(data).bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]]) + data
