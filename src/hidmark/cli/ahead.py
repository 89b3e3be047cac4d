"""Reading a command's table while the library is imported. Each takes about a fifth of a second."""

import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from hidmark.io.tables import ReadOptions, Table, read_table
from hidmark.io.tables.pieces import is_large
from hidmark.io.tables.stacks import is_small
from hidmark.runtime.database import meanwhile


@contextmanager
def table_ahead(paths: Sequence[str], options: ReadOptions, module: str) -> Iterator[Table | None]:
    """The one file as a table, if it is read whole and takes a while. `module` is imported as DuckDB parses it."""
    path, *others = paths
    if others or not os.path.isfile(path) or is_small(path) or is_large(path):
        yield None
        return
    with ExitStack() as stack:
        with meanwhile(partial(importlib.import_module, module)):
            table = stack.enter_context(read_table(path, options))
        yield table
