"""A profile HMM."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

import numpy as np

from hidmark.apps.profile.alphabets import Alphabet, alphabet_named
from hidmark.apps.profile.kernels.layout import DM, IM, MM
from hidmark.apps.profile.scoring import Scoring
from hidmark.arrays import FloatArray, check_shape, non_negative
from hidmark.errors import ModelError
from hidmark.values import Value

MAX_NODES = 100_000
STATISTICS, CUTOFFS = ("MSV", "VITERBI", "FORWARD"), ("GA", "TC", "NC")
#: Files round their logarithms to five decimals, and some programs to fewer.
_SUM_TOLERANCE = 1e-2
#: (7, 3): whether each move leaves the match, insert or delete state.
_MOVES_BY_STATE = np.repeat(np.eye(3), [IM - MM, DM - IM, 7 - DM], axis=0)


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Value):
    """A Plan7 profile of M nodes. Arrays hold probabilities.

    Parameters
    ----------
    alphabet : "amino", "DNA" or "RNA"
    match : (M, K) array
        A row of zeros is a node that matches nothing, as for the `*` that ends a query.
    insert : (M + 1, K) array
        Row 0 is the insert state before the first node.
    transitions : (M + 1, 7) array
        MM, MI, MD, IM, II, DM and DD out of each node. Row 0 leaves the begin state.
    statistics : (location, slope) of the scores of random sequences, for MSV, VITERBI and FORWARD
    cutoffs : (sequence, domain) bit scores, for any of GA, TC and NC
    composition : (K,) array, the mean emission
    max_length : the longest likely hit of a DNA profile
    columns : a label for each node, for any of MAP, CONS, RF, MM and CS
    notes : a file's other header lines, as (tag, text)
    """

    name: str
    alphabet: str
    match: FloatArray
    insert: FloatArray
    transitions: FloatArray
    statistics: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    accession: str = ""
    description: str = ""
    cutoffs: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    composition: FloatArray | None = None
    max_length: int | None = None
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    notes: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.name.split() != [self.name] or len(self.accession.split()) > 1:
            raise ModelError(f"A profile's name and accession are one word each: {self.name!r}, {self.accession!r}.")
        arrays = {name: non_negative(name, getattr(self, name), 2) for name in ("match", "insert", "transitions")}
        self.set_fields(**arrays, alphabet=self.residues.name, description=" ".join(self.description.splitlines()))
        nodes, size = len(self), self.residues.size
        if nodes > MAX_NODES:
            raise ModelError(f"{self.name} has {nodes:,} nodes, but the limit is {MAX_NODES:,}.")
        for name, shape in {"match": (nodes, size), "insert": (nodes + 1, size), "transitions": (nodes + 1, 7)}.items():
            check_shape(name, arrays[name], shape, f"{nodes} nodes and the {self.alphabet} alphabet")
        emitted = np.einsum("nk->n", self.match)  # several times faster than sum, on rows so short
        _check_sums("match emissions", emitted + (emitted == 0), 1)
        _check_sums("insert emissions", np.einsum("nk->n", self.insert), 0)
        _check_sums("transitions", self.transitions @ _MOVES_BY_STATE, 0)
        if any(len(labels) != nodes for labels in self.columns.values()):
            raise ModelError(f"Each of columns must have {nodes} labels, one for each node.")
        statistics = {name: tuple(self.statistics[name]) for name in STATISTICS if name in self.statistics}
        self.set_fields(statistics=statistics)
        if not all(math.isfinite(location + slope) and slope > 0 for location, slope in statistics.values()):
            raise ModelError(f"The statistics of {self.name} must be finite, and their slopes positive.")
        if self.composition is not None:
            self.set_fields(composition=non_negative("composition", self.composition, 1))
            check_shape("composition", self.composition, (size,), f"the {self.alphabet} residues")

    def __len__(self) -> int:
        return len(self.match)

    def __repr__(self) -> str:
        return f"Profile({self.name!r}, {len(self)} {self.alphabet} nodes)"

    def __getstate__(self) -> dict[str, object]:
        return self.fields()

    @property
    def residues(self) -> Alphabet:
        return alphabet_named(self.alphabet)

    @property
    def consensus(self) -> str:
        """Each node's likeliest residue, in capitals where it is well conserved."""
        if "CONS" in self.columns:
            return "".join(map(itemgetter(0), self.columns["CONS"]))
        letters = np.array(list(self.residues.plain))[self.match.argmax(axis=1)]
        conserved = self.match.max(axis=1) >= self.residues.conserved
        return "".join(np.where(conserved, letters, np.char.lower(letters)))

    @cached_property
    def scoring(self) -> Scoring:
        """The tables that the kernels read. They are kept for later searches."""
        return Scoring(self)


def _check_sums(what: str, sums: FloatArray, first_node: int) -> None:
    wrong = np.abs(sums - 1) > _SUM_TOLERANCE
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        raise ModelError(f"The {what} of node {place[0] + first_node} sum to {sums[place]:.4g}, not to 1.")
