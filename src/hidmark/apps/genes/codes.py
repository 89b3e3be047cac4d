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
_REASSIGNED = {11: {}, 4: {"TGA": "W"}, 15: {"TAG": "Q"}, 25: {"TGA": "G"}}
#: What each codon stands for, by the number of NCBI's translation table.
AMINO_ACIDS = {code: "".join(map(changes.get, CODONS, _STANDARD)) for code, changes in _REASSIGNED.items()}
#: Codes with different stop codons, and so different reading frames. Code 25 has the frames of code 4.
FRAME_CODES = (11, 4, 15)


def check_code(code: int) -> int:
    if not isinstance(code, int | np.integer) or code not in AMINO_ACIDS:
        raise ModelError(
            f"The genetic code is {code!r}, but must be 11 (most prokaryotes), 4 (TGA is tryptophan), "
            "15 (TAG is glutamine) or 25 (TGA is glycine)."
        )
    return int(code)


def stop_codons(code: int) -> BoolArray:
    return np.frombuffer(AMINO_ACIDS[code].encode(), np.uint8) == ord("*")


def codon_roles(code: int) -> AnyArray:
    roles = np.zeros(N_CODES, np.uint8)
    roles[:64] = STOP * stop_codons(code)
    roles[START_CODONS] = START
    return roles
