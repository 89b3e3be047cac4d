"""From a table's columns and times to the numeric terms that a regression, or a transition, is linear in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from hidmark.arrays import FloatArray, distinct_names
from hidmark.data.batch import Batch, factorize
from hidmark.data.cells import fold, is_missing, is_missing_cell, read_numbers
from hidmark.data.cycles import Cycles, check_zone, chosen_harmonics, fourier_terms, harmonics, named_cycles
from hidmark.data.zones import is_zone
from hidmark.errors import DataError, ModelError
from hidmark.values import Value, storable

#: A column, by name or by position.
Key: TypeAlias = str | int
Level: TypeAlias = str | float
MOST_LEVELS = 200


@storable("design")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Design(Value):
    """A number is one term, a factor has an indicator for each level but its first, and cycles come last.

    Parameters
    ----------
    columns : the covariates' columns
    levels : for each of them that is a factor, its values
    cycles : the number of harmonics of "day", "week", "year", or of a period in the unit of the times
    zone : the time zone by whose clock the cycles run. The times must then have one too, and otherwise none.
    """

    columns: tuple[Key, ...]
    levels: dict[str, tuple[Level, ...]]
    cycles: dict[str, int]
    zone: str | None

    def __init__(
        self,
        columns: Key | Iterable[Key] = (),
        levels: Mapping[str, Sequence[Level]] | None = None,
        cycles: Cycles | None = None,
        zone: str | None = None,
    ) -> None:
        if zone and not is_zone(zone):
            raise ModelError(f"The cycles are in the time zone {zone!r}, which this system's tzdata lacks.")
        keys = [columns] if isinstance(columns, str | int) else list(columns)
        factors = {str(key): distinct_names(f"levels[{key!r}]", own, len(own)) for key, own in (levels or {}).items()}
        if not (all(factors.values()) and factors.keys() <= set(map(str, keys))):
            raise ModelError(f"levels must give some values for each factor, and the columns are {keys}.")
        self.set_fields(columns=distinct_names("covariates", keys, len(keys)), levels=factors)
        self.set_fields(cycles={name: count or 1 for name, count in named_cycles(cycles).items()}, zone=zone or None)

    @classmethod
    def of(
        cls,
        data: Batch,
        columns: Sequence[Key],
        cycles: Cycles | None = None,
        explained: Batch | None = None,
        most_harmonics: int | None = None,
    ) -> Self:
        """The design that suits `data`, with as many harmonics as the `explained` columns call for."""
        levels = {str(key): own for key in columns if (own := levels_of(data, _place(data, key)))}
        if not cycles:
            return cls(columns, levels)
        signals = np.hstack(
            [_signals((explained or data).take_columns([k])) for k in range((explained or data).n_columns)]
        )
        zone = data.named_zone or ("UTC" if data.zone else None)  # a fixed offset only turns the phases
        return cls(columns, levels, chosen_harmonics(cycles, data, signals, most_harmonics), zone)

    @classmethod
    def checked(cls, design: "Design | None", terms: Key | Iterable[Key] | None) -> "Design":
        """From a part's `design` and `covariates`, either of which may be left out."""
        if design is None:
            return cls(() if terms is None else terms)
        if not isinstance(design, Design):
            raise ModelError(f"design must be an hm.Design, not {design!r}.")
        if terms and cls(terms).columns != design.terms:
            raise ModelError(f"The covariates are {terms}, but the design's terms are {design.terms}.")
        return design

    @property
    def unless_plain(self) -> Self | None:
        """None if the terms are just the columns, which need no design to be stored."""
        return self if self.levels or self.cycles else None

    @cached_property
    def sources(self) -> dict[Key, str]:
        """Each term's name, and that of its column or cycle."""
        terms: list[tuple[Key, str]] = []
        for key in self.columns:
            own = self.levels.get(str(key))
            terms += [(f"{key}={level}", str(key)) for level in own[1:] or own] if own else [(key, str(key))]
        terms += [(f"{name} {wave} {k}", name) for name, k in harmonics(self.cycles) for wave in ("sin", "cos")]
        return dict(
            zip(distinct_names("The design", (term for term, _ in terms), len(terms)), (own for _, own in terms))
        )

    @cached_property
    def terms(self) -> tuple[Key, ...]:
        return tuple(self.sources)

    def fill(self, data: Batch, places: Sequence[int], out: FloatArray) -> None:
        """Write the (T, terms) matrix, from the columns at `places`. A missing cell makes its terms NaN."""
        first = 0
        for key, place in zip(self.columns, places):
            own = data.take_columns([place])
            levels = self.levels.get(str(key))
            terms = indicators(level_codes(own, levels), len(levels)) if levels else own.numbers()
            out[:, first : first + terms.shape[1]] = terms
            first += terms.shape[1]
        if self.cycles:
            check_zone(data, self.zone)
            fourier_terms(data, self.cycles, self.zone or "", out[:, first:])

    def matrix(self, data: Batch, places: Sequence[int] | None = None, but_last: bool = False) -> FloatArray:
        """The (T, terms) matrix, for which no cell may be missing; except, if `but_last`, in a sequence's last row."""
        places = [_place(data, key) for key in self.columns] if places is None else places
        self.fill(data, places, values := np.empty((data.n_rows, len(self.terms))))
        if but_last:
            lasts = values[data.offsets[1:] - 1]
            values[data.offsets[1:] - 1] = np.where(np.isfinite(lasts), lasts, np.nan_to_num(np.fmin.reduce(values)))
        if not np.isfinite(values).all():
            row, term = np.argwhere(~np.isfinite(values))[0]
            place = places[list(map(str, self.columns)).index(self.sources[self.terms[term]])]
            raise DataError(f"{data.locate(row, place)} is {data.column(place)[row]}, but a covariate needs a value.")
        return values


def _place(data: Batch, key: Key) -> int:
    return data.index_of(key) if isinstance(key, str) else key


def _signals(own: Batch) -> FloatArray:
    """A column as numbers, or as indicators of its first few levels."""
    if not is_factor(own, 0):
        return own.numbers().astype(np.float64)
    levels = distinct_values(own, 0)
    return indicators(level_codes(own, levels), min(len(levels), 9))


def is_factor(data: Batch, place: int) -> bool:
    """Whether a column holds words, or is declared categorical."""
    column = data.column(place)
    is_text = column.dtype.kind in "OUST"
    return place in data.categorical or (is_text and read_numbers(column, lambda row: data.locate(row, place)) is None)


def distinct_values(data: Batch, place: int) -> tuple[Level, ...]:
    """A column's values, sorted, with whole numbers as such."""
    column = data.column(place)
    cells = {cell for cell in set(column[~is_missing(column)].tolist()) if cell != ""}
    if all(isinstance(cell, int | float) for cell in cells):
        return tuple(sorted(int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells))
    return tuple(sorted(set(map(str, cells))))


def levels_of(data: Batch, place: int) -> tuple[Level, ...]:
    """None for a column of numbers."""
    levels = distinct_values(data, place) if is_factor(data, place) else ()
    if len(levels) > MOST_LEVELS:
        raise DataError(
            f"{data.locate(0, place)} begins a column of {len(levels):,} different words, such as {levels[0]!r}. "
            f"A factor may have {MOST_LEVELS}."
        )
    return levels


def spelling(cell: object) -> str:
    """A table may give the symbol 3 as "3" or 3.0, and "Rain" as "rain"."""
    return fold(str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell))


def level_codes(data: Batch, levels: Sequence[Level]) -> FloatArray:
    """The place among `levels` of each cell of a batch of one column; NaN where it is missing."""
    column = data.column(0)
    if column.dtype.kind in "fiub":
        distinct, places = np.unique(column, return_inverse=True)
        cells = distinct.tolist()
    else:
        cells, places = factorize(np.where(is_missing(column), "", column.astype(object)))
    exact, codes = {level: code for code, level in enumerate(levels)}, np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        if is_missing_cell(cell) or cell == "":
            continue
        alike = [exact[cell]] if cell in exact else [exact[own] for own in levels if spelling(own) == spelling(cell)]
        if len(alike) != 1:
            known = ", ".join(map(repr, levels[:12])) + ", ..." * (len(levels) > 12)
            place = data.locate(int((places == index).argmax()), 0)
            raise DataError(f"{place} is {cell!r}, which the model has no coefficient for. It knows {known}.")
        codes[index] = alike[0]
    return codes[places]


def indicators(codes: FloatArray, n_levels: int) -> FloatArray:
    """A last axis with 1 at each code but the first, or with NaN. A lone level keeps its own, which is constant."""
    return np.where(np.isnan(codes[..., None]), np.nan, codes[..., None] == np.arange(n_levels > 1, n_levels))
