"""Nucleotide searches, as nhmmer defines them: seeds on both strands, windows around them, and loci within those."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hidmark.apps.profile.engine import Engine, Targets, baselines_of, null_score
from hidmark.apps.profile.hits import Domain, Hit
from hidmark.apps.profile.kernels.layout import BYTE_SCALE, II, LOOP_NATS, MI, N_CODES
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.options import Options
from hidmark.apps.profile.pipeline import Parse, Pipeline, Scored, entry_of
from hidmark.apps.profile.scoring import LENGTH_TAIL, longest_hit
from hidmark.apps.profile.sequences import Block
from hidmark.arrays import AnyArray, FloatArray, IntArray

#: Long strands are searched in stretches of this many residues, and Forward takes windows of at most this many.
_STRETCH, _LONGEST_WINDOW = 262_144, 80_000
#: A window's composition counts against its MSV, Viterbi and Forward scores as if it were at most this long.
#: nhmmer takes 1,000 for Forward, and so loses strong loci of long profiles where GC is far from a half.
_MOST_CHARGED = 110, 240, 240
#: The nats that a window's MSV score may lack: nhmmer skips some of our seeds, and its shorter windows score more.
_WINDOW_ALLOWANCE = 2.0
#: An envelope reaches this far beyond its alignment, at most. Shorter alignments than the second are not loci.
_MARGIN, _SHORTEST = 20, 8


class StrandPipeline(Pipeline):
    """Each locus is a domain, scored as if it lay in a sequence as long as the longest likely hit."""

    finds_loci = True
    default_p_values = 3e-3, 3e-5

    def __init__(self, profile: Profile, options: Options) -> None:
        super().__init__(profile, options)
        self._span = profile.max_length or longest_hit(profile.transitions)
        self._n_strands = 1 if options.strand else 2
        self.cutoffs = self.cutoffs and (self.cutoffs[0],) * 2

    def size(self, n_sequences: int, n_residues: int) -> float:
        """As in nhmmer, Z is in megabases of one strand."""
        return self.chances(self.options.Z * 1e6 if self.options.Z else n_residues)

    def chances(self, length: float) -> float:
        """How many chances for a false hit a sequence gives."""
        return max(self._n_strands * length / self._span, 1.0)

    def targets(self, block: Block) -> Targets:
        block.codes(self.scoring.alphabet)
        return Targets.of(block.both_strands, self._stretches(block)[:, 1:])

    def _stretches(self, block: Block) -> IntArray:
        """Rows of (strand, start, stop). Without filters they are the windows, so they are short."""
        strands = np.column_stack([np.arange(len(block.strands)), block.strands])
        if self.options.strand:
            strands = np.split(strands, 2)[self.options.strand == "crick"]
        return _cut(strands, max(_STRETCH * self.options.filters, 3 * self._span), self._span)

    @cached_property
    def _margins(self) -> FloatArray:
        """(nodes, 2): the residues that a hit may have before each node, and after it.

        The longest hit is shared among the nodes by how long their inserts can be, and a tenth of it is added.
        """
        moves = self.scoring.moves[:-1]
        inserts = (math.log(LENGTH_TAIL) - np.maximum(moves[:, MI], math.log(LENGTH_TAIL))) / np.minimum(
            moves[:, II], -1e-6
        )
        lengths = np.append(1 + np.floor(inserts), 0)
        before = lengths.cumsum() / max(lengths.sum(), 1)
        return self._span * (0.1 + np.column_stack([before, 1 - np.append([0, 0], before)[: len(before)]]))

    def _candidates(
        self, engine: Engine, targets: Targets, runs: AnyArray | None
    ) -> tuple[IntArray, IntArray, FloatArray]:
        if not self.options.filters:
            filled = np.flatnonzero(targets.bounds[:, 1] > targets.bounds[:, 0])
            return filled, targets.bounds[filled], np.full(len(filled), -np.inf)
        seeded = _merged(engine.seed_windows(targets, self._margins, self._seed_score()))
        windows, (msv, _, viterbi, _) = Targets.of(targets.codes, seeded[:, 1:]), self.cuts
        cuts = np.array([msv - _WINDOW_ALLOWANCE, -np.inf, -np.inf, _MOST_CHARGED[0]])
        passed = engine.screen(windows, cuts, self._has_bias_filter)[0]
        seeded, windows = seeded[passed], windows.part(passed)
        nulls = baselines_of(np.minimum(seeded[:, 2] - seeded[:, 1], self._span))[:, 0]
        needed = viterbi + nulls + self._charges(engine, windows, _MOST_CHARGED[1])
        narrowed = engine.gapped_windows(windows, self._margins, self._span, needed)
        narrowed = _cut(narrowed, max(_LONGEST_WINDOW - self._span, self._span), self._span)
        windows = Targets.of(targets.codes, narrowed[:, 1:])
        needed = self.forward_cut + windows.baselines[:, 0] + self._charges(engine, windows, _MOST_CHARGED[2])
        return seeded[narrowed[:, 0], 0], windows.bounds, needed

    def _seed_score(self) -> int:
        """The run, in bytes, that passes the first filter in a sequence as long as the longest likely hit."""
        null, move = baselines_of(np.array([self._span]))[0]
        score = (self.cuts[0] + null + LOOP_NATS) * BYTE_SCALE - self.scoring.toll - 2 * move
        return math.ceil(min(max(score, 1), 255))

    def _charges(self, engine: Engine, windows: Targets, most: int) -> FloatArray:
        """What each window's composition takes from its score."""
        lengths = windows.bounds[:, 1] - windows.bounds[:, 0]
        return engine.compositions(windows) * np.minimum(most / lengths, 1) * self._has_bias_filter

    def hits(self, block: Block, parses: list[tuple[int, Parse]]) -> Iterator[tuple[int, Hit]]:
        strands = self._stretches(block)[:, 0].tolist()
        found: dict[int, list[Domain]] = {}
        for index, parse in parses:
            found.setdefault(strands[index], []).extend(self._loci(parse))
        loci: dict[int, list[Domain]] = {}
        for strand, domains in found.items():
            (first, last), (is_reverse, sequence) = block.strands[strand].tolist(), divmod(strand, len(block.records))
            for domain in _distinct(domains):
                _move(domain, last + 1 if is_reverse else -first, -1 if is_reverse else 1)
                loci.setdefault(sequence, []).append(domain)
        for sequence, domains in sorted(loci.items()):
            domains.sort(key=lambda domain: domain.log_p)
            best, count = domains[0], len(domains)
            grade = best.score, best.bias, best.log_p
            yield sequence, Hit(entry_of(block.records[sequence]), *grade, domains, count, count, 0, 0, self.cutoffs)

    def _loci(self, parse: Parse) -> Iterator[Domain]:
        """A window's domains, graded, and placed in the block's `both_strands`."""
        for domain, score, composition in parse.domains:
            width, aligned = domain.env_to - domain.env_from + 1, domain.ali_to - domain.ali_from + 1
            if aligned >= _SHORTEST:
                length = max(self._span, width)
                score += _flanks(self._span, length - aligned) - _flanks(width, width - aligned) - null_score(length)
                domain.score, domain.bias, domain.log_p = self.grade(score, composition)
                _move(domain, parse.start, 1)
                yield domain

    def _is_hopeless(self, forward: float, length: int) -> bool:
        return False

    def _domain(
        self, engine: Engine, codes: AnyArray, first: int, last: int, sampled: float | None = None
    ) -> list[Scored]:
        """Genomes stray far from even frequencies, so a locus must beat its own composition too."""
        alphabet, usual = self.scoring.alphabet, 25 / min(max(len(codes), 50), 100)
        is_trimmed = False
        while True:
            part = codes[first - 1 : last]
            counts = np.bincount(part, minlength=N_CODES) @ alphabet.even_shares + 1e-9
            local = (1 - usual) * counts / counts.sum() + usual * alphabet.background
            envelope = self._rescore(engine, part, len(part), local if self.options.null2 else None)
            if envelope is None:
                return []
            tight = first + max(envelope.first - 1 - _MARGIN, 0), min(first - 1 + envelope.last + _MARGIN, last)
            if is_trimmed or tight == (first, last):
                plain = engine.single_domain_score(part, len(part))
                return [(self._place(envelope, codes, first), plain, plain - envelope.score)]
            (first, last), is_trimmed = tight, True

    def _bias(self, composition: float) -> float:
        return max(composition, 0.0)


def _cut(stretches: IntArray, stride: int, overlap: int) -> IntArray:
    """Cut rows of (owner, start, stop) into such rows that start `stride` apart, and overlap."""
    counts = np.maximum(-((stretches[:, 1] + overlap - stretches[:, 2]) // stride), 1)
    parts = np.repeat(stretches, counts, axis=0)
    parts[:, 1] += stride * (np.arange(len(parts)) - np.repeat(counts.cumsum() - counts, counts))
    parts[:, 2] = np.minimum(parts[:, 1] + stride + overlap, parts[:, 2])
    return parts


def _merged(windows: IntArray) -> IntArray:
    """Rows of (owner, start, stop), in order, with those of one owner that overlap joined."""
    if not len(windows):
        return windows
    owners, starts, stops = windows[np.lexsort((windows[:, 1], windows[:, 0]))].T
    apart = owners * (stops.max() + 1)
    is_new = np.append(True, (starts + apart)[1:] >= np.maximum.accumulate(stops + apart)[:-1])
    return np.column_stack([owners[is_new], starts[is_new], np.maximum.reduceat(stops, np.flatnonzero(is_new))])


def _distinct(domains: list[Domain]) -> list[Domain]:
    """Overlapping windows find a locus twice, or a part of it again. Keep the better of each such pair."""
    kept: list[Domain] = []
    for domain in sorted(domains, key=lambda domain: (domain.ali_from, -domain.ali_to)):
        if not kept or not _is_same_locus(kept[-1], domain):
            kept.append(domain)
        elif domain.log_p < kept[-1].log_p:
            kept[-1] = domain
    return kept


def _is_same_locus(a: Domain, b: Domain) -> bool:
    shared = min(a.ali_to, b.ali_to) - max(a.ali_from, b.ali_from) + 1
    shorter = min(a.ali_to - a.ali_from, b.ali_to - b.ali_from) + 1
    is_near = abs(a.ali_from - b.ali_from) <= 3 or abs(a.ali_to - b.ali_to) <= 3 or shared >= 0.95 * shorter
    return is_near and max(a.hmm_from, b.hmm_from) <= min(a.hmm_to, b.hmm_to)


def _flanks(length: int, outside: int) -> float:
    """What a single domain pays, in a sequence of `length`, to begin, to end and for `outside` unmatched residues."""
    return 2 * math.log(2 / (length + 2)) + outside * math.log(length / (length + 2))


def _move(domain: Domain, origin: int, direction: int) -> None:
    for name in ("env_from", "env_to", "ali_from", "ali_to"):
        setattr(domain, name, origin + direction * getattr(domain, name))
