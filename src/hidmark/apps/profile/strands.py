"""Nucleotide searches: both strands of sequences of any length, in overlapping windows."""

import math
from collections.abc import Iterator

import numpy as np

from hidmark.apps.profile.engine import Engine
from hidmark.apps.profile.hits import Domain, Hit
from hidmark.apps.profile.kernels.layout import N_CODES
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.options import Options
from hidmark.apps.profile.pipeline import Parse, Pipeline, Scored, entry_of, null_score
from hidmark.apps.profile.sequences import Block
from hidmark.arrays import AnyArray, IntArray

#: Windows start this many times the longest likely hit apart, and overlap by one such hit.
_STRIDE = 3
#: An envelope reaches this far beyond its alignment, at most.
_MARGIN = 20
#: The share of a locus's background that comes from its own residues.
_OWN_SHARE = 0.75


class StrandPipeline(Pipeline):
    """Each locus is a domain, scored as if it lay in a sequence as long as the longest likely hit."""

    finds_loci = True

    def __init__(self, profile: Profile, options: Options) -> None:
        super().__init__(profile, options)
        self._span = profile.max_length or 4 * len(profile) + 100

    def targets(self, block: Block) -> tuple[AnyArray, IntArray]:
        block.codes(self.scoring.alphabet)
        return block.both_strands, self._windows(block)[0]

    def size(self, n_sequences: int, n_residues: int) -> float:
        """As in nhmmer, Z is in megabases of one strand."""
        return max(2 * (self.options.Z * 1e6 if self.options.Z else n_residues) / self._span, 1.0)

    def chances(self, length: int) -> float:
        """How many chances for a false hit one sequence gives."""
        return max(2 * length / self._span, 1.0)

    def _windows(self, block: Block) -> tuple[IntArray, IntArray, IntArray]:
        """Each window's bounds, and its strand; and each strand's bounds. Reverse strands follow the forward ones."""
        strands = np.vstack([block.bounds, 2 * block.n_residues - block.bounds[:, ::-1]])
        stride = _STRIDE * self._span
        counts = np.maximum(-((strands[:, 0] + self._span - strands[:, 1]) // stride), 1)
        owners = np.repeat(np.arange(len(strands)), counts)
        starts = strands[owners, 0] + stride * (np.arange(len(owners)) - (counts.cumsum() - counts)[owners])
        return np.column_stack([starts, np.minimum(starts + stride + self._span, strands[owners, 1])]), owners, strands

    def hits(self, block: Block, parses: list[tuple[int, Parse]]) -> Iterator[tuple[int, Hit]]:
        windows, owners, strands = self._windows(block)
        loci: dict[int, list[Domain]] = {}
        for index, parse in parses:
            (start, stop), strand = windows[index].tolist(), int(owners[index])
            first, last = strands[strand].tolist()
            # A locus in an overlap belongs to the window that has more room around it.
            low = -math.inf if start == first else self._span / 2
            high = math.inf if stop == last else stop - start - self._span / 2
            for domain, score, composition in parse.domains:
                if low < (domain.ali_from + domain.ali_to) / 2 <= high:
                    self._grade_locus(domain, score, composition, stop - start)
                    is_reverse, sequence = divmod(strand, len(block.records))
                    _move(domain, last - start + 1 if is_reverse else start - first, -1 if is_reverse else 1)
                    loci.setdefault(sequence, []).append(domain)
        for sequence, domains in sorted(loci.items()):
            domains.sort(key=lambda domain: domain.log_p)
            best, count = domains[0], len(domains)
            grade = best.score, best.bias, best.log_p
            yield sequence, Hit(entry_of(block.records[sequence]), *grade, domains, count, count, 0, 0, self.cutoffs)

    def _domain(
        self, engine: Engine, codes: AnyArray, first: int, last: int, sampled: float | None = None
    ) -> list[Scored]:
        """Genomes stray far from even frequencies, so, as in nhmmer, a locus must beat its own composition."""
        alphabet = self.scoring.alphabet
        is_trimmed = False
        while True:
            part = codes[first - 1 : last]
            counts = np.bincount(part, minlength=N_CODES) @ alphabet.shares() + 1e-9
            local = _OWN_SHARE * counts / counts.sum() + (1 - _OWN_SHARE) * alphabet.background
            envelope = self._rescore(engine, part, len(codes), local if self.options.null2 else None)
            if envelope is None:
                return []
            tight = first + max(envelope.first - 1 - _MARGIN, 0), min(first - 1 + envelope.last + _MARGIN, last)
            if is_trimmed or tight == (first, last):
                plain = engine.rescore(part, len(codes)) or envelope
                return [(self._place(envelope, codes, first), plain.score, plain.score - envelope.score)]
            (first, last), is_trimmed = tight, True

    def _bias(self, composition: float) -> float:
        return max(composition, 0.0)

    def _grade_locus(self, domain: Domain, score: float, composition: float, window: int) -> None:
        width, aligned = domain.env_to - domain.env_from + 1, domain.ali_to - domain.ali_from + 1
        length = max(self._span, width)
        score += _flanks(self._span, length - aligned) - _flanks(window, width - aligned) - null_score(length)
        domain.score, domain.bias, domain.log_p = self.grade(score, composition)


def _flanks(length: int, outside: int) -> float:
    """What a single domain pays, in a sequence of `length`, to begin, to end and for `outside` unmatched residues."""
    return 2 * math.log(2 / (length + 2)) + outside * math.log(length / (length + 2))


def _move(domain: Domain, origin: int, direction: int) -> None:
    for name in ("env_from", "env_to", "ali_from", "ali_to"):
        setattr(domain, name, origin + direction * getattr(domain, name))
