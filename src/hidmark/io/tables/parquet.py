"""What DuckDB does not carry through a Parquet file: names that differ only in letter case, and pandas' categories."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hidmark.runtime.database import sql_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PARQUET_MAGIC = b"PAR1"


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


def declared_categories(database: "DuckDBPyConnection", file: Path) -> set[str]:
    """The columns that were categorical in the pandas frame that was saved."""
    query = f"SELECT value FROM parquet_kv_metadata({sql_text(str(file))}) WHERE key = 'pandas'"
    try:
        columns = json.loads(database.sql(query).fetchall()[0][0])["columns"]
        return {column["name"] for column in columns if column["pandas_type"] == "categorical"}
    except (ValueError, LookupError, TypeError):
        return set()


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
