"""From the times at which rows arrive to even rows. All times here are counted in even rows."""

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import kernel

#: A row this close to an even one is copied, so a clock that is merely rounded changes no reading.
_CLOSE = 0.15
#: Two bursts have the same pace if it differs by less than this factor.
_SAME_PACE = 1.25


@kernel
def run_forwards(times: FloatArray, latest: float, jitter: float, out: FloatArray) -> float:
    """Write how long after the row before each row comes, and return the `latest` time that has been seen.

    A step back of up to `jitter` is a repeat. After a larger one the clock is taken to have been set back.
    """
    for t in range(len(times)):
        wait = times[t] - latest
        out[t] = 1.0 if wait < -jitter else max(wait, 0.0)
        latest = latest if -jitter <= wait < 0 else times[t]
    return latest


@kernel
def spread_bursts(
    arrivals: FloatArray, previous: float, pace: float, gap: float, patience: float, out: FloatArray
) -> tuple[int, float]:
    """Estimate when each row was measured: evenly from the `previous` row up to the arrival of its burst's last.

    A burst that is over `gap` too short for that follows a gap in the recording, unless the one before it had the same
    `pace`, which is the time for each row: then the sensor is slow. Rows that come steadily are cut into bursts of at
    most `patience`. The last burst may be unfinished; return how many rows precede it, and the latest pace.
    """
    first = 0
    for t in range(len(arrivals) - 1):
        lasted, span = arrivals[t] - arrivals[first], arrivals[t] - previous
        if arrivals[t + 1] - arrivals[t] >= 0.5 or lasted >= min(max(2.0, span / 2), patience):
            count = t + 1 - first
            is_slow = span / count <= gap and pace / _SAME_PACE < span / count < pace * _SAME_PACE
            pace = span / count
            spacing = pace if span - count <= gap or is_slow else 1.0
            for row in range(first, t + 1):
                out[row] = arrivals[t] - (t - row) * spacing
            first, previous = t + 1, arrivals[t]
    return first, pace


@kernel
def hold_readings(times: FloatArray, x: FloatArray, longest: float, held: FloatArray) -> None:
    """Give each missing cell its column's last reading, if that is at most `longest` old.

    `held` is (2, columns): that reading and its time, which are kept up to date.
    """
    for t in range(len(x)):
        for column in range(x.shape[1]):
            if x[t, column] == x[t, column]:
                held[0, column], held[1, column] = x[t, column], times[t]
            elif times[t] - held[1, column] <= longest:
                x[t, column] = held[0, column]


@kernel
def interpolate(times: FloatArray, x: FloatArray, first: int, gap: float, out: FloatArray, nearest: IntArray) -> None:
    """The rows at the times from `first` on, and which of `x` is nearest to each; NaN and -1 within a gap."""
    low = 0
    for row in range(len(out)):
        time = first + row
        while low + 1 < len(times) and times[low + 1] <= time:
            low += 1
        high = min(low + 1, len(times) - 1)
        width = times[high] - times[low]
        share = (time - times[low]) / width if width > 0 else 0.0
        nearest[row] = high if share > 0.5 else low
        is_close = min(share, 1 - share) * width < _CLOSE
        if width > gap and not is_close:
            nearest[row], share = -1, np.nan
        for column in range(x.shape[1]):
            between = x[low, column] + share * (x[high, column] - x[low, column])
            is_copied = is_close or (between != between and nearest[row] >= 0)
            out[row, column] = x[nearest[row], column] if is_copied else between
