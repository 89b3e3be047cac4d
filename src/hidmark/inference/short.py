"""One short sequence, where planning a pass would take longer than running it.

The kernels are those of `passes`, with their arguments prepared once. Each verb gives None where the data is not
plain, short, valid and possible, and the caller then takes the general route, which names any fault.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import numba
import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.emissions import Emission
from hidmark.inference.chain import Chain
from hidmark.inference.plain import PlainRows
from hidmark.kernels.blocks import gather
from hidmark.kernels.products import BLOCK_ROWS, padded_size
from hidmark.kernels.recursions import extended, scaled, viterbi
from hidmark.kernels.recursions.pieces import FILTER, LENGTH, PIECE, SCORE, SMOOTH, Boundaries
from hidmark.runtime.workspace import aligned_zeros

T = TypeVar("T")
_LANES = (0,)
#: Limits on the rows, and on rows x (states + columns). Past them the planning hardly counts.
MOST_ROWS, _MOST_CELLS = 256, 1 << 14
_MOST_STATES = 256


def bound(kernel: numba.core.dispatcher.Dispatcher, *arguments: object) -> Callable[[], int]:
    """A call that skips Numba's look at the arguments' types, which takes longer than a short recursion."""
    return partial(kernel.compile(tuple(map(numba.typeof, arguments))), *arguments)


class ShortBlock:
    """A block that holds one sequence of up to `length` rows in one lane, and is filled again and again."""

    def __init__(self, emission: Emission, length: int) -> None:
        self.n_rows, self._emission, self._bounds = -(-length // BLOCK_ROWS) * BLOCK_ROWS, emission, emission.bounds
        self.groups, self.length = np.zeros((1, PIECE + 1, 1), np.int64), 0
        self._x = aligned_zeros(self._bounds.shape[1], self.n_rows)
        self.log_density = aligned_zeros(emission.n_states, self.n_rows)

    def fill(self, values: FloatArray) -> bool:
        """Write the log-densities of read-only (T, D) values. Return whether the emission can emit them all."""
        if len(values) != self.length:
            self.groups[0, LENGTH, 0] = self.length = len(values)
        if not gather(values, self.groups, self._bounds, self._x):
            return False
        self._emission.block_log_density(self._x, self.log_density)
        return True


class _Calls(dict[int, Callable[[], int]]):
    """A kernel's call for each mode, bound when it is first needed, since that may compile it."""

    def __init__(self, bind: Callable[[int], Callable[[], int]]) -> None:
        self._bind = bind

    def __missing__(self, mode: int) -> Callable[[], int]:
        return self.setdefault(mode, self._bind(mode))


class _Pass(ShortBlock):
    def __init__(self, chain: Chain, emission: Emission, length: int) -> None:
        super().__init__(emission, length)
        self._transitions, self._n = chain.transitions, chain.n_states
        entry, exit, reached, returned = np.zeros((4, 1, chain.n_states))
        entry[0], exit[0], self._scores = chain.log_start, chain.log_end, np.empty(1)
        ends = Boundaries(entry, exit, reached, returned, self._scores, np.ones(1))
        self._inputs = (chain.emission_of, self.groups, self.log_density, ends)
        self._scratch = aligned_zeros(scaled.SCRATCH_ROWS, padded_size(self._n))
        self._posterior, self._path = aligned_zeros(self._n, self.n_rows), np.empty(self.n_rows, np.int64)
        self._outputs = (self._scratch, self._posterior, np.zeros((2, self._n)))
        self._scales = chain.transitions.products is not None and chain.transitions.forgets
        self._scaled, self._exact = _Calls(self._bind_scaled), _Calls(self._bind_exact)

    def _bind_scaled(self, mode: int) -> Callable[[], int]:
        lattices = aligned_zeros(*scaled.lattice_shape(self._n, self.n_rows, 1, mode))
        rest = (*self._inputs, mode, lattices, *self._outputs, np.zeros((0, 0)), np.ones(1, np.int64), True, _LANES)
        return bound(scaled.forward_backward, self._transitions.products, None, *rest)

    def _bind_exact(self, mode: int) -> Callable[[], int]:
        lattice = aligned_zeros(2 if mode == SCORE else self.n_rows, 2 * self._n)
        rest = (*self._inputs, mode, lattice, *self._outputs, np.zeros((0, 1)), np.ones(1, np.int64), _LANES)
        return bound(extended.forward_backward, self._transitions.arcs, *self._transitions.split_weights, *rest)

    @cached_property
    def _viterbi(self) -> Callable[[], int]:
        own, backpointer = self._transitions, aligned_zeros(self.n_rows, padded_size(self._n), dtype=np.uint8)
        weights = (own.arc_list.log_weights, own.arcs) if own.log_matrix is None else (own.log_matrix, None)
        scratch = aligned_zeros(viterbi.SCRATCH_ROWS, padded_size(self._n))
        rest = (backpointer, scratch, np.zeros(1, np.int64), self._path, _LANES)
        return bound(viterbi.viterbi, *weights, *self._inputs, *rest)

    def score(self, mode: int = SCORE) -> float:
        if not self._scales or self._scaled[mode]():
            self._exact[mode]()
        return self._scores.item()

    def posterior(self, mode: int) -> tuple[float, FloatArray] | None:
        score = self.score(mode)
        return (score, self._posterior[:, : self.length].T.copy()) if score > -np.inf else None

    def best_path(self) -> tuple[float, IntArray] | None:
        self._viterbi()
        score = self._scores.item()
        return (score, self._path[: self.length].copy()) if score > -np.inf else None


_filter, _smooth = (partial(_Pass.posterior, mode=mode) for mode in (FILTER, SMOOTH))


class Short:
    """The verbs of one chain and emission. Threads may share it, since each call borrows a pass of its own."""

    def __init__(self, chain: Chain, emission: Emission, plain: PlainRows | None) -> None:
        chain.check_emissions(emission.n_states)
        self._chain, self._emission, self._plain = chain, emission, plain if chain.n_states <= _MOST_STATES else None
        self._longest = min(MOST_ROWS, _MOST_CELLS // (chain.n_states + emission.n_columns))
        self._idle = defaultdict[int, list[_Pass]](list)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Short, (self._chain, self._emission, self._plain)

    def _run(self, data: object, verb: Callable[[_Pass], T]) -> T | None:
        if self._plain is None or (values := self._plain.sequence(data, self._longest)) is None:
            return None
        idle = self._idle[(len(values) - 1) // BLOCK_ROWS]
        try:
            own = idle.pop()
        except IndexError:
            own = _Pass(self._chain, self._emission, len(values))
        result = verb(own) if own.fill(values) else None
        idle.append(own)
        return result

    def log_likelihood(self, data: object) -> float | None:
        return self._run(data, _Pass.score)

    def posterior(self, data: object, smooth: bool) -> tuple[float, FloatArray] | None:
        """The log-likelihood, and the (T, N) probabilities of the chain's states."""
        return self._run(data, _smooth if smooth else _filter)

    def best_path(self, data: object) -> tuple[float, IntArray] | None:
        return self._run(data, _Pass.best_path)
