"""A profile from a multiple alignment."""

import math
from collections.abc import Mapping

import numpy as np

from hidmark.apps.profile import priors
from hidmark.apps.profile.alignments import Alignment
from hidmark.apps.profile.alphabets import AMINO, Alphabet, alphabet_named, judge_alphabet
from hidmark.apps.profile.calibration import calibrate
from hidmark.apps.profile.counting import count
from hidmark.apps.profile.kernels.layout import DM, IM, MD, MI
from hidmark.apps.profile.model import MAX_NODES, Profile
from hidmark.apps.profile.scoring import longest_hit, occupancy
from hidmark.arrays import FloatArray, whole_number
from hidmark.errors import DataError, ModelError, argument

#: However short a profile is, a perfect match should gain about this many bits over the cost of starting.
_LEAST_BITS = 45.0


def build(
    alignment: Alignment | Mapping[str, str],
    name: str | None = None,
    *,
    alphabet: str | None = None,
    symfrac: float = 0.5,
    fragthresh: float = 0.5,
    hand: bool = False,
    seed: int = 42,
) -> Profile:
    """Estimate and calibrate a profile, with hmmbuild's defaults.

    Parameters
    ----------
    alphabet : "amino", "DNA" or "RNA"; by default, judged from the residues
    symfrac : a column is a node if this weighted share of the sequences has a residue there
    fragthresh : a sequence with residues in at most this share of the columns is a fragment: its end gaps are ignored
    hand : the nodes are the columns that the alignment's reference line marks
    """
    alignment = alignment if isinstance(alignment, Alignment) else Alignment.of(alignment)
    for option, share in {"symfrac": symfrac, "fragthresh": fragthresh}.items():
        if not 0 <= share <= 1:
            raise ModelError(f"{option} is {share}, but it must be from 0 to 1.")
    residues = alphabet_named(alphabet) if alphabet else _judge_alphabet(alignment)
    prior = priors.PROTEIN if residues is AMINO else priors.NUCLEOTIDE
    counts = count(alignment, residues, symfrac, fragthresh, hand)
    if len(counts.match) > MAX_NODES:
        raise DataError(f"{alignment.name} would give {len(counts.match):,} nodes, but the limit is {MAX_NODES:,}.")
    n_sequences = len(alignment.rows)
    effective = _effective_sequences(counts.match, n_sequences, prior, residues)
    scale = effective / n_sequences
    match, insert = prior.match.posterior_mean(counts.match * scale), prior.insert.posterior_mean(counts.insert * scale)
    columns = {"MAP": tuple(map(str, (counts.columns + 1).tolist()))}
    if alignment.mask:
        columns["MM"] = tuple(alignment.mask[column].replace(".", "-") for column in counts.columns)
        match[[mark == "m" for mark in columns["MM"]]] = residues.background
    bare = Profile(
        "_".join((name or alignment.name).split()),
        residues.name,
        match,
        insert,
        _estimate_moves(counts.moves * scale, prior),
        accession=alignment.accession,
        description=alignment.description,
        cutoffs=alignment.cutoffs,
        columns=columns,
        notes=(("NSEQ", str(n_sequences)), ("EFFN", f"{effective:f}"), ("CKSUM", str(counts.checksum))),
    )
    return completed(bare, seed)


def completed(profile: Profile, seed: int) -> Profile:
    """With what follows from its parameters: its composition, its statistics and, for DNA, its longest likely hit."""
    composition = _mean_emission(profile.match, profile.insert, profile.transitions)
    longest = None if profile.residues is AMINO else longest_hit(profile.transitions)
    total_bits = _bits_per_node(profile.match, profile.residues) * len(profile)
    statistics = calibrate(profile.scoring, total_bits, whole_number("seed", seed, 0, 2**32 - 1))
    return profile.replace(composition=composition, max_length=longest, statistics=statistics)


def _judge_alphabet(alignment: Alignment) -> Alphabet:
    alphabet = judge_alphabet("".join(row.residues for row in alignment.rows[:1000]))
    if alphabet is None:
        choices = " or ".join(argument("alphabet", name) for name in ("DNA", "amino"))
        raise DataError(f"The letters of {alignment.name} could be nucleotides or amino acids. Give {choices}.")
    return alphabet


def _bits_per_node(match: FloatArray, alphabet: Alphabet) -> float:
    return float((match * np.log2(np.maximum(match, 1e-300) / alphabet.background)).sum() / len(match))


def _effective_sequences(counts: FloatArray, n_sequences: int, prior: priors.Prior, alphabet: Alphabet) -> float:
    """How many the sequences may count as, to leave a profile vague enough to find distant relatives."""
    nodes = len(counts)
    target = max(prior.bits_per_node, (_LEAST_BITS + math.log2(nodes * (nodes + 1) / 2)) / nodes)

    def is_too_sharp(effective: float) -> bool:
        return _bits_per_node(prior.match.posterior_mean(counts * (effective / n_sequences)), alphabet) > target

    low, high = 0.0, float(n_sequences)
    if not is_too_sharp(high):
        return high
    while high - low >= 0.01:
        middle = (low + high) / 2
        low, high = (low, middle) if is_too_sharp(middle) else (middle, high)
    return (low + high) / 2


def _mean_emission(match: FloatArray, insert: FloatArray, moves: FloatArray) -> FloatArray:
    matched = occupancy(moves)
    inserted = np.append(1.0, matched) * moves[:, MI] / moves[:, IM]
    total = np.einsum("n,nx->x", matched, match) + np.einsum("n,nx->x", inserted, insert)
    return total / total.sum()


def _estimate_moves(counts: FloatArray, prior: priors.Prior) -> FloatArray:
    groups = np.split(counts, [IM, DM], axis=1)
    moves = np.hstack([mixture.posterior_mean(group) for mixture, group in zip(prior.moves, groups)])
    # There is no delete state before the first node or after the last.
    moves[-1, MD] = 0
    moves[-1, :IM] /= moves[-1, :IM].sum()
    moves[[0, -1], DM:] = 1, 0
    return moves
