"""Evidence in many parts: files that together exceed memory, or data that lives on a cluster's workers."""

import itertools
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import attrgetter
from typing import Any, BinaryIO

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, Seed
from hidmark.data.batch import Batch
from hidmark.emissions.statistics import add
from hidmark.errors import naming
from hidmark.inference import Counts, Observations
from hidmark.learning.expectation import InMemory, joined
from hidmark.learning.workers import Workers
from hidmark.models.base import Model
from hidmark.runtime import progress
from hidmark.runtime.pages import Pages

#: Gives a part's name for messages, and its observations.
Loader = Callable[[], tuple[str, Observations]]


class _Held:
    """A part that stays where it is: in memory on a worker, or in a temporary file of its own."""

    def __init__(self, name: str, observed: Observations) -> None:
        self.name, self.evidence = name, InMemory(observed)

    def open(self) -> InMemory:
        return self.evidence

    def __sizeof__(self) -> int:
        # Dask weighs this when it decides whether to move a task or its data.
        return self.evidence.observed.values.nbytes


class _Spooled:
    """A part whose numbers are kept in a temporary file, and mapped for each pass."""

    def __init__(self, name: str, observed: Observations, file: BinaryIO) -> None:
        self.name, self._file, self._lengths = name, file, observed.batch.lengths
        self._places = [self._write(part) for part in observed.parts]

    def _write(self, array: AnyArray | None) -> tuple[Any, ...] | None:
        if array is None:
            return None
        offset = self._file.seek(-(-self._file.seek(0, 2) // 64) * 64)
        self._file.write(array.data)
        self._file.flush()
        return array.dtype, "r", offset, array.shape

    def open(self) -> InMemory:
        values, *beside = (place and np.memmap(self._file, *place) for place in self._places)
        return InMemory(Observations(Batch.from_lengths(values, self._lengths), values, *beside))  # type: ignore[arg-type]


def _hold(loader: Loader) -> _Held:
    return _Held(*loader())


def _ask(
    method: str | Callable[[Observations], Observations], arguments: tuple[object, ...], shard: _Held | _Spooled
) -> Any:
    with naming(shard.name):
        answer = getattr(shard.open(), method) if isinstance(method, str) else method(shard.open().observed)
        answer = answer(*arguments) if callable(answer) else answer
    return joined([answer]) if isinstance(answer, Observations) else answer


def _every(step: int, first: int, shard: _Held | _Spooled) -> FloatArray:
    values = shard.open().observed.values
    return Pages(values).take(values, np.arange(first, len(values), step))


class Sharded:
    """What `InMemory` offers, over parts that are each loaded once. Their results are added in a fixed order."""

    def __init__(self, loaders: Sequence[Loader], workers: Workers, n_rows_read: int) -> None:
        """`n_rows_read` leaves out any missing steps that were filled in."""
        self._workers, self._shards = workers, []
        if workers.remote:
            self._shards = [workers.submit(partial(_hold, loader)) for loader in loaders]
        else:
            file = tempfile.TemporaryFile(prefix="hidmark-")  # noqa: SIM115
            weakref.finalize(self, file.close)
            with progress.task("Reading", len(loaders)) as advance:
                for loader in loaders:
                    name, observed = loader()
                    is_kept = Pages(observed.values).are_mapped
                    self._shards.append(_Held(name, observed) if is_kept else _Spooled(name, observed, file))
                    advance(1)
        self.n_rows, self.n_sequences = sum(self._each("n_rows")), sum(self._each("n_sequences"))
        self.n_rows_read = n_rows_read

    def _each(self, method: str, *arguments: object) -> Iterator[Any]:
        return self._workers.map(partial(_ask, method, arguments), self._shards)

    def expect(self, model: Model) -> tuple[float, Counts]:
        return reduce(add, self._each("expect", model))

    def score(self, model: Model) -> float:
        return sum(self._each("score", model))

    def log_likelihood(self, model: Model) -> float:
        return sum(self._each("log_likelihood", model))

    def count_observed(self) -> float:
        return sum(self._each("count_observed"))

    def spread(self, share: float) -> FloatArray:
        """The same rows, however they are divided into parts."""
        step, firsts = int(1 / share) | 1, itertools.accumulate(self._each("n_rows"), initial=0)
        found = [
            self._workers.submit(partial(_every, step, -first % step), own) for own, first in zip(self._shards, firsts)
        ]
        return np.concatenate(list(self._workers.map(np.asarray, found)), dtype=np.float64)

    def covariate_ranges(self) -> FloatArray:
        ranges = np.stack(list(self._each("covariate_ranges")))
        mean = np.average(ranges[:, 1], 0, list(self._each("n_rows")))
        return np.stack([ranges[:, 0].min(axis=0), mean, ranges[:, 2].max(axis=0)])

    def name_wild_cells(self, fences: FloatArray, sources: dict[int, int]) -> list[str]:
        found = zip(self._each("name_wild_cells", fences, sources), self._workers.map(attrgetter("name"), self._shards))
        return [f"{name}: {cell}" if name else cell for cells, name in found for cell in cells]

    def gathered(self, take: Callable[[Observations], Observations]) -> Observations:
        """What `take` picks from each part, as one batch."""
        return joined(self._workers.map(partial(_ask, take, ()), self._shards))

    def sample(self, share: float, seed: Seed, whole: bool, fences: FloatArray) -> Observations:
        return joined(self._each("sample", share, seed, whole, fences))
