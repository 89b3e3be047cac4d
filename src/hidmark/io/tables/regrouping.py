"""Rows from any set of files, regrouped through a temporary file into parts that hold whole sequences."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.data.batch import Batch
from hidmark.errors import DataError, naming
from hidmark.io.tables.joining import Rules, Spans, join_files
from hidmark.io.tables.pieces import Origins, read_files
from hidmark.io.tables.reading import Table, report_similar_ids
from hidmark.io.tables.survey import Columns, Piece, Spool, Survey

#: No column has these names. They are for each row's place in its piece, and for its sequence's number.
_ROW, _SEQUENCE = "\0row", "\0sequence"
#: So many rows are sampled for each stretch of a long sequence, to place the cuts.
_SAMPLED = 64


class _Run(NamedTuple):
    """The rows that one piece has for one stretch."""

    piece: Piece
    offset: int
    n_rows: int


class _Rows(NamedTuple):
    piece: Piece
    columns: Columns
    #: What orders the rows of a sequence: their times, or else their places among all the rows.
    keys: AnyArray


class Regrouped:
    """Stretches of about `part_rows` rows. A part is one stretch of whole sequences, or one sequence in several.

    A sequence is cut only if it has more than `longest` rows. If the files stay apart, each of `openers` begins a part.
    """

    def __init__(
        self, survey: Survey, rules: Rules, part_rows: float, longest: float, openers: Collection[str] = ()
    ) -> None:
        self.plan, self.options, self._pieces = survey.plan, survey.options, survey.pieces
        self._zone = survey.zone
        self._meanings, self._categorical, self._time_fault = survey.meanings, survey.categorical, survey.time_fault
        paths = list(survey.pieces)
        spans = list(map(survey.spans, paths))
        joining = join_files(spans, self.plan.by, self.plan.time, rules, lambda file: survey.times(paths[file]))
        self.said, self.joins = joining.said, joining.joins
        #: The files, in the order of their rows.
        self.paths = [paths[file] for file in joining.order]
        sequences, whole = np.concatenate(joining.sequences), Spans.concatenate(spans)
        self._id_codes = np.empty(sequences.max() + 1, np.int64)
        self._id_codes[sequences] = whole.ids
        files = [(paths[file], spans[file].ids, joining.sequences[file]) for file in joining.order]
        self._file_of = [] if self.joins else [path for path, ids, _ in files for _ in range(len(ids))]
        lengths, rows = np.bincount(sequences, whole.counts), partial(_rows_of, survey, files)
        cuts = _cuts(rows(), np.flatnonzero(lengths > longest).tolist(), part_rows)
        opening = [] if self.joins else [own[0] for path, _, own in files if path in openers]
        self._part_of = _parts_of(lengths, lengths > longest, opening, part_rows)
        counts = np.ones(self._part_of[-1] + 1, np.int64)
        counts[self._part_of[list(cuts)]] += [len(own) for own in cuts.values()] or 0
        firsts = np.append(0, counts.cumsum())
        self._spool, self._runs = Spool(), [list[_Run]() for _ in range(firsts[-1])]
        first_of = firsts[self._part_of].astype(np.min_scalar_type(firsts[-1]))  # narrow numbers sort in linear time
        for own in rows():
            self._deal(own, first_of, cuts)
        #: Each part's stretches.
        self.parts = [[k for k in range(*ends) if self._runs[k]] for ends in itertools.pairwise(firsts.tolist())]
        report_similar_ids(self._meanings[self.plan.by].tolist() if self.plan.by else [])

    def _deal(self, rows: _Rows, first_of: IntArray, cuts: Mapping[int, AnyArray]) -> None:
        stretches = first_of[rows.columns[_SEQUENCE]]
        for sequence, keys in cuts.items():
            own = rows.columns[_SEQUENCE] == sequence
            stretches[own] += keys.searchsorted(rows.keys[own], "right").astype(stretches.dtype)
        order = np.argsort(stretches, kind="stable").astype(np.int32)
        for dealt in np.split(order, np.flatnonzero(np.diff(stretches[order])) + 1):
            offset = self._spool.put({_ROW: dealt} | {name: values[dealt] for name, values in rows.columns.items()})
            self._runs[stretches[dealt[0]]].append(_Run(rows.piece, offset, len(dealt)))

    def name(self, part: int) -> str:
        """Its file; or, if it draws on several, nothing: then each message names its row's own."""
        paths = {run.piece.path for stretch in self.parts[part] for run in self._runs[stretch]}
        return paths.pop() if len(paths) == 1 else ""

    def files(self, part: int) -> list[str]:
        """Each sequence's file, if the files stay apart."""
        return self._file_of[slice(*self._part_of.searchsorted([part, part + 1]))]

    def batch(self, stretch: int, name: str) -> Batch:
        """`name` is that of its part."""
        plan, runs = self.plan, self._runs[stretch]
        columns = _concatenated([self._spool.get(run.offset) for run in runs])
        pieces, ends = [(run.piece.path, run.piece.index) for run in runs], np.cumsum([run.n_rows for run in runs])
        origins = Origins(self.options, pieces, ends, columns.pop(_ROW), names_files=not name)
        columns |= {own: self._meanings[own][columns[own]] for own in plan.readings if own in self._meanings}
        sequences = columns[_SEQUENCE][:1].tolist()
        if is_one := (columns[_SEQUENCE] == sequences[0]).all():  # it needs no splitting
            del columns[_SEQUENCE]
        whole = Batch.of(columns)
        whole.categorical = frozenset(k for k, own in enumerate(columns) if own in self._categorical)
        whole.time_fault, whole.zone, whole.row_numbers = self._time_fault, self._zone, origins.row_number
        whole.time_cells = partial(origins.cell, plan.time or "")
        with naming(name):
            batch = Batch.from_frame(whole, None if is_one else _SEQUENCE, plan.time or None, repeats=plan.repeats)
        batch.ids = self._meanings[plan.by][self._id_codes[batch.ids or sequences]].tolist() if plan.by else None
        batch.by = plan.by
        return plan.renamed(batch)

    def keep(self, stretch: int, results: Mapping[str, AnyArray]) -> None:
        """Put aside columns that have a value for each row of a stretch, in the order of the files' rows."""
        ends = itertools.accumulate(run.n_rows for run in self._runs[stretch])
        for run, end in zip(self._runs[stretch], ends):
            kept = {name: values[end - run.n_rows : end] for name, values in results.items()}
            run.piece.results.append(self._spool.put(kept | {_ROW: self._spool.get(run.offset)[_ROW]}))

    def results(self, paths: Sequence[str]) -> Iterator[tuple[Table, Columns]]:
        """The files as `read_files` gives them, with what was kept for their rows."""
        waiting = (piece for path in paths for piece in self._pieces[path])
        for table in read_files(paths, self.options):
            pieces = list(itertools.islice(waiting, len(table.files)))
            if table.files != {piece.path: piece.n_rows for piece in pieces}:
                raise DataError(f"{' or '.join(list(table.files)[:3])} changed while it was being read.")
            # As a reading of these columns would, so that they are written in the same way.
            table.ids.update(map(table.name, filter(None, [self.plan.by])))
            table.typeset = set().union(*(piece.typeset for piece in pieces))
            yield table, _concatenated(list(map(self._results_of, pieces)))
        if unread := next(waiting, None):
            raise DataError(f"{unread.path} changed while it was being read.")

    def _results_of(self, piece: Piece) -> Columns:
        columns = _concatenated([self._spool.get(offset) for offset in piece.results])
        order = np.argsort(columns.pop(_ROW), kind="stable")
        return {name: values[order] for name, values in columns.items()}


def _rows_of(survey: Survey, files: list[tuple[str, IntArray, IntArray]]) -> Iterator[_Rows]:
    """With each row's sequence in place of its id. A file comes with its ids, and their sequences."""
    sequence_of, first = np.empty(max(ids.max() for _, ids, _ in files) + 1, np.int32), 0
    for path, ids, sequences in files:
        sequence_of[ids] = sequences
        for piece in survey.pieces[path]:
            columns = survey.columns(piece)
            columns[_SEQUENCE] = sequence_of[survey.ids(columns)]
            columns.pop(survey.plan.by or "", None)
            first += piece.n_rows
            yield _Rows(
                piece, columns, columns[time] if (time := survey.plan.time) else first + np.arange(-piece.n_rows, 0)
            )


def _cuts(rows: Iterator[_Rows], sequences: list[int], part_rows: float) -> dict[int, AnyArray]:
    """For each of these sequences, the keys at which its later stretches begin."""
    if not sequences:
        return {}
    samples: dict[int, list[AnyArray]] = {sequence: [] for sequence in sequences}
    counts, stride = dict.fromkeys(sequences, 0), max(int(part_rows) // _SAMPLED, 1)
    for _, columns, keys in rows:
        for sequence, sample in samples.items():
            own = keys[columns[_SEQUENCE] == sequence]
            sample.append(own[-counts[sequence] % stride :: stride].copy())
            counts[sequence] += len(own)
    step = int(part_rows) // stride
    return {k: np.unique(np.sort(np.concatenate(own))[step : -step // 2 : step]) for k, own in samples.items()}


def _parts_of(lengths: AnyArray, are_long: BoolArray, opening: list[int], part_rows: float) -> IntArray:
    """Each sequence's part."""
    begins = np.append(True, are_long[1:] | are_long[:-1])
    begins[opening] = True
    firsts = lengths.cumsum() - lengths
    begins[1:] |= np.diff((firsts - np.maximum.accumulate(firsts * begins)) // part_rows) > 0
    return begins.cumsum() - 1


def _concatenated(runs: list[Columns]) -> Columns:
    return (
        runs[0] if len(runs) == 1 else {name: np.concatenate([run.pop(name) for run in runs]) for name in list(runs[0])}
    )
