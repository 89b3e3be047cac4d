"""The classifier's training examples: the labelled steps, and the same as other people might have performed them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hidmark.apps.activity.features import REACH, Features
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.runtime.threads import parallel_map

# Standard deviations, chosen by holding out subjects among HAPT's 1 to 7: of the angle at which sensors are worn,
# about each axis, for careful and careless wearers; and of the logarithms of pace and of vigour.
_TURNS, _PACE, _VIGOUR = (0.2, 0.4, 0.8), 0.18, 0.25
#: And of the logarithm of a sensor's calibration.
_GAIN = 0.04
#: With this many examples, more copies would only cost memory.
_ENOUGH = 120_000
_STEPS_IN_PASSAGE = 300
#: Of an activity with enough steps, every sixth stretch of this many is marked for checking a classifier.
_STRETCH, _EVERY = 20, 6


class Examples(NamedTuple):
    """For each label within each step: the step's features, the label, and how many rows have it."""

    features: AnyArray
    classes: IntArray
    rows: IntArray
    is_varied: BoolArray
    is_kept_back: BoolArray


def make_examples(
    features: Features, recordings: list[tuple[AnyArray, IntArray]], most_copies: int, rng: np.random.Generator
) -> Examples:
    """`recordings` are pairs of readings and of each row's class, which is -1 where unknown."""
    marked = zip((x for x, _ in recordings), _mark_kept_back([codes for _, codes in recordings], features.hop))
    passages = [passage for recording in marked for passage in _passages(*recording, features.hop)]
    n_steps = sum(len(np.unique(np.flatnonzero(codes >= 0) // features.hop)) for _, codes in passages)
    copies = min(most_copies, _ENOUGH // n_steps)

    def describe(job: tuple[tuple[AnyArray, IntArray], np.random.Generator]) -> list[Examples]:
        versions = (_varied(features, *job[0], job[1]) if copy else job[0] for copy in range(copies + 1))
        return [_labelled_steps(features, *version, copy > 0) for copy, version in enumerate(versions)]

    parts = [part for group in parallel_map(describe, list(zip(passages, rng.spawn(len(passages))))) for part in group]
    return Examples(*map(np.concatenate, zip(*parts)))


def _mark_kept_back(recordings: list[IntArray], hop: int) -> list[IntArray]:
    """Twice each row's class, plus 1 if it is kept back. The mark then follows the row into every copy."""
    codes = np.concatenate(recordings)
    marked = np.where(codes < 0, -1, 2 * codes)
    sizes = np.bincount(codes[codes >= 0])
    for code in np.flatnonzero(sizes >= max(sizes.max() / 4, _EVERY * _STRETCH * hop)):
        marked[codes == code] += np.arange(sizes[code]) // (_STRETCH * hop) % _EVERY == _EVERY // 2
    return np.split(marked, np.cumsum(list(map(len, recordings)))[:-1])


def _passages(x: AnyArray, codes: IntArray, hop: int) -> Iterator[tuple[AnyArray, IntArray]]:
    """Stretches that have labels, with unlabelled margins for the windows to reach into."""
    length, margin = _STEPS_IN_PASSAGE * hop, 2 * REACH * hop
    for first in range(0, len(x), length):
        own, begin = codes[first : first + length], max(first - margin, 0)
        if own.max() >= 0:
            rows = x[begin : first + length + margin]
            labels = np.full(len(rows), -1)
            labels[first - begin :][: len(own)] = own
            yield rows, labels


def _varied(features: Features, x: AnyArray, codes: IntArray, rng: np.random.Generator) -> tuple[AnyArray, IntArray]:
    """At another pace; and for three-axis sensors, with another vigour and calibration, and worn askew."""
    rows = np.arange(0, len(x), np.exp(rng.normal(0, _PACE))).astype(np.int64).clip(0, len(x) - 1)
    x = x.take(rows, axis=0).astype(np.float64, copy=False)
    skew = np.cross(np.eye(3), rng.normal(0, rng.choice(_TURNS) / 2, 3))
    rotation, vigour = np.linalg.solve(np.eye(3) - skew, np.eye(3) + skew), rng.normal(0, _VIGOUR)
    for axes in features.layout.sensors:
        if len(axes) == 3:
            readings = x.take(axes, axis=1)
            level = _slow_part(readings, 5 * features.hop)
            x[:, axes] = (level + (readings - level) * np.exp(rng.normal(vigour, _VIGOUR, 3))) @ rotation
            x[:, axes] *= np.exp(rng.normal(0, _GAIN) + rng.normal(0, _GAIN / 2, 3))
    return x, codes[rows]


def _slow_part(x: FloatArray, reach: int) -> FloatArray:
    """The mean of the readings within `reach` rows: gravity, for an accelerometer."""
    seen = ~np.isnan(x)
    padded = np.zeros((len(x) + 2 * reach + 1, 2 * x.shape[1]))
    padded[reach + 1 : len(x) + reach + 1] = np.hstack([np.where(seen, x, 0), seen])
    totals = padded.cumsum(axis=0)
    sums, counts = np.hsplit(totals[2 * reach + 1 :] - totals[: len(x)], 2)
    return sums / np.maximum(counts, 1)


def _labelled_steps(features: Features, x: AnyArray, codes: IntArray, is_varied: bool) -> Examples:
    known, base = np.flatnonzero(codes >= 0), codes.max() + 2
    pairs, rows = np.unique(known // features.hop * base + codes[known], return_counts=True)
    steps, marked = np.divmod(pairs, base)
    first, last = (steps[0], steps[-1]) if len(steps) else (0, 0)
    values, seen = features.of_steps(x, first, last + 1)
    kept = seen[steps - first]
    classes, marks = np.divmod(marked[kept], 2)
    return Examples(values[steps[kept] - first], classes, rows[kept], np.full(len(marks), is_varied), marks > 0)
