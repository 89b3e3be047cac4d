"""Times on a grid: how many steps lie between two rows, and finding the grid that a table is on."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.errors import DataError, ModelError, argument

_MONTH = 365.2425 / 12
#: In days, the longest first. Each name is how a step is spelled; the others are accepted too.
_UNITS = {"y": 12 * _MONTH, "q": 3 * _MONTH, "mo": _MONTH, "w": 7.0, "d": 1.0, "h": 1 / 24, "min": 1 / 1440}
_UNITS |= {"s": 1 / 86400, "ms": 1 / 86400e3, "us": 1 / 86400e6}
_CALENDAR = ("y", "q", "mo")
_ALIASES = {"year": "y", "quarter": "q", "month": "mo", "week": "w", "day": "d", "hour": "h", "minute": "min"}
_ALIASES |= {"second": "s", "sec": "s"}
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SPELLING = re.compile(r"\s*(\d+\.?\d*(?:e[-+]?\d+)?)?\s*([a-z]*)(?: except (.+?))?(?: from (1?\d|2[0-3])h)?\s*")
_SHIFTS = " with summer time"
_SPAN = re.compile(r"(\d\d?):([0-5]\d)-(\d\d?):([0-5]\d)")
_A_MONDAY, _DAY = np.datetime64("1970-01-05", "us"), np.timedelta64(1, "D")
#: The shares of the gaps that must lie near the step, and near its multiples; and how near, in steps.
_EQUAL, _REGULAR, _NEAR = 0.25, 0.95, 0.1
#: The commonest gap is the step itself if this share of the gaps near it equal it.
_STEADY = 0.9
#: A weekday or hour is closed if this many cycles never show it, and chance would do that less often than this.
_CYCLES, _CHANCE = 3, 1e-3


@dataclass(frozen=True)
class Grid:
    """A step of `count` units, which are those of the time column if `unit` is empty. Closed periods hold no steps."""

    count: float
    unit: str = ""
    closed_weekdays: tuple[int, ...] = ()
    closed_hours: tuple[int, ...] = ()
    #: The hour at which a weekday begins, from -11 to 12. Times with zones are in UTC, whose midnight may split a day.
    day_start: int = 0
    #: Closed parts of the other hours, each from one minute of the day up to another.
    closed_spans: tuple[tuple[int, int], ...] = ()
    #: Whether the open hours are those of summer and winter together, so that each closure is an hour longer.
    shifts: bool = False

    @classmethod
    @lru_cache(maxsize=64)
    def parse(cls, step: str | float) -> Self:
        """From a number, or from text such as "5min", "1mo" or "5min except Sat,Sun,0h,1h,2:00-2:30"."""
        found = _SPELLING.fullmatch(str(step).lower().removesuffix(_SHIFTS))
        count, unit, closed = (
            (found[1] or "1", found[2], (found[3] or "").replace(",", " ").split()) if found else "0  "
        )
        unit = _ALIASES.get(unit.removesuffix("s"), unit)
        weekdays = tuple(day for day, name in enumerate(_WEEKDAYS) if name in closed)
        hours = tuple(hour for hour in range(24) if f"{hour}h" in closed)
        clocks = (map(int, span.groups()) for span in map(_SPAN.fullmatch, closed) if span)
        spans = tuple((60 * h + m, 60 * to_h + to_m) for h, m, to_h, to_m in clocks if (h, m) < (to_h, to_m) <= (24, 0))
        day_start = (int(found[4]) + 11) % 24 - 11 if found and found[4] and weekdays else 0
        grid = cls(float(count), unit, weekdays, hours, day_start, spans, str(step).lower().endswith(_SHIFTS))
        is_valid = unit in (*_UNITS, "") and len(weekdays + hours + spans) == len(closed) and bool(str(step).strip())
        if not (is_valid and 0 < grid.count < np.inf and grid._open_minutes.any()):
            raise ModelError(
                f'{argument("step")} is {step!r}, but must be "row", "continuous", or such as 0.25 or "5min".'
            )
        return grid

    @property
    def spelled(self) -> str | float:
        closed = [_WEEKDAYS[day].title() for day in self.closed_weekdays] + [f"{h}h" for h in self.closed_hours]
        closed += ["{}:{:02}-{}:{:02}".format(*divmod(a, 60), *divmod(b, 60)) for a, b in self.closed_spans]
        closures = f" except {','.join(closed)}" * bool(closed) + f" from {self.day_start % 24}h" * bool(self.day_start)
        return f"{self.count:.12g}{self.unit}{closures}{_SHIFTS * self.shifts}" if self.unit else self.count

    @property
    def length(self) -> float:
        return self.count * _UNITS.get(self.unit, 1.0)

    @property
    def _has_closures(self) -> bool:
        return bool(self.closed_weekdays or self.closed_hours or self.closed_spans)

    @cached_property
    def _open_minutes(self) -> BoolArray:
        """For each minute of the week."""
        hours = np.arange(7 * 24)
        weekdays = (hours - self.day_start) // 24 % 7
        is_open = (~np.isin(weekdays, self.closed_weekdays) & ~np.isin(hours % 24, self.closed_hours)).repeat(60)
        for first, stop in self.closed_spans:
            is_open.reshape(7, -1)[:, first:stop] = False
        return is_open

    def _open_time(self, times: AnyArray) -> tuple[FloatArray, BoolArray]:
        """How many open days lie before each time, and whether it is open itself."""
        is_open = self._open_minutes
        weeks, rest = np.divmod(times - _A_MONDAY, 7 * _DAY)
        minutes, rest = np.divmod(rest, np.timedelta64(1, "m"))
        whole = weeks * is_open.sum() + (is_open.cumsum() - is_open)[minutes]
        return (whole - whole.min()) / 1440 + rest / _DAY * is_open[minutes], is_open[minutes]

    def _openings(self, times: AnyArray) -> AnyArray:
        """How many closures have ended since the row before."""
        opens = self._open_minutes & ~np.roll(self._open_minutes, 1)
        weeks, minutes = np.divmod((times - _A_MONDAY) // np.timedelta64(1, "m"), len(opens))
        total = weeks * opens.sum() + opens.cumsum()[minutes]
        return np.diff(total, prepend=total[0])

    def with_shifts(self, batch: Batch) -> Self:
        """Times in UTC move by an hour with daylight saving, so that most nights seem to lack that hour."""
        is_night = (self._openings(np.asarray(batch.times)) == 1) & (batch.gaps() > 0)
        absent = (self.steps_between(batch)[is_night] - 1) * self.length * 24
        return replace(self, shifts=bool(2 * np.isclose(absent, 1).sum() > len(absent)))

    def steps_between(self, batch: Batch) -> FloatArray:
        """How many steps lead into each row: 0 for a further reading of one step, and 1 at a sequence's first row."""
        elapsed, times = batch.gaps(), np.asarray(batch.times)
        if self.unit and times.dtype.kind != "M":
            raise DataError(f"The step is {self.spelled!r}, but the times are numbers. Give it in their own unit.")
        exact, at_least = elapsed / self.length, np.zeros(len(times), bool)
        if self._has_closures:
            passed, is_open = self._open_time(times)
            exact, at_least = (
                np.diff(passed, prepend=0.0) / self.length,
                ~(is_open & np.roll(is_open, 1)) & (elapsed > 0),
            )
            if self.shifts:
                nights = self._openings(times)
                exact = np.where(nights > 0, np.maximum(exact - nights / 24 / self.length, 1.0), exact)
            exact[batch.offsets[:-1]] = 0.0
        steps = np.rint(exact)
        if np.count_nonzero(np.abs(steps - exact) > 0.25) > (1 - _REGULAR) * len(steps):
            # Off the grid, rounding each gap would lose time. Each row goes to the step in which it falls.
            total = exact.cumsum()
            steps = np.diff(np.floor(total - total[batch.offsets[:-1]].repeat(batch.lengths) + 1e-6), prepend=0.0)
        steps = np.maximum(steps, at_least)
        steps[batch.offsets[:-1]] = 1.0
        return steps

    def after(self, last: AnyArray, steps: int) -> AnyArray:
        """(len(last), steps): the times of the steps that follow each of `last`."""
        ahead, last = np.arange(1, steps + 1), last[:, None]
        if last.dtype.kind != "M":
            return last + ahead * self.length
        if self.unit in _CALENDAR:
            month, days = last.astype("datetime64[M]"), last.astype("datetime64[D]")
            later = month + ahead * round(self.length / _MONTH)
            ends, is_end = (later + 1).astype("datetime64[D]") - 1, (days + 1).astype("datetime64[M]") > month
            return np.where(is_end, ends, np.minimum(later + (days - month), ends)) + (last - days)
        step = np.timedelta64(round(self.length * 86400e6), "us")
        if not self._has_closures:
            return last + ahead * step
        # Enough whole weeks to hold that many open steps.
        count = int(np.ceil((steps * self.length * 1440 / self._open_minutes.sum() + 1) * 7 / self.length))
        candidates = (own + np.arange(1, count + 1) * step for own in last[:, 0])
        return np.stack([own[self._open_time(own)[1]][:steps] for own in candidates])


def find_grid(batch: Batch) -> Grid | None:
    """The step is the commonest gap, or a calendar month, quarter or year; None if too few gaps agree with it."""
    gaps, times = batch.gaps(), np.asarray(batch.times)
    gaps, is_dated = gaps[gaps > 0], times.dtype.kind == "M"
    if not len(gaps):
        return None
    # Times such as 0.1, 0.2, 0.3 have gaps that differ by rounding.
    noise = 0.0 if is_dated else 8 * np.spacing(np.abs(times).max())
    ordered = np.sort(gaps)
    counts = np.searchsorted(ordered, ordered + noise + 1e-6 * ordered, "right") - np.arange(len(ordered))
    step, share = float(ordered[(first := counts.argmax()) : first + counts.max()].mean()), counts.max() / len(gaps)
    if share < _EQUAL:  # a clock that jitters gives no gap twice
        counts = np.searchsorted(ordered, ordered * (1 + 2 * _NEAR), "right") - np.arange(len(ordered))
        step = float(np.median(ordered[(first := counts.argmax()) : first + counts.max()]))
    if not (is_dated and _in_units(step, share).unit in _CALENDAR):
        step = _true_step(gaps, step, 86400.0 if is_dated else 1.0)
    grid = _in_units(step, share) if is_dated else Grid(float(f"{step:.9g}"))
    multiples = gaps / grid.length
    single, whole = (np.mean(np.abs(multiples - steps) <= _NEAR) for steps in (1, np.rint(multiples)))
    if single < _EQUAL or whole < _REGULAR:
        return None
    grid = _with_closures(grid, times) if is_dated else grid
    return grid.with_shifts(batch) if grid.closed_hours else grid


def _true_step(gaps: FloatArray, typical: float, scale: float) -> float:
    """Where times are rounded or jitter: the mean of the single steps, to the digits of `scale` times it that count."""
    near = gaps[np.abs(gaps / typical - 1) <= 2 * _NEAR]
    if np.mean(np.abs(near / typical - 1) <= 1e-6) >= _STEADY:
        return typical
    mean, error = near.mean() * scale, 3 * near.std() / np.sqrt(len(near)) * scale
    rounded = (float(f"{mean:.{digits}g}") for digits in range(1, 18))
    return next(step for step in rounded if abs(step - mean) <= error) / scale


def _in_units(days: float, share: float) -> Grid:
    months = round(days / _MONTH)
    # Every 28 days, or every 30, is no calendar month: those vary.
    if months and abs(days - months * _MONTH) <= 3 and (share < 0.9 or months % 12 == 0):
        unit = "y" if months % 12 == 0 else "q" if months % 3 == 0 else "mo"
        return Grid(round(days / _UNITS[unit]), unit)
    counts = ((days / size, unit) for unit, size in _UNITS.items() if unit not in _CALENDAR)
    return next(Grid(round(n), unit) for n, unit in counts if unit == "us" or abs(n - round(n)) < 1e-9 * n)


def _with_closures(grid: Grid, times: AnyArray) -> Grid:
    if grid.length > 1:
        return grid
    hours = np.unique((times - _A_MONDAY) // np.timedelta64(1, "h"))
    weekends = {start: _never_shown(np.unique((hours - start) // 24), 7) for start in sorted(range(-11, 13), key=abs)}
    day_start = max(weekends, key=lambda start: len(weekends[start]))
    # Hours are counted over the days that have any row, so that an absent day is no sign of a closed hour.
    by_day = np.unique(hours // 24, return_inverse=True)[1] * 24 + hours % 24
    closed_hours = _never_shown(by_day, 24) if grid.length <= 1 / 24 else ()
    spans = _closed_spans(times, closed_hours, max(round(grid.length * 1440), 1)) if closed_hours else ()
    return Grid(grid.count, grid.unit, weekends[day_start], closed_hours, day_start, spans)


def _closed_spans(times: AnyArray, closed_hours: tuple[int, ...], width: int) -> tuple[tuple[int, int], ...]:
    """The slots of `width` minutes that never show and that adjoin a closed hour, as before an opening at 9:30."""
    if 60 % width:
        return ()
    n_slots = 1440 // width
    days, slots = np.divmod(np.unique((times - _A_MONDAY) // np.timedelta64(width, "m")), n_slots)
    unseen = np.isin(range(n_slots), _never_shown(np.unique(days, return_inverse=True)[1] * n_slots + slots, n_slots))
    closed = whole_hours = np.isin(np.arange(n_slots) * width // 60, closed_hours)
    for _ in range(60 // width):
        closed = closed | (unseen & (np.roll(closed, 1) | np.roll(closed, -1)))
    edges = width * np.flatnonzero(np.diff(closed & ~whole_hours, prepend=False, append=False))
    return tuple(zip(edges[::2].tolist(), edges[1::2].tolist()))


def _never_shown(slots: AnyArray, cycle: int) -> tuple[int, ...]:
    """The places in a cycle that the sorted, distinct `slots` leave out by more than chance."""
    places = np.arange(cycle)
    chances, seen = (slots[-1] - places) // cycle - (slots[0] - 1 - places) // cycle, np.isin(places, slots % cycle)
    absent = 1 - len(slots) / chances[seen].sum()
    return tuple(np.flatnonzero(~seen & (chances >= _CYCLES) & (absent ** chances.astype(float) < _CHANCE)).tolist())
