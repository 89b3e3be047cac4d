"""The minutes of the week that are open: finding them from the times that a table shows, and spelling them."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_CLOSURE = re.compile(rf"({'|'.join(_WEEKDAYS)})? ?(?:(\d\d?):([0-5]\d)-(\d\d?):([0-5]\d)|(\d\d?)h)?", re.IGNORECASE)
A_MONDAY, MINUTE = np.datetime64("1970-01-05", "us"), np.timedelta64(1, "m")
DAY, WEEK = 1440, 7 * 1440
#: A weekday or hour is closed if this many cycles never show it, and chance would do that less often than this.
_CYCLES, _CHANCE = 3, 1e-3


@dataclass(frozen=True, eq=False)
class Week:
    """`is_open` is (7, 1440), from Monday."""

    is_open: BoolArray

    @classmethod
    def parse(cls, closures: str) -> Self | None:
        """From text such as "Sun,0:00-9:30,17:00-24:00,Sat 13:00-17:00"; None if it is no such text."""
        is_open = np.ones((7, DAY), bool)
        for term in closures.split(","):
            if not (found := _CLOSURE.fullmatch(term.strip())) or not found[0]:
                return None
            h, m, to_h, to_m = map(int, found.group(2, 3, 4, 5)) if found[2] else (0, 0, 24, 0)
            first, stop = (60 * int(found[6]), 60 * int(found[6]) + 60) if found[6] else (60 * h + m, 60 * to_h + to_m)
            if not first < stop <= DAY:
                return None
            is_open[_WEEKDAYS.index(found[1].title()) if found[1] else slice(None), first:stop] = False
        return cls(is_open) if is_open.any() else None

    @property
    def spelled(self) -> str:
        """Closed days; what is closed on every day; and what else is on each."""
        days, usual = self.is_open.max(axis=1), self.is_open.max(axis=0)
        terms = [name for name, is_open in zip(_WEEKDAYS, days) if not is_open] + _spans(~usual)
        for day in np.flatnonzero(days):
            terms += [f"{_WEEKDAYS[day]} {span}" for span in _spans(usual & ~self.is_open[day])]
        return ",".join(terms)

    @cached_property
    def _before(self) -> IntArray:
        return np.append(0, self.is_open.cumsum())

    @property
    def share_open(self) -> float:
        return float(self._before[-1] / WEEK)

    def holds(self, times: AnyArray) -> BoolArray:
        return np.asarray(self.is_open.ravel()[(times - A_MONDAY) // MINUTE % WEEK])

    def open_time(self, times: AnyArray) -> AnyArray:
        """How long it has been open since one fixed Monday, at each time."""
        minutes, rest = np.divmod(times - A_MONDAY, MINUTE)
        weeks, minutes = np.divmod(minutes, WEEK)
        return np.asarray(
            (weeks * self._before[-1] + self._before[minutes]) * MINUTE + rest * self.is_open.ravel()[minutes]
        )


def distinct(values: AnyArray) -> AnyArray:
    """`np.unique`, whose hashing is slow beside sorting values that are nearly in order."""
    ordered = np.sort(values)
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])])


def _spans(is_closed: BoolArray) -> list[str]:
    edges = np.flatnonzero(np.diff(is_closed, prepend=False, append=False)).reshape(-1, 2).tolist()
    return ["{}:{:02}-{}:{:02}".format(*divmod(first, 60), *divmod(stop, 60)) for first, stop in edges]


def find_week(times: AnyArray, step: float) -> Week | None:
    """What local `times`, whose step is that many minutes, leave out by more than chance; None if nothing."""
    width = max(round(step), 1)
    width = width if DAY % width == 0 else 60 if width < 60 else DAY
    slots, rest = np.divmod(times - A_MONDAY, width * MINUTE)
    phases = rest / (width * MINUTE)
    # Times that jitter about the edge of a slot would show the slots on both sides, so the edges move between them.
    shift = (
        width // 2 if min(np.mean(phases < 0.1), np.mean(phases > 0.9)) > 0.02 and abs(phases - 0.5).min() > 0.1 else 0
    )
    closed = _closed_slots(distinct(slots + (rest >= (width - shift) * MINUTE)), width)
    return Week(~np.roll(closed.repeat(width, axis=1), -shift)) if closed.any() else None


def _closed_slots(slots: IntArray, width: int) -> BoolArray:
    """(7, slots in a day), from the sorted slots of `width` minutes that have a row."""
    hour = 60 if 60 % width == 0 else width
    closed = np.zeros((7, DAY // width), bool)
    closed[_chance_of_no_row(*_weekdays(distinct(slots * width // DAY))) < _CHANCE] = True
    if width < DAY:
        closed |= _closed_hours(distinct(slots * width // hour), DAY // hour, closed[:, 0]).repeat(
            hour // width, axis=1
        )
    if width < hour and closed.any():
        # Of so many slots some are unseen by chance, so only those count that adjoin a closure, as 9:00-9:30 does.
        closed = _widened(closed, np.minimum(*_chances(slots, closed)) < _CHANCE, hour // width)
    return closed


def _weekdays(days: IntArray) -> tuple[IntArray, IntArray]:
    """How often each weekday has a row, and how often it came round."""
    places = np.arange(7)
    return np.bincount(days % 7, minlength=7), (days[-1] - places) // 7 - (days[0] - 1 - places) // 7


def _closed_hours(hours: IntArray, per_day: int, closed_days: BoolArray) -> BoolArray:
    closed = closed_days[:, None].repeat(per_day, axis=1)
    daily, weekly = _chances(hours, closed)
    # Away from any closure, the chance is that of any hour of the week being unseen.
    closed = closed | (daily < _CHANCE) | (weekly * weekly.size < _CHANCE)
    return _widened(closed, weekly < _CHANCE, closed.size)


def _chances(slots: IntArray, closed: BoolArray) -> tuple[FloatArray, FloatArray]:
    """For each slot of the week: the chance of its showing no row on any weekday, and on its own; 1 if it shows one.

    Only days with a row count, so that a holiday is no sign of a closed hour.
    """
    per_day = closed.shape[1]
    shown = np.bincount(slots % closed.size, minlength=closed.size).reshape(closed.shape)
    cycles = np.bincount(distinct(slots // per_day) % 7, minlength=7)[:, None].repeat(per_day, axis=1)
    cycles[slots[0] // per_day % 7, : slots[0] % per_day] -= 1
    cycles[slots[-1] // per_day % 7, slots[-1] % per_day + 1 :] -= 1
    cycles[closed] = 0
    return _chance_of_no_row(shown.sum(axis=0), cycles.sum(axis=0)), _chance_of_no_row(shown, cycles)


def _chance_of_no_row(shown: IntArray, cycles: IntArray) -> FloatArray:
    """Given the share of rows that are absent from the places that have some."""
    absent = 1 - shown.sum() / cycles[shown > 0].sum()
    return np.where((shown == 0) & (cycles >= _CYCLES), absent ** cycles.astype(float), 1.0)


def _widened(closed: BoolArray, unseen: BoolArray, reach: int) -> BoolArray:
    for _ in range(reach):
        adjoining = unseen & ~closed & (np.roll(closed, 1) | np.roll(closed, -1))
        if not adjoining.any():
            break
        closed = closed | adjoining
    return closed
