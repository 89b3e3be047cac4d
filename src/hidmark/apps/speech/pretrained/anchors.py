"""Cutting a long recording and its transcript into pieces that can each be aligned exactly.

The cuts are at anchors: places where the network's own best guess agrees with the transcript for some way to each side.
A beam would not do, since over minutes of untranscribed speech it follows chance matches and loses the right path.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hidmark.arrays import IntArray

#: Tokens are compared in runs of this many. Single ones would be found, scattered, in any long stretch of speech.
_GRAM = 4
#: The comparison keeps a bit for each pair of runs. Past this many pairs, it takes a sample of the runs.
_MOST_PAIRS = 5e8
#: An anchor has about this many tokens in agreement on each side.
_AGREEMENT = 8
#: Frames times tokens. A piece over the first size is cut at any anchor, and one over the second even without.
_SMALL_PIECE, _LARGEST_PIECE = 500_000, 40_000_000


class Piece(NamedTuple):
    words: slice
    frames: slice


class _Cuts(NamedTuple):
    """Places before a word: its number, the frame, and for how many tokens the two sides agree there."""

    words: IntArray
    frames: IntArray
    agreement: IntArray


def pieces(spellings: Sequence[Sequence[int]], heard: IntArray, heard_at: IntArray, n_frames: int) -> Iterator[Piece]:
    """`spellings` has each word's tokens. The network's guess is the tokens `heard`, in the frames `heard_at`."""
    offsets = np.cumsum([0, *map(len, spellings)])
    waiting = [Piece(slice(0, len(spellings)), slice(0, n_frames))]
    if offsets[-1] * n_frames <= _SMALL_PIECE:
        yield from waiting
        return
    cuts = _agreeing_cuts([token for tokens in spellings for token in tokens], offsets, heard, heard_at)
    while waiting:
        words, frames = piece = waiting.pop()
        cut = _best_cut(piece, cuts, (offsets[words.stop] - offsets[words.start]) * (frames.stop - frames.start))
        if cut is None:
            yield piece
        else:
            waiting.append(Piece(slice(cut[0], words.stop), slice(cut[1], frames.stop)))
            waiting.append(Piece(slice(words.start, cut[0]), slice(frames.start, cut[1])))


def _agreeing_cuts(written: list[int], offsets: IntArray, heard: IntArray, heard_at: IntArray) -> _Cuts:
    stride = math.ceil(math.sqrt(len(written) * len(heard) / _MOST_PAIRS)) or 1
    ours, theirs = _common_runs(written, heard.tolist(), stride)
    # A stretch of agreement keeps one shift between the two sides, and has no wide hole.
    breaks = np.flatnonzero((np.diff(theirs - ours) != 0) | (np.diff(ours) > 2 * _GRAM + 3 * stride)) + 1
    found = []
    for first, last in pairwise([0, *breaks, len(ours)] if len(ours) else []):
        places, shift = ours[first:last], theirs[first] - ours[first]
        for word in range(*np.searchsorted(offsets, places[[0, -1]], "right")):
            token, before = offsets[word] + shift, np.searchsorted(places, offsets[word])
            frame = (heard_at[token - 1] + heard_at[token] + 1) // 2
            found.append((word, frame, stride * min(before, len(places) - before)))
    return _Cuts(*np.array(found, np.int64).reshape(-1, 3).T)


def _common_runs(written: list[int], heard: list[int], stride: int) -> tuple[IntArray, IntArray]:
    """Where the runs of a longest common subsequence begin, on each side.

    Edit distance would not do: it gives up matches to pair an untranscribed stretch with a passage that was not said.
    """
    from rapidfuzz.distance import LCSseq

    numbers: dict[tuple[int, ...], int] = {}
    ours, theirs = (
        np.array([numbers.setdefault(tuple(tokens[k : k + _GRAM]), len(numbers)) for k in range(len(tokens))], np.int64)
        for tokens in (written, heard)
    )
    # Sampling by a run's number, not by its place, picks the same runs on both sides.
    ours_kept, theirs_kept = np.flatnonzero(ours % stride == 0), np.flatnonzero(theirs % stride == 0)
    blocks = LCSseq.editops(ours[ours_kept].tolist(), theirs[theirs_kept].tolist()).as_matching_blocks()
    pairs = np.array([(a + k, b + k) for a, b, size in blocks for k in range(size)], np.int64).reshape(-1, 2)
    return ours_kept[pairs[:, 0]], theirs_kept[pairs[:, 1]]


def _best_cut(piece: Piece, cuts: _Cuts, size: int) -> tuple[int, int] | None:
    """The word and the frame at which to cut a piece, if it should be cut."""
    words, frames = piece
    if size <= _SMALL_PIECE or words.stop - words.start < 2:
        return None
    inside = np.arange(np.searchsorted(cuts.words, words.start, "right"), np.searchsorted(cuts.words, words.stop))
    inside = inside[(frames.start < cuts.frames[inside]) & (cuts.frames[inside] < frames.stop)]
    least = _AGREEMENT if size <= _LARGEST_PIECE else min(_AGREEMENT, cuts.agreement[inside].max(initial=0))
    anchors, middle = inside[cuts.agreement[inside] >= least], (frames.start + frames.stop) // 2
    if len(anchors):
        best = anchors[np.abs(cuts.frames[anchors] - middle).argmin()]
        return int(cuts.words[best]), int(cuts.frames[best])
    return ((words.start + words.stop) // 2, middle) if size > _LARGEST_PIECE else None
