"""Grouping contigs by codon usage: a mixture of multinomials, split too finely and then merged."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.genes.codes import AMINO_ACIDS
from hidmark.arrays import BoolArray, FloatArray, IntArray

# Two groups stay apart if that gains this many nats, and this many more for each codon of the smaller.
_LEAST_GAIN, _LEAST_GAIN_A_CODON = 200.0, 0.005
# Genes differ within one organism too, and so do contigs of a few genes. Their first so many codons need more.
_FEW_CODONS, _GAIN_IF_SHORT = 900, 0.02
_SPLIT_STEPS, _FINAL_STEPS, _POWER_STEPS = 6, 3, 8
_SYNONYMS = np.array([[a == b for a in AMINO_ACIDS[11]] for b in AMINO_ACIDS[11]], np.float32)


class _Split(NamedTuple):
    surplus: float  # the gain beyond what is required
    members: IntArray
    side: BoolArray


def split(counts: FloatArray, most: int) -> IntArray:
    """A label below `most` for each row of (contigs, codons) `counts`. It errs towards too many groups."""
    splits = [_best_split(counts, np.arange(len(counts)))]
    while len(splits) < most and max(one.surplus for one in splits) > 0:
        _, members, side = splits.pop(int(np.argmax([one.surplus for one in splits])))
        splits += [_best_split(counts, members[side]), _best_split(counts, members[~side])]
    labels = np.empty(len(counts), np.int64)
    for label, one in enumerate(splits):
        labels[one.members] = label
    return _refined(counts, labels, _FINAL_STEPS)


def merge(counts: FloatArray, labels: IntArray) -> IntArray:
    """Join the groups that could be of one organism, the closest first."""
    sizes = counts.sum(axis=1)
    allowances = np.bincount(labels, _LEAST_GAIN_A_CODON * sizes + _GAIN_IF_SHORT * np.minimum(sizes, _FEW_CODONS))
    sums, homes = group_sums(counts, labels).astype(np.float64), np.arange(len(allowances))
    while len(live := np.unique(homes)) > 1:
        a, b = live[np.array(np.triu_indices(len(live), 1))]
        fits = _log_likelihood(sums)
        gains = fits[a] + fits[b] - _log_likelihood(sums[a] + sums[b])
        ratios = gains / (_LEAST_GAIN + np.minimum(allowances[a], allowances[b]))
        if ratios.min() > 1:
            break
        kept, joined = a[ratios.argmin()], b[ratios.argmin()]
        sums[kept], allowances[kept] = sums[kept] + sums[joined], allowances[kept] + allowances[joined]
        homes[homes == joined] = kept
    return _refined(counts, homes[labels], _FINAL_STEPS)


def group_sums(counts: FloatArray, labels: IntArray) -> FloatArray:
    return (np.arange(labels.max(initial=0) + 1)[:, None] == labels).astype(counts.dtype) @ counts


def gain(counts: FloatArray, labels: IntArray) -> float:
    """How many nats better the groups explain their codons than one usage for all would."""
    sums = group_sums(counts, labels).astype(np.float64)
    return float(_log_likelihood(sums).sum() - _log_likelihood(sums.sum(axis=0)))


def _log_likelihood(sums: FloatArray) -> FloatArray:
    return (sums * _log_usage(sums)).sum(axis=-1)


def _log_usage(sums: FloatArray) -> FloatArray:
    """Of each codon, given its amino acid. The amino acids themselves tell more of the protein than of the organism."""
    return np.log((sums + 1) / ((sums + 1) @ _SYNONYMS))


def _refined(counts: FloatArray, labels: IntArray, steps: int) -> IntArray:
    """Hard EM: each contig moves to the group whose usage explains it best."""
    for _ in range(steps):
        before = np.unique(labels, return_inverse=True)[1]
        labels = (counts @ _log_usage(group_sums(counts, before)).T).argmax(axis=1)
        if np.array_equal(labels, before):
            break
    return labels


def _best_split(counts: FloatArray, members: IntArray) -> _Split:
    if len(members) < 2:
        return _Split(-np.inf, members, members < 0)
    counts = counts[members]
    side = _refined(counts, _principal_side(counts).astype(np.int64), _SPLIT_STEPS)
    required = _LEAST_GAIN + _LEAST_GAIN_A_CODON * np.bincount(side, counts.sum(axis=1)).min()
    return _Split(gain(counts, side) - required, members, side == 1)


def _principal_side(counts: FloatArray) -> BoolArray:
    """The side on which each contig lies along the first axis of a correspondence analysis."""
    expected = counts @ _SYNONYMS * np.exp(_log_usage(counts.sum(axis=0)))
    residuals = (counts - expected) / np.sqrt(expected + 1)
    scores = residuals @ residuals[np.square(residuals).sum(axis=1).argmax()]
    for _ in range(_POWER_STEPS):
        scores = residuals @ (scores @ residuals) / (np.abs(scores).max() + 1e-9)
    return scores > 0
