"""Data in many files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hidmark.data.batch import Batch
from hidmark.errors import DataError, naming
from hidmark.io.tables.dialect import ReadOptions, report
from hidmark.io.tables.loading import partitions_of, read_table
from hidmark.io.tables.models import Plan, plan_for_fitting, plan_for_model
from hidmark.io.tables.pieces import is_large, read_piece, show_roles, stacked, times_in, unreported
from hidmark.io.tables.reading import Table
from hidmark.io.tables.roles import is_time, present
from hidmark.runtime.files import PathLike

if TYPE_CHECKING:
    from hidmark.models.base import Model


_TABLE = re.compile(r"\.(csv|tsv|txt|parquet|pq|xls[xmb]?|ods)(\.gz)?$", re.IGNORECASE)
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)(\.gz)?$", re.IGNORECASE)
_HIDDEN = re.compile(r"[._]|~\$")
#: As the id, where no column has this name, it keeps the files apart.
_FILE = "file"


class Files:
    """Tables in files. A sequence may go on from one file to another, and a file may be larger than memory.

    Parameters
    ----------
    source : a file, a folder or a glob, or a list of them. A folder's tables are found at any depth.
    columns, by, time : as on the command line. By default they are a model's own, or chosen from the first rows.
    options : a `hidmark.io.tables.ReadOptions`
    join : whether sequences go on across files. By default they do where their times say so. `by="file"` means False.
    **settings : any of its fields, such as `encoding`, `sheet` or `missing`
    """

    def __init__(
        self,
        source: PathLike | Iterable[PathLike],
        columns: Sequence[str] | None = None,
        by: str | None = None,
        time: str | None = None,
        options: ReadOptions | None = None,
        join: bool | None = None,
        **settings: Any,
    ) -> None:
        sources = [source] if isinstance(source, str | os.PathLike) else list(source)
        self.paths = list(dict.fromkeys(path for one in sources for path in _find(os.fspath(one))))
        if not self.paths:
            raise DataError(f"There are no CSV, TSV, Parquet or workbook files at {', '.join(map(str, sources))}.")
        self.columns: Sequence[str] | None = columns and list(columns)
        self.by, self.time, self.join = by, time, join
        self.options = replace(options or ReadOptions(), **{"partitions": _partitions(sources, self.paths), **settings})
        #: Where relative paths begin. A worker on a cluster has a working folder of its own.
        self.home = None if all(map(os.path.isabs, self.paths)) else os.getcwd()
        #: The reader for fitting, if it has been worked out already: that opens many files.
        self.fitting_reader: Reader | None = None
        #: The one file's table, if it is open already.
        self.table: Table | None = None

    @staticmethod
    def of(data: object, model: object = None) -> "Files | None":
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

    @property
    def is_one_table(self) -> bool:
        return len(self.paths) == 1 and not is_large(_found(self.paths[0], self.home))

    def reader_for_model(self, model: "Model", labels: str | None = None) -> "Reader":
        planner = partial(plan_for_model, model=model, columns=self.columns, time=self.time, labels=labels)
        keys = (own if given is None else given for given, own in ((self.by, model.by), (self.time, model.time)))
        return self._reader(planner, model.by, is_settled=None not in keys and self.by != _FILE)

    def reader_for_fitting(self, emission: object, labels: str | None, covariates: Sequence[str]) -> "Reader":
        planner = partial(plan_for_fitting, columns=self.columns, emission=emission, time=self.time)
        return self.fitting_reader or self._reader(partial(planner, labels=labels, covariates=covariates))

    def _reader(self, planner: Callable[..., Plan], own: str | None = None, is_settled: bool = False) -> "Reader":
        """The first rows settle how all are read. A lone table, perhaps a pipe, is opened only once."""
        plan = partial(_plan, planner, self.by, own)
        reader = Reader(plan, self.options, self.home, self.join, opened=self.table)
        if self.is_one_table:
            return reader
        paths = list(map(reader.found, self.paths))
        with unreported(), read_piece(paths[0], self.options) as table:
            is_apart = _is_by_file(table, self.by, own) and not self.join
            with naming(paths[0]):
                alone = plan(table) if is_settled else None
            settled = alone or _plan_for_all(plan, table, paths, self.time)
        if settled.wide:  # no sequence goes on from one file to the next
            return reader
        return replace(reader, plan=settled, join=False if is_apart else self.join, by_file=is_apart)


def _is_by_file(table: Table, by: str | None, own: str | None) -> bool:
    return (own if by is None else by) == _FILE and not present(table, _FILE)


def _plan(planner: Callable[..., Plan], by: str | None, own: str | None, table: Table) -> Plan:
    """`by` is the caller's, and `own` the model's."""
    if _is_by_file(table, by, own):
        by = "" if own == _FILE else None
    return planner(table, by=by)


def _plan_for_all(planner: Callable[[Table], Plan], first: Table, paths: list[str], time: str | None) -> Plan:
    """One day of a panel shows neither its id nor its time, so files that may have times are looked at together."""
    with naming(paths[0]):
        names = (name for name in first.names if not first.is_nested(name) and is_time(first, name))
        clocks = list(names) if time is None else [first.name(time)] if time else []
    n_times = len(times_in(first, clocks))
    if clocks and not show_roles(first.n_rows, n_times):
        with stacked(first, paths, clocks) as table:
            try:
                if (plan := planner(table)).time:
                    return plan
            except DataError:  # recordings that each start afresh make no one table
                if n_times == 1:
                    raise
    with naming(paths[0]):
        return planner(first)


@dataclass(frozen=True)
class Reader:
    plan: Plan | Callable[[Table], Plan]
    options: ReadOptions
    home: str | None = None
    join: bool | None = None
    by_file: bool = False
    opened: Table | None = None

    def found(self, path: str) -> str:
        return _found(path, self.home)

    @contextmanager
    def table(self, path: str) -> Iterator[Table]:
        """Within the `with` block, errors name the file."""
        path = self.found(path)
        with nullcontext(self.opened) if self.opened else read_table(path, self.options) as table, naming(path):
            yield table

    def plan_for(self, table: Table) -> Plan:
        return self.plan if isinstance(self.plan, Plan) else self.plan(table)

    def batch(self, table: Table) -> Batch:
        return (self.plan if isinstance(self.plan, Plan) else reported(self.plan(table))).batch(table)

    def named(self, batch: Batch, paths: list[str]) -> Batch:
        """With each sequence's file as its id, if that was asked for and there is no other. A model remembers that."""
        if self.by_file and not batch.by:
            batch.by, batch.ids = _FILE, paths
        return batch

    @contextmanager
    def __call__(self, path: str) -> Iterator[Batch]:
        with self.table(path) as table:
            yield self.named(self.batch(table), [path])


def _found(path: str, home: str | None) -> str:
    return path if path == "-" or home in (None, os.getcwd()) else os.path.join(home or "", path)


def result_name(table: Path) -> Path:
    """The name for a table's result in another folder. Workbooks are not written, so theirs gains `.csv`."""
    return table.with_name(f"{table.name}.csv") if _WORKBOOK.search(table.name) else table


def reported(plan: Plan) -> Plan:
    if plan.left_out:
        reasons = ", ".join(f"{name} ({reason})" for name, reason in plan.left_out.items())
        report(f"Left out: the column{'s' * (len(plan.left_out) > 1)} {reasons}.")
    return plan


def _is_word_for(model: object, text: str) -> bool:
    symbols = getattr(getattr(model, "emission", None), "symbols", None) or ()
    letters = {str(symbol).casefold() for symbol in symbols}
    return not _TABLE.search(text) and not {"/", os.sep} & set(text) and set(text.casefold()) <= letters


def _partitions(sources: Sequence[PathLike], paths: list[str]) -> tuple[str, ...]:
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


def _natural(path: str) -> list[int | str]:
    """Sorts part2 before part10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]
