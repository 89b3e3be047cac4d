"""One profile against many sequences: the filters, then domains and their scores, as HMMER defines them."""

import math
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from hidmark.apps.profile.clusters import envelopes_of
from hidmark.apps.profile.engine import Engine, Envelope, Survey, Targets, null_score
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
#: Envelopes that do not overlap score at most this many nats more, pooled, than their sequence's Forward score.
_POOLING_GAIN = 1.5

Scores = TypeVar("Scores", float, FloatArray)
#: A domain, its envelope's score and its composition's log-odds, in nats.
Scored: TypeAlias = tuple[Domain, float, float]


class Parse(NamedTuple):
    """What is found in one sequence, before it is scored as a whole. It begins at `start` in its block."""

    start: int
    forward: float
    composition: float
    domains: list[Scored]
    expected: float
    regions: int
    clustered: int


def entry_of(record: Record) -> Entry:
    return Entry(record.name, record.accession, record.description, len(record.residues))


class Pipeline:
    """For proteins: each sequence is one target."""

    finds_loci = False
    #: Those that pass the Viterbi and Forward filters.
    default_p_values = 1e-3, 1e-5

    def __init__(self, profile: Profile, options: Options) -> None:
        if len(profile.statistics) < len(STATISTICS):
            raise ModelError(
                f"The profile {profile.name} lacks its STATS lines, so it has no E-values. Build it again."
            )
        if options.cutoffs and options.cutoffs not in profile.cutoffs:
            raise ModelError(f"The profile {profile.name} has no {options.cutoffs} cutoffs.")
        if options.strand and not self.finds_loci:
            raise ModelError(f"Only DNA and RNA have strands, but {profile.name} is a protein profile.")
        self.options, self.scoring = options, profile.scoring
        self.entry = Entry(profile.name, profile.accession, profile.description, len(profile))
        self.cutoffs = profile.cutoffs[options.cutoffs] if options.cutoffs else None
        self._has_bias_filter = options.filters and options.bias_filter
        msv, viterbi, self._tail = (profile.statistics[name] for name in STATISTICS)
        given = options.F1, options.F2 or self.default_p_values[0], options.F3 or self.default_p_values[1]
        first, second, third = given if options.filters else (1, 1, 1)
        #: The scores in nats that pass the integer filters, as `screen` takes them; and the Forward filter.
        self.cuts = np.array([gumbel_cut(first, *msv), gumbel_cut(second, *msv), gumbel_cut(second, *viterbi), np.inf])
        self.forward_cut = (self._tail[0] - math.log(third) / self._tail[1]) * LN2 if third < 1 else -math.inf

    def targets(self, block: Block) -> Targets:
        return block.proteins

    def size(self, n_sequences: int, n_residues: int) -> float:
        """How many chances a database gives for a false hit."""
        return self.options.Z or n_sequences

    def hits(self, block: Block, parses: list[tuple[int, Parse]]) -> Iterator[tuple[int, Hit]]:
        """Each hit with its sequence's index, from the parses of the `targets` that have any."""
        for index, parse in parses:
            yield index, self._hit(entry_of(block.records[index]), parse)

    def run(self, targets: Targets, part: slice, runs: AnyArray | None = None) -> list[tuple[int, Parse]]:
        """Parse those of a part of `targets` that pass the filters, given their best runs if those are known.

        Any thread may call this.
        """
        with Workspace.borrow() as space:
            engine = Engine(self.scoring, space)
            owners, bounds, needed = self._candidates(engine, targets.part(part), None if runs is None else runs[part])
            parses = []
            for index, survey in engine.surveys(targets.codes, bounds, needed):
                start, stop = bounds[index].tolist()
                if parse := self._parse(engine, targets.codes[start:stop], start, survey):
                    parses.append((part.start + int(owners[index]), parse))
        return parses

    def _candidates(
        self, engine: Engine, targets: Targets, runs: AnyArray | None
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """What passes the integer filters: each one's target, its bounds, and the Forward score that it needs."""
        passed, scores = engine.screen(targets, self.cuts, self._has_bias_filter, runs)
        return passed, targets.bounds[passed], self.forward_cut + targets.baselines[passed, 0] + scores[passed, 2]

    def _parse(self, engine: Engine, codes: AnyArray, start: int, survey: Survey) -> Parse | None:
        envelopes: list[tuple[int, int, float | None]] = []
        composition = 0.0
        for first, last, several in survey.regions:
            if not several:
                envelopes.append((first, last, None))
                continue
            segments, odds = engine.sample(codes[first - 1 : last], len(codes), self.options.seed)
            composition += float(odds.sum())
            envelopes += [
                (first - 1 + i, first - 1 + j, float(odds[i - 1 : j].sum())) for i, j in envelopes_of(segments)
            ]
        if self._is_hopeless(survey.forward, len(codes)) and all(a[1] < b[0] for a, b in pairwise(envelopes)):
            return None
        domains = []
        for first, last, sampled in envelopes:
            found = self._domain(engine, codes, first, last, sampled)
            domains += found
            composition += sum(odds for _, _, odds in found if sampled is None)
        counts = len(survey.regions), sum(region[2] for region in survey.regions)
        return Parse(start, survey.forward, composition, domains, survey.expected, *counts) if domains else None

    def _is_hopeless(self, forward: float, length: int) -> bool:
        """Whether a sequence is sure to miss its bit-score threshold, unless overlapping envelopes count twice."""
        least = self.cutoffs[0] if self.cutoffs else self.options.T
        return least is not None and forward + _POOLING_GAIN - null_score(length) < least * LN2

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


def gumbel_cut(p_value: float, location: Scores, slope: Scores) -> Scores:
    """The score, in nats, that has this P-value."""
    return (location - (math.log(-math.log1p(-p_value)) if p_value < 1 else math.inf) / slope) * LN2
