"""Codons and genetic codes. A codon is a number from 0 to 63, in the order AAA, AAC, ... TTT."""

from itertools import product

import numpy as np

from hidmark.apps.genes.kernels.frames import N_CODES, START, STOP
from hidmark.arrays import AnyArray, BoolArray
from hidmark.errors import ModelError

CODONS = ["".join(letters) for letters in product("ACGT", repeat=3)]
#: (64, 3) the bases of each codon.
BASES = np.array(list(product(range(4), repeat=3)))
START_CODONS = [CODONS.index(codon) for codon in ("ATG", "GTG", "TTG")]

_STANDARD = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"
_TGA = CODONS.index("TGA")
#: What each codon stands for, by the number of NCBI's translation table.
AMINO_ACIDS = {11: _STANDARD, 4: f"{_STANDARD[:_TGA]}W{_STANDARD[_TGA + 1 :]}"}


def check_code(code: int) -> int:
    if not isinstance(code, int | np.integer) or code not in AMINO_ACIDS:
        raise ModelError(f"The genetic code is {code!r}, but must be 11 (most prokaryotes) or 4 (TGA is tryptophan).")
    return int(code)


def stop_codons(code: int) -> BoolArray:
    return np.array([amino_acid == "*" for amino_acid in AMINO_ACIDS[code]])


def codon_roles(code: int) -> AnyArray:
    roles = np.zeros(N_CODES, np.uint8)
    roles[:64] = STOP * stop_codons(code)
    roles[START_CODONS] = START
    return roles
