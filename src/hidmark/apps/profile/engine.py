"""Runs the kernels for one profile, in working memory of its own."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from hidmark.apps.profile.kernels.layout import (
    BAND,
    BYTE_BASE,
    BYTE_SCALE,
    FLOAT_LANES,
    N_CODES,
    N_FLANKS,
    N_SAMPLES,
    SEED_BAND,
    STARTS,
    WORD_LANES,
)
from hidmark.apps.profile.scoring import Scoring
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.errors import DataError
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.workspace import Workspace

_screen = Linked("hidmark.apps.profile.kernels.filters", "screen")
_weigh_compositions = Linked("hidmark.apps.profile.kernels.filters", "weigh_compositions")
_find_seeds = Linked("hidmark.apps.profile.kernels.seeds", "find_seeds")
_narrow_windows = Linked("hidmark.apps.profile.kernels.seeds", "narrow_windows")
_survey = Linked("hidmark.apps.profile.kernels.posteriors", "survey")
_forward = Linked("hidmark.apps.profile.kernels.posteriors", "forward")
_rescore = Linked("hidmark.apps.profile.kernels.envelopes", "rescore")
_sample_domains = Linked("hidmark.apps.profile.kernels.sampling", "sample_domains")

#: Residues times nodes in one alignment. Each takes 24 bytes.
MAX_CELLS = 200_000_000
_NO_COMPOSITION, _NO_RUNS = np.empty(0), np.empty(0, np.uint8)


def null_score(length: int) -> float:
    return length * math.log(length / (length + 1)) - math.log(length + 1)


def baselines_of(lengths: IntArray) -> FloatArray:
    """For each length, `null_score` and the cost in bytes of leaving a flanking state."""
    lengths = np.maximum(lengths, 1)
    nulls = -lengths * np.log1p(1 / lengths) - np.log(lengths + 1)
    return np.column_stack([nulls, np.rint(BYTE_SCALE * np.log(3 / (lengths + 3)))])


class Targets(NamedTuple):
    """The sequences `codes[start:stop]`, for each row of `bounds`."""

    codes: AnyArray
    bounds: IntArray
    baselines: FloatArray

    @classmethod
    def of(cls, codes: AnyArray, bounds: IntArray) -> "Targets":
        return cls(codes, np.ascontiguousarray(bounds), baselines_of(bounds[:, 1] - bounds[:, 0]))

    def part(self, chosen: slice | IntArray) -> "Targets":
        return Targets(self.codes, self.bounds[chosen], self.baselines[chosen])

    def split(self, count: int) -> list[slice]:
        """At most `count` parts, with about as many residues in each."""
        if count == 1:
            return [slice(0, len(self.bounds))]
        totals = np.cumsum(self.bounds[:, 1] - self.bounds[:, 0])
        edges = sorted({0, len(totals), *np.searchsorted(totals, totals[-1] * np.arange(1, count) / count).tolist()})
        return list(map(slice, edges, edges[1:]))


class Survey(NamedTuple):
    """A sequence's Forward score, its expected domains, and its regions as (first, last, several domains)."""

    forward: float
    expected: float
    regions: list[list[int]]


class Envelope(NamedTuple):
    """Residues scored as one domain, in nats. `first` and `last` are those matched, from 1."""

    score: float
    composition: float
    accuracy: float
    first: int
    last: int
    path: AnyArray
    is_exact: bool


class Engine:
    def __init__(self, scoring: Scoring, space: Workspace) -> None:
        self.scoring, self._space = scoring, space
        self._width = 3 * FLOAT_LANES * -(-scoring.nodes // FLOAT_LANES)

    def screen(
        self, targets: Targets, cuts: FloatArray, bias: bool, runs: AnyArray | None = None
    ) -> tuple[IntArray, FloatArray]:
        """Which sequences pass the integer filters, and `scores` as `screen` gives them, until the next call."""
        scoring, room = self.scoring, _room(len(targets.bounds))
        scores, passed = self._space.array("scores", room, 3), self._space.array("passed", room, dtype=np.int64)
        # With the runs known, only the ring's shape is read.
        ring = scoring.ring if runs is None else np.empty((0, scoring.nodes + 1 + BAND), np.int8)
        tables = ring, scoring.ungapped, scoring.gapped, scoring.composition if bias else _NO_COMPOSITION
        limits = scoring.toll, 255 - BYTE_BASE - scoring.byte_bias, cuts
        count = _screen(*tables, *limits, *targets, _NO_RUNS if runs is None else runs, self._words(), scores, passed)
        return passed[: int(count)], scores

    def compositions(self, targets: Targets) -> FloatArray:
        """Each sequence's log-odds under the composition filter's model."""
        odds = np.empty(len(targets.bounds))
        _weigh_compositions(self.scoring.composition, self.scoring.nodes, targets.codes, targets.bounds, odds)
        return odds

    def seed_windows(self, targets: Targets, margins: FloatArray, needed: int) -> IntArray:
        """Rows of (index in `targets`, start, stop) around the ungapped runs that score `needed` bytes."""
        lengths = targets.bounds[:, 1] - targets.bounds[:, 0]
        most = (self.scoring.nodes // SEED_BAND + 1) * int((lengths // max(int(margins.min()), 1) + 2).sum())
        out, lanes = np.empty((most, 3), np.int64), np.empty(SEED_BAND, np.int8)
        return out[: int(_find_seeds(self.scoring.ring, margins, needed, targets.codes, targets.bounds, lanes, out))]

    def gapped_windows(self, targets: Targets, margins: FloatArray, span: int, needed: FloatArray) -> IntArray:
        """The same, around the gapped matches that score each target's `needed` nats."""
        out = np.empty((int(np.diff(targets.bounds).sum()), 3), np.int64)
        table, codes, bounds = self.scoring.gapped, targets.codes, targets.bounds
        return out[: int(_narrow_windows(table, margins, span, codes, bounds, needed, self._words(), out))]

    def surveys(self, codes: AnyArray, bounds: IntArray, needed: FloatArray) -> Iterator[tuple[int, Survey]]:
        """Those of the sequences whose Forward scores reach `needed`, with their indices."""
        scores, index = np.empty(len(bounds)), 0
        while index < len(bounds):
            index, flanks, regions = self._survey(codes, bounds, needed, index, scores)
            if index < len(bounds):
                found = regions[1 : regions[0, 0] + 1].tolist()
                yield index, Survey(float(scores[index]), float(flanks[0, STARTS]), found)
            index += 1

    def forward_scores(self, codes: AnyArray, bounds: IntArray) -> FloatArray:
        self._survey(codes, bounds, np.full(len(bounds), np.inf), 0, scores := np.empty(len(bounds)))
        return scores

    def _survey(
        self, codes: AnyArray, bounds: IntArray, needed: FloatArray, first: int, scores: FloatArray
    ) -> tuple[int, FloatArray, IntArray]:
        flanks = self._flanks(int((bounds[first:, 1] - bounds[first:, 0]).max()))
        row = self._space.array("row", 1, self._width, dtype=np.float32)
        regions = self._space.array("regions", len(flanks), 3, dtype=np.int64)
        index = _survey(self.scoring.table, codes, bounds, needed, first, row, flanks, regions, scores)
        return int(index), flanks, regions

    def rescore(self, codes: AnyArray, full_length: int, background: FloatArray | None = None) -> Envelope | None:
        """Odds are against `background`, if one is given. None if the profile can emit none of the residues."""
        scoring, length = self.scoring, len(codes)
        table = scoring.table if background is None else scoring.table_against(background)
        path, results = np.empty((length, 2), np.float32), np.empty(5)
        memory = self._rows("posteriors", length), self._rows("rows", length), self._flanks(length)
        score = _rescore(table, scoring.allowed, scoring.node_odds, codes, full_length, *memory, path, results)
        if score == -math.inf:
            return None
        composition, total, first, last, mass = results.tolist()
        return Envelope(score, composition, total / length, int(first), int(last), path, abs(mass - 1) < 0.01)

    def single_domain_score(self, codes: AnyArray, full_length: int) -> float:
        """The score that `rescore` gives, without the alignment."""
        row = self._space.array("row", 1, self._width, dtype=np.float32)
        return _forward(self.scoring.table, codes, full_length, 0.0, row, self._flanks(len(codes)))

    def sample(self, codes: AnyArray, full_length: int, seed: int) -> tuple[AnyArray, FloatArray]:
        """Clustered segments, as `sample_domains` gives them; and each residue's log-odds under their composition."""
        scoring, length, space = self.scoring, len(codes), self._space
        tables = scoring.table, scoring.node_odds, scoring.places
        memory = self._rows("rows", length), self._flanks(length), self._rows("posteriors", length)
        sources = space.array("sources", _room(length), 4, dtype=np.int64)
        changes = space.array("changes", _room(length), N_CODES, dtype=np.float32)
        segments, odds = np.empty((N_SAMPLES * length, 6), np.int32), np.empty(length)
        count = _sample_domains(
            *tables, codes, full_length, first_state(seed), *memory, sources, changes, segments, odds
        )
        return segments[: int(count)], np.log(np.maximum(odds, 1e-30))

    def _words(self) -> AnyArray:
        return self._space.array("words", 2 * max(_room(self.scoring.nodes + WORD_LANES), 4096), dtype=np.int16)

    def _flanks(self, length: int) -> FloatArray:
        return self._space.array("flanks", _room(length), N_FLANKS)

    def _rows(self, name: str, length: int) -> AnyArray:
        if length * self.scoring.nodes > MAX_CELLS:
            raise DataError(
                f"Aligning {length:,} residues to {self.scoring.nodes:,} nodes passes the limit of {MAX_CELLS:,} "
                "for their product. Cut the sequence into overlapping parts."
            )
        return self._space.array(name, _room(length), self._width, dtype=np.float32)


def _room(count: int) -> int:
    """More than `count`, in steps, so that a workspace can mostly hand back the same array."""
    return (count | 255) + 1


@cache
def first_state(seed: int) -> int:
    """The generator's first state: Bob Jenkins's 1996 mix of the seed with two constants, as in HMMER."""
    a, b, c = seed, 87654321, 12345678
    for distance in (13, -8, 13, 12, -16, 5, 3, -10, 15):
        a, b, c = b, c, ((a - b - c) ^ (c >> distance if distance > 0 else c << -distance)) & 0xFFFFFFFF
    return c or 42
