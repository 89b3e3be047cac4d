"""The checksum that ties a profile to its alignment."""

from hidmark.arrays import AnyArray
from hidmark.kernels.simd.jit import inline


@inline
def one_at_a_time(codes: AnyArray) -> int:
    """Bob Jenkins's 32-bit hash of bytes."""
    value = 0
    for i in range(len(codes)):
        value = (value + codes[i]) * 1025 & 0xFFFFFFFF
        value ^= value >> 6
    value = value * 9 & 0xFFFFFFFF
    return (value ^ value >> 11) * 32769 & 0xFFFFFFFF
