"""Data as its owner knows it, with what a model makes of it: each sequence in time order, and no rows filled in."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.zones import to_local
from hidmark.inference import Observations
from hidmark.learning.excerpt import excerpt
from hidmark.learning.expectation import InMemory
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.results import Path

_DRAWABLE_YEARS = np.array(["0100", "9900"], "datetime64[Y]")


class Series(NamedTuple):
    """One column. Symbols stand as their codes."""

    name: str
    values: AnyArray
    symbols: tuple[object, ...] = ()
    is_angle: bool = False


class Timeline:
    def __init__(self, model: Model, observed: Observations) -> None:
        self.model, self.observed = model, observed.in_order()
        self.observed.unpadded, self.observed.kept = observed.unpadded, observed.kept
        self.batch = self.observed.shown_batch
        self.times = None if self.batch.time_fault else self.batch.times
        if self.times is not None and self.times.dtype.kind == "M":
            first, last = np.array([self.times.min(), self.times.max()]).astype("datetime64[Y]")
            self.times = self.times if _DRAWABLE_YEARS[0] < first and last < _DRAWABLE_YEARS[1] else None
        self.has_dates = self.times is not None and self.times.dtype.kind == "M"
        self.axis_name = "column" if self.batch.wide else "row" if self.times is None else self.batch.time or "time"
        #: Dates that had a zone are kept in UTC, and shown in that zone if it has a name.
        self.zone = self.batch.named_zone if self.has_dates else ""
        self.axis_name += f" ({self.zone or 'UTC'})" if self.has_dates and self.batch.zone else ""

    @classmethod
    def of(cls, model: Model, data: object, inputs: object = None) -> Self:
        return data if isinstance(data, cls) else cls(model, model.observations(data, inputs))

    def rows(self, sequence: int) -> slice:
        return slice(*self.batch.offsets[sequence : sequence + 2])

    def places(self, sequence: int) -> FloatArray:
        """Along an axis of time. Dates are Matplotlib's numbers of days."""
        from matplotlib.dates import date2num

        if self.times is None:
            return np.arange(self.batch.lengths[sequence], dtype=np.float64)
        own = self.times[self.rows(sequence)]
        return np.asarray(date2num(own) if self.has_dates else own, np.float64)

    def spelled(self, times: AnyArray) -> list[str]:
        """Dates are given to the coarsest unit that loses nothing of any."""
        if times.dtype.kind != "M":
            return [f"{time:.{7 if abs(time) < 1e5 else 15}g}" for time in times]
        times = to_local(times, self.zone)
        units = (f"datetime64[{unit}]" for unit in ("D", "m", "s", "ms"))
        exact = next((own for own in map(times.astype, units) if (own == times).all()), times)
        return [str(time).replace("T", " ") for time in exact]

    def name(self, sequence: int) -> str:
        ids = self.batch.ids
        if self.batch.wide and not ids:
            return self.batch.locate(self.batch.offsets[sequence]).partition(",")[0]
        return f"sequence {sequence}" if not ids else f"{self.batch.by or ''} {ids[sequence]}".strip()

    def typical(self, most: int) -> IntArray:
        """All the sequences; or else so many, from all over the data, of at least the median length."""
        lengths = self.batch.lengths
        if len(lengths) <= most:
            return np.arange(len(lengths))
        long = np.flatnonzero(lengths >= min(np.median(lengths), np.sort(lengths)[-most]))
        return long[np.linspace(0, len(long) - 1, most).astype(np.int64)]

    @cached_property
    def path(self) -> Path:
        assert isinstance(self.model, DiscreteModel)
        return self.model.viterbi(self.observed)

    @cached_property
    def excerpt(self) -> tuple[Model, Observations]:
        return excerpt(self.model, InMemory(self.observed))

    def modelled(self) -> Iterator[Series]:
        """The observed columns, as the emission sees them."""
        for name, response in zip(self.model.observed_columns, self.model.emission.roles.responses):
            values = self.observed.shown(self.observed.values[:, response.place])
            yield Series(self.title(name), values, response.symbols or (), response.emission.circular)

    def series(self) -> Iterator[Series]:
        """`modelled`, with each transformed column first in the table's own units."""
        transforms = self.model.transforms
        for name, own in zip(self.model.observed_columns, self.modelled()):
            if transforms and name in transforms.kinds:
                yield Series(name, self.batch.take_columns([transforms.sources.index(name)]).numbers()[:, 0])
            yield own

    def title(self, column: str) -> str:
        """An observed column's name, with its transform or its unit."""
        track = self.model.track
        if track and track.on_sphere and column == track.measures[0]:
            return f"{column}, km" + ("" if track.interval is None else "/h" if self.has_dates else " a unit of time")
        kind = (self.model.transform or {}).get(column)
        return f"{column}, {kind}" if kind else column
