"""Rows from any set of files, regrouped through a temporary file into parts that hold whole sequences."""

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.times import as_times, plain_times
from hidmark.errors import DataError, naming
from hidmark.io.tables.columns import Coded, Extract, Vocabulary
from hidmark.io.tables.dialect import ReadOptions
from hidmark.io.tables.joining import Joining, Rules, Spans, join_files
from hidmark.io.tables.models import Plan
from hidmark.io.tables.pieces import Origins, read_piece, read_pieces, unreported
from hidmark.io.tables.reading import WORDS, Table, report_similar_ids
from hidmark.runtime.files import blaming_space_on

Columns = dict[str, AnyArray]
#: No column has these names. They are for each row's place in its piece, and for its sequence's number.
_ROW, _SEQUENCE = "\0row", "\0sequence"


class _Spool:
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
class _Piece:
    file: int
    index: int
    offset: int
    has_written_times: bool
    typeset: set[str]
    #: Where its rows' results wait.
    results: list[int] = field(default_factory=list)


class _Run(NamedTuple):
    """The rows that one piece has for one part."""

    piece: _Piece
    offset: int
    n_rows: int


class Survey:
    """All the files' rows as they came, with what their ids, words and times mean."""

    def __init__(self, paths: list[str], plan: Plan, options: ReadOptions, files: Iterable[Iterable[Extract]]) -> None:
        self.paths, self.plan, self.options = paths, plan, options
        self.spool, self.pieces = _Spool(), list[list[_Piece]]()
        self.categorical: frozenset[str] = frozenset()
        self._all: list[_Piece] = []
        self._vocabularies: dict[str, Vocabulary] = {}
        self._are_dates: list[bool] = []
        for file, pieces in enumerate(files):
            self.pieces.append([self._add(file, index, extract) for index, extract in enumerate(pieces)])
        self.time_fault: str | None = None
        self._written = self._read_written_times()
        self.meanings = {
            name: vocabulary.meanings(plan.readings.get(name, WORDS))
            for name, vocabulary in self._vocabularies.items()
            if name != plan.time
        }

    def _add(self, file: int, index: int, extract: Extract) -> _Piece:
        columns: Columns = {}
        for name, values in extract.columns.items():
            if isinstance(values, Coded):
                columns[name] = self._vocabularies.setdefault(name, Vocabulary()).add(values, len(self._all))
            else:
                columns[name] = values
                if name == self.plan.time:
                    self._are_dates.append(plain_times(values).dtype.kind == "M")
        self.categorical |= extract.categorical
        is_written = isinstance(extract.columns.get(self.plan.time or ""), Coded)
        self._all.append(_Piece(file, index, self.spool.put(columns), is_written, extract.typeset))
        return self._all[-1]

    def _read_written_times(self) -> AnyArray:
        if (vocabulary := self._vocabularies.get(self.plan.time or "")) is None:
            return np.empty(0)
        read = partial(as_times, np.array(vocabulary.values, object), partial(self._locate_time, vocabulary))
        try:
            times = read(self.options.date_format, elapsed=True, from_file=True)
        except DataError as error:  # their order may still be plain, unless it must agree with other files' dates
            if self._are_dates:
                raise
            times, self.time_fault = read(self.options.date_format, from_file=True), str(error)
        self._are_dates.append(plain_times(times).dtype.kind == "M")
        return times

    def _locate_time(self, vocabulary: Vocabulary, place: int) -> str:
        number, row = vocabulary.firsts[place]
        path = self.paths[self._all[number].file]
        with unreported(), read_piece(path, self.options, self._all[number].index) as table:
            return f"{path}: {table.locate(row, self.plan.time or '')}"

    def columns(self, piece: _Piece) -> Columns:
        columns, time = self.spool.get(piece.offset), self.plan.time
        if time:
            times = self._written[columns[time]] if piece.has_written_times else columns[time]
            if all(self._are_dates):
                columns[time] = plain_times(times)
            elif times.dtype.kind in "Mm":
                raise DataError(f"{self.paths[piece.file]} has dates in {time!r}, but other rows have numbers.")
            else:
                columns[time] = times.astype(np.float64)
        return columns

    def ids(self, columns: Columns) -> IntArray:
        return columns[self.plan.by] if self.plan.by else np.zeros(len(next(iter(columns.values()))), np.int32)

    def times(self, file: int) -> AnyArray:
        return np.concatenate([self.columns(piece)[self.plan.time or ""] for piece in self.pieces[file]])

    def spans(self, file: int) -> Spans:
        found: list[Spans] = []
        for columns in map(self.columns, self.pieces[file]):
            ids = self.ids(columns)
            times = columns[self.plan.time] if self.plan.time else np.zeros(len(ids), np.int8)
            found = [Spans.concatenate([*found, Spans(ids, np.ones(len(ids), np.int64), times, times)]).merged()]
        return found[0]


class Regrouped:
    """Parts of about `part_rows` rows, or of one sequence if that is longer. Files that stay apart share no part."""

    def __init__(self, survey: Survey, rules: Rules, part_rows: float) -> None:
        self.plan, self.options, self._paths = survey.plan, survey.options, survey.paths
        self._meanings, self._categorical, self._time_fault = survey.meanings, survey.categorical, survey.time_fault
        spans = [survey.spans(file) for file in range(len(survey.paths))]
        joining = join_files(spans, self.plan.by, self.plan.time, rules, survey.times)
        self.said, self.joins = joining.said, joining.joins
        #: The files, in the order of their rows.
        self.paths = [survey.paths[file] for file in joining.order]
        self._pieces = dict(zip(survey.paths, survey.pieces))
        sequences, whole = np.concatenate(joining.sequences), Spans.concatenate(spans)
        self._id_codes = np.empty(sequences.max() + 1, np.int64)
        self._id_codes[sequences] = whole.ids
        part_of = _parts_of(np.bincount(sequences, whole.counts), joining, part_rows)
        self._spool, self._runs = _Spool(), [list[_Run]() for _ in range(part_of[-1] + 1)]
        sequence_of = np.empty(whole.ids.max() + 1, np.int64)
        for file in joining.order:
            sequence_of[spans[file].ids] = joining.sequences[file]
            for piece in survey.pieces[file]:
                columns = survey.columns(piece)
                columns[_SEQUENCE] = sequence_of[survey.ids(columns)]
                columns.pop(self.plan.by or "", None)
                self._deal(piece, columns, part_of[columns[_SEQUENCE]])
        report_similar_ids(self._meanings[self.plan.by].tolist() if self.plan.by else [])

    def _deal(self, piece: _Piece, columns: Columns, parts: IntArray) -> None:
        order = np.argsort(parts, kind="stable").astype(np.int32)
        for rows in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
            offset = self._spool.put({_ROW: rows} | {name: values[rows] for name, values in columns.items()})
            self._runs[parts[rows[0]]].append(_Run(piece, offset, len(rows)))

    def __len__(self) -> int:
        return len(self._runs)

    def name(self, part: int) -> str:
        """Its file; or, if it draws on several, nothing: then each message names its row's own."""
        files = {run.piece.file for run in self._runs[part]}
        return self._paths[files.pop()] if len(files) == 1 else ""

    def batch(self, part: int) -> Batch:
        plan, runs = self.plan, self._runs[part]
        columns = _concatenated([self._spool.get(run.offset) for run in runs])
        pieces = [(self._paths[run.piece.file], run.piece.index) for run in runs]
        origins = Origins(self.options, pieces, np.cumsum([run.n_rows for run in runs]), columns.pop(_ROW))
        columns |= {name: self._meanings[name][columns[name]] for name in plan.readings if name in self._meanings}
        sequences = columns[_SEQUENCE][:1].tolist()
        if is_one := (columns[_SEQUENCE] == sequences[0]).all():  # it may be very long, and needs no splitting
            del columns[_SEQUENCE]
        whole = Batch.of(columns)
        whole.categorical = frozenset(k for k, name in enumerate(columns) if name in self._categorical)
        whole.time_fault, whole.row_numbers = self._time_fault, origins.row_number
        whole.time_cells = partial(origins.cell, plan.time or "")
        with naming(self.name(part)):
            batch = Batch.from_frame(whole, None if is_one else _SEQUENCE, plan.time or None, repeats=plan.repeats)
        batch.ids = self._meanings[plan.by][self._id_codes[batch.ids or sequences]].tolist() if plan.by else None
        batch.by = plan.by
        return plan.renamed(batch)

    def keep(self, part: int, results: Mapping[str, AnyArray]) -> None:
        """Put aside columns that have a value for each row of a part, in the order of the files' rows."""
        ends = itertools.accumulate(run.n_rows for run in self._runs[part])
        for run, end in zip(self._runs[part], ends):
            kept = {name: values[end - run.n_rows : end] for name, values in results.items()}
            run.piece.results.append(self._spool.put(kept | {_ROW: self._spool.get(run.offset)[_ROW]}))

    def results(self, path: str) -> Iterator[tuple[Table, Columns]]:
        """Each piece of a file, with what was kept for its rows."""
        for table, piece in itertools.zip_longest(read_pieces(path, self.options), self._pieces[path]):
            columns = _concatenated([self._spool.get(offset) for offset in piece.results]) if piece else {_ROW: ()}
            if table is None or table.n_rows != len(rows := columns.pop(_ROW)):
                raise DataError(f"{path} changed while it was being read.")
            # As a reading of these columns would, so that they are written in the same way.
            table.ids.update(map(table.name, filter(None, [self.plan.by])))
            table.typeset = piece.typeset
            order = np.argsort(rows, kind="stable")
            yield table, {name: values[order] for name, values in columns.items()}


def _parts_of(lengths: AnyArray, joining: Joining, part_rows: float) -> IntArray:
    """Each sequence's part."""
    begins = np.diff((lengths.cumsum() - lengths) // part_rows, prepend=0) > 0
    if not joining.joins:
        begins[[sequences[0] for sequences in joining.sequences[1:]]] = True
    parts = begins.cumsum()
    return parts.astype(np.min_scalar_type(parts[-1] + 1))  # narrow numbers sort in linear time


def _concatenated(runs: list[Columns]) -> Columns:
    return {name: np.concatenate([run.pop(name) for run in runs]) for name in list(runs[0])}
