"""Tags that mark spans of words, such as B-PER I-PER O."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray

OUTSIDE = "O"
_TYPED = re.compile(r"[BIESLU]-.+")


class Letters(NamedTuple):
    """What marks a span's first, inner and last word, and a span of one word."""

    first: str
    inner: str
    last: str
    single: str


SCHEMES = {"BIO": Letters(*"BIIB"), "BIOES": Letters(*"BIES"), "BILOU": Letters(*"BILU")}
#: How far a step of training moves all tags of a type, against the further step of the tag itself.
_SHARED_BY_TYPE = 3.0
_OPENING, _CLOSING = "BSU", "ESLU"


def span_tags(counts: Counter[str]) -> set[str]:
    """Those of these tags that mark spans, and O; or none if most of the others, by their counts, do not."""
    if {"B", "I"} <= counts.keys() <= set("BIOES"):
        return set(counts)
    typed = set(filter(_TYPED.fullmatch, counts))
    return typed | {OUTSIDE} if 2 * sum(counts[tag] for tag in typed) > counts.total() - counts[OUTSIDE] else set()


def scheme_of(tags: set[str]) -> str:
    letters = {tag[0] for tag in tags}
    return "BIOES" if letters & set("ES") else "BILOU" if letters & set("LU") else "BIO"


def spans_in(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The (first, end, type) of each span. As in CoNLL's scorer, an I- with no beginning begins one."""
    first, kind = 0, None
    for place, tag in enumerate([*tags, OUTSIDE]):
        if kind is not None and (tag == OUTSIDE or tag[0] in _OPENING or tag[2:] != kind):
            yield first, place, kind
            kind = None
        if kind is None and tag != OUTSIDE:
            first, kind = place, tag[2:]
        if kind is not None and tag[0] in _CLOSING:
            yield first, place + 1, kind
            kind = None


def rewritten(tags: Sequence[str | None], scheme: str) -> list[str]:
    """The same spans, as a legal sequence of this scheme. A word with no tag is outside them."""
    letters, result = SCHEMES[scheme], [OUTSIDE] * len(tags)
    for first, end, kind in spans_in([tag or OUTSIDE for tag in tags]):
        marks = letters.first + letters.inner * (end - first - 2) + letters.last if end - first > 1 else letters.single
        result[first:end] = [f"{mark}-{kind}" if kind else mark for mark in marks]
    return result


def _parts(tags: Sequence[str]) -> tuple[AnyArray, AnyArray]:
    return np.array([tag[0] for tag in tags]), np.array([tag[2:] for tag in tags])


def kinship(tags: Sequence[str]) -> FloatArray:
    """How far a step of training for one tag moves each. Names are few, so B-PER and I-PER learn together."""
    letters, kinds = _parts(tags)
    inside = letters != OUTSIDE
    return np.eye(len(tags)) + _SHARED_BY_TYPE * (kinds[:, None] == kinds) * np.outer(inside, inside)


def legal_moves(tags: Sequence[str], scheme: str) -> BoolArray:
    """Which tag may follow which. The last row and column are the sentence's boundary."""
    letters, kinds = _parts([*tags, OUTSIDE])
    is_open, continues = np.isin(letters, ["B", "I"]), np.isin(letters, ["I", "E", "L"])
    may_stop = ~is_open | (scheme == "BIO")
    return np.where(continues, is_open[:, None] & (kinds[:, None] == kinds), may_stop[:, None])
