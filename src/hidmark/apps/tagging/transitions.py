"""Second-order transitions, from counts of three tags in a row."""

import numpy as np

from hidmark.apps.tagging.kernels.search import Trigrams
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.inference import Chain
from hidmark.transitions import Sparse

#: Log weights are multiples of this, so that their sums are exact and a tie never depends on the sentences before.
_GRAIN = 1 / 1024
#: The neighbouring words already say much of what their tags would.
_STRENGTH = 0.5
#: Stands in for 0 in forward-backward, whose scaling needs every weight to be positive.
_LEAST_WEIGHT = 1e-30


def count_trigrams(tags: IntArray, n_tags: int) -> IntArray:
    """Rows of (first, second, third, count), for tags with two boundaries before, between and after sentences.

    A negative tag is unknown, and is passed over.
    """
    shape, known = (n_tags + 1,) * 3, tags[tags >= 0]
    cells, counts = np.unique(np.ravel_multi_index((known[:-2], known[1:-1], known[2:]), shape), return_counts=True)
    return np.column_stack([*np.unravel_index(cells, shape), counts])


def _smooth(counts: AnyArray, fallback: FloatArray) -> FloatArray:
    """Witten-Bell: a context that was followed by many different tags leans more on the shorter context."""
    trust = 4 * np.maximum(np.count_nonzero(counts, axis=1), 1)[:, None]
    return (counts + trust * fallback) / (counts.sum(axis=1, keepdims=True) + trust)


def log_weights(trigrams: IntArray, n_tags: int, legal: BoolArray | None = None) -> Trigrams:
    """log(P(tag | the two before) / P(tag)), weakened. The words' scores hold each tag's own frequency.

    A move that is not `legal` has -inf.
    """
    size = n_tags + 1
    first, second, third, counts = trigrams.T
    pairs = np.bincount(second * size + third, counts, size * size).reshape(size, size)
    prior = (pairs.sum(axis=0) + 1) / (pairs.sum() + size)
    after_one = _smooth(pairs, prior)
    contexts, places = np.unique(first * size + second, return_inverse=True)
    triples = np.bincount(places * size + third, counts, len(contexts) * size).reshape(-1, size)
    probs = np.concatenate([after_one, _smooth(triples, after_one[contexts % size])])
    row_of = np.tile(np.arange(size, dtype=np.int32), (size, 1))
    row_of.flat[contexts] = size + np.arange(len(contexts))
    table = np.rint(_STRENGTH * np.log(probs / prior) / _GRAIN) * _GRAIN
    table[row_of[:-1, -1], -1] = 0.0  # the second boundary after a sentence is certain
    if legal is not None:
        table[~np.concatenate([legal, legal[contexts % size]])] = -np.inf
    return Trigrams(row_of, table.astype(np.float32))


def exponentiate(log: Trigrams) -> Trigrams:
    return log._replace(table=np.maximum(np.exp(log.table), np.float32(_LEAST_WEIGHT)))


def as_chain(log: Trigrams) -> Chain:
    """The same weights as a first-order chain. State `previous * tags + tag` has the boundary as last `previous`."""
    n = len(log.row_of) - 1
    after: AnyArray = log.table[log.row_of].astype(np.float64)
    previous, tag, following = np.indices((n + 1, n, n)).reshape(3, -1)
    arcs = Sparse.of((n + 1) * n, previous * n + tag, tag * n + following, np.exp(after[previous, tag, following]))
    log_start = np.concatenate([np.full(n * n, -np.inf), after[n, n, :n]])
    return Chain(log_start, arcs, after[:, :n, n].ravel(), np.tile(np.arange(n), n + 1))
