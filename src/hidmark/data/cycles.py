"""Fourier terms of the time of day, of the week or of the year, and how many harmonics a table calls for."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from hidmark.arrays import FloatArray, whole_number
from hidmark.data.batch import Batch
from hidmark.data.cells import fold
from hidmark.data.grid import as_dates
from hidmark.data.zones import to_local
from hidmark.errors import DataError, ModelError, argument

#: Names or periods, each with its number of harmonics if that is not to be chosen.
Cycles: TypeAlias = str | float | Iterable[str | float] | Mapping[str, int | None]

DAYS = {"day": 1.0, "week": 7.0, "year": 365.2425}
_ALIASES = {"daily": "day", "weekly": "week", "yearly": "year", "annual": "year"}
#: The first instant of a day, of a week and of a year.
_ORIGIN = np.datetime64("2001-01-01", "us")
#: Enough for a rush hour, and for each weekday to have a shape of its own.
_MOST_CHOSEN, _MOST_WEEKLY = 12, 48
_MOST_HARMONICS, _ROWS_EXAMINED = 250, 50_000


def named_cycles(cycles: Cycles | None) -> dict[str, int | None]:
    """Each cycle's harmonics under its own name, the shortest first."""
    if isinstance(cycles, str | int | float):
        cycles = [cycles]
    pairs = cycles.items() if isinstance(cycles, Mapping) else ((name, None) for name in cycles or ())
    named = {
        _name(name): None if count is None else whole_number("The number of harmonics", count, 1, _MOST_HARMONICS)
        for name, count in pairs
    }
    return {name: named[name] for name in sorted(named, key=_period)}


def _name(cycle: str | float) -> str:
    if (name := _ALIASES.get(fold(str(cycle)), fold(str(cycle)))) in DAYS:
        return name
    with suppress(ValueError):
        if 0 < float(name) < math.inf:
            return repr(float(name)).removesuffix(".0")
    raise ModelError(f"{argument('cycles')} has {cycle!r}, but takes day, week, year, or a period as a number.")


def _period(name: str) -> float:
    return DAYS.get(name) or float(name)


def harmonics(cycles: Mapping[str, int]) -> list[tuple[str, int]]:
    """The (cycle, harmonic) of each pair of terms. A week's seventh harmonic is a day's first, and so is left out."""
    return [
        (name, k)
        for name, count in cycles.items()
        for k in range(1, count + 1)
        if not any(_is_whole(k * _period(own) / _period(name)) for own in cycles if _period(own) < _period(name))
    ]


def _is_whole(ratio: float) -> bool:
    return abs(ratio - round(ratio)) < 1e-9


def fourier_terms(data: Batch, cycles: Mapping[str, int], zone: str, out: FloatArray) -> None:
    """Fill (T, 2 * harmonics) `out` with each harmonic's sine and cosine."""
    clock, pairs = _clock(data, cycles, zone), harmonics(cycles)
    # Rows on a grid have few distinct phases.
    phases = {name: np.unique(clock % _period(name), return_inverse=True) for name in cycles if len(clock) > 1000}
    for place, (name, k) in enumerate(pairs):
        distinct, rows = phases.get(name) or (clock % _period(name), slice(None))
        angles = distinct * (2 * np.pi * k / _period(name))
        out[:, 2 * place], out[:, 2 * place + 1] = np.sin(angles)[rows], np.cos(angles)[rows]


def _clock(data: Batch, names: Iterable[str], zone: str) -> FloatArray:
    """Each row's time as a number: for dates, in days by the clock on the wall."""
    if data.times is None or data.time_fault:
        raise DataError(data.time_fault or f"Cycles need each row's time. Name its column with {argument('time')}.")
    named = [name for name in names if name in DAYS]
    if (named or data.times.dtype.kind == "M") and (dates := as_dates(data.times)) is not None:
        return (to_local(dates, zone) - _ORIGIN) / np.timedelta64(1, "D")
    if named:
        raise DataError(
            f"The times are numbers, so the length of a {named[0]} is not known. "
            f"Give the period in their own unit, as in {argument('cycles', 24)}."
        )
    return data.times


def chosen_harmonics(cycles: Cycles | None, data: Batch, signals: FloatArray, most: int | None) -> dict[str, int]:
    """For each cycle in turn, the number of harmonics that best explains (T, D) `signals` by BIC; at least one.

    Each row's predecessor is a regressor too, or else slow regimes would pass for harmonics.
    """
    chosen: dict[str, int] = {}
    for name, count in named_cycles(cycles).items():
        if count is None:
            limit = min(_resolvable(name, data), most or (_MOST_WEEKLY if name == "week" else _MOST_CHOSEN))
            count = _best_count(chosen | {name: limit}, data, signals) if limit > 1 else 1
        chosen[name] = count
    return chosen


def _resolvable(name: str, data: Batch) -> int:
    """How many harmonics the times can tell apart."""
    clock, period = _clock(data, [name], data.named_zone), _period(name)
    if np.ptp(clock) < 0.9 * period:
        raise DataError(f"The times span {np.ptp(clock) / period:.0%} of the cycle {name!r}, too little to learn it.")
    # Months differ in length, so phases are compared to the nearest step, or to a fraction of a longer one.
    gaps = np.diff(np.unique(clock))
    slots = max(round(period / np.median(gaps)), 1) if np.median(gaps) < period / 3 else 100
    phases = len(np.unique(np.rint((clock - clock[0]) / period * slots) % slots))
    if phases < 3:
        raise DataError(
            f"The rows fall at {phases} point{'s' * (phases > 1)} of the cycle {name!r}, which needs three."
        )
    return (phases - 1) // 2


def _best_count(cycles: dict[str, int], data: Batch, signals: FloatArray) -> int:
    """Of the last of `cycles`, given the others."""
    rows = np.flatnonzero(np.isfinite(signals[1:] + signals[:-1]).all(axis=1)) + 1
    rows, pairs = rows[:: len(rows) // _ROWS_EXAMINED + 1], harmonics(cycles)
    counts, width = [k for name, k in pairs if name == next(reversed(cycles))], signals.shape[1]
    if len(rows) < 10 or not counts:
        return 1
    fourier_terms(
        data.windows(rows, np.ones_like(rows)), cycles, data.named_zone, terms := np.empty((len(rows), 2 * len(pairs)))
    )
    table = np.hstack([signals[rows - 1], terms, signals[rows]])
    table -= table.mean(axis=0)
    table /= np.maximum(np.linalg.norm(table, axis=0), 1e-300)
    # The factor's last rows hold the share of each signal that each term adds to those before it.
    shares = np.linalg.cholesky(table.T @ table + 1e-9 * np.eye(table.shape[1]))[-width:, :-width] ** 2
    left = np.maximum(1 - shares.cumsum(axis=1), 1e-8)[:, 1 - 2 * len(counts) :: 2]
    sizes = 2 * width * np.arange(1, len(counts) + 1)
    bic = len(rows) * np.log(left).sum(axis=0) + sizes * math.log(len(rows))
    return counts[int(bic[: max(len(rows) // 20, 1)].argmin())]


def check_zone(data: Batch, zone: str | None) -> None:
    """Bare dates could be in UTC or by a local clock, so they cannot be compared with dates that have a zone."""
    if data.zone is None or data.times is None or data.times.dtype.kind != "M" or bool(data.zone) == bool(zone):
        return
    if zone:
        raise DataError(f"The model's cycles go by the clock of {zone}, but these times have no zone. Add theirs.")
    raise DataError(
        "These times have a zone, but the model's cycles are for times with none. Give them as they were when it was "
        "fitted: without a zone, and by the same clock."
    )
