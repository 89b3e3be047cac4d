"""Times on a grid: how many steps lie between two rows, and finding the grid that a table is on."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import MOST_REPEATS, Batch
from hidmark.data.week import A_MONDAY, DAY, MINUTE, Week, distinct, find_week
from hidmark.data.zones import COMMON_ZONES, changes, is_zone, to_local, to_utc
from hidmark.errors import DataError, ModelError, argument

_MONTH = 365.2425 / 12
#: In days, the longest first. Each name is how a step is spelled; the others are accepted too.
_UNITS = {"y": 12 * _MONTH, "q": 3 * _MONTH, "mo": _MONTH, "w": 7.0, "d": 1.0, "h": 1 / 24, "min": 1 / 1440}
_UNITS |= {"s": 1 / 86400, "ms": 1 / 86400e3, "us": 1 / 86400e6}
_CALENDAR = ("y", "q", "mo")
_ALIASES = {"year": "y", "quarter": "q", "month": "mo", "week": "w", "day": "d", "hour": "h", "minute": "min"}
_ALIASES |= {"second": "s", "sec": "s"}
_SPELLING = re.compile(
    r"(\d+\.?\d*(?:e[-+]?\d+)?)?\s*([a-z]*)(?: on day (\d\d?))?(?: except (.+?))?(?: in (\S+))?", re.IGNORECASE
)
_DAY, _HOUR = np.timedelta64(1, "D"), 1 / 24
#: The shares of the gaps that must lie near the step, and near its multiples; and how near, in steps.
_EQUAL, _REGULAR, _NEAR = 0.25, 0.95, 0.1
#: The commonest gap is the step itself if this share of the gaps near it equal it.
_STEADY = 0.9
#: Seconds since 1970 lie between these from 1973 to 2128. Milli-, micro- and nanoseconds are told by their size.
_EPOCH_RANGE = 1e8, 5e9
_WORKING_WEEK = Week.parse("Sat,Sun")
#: Missing steps are filled in up to this many for each row, or in all.
_MOST_PADDING, _MOST_PADDED_ROWS = 10, 10_000_000


@dataclass(frozen=True)
class Grid:
    """A step of `count` units, which are those of the time column if `unit` is empty. Closed periods hold no steps."""

    count: float
    unit: str = ""
    week: Week | None = None
    #: Whose clock the closures go by, and steps of over an hour. With none, the times are read as they are.
    zone: str = ""
    #: For calendar months, the day of the month, with 31 for the last; or 0 for that of the latest row. One that is
    #: closed gives way to the next open day, or at the month's end to the one before.
    day: int = 0

    @classmethod
    @lru_cache(maxsize=64)
    def parse(cls, step: str | float) -> Self:
        """From a number, or from text such as "5min", "1mo" or "1h except Sun,0:00-9:00 in Europe/Rome"."""
        found = _SPELLING.fullmatch(str(step).strip())
        count, unit, day, closed, zone = found.groups("") if found and found[0] else ("0", "", "", "", "")
        unit = _ALIASES.get(unit.lower().removesuffix("s"), unit.lower())
        grid = cls(float(count or 1), unit, Week.parse(closed), zone, int(day or 0))
        is_valid = (unit in _UNITS or not (unit or closed or zone)) and bool(closed) == bool(grid.week)
        is_valid &= not day or (unit in _CALENDAR and 1 <= grid.day <= 31)
        if not (is_valid and 0 < grid.count < np.inf):
            raise ModelError(
                f'{argument("step")} is {step!r}, but must be "row", "continuous", or such as 0.25, "5min" or '
                '"1h except Sun,0:00-9:00,Sat 13:00-24:00 in Europe/Rome".'
            )
        if zone and not is_zone(zone):
            raise ModelError(f"{argument('step')} names the time zone {zone!r}, which this system's tzdata lacks.")
        return grid

    @property
    def spelled(self) -> str | float:
        closures = f" on day {self.day}" * bool(self.day) + (f" except {self.week.spelled}" if self.week else "")
        return (
            f"{self.count:.12g}{self.unit}{closures}{f' in {self.zone}' * bool(self.zone)}" if self.unit else self.count
        )

    @property
    def length(self) -> float:
        return self.count * _UNITS.get(self.unit, 1.0)

    @property
    def _keeps_clock_time(self) -> bool:
        """A day is a step though it has 23 or 25 hours, but an hour that the clock shows twice is two."""
        return self.length > _HOUR

    def _dates(self, times: AnyArray) -> AnyArray:
        if (dates := as_dates(times)) is None:
            raise DataError(f"The step is {self.spelled!r}, but the times are numbers. Give it in their own unit.")
        return dates

    def _open_time(self, local: AnyArray) -> AnyArray:
        return self.week.open_time(local) if self.week else local - A_MONDAY

    def _passed(self, dates: AnyArray, local: AnyArray) -> AnyArray:
        """The time that counts towards steps, from some origin up to each date."""
        passed = self._open_time(local)
        if self.zone and not self._keeps_clock_time:
            instants, offsets = changes(self.zone, dates)
            skipped = self._open_time(instants + offsets[1:]) - self._open_time(instants + offsets[:-1])
            passed -= np.append(0 * MINUTE, skipped.cumsum())[np.searchsorted(instants, dates, "right")]
        return passed

    def steps_between(self, batch: Batch) -> FloatArray:
        """How many steps lead into each row: 0 for a further reading of one step, and 1 at a sequence's first row."""
        elapsed, at_least = batch.gaps(), np.zeros(batch.n_rows, bool)
        if self.unit in _CALENDAR and self.week:  # closed days move its dates, but no month is closed
            return replace(self, week=None).steps_between(batch)
        if self.unit and (self.week or self.zone or np.asarray(batch.times).dtype.kind != "M"):
            local = to_local(dates := self._dates(np.asarray(batch.times)), self.zone)
            if self.week:
                is_open = self.week.holds(local)
                UTCCheck(self).add(dates, batch.zone)
                at_least = ~(is_open & np.roll(is_open, 1)) & (elapsed > 0)
            passed = self._passed(dates, local)
            elapsed = np.maximum(np.diff(passed, prepend=passed[:1]) / _DAY, 0.0)
            elapsed[batch.offsets[:-1]] = 0.0
        exact = elapsed / self.length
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
        if last.dtype.kind == "M":
            return self._dates_after(last, steps)
        if not self.unit:
            return last[:, None] + np.arange(1, steps + 1) * self.length
        dates = self._dates(last)
        return last[:, None] + (self._dates_after(dates, steps) - dates[:, None]).astype(np.int64) / _epoch_tick(last)

    def _dates_after(self, last: AnyArray, steps: int) -> AnyArray:
        local = to_local(last, self.zone)
        if self.unit in _CALENDAR:
            return to_utc(self._months_after(local[:, None], steps), self.zone)
        # With closures, enough whole weeks to hold that many open steps.
        count = int((steps * self.length / self.week.share_open + 14) / self.length) + 1 if self.week else steps
        ahead = np.arange(1, count + 1) * np.timedelta64(round(self.length * 86400e6), "us")
        if not self.week:
            return to_utc(local[:, None] + ahead, self.zone) if self._keeps_clock_time else last[:, None] + ahead
        lasts, places = np.unique(last, return_inverse=True)
        return np.stack([self._open_among(own, ahead, self.week, steps) for own in lasts[:, None]])[places]

    def _open_among(self, last: AnyArray, ahead: AnyArray, week: Week, steps: int) -> AnyArray:
        dates = to_utc(to_local(last, self.zone) + ahead, self.zone) if self._keeps_clock_time else last + ahead
        dates = dates[week.holds(to_local(dates, self.zone))]
        if len(dates) < steps:
            raise DataError(f"Steps of {self.spelled!r} from {last[0]} fall in closed hours. Give the times ahead.")
        return np.asarray(dates[:steps])

    def _months_after(self, last: AnyArray, steps: int) -> AnyArray:
        month, days = last.astype("datetime64[M]"), last.astype("datetime64[D]")
        own = np.where((days + 1).astype("datetime64[M]") > month, 31, (days - month).astype(np.int64) + 1)
        later = month + np.arange(1, steps + 1) * round(self.length / _MONTH)
        return np.asarray(self._days_in(later, own) + (last - days))

    def _days_in(self, months: AnyArray, default: AnyArray | int = 1) -> AnyArray:
        days = (
            np.minimum(months.astype("datetime64[D]") + (self.day or default), (months + 1).astype("datetime64[D]")) - 1
        )
        if self.week is None:
            return np.asarray(days)
        return np.asarray(np.busday_offset(days, 0, "modifiedfollowing", self.week.is_open.max(axis=1)))


def _epoch_tick(numbers: AnyArray) -> float:
    """The microseconds in a unit of numbers that count from 1970; 0 if they are of no such size."""
    size, (low, high) = np.abs(numbers).max(), _EPOCH_RANGE
    return next((1e6 / scale for scale in (1, 1e3, 1e6, 1e9) if low <= size / scale < high), 0.0)


class UTCCheck:
    """Times with no zone count as UTC. This refuses those that keep a grid's opening hours only as local times.

    A stray row proves nothing, so a stream keeps one check for all its rows.
    """

    def __init__(self, grid: Grid | None) -> None:
        self._week, self._zone = (grid.week, grid.zone) if grid and grid.unit not in _CALENDAR else (None, "")
        self._rows = self._closed_as_utc = self._closed_as_local = 0

    @property
    def applies(self) -> bool:
        return bool(self._week and self._zone)

    def add(self, times: AnyArray | None, zone: str | None) -> None:
        if not (self._week and self._zone) or zone != "" or times is None or (dates := as_dates(times)) is None:
            return
        self._rows += len(dates)
        self._closed_as_utc += int(np.count_nonzero(~self._week.holds(to_local(dates, self._zone))))
        self._closed_as_local += int(np.count_nonzero(~self._week.holds(dates)))
        if self._closed_as_utc - self._closed_as_local >= max(3, 0.01 * self._rows):
            raise DataError(
                f"The step goes by the clock of {self._zone}. These times have no zone and so count as UTC, which puts "
                f"{self._closed_as_utc:,} of them in closed hours. Add their zone or their offsets."
            )


def as_dates(times: AnyArray) -> AnyArray | None:
    if times.dtype.kind == "M":
        return times
    tick = _epoch_tick(times)
    return np.rint(times * tick).astype(np.int64).astype("datetime64[us]") if tick else None


def timed(times: AnyArray, length: int) -> Batch:
    """Sequences of this length, which have only times."""
    batch = Batch.from_lengths(np.zeros(len(times), np.int8), np.full(len(times) // length, length))
    batch.times = times
    return batch


def timeline(batch: Batch, future: Batch | None, steps: int, grid: Grid | None) -> Batch | None:
    """Each sequence's last time and then those ahead: the `future`'s, the `grid`'s, or the median gap apart."""
    given = None if future is None else future.times
    if batch.times is None:
        if given is not None:
            raise DataError("To forecast to given times, the data needs its times too.")
        return None
    last = batch.times[batch.offsets[1:] - 1]
    if given is not None and given.dtype.kind != last.dtype.kind:
        raise DataError("The times to forecast and those of the data must both be numbers, or both be dates.")
    if given is not None and (is_early := given[::steps] < last).any():
        early = is_early.argmax()
        raise DataError(f"The time {given[early * steps]} must not come before {last[early]}, that of the latest row.")
    if given is None:
        past = batch.gaps()
        given = (grid or Grid(np.median(past[past > 0]) if past.any() else 1.0)).after(last, steps)
    return timed(np.column_stack([last, given.reshape(len(last), steps)]).ravel(), steps + 1)


def padded_counts(steps: FloatArray, locate: Callable[[int], str]) -> FloatArray:
    """How many rows each becomes, for a model that fills in the missing steps before it."""
    if steps.sum() > max(_MOST_PADDING * len(steps), _MOST_PADDED_ROWS):
        raise DataError(
            f"{locate(int(steps.argmax()))} follows a gap of {steps.max():,.0f} steps, too long for this model to "
            f"fill in. Make it a new sequence, or give {argument('step', 'row')}."
        )
    return np.maximum(steps, 1)


def has_many_repeats(batch: Batch) -> bool:
    return bool(np.count_nonzero(batch.gaps() == 0) - len(batch) > MOST_REPEATS * batch.n_rows)


def find_grid(batch: Batch) -> Grid | None:
    """The step is the commonest gap, or a calendar month, quarter or year; None if too few gaps agree with it."""
    gaps, times = batch.gaps(), np.asarray(batch.times)
    gaps, dates = gaps[gaps > 0], as_dates(times)
    if not len(gaps):
        return None
    if times.dtype.kind == "M":
        return _calendar_grid(gaps, times, batch)
    grid = None if dates is None else _calendar_grid(gaps * _epoch_tick(times) / 86400e6, dates, batch)
    if grid and (grid.week or grid.zone or grid.unit in _CALENDAR):
        return grid
    # Times such as 0.1, 0.2, 0.3 have gaps that differ by rounding.
    steps = (_true_step(gaps, step, 1.0) for step, _ in _common_gaps(gaps, 8 * np.spacing(np.abs(times).max())))
    return next((grid for step in steps if _fit(gaps, grid := Grid(float(f"{step:.9g}")))), None)


def _common_gaps(gaps: FloatArray, noise: float) -> Iterator[tuple[float, float]]:
    """The commonest gap, and then the commonest of those that are shorter, as where ids have different steps."""
    least = _EQUAL * len(gaps)
    while len(gaps) >= least:
        yield (found := _commonest(gaps, noise))
        if np.count_nonzero(np.abs(gaps / found[0] - 1) <= 2 * _NEAR) < least:
            return
        gaps = gaps[gaps < (1 - 2 * _NEAR) * found[0]]


def _commonest(gaps: FloatArray, noise: float) -> tuple[float, float]:
    """The commonest gap, and the share of the gaps that equal it."""
    ordered = np.sort(gaps)
    counts = np.searchsorted(ordered, ordered + noise + 1e-6 * ordered, "right") - np.arange(len(ordered))
    step, share = float(ordered[(first := counts.argmax()) : first + counts.max()].mean()), counts.max() / len(gaps)
    if share < _EQUAL:  # a clock that jitters gives no gap twice
        counts = np.searchsorted(ordered, ordered * (1 + 2 * _NEAR), "right") - np.arange(len(ordered))
        step = float(np.median(ordered[(first := counts.argmax()) : first + counts.max()]))
    return step, share


def _fit(gaps: FloatArray, grid: Grid) -> bool:
    multiples = gaps / grid.length
    single, whole = (np.mean(np.abs(multiples - steps) <= _NEAR) for steps in (1, np.rint(multiples).clip(1)))
    return bool(single >= _EQUAL and whole >= _REGULAR)


def _calendar_grid(gaps: FloatArray, dates: AnyArray, batch: Batch) -> Grid | None:
    for step, share in _common_gaps(gaps, 0.0):
        if (grid := _in_units(step, share)).unit not in _CALENDAR:
            grid = _in_units(_true_step(gaps, step, 86400.0), share)
        if _fit(gaps, grid):
            break
    else:
        return None
    if not grid._keeps_clock_time and len(batch) == 1 and gaps.max() < 1.5 * grid.length:
        return grid
    plain = _on_clock(grid, dates, "")
    return (_in_zone(plain, dates, batch) if plain.week or grid._keeps_clock_time else None) or plain


def _on_clock(grid: Grid, dates: AnyArray, zone: str) -> Grid:
    if grid.unit in _CALENDAR:
        return _on_its_day(replace(grid, week=None, zone=zone, day=0), to_local(dates, zone))
    week = find_week(to_local(dates, zone), grid.length * DAY) if grid.length <= 1 else None
    return replace(grid, week=week, zone=zone)


def _on_its_day(grid: Grid, local: AnyArray) -> Grid:
    """Name the day of the month where one row could not tell it: the 28th to the 30th, and working days."""
    days = distinct(local.astype("datetime64[D]"))
    months = days.astype("datetime64[M]")
    commonest = int(np.bincount((days - months).astype(np.int64)).argmax()) + 1
    rivals = [replace(grid, week=week, day=day) for week in (None, _WORKING_WEEK) for day in (commonest, 31)]
    best = max(rivals, key=lambda own: np.count_nonzero(own._days_in(months) == days))
    is_plain = best.week is None and not 28 <= best.day <= 30
    return grid if is_plain or np.mean(best._days_in(months) == days) < 0.75 else best


def _in_zone(plain: Grid, dates: AnyArray, batch: Batch) -> Grid | None:
    """The grid by the clock on which the rows keep to the fewest times of day: the frame's own, unless another wins."""
    quarters = A_MONDAY + distinct((dates - A_MONDAY) // (15 * MINUTE)) * 15 * MINUTE

    def spread(zone: str) -> tuple[int, int]:
        """In how many quarter hours of the day, and of the week, the rows fall."""
        local = (to_local(quarters, zone) - A_MONDAY) // (15 * MINUTE)
        in_day, in_week = (int(np.count_nonzero(np.bincount(local % cycle))) for cycle in (96, 7 * 96))
        return in_day, 0 if plain.length >= 1 else in_week

    in_utc, own = spread(""), batch.named_zone
    if own and spread(own) <= in_utc:
        return _on_clock(plain, dates, own)
    if in_utc[0] == 1:
        return None
    # Of zones with one rule, that in which the first row is at midnight is the likelier.
    zones = sorted(filter(is_zone, COMMON_ZONES), key=lambda own: bool((to_local(quarters[:1], own) - A_MONDAY) % _DAY))
    if spread(zone := min(zones, key=spread, default="")) >= in_utc:
        return None
    # A guessed zone must beat chance: in UTC, each time of day shows as two, or an hour seems absent on several nights.
    grid = _on_clock(plain, dates, zone)
    saved = (plain.steps_between(batch) - grid.steps_between(batch)).sum() * grid.length / _HOUR
    halves_times_of_day = grid._keeps_clock_time and 2 * spread(zone)[0] <= in_utc[0]
    return grid if halves_times_of_day or saved > 2.5 * max(grid.length / _HOUR, 1) else None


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
