"""From a table's columns to the ones that are modelled, and back: logarithms, changes, and a track's steps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.cells import fold
from hidmark.data.names import find_name
from hidmark.data.tracks import Track, successive
from hidmark.errors import DataError, ModelError, argument

KINDS = NONE, LOG, DIFFERENCES, LOG_RETURNS = ("none", "log", "differences", "log-returns")
_OF_LOGS, _OF_CHANGES = (LOG, LOG_RETURNS), (DIFFERENCES, LOG_RETURNS)


def checked_kind(kind: object) -> str:
    name = fold(kind).replace("_", "-").replace(" ", "-") if isinstance(kind, str) else None
    if name is None or name not in KINDS:
        raise ModelError(f"{argument('transform')} is {kind!r}, but must be one of: {', '.join(KINDS)}.")
    return name


def kinds_by_column(transform: str | Mapping[str, str] | None, numeric: Collection[str]) -> dict[str, str]:
    """One kind for all of the `numeric` observed columns, or a dict of kinds, as a dict under their own names."""
    if not isinstance(transform, Mapping):
        kind = checked_kind(NONE if transform is None else transform)
        if kind != NONE and not numeric:
            raise ModelError(f"{argument('transform', kind)} needs an observed column of numbers.")
        return {} if kind == NONE else dict.fromkeys(numeric, kind)
    names, kinds = list(numeric), {}
    for name, kind in transform.items():
        if (place := find_name(name, names)) is None:
            raise ModelError(
                f"{argument('transform')} names {name!r}, but the observed columns of numbers are: {', '.join(names)}."
            )
        kinds[names[place]] = checked_kind(kind)
    return {name: kind for name, kind in kinds.items() if kind != NONE}


@dataclass(frozen=True)
class Transforms:
    """`columns` are those that an emission reads, `kinds` names some of them, and `track` gives some others."""

    columns: tuple[str, ...]
    kinds: Mapping[str, str]
    track: Track | None = None

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The table's columns that `columns` are made from."""
        return self.in_table(self.columns)

    def in_table(self, names: Collection[str]) -> tuple[str, ...]:
        """These columns, with a track's positions in place of its measures."""
        if self.track is None:
            return tuple(names)
        others = [name for name in names if name not in self.track.measures]
        return tuple(dict.fromkeys([self.track.x, self.track.y, *others]))

    @property
    def looks_back(self) -> bool:
        return self.track is not None or any(kind in _OF_CHANGES for kind in self.kinds.values())

    def apply(self, batch: Batch, breaks: IntArray | None = None) -> Batch:
        """A batch of the `sources`, in that order, as one of the `columns`. `breaks` are the rows after absent ones."""
        if batch.n_columns != len(self.sources):
            raise DataError(f"The data has {batch.n_columns} columns, but the model reads {', '.join(self.sources)}.")
        own = batch.with_values(list(map(batch.column, range(batch.n_columns))), self.sources)
        made = {} if self.track is None else self.track.measured(own, breaks)
        made |= {name: _transformed(own.select([name]), kind) for name, kind in self.kinds.items()}
        values = [made[name] if name in made else own.column(own.index_of(name)) for name in self.columns]
        modelled = batch.with_values(values, self.columns if batch.names or self.track else None)
        declared = {self.sources[place] for place in batch.categorical} - made.keys()
        modelled.categorical = frozenset(place for place, name in enumerate(self.columns) if name in declared)
        return modelled

    def needed_rows(self, batch: Batch, first: int) -> IntArray:
        """Of one sequence's `sources`: the rows from `first` on, and the earlier ones that their changes span."""
        seen = [~np.isnan(self._column(batch, name)[:first]) for name in self.kinds]
        rows = [np.flatnonzero(own)[-1:] for own in seen]
        if self.track is not None:
            rows.append(np.flatnonzero(~np.isnan(self._fixes(batch)[:first, 0]))[-2:])
            if self.track.interval is None:  # the rows of lost fixes must still part them
                rows.append(np.minimum(rows[-1] + 1, first))
        return np.unique(np.concatenate([*rows, np.arange(first, batch.n_rows)]))

    def _column(self, batch: Batch, name: str) -> FloatArray:
        return batch.take_columns([self.sources.index(name)]).numbers()[:, 0].astype(np.float64)

    def _fixes(self, batch: Batch) -> FloatArray:
        """A track's columns come first."""
        points = batch.take_columns([0, 1]).numbers().astype(np.float64)
        return np.where(np.isnan(points).any(axis=1, keepdims=True), np.nan, points)

    def restored(
        self, draws: dict[str, AnyArray], past: Batch | None, ahead: Batch, rng: np.random.Generator
    ) -> dict[str, AnyArray]:
        """(draws, steps) values of some `columns`, in the table's own columns and units.

        They are for the rows `ahead`, which follow one sequence of `sources`. With no `past`, the first of them is at
        the origin, or at 1 for returns.
        """
        table = {name: self._levels(name, own, past) if name in self.kinds else own for name, own in draws.items()}
        if self.track is None:
            return table
        return self._positions(self.track, table, past, ahead, rng) | {
            name: own for name, own in table.items() if name not in {*self.track.measures, *self.sources[:2]}
        }

    def sampled(self, x: AnyArray, names: Sequence[str], rows: Batch, rng: np.random.Generator) -> AnyArray:
        """Draws of the columns `names`, one for each of the `rows`, as `restored` gives them."""
        parts = np.split(x.reshape(len(x), -1), rows.offsets[1:-1])
        tables = (self.restored(dict(zip(names, own.T[:, None])), None, ahead, rng) for own, ahead in zip(parts, rows))
        restored = np.vstack([np.vstack(list(table.values())).T for table in tables])
        return restored.reshape(x.shape) if restored.size == x.size else restored

    def _levels(self, name: str, draws: AnyArray, past: Batch | None) -> FloatArray:
        kind, values = self.kinds[name], draws.astype(np.float64)
        if kind in _OF_CHANGES:
            values = values.cumsum(axis=1)
            if past is None:
                values -= values[:, :1]
            else:
                latest = _latest(self._column(past, name), name)[-1]
                values += np.log(latest) if kind in _OF_LOGS else latest
        return np.exp(values) if kind in _OF_LOGS else values

    def _positions(
        self, track: Track, draws: dict[str, AnyArray], past: Batch | None, ahead: Batch, rng: np.random.Generator
    ) -> dict[str, AnyArray]:
        if not draws.keys() >= set(track.measures):
            raise ModelError(f"Positions need a model of both {' and '.join(track.measures)}.")
        lengths, angles = (draws[name].astype(np.float64) for name in track.measures)
        if past is None:
            fixes, gaps = np.zeros((1, 2)), np.diff(track.clock(ahead), prepend=0.0)
        else:
            fixes = self._fixes(past)
            rows = _latest(np.where(np.isnan(fixes[:, 0]), np.nan, np.arange(len(fixes))), track.x).astype(np.int64)
            fixes, gaps = fixes[rows], np.diff(track.clock(_after(past, rows[-1], ahead)))
        points = track.followed(fixes, lengths * gaps, angles, rng)
        return {track.x: points[..., 0], track.y: points[..., 1]}


def _after(past: Batch, row: int, ahead: Batch) -> Batch:
    """The times of one row of the past and of the rows ahead."""
    rows = Batch.of(np.zeros(ahead.n_rows + 1))
    if past.times is not None and ahead.times is not None:
        rows.times = np.append(past.times[row], ahead.times)
    return rows


def _latest(values: FloatArray, name: str) -> FloatArray:
    if np.isnan(values).all():
        raise DataError(f"A sequence has no value of {name!r} for the forecast to start from.")
    return values[~np.isnan(values)][-2:]


def _transformed(column: Batch, kind: str) -> FloatArray:
    """A change is from the latest row that has a value."""
    values = column.numbers()[:, 0].astype(np.float64)
    if (wrong := np.isinf(values) | ((values <= 0) & (kind in _OF_LOGS))).any():
        row, wanted = int(wrong.argmax()), "positive" if kind in _OF_LOGS else "finite"
        raise DataError(f"{column.locate(row, 0)} is {values[row]:g}, but must be {wanted} to be modelled by {kind}.")
    values = np.log(values) if kind in _OF_LOGS else values
    if kind not in _OF_CHANGES:
        return values
    rows, before = successive(~np.isnan(values), column.offsets)
    changes = np.full(len(values), np.nan)
    changes[rows] = values[rows] - values[before]
    return changes
