"""What a search finds, and which of it is reported."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hidmark.apps.profile.options import Options
from hidmark.apps.profile.scoring import Consensus
from hidmark.arrays import AnyArray

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame


class Entry(NamedTuple):
    """A sequence or a profile, as the tables describe it."""

    name: str
    accession: str
    description: str
    length: int


class Display(NamedTuple):
    """An alignment's four lines, of equal length."""

    profile: str
    agreement: str
    sequence: str
    confidence: str


def confidence_marks(posteriors: AnyArray) -> AnyArray:
    """The characters 0 to 9 and *, for posteriors rounded to tenths."""
    return np.frombuffer(b"0123456789*", np.uint8)[(posteriors * 10 + 0.5).astype(np.int64).clip(0, 10)]


@dataclass(slots=True, eq=False)
class Domain:
    """One match of a profile. Positions count from 1, and run downwards on the reverse strand. Scores are bits."""

    env_from: int
    env_to: int
    ali_from: int
    ali_to: int
    hmm_from: int
    hmm_to: int
    #: The mean posterior of the envelope's residues.
    accuracy: float
    #: Each aligned residue's code; and its node (negative for an insert) and posterior.
    codes: AnyArray = field(repr=False)
    path: AnyArray = field(repr=False)
    consensus: Consensus = field(repr=False)
    score: float = 0.0
    bias: float = 0.0
    log_p: float = 0.0
    i_evalue: float = math.nan
    c_evalue: float = math.nan
    reported: bool = True
    included: bool = False

    def display(self) -> Display:
        nodes = self.path[:, 0].astype(np.int64)
        matched, nodes = nodes > 0, np.abs(nodes)
        columns = nodes - self.hmm_from + np.cumsum(~matched)
        lines = np.empty((4, columns[-1] + 1), np.uint8)
        lines.T[:] = tuple(b". -.")
        letters = np.frombuffer(self.consensus.letters.encode("ascii", "replace"), np.uint8)
        is_node = np.ones(lines.shape[1], bool)
        is_node[columns[~matched]] = False
        lines[0, is_node] = letters[self.hmm_from - 1 : self.hmm_to]
        residues, expected = np.frombuffer(self.consensus.residues.encode(), np.uint8)[self.codes], letters[nodes - 1]
        similar = np.where(self.consensus.favoured[nodes - 1, self.codes], ord("+"), ord(" "))
        lines[1, columns[matched]] = np.where(residues | 32 == expected | 32, expected, similar)[matched]
        lines[2, columns] = np.where(matched, residues, residues | 32)  # bit 5 makes a letter lower case
        lines[3, columns] = confidence_marks(self.path[:, 1])
        return Display(*(line.tobytes().decode() for line in lines))


@dataclass(slots=True, eq=False)
class Hit:
    """A target that matches the query. `domains` has all that were found; each says whether it is reported."""

    target: Entry
    score: float
    bias: float
    log_p: float
    domains: list[Domain]
    #: The expected number of domains; and how many regions were found, needed clustering, and overlap.
    expected: float
    regions: int
    clustered: int
    overlaps: int
    #: The profile's own (sequence, domain) thresholds, if those are in use.
    cutoffs: tuple[float, float] | None = field(default=None, repr=False)
    evalue: float = math.nan
    included: bool = False

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def best_domain(self) -> Domain:
        return max(self.domains, key=lambda domain: domain.score)

    @property
    def reported_domains(self) -> list[Domain]:
        return [domain for domain in self.domains if domain.reported]

    def is_reportable(self, options: Options, size: float) -> bool:
        least = self.cutoffs[0] if self.cutoffs else options.T
        return _passes(self.score, math.exp(self.log_p) * size, least, options.E)


def _passes(score: float, evalue: float, least_score: float | None, most_evalue: float) -> bool:
    return evalue <= most_evalue if least_score is None else score >= least_score


@dataclass(frozen=True, eq=False)
class Hits:
    """A query's reported hits, best first. `Z` and `domZ` are the sizes that their E-values assume."""

    query: Entry
    hits: list[Hit]
    n_targets: int
    Z: float
    domZ: float

    @classmethod
    def of(cls, query: Entry, found: list[Hit], n_targets: int, size: float, options: Options, loci: bool) -> "Hits":
        """Apply the thresholds. With `loci`, each domain is a finding of its own, and is judged as a sequence is."""
        hits = sorted((hit for hit in found if hit.is_reportable(options, size)), key=lambda hit: (hit.log_p, hit.name))
        domain_size = size if loci else options.domZ or len(hits)
        for hit in hits:
            hit.evalue = math.exp(hit.log_p) * size
            hit.included = bool(hit.cutoffs) or _passes(hit.score, hit.evalue, options.incT, options.incE)
            _judge_domains(hit, size, domain_size, options, loci)
        return cls(query, hits, n_targets, size, domain_size)

    def by_locus(self) -> "Hits":
        """For a nucleotide search: each reported locus as a hit of its own, as nhmmer lists them."""
        loci = [
            Hit(hit.target, d.score, d.bias, d.log_p, [d], 1.0, 1, 0, 0, hit.cutoffs, d.i_evalue, d.included)
            for hit in self
            for d in hit.reported_domains
        ]
        return replace(self, hits=sorted(loci, key=lambda locus: (locus.log_p, locus.name)))

    def __len__(self) -> int:
        return len(self.hits)

    def __iter__(self) -> Iterator[Hit]:
        return iter(self.hits)

    def __getitem__(self, index: int) -> Hit:
        return self.hits[index]

    def __repr__(self) -> str:
        return f"Hits({self.query.name!r}: {len(self)} reported, {sum(hit.included for hit in self)} significant)"

    def to_frame(self) -> "IntoDataFrame":
        """A data frame with a row for each reported domain."""
        from hidmark.results import make_frame  # here, to keep it out of the commands' start-up

        pairs = [(hit, domain) for hit in self for domain in hit.reported_domains]
        columns = {
            "query": np.array([self.query.name] * len(pairs), object),
            "target": np.array([hit.name for hit, _ in pairs], object),
            "target_evalue": np.array([hit.evalue for hit, _ in pairs]),
            "target_score": np.array([hit.score for hit, _ in pairs]),
        }
        ends = [f"{span}_{end}" for span in ("hmm", "ali", "env") for end in ("from", "to")]
        for name in ("score", "bias", "c_evalue", "i_evalue", *ends):
            columns[name] = np.array([getattr(domain, name) for _, domain in pairs])
        return make_frame(columns)


def _judge_domains(hit: Hit, size: float, domain_size: float, options: Options, loci: bool) -> None:
    report, include = (options.domT, options.domE), (options.incdomT, options.incdomE)
    if loci:
        report, include = (options.T, options.E), (options.incT, options.incE)
    if hit.cutoffs:
        report = include = (hit.cutoffs[1], 0.0)
    # Overlapping envelopes can arrive at one alignment, which is reported once.
    seen = set()
    for domain in sorted(hit.domains, key=lambda domain: -domain.score):
        chance, ends = math.exp(domain.log_p), (domain.ali_from, domain.ali_to)
        domain.i_evalue, domain.c_evalue = chance * size, chance * domain_size
        is_new = ends not in seen
        domain.reported = is_new and _passes(domain.score, domain.c_evalue, *report)
        domain.included = is_new and hit.included and _passes(domain.score, domain.c_evalue, *include)
        seen.add(ends)
