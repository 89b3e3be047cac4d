"""The rows of any set of files, read once and kept in a temporary file as numbers."""

import bisect
import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hidmark.arrays import AnyArray, IntArray
from hidmark.data.offsets import zone_of
from hidmark.data.times import as_times, plain_times
from hidmark.errors import DataError
from hidmark.io.tables.columns import Coded, Extract, Vocabulary
from hidmark.io.tables.dialect import ReadOptions
from hidmark.io.tables.joining import Spans
from hidmark.io.tables.models import Plan
from hidmark.io.tables.pieces import read_piece, unreported
from hidmark.io.tables.reading import WORDS
from hidmark.runtime.files import blaming_space_on

Columns = dict[str, AnyArray]


class Spool:
    """Columns that wait in a temporary file, which has no name and goes when this does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="hidmark-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, columns: Columns) -> int:
        offset = self._file.seek(0, 2)
        with blaming_space_on(tempfile.gettempdir()), open(self._file.fileno(), "wb", closefd=False) as stream:
            pickle.dump(columns, stream, pickle.HIGHEST_PROTOCOL)
        return offset

    def get(self, offset: int) -> Columns:
        self._file.seek(offset)
        with open(self._file.fileno(), "rb", closefd=False) as stream:
            return pickle.load(stream)


@dataclass
class Piece:
    """A file's rows, or those of one piece of a large file."""

    path: str
    index: int
    n_rows: int
    offset: int
    has_written_times: bool
    typeset: set[str]
    #: Where its rows' results wait.
    results: list[int] = field(default_factory=list)


class Survey:
    """All the files' rows as they came, with what their ids, words and times mean."""

    def __init__(self, plan: Plan, options: ReadOptions, extracts: Iterable[Extract]) -> None:
        self.plan, self.options, self._spool = plan, options, Spool()
        self.pieces: dict[str, list[Piece]] = {}
        self.categorical: frozenset[str] = frozenset()
        self._vocabularies: dict[str, Vocabulary] = {}
        self._are_dates: list[bool] = []
        moments = []
        for extract in extracts:
            self._add(extract)
            moments += extract.moments
        self.zone = zone_of(moments)
        self.time_fault: str | None = None
        self._written = self._read_written_times()
        self._has_dates = all(self._are_dates)
        self.meanings = {
            name: vocabulary.meanings(plan.readings.get(name, WORDS))
            for name, vocabulary in self._vocabularies.items()
            if name != plan.time
        }

    def _add(self, extract: Extract) -> None:
        columns: Columns = {}
        for name, values in extract.columns.items():
            if isinstance(values, Coded):
                columns[name] = self._vocabularies.setdefault(name, Vocabulary()).add(values)
            else:
                columns[name] = values
                if name == self.plan.time:
                    self._are_dates.append(plain_times(values).dtype.kind == "M")
        self.categorical |= extract.categorical
        is_written = isinstance(extract.columns.get(self.plan.time or ""), Coded)
        for (path, n_rows), end in zip(extract.files.items(), itertools.accumulate(extract.files.values())):
            offset = self._spool.put({name: values[end - n_rows : end] for name, values in columns.items()})
            own = self.pieces.setdefault(path, [])
            own.append(Piece(path, len(own), n_rows, offset, is_written, extract.typeset))

    def _read_written_times(self) -> AnyArray:
        if (vocabulary := self._vocabularies.get(self.plan.time or "")) is None:
            return np.empty(0)
        read = partial(as_times, np.array(vocabulary.spellings, object), partial(self._locate_time, vocabulary))
        try:
            times = read(self.options.date_format, elapsed=True, from_file=True)
        except DataError as error:  # their order may still be plain, unless it must agree with other files' dates
            if self._are_dates:
                raise
            times, self.time_fault = read(self.options.date_format, from_file=True), str(error)
        self._are_dates.append(plain_times(times).dtype.kind == "M")
        return times

    def _locate_time(self, vocabulary: Vocabulary, place: int) -> str:
        pieces = [piece for own in self.pieces.values() for piece in own if piece.has_written_times]
        firsts, row = [0, *itertools.accumulate(piece.n_rows for piece in pieces)], vocabulary.firsts[place]
        piece = pieces[number := bisect.bisect(firsts, row) - 1]
        with unreported(), read_piece(piece.path, self.options, piece.index) as table:
            return f"{piece.path}: {table.locate(row - firsts[number], self.plan.time or '')}"

    def columns(self, piece: Piece) -> Columns:
        columns, time = self._spool.get(piece.offset), self.plan.time
        if time:
            times = self._written[columns[time]] if piece.has_written_times else columns[time]
            if self._has_dates:
                columns[time] = plain_times(times)
            elif times.dtype.kind in "Mm":
                raise DataError(f"{piece.path} has dates in {time!r}, but other rows have numbers.")
            else:
                columns[time] = times.astype(np.float64)
        return columns

    def ids(self, columns: Columns) -> IntArray:
        return columns[self.plan.by] if self.plan.by else np.zeros(len(next(iter(columns.values()))), np.int32)

    def times(self, path: str) -> Iterator[AnyArray]:
        """A file's times in order, some at a time. Only those of pieces that overlap are held together."""
        pieces, time = self.pieces[path], self.plan.time or ""
        firsts = [self.columns(piece)[time].min() for piece in pieces] if len(pieces) > 1 else [0]
        order, waiting = np.argsort(firsts).tolist(), list[AnyArray]()
        for own, following in itertools.zip_longest(order, order[1:]):
            times = np.sort(np.concatenate([*waiting, self.columns(pieces[own])[time]]), kind="stable")
            ready, *waiting = np.split(
                times, [] if following is None else [times.searchsorted(firsts[following], "right")]
            )
            yield ready

    def spans(self, path: str) -> Spans:
        found: list[Spans] = []
        for columns in map(self.columns, self.pieces[path]):
            ids = self.ids(columns)
            times = columns[self.plan.time] if self.plan.time else np.zeros(len(ids), np.int8)
            found = [Spans.concatenate([*found, Spans(ids, np.ones(len(ids), np.int64), times, times)]).merged()]
        return found[0]
