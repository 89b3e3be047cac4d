"""The filters that discard most sequences: ungapped on bytes, composition, then Viterbi on 16-bit words."""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import BAND, BYTE_SCALE, LOOP_NATS, WORD_BASE, WORD_SCALE
from hidmark.apps.profile.kernels.ungapped import best_diagonal
from hidmark.apps.profile.kernels.viterbi import viterbi
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars

#: The composition's odds are rescaled if they pass this after so many steps. A step gains a factor of 100 at most.
_HUGE, _STEPS = 1e50, 32


@inline
def _emit(plain: float, biased: float, enter: float, leave: float, odds: float) -> tuple[float, float]:
    return plain * (1 - enter) + biased * leave, plain * (enter * odds) + biased * ((1 - leave) * odds)


@inline
def _composition(composition: FloatArray, nodes: int, codes: Pointer, length: int) -> float:
    """The log-odds of a two-state model: background, and stretches with the profile's own composition.

    It is 0 if `composition` is empty. Each step waits on the last, so Forward and Backward take half each, in turn.
    """
    if len(composition) == 0:
        return 0.0
    odds, enter, leave = scalars(composition), 1 / (length + 1), 1 / (nodes / 8 + 1)
    plain, biased, plain_after, biased_after, scale = 0.999, 0.001 * odds[codes[0]], 1.0, 1.0, 0.0
    half = (length - 1) // 2
    for first in range(1, half + 1, _STEPS):
        for i in range(first, min(first + _STEPS, half + 1)):
            plain, biased = _emit(plain, biased, enter, leave, odds[codes[i]])
            biased_after *= odds[codes[length - i]]
            plain_after, biased_after = (
                plain_after * (1 - enter) + biased_after * enter,
                plain_after * leave + biased_after * (1 - leave),
            )
        if max(biased, biased_after) > _HUGE:
            before, after = plain + biased, plain_after + biased_after
            plain, biased, plain_after, biased_after = (
                plain / before,
                biased / before,
                plain_after / after,
                biased_after / after,
            )
            scale += math.log(before) + math.log(after)
    if length % 2 == 0:
        plain, biased = _emit(plain, biased, enter, leave, odds[codes[half + 1]])
    return scale + math.log(plain * plain_after + biased * biased_after)


@inline
def weigh_compositions(
    composition: FloatArray, nodes: int, residues: AnyArray, bounds: IntArray, odds: FloatArray
) -> int:
    for n in range(len(bounds)):
        odds[n] = _composition(composition, nodes, at(scalars(residues), 0, bounds[n, 0]), bounds[n, 1] - bounds[n, 0])
    return 0


@inline
def screen(
    ring: AnyArray,
    ungapped: AnyArray,
    gapped: AnyArray,
    composition: FloatArray,
    toll: int,
    ceiling: int,
    cuts: FloatArray,
    residues: AnyArray,
    bounds: IntArray,
    baselines: FloatArray,
    runs: AnyArray,
    cells: AnyArray,
    scores: FloatArray,
    passed: IntArray,
) -> int:
    """Filter the sequences `residues[start:stop]` in `bounds`. List those that pass in `passed`, and count them.

    `baselines` has each one's null score, and its cost in bytes for leaving a flanking state. `runs` has its best
    ungapped run, or is empty if those are yet to be found. `toll` is what a run pays to start and to end.

    `cuts` holds, in nats over the null model: the MSV score needed, the MSV score that makes Viterbi needless, and
    the Viterbi score needed; and last, the most residues whose composition counts against the MSV score. A sequence
    that passes MSV gets `scores`: MSV (or a lower bound that settles it), Viterbi (infinite if needless), and the
    composition's log-odds.
    """
    nodes, edges, result, count = ring.shape[1] - BAND - 1, scalars(bounds), scalars(scores), 0
    needed, enough, needed_gapped, most_charged = cuts[0], cuts[1], cuts[2], cuts[3]
    for n in range(len(bounds)):
        codes, length = at(scalars(residues), 0, edges[n, 0]), edges[n, 1] - edges[n, 0]
        null, move = scalars(baselines)[n, 0], scalars(baselines)[n, 1]
        run = np.int64(scalars(runs)[n]) if len(runs) else best_diagonal(scalars(ring), nodes + 1, codes, length)
        msv = (run + toll + 2 * move) * (1 / BYTE_SCALE) - LOOP_NATS
        may_join = run + toll + move > 0  # a run that repays its tolls can be joined by others
        if length == 0 or not (may_join or msv - null >= needed):
            continue
        bias = _composition(composition, nodes, codes, length)
        charge = max(bias, 0.0) * min(most_charged / length, 1.0)
        if may_join and msv - null - charge < max(needed, enough):
            msv = viterbi(ungapped, BYTE_SCALE, ceiling, codes, length, cells)
        if msv - null - charge < needed:
            continue
        best = math.inf
        if msv - null - bias < enough:
            best = viterbi(gapped, WORD_SCALE, np.int64(32767 - WORD_BASE), codes, length, cells)
        result[n, 0], result[n, 1], result[n, 2] = msv, best, bias
        if best - null - bias >= needed_gapped:
            passed[count], count = n, count + 1
    return count
