"""Runs the kernels for one profile, in working memory of its own."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hidmark.apps.profile.kernels.layout import FLOAT_LANES, N_FLANKS, N_SAMPLES, N_SLOTS, STARTS
from hidmark.apps.profile.scoring import Scoring
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.errors import DataError
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.workspace import Workspace

_screen = Linked("hidmark.apps.profile.kernels.filters", "screen")
_survey = Linked("hidmark.apps.profile.kernels.posteriors", "survey")
_rescore = Linked("hidmark.apps.profile.kernels.envelopes", "rescore")
_sample_domains = Linked("hidmark.apps.profile.kernels.sampling", "sample_domains")

#: Residues times nodes in one alignment. Each takes 24 bytes.
MAX_CELLS = 200_000_000
_NO_COMPOSITION = np.empty(0)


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

    def screen(self, codes: AnyArray, bounds: IntArray, cuts: FloatArray, bias: bool) -> tuple[list[int], FloatArray]:
        """Which sequences pass the integer filters; and their scores from `screen`, valid until the next call."""
        scoring, space = self.scoring, self._space
        rows = space.array("words", 3 * N_SLOTS * max(_room(scoring.nodes + 64), 4096), dtype=np.int16)
        slots, scores = space.array("slots", N_SLOTS, 4, dtype=np.int64), space.array("scores", _room(len(bounds)), 4)
        lists = space.array("lists", 2, len(scores), dtype=np.int64)
        composition = scoring.composition if bias else _NO_COMPOSITION
        count = _screen(*scoring.filters, composition, scoring.ceiling, cuts, codes, bounds, rows, slots, scores, lists)
        return lists[0, : int(count)].tolist() if count else [], scores

    def survey(self, codes: AnyArray, needed: float = math.inf) -> tuple[float, float, list[list[int]]]:
        """The Forward score. If it reaches `needed`: the expected domains, and regions as (first, last, several)."""
        row, flanks = self._space.array("row", 1, self._width, dtype=np.float32), self._flanks(len(codes))
        regions = self._space.array("regions", len(flanks), 3, dtype=np.int64)
        score = _survey(self.scoring.table, codes, needed, row, flanks, regions)
        count = regions[0, 0]
        return (score, float(flanks[0, STARTS]), regions[1 : count + 1].tolist()) if count else (score, 0.0, [])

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

    def sample(self, codes: AnyArray, full_length: int, seed: int) -> tuple[AnyArray, FloatArray]:
        """Clustered segments, as `sample_domains` gives them; and each residue's log-odds under their composition."""
        scoring, length = self.scoring, len(codes)
        tables = scoring.table, scoring.node_odds, scoring.places
        memory = self._rows("rows", length), self._flanks(length)
        segments, odds = np.empty((N_SAMPLES * length, 6), np.int32), np.ones(length)
        count = _sample_domains(*tables, codes, full_length, np.array([_scrambled(seed)]), *memory, segments, odds)
        return segments[: int(count)], np.log(odds.clip(1e-30))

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
def _scrambled(seed: int) -> int:
    """The generator's first state: Bob Jenkins's 1996 mix of the seed with two constants, as in HMMER."""
    a, b, c = seed, 87654321, 12345678
    for distance in (13, -8, 13, 12, -16, 5, 3, -10, 15):
        a, b, c = b, c, ((a - b - c) ^ (c >> distance if distance > 0 else c << -distance)) & 0xFFFFFFFF
    return c or 42
