"""The cyclic HMM, learned on the clip itself at each of several periods.

A ring of phases takes the posture out along one direction and back. It may hold at either end, and leave from there
for the background. The emissions are the posture's velocity, which a camera cut or a new stance disturbs only briefly.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from hidmark.apps.reps.kernels.postures import velocities
from hidmark.apps.reps.postures import Postures, moving_mean
from hidmark.arrays import AnyArray, FloatArray, IntArray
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
#: Each emission's speed along the direction, and each state's emission.
_SPEEDS = np.append(np.outer([1, -1], np.sin(np.pi * np.array([1, 3, 5]) / PHASES)), 0).astype(np.float32)
_EMISSION_OF = np.array([0, 1, 2, 2, 1, 0, 3, 4, 5, 5, 4, 3, 6, 6, 6])
#: Costs in nats: of staying in a phase, skipping one, stopping, leaving for the background, and a phase unseen.
_STAY, _SKIP, _STOP, _LEAVE, _UNSEEN = 1.1, 1.8, 5.0, 5.0, 0.05
#: The emissions are Student's t, so a wild pose says little: the exponent, and the squared scale as a constant plus
#: a share of the top speed's square. The speed may be off by the factor `_LEEWAY` at no cost.
_TAIL, _NOISE, _RELATIVE_NOISE, _LEEWAY = 3.0, 0.02, 0.06, 1.25
#: A longer period has fewer steps, and so its log-likelihood is scaled up by this power of the period.
_PERIOD_POWER = 0.92
#: The direction is fitted to the cycles, so about this many of them are no evidence.
_FITTED_CYCLES = 0.5
#: A shorter period with more cycles is preferred if each gains these nats, and it has this share of the best score.
_CLEAR_CYCLE, _CLOSE = 24.0, 0.75
#: The same for a far shorter period, which must also have this cosine with the best direction.
_FAIR_CYCLE, _FAIR, _SAME_WAY = 15.0, 0.4, 0.95
#: Power iterations towards the principal component: from no knowledge, and from an exercise's cue.
_POWER_STEPS, _CUED_STEPS = 6, 5
_STEPS_FOR_DIRECTION, _REFITTED = 2000, 4


@dataclass(eq=False)
class Movement:
    """The model at one period, and its best path.

    Parameters
    ----------
    step : frames for each phase
    velocity : (steps, F) and `squares`, (steps,) its squared length
    seen : (steps,) from 0 to 1
    direction : (F,) of unit length, along which the forth phases reach the top `speed`
    gain : the log-likelihood of `path`, over that of the background alone; `step_gains` has each step's emission
    """

    step: float
    velocity: AnyArray
    squares: AnyArray
    seen: AnyArray
    direction: AnyArray
    speed: float
    path: IntArray
    gain: float = 0.0
    cycles: int = 0
    step_gains: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def score(self) -> float:
        """The gain, made comparable between periods."""
        return self.gain * self.step**_PERIOD_POWER * max(self.cycles - _FITTED_CYCLES, 0.05) / max(self.cycles, 1)

    def log_ratios(self) -> AnyArray:
        """(emissions, steps) against the background, in which the velocity has mean 0."""
        along, means = self.velocity @ self.direction, np.float32(self.speed) * _SPEEDS[:-1, None]
        nearest = np.clip(along / means, 1 / _LEEWAY, _LEEWAY) * means
        ratios = np.zeros((len(_SPEEDS), len(along)))
        fit = np.log(1 + nearest * (nearest - 2 * along) / (self.squares + self._noise))
        ratios[:-1] = fit * (-_TAIL * self.seen) - _UNSEEN * (1 - self.seen)
        return ratios

    @property
    def _noise(self) -> float:
        return _NOISE + _RELATIVE_NOISE * self.speed**2

    def maximize(self) -> None:
        """Refit the direction and the speed to the path, by the weighted least squares of Student's t."""
        shape = _SPEEDS[_EMISSION_OF[self.path]]
        means, along = self.speed * shape, self.velocity @ self.direction
        weights = shape * self.seen / (self.squares + means * (means - 2 * along) + self._noise)
        total = weights @ self.velocity
        if length := float(np.linalg.norm(total)):
            self.direction, self.speed = total / length, length / float(weights @ shape)


def find_movements(postures: Postures, fps: float, periods: FloatArray) -> list[Movement]:
    """The model at each of the periods that the frames can show, likeliest first."""
    steps = periods * fps / PHASES
    steps = steps[steps * PHASES >= _FEWEST_FRAMES]
    steps = steps[steps * PHASES <= 1.5 * len(postures.seen)] if len(steps) else np.array([_FEWEST_FRAMES / PHASES])
    movements = [movement for step in steps.tolist() if (movement := _first_guess(postures, step))]
    if movements:
        _decode(movements)
        # Refitting seldom lifts a period that is far behind.
        movements = _ranked(movements)[:_REFITTED]
        for movement in movements:
            movement.maximize()
        _decode(movements)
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


def _first_guess(postures: Postures, step: float) -> Movement | None:
    """The direction is the first principal component of the velocities, in which no step counts for more than 1."""
    n_steps, reach = int(len(postures.seen) / step), max(2 * step, 1.5)
    velocity = np.empty((n_steps, postures.totals.shape[1]), np.float32)
    velocities(postures.totals, step, reach, velocity)
    squares = np.einsum("tf,tf->t", velocity, velocity)
    seen = moving_mean(postures.seen, round(reach))[((np.arange(n_steps) + 0.5) * step).astype(np.int64)]
    seen = seen.astype(np.float32)
    # Neighbouring steps say the same. An odd stride is unlikely to keep step with the movement.
    rows = slice(0, None, n_steps // _STEPS_FOR_DIRECTION | 1)
    sample, weights = velocity[rows], seen[rows] / (squares[rows] + _NOISE)
    weighted = sample.T * weights
    if postures.cue is None:
        direction = np.sqrt(np.einsum("ft,tf->f", weighted, sample))
    else:
        direction = postures.cue.astype(np.float32)
    for _ in range(_POWER_STEPS if postures.cue is None else _CUED_STEPS):
        direction = weighted @ (sample @ direction)
        if (length := np.sqrt(direction @ direction)) < 1e-12:
            return None
        direction /= length
    along = np.abs(sample @ direction).astype(np.float64)
    emphasis = np.square(weights * along * along)
    speed = 1.1 * float(np.exp(emphasis @ np.log(along + 1e-9) / emphasis.sum()))
    return Movement(step, velocity, squares, seen, direction, speed, np.empty(0, np.int64))


def _decode(movements: list[Movement]) -> None:
    ratios = np.concatenate([movement.log_ratios() for movement in movements], axis=1).T
    batch = Batch.from_lengths(ratios, [len(movement.seen) for movement in movements])
    gains, paths = best_paths(_chain(), LogDensity(len(_SPEEDS)), Observations(batch, ratios))
    step_gains = ratios[np.arange(len(paths)), _EMISSION_OF[paths]]
    for movement, gain, first, stop in zip(movements, gains.tolist(), batch.offsets, batch.offsets[1:]):
        movement.gain, movement.path, movement.step_gains = gain, paths[first:stop], step_gains[first:stop]
        halves = movement.path[movement.path < PHASES] // (PHASES // 2)
        movement.cycles = (int(np.count_nonzero(halves[1:] != halves[:-1])) + 1) // 2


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
