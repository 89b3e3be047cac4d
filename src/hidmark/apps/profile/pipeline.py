"""One profile against many sequences: the filters, then domains and their scores, as HMMER defines them."""

import math
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from hidmark.apps.profile.clusters import envelopes_of
from hidmark.apps.profile.engine import Engine, Envelope
from hidmark.apps.profile.hits import Domain, Entry, Hit
from hidmark.apps.profile.model import STATISTICS, Profile
from hidmark.apps.profile.options import Options
from hidmark.apps.profile.sequences import Block, Record
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.errors import ModelError
from hidmark.runtime.workspace import Workspace

LN2 = math.log(2)
#: The prior odds that a domain is explained by its composition alone.
_LOG_OMEGA = math.log(1 / 256)


#: The location and slope of the scores of random sequences.
Fitted: TypeAlias = tuple[float, float]
#: A domain, its envelope's score and its composition's log-odds, in nats.
Scored: TypeAlias = tuple[Domain, float, float]


class Parse(NamedTuple):
    """What is found in one sequence, before it is scored as a whole."""

    forward: float
    composition: float
    domains: list[Scored]
    expected: float
    regions: int
    clustered: int


def null_score(length: int) -> float:
    return length * math.log(length / (length + 1)) - math.log(length + 1)


def entry_of(record: Record) -> Entry:
    return Entry(record.name, record.accession, record.description, len(record.residues))


class Pipeline:
    """For proteins: each sequence is one target."""

    finds_loci = False

    def __init__(self, profile: Profile, options: Options) -> None:
        if len(profile.statistics) < len(STATISTICS):
            raise ModelError(
                f"The profile {profile.name} lacks its STATS lines, so it has no E-values. Build it again."
            )
        if options.cutoffs and options.cutoffs not in profile.cutoffs:
            raise ModelError(f"The profile {profile.name} has no {options.cutoffs} cutoffs.")
        self.options, self.scoring = options, profile.scoring
        self.entry = Entry(profile.name, profile.accession, profile.description, len(profile))
        self.cutoffs = profile.cutoffs[options.cutoffs] if options.cutoffs else None
        self._tail = profile.statistics["FORWARD"]
        p_values = (options.F1, options.F2, options.F3) if options.filters else (1, 1, 1)
        self.cuts, self._forward_cut = _cuts(*p_values, *map(profile.statistics.get, STATISTICS))

    def targets(self, block: Block) -> tuple[AnyArray, IntArray]:
        """Residue codes, and the (start, stop) of each stretch to be searched."""
        return block.codes(self.scoring.alphabet), block.bounds

    def size(self, n_sequences: int, n_residues: int) -> float:
        """How many chances a database gives for a false hit."""
        return self.options.Z or n_sequences

    def hits(self, block: Block, parses: list[tuple[int, Parse]]) -> Iterator[tuple[int, Hit]]:
        """Each hit with its sequence's index, from the parses of the `targets` that have any."""
        for index, parse in parses:
            yield index, self._hit(entry_of(block.records[index]), parse)

    def run(self, codes: AnyArray, bounds: IntArray, part: slice) -> list[tuple[int, Parse]]:
        """Parse those of `bounds[part]` that pass the filters. Any thread may call this."""
        parses = []
        with Workspace.borrow() as space:
            engine = Engine(self.scoring, space)
            bias = self.options.filters and self.options.bias_filter
            passed, scores = engine.screen(codes, bounds[part], self.cuts, bias)
            for index in passed:
                start, stop = bounds[part.start + index].tolist()
                parse = self._parse(engine, codes[start:stop], float(scores[index, 2]) + self._forward_cut)
                if parse is not None:
                    parses.append((part.start + index, parse))
        return parses

    def _parse(self, engine: Engine, codes: AnyArray, needed: float) -> Parse | None:
        forward, expected, regions = engine.survey(codes, needed)
        domains, composition = [], 0.0
        for first, last, several in regions:
            if not several:
                found = self._domain(engine, codes, first, last)
                domains += found
                composition += sum(odds for _, _, odds in found)
                continue
            segments, odds = engine.sample(codes[first - 1 : last], len(codes), self.options.seed)
            composition += float(odds.sum())
            for start, end in envelopes_of(segments):
                sampled = float(odds[start - 1 : end].sum())
                domains += self._domain(engine, codes, first - 1 + start, first - 1 + end, sampled)
        if not domains:
            return None
        return Parse(forward, composition, domains, expected, len(regions), sum(region[2] for region in regions))

    def _domain(
        self, engine: Engine, codes: AnyArray, first: int, last: int, sampled: float | None = None
    ) -> list[Scored]:
        """The envelope's domain, if it has one. `sampled` is its composition's log-odds, if paths were sampled."""
        envelope = self._rescore(engine, codes[first - 1 : last], len(codes))
        if envelope is None:
            return []
        return [
            (self._place(envelope, codes, first), envelope.score, envelope.composition if sampled is None else sampled)
        ]

    def _rescore(
        self, engine: Engine, codes: AnyArray, full_length: int, background: FloatArray | None = None
    ) -> Envelope | None:
        envelope = engine.rescore(codes, full_length, background)
        if envelope is None or envelope.is_exact:
            return envelope
        # Only two strong domains in one envelope could do this, and envelopes are cut to hold one.
        warnings.warn(f"A match to {self.entry.name} could not be split into domains, and is left out.", stacklevel=1)
        return None

    def _place(self, envelope: Envelope, codes: AnyArray, first: int) -> Domain:
        start, end, last = first - 1 + envelope.first, first - 1 + envelope.last, first - 1 + len(envelope.path)
        path = envelope.path[envelope.first - 1 : envelope.last]
        places = first, last, start, end, int(path[0, 0]), int(path[-1, 0])
        return Domain(*places, envelope.accuracy, codes[start - 1 : end].copy(), path, self.scoring.consensus)

    def _hit(self, target: Entry, parse: Parse) -> Hit:
        length, null = target.length, null_score(target.length)
        loop = math.log(length / (length + 3))
        pooled = pooled_composition = 0.0
        covered = overlaps = reach = 0
        for domain, score, composition in parse.domains:
            width = domain.env_to - domain.env_from + 1
            domain.score, domain.bias, domain.log_p = self.grade(score + (length - width) * loop - null, composition)
            if score > composition:
                pooled, pooled_composition, covered = pooled + score, pooled_composition + composition, covered + width
            overlaps, reach = overlaps + (domain.env_from <= reach), domain.env_to
        grade = self.grade(parse.forward - null, parse.composition)
        if covered:
            grade = max(grade, self.grade(pooled + (length - covered) * loop - null, pooled_composition))
        domains = [domain for domain, _, _ in parse.domains]
        return Hit(target, *grade, domains, parse.expected, parse.regions, parse.clustered, overlaps, self.cutoffs)

    def grade(self, log_odds: float, composition: float) -> tuple[float, float, float]:
        """The score and the bias taken from it, in bits; and the log of its P-value."""
        bias = self._bias(composition) if self.options.null2 else 0.0
        score = (log_odds - bias) / LN2
        return score, bias / LN2, min(0.0, -self._tail[1] * (score - self._tail[0]))

    def _bias(self, composition: float) -> float:
        excess = composition + _LOG_OMEGA
        return max(excess, 0) + math.log1p(math.exp(-abs(excess)))


@lru_cache(maxsize=1 << 15)
def _cuts(
    first: float, second: float, third: float, msv: Fitted, viterbi: Fitted, forward: Fitted
) -> tuple[FloatArray, float]:
    """The scores in nats that pass the integer filters, as `screen` takes them, and the Forward filter."""
    cuts = np.array([_gumbel_cut(first, *msv), _gumbel_cut(second, *msv), _gumbel_cut(second, *viterbi)])
    return cuts, (forward[0] - math.log(third) / forward[1]) * LN2 if third < 1 else -math.inf


def _gumbel_cut(p_value: float, location: float, slope: float) -> float:
    """The score, in nats, that has this P-value."""
    return (location - math.log(-math.log1p(-p_value)) / slope) * LN2 if p_value < 1 else -math.inf
