"""A profile from one sequence and a substitution matrix."""

import os
from dataclasses import dataclass

import numpy as np

from hidmark.apps.profile.alphabets import AMINO, Alphabet
from hidmark.apps.profile.building import completed
from hidmark.apps.profile.kernels.layout import DM, MD, MM
from hidmark.apps.profile.model import MAX_NODES, Profile
from hidmark.apps.profile.sequences import Record
from hidmark.arrays import AnyArray, FloatArray
from hidmark.errors import DataError, FormatError, ModelError, argument, extra
from hidmark.runtime.files import PathLike

#: Lower triangles, in the alphabets' order. BLOSUM62 is Henikoff and Henikoff's (1992), the PAMs are Dayhoff's
#: (1978), and DNA1 is nhmmer's. Biopython has HMMER's other matrices.
_MATRICES = {
    "BLOSUM62": """
         4
         0  9
        -2 -3  6
        -1 -4  2  5
        -2 -2 -3 -3  6
         0 -3 -1 -2 -3  6
        -2 -3 -1  0 -1 -2  8
        -1 -1 -3 -3  0 -4 -3  4
        -1 -3 -1  1 -3 -2 -1 -3  5
        -1 -1 -4 -3  0 -4 -3  2 -2  4
        -1 -1 -3 -2  0 -3 -2  1 -1  2  5
        -2 -3  1  0 -3  0  1 -3  0 -3 -2  6
        -1 -3 -1 -1 -4 -2 -2 -3 -1 -3 -2 -2  7
        -1 -3  0  2 -3 -2  0 -3  1 -2  0  0 -1  5
        -1 -3 -2  0 -3 -2  0 -3  2 -2 -1  0 -2  1  5
         1 -1  0  0 -2  0 -1 -2  0 -2 -1  1 -1  0 -1  4
         0 -1 -1 -1 -2 -2 -2 -1 -1 -1 -1  0 -1 -1 -1  1  5
         0 -1 -3 -2 -1 -3 -3  3 -2  1  1 -3 -2 -2 -3 -2  0  4
        -3 -2 -4 -3  1 -2 -2 -3 -3 -2 -1 -4 -4 -2 -3 -3 -2 -3 11
        -2 -2 -3 -2  3 -3  2 -1 -2 -1 -1 -2 -3 -1 -2 -2 -2 -1  2  7
    """,
    "PAM120": """
         3
        -3  9
         0 -7  5
         0 -7  3  5
        -4 -6 -7 -7  8
         1 -4  0 -1 -5  5
        -3 -4  0 -1 -3 -4  7
        -1 -3 -3 -3  0 -4 -4  6
        -2 -7 -1 -1 -7 -3 -2 -3  5
        -3 -7 -5 -4  0 -5 -3  1 -4  5
        -2 -6 -4 -3 -1 -4 -4  1  0  3  8
        -1 -5  2  1 -4  0  2 -2  1 -4 -3  4
         1 -4 -3 -2 -5 -2 -1 -3 -2 -3 -3 -2  6
        -1 -7  1  2 -6 -3  3 -3  0 -2 -1  0  0  6
        -3 -4 -3 -3 -5 -4  1 -2  2 -4 -1 -1 -1  1  6
         1  0  0 -1 -3  1 -2 -2 -1 -4 -2  1  1 -2 -1  3
         1 -3 -1 -2 -4 -1 -3  0 -1 -3 -1  0 -1 -2 -2  2  4
         0 -3 -3 -3 -3 -2 -3  3 -4  1  1 -3 -2 -3 -3 -2  0  5
        -7 -8 -8 -8 -1 -8 -3 -6 -5 -3 -6 -4 -7 -6  1 -2 -6 -8 12
        -4 -1 -5 -5  4 -6 -1 -2 -5 -2 -4 -2 -6 -5 -5 -3 -3 -3 -2  8
    """,
    "PAM240": """
         2
        -2 12
         0 -5  4
         0 -6  4  4
        -4 -5 -6 -6  9
         1 -4  1  0 -5  5
        -1 -4  1  1 -2 -2  7
        -1 -2 -2 -2  1 -3 -3  5
        -1 -6  0  0 -5 -2  0 -2  5
        -2 -6 -4 -3  2 -4 -2  2 -3  6
        -1 -5 -3 -2  0 -3 -2  2  0  4  7
         0 -4  2  1 -4  0  2 -2  1 -3 -2  2
         1 -3 -1 -1 -5 -1  0 -2 -1 -3 -2 -1  6
         0 -6  2  3 -5 -1  3 -2  1 -2 -1  1  0  4
        -2 -4 -1 -1 -5 -3  2 -2  3 -3  0  0  0  1  6
         1  0  0  0 -3  1 -1 -1  0 -3 -2  1  1 -1  0  2
         1 -2  0  0 -3  0 -1  0  0 -2 -1  0  0 -1 -1  1  3
         0 -2 -2 -2 -1 -1 -2  4 -3  2  2 -2 -1 -2 -3 -1  0  4
        -6 -8 -7 -7  0 -7 -3 -5 -4 -2 -4 -4 -6 -5  2 -3 -5 -6 17
        -4  0 -4 -4  7 -5  0 -1 -5 -1 -3 -2 -5 -4 -4 -3 -3 -3  0 10
    """,
    "DNA1": "41  -32 39  -26 -38 46  -26 -17 -31 39",
}


@dataclass(frozen=True)
class Substitution:
    """(N_CODES, size) chances of each residue given the query's; and the chances of opening and extending a gap."""

    alphabet: Alphabet
    emissions: FloatArray
    popen: float
    pextend: float

    @classmethod
    def of(cls, alphabet: Alphabet, mx: PathLike | None, popen: float | None, pextend: float | None) -> "Substitution":
        """`mx` is a matrix's name or file. Where an argument is None, HMMER's default is taken."""
        defaults = ("BLOSUM62", 0.02, 0.4) if alphabet is AMINO else ("DNA1", 0.03125, 0.75)
        popen, pextend = defaults[1] if popen is None else popen, defaults[2] if pextend is None else pextend
        for name, chance, limit in (("popen", popen, 0.5), ("pextend", pextend, 1)):
            if not 0 <= chance < limit:
                raise ModelError(f"{argument(name, chance)} must be at least 0 and below {limit}.")
        joint = alphabet.members @ _joint_chances(_scores(mx or defaults[0], alphabet), alphabet)
        # No residue is aligned to a query's `*`.
        return cls(alphabet, joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300), popen, pextend)

    def profile(self, query: Record, codes: AnyArray, seed: int) -> Profile:
        nodes, alphabet = len(codes), self.alphabet
        if not (codes < alphabet.stop).any() or nodes > MAX_NODES:
            raise DataError(f"The query {query.name} must have from 1 to {MAX_NODES:,} residues.")
        gaps = [1 - self.pextend, self.pextend] * 2
        moves = np.tile([1 - 2 * self.popen, self.popen, self.popen, *gaps], (nodes + 1, 1))
        moves[-1, MM], moves[-1, MD], moves[-1, DM:] = 1 - self.popen, 0, (1, 0)
        match, letters = self.emissions[codes], np.frombuffer(alphabet.letters.encode(), np.uint8)[codes]
        is_conserved = (match * alphabet.members[codes]).sum(axis=1) >= alphabet.conserved
        consensus = np.where(is_conserved, letters, letters | 32).tobytes().decode()
        bare = Profile(
            query.name,
            alphabet.name,
            match,
            np.tile(alphabet.background, (nodes + 1, 1)),
            moves,
            accession=query.accession,
            description=query.description,
            columns={"CONS": tuple(consensus)},
            notes=(("NSEQ", "1"),),
        )
        return completed(bare, seed)


def _scores(mx: PathLike, alphabet: Alphabet) -> FloatArray:
    name = str(mx).upper()
    own = [key for key in _MATRICES if (key == "DNA1") != (alphabet is AMINO)]
    if name in own:
        scores, lower = np.zeros((alphabet.size,) * 2), np.tril_indices(alphabet.size)
        scores[lower] = scores.T[lower] = np.array(_MATRICES[name].split(), float)
        return scores
    with extra("bio"):
        from Bio.Align import substitution_matrices

    known = substitution_matrices.load()
    if name not in known and not os.path.exists(mx):
        raise ModelError(f"{argument('mx', str(mx))} is neither a file nor one of {', '.join(sorted({*own, *known}))}.")
    try:
        matrix = substitution_matrices.load(name) if name in known else substitution_matrices.read(mx)
        letters = alphabet.plain if alphabet is AMINO else "ACGT"
        return np.array([[matrix[a, b] for b in letters] for a in letters], float)
    except (ValueError, IndexError, KeyError, AssertionError):
        raise FormatError(f"{mx} is not a matrix with a score for each pair of {alphabet.plain}.") from None


def _joint_chances(scores: FloatArray, alphabet: Alphabet) -> FloatArray:
    """The chances of aligned pairs that have these log-odds, at the one scale that makes them sum to 1."""
    pairs = np.outer(alphabet.background, alphabet.background)
    if not (pairs * scores).sum() < 0 < scores.max():
        raise ModelError("A substitution matrix must have a positive score, and a negative one on average.")
    # The sum is convex in the scale, so Newton's method comes down to the positive root from above.
    scale = -np.log(pairs.min()) / scores.max()
    for _ in range(50):
        joint = pairs * np.exp(scale * scores)
        scale -= (joint.sum() - 1) / (joint * scores).sum()
    return joint
