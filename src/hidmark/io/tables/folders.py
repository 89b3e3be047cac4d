"""Data in many files."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hidmark.data.batch import Batch
from hidmark.errors import DataError, naming
from hidmark.io.tables.dialect import ReadOptions
from hidmark.io.tables.models import Plan, plan_for_fitting, plan_for_model
from hidmark.io.tables.reading import Table, read_table

_TABLE = re.compile(r"\.(csv|tsv|txt|parquet|pq)(\.gz)?$", re.IGNORECASE)


class Files:
    """CSV, TSV or Parquet files, which are read one at a time. Each holds whole sequences, and must fit in memory.

    Parameters
    ----------
    source : a file, a folder or a glob, or a list of them. A folder's tables are found at any depth.
    columns, by, time : as on the command line. By default they are a model's own, or chosen from the first file.
    options : a `hidmark.io.tables.ReadOptions`
    """

    def __init__(
        self,
        source: Any,
        columns: Sequence[str] | None = None,
        by: str | None = None,
        time: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        sources = [source] if isinstance(source, str | os.PathLike) else list(source)
        self.paths = list(dict.fromkeys(path for one in sources for path in _find(os.fspath(one))))
        if not self.paths:
            raise DataError(f"There are no CSV, TSV or Parquet files at {', '.join(map(str, sources))}.")
        self.columns, self.by, self.time, self.options = columns and list(columns), by, time, options

    @staticmethod
    def of(data: Any) -> "Files | None":
        """`data` as Files, if that is what it is. Other text is a sequence of letters."""
        if isinstance(data, Files):
            return data
        if isinstance(data, str) and len(data) < 4096:
            named = _TABLE.search(data) or os.path.isdir(data) or (os.sep in data and glob.glob(data))
            return Files(data) if named else None
        return Files(data) if isinstance(data, os.PathLike) else None

    def __repr__(self) -> str:
        return f"Files({len(self.paths)} files, from {self.paths[0]})"

    def reader_for_model(self, model: Any, labels: str | None = None) -> "Reader":
        keys: Any = {"columns": self.columns, "by": self.by, "time": self.time, "labels": labels}
        return self._reader(partial(plan_for_model, model=model, **keys))

    def reader_for_fitting(self, emission: Any, labels: str | None, covariates: Sequence[str]) -> "Reader":
        keys: Any = {
            "columns": self.columns,
            "by": self.by,
            "time": self.time,
            "labels": labels,
            "covariates": covariates,
        }
        return self._reader(partial(plan_for_fitting, emission=emission, **keys))

    def _reader(self, planner: Callable[[Table], Plan]) -> "Reader":
        """The first of several files settles how all are read. A lone one, perhaps a pipe, is opened only once."""
        reader = Reader(planner, self.options)
        if len(self.paths) == 1:
            return reader
        with reader.table(self.paths[0]) as table:
            return Reader(planner(table), self.options)


@dataclass(frozen=True)
class Reader:
    plan: Plan | Callable[[Table], Plan]
    options: ReadOptions | None

    @contextmanager
    def table(self, path: str) -> Iterator[Table]:
        """Within the `with` block, errors name the file."""
        with read_table(path, self.options) as table, naming(path):
            yield table

    def batch(self, table: Table) -> Batch:
        return (self.plan if isinstance(self.plan, Plan) else self.plan(table)).batch(table)

    @contextmanager
    def __call__(self, path: str) -> Iterator[Batch]:
        with self.table(path) as table:
            yield self.batch(table)


def _find(source: str) -> list[str]:
    if source == "-" or (os.path.exists(source) and not os.path.isdir(source)):
        return [source]
    if os.path.isdir(source):
        # Names that begin with a point or an underscore are those of drafts and of Spark's markers.
        found = (path for path in Path(source).rglob("*") if _TABLE.search(path.name) and path.is_file())
        paths = [str(path) for path in found if not any(part[0] in "._" for part in path.relative_to(source).parts)]
        return sorted(paths, key=_natural)
    if not re.search(r"[*?[]", source):
        raise FileNotFoundError(2, "No such file or directory", source)
    return [path for match in sorted(glob.glob(source, recursive=True), key=_natural) for path in _find(match)]


def _natural(path: str) -> list[Any]:
    """Sorts part2 before part10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]
