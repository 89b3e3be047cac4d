"""Local clocks. Times are held in UTC, but shops and markets open by a clock that daylight saving moves."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from hidmark.arrays import AnyArray

#: A zone for each widely used rule of daylight saving, for times that have lost their own.
COMMON_ZONES = (
    *("America/New_York", "Europe/London", "Europe/Berlin", "Australia/Sydney", "Pacific/Auckland"),
    *("Asia/Jerusalem", "America/Santiago", "America/Sao_Paulo", "America/Mexico_City", "Africa/Cairo"),
)
#: Outside these years a clock is taken to stay as it was.
_FIRST_YEAR, _LAST_YEAR = 1900, 2200
_YEAR, _FORTNIGHT = 31_556_952, 14 * 86400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def changes(zone: str, times: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The K instants about `times` at which the clock was changed, and its K + 1 offsets from UTC around them."""
    years = np.array([times.min(), times.max()]).astype("datetime64[Y]").astype(np.int64) + 1970
    first, last = np.clip(np.add(years, [-1, 1]), _FIRST_YEAR, _LAST_YEAR).tolist()
    instants = [instant for year in range(first, last + 1) for instant in _changes_in(zone, year)]
    offsets = [_offset(zone, instant) for instant in ((first - 1970) * _YEAR, *instants)]
    return np.array(instants, "datetime64[s]").astype(times.dtype), np.array(offsets, "timedelta64[s]")


def to_local(times: AnyArray, zone: str) -> AnyArray:
    if not zone:
        return times
    instants, offsets = changes(zone, times)
    return np.asarray(times + offsets[np.searchsorted(instants, times, "right")])


def to_utc(local: AnyArray, zone: str) -> AnyArray:
    """Of a time that the clock shows twice, the first. One that it skips is read by the earlier offset."""
    if not zone:
        return local
    instants, offsets = changes(zone, local)
    settled = instants + np.maximum(offsets[:-1], offsets[1:])
    return np.asarray(local - offsets[np.searchsorted(settled, local, "right")])


def as_shown(times: AnyArray, zone: str | None) -> AnyArray:
    """Times for a table: whole numbers and days as such, and dates in `zone`, a name or such as "UTC+09:00"."""
    if zone and times.dtype.kind == "M":
        offset = re.search(r"[-+]\d\d:\d\d$", zone)
        clock = ZoneInfo(zone) if is_zone(zone) else datetime.strptime(offset[0], "%z").tzinfo if offset else UTC
        distinct, places = np.unique(times.astype("datetime64[us]"), return_inverse=True)
        return np.array([own.replace(tzinfo=UTC).astimezone(clock) for own in distinct.tolist()], object)[places]
    with np.errstate(invalid="ignore"):
        whole = times.astype("datetime64[D]" if times.dtype.kind == "M" else np.int64)
    return whole if (whole == times).all() else times


@lru_cache(maxsize=4096)
def _changes_in(zone: str, year: int) -> tuple[int, ...]:
    """In seconds since 1970."""
    return tuple(_changes_between(zone, (year - 1970) * _YEAR, (year - 1969) * _YEAR))


def _changes_between(zone: str, first: int, last: int) -> Iterator[int]:
    for begin, end in pairwise([*range(first, last, _FORTNIGHT), last]):
        if (later := _offset(zone, end)) != _offset(zone, begin):
            yield begin + bisect_left(range(begin, end), True, key=lambda instant: _offset(zone, instant) == later)


def _offset(zone: str, instant: int) -> int:
    local = (_EPOCH + timedelta(seconds=instant)).astimezone(ZoneInfo(zone))
    return round((local.utcoffset() or timedelta(0)).total_seconds())
