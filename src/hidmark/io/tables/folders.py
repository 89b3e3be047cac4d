"""Data in many files."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hidmark.data.batch import Batch
from hidmark.errors import DataError, naming
from hidmark.io.tables.dialect import ReadOptions, report
from hidmark.io.tables.models import Plan, plan_for_fitting, plan_for_model
from hidmark.io.tables.reading import Table, partitions_of, read_table

_TABLE = re.compile(r"\.(csv|tsv|txt|parquet|pq|xls[xmb]?|ods)(\.gz)?$", re.IGNORECASE)
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)(\.gz)?$", re.IGNORECASE)
_HIDDEN = re.compile(r"[._]|~\$")


class Files:
    """Tables in files, which are read one at a time. Each holds whole sequences, and must fit in memory.

    Parameters
    ----------
    source : a file, a folder or a glob, or a list of them. A folder's tables are found at any depth.
    columns, by, time : as on the command line. By default they are a model's own, or chosen from the first file.
    options : a `hidmark.io.tables.ReadOptions`
    **settings : any of its fields, such as `encoding`, `sheet` or `missing`
    """

    def __init__(
        self,
        source: Any,
        columns: Sequence[str] | None = None,
        by: str | None = None,
        time: str | None = None,
        options: ReadOptions | None = None,
        **settings: Any,
    ) -> None:
        sources = [source] if isinstance(source, str | os.PathLike) else list(source)
        self.paths = list(dict.fromkeys(path for one in sources for path in _find(os.fspath(one))))
        if not self.paths:
            raise DataError(f"There are no CSV, TSV, Parquet or workbook files at {', '.join(map(str, sources))}.")
        self.columns, self.by, self.time = columns and list(columns), by, time
        self.options = replace(options or ReadOptions(), **{"partitions": _partitions(sources, self.paths), **settings})
        #: Where relative paths begin. A worker on a cluster has a working folder of its own.
        self.home = None if all(map(os.path.isabs, self.paths)) else os.getcwd()

    @staticmethod
    def of(data: Any, model: Any = None) -> "Files | None":
        """`data` as Files, if that is what it is. Other text is a sequence of letters.

        So is a word that is spelled in the symbols of `model`, even if a folder happens to have that name.
        """
        if isinstance(data, Files):
            return data
        if isinstance(data, str) and len(data) < 4096:
            named = _TABLE.search(data) or os.path.isdir(data) or (os.sep in data and glob.glob(data))
            return Files(data) if named and not _is_word_for(model, data) else None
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
        reader = Reader(planner, self.options, self.home)
        if len(self.paths) == 1:
            return reader
        with reader.table(self.paths[0]) as table:
            return replace(reader, plan=_reported(planner(table)))


@dataclass(frozen=True)
class Reader:
    plan: Plan | Callable[[Table], Plan]
    options: ReadOptions | None
    home: str | None = None

    @contextmanager
    def table(self, path: str) -> Iterator[Table]:
        """Within the `with` block, errors name the file."""
        if path != "-" and self.home not in (None, os.getcwd()):
            path = os.path.join(self.home or "", path)
        with read_table(path, self.options) as table, naming(path):
            yield table

    def batch(self, table: Table) -> Batch:
        return (self.plan if isinstance(self.plan, Plan) else _reported(self.plan(table))).batch(table)

    @contextmanager
    def __call__(self, path: str) -> Iterator[Batch]:
        with self.table(path) as table:
            yield self.batch(table)


def result_name(table: Path) -> Path:
    """The name for a table's result in another folder. Workbooks are not written, so theirs gains `.csv`."""
    return table.with_name(f"{table.name}.csv") if _WORKBOOK.search(table.name) else table


def _reported(plan: Plan) -> Plan:
    if plan.left_out:
        reasons = ", ".join(f"{name} ({reason})" for name, reason in plan.left_out.items())
        report(f"Left out: the column{'s' * (len(plan.left_out) > 1)} {reasons}.")
    return plan


def _is_word_for(model: Any, text: str) -> bool:
    symbols = getattr(getattr(model, "emission", None), "symbols", None) or ()
    letters = {str(symbol).casefold() for symbol in symbols}
    return not _TABLE.search(text) and not {"/", os.sep} & set(text) and set(text.casefold()) <= letters


def _partitions(sources: list[Any], paths: list[str]) -> tuple[str, ...]:
    """The keys of folders such as shop=3/ that lie below a source, or whose values differ among the files."""
    found = [partitions_of(path) for path in paths]
    given = [partitions_of(os.path.join(source, "_") if os.path.isdir(source) else source) for source in sources]
    keys = dict.fromkeys(key for values in found for key in values)
    return tuple(key for key in keys if len({values.get(key) for values in (*found, *given)}) > 1)


def _find(source: str) -> list[str]:
    if source == "-" or (os.path.exists(source) and not os.path.isdir(source)):
        return [source]
    if os.path.isdir(source):
        # Names that begin so are those of drafts, of Spark's markers and of Excel's locks.
        found = (path for path in Path(source).rglob("*") if _TABLE.search(path.name) and path.is_file())
        paths = [str(path) for path in found if not any(map(_HIDDEN.match, path.relative_to(source).parts))]
        # A workbook beside other tables is likely their source, or a summary of them.
        others = [path for path in paths if not _WORKBOOK.search(path)]
        if 0 < len(others) < len(paths):
            report(f"Left out: the workbooks in {source}, since it has other tables. Name them to read them.")
        return sorted(others or paths, key=_natural)
    if not re.search(r"[*?[]", source):
        raise FileNotFoundError(2, "No such file or directory", source)
    return [path for match in sorted(glob.glob(source, recursive=True), key=_natural) for path in _find(match)]


def _natural(path: str) -> list[Any]:
    """Sorts part2 before part10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]
