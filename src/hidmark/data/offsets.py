"""The time zone behind times that are written with their offsets from UTC, such as 2024-03-10 03:00-04:00."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from hidmark.data.zones import COMMON_ZONES, is_zone

_SAMPLES = 40
#: Of zones that agree on the times at hand, these are the likelier.
_POPULOUS = (*COMMON_ZONES, "America/Chicago", "America/Denver", "America/Los_Angeles", "Europe/Athens")


def zoned_sample(cell: Callable[[int], object], n_rows: int) -> list[datetime]:
    """Times from all over a column; none if the first has no offset."""
    if _with_offset(cell(0)) is None:
        return []
    rows = sorted({step * (n_rows - 1) // _SAMPLES for step in range(_SAMPLES + 1)})
    return [moment for row in rows if (moment := _with_offset(cell(row)))]


def zone_behind(cell: Callable[[int], object], n_rows: int) -> str:
    return zone_of(zoned_sample(cell, n_rows))


def zone_of(moments: Sequence[datetime]) -> str:
    """One whose clock gives their offsets, such as "UTC+09:00" if they never change; empty if there are none."""
    if len({moment.utcoffset() for moment in moments}) < 2:
        return str(moments[0].tzinfo) if moments else ""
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
