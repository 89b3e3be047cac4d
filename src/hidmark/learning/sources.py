"""Where `fit` gets its data: a batch, which may be memory-mapped, or a set of files."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from hidmark.arrays import AnyArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing
from hidmark.data.walks import agreed_walks, random_walks
from hidmark.emissions.families.categorical import label_codes
from hidmark.errors import DataError
from hidmark.inference import Observations
from hidmark.io.tables.folders import Files, Reader
from hidmark.io.tables.joining import Rules
from hidmark.io.tables.parts import Opener, Part, parts_of
from hidmark.io.tables.stretches import encoded
from hidmark.learning.expectation import InMemory, spread_windows
from hidmark.learning.labels import split_off_labels
from hidmark.learning.shards import Sharded
from hidmark.learning.workers import Workers
from hidmark.models.base import Model
from hidmark.runtime.pages import Pages

#: The shape of a model is settled from a preview of about this many rows.
PREVIEW_ROWS = 200_000
_MOST_SYMBOLS = 1_000_000
_ROWS_AT_ONCE = 1 << 20
#: A batch is dealt to a cluster in this many parts, if it has as many sequences.
_PARTS = 32


class Source:
    """The data and its labels, in one or more parts."""

    #: Whether files were joined, and why.
    said: tuple[str, ...] = ()
    #: After `preview`: the guessed columns that most of the rows show to be random walks. See `random_walks`.
    walks: Mapping[str, str] = {}

    def __init__(
        self,
        data: object,
        labels: object,
        workers: Workers,
        plan: Callable[[Files], Reader],
        rules: Rules | None = None,
    ) -> None:
        """If the data is files, `plan` gives their reader, and `rules` say which may be joined."""
        self.labels, self.workers = labels if isinstance(labels, str) else None, workers
        self.files = Files.of(data)
        if self.files is None:
            self.batch, self.known = split_off_labels(Batch.of(data), labels)
            return
        if not (labels is None or isinstance(labels, str)):
            raise DataError("With files, labels is the name of a column.")
        read = next(workers.map(plan, [self.files]))
        parts = parts_of(self.files.paths, read, rules or Rules(), workers)
        self._parts, self.said = parts.groups or parts.each, parts.said

    def preview(self) -> tuple[Batch, Batch | None]:
        """Enough of the data, and of its labels, to choose families. No symbol or label is left out."""
        if self.files is not None:
            stretches = [opened for part in self._parts for opened in part.stretches]
            rows = max(PREVIEW_ROWS // len(stretches), 100)
            previews, sizes, walks = zip(*self.workers.each("Surveying", partial(_preview_part, rows), stretches))
            self._n_rows, self.walks = sum(sizes), agreed_walks(walks, sizes)
            return split_off_labels(Batch.concatenate(previews), self.labels)
        self.walks = random_walks(self.batch)
        if self.batch.n_rows <= 5 * PREVIEW_ROWS:
            return self.batch, self.known
        return _preview(self.batch, PREVIEW_ROWS), self.known and _preview(self.known, PREVIEW_ROWS)

    def evidence(self, model: Model, inputs: object = None) -> InMemory | Sharded:
        """The data as `model` reads it."""
        if self.files is not None and inputs is not None:
            raise DataError("With files, the inputs are the model's input_columns.")
        if self.files is not None:
            loaders = [partial(_load_part, model, self.labels, part) for part in self._parts]
            return Sharded(loaders, self.workers, self._n_rows)
        observed = _observe(model, self.batch, self.known, inputs)
        if not self.workers.remote:
            return InMemory(observed)
        batch = observed.batch
        parts = np.array_split(np.arange(len(batch)), min(len(batch), _PARTS))
        dealt = (
            (f"The part from sequence {p[0]}", observed.windows(batch.offsets[p], batch.lengths[p])) for p in parts
        )
        return Sharded([partial(tuple, part) for part in dealt], self.workers, observed.shown_batch.n_rows)  # type: ignore[misc]


def _observe(model: Model, batch: Batch, known: Batch | None, inputs: object = None) -> Observations:
    if model.labels and known is not None:  # it reads them itself
        whole = batch if batch.names == known.names else _beside(batch, known)
        return model.observations(whole)
    observed = model.observations(batch, inputs)
    return observed if known is None else observed.with_labels(label_codes(known, model.states))


def _beside(batch: Batch, known: Batch) -> Batch:
    columns = [*map(batch.column, range(batch.n_columns)), known.column(0)]
    return batch.with_values(columns, (*(batch.names or ()), *(known.names or ())))


def _load_part(model: Model, labels: str | None, part: Part) -> tuple[str, Observations]:
    with encoded(part, model.encoder._replace(observe=partial(_observe_checked, model, labels))) as observed:
        bare = Batch.from_lengths(observed.values, observed.batch.lengths)
    return part.name, observed if len(part.stretches) > 1 else Observations(bare, *observed.parts)


def _observe_checked(model: Model, labels: str | None, batch: Batch) -> Observations:
    observed = _observe(model, *split_off_labels(batch, labels))
    model.emission.check_support(observed.values, observed.batch)
    return observed


def _preview_part(rows: int, opened: Opener) -> tuple[Batch, int, dict[str, str]]:
    with opened() as batch:
        return _preview(batch, rows), batch.n_rows, random_walks(batch)


def _preview(batch: Batch, rows: int) -> Batch:
    starts, lengths = spread_windows(batch, rows / batch.n_rows, np.random.default_rng(0))
    windows = batch.windows(starts, lengths)
    extra = np.concatenate([_unseen(batch.column(k), windows.column(k)) for k in range(batch.n_columns)])
    return batch.windows(np.append(starts, extra), np.append(lengths, np.ones_like(extra)))


def _unseen(column: AnyArray, sample: AnyArray) -> IntArray:
    """A row for each value that `sample` lacks, if the column could be one of symbols."""
    pages, rows = Pages(column), list[int]()
    if column.dtype.kind == "O":
        firsts = dict(zip(column[::-1].tolist(), range(len(column) - 1, -1, -1)))
        known = set(sample.tolist())
        return np.array([row for cell, row in firsts.items() if cell not in known][:_MOST_SYMBOLS], np.int64)
    seen = np.unique(sample[~is_missing(sample)])
    if column.dtype.kind == "f" and 4 * len(seen) > len(sample) and (seen != seen.round()).any():
        return np.array(rows, np.int64)
    for first in range(0, len(column), _ROWS_AT_ONCE):
        part = column[first : first + _ROWS_AT_ONCE]
        new = np.flatnonzero(~np.isin(part, seen) & (part == part))
        values, places = np.unique(part[new], return_index=True)
        rows += (first + new[places]).tolist()
        seen = np.union1d(seen, values)
        pages.touched(len(part))
        if len(rows) > _MOST_SYMBOLS:
            break
    return np.array(rows, np.int64)
