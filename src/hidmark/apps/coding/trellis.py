"""A shift register as an HMM. A state is the last K input bits, the newest highest, and so fixes the output."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.base import CompiledEmission
from hidmark.errors import ModelError
from hidmark.inference import Chain, Observations, best_paths
from hidmark.kernels.products import combine_features
from hidmark.transitions import Sparse


@dataclass(frozen=True, eq=False)
class Correlation(CompiledEmission):
    """Scores received values against each pattern of coded bits: the log-likelihood, up to scale and a constant.

    Parameters
    ----------
    signs : (patterns, outputs) array, 1 for a 0 bit and -1 for a 1 bit
    """

    signs: FloatArray

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        combine_features(self.signs, block, out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> None:
        return None

    def maximize(self, stats: None) -> Self:
        return self

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        raise ModelError("Correlation scores have no noise level to draw from.")


class Trellis:
    """Attributes
    ----------
    outputs : (states, generators) the coded bits of each state
    """

    def __init__(self, generators: tuple[int, ...]) -> None:
        self.memory = max(generators).bit_length() - 1
        states = np.arange(2 << self.memory)
        self.outputs = np.bitwise_count(states[:, None] & np.array(generators)) & 1
        patterns, self._pattern_of = np.unique(self.outputs, axis=0, return_inverse=True)
        self._emission = Correlation(1.0 - 2.0 * patterns)
        sources, targets = np.tile(states, 2), np.concatenate(self.successors(states))
        self._transitions = Sparse.of(len(states), sources, targets, np.ones(len(sources)))
        self._from_rest = [self._chain(0, tail) for tail in (False, True)]

    def successors(self, state: AnyArray | int) -> tuple[AnyArray, AnyArray]:
        """The next state after an input of 0, and after a 1."""
        return np.asarray(state >> 1), np.asarray(state >> 1 | 1 << self.memory)

    def inputs(self, states: IntArray) -> AnyArray:
        return (states >= 1 << self.memory).view(np.uint8)

    def best_states(self, received: FloatArray, tail: bool, before: int = 0) -> IntArray:
        """The (blocks, steps) states that best explain (blocks, steps, outputs) values, from the state `before`."""
        blocks, steps, n_outputs = received.shape
        if not received.size:
            return np.zeros((blocks, steps), np.int64)
        rows = _near_one(received.reshape(-1, n_outputs))
        batch = Batch.of(rows) if blocks == 1 else Batch.from_lengths(rows, np.full(blocks, steps))
        chain = self._chain(before, tail) if before else self._from_rest[bool(tail)]
        return best_paths(chain, self._emission, Observations(batch, rows))[1].reshape(blocks, steps)

    def _chain(self, before: int, tail: bool) -> Chain:
        log_start, log_end = np.full((2, len(self.outputs)), -np.inf)
        log_start[list(self.successors(before))] = 0.0
        log_end[: 2 if tail else None] = 0.0
        return Chain(log_start, self._transitions, log_end, self._pattern_of.ravel())


trellis_of = lru_cache(maxsize=32)(Trellis)


def _near_one(values: FloatArray) -> FloatArray:
    """Scale by a power of two, which changes no decision. The core takes differences near 1e-12 for rounding."""
    _, exponent = np.frexp(max(values.max(), -values.min()))
    return values if 0 <= exponent <= 8 else np.ldexp(values, 4 - exponent)
