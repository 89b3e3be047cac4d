"""DuckDB, which parses and writes tables and times for us."""

from pathlib import Path
from typing import Any


def connect(folder: Path | None = None) -> Any:
    """A private database that never goes online and prints nothing. What exceeds memory goes to `folder`."""
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": str(folder / "spill") if folder else ""})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database


def sql_text(text: str) -> str:
    """`text` as an SQL string literal. Binding it as a parameter would make DuckDB import pandas, which is slow."""
    return "'" + text.replace("'", "''").replace("\0", "") + "'"
