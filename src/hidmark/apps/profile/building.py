"""A profile from a multiple alignment."""

import math
from collections.abc import Mapping

import numpy as np

from hidmark.apps.profile import priors
from hidmark.apps.profile.alignments import Alignment
from hidmark.apps.profile.alphabets import AMINO, DNA, INVALID, RNA, Alphabet, alphabet_named, looks_nucleic
from hidmark.apps.profile.calibration import calibrate
from hidmark.apps.profile.counting import count
from hidmark.apps.profile.kernels.layout import DM, IM, MD, MI
from hidmark.apps.profile.model import MAX_NODES, Profile
from hidmark.apps.profile.scoring import occupancy
from hidmark.arrays import FloatArray, whole_number
from hidmark.errors import DataError, ModelError

#: However short a profile is, a perfect match should gain about this many bits over the cost of starting.
_LEAST_BITS = 45.0


def build(
    alignment: Alignment | Mapping[str, str],
    name: str | None = None,
    *,
    alphabet: str | None = None,
    symfrac: float = 0.5,
    fragthresh: float = 0.5,
    seed: int = 42,
) -> Profile:
    """Estimate and calibrate a profile, with hmmbuild's defaults.

    Parameters
    ----------
    alphabet : "amino", "DNA" or "RNA"; by default, judged from the residues
    symfrac : a column is a node if this weighted share of the sequences has a residue there
    fragthresh : a sequence with residues in at most this share of the columns is a fragment: its end gaps are ignored
    """
    alignment = alignment if isinstance(alignment, Alignment) else Alignment.of(alignment)
    for option, share in {"symfrac": symfrac, "fragthresh": fragthresh}.items():
        if not 0 <= share <= 1:
            raise ModelError(f"{option} is {share}, but it must be from 0 to 1.")
    residues = alphabet_named(alphabet) if alphabet else _judge_alphabet(alignment)
    prior = priors.PROTEIN if residues is AMINO else priors.NUCLEOTIDE
    counts = count(alignment, residues, symfrac, fragthresh)
    if len(counts.match) > MAX_NODES:
        raise DataError(f"{alignment.name} would give {len(counts.match):,} nodes, but the limit is {MAX_NODES:,}.")
    scale = _entropy_scale(counts.match, prior, residues)
    match, insert = prior.match.posterior_mean(counts.match * scale), prior.insert.posterior_mean(counts.insert * scale)
    moves = _estimate_moves(counts.moves * scale, prior)
    profile = Profile(
        name or alignment.name,
        residues.name,
        match,
        insert,
        moves,
        composition=_mean_emission(match, insert, moves),
        accession=alignment.accession,
        description=alignment.description,
        cutoffs=alignment.cutoffs,
        columns={"MAP": tuple(map(str, counts.columns + 1))},
        notes=(("NSEQ", str(len(alignment.rows))), ("EFFN", f"{scale * len(alignment.rows):f}")),
    )
    total_bits = _bits_per_node(profile.match, residues) * len(profile)
    return profile.replace(statistics=calibrate(profile.scoring, total_bits, whole_number("seed", seed, 0)))


def _judge_alphabet(alignment: Alignment) -> Alphabet:
    text = "".join(row.residues for row in alignment.rows[:1000]).upper()
    codes = AMINO.encode(text)
    if not looks_nucleic(codes[codes != INVALID]):
        return AMINO
    return RNA if text.count("U") > text.count("T") else DNA


def _bits_per_node(match: FloatArray, alphabet: Alphabet) -> float:
    return float((match * np.log2(match / alphabet.background)).sum(axis=1).mean())


def _entropy_scale(counts: FloatArray, prior: priors.Prior, alphabet: Alphabet) -> float:
    """The factor on the counts that leaves a profile vague enough to find distant relatives."""
    nodes = len(counts)
    target = max(prior.bits_per_node, (_LEAST_BITS + math.log2(nodes * (nodes + 1) / 2)) / nodes)

    def is_too_sharp(log_scale: float) -> bool:
        return _bits_per_node(prior.match.posterior_mean(counts * math.exp(log_scale)), alphabet) > target

    low, high = -16.0, 0.0
    if not is_too_sharp(high):
        return 1.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        low, high = (low, middle) if is_too_sharp(middle) else (middle, high)
    return math.exp((low + high) / 2)


def _mean_emission(match: FloatArray, insert: FloatArray, moves: FloatArray) -> FloatArray:
    matched = occupancy(moves)
    total = matched @ match + (np.append(1.0, matched) * moves[:, MI] / moves[:, IM]) @ insert
    return total / total.sum()


def _estimate_moves(counts: FloatArray, prior: priors.Prior) -> FloatArray:
    groups = np.split(counts, [IM, DM], axis=1)
    moves = np.hstack([mixture.posterior_mean(group) for mixture, group in zip(prior.moves, groups)])
    # There is no delete state before the first node or after the last.
    moves[-1, MD] = 0
    moves[-1, :IM] /= moves[-1, :IM].sum()
    moves[[0, -1], DM:] = 1, 0
    return moves
