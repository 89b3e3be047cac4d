"""Reading the rows of scores in a text profile, which are nearly all of a library's bytes."""

import math

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars

_SPACE, _NEWLINE, _STAR, _PLUS, _MINUS, _POINT, _ZERO, _E = b" \n*+-.0e"
#: Rounding can leave the logarithm of a certainty a little on the wrong side of zero.
_LEAST_SCORE = -1e-3


@inline
def _skip_spaces(text: Pointer, i: int) -> int:
    while text[i] <= _SPACE and text[i] != _NEWLINE:
        i += 1
    return i


@inline
def _digits(text: Pointer, i: int, value: float) -> tuple[int, float, float]:
    """Append the digits at i to `value`. Return where they end, the value, and ten to the power of their number."""
    power = 1.0
    while 0 <= text[i] - _ZERO <= 9:
        i, value, power = i + 1, value * 10 + (text[i] - _ZERO), power * 10
    return i, value, power


@inline
def _signed(text: Pointer, i: int) -> tuple[int, float]:
    return i + (text[i] in (_PLUS, _MINUS)), -1.0 if text[i] == _MINUS else 1.0


@inline
def _number(text: Pointer, i: int) -> tuple[int, float]:
    """Where the next word ends, and its value: infinite for `*`, and NaN if it is not a number."""
    i = _skip_spaces(text, i)
    if text[i] == _STAR:
        return i + 1, math.inf if text[i + 1] <= _SPACE else math.nan
    i, sign = _signed(text, i)
    i, value, whole = _digits(text, i, 0.0)
    fraction = 1.0
    if text[i] == _POINT:
        i, value, fraction = _digits(text, i + 1, value)
    if text[i] | 32 == _E:
        i, direction = _signed(text, i + 1)
        i, exponent, _ = _digits(text, i, 0.0)
        value *= math.exp(direction * exponent * math.log(10))
    return i, sign * value / fraction if whole * fraction > 1 and text[i] <= _SPACE else math.nan


@inline
def _read_line(text: Pointer, i: int, node: int, scores: Pointer, count: int, labels: Pointer, n_labels: int) -> int:
    """Read a node's number (unless it is 0), its scores and its labels. Return the line's end, or -1 if it is wrong."""
    if node:
        i, number = _number(text, i)
        if number != node:
            return -1
    for k in range(count):
        i, scores[k] = _number(text, i)
        if not scores[k] > _LEAST_SCORE:
            return -1
    for k in range(n_labels):
        i = _skip_spaces(text, i)
        if text[i] == _NEWLINE:
            return -1
        labels[k] = text[i] if k else min(_digits(text, i, 0.0)[1], 2.0**31)
        while text[i] > _SPACE:
            i += 1
    i = _skip_spaces(text, i)
    return i if text[i] == _NEWLINE else -1


@inline
def read_scores(source: AnyArray, emissions: FloatArray, moves: FloatArray, labels: IntArray, stop: IntArray) -> int:
    """Read three rows for each node from text that ends with a line break. Return how many were right.

    `emissions` is (nodes + 1, 2, size), for match and insert states. Node 0's match row is the composition, and has
    no number and no labels. `labels[node]` gets the alignment column, then the first byte of each other label.
    `stop[0]` is the first row to read, and gets the offset at which reading stopped.
    """
    text, i, size = scalars(source), 0, emissions.shape[2]
    for row in range(stop[0], 3 * len(moves) + 1):
        while i < len(source) and text[i] <= _SPACE:
            i += 1
        node, kind = divmod(row, 3)
        stop[0] = i
        if i == len(source) or node == len(moves):
            return row
        scores = at(scalars(moves), node, 0) if kind == 2 else at(scalars(emissions), 2 * node + kind, 0)
        n_labels = labels.shape[1] if node and not kind else 0
        count = moves.shape[1] if kind == 2 else size
        i = _read_line(text, i, 0 if kind else node, scores, count, at(scalars(labels), node, 0), n_labels)
        if i < 0:
            return row
    return 0
