"""Bit-error curves, for BPSK in white Gaussian noise."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hidmark.apps.coding.bounds import is_catastrophic, union_bound
from hidmark.apps.coding.code import ConvolutionalCode
from hidmark.arrays import AnyArray, FloatArray, IntArray, parameter, require, whole_number
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike, picture_format, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_BLOCK_BITS, _BLOCKS_AT_ONCE = 2048, 128
MOST_POINTS = 1000


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """The bits sent and the errors counted at each Eb/N0, in dB. `bound` is NaN for a catastrophic code."""

    code: ConvolutionalCode
    soft: bool
    ebn0: FloatArray
    bits: IntArray
    errors: IntArray
    bound: FloatArray

    @property
    def ber(self) -> FloatArray:
        return self.errors / self.bits

    def columns(self) -> dict[str, AnyArray]:
        return {"ebn0": self.ebn0, "bits": self.bits, "errors": self.errors, "ber": self.ber, "union_bound": self.bound}

    def plot(self, path: PathLike | None = None) -> "Figure":
        """A Matplotlib figure, which is saved if `path` is given. Points without errors are left out."""
        from matplotlib.figure import Figure
        from scipy.special import erfc

        figure = Figure(figsize=(6.4, 4.4), layout="constrained")
        axes, order = figure.subplots(), np.argsort(self.ebn0)
        ebn0, ber, bound = self.ebn0[order], self.ber[order], self.bound[order]
        axes.semilogy(ebn0[ber > 0], ber[ber > 0], "o-", label=f"{'soft' if self.soft else 'hard'} decisions")
        axes.semilogy(ebn0[bound < 0.5], bound[bound < 0.5], "--", label="union bound")
        axes.semilogy(ebn0, erfc(10 ** (ebn0 / 20)) / 2, ":", color="grey", label="uncoded")
        axes.set(xlabel="Eb/N0 (dB)", ylabel="bit-error rate", title=repr(self.code), ylim=(0.1 / self.bits.max(), 1))
        axes.grid(alpha=0.3)
        axes.legend()
        if path is not None:
            with replacing(path) as draft:
                figure.savefig(draft, format=picture_format(path), dpi=150)
        return figure


def simulate(
    code: ConvolutionalCode,
    ebn0: ArrayLike = (0, 1, 2, 3, 4, 5),
    soft: bool = True,
    errors: int = 500,
    bits: int = 20_000_000,
    seed: int = 0,
) -> ErrorCurve:
    """Send random terminated blocks at each Eb/N0, in dB, until there are that many `errors`, or that many `bits`.

    The tail's energy is not counted.
    """
    points = parameter("ebn0", np.atleast_1d(ebn0), 1)
    require(np.abs(points) <= 100, "ebn0", points, "it must be from -100 to 100 dB")
    whole_number("The number of points", len(points), 1, MOST_POINTS)
    limits = whole_number("errors", errors), whole_number("bits", bits)
    counts = np.empty((2, len(points)), np.int64)
    with progress.task("Simulating", len(points)) as advance:
        for index, rng in enumerate(np.random.default_rng(whole_number("seed", seed, 0)).spawn(len(points))):
            counts[:, index] = _count_errors(code, points[index], soft, *limits, rng)
            advance(1)
    bound = np.full(len(points), np.nan) if is_catastrophic(code) else union_bound(code, points, soft)
    return ErrorCurve(code, soft, points, counts[0], counts[1], bound)


def _count_errors(
    code: ConvolutionalCode, ebn0: float, soft: bool, enough: int, most_bits: int, rng: np.random.Generator
) -> tuple[int, int]:
    noise = (2 * code.rate * 10 ** (ebn0 / 10)) ** -0.5
    sent = errors = 0
    while sent < most_bits and errors < enough:
        length = min(_BLOCK_BITS, most_bits - sent)
        message = rng.integers(0, 2, (min(_BLOCKS_AT_ONCE, (most_bits - sent) // length), length), np.uint8)
        coded = code.encode(message)
        received = rng.normal(1.0, noise, coded.shape) - 2 * coded
        decoded = code.decode(received if soft else received < 0, soft)
        sent, errors = sent + message.size, errors + int(np.count_nonzero(decoded != message))
    return sent, errors
