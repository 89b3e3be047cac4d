"""Times as phones and watches give them: in any unit, in bursts, with repeats, gaps and steps backwards."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hidmark.apps.activity.features import hop_at
from hidmark.apps.activity.kernels.resampling import hold_readings, interpolate, run_forwards, spread_bursts
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.data.joined import joined_parts
from hidmark.data.names import find_name
from hidmark.errors import DataError

#: Steps: a step back that is only jitter, a gap that is too long to interpolate, and the length to which a gap is cut.
_JITTER, _GAP, _LONGEST_GAP = 1.5, 2.5, 50
#: Steps. Sensors that are logged on rows of their own leave each other's cells empty, but for no longer than this.
_HELD = 0.5
#: A model's rate may be this many times that of the data. Any data may also have this many rows' worth of gaps.
MOST_STRETCH, _SPARE_ROWS = 20, 1_000_000
#: A clock may be set back by this many seconds. Times that go back further, and overlap, belong to two recordings.
FURTHEST_BACK = 10.0
_ROWS_JUDGED = 100_000
_SCALES = (1.0, 1e-3, 1e-6, 1e-9)
#: Seconds between rows.
_SLOWEST_UNIX = 2.0
_UNITS = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9, "millis": 1e-3, "milliseconds": 1e-3, "nanoseconds": 1e-9}
_UNIT_IN_NAME = re.compile(rf".*[ _.(\[]({'|'.join(_UNITS)})[)\]]?", re.IGNORECASE)
_TIME_NAME = re.compile(r"t|(date.?)?time(.?stamp)?([ _.(\[].*)?|seconds(_elapsed)?", re.IGNORECASE)
#: An unnamed unit is believed if it puts the rate within this factor of the one expected.
_PLAUSIBLE = 5.0


def named_as_times(names: Sequence[str]) -> list[str]:
    return [name for name in names if _TIME_NAME.fullmatch(name.strip())]


def is_among(name: str, names: Sequence[str]) -> bool:
    """Whether there is such a column, or all those that a name such as Date+Time joins."""
    return find_name(name, names) is not None or bool(joined_parts(name, names))


def clock_among(names: Sequence[str], remembered: str | None) -> str | None:
    """A model's time column or, since exports differ in what they call it, another that is named as one."""
    if not remembered or is_among(remembered, names):
        return remembered or None
    return next(iter(named_as_times(names)), None)


def mean_wait(recordings: Sequence[FloatArray]) -> float | None:
    """The time from one row to the next, once pauses in the recordings are left out."""
    waits = np.concatenate([np.diff(times[:_ROWS_JUDGED]) for times in recordings])
    waits = waits[waits >= 0]
    if not waits.any():
        return None
    usual = np.median(waits)
    if usual > 0 and (is_usual := np.abs(waits / usual - 1) < 0.1).mean() > 0.9 and waits.mean() < 3 * usual:
        return float(waits[is_usual].mean())
    # The waits between large bursts are as rare as pauses, but there are several alike.
    longest = np.sort(waits)[-max(len(waits) // 200, min(4, int(np.count_nonzero(waits))))]
    if usual == 0 and len(rare := waits[waits > 5 * longest]) and (longest == 0 or _are_bursts(rare, waits)):
        longest = np.median(rare)
    return float(waits[waits <= 5 * longest].mean())


def _are_bursts(rare: FloatArray, waits: FloatArray) -> bool:
    """Whether the `rare`, long waits keep a beat and hold nearly all the time, as when a watch saves up its rows."""
    is_alike = np.abs(rare / np.median(rare) - 1) < 0.25
    return bool(len(rare) >= 4 and is_alike.mean() > 0.7 and rare.sum() > 0.9 * waits.sum())


def plain_unit(name: str, stamps: AnyArray, wait: float) -> float | None:
    """The seconds in one unit of a column, if its name, its fractions or its size as a Unix time leave no doubt."""
    if named := _UNIT_IN_NAME.fullmatch(name.strip()):
        return _UNITS[named[1].lower()]
    if 1 <= 1 / wait <= 2000 and (stamps[:_ROWS_JUDGED] % 1).any():
        return 1.0
    # A phone's time since it was switched on may be as large as a Unix time in a coarser unit, but then seems slow.
    return next((unit for unit in _SCALES if 1e9 <= stamps[0] * unit < 4e9 and wait * unit <= _SLOWEST_UNIX), None)


def likely_unit(wait: float, rate: float) -> float:
    """The unit that gives about `rate` rows a second. If none does, the column just counts rows."""
    unit = min(_SCALES, key=lambda unit: abs(np.log(wait * unit * rate)))
    is_counter = abs(wait - 1) < 0.02
    return unit if not is_counter and abs(np.log(wait * unit * rate)) < np.log(_PLAUSIBLE) else 1 / (wait * rate)


def measured_order(times: FloatArray) -> IntArray | None:
    """The order in which one recording's rows were measured, or None if that is the order they have.

    Shuffled rows and late packets are sorted. Rows after the clock was set back would interleave, and stay.
    """
    waits = np.diff(times)
    if not (steps_back := np.count_nonzero(waits < 0)):
        return None
    if not (waits > 0).any():
        return np.arange(len(times))[::-1]
    order = np.argsort(times, kind="stable")
    return order if np.count_nonzero(np.diff(order) != 1) <= 3 * steps_back or steps_back > len(times) / 5 else None


def starts_again(seconds: FloatArray, before: FloatArray) -> BoolArray:
    """Whether each time since a recording's start goes too far back from the one `before` for an adjusted clock."""
    return (seconds < before - FURTHEST_BACK) | ((seconds <= 0) & (before > 1))


class Resampled(NamedTuple):
    """Even `rows`; for each, the `nearest` of the rows given, or -1 in a gap; and each given row's even `place`."""

    rows: FloatArray
    nearest: IntArray
    places: IntArray


class Resampler:
    """Brings one recording to an even `rate`, whole or piece by piece. The result does not depend on the pieces."""

    def __init__(self, rate: float, n_columns: int) -> None:
        self._rate, self._hop = rate, hop_at(rate)
        self._latest: float | None = None
        self._elapsed, self._origin, self._pace, self._next = 0.0, 0.0, 1.0, 0
        self._held = np.full((2, n_columns), np.nan)
        # The last row that has its place, if any has, and then the rows of an unfinished burst.
        self._settled, self._arrivals, self._rows = 0, np.empty(0), np.empty((0, n_columns))

    def extend(self, seconds: FloatArray, x: AnyArray, is_last: bool = False) -> Resampled:
        """`places` are those of the rows that are now settled, in order. `nearest` holds for a whole recording."""
        arrivals = np.concatenate([self._arrivals, self._arrive(seconds * self._rate)])
        x, old = np.concatenate([self._rows, x]), self._settled
        hold_readings(arrivals[len(self._rows) :], x[len(self._rows) :], _HELD * self._hop, self._held)
        times, waiting = arrivals.copy(), np.append(arrivals[old:], [np.inf] * is_last)
        previous = arrivals[0] if old else -np.inf
        limits = _GAP * self._hop, _JITTER * self._hop
        count, self._pace = spread_bursts(waiting, previous, self._pace, *limits, times[old:])
        count += old
        self._settled = min(count, 1)
        self._arrivals, self._rows = (values[count - self._settled :].copy() for values in (arrivals, x))
        if count == old and not (is_last and count):
            return Resampled(x[:0], np.empty(0, np.int64), np.empty(0, np.int64))
        times = self._from_origin(times[:count], is_first=not old)
        first, self._next = self._next, int(np.rint(times[-1]) if is_last else times[-1]) + 1
        if self._next - first > MOST_STRETCH * count + _SPARE_ROWS:
            raise DataError(f"The rows are too far apart in time for a model of {self._rate:g} rows a second.")
        rows, nearest = np.empty((self._next - first, x.shape[1])), np.empty(self._next - first, np.int64)
        interpolate(times, x, first, _GAP * self._hop, rows, nearest)
        return Resampled(rows, nearest, np.rint(times[old:]).astype(np.int64))

    def _from_origin(self, times: FloatArray, is_first: bool) -> FloatArray:
        """The times from the recording's start, with long gaps cut short."""
        cuts = np.cumsum(np.maximum(np.diff(times, prepend=times[0]) - _LONGEST_GAP * self._hop, 0))
        origins = (times[0] if is_first else self._origin) + cuts
        self._origin = origins[-1]
        return times - origins

    def _arrive(self, times: FloatArray) -> FloatArray:
        """The times on a clock that only runs forwards."""
        if not len(times):
            return times
        waits, latest = np.empty(len(times)), times[0] if self._latest is None else self._latest
        self._latest = run_forwards(times, latest, _JITTER * self._hop, waits)
        waits[0] += self._elapsed
        arrivals = np.cumsum(waits)
        self._elapsed = arrivals[-1]
        return arrivals
