"""Add, compare and select, whatever the lanes stand for and whatever the type of the metrics."""

from collections.abc import Callable

from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer
from hidmark.kernels.simd.vector import Vector, maximum


def butterfly_of(branch: Callable[..., Vector], antipodal: int) -> Callable[..., tuple[Vector, ...]]:
    """`branch(table, kind, key)` gives the metric of one of the four kinds of branch."""

    @inline
    def butterfly(low: Vector, high: Vector, table: Pointer, key: Pointer) -> tuple[Vector, ...]:
        """The metrics of the even and the odd successor, and whether each comes from `high`."""
        metric = branch(table, 0, key)
        if antipodal:
            even_low, even_high, odd_low, odd_high = low + metric, high - metric, low - metric, high + metric
        else:
            even_low, even_high = low + metric, high + branch(table, 1, key)
            odd_low, odd_high = low + branch(table, 2, key), high + branch(table, 3, key)
        return maximum(even_high, even_low), maximum(odd_high, odd_low), even_high > even_low, odd_high > odd_low

    return butterfly
