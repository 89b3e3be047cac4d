"""A sequence that is too long for memory: encoded a stretch at a time, into arrays on disk."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, IntArray
from hidmark.data.batch import Batch
from hidmark.errors import naming
from hidmark.inference import Observations
from hidmark.io.tables.parts import Part
from hidmark.runtime.files import blaming_space_on
from hidmark.runtime.pages import Pages

#: A stretch is encoded after some rows of the one before: its lags, and so many for its changes and its first gap.
_LOOK_BACK = 4


class Encoder(NamedTuple):
    observe: Callable[[Batch], Observations]
    lags: int
    #: Whether rows are placed on a grid that is counted from the first row, which must then be looked back to.
    needs_origin: bool = False


class Stretch(NamedTuple):
    batch: Batch
    #: Those of `Observations.parts`, with any missing steps that were filled in.
    parts: list[AnyArray | None]
    #: Where the batch's rows stand in those.
    rows: IntArray
    names: tuple[str, ...] | None

    @property
    def length(self) -> int:
        return int(self.rows[-1]) + 1


@contextmanager
def encoded(part: Part, encoder: Encoder) -> Iterator[Observations]:
    """Within the `with` block, errors name the file."""
    if len(part.stretches) == 1:
        with part.stretches[0]() as batch:
            yield encoder.observe(batch)
    else:
        observed = _on_disk(part, encoder)
        with naming(part.name):
            yield observed


def by_stretch(values: AnyArray, part: Part, encoder: Encoder) -> Iterator[tuple[Batch, AnyArray]]:
    """Each stretch, and its rows of an array that has one for each `encoded` row."""
    first, pages = 0, Pages(values)
    for stretch in _each_stretch(part, encoder):
        yield stretch.batch, np.asarray(values)[first + stretch.rows]
        first += stretch.length
        pages.release()


def _each_stretch(part: Part, encoder: Encoder) -> Iterator[Stretch]:
    before: list[Batch] = []
    for open_stretch in part.stretches:
        with open_stretch() as batch:
            whole = _after(before, batch)
            observed, skipped = encoder.observe(whole), whole.n_rows - batch.n_rows
        rows = np.arange(whole.n_rows) if observed.kept is None else observed.kept
        first = rows[skipped - 1] + 1 if skipped else 0
        parts = [None if own is None else own[first:] for own in observed.parts]
        yield Stretch(batch, parts, rows[skipped:] - first, observed.batch.names)
        origin = [np.array([0])] * encoder.needs_origin
        kept = np.unique(
            np.concatenate([*origin, np.arange(max(whole.n_rows - encoder.lags - _LOOK_BACK, 0), whole.n_rows)])
        )
        before = [whole.windows(kept, np.ones_like(kept))]


def _after(before: list[Batch], batch: Batch) -> Batch:
    """One sequence of the rows `before` and those of `batch`, which alone can be at fault."""
    if not before:
        return batch
    whole = Batch.concatenate([*before, batch]).joined()
    whole.single, whole.by, whole.ids, whole.time_fault = False, batch.by, batch.ids, batch.time_fault
    whole.row_numbers = lambda row: _number_of(batch, max(row - before[0].n_rows, 0))
    return whole


def _number_of(batch: Batch, row: int) -> int | str:
    row = row if batch.rows is None else int(batch.rows[row])
    return batch.row_numbers(row) if batch.row_numbers else row


def _on_disk(part: Part, encoder: Encoder) -> Observations:
    files: dict[int, IO[bytes]] = {}
    lengths, n_rows_read = list[int](), 0
    with ExitStack() as stack, blaming_space_on(tempfile.gettempdir()):
        for stretch in _each_stretch(part, encoder):
            for place, own in enumerate(stretch.parts):
                # Only the gaps can be absent from some stretches: there, each row is one step.
                if own is not None and place not in files:
                    files[place] = stack.enter_context(tempfile.TemporaryFile(prefix="hidmark-"))
                    files[place].writelines(np.ones(length).data for length in lengths)
                if place in files:
                    files[place].write(np.ones(stretch.length).data if own is None else own.astype(np.float64).data)
            lengths.append(stretch.length)
            n_rows_read += stretch.batch.n_rows
        values, *beside = (
            np.memmap(files[place], np.float64, "r").reshape(sum(lengths), -1) if place in files else None
            for place in range(len(stretch.parts))
        )
    batch = Batch.from_lengths(values, [sum(lengths)])
    batch.names, batch.by, batch.ids = stretch.names, stretch.batch.by, stretch.batch.ids
    batch.row_numbers = partial(_number_on_disk, part, encoder, np.cumsum([0, *lengths]))
    observed = Observations(batch, batch.numbers(), *beside)
    if n_rows_read < batch.n_rows:  # only its size and id are asked for
        observed.unpadded = batch.windows(np.array([0]), np.array([n_rows_read]))
    return observed


def _number_on_disk(part: Part, encoder: Encoder, firsts: IntArray, row: int) -> int | str:
    index = int(firsts.searchsorted(row, "right")) - 1
    nearby = part._replace(stretches=part.stretches[max(index - 1, 0) : index + 1])
    *_, stretch = _each_stretch(nearby, encoder)
    return _number_of(stretch.batch, min(int(stretch.rows.searchsorted(row - firsts[index])), stretch.batch.n_rows - 1))
