"""What the kernels and their callers agree on. It can be imported without Numba.

A state is the last `memory` input bits, the newest lowest. Butterfly k leads from states k and k + half to states 2k
and 2k + 1. Its branch 2i + j has input i and comes from the state whose oldest bit is j.
"""

from typing import NamedTuple

#: Shorter registers are lengthened with unused cells, so that their butterflies fill a vector.
LEAST_MEMORY = 4
#: The steps between renormalisations of path metrics. It is no less than the longest memory.
RUN = 16
#: The steps of one block that share a scale.
STRETCH = 256
#: The steps between BCJR's stored forward weights.
SEGMENT = 256
#: The most blocks that run side by side, on any processor.
MOST_LANES = 32
UNMERGED, CONTRADICTION = -1, -2


class Shape(NamedTuple):
    """What a Viterbi kernel is compiled for. Each of its modules has a function named `str(shape)`."""

    memory: int
    n_outputs: int
    antipodal: int  # whether every generator taps both ends, so that one metric serves a butterfly's four branches

    def __str__(self) -> str:
        return "decode_" + "_".join(map(str, self))

    @staticmethod
    def named(name: str) -> "Shape":
        if not name.startswith("decode_"):
            raise AttributeError(name)
        return Shape(*map(int, name.split("_")[1:]))

    @property
    def half(self) -> int:
        return 1 << (self.memory - 1)

    @property
    def largest_value(self) -> int:
        """For 16-bit metrics. Any state leads to any other in `memory` steps, which bounds their spread."""
        return 32767 // (self.n_outputs * (2 * self.memory + RUN + 1))

    @property
    def hopeless(self) -> int:
        """A state this far behind the best has no descendant that survives."""
        return -(2 * self.memory + 1) * self.n_outputs * self.largest_value
