"""A shift register's trellis, as the kernels read it, and which of its coded bits are sent."""

import math
from bisect import bisect_right

import numpy as np

from hidmark.apps.coding.kernels.layout import LEAST_MEMORY, Shape
from hidmark.arrays import AnyArray, BoolArray, FloatArray
from hidmark.errors import ImpossibleSequence
from hidmark.runtime.workspace import aligned_zeros


class Trellis:
    """See `kernels.layout` for how states and branches are numbered.

    Attributes
    ----------
    outputs : (2 ** K, generators) the coded bits for each content of the register, the newest bit highest
    signs, float_signs : (4, generators, butterflies), 1 where a branch sends 0 and -1 where it sends 1
    pattern_signs, patterns : the distinct rows of signs, and the (butterflies, 4) row of each branch
    flat_mask : the puncturing mask, or an empty array if all bits are sent
    merging_depth : four times the 2.5 K / (1 - rate) steps that are usually thought enough for survivors to merge
    """

    def __init__(self, generators: tuple[int, ...], mask: BoolArray) -> None:
        self.memory = max(generators).bit_length() - 1
        self.outputs = np.bitwise_count(np.arange(2 << self.memory)[:, None] & np.array(generators)) & 1
        self.n_states = 1 << max(self.memory, LEAST_MEMORY)
        signs = self._branch_signs()
        self.shape = Shape(max(self.memory, LEAST_MEMORY), len(generators), int((signs[1:3] == -signs[0]).all()))
        self.signs, self.float_signs = (aligned_zeros(*signs.shape, dtype=kind) for kind in (np.int16, np.float64))
        self.signs[:] = self.float_signs[:] = signs
        by_butterfly = signs[: 1 if self.shape.antipodal else 4].transpose(2, 0, 1)
        distinct, rows = np.unique(by_butterfly.reshape(-1, len(generators)), axis=0, return_inverse=True)
        self.pattern_signs = np.ascontiguousarray(distinct)
        self.patterns = np.zeros((self.shape.half, 4), np.uint16)
        self.patterns[:] = rows.reshape(self.shape.half, -1)
        self.at_rest = self.metrics_at(0)

        self.mask, self.punctured = mask, not mask.all()
        self.flat_mask = mask.ravel().astype(np.uint8) if self.punctured else np.empty(0, np.uint8)
        self._sent_before = [0, *np.cumsum(mask.sum(axis=1)).tolist()]
        self.merging_depth = math.ceil(10 * (self.memory + 1) / max(1 - len(mask) / self._sent_before[-1], 1 / 32))

    def metrics_at(self, state: int) -> FloatArray:
        """The path metrics of a register that is known to be in this state."""
        return np.where(np.arange(self.n_states) == state, 0.0, -np.inf)

    def state_after(self, state: int, bits: AnyArray) -> int:
        for bit in bits[-self.shape.memory :].tolist():
            state = (2 * state + bit) % self.n_states
        return state

    def sent_in(self, first_step: int, steps: int) -> BoolArray:
        """Which coded bits of these steps are sent."""
        phase = first_step % len(self.mask)
        return np.tile(self.mask, ((phase + steps) // len(self.mask) + 1, 1))[phase : phase + steps].ravel()

    def count_sent(self, steps: int) -> int:
        periods, rest = divmod(steps, len(self.mask))
        return periods * self._sent_before[-1] + self._sent_before[rest]

    def count_steps(self, sent: int) -> int:
        """How many steps are complete once this many bits are sent."""
        periods, rest = divmod(sent, self._sent_before[-1])
        return periods * len(self.mask) + bisect_right(self._sent_before, rest) - 1

    def _branch_signs(self) -> AnyArray:
        low_states = np.arange(self.n_states // 2)
        histories = np.array([2 * low_states + kind // 2 + kind % 2 * self.n_states for kind in range(4)])
        registers = sum((histories >> age & 1) << (self.memory - age) for age in range(self.memory + 1))
        return 1 - 2 * self.outputs[registers].transpose(0, 2, 1).astype(np.int16)


def contradiction() -> ImpossibleSequence:
    return ImpossibleSequence(
        "An infinite soft value is a certain bit, but no codeword has all of these. "
        "Check the code and the signs, or make the values finite."
    )


def row_slices(n_rows: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]
