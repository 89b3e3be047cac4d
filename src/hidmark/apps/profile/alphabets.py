"""Residues, their ambiguity codes and their background frequencies."""

from collections.abc import Sequence

import numpy as np

from hidmark.apps.profile.kernels.layout import N_CODES
from hidmark.arrays import AnyArray
from hidmark.errors import ModelError

INVALID = 255
#: A peptide shorter than this may well use only letters that are nucleotide codes too.
_ENOUGH_FOR_CODES = 30


class Alphabet:
    """Codes count the plain residues first, then the ambiguous ones, then `*`."""

    def __init__(
        self, name: str, plain: str, ambiguous: dict[str, str], synonyms: dict[str, str], background: Sequence[float]
    ) -> None:
        self.name, self.plain, self.size = name, plain, len(plain)
        self.letters = plain + "".join(ambiguous) + "*"
        self.stop = len(self.letters) - 1
        self.background = np.array(background)
        #: A consensus residue at least this likely is written as a capital.
        self.conserved = 0.5 if name == "amino" else 0.9
        #: (N_CODES, size): which plain residues each code may stand for.
        self.members = np.zeros((N_CODES, self.size))
        for code, meaning in enumerate([*plain, *ambiguous.values()]):
            self.members[code, [plain.index(letter) for letter in meaning]] = 1
        #: (N_CODES, size): how each code divides among the plain residues: evenly, and as the background does.
        self.even_shares, self.likely_shares = _shares(self.members), _shares(self.members * self.background)
        self.shares_by_residue = self.likely_shares.T.copy()
        #: (N_CODES, size): times residue frequencies, this gives each code's odds against the background.
        self.odds_weights = self.members / np.maximum(self.members @ self.background, 1e-300)[:, None]
        #: Each code's number in HMMER's files. Those also have a gap after the plain residues, and a last for `~`.
        self.file_codes = np.arange(self.stop + 1) + (np.arange(self.stop + 1) >= self.size)
        self.n_file_codes = self.stop + 3
        table = bytearray([INVALID] * 256)
        for letter in [*self.letters, *synonyms]:
            table[ord(letter)] = table[ord(letter.lower())] = self.letters.index(synonyms.get(letter, letter))
        self._table = bytes(table)

    def encode(self, text: str) -> AnyArray:
        """The code of each character, in either case; INVALID where it has none."""
        return np.frombuffer(text.encode("ascii", "replace").translate(self._table), np.uint8)


def _shares(weights: AnyArray) -> AnyArray:
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


def _nucleic(name: str, fourth: str) -> Alphabet:
    codes = {"R": "AG", "Y": "CT", "M": "AC", "K": "GT", "S": "CG", "W": "AT"}
    codes |= {"H": "ACT", "B": "CGT", "V": "ACG", "D": "AGT", "N": "ACGT"}
    ambiguous = {code: meaning.replace("T", fourth) for code, meaning in codes.items()}
    return Alphabet(name, "ACG" + fourth, ambiguous, {"T": fourth, "U": fourth, "X": "N", "I": "A"}, [0.25] * 4)


# The composition of Swiss-Prot 50.8, which HMMER takes as its null model.
_PROTEIN_BACKGROUND = """0.0787945 0.0151600 0.0535222 0.0668298 0.0397062 0.0695071 0.0229198 0.0590092 0.0594422
0.0963728 0.0237718 0.0414386 0.0482904 0.0395639 0.0540978 0.0683364 0.0540687 0.0673417 0.0114135 0.0304133"""
_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_AMINO_CODES = {"B": "ND", "J": "IL", "Z": "QE", "O": "K", "U": "C", "X": _AMINO_ACIDS}

AMINO = Alphabet("amino", _AMINO_ACIDS, _AMINO_CODES, {}, list(map(float, _PROTEIN_BACKGROUND.split())))
DNA, RNA = _nucleic("DNA", "T"), _nucleic("RNA", "U")
_COMPLEMENTS = DNA.encode("TGCAYRKMSWDVBHN*").tobytes().ljust(256)
_BASES, _NUCLEOTIDES = AMINO.encode("ACGTUN"), AMINO.encode("ACGTUNRYMKSWHBVDX")


def reverse_complement(codes: AnyArray) -> AnyArray:
    return np.frombuffer(codes.tobytes().translate(_COMPLEMENTS), np.uint8)[::-1]


def alphabet_named(name: str) -> Alphabet:
    for alphabet in (AMINO, DNA, RNA):
        if alphabet.name.lower() == str(name).lower():
            return alphabet
    raise ModelError(f"The alphabet is {name!r}, but it must be amino, DNA or RNA.")


def looks_nucleic(amino_codes: AnyArray) -> bool:
    """Nucleotides are valid amino acids too, so only their frequency gives them away."""
    counts = np.bincount(amino_codes[:10_000], minlength=N_CODES)[_BASES]
    return bool(counts.sum() >= 0.95 * min(len(amino_codes), 10_000) and np.count_nonzero(counts[:5]) >= 3)


def judge_alphabet(text: str) -> Alphabet | None:
    """None where it could be either: mostly bases, but too few kinds of them, or with many ambiguity codes."""
    codes = AMINO.encode(text)
    codes = codes[codes < AMINO.stop]
    counts = np.bincount(codes, minlength=N_CODES)
    bases, kinds = counts[_BASES].sum() / max(len(codes), 1), np.count_nonzero(counts[_BASES[:5]])
    # E, F, I, L, P and Q are a third of a typical protein, and no nucleotide is written so.
    is_spelt_as_dna = counts[_NUCLEOTIDES].sum() == len(codes) >= _ENOUGH_FOR_CODES
    if looks_nucleic(codes) or (is_spelt_as_dna and bases >= 0.75 and kinds >= 4):
        return RNA if counts[_BASES[4]] > counts[_BASES[3]] else DNA
    return None if bases >= 0.95 or (is_spelt_as_dna and bases >= 0.5) else AMINO
