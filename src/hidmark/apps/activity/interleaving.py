"""Noticing that the rows of several wearers take turns, singly or in packets, in what should be one recording."""

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.errors import DataError, argument

#: Fewer rows, or fewer packets, could look interleaved by chance.
_FEWEST_ROWS, _FEWEST_PACKETS = 200, 32
_MOST_ROWS, _MOST_WEARERS, _LARGEST_PACKET = 1000, 8, 32
#: A body does not repeat a movement within this many seconds.
_QUICKEST = 0.125


@np.errstate(all="ignore")  # absurd readings overflow
def check_one_wearer(seconds: FloatArray, x: AnyArray, rate: float) -> None:
    """Times could come in bursts, or be staggered evenly, so the readings decide. `rate` is the model's."""
    if len(x) < _FEWEST_ROWS:
        return
    wearers = _wearers_by_row(seconds, x, rate) or _wearers_by_packet(x[: 4 * _MOST_ROWS])
    if wearers:
        raise DataError(
            f"The rows seem to come from {wearers} wearers or sensors in turn: the readings jump, and then go on from "
            f"where they were a turn before. Add a column that tells them apart; name it with {argument('by')}."
        )


class WearerWatch:
    """Checks rows as they come: the first few, and then each thousand."""

    def __init__(self, rate: float) -> None:
        self._rate, self._count, self._due = rate, 0, _FEWEST_ROWS
        self._parts: list[tuple[FloatArray, AnyArray]] = []

    def extend(self, seconds: FloatArray, x: AnyArray) -> None:
        self._parts.append((seconds, np.array(x)))
        self._count += len(x)
        if self._count >= self._due:
            seconds, x = map(np.concatenate, zip(*self._parts))
            self._due = _MOST_ROWS
            if self._count >= _MOST_ROWS:
                self._parts, self._count = [], 0
            check_one_wearer(seconds, x, self._rate)


def _wearers_by_row(seconds: FloatArray, x: AnyArray, rate: float) -> int | None:
    rows = np.arange(5 * _MOST_WEARERS, len(x), len(x) // _MOST_ROWS | 1)
    wearers, columns = _taking_turns(x, rows, 1)
    if wearers is None or (turn := np.median(seconds[rows] - seconds[rows - wearers])) > _QUICKEST:
        return None
    waits = seconds[rows] - seconds[rows - 1]
    is_even = np.mean(np.abs(waits * wearers - turn) < 0.1 * turn) > 0.9
    # An even clock could be one device's, which hums. That is unlikely if each turn is just one row for the model.
    could_hum = is_even and abs(turn * rate - 1) > 0.1
    return wearers if not could_hum or _move_apart(x[:, columns], rows, wearers) else None


def _wearers_by_packet(x: AnyArray) -> int | None:
    """The jumps that stand out most from those beside them must nearly all lie whole packets apart."""
    jumps = np.fmax(np.abs(x[1:] - x[:-1]), 0) @ np.ones(x.shape[1])
    contrasts = jumps[1:-1] / (jumps[:-2] + jumps[2:] + 0.1 * jumps.mean() + 1e-300)
    places = np.sort(np.argpartition(contrasts, -_FEWEST_PACKETS)[-_FEWEST_PACKETS:]) + 2
    sizes = np.arange(2, _LARGEST_PACKET + 1)
    sizes = sizes[((places[1:] - places[:-1]) % sizes[:, None] == 0).mean(axis=1) > 0.7]
    if not len(sizes):
        return None
    size = int(sizes[-1])
    firsts = np.arange(np.bincount(places % size).argmax() + size * _MOST_WEARERS, len(x), size)
    # One wearer's movement may keep step with the packets, but is no calmer within them.
    is_smooth_within = len(firsts) and 3 * np.median(jumps[firsts - 2]) < np.median(jumps[firsts - 1])
    return _taking_turns(x, firsts, size)[0] if is_smooth_within else None


def _taking_turns(x: AnyArray, firsts: IntArray, size: int) -> tuple[int | None, BoolArray]:
    """After how many packets of `size` rows those that begin at `firsts` go on, if any; and the columns that show it.

    One wearer's rows draw apart with time. Other wearers' are all as far off, until one's own turn comes again.
    """
    lags = size * np.arange(_MOST_WEARERS)[:, None] + 1
    # Roots are averaged, since a few violent rows would decide a plain mean.
    roots = np.sqrt(np.abs(x.take(firsts - lags, axis=0) - x[firsts]), dtype=np.float32)
    every = np.ones(len(firsts), np.float32)
    pairs = every @ (roots == roots)
    is_known = pairs >= (_FEWEST_ROWS / 2 if size == 1 else _FEWEST_PACKETS / 2)
    changes = np.where(is_known, every @ np.fmax(roots, 0) / pairs, 0) ** 2
    least, most = np.minimum.accumulate(changes)[:-1], np.maximum.accumulate(changes)[:-1]
    # A column that repeats exactly is a counter.
    shown = (changes[1:] > 0) & (changes[1:] < 0.65 * least) & (changes[0] > 0.8 * most)
    # A sensor rings after an impact, but in few rows.
    shown &= every @ (roots[1:] < roots[0]) - every @ (roots[1:] > roots[0]) > 0.25 * pairs[1:]
    place = int(shown.any(axis=1).argmax())
    return place + 2 if shown.any() else None, shown[place]


def _move_apart(x: AnyArray, rows: IntArray, wearers: int) -> bool:
    """Whether the wearers move, and each in their own way. Rows of one device share its slow movements."""

    def change(back: int, turns: int) -> FloatArray:
        return np.nan_to_num(x[rows - back] - x[rows - back - turns * wearers]).astype(np.float64)

    own = change(0, 4)
    power = np.square(own).sum(axis=0)
    shared = np.max([np.abs((own * change(back, 4)).sum(axis=0)) for back in range(1, wearers)], axis=0)
    return bool(((power > 2 * np.square(change(0, 1)).sum(axis=0)) & (shared < 0.4 * power)).any())
