"""The cyclic HMM, learned on the clip itself at each of several periods.

A ring of phases takes the posture out along one direction and back. It may hold at either end, and leave from there
for the background. The emissions are the posture's velocity, which a camera cut or a new stance disturbs only briefly.
"""

from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, starmap

import numpy as np

from hidmark.apps.reps.kernels.cycles import MOST_STEPS, count_turns, first_guess, log_ratios, refit
from hidmark.apps.reps.kernels.postures import Singles
from hidmark.apps.reps.postures import Postures
from hidmark.arrays import FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions import LogDensity
from hidmark.inference import Chain, Observations, best_paths
from hidmark.transitions import Dense

#: The states: half of the phases go forth and half back. The holds precede each half.
PHASES = 12
HOLD_BEFORE_FORTH, HOLD_BEFORE_BACK, BACKGROUND = range(PHASES, PHASES + 3)
#: Seconds. Staying in a phase or skipping one covers the tempos between and around them.
PERIODS = 0.37 * 1.5 ** np.arange(9)
_FEWEST_FRAMES = 3.5
#: Each emission's share of the top speed, padded to the kernels' WIDTH; and each state's emission.
_SHARES = np.append(np.outer([1, -1], np.sin(np.pi * np.array([1, 3, 5]) / PHASES)), [0, 0])
_EMISSION_OF = np.array([0, 1, 2, 2, 1, 0, 3, 4, 5, 5, 4, 3, 6, 6, 6])
_EMISSION = LogDensity(len(_SHARES))
#: Costs in nats: of staying in a phase, skipping one, stopping, and leaving for the background.
_STAY, _SKIP, _STOP, _LEAVE = 1.1, 1.8, 5.0, 5.0
#: A longer period has fewer steps, and so its log-likelihood is scaled up by this power of the period.
_PERIOD_POWER = 0.92
#: The direction is fitted to the cycles, so about this many of them are no evidence.
_FITTED_CYCLES = 0.5
#: A shorter period with more cycles is preferred if each gains these nats, and it has this share of the best score.
_CLEAR_CYCLE, _CLOSE = 24.0, 0.75
#: The same for a far shorter period, which must also have this cosine with the best direction.
_FAIR_CYCLE, _FAIR, _SAME_WAY = 15.0, 0.4, 0.95
#: How many periods are refitted. That seldom lifts one that is far behind.
_REFITTED = 4


@dataclass(eq=False)
class Movement:
    """The model at one period, and its best path.

    Parameters
    ----------
    step : frames for each phase
    direction : (F,) of unit length, along which the forth phases reach the top `speed`
    gain : the log-likelihood of `path`, over that of the background alone
    log_ratios : (steps, emissions) what each emission would gain
    """

    step: float
    direction: Singles
    speed: float
    path: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    gain: float = 0.0
    cycles: int = 0
    log_ratios: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def period(self) -> float:
        """In frames."""
        return self.step * PHASES

    @property
    def step_gains(self) -> FloatArray:
        return self.log_ratios[np.arange(len(self.path)), _EMISSION_OF[self.path]]

    @property
    def score(self) -> float:
        """The gain, made comparable between periods."""
        return self.gain * self.step**_PERIOD_POWER * max(self.cycles - _FITTED_CYCLES, 0.05) / max(self.cycles, 1)


def find_movements(postures: Postures, fps: float, periods: FloatArray) -> list[Movement]:
    """The model at each of the periods that the frames can show, likeliest first."""
    steps = periods * fps / PHASES
    steps = steps[steps * PHASES >= _FEWEST_FRAMES]
    steps = steps[steps * PHASES <= 1.5 * len(postures.seen)] if len(steps) else np.array([_FEWEST_FRAMES / PHASES])
    n_rows = min(int(len(postures.seen) / steps.min(initial=np.inf)), MOST_STEPS) + 2
    work = np.zeros((n_rows, postures.totals.shape[1]), np.float32)
    movements = [movement for step in steps.tolist() if (movement := _first_guess(postures, step, work)).speed]
    if not movements:
        return []
    _decode(movements, postures, work)
    movements = _ranked(movements)[:_REFITTED]
    for one in movements:
        shares = _SHARES[_EMISSION_OF][one.path]
        one.speed = refit(postures.totals, postures.seen_totals, one.step, shares, one.speed, one.direction, work)
    _decode(movements, postures, work)
    return _ranked(movements)


def _ranked(movements: list[Movement]) -> list[Movement]:
    by_score = sorted(movements, key=lambda movement: -movement.score)
    return sorted(by_score, key=lambda movement: not _resolves_more(movement, by_score[0]))


def _resolves_more(movement: Movement, best: Movement) -> bool:
    """Whether the likeliest period only blurs the repetitions that this shorter one shows clearly.

    Where the tempo varies widely it merges the quickest, and a far longer period takes each set for one repetition.
    """
    if movement.step >= best.step or movement.cycles <= best.cycles + 1:
        return False
    if best.step < 2 * movement.step:
        return movement.gain >= _CLEAR_CYCLE * movement.cycles and movement.score >= _CLOSE * best.score
    is_same_way = abs(movement.direction @ best.direction) >= _SAME_WAY
    is_clear = movement.gain >= _FAIR_CYCLE * movement.cycles and movement.score >= _FAIR * best.score
    return bool(is_same_way and is_clear and movement.cycles >= 2 * best.cycles)


def _first_guess(postures: Postures, step: float, work: Singles) -> Movement:
    direction = np.empty_like(work[0])
    return Movement(step, direction, first_guess(postures.totals, postures.seen_totals, step, direction, work))


def _decode(movements: list[Movement], postures: Postures, work: Singles) -> None:
    """Find all the movements' best paths in one pass."""
    steps, speeds, directions = map(np.array, zip(*((one.step, one.speed, one.direction) for one in movements)))
    lengths = (len(postures.seen) / steps).astype(np.int64)
    batch = Batch.from_lengths(ratios := np.empty((lengths.sum(), len(_SHARES))), lengths)
    log_ratios(postures.totals, postures.seen_totals, steps, speeds, directions, _SHARES, batch.offsets, work, ratios)
    gains, paths = best_paths(_chain(), _EMISSION, Observations(batch, ratios))
    for one, rows, gain in zip(movements, starmap(slice, pairwise(batch.offsets.tolist())), gains.tolist()):
        one.gain, one.path, one.log_ratios = gain, paths[rows], ratios[rows]
        one.cycles = (count_turns(one.path, PHASES) + 1) // 2


@cache
def _chain() -> Chain:
    costs = np.full((BACKGROUND + 1,) * 2, np.inf)
    np.fill_diagonal(costs, 0)
    for phase in range(PHASES):
        costs[phase, (phase + np.arange(3)) % PHASES] = _STAY, 0, _SKIP
    for hold, phase in ((HOLD_BEFORE_FORTH, 0), (HOLD_BEFORE_BACK, PHASES // 2)):
        costs[(phase - np.array([1, 2])) % PHASES, hold] = _STOP, _STOP + _SKIP
        costs[hold, [phase, phase + 1, BACKGROUND]] = 0, _SKIP, _LEAVE
        costs[BACKGROUND, hold] = 0
    return Chain(np.zeros(len(costs)), Dense.from_log(-costs), emission_of=_EMISSION_OF)
