"""DuckDB, which parses and writes tables and times for us."""

import errno
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from hidmark.runtime.files import blaming_space_on

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

#: Seconds between looks at a running statement.
_PATIENCE = 0.1
#: Seconds that a statement gets to leave Python, before a chore takes the interpreter.
_HEAD_START = 0.002
_chore: ContextVar[Callable[[], object] | None] = ContextVar("chore", default=None)


@contextmanager
def connect(folder: Path | None = None) -> Iterator["DuckDBPyConnection"]:
    """A private database that never goes online and prints nothing. What exceeds memory goes to `folder`."""
    import duckdb

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": str(folder / "spill") if folder else "",
    }
    with duckdb.connect(config=config) as database, builtin_errors(database):
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        yield database


@contextmanager
def builtin_errors(database: "DuckDBPyConnection") -> Iterator[None]:
    """Raise Python's own exceptions for DuckDB's reports of Ctrl-C, a full disk and a lack of memory."""
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(str(error).splitlines()[0]) from None
    except (RuntimeError, duckdb.Error) as error:
        if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
            database.interrupt()  # or closing it would wait for its threads to finish the query
            raise KeyboardInterrupt from None
        if isinstance(error, duckdb.IOException):
            found = re.search(r'"errno":"(\d+)"', str(error))
            named = (code for code in errno.errorcode if str(error).endswith(os.strerror(code)))
            code = int(found[1]) if found else next(named, None)
            raise (OSError(code, os.strerror(code)) if code else OSError(str(error).splitlines()[0])) from None
        raise


@contextmanager
def meanwhile(chore: Callable[[], object]) -> Iterator[None]:
    """Within the block, `count_of` calls this instead of standing idle."""
    token = _chore.set(chore)
    try:
        yield
    finally:
        _chore.reset(token)


def count_of(database: "DuckDBPyConnection", statement: str) -> int:
    """Run a statement that reads or writes a whole file, and give its number of rows.

    DuckDB looks for signals only between tasks, and such a statement may be one task. So it runs on another thread.
    """
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(lambda: database.execute(statement).fetchall()[0][0])
        try:
            if chore := _chore.get():
                wait([work], _HEAD_START)
                chore()
            while wait([work], _PATIENCE).not_done:  # a wait without a limit is deaf to Ctrl-C on Windows
                pass
        finally:
            while not work.done():
                database.interrupt()
                wait([work], _PATIENCE)
        return work.result()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hidmark-") as folder:
        yield Path(folder)


@contextmanager
def using_scratch_space(database: "DuckDBPyConnection") -> Iterator[None]:
    """Around writes to a `scratch_folder`, so that a full disk is blamed on the right one."""
    with blaming_space_on(tempfile.gettempdir()), builtin_errors(database):
        yield


def sql_text(text: str) -> str:
    """`text` as an SQL string literal. Binding it as a parameter would make DuckDB import pandas, which is slow."""
    return "'" + text.replace("'", "''").replace("\0", "") + "'"
