"""The distribution of a profile's scores on random sequences, from which E-values come."""

import math
from functools import lru_cache

import numpy as np

from hidmark.apps.profile.alphabets import Alphabet
from hidmark.apps.profile.engine import Engine, Targets, first_state
from hidmark.apps.profile.pipeline import LN2
from hidmark.apps.profile.scoring import Scoring
from hidmark.arrays import FloatArray
from hidmark.runtime.workspace import Workspace

#: Random sequences, and their lengths for the filters and for Forward.
_N_RANDOM, _FILTER_LENGTH, _FORWARD_LENGTH = 200, 200, 100
#: Forward scores fall off exponentially in this top share.
_TAIL = 0.04


def calibrate(scoring: Scoring, total_bits: float, seed: int) -> dict[str, tuple[float, float]]:
    """A Profile's `statistics`. `total_bits` is the relative entropy of its match states, summed."""
    # Eddy (2008): the slope is ln 2 in theory, and a little more for a short or vague profile.
    slope = LN2 + 1.44 / max(total_bits, 1e-3)
    for_msv, for_viterbi, for_forward = _random_sequences(scoring.alphabet, seed)
    with Workspace.borrow() as space:
        engine = Engine(scoring, space)
        msv, viterbi = _filter_bits(engine, for_msv, 0), _filter_bits(engine, for_viterbi, 1)
        forward = engine.forward_scores(for_forward.codes, for_forward.bounds)
    location, spread = _fit_gumbel((forward - for_forward.baselines[:, 0]) / LN2)
    tail_start = location - math.log(-math.log(1 - _TAIL)) / spread
    return {
        "MSV": (_gumbel_location(msv, slope), slope),
        "VITERBI": (_gumbel_location(viterbi, slope), slope),
        "FORWARD": (tail_start + math.log(_TAIL) / slope, slope),
    }


@lru_cache(maxsize=8)
def _random_sequences(alphabet: Alphabet, seed: int) -> list[Targets]:
    """Those that HMMER draws for this seed, so that a profile gets HMMER's E-values and not merely ones as good."""
    lengths = np.repeat([_FILTER_LENGTH, _FILTER_LENGTH, _FORWARD_LENGTH], _N_RANDOM)
    # n steps of the generator x -> 69069 x + 1, modulo 2**32, all at once.
    powers = np.cumprod(np.append(1, np.full(lengths.sum(), 69069)).astype(np.uint32), dtype=np.uint32)
    states = powers[1:] * np.uint32(first_state(seed)) + np.cumsum(powers[:-1], dtype=np.uint32)
    shares = alphabet.background.astype(np.float32).cumsum(dtype=float)
    codes = np.searchsorted(shares / shares[-1] * 2.0**32, states, "right").astype(np.uint8)
    bounds = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
    return [Targets.of(codes, part) for part in np.split(bounds, 3)]


def _filter_bits(engine: Engine, targets: Targets, column: int) -> FloatArray:
    """MSV (column 0) or Viterbi (column 1) scores, over the null model's."""
    scores = engine.screen(targets, np.array([-np.inf, np.inf, np.inf, 0]), bias=False)[1]
    return (scores[:_N_RANDOM, column] - targets.baselines[:, 0]) / LN2


def _gumbel_location(scores: FloatArray, slope: float) -> float:
    lowest = scores.min()
    return float(lowest - np.log(np.exp(-slope * (scores - lowest)).mean()) / slope)


def _fit_gumbel(scores: FloatArray) -> tuple[float, float]:
    """The maximum-likelihood location and slope, by damped fixed-point steps on the scale."""
    above = scores - scores.min()
    scale = above.std() + 1e-6
    for _ in range(60):
        weights = np.exp(-above / scale)
        scale = max((scale + above.mean() - above @ weights / weights.sum()) / 2, 1e-6)
    return _gumbel_location(scores, 1 / scale), float(1 / scale)
