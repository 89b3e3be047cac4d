"""The time zone behind times that are written with their offsets from UTC, such as 2024-03-10 03:00-04:00."""

from collections.abc import Callable, Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from hidmark.data.zones import COMMON_ZONES, is_zone

_SAMPLES = 40
#: Of zones that agree on the times at hand, these are the likelier.
_POPULOUS = (*COMMON_ZONES, "America/Chicago", "America/Denver", "America/Los_Angeles", "Europe/Athens")


def zone_behind(cell: Callable[[int], object], n_rows: int) -> str:
    """One whose clock gives the offsets of a sample of the rows, such as "UTC+09:00" if they never change.

    Empty if they have none.
    """
    if (first := _with_offset(cell(0))) is None:
        return ""
    rows = sorted({step * (n_rows - 1) // _SAMPLES for step in range(_SAMPLES + 1)})
    moments = [moment for row in rows if (moment := _with_offset(cell(row)))]
    if len({moment.utcoffset() for moment in moments}) < 2:
        return str(first.tzinfo)
    fitting = (
        name
        for name in _zones()
        if all(own.astimezone(ZoneInfo(name)).utcoffset() == own.utcoffset() for own in moments)
    )
    return next(fitting, "UTC")


def _zones() -> Iterator[str]:
    yield from filter(is_zone, _POPULOUS)
    yield from sorted(available_timezones())


def _with_offset(cell: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(cell.strip()) if isinstance(cell, str) else cell
    except ValueError:
        return None
    return moment if isinstance(moment, datetime) and moment.tzinfo is not None and 1 < moment.year < 9999 else None
