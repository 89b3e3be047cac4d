"""The distribution of a profile's scores on random sequences, from which E-values come."""

import math

import numpy as np

from hidmark.apps.profile.engine import Engine
from hidmark.apps.profile.pipeline import LN2, null_score
from hidmark.apps.profile.scoring import Scoring
from hidmark.arrays import FloatArray
from hidmark.runtime.workspace import Workspace

#: Random sequences, and their lengths for the filters and for Forward.
_N_RANDOM, _FILTER_LENGTH, _FORWARD_LENGTH = 500, 200, 100
#: Forward scores fall off exponentially in this top share.
_TAIL = 0.04


def calibrate(scoring: Scoring, total_bits: float, seed: int) -> dict[str, tuple[float, float]]:
    """A Profile's `statistics`. `total_bits` is the relative entropy of its match states, summed."""
    # Eddy (2008): the slope is ln 2 in theory, and a little more for a short or vague profile.
    slope = LN2 + 1.44 / max(total_bits, 1e-3)
    alphabet = scoring.alphabet
    chances = alphabet.background / alphabet.background.sum()
    codes = np.random.default_rng(seed).choice(alphabet.size, (_N_RANDOM, _FILTER_LENGTH), p=chances).astype(np.uint8)
    bounds = _FILTER_LENGTH * (np.arange(_N_RANDOM)[:, None] + np.arange(2))
    with Workspace.borrow() as space:
        engine = Engine(scoring, space)
        scores = engine.screen(codes.ravel(), bounds, np.array([-np.inf, np.inf, np.inf]), bias=False)[1][:_N_RANDOM]
        msv, viterbi = (scores[:, :2] - scores[:, 2:3]).T / LN2
        forward = np.array([engine.survey(row[:_FORWARD_LENGTH])[0] for row in codes])
    location, spread = _fit_gumbel((forward - null_score(_FORWARD_LENGTH)) / LN2)
    tail_start = location - math.log(-math.log(1 - _TAIL)) / spread
    return {
        "MSV": (_gumbel_location(msv, slope), slope),
        "VITERBI": (_gumbel_location(viterbi, slope), slope),
        "FORWARD": (tail_start + math.log(_TAIL) / slope, slope),
    }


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
