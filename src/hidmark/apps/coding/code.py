"""Rate-1/n feed-forward convolutional codes, on blocks and on streams."""

import numpy as np
from numpy.typing import ArrayLike

from hidmark.apps.coding import bcjr, viterbi
from hidmark.apps.coding.notation import check_signed, read_bits, read_generators, read_mask, read_received
from hidmark.apps.coding.trellis import Trellis
from hidmark.arrays import AnyArray, FloatArray, read_only, whole_number
from hidmark.errors import DataError


class ConvolutionalCode:
    """A code, which starts from a register of zeros.

    Parameters
    ----------
    generators : octal text such as "133,171", or integers such as [0o133, 0o171]. The highest of K bits taps the
        newest input bit. Each input bit gives a coded bit for each generator, in this order.
    puncture : a repeating mask in which 1 sends a coded bit and 0 leaves it out: one run over the coded bits, such
        as "111001", or a row for each generator, such as "110,101"

    Attributes
    ----------
    mask : (period, generators) array
    """

    def __init__(self, generators: ArrayLike, puncture: ArrayLike | None = None) -> None:
        self.generators = read_generators(generators)
        self.mask = read_only(read_mask(puncture, len(self.generators)))
        self.trellis = Trellis(self.generators, self.mask)

    @property
    def constraint_length(self) -> int:
        return self.trellis.memory + 1

    @property
    def rate(self) -> float:
        """Input bits per bit sent, the tail aside."""
        return len(self.mask) / self.trellis.count_sent(len(self.mask))

    def __repr__(self) -> str:
        mask = f", puncture='{''.join(map(str, self.mask.ravel() * 1))}'" if self.trellis.punctured else ""
        return f"ConvolutionalCode('{','.join(f'{generator:o}' for generator in self.generators)}'{mask})"

    def encode(self, bits: ArrayLike, tail: bool = True) -> AnyArray:
        """The coded bits of a block, or of each row of blocks. A `tail` of K - 1 zeros empties the register."""
        message, memory = read_bits(bits), self.trellis.memory
        padded = np.zeros((*message.shape[:-1], message.shape[-1] + memory * (2 if tail else 1)), np.uint8)
        padded[..., memory : memory + message.shape[-1]] = message
        return self._encode_after(padded, 0)

    def decode(self, received: ArrayLike, soft: bool = False, tail: bool = True) -> AnyArray:
        """The most likely message of a block, or of each row of blocks, without its tail.

        `soft` values are positive for 0 and negative for 1, on any scale, and an infinite one is a certain bit.
        NaN is an erasure, and so is a soft 0.
        """
        values = read_received(received, soft)
        if soft:
            check_signed(values)
        steps = self._whole_steps(values.shape[-1], tail)
        bits = viterbi.best_inputs(self.trellis, values if values.ndim == 2 else values[None], steps, tail)
        return self._message(bits, values.ndim, tail)

    def posterior(self, llrs: ArrayLike, tail: bool = True) -> FloatArray:
        """Each message bit's log(P(0) / P(1)) given its whole block, by forward-backward (BCJR).

        `llrs` are the coded bits' log(P(received | 0) / P(received | 1)), for a block or in a row for each block.
        """
        values = read_received(llrs, soft=True)
        check_signed(values)
        spread = self._spread(np.atleast_2d(values), self._whole_steps(values.shape[-1], tail))
        return self._message(bcjr.input_llrs(self.trellis, spread, tail), values.ndim, tail)

    def coded_length(self, n_bits: int, tail: bool = True) -> int:
        """How many bits are sent for a message of this length."""
        return self.trellis.count_sent(n_bits + self.trellis.memory * bool(tail))

    def message_length(self, n_sent: int, tail: bool = True) -> int:
        """The longest message for which no more than this many bits are sent. It is negative if the tail takes more."""
        return self.trellis.count_steps(n_sent) - self.trellis.memory * bool(tail)

    def encoder(self) -> "Encoder":
        return Encoder(self)

    def decoder(self, soft: bool = False, delay: int | None = None) -> "Decoder":
        return Decoder(self, soft, delay)

    def _message(self, inputs: AnyArray, ndim: int, tail: bool) -> AnyArray:
        return inputs[0 if ndim == 1 else slice(None), : inputs.shape[1] - self.trellis.memory * bool(tail)]

    def _encode_after(self, inputs: AnyArray, first_step: int) -> AnyArray:
        """Encode all but the first K - 1 `inputs`, which fill the register."""
        steps = inputs.shape[-1] - self.trellis.memory
        coded = np.empty((*inputs.shape[:-1], steps * len(self.generators)), np.uint8)
        for index, generator in enumerate(self.generators):
            parity = np.zeros((*inputs.shape[:-1], steps), np.uint8)
            for tap in range(self.constraint_length):
                if generator >> tap & 1:
                    parity ^= inputs[..., tap : tap + steps]
            coded[..., index :: len(self.generators)] = parity
        return coded.compress(self.trellis.sent_in(first_step, steps), axis=-1) if self.trellis.punctured else coded

    def _whole_steps(self, sent: int, tail: bool) -> int:
        steps = self.trellis.count_steps(sent)
        if tail and steps < self.trellis.memory:
            least = self.trellis.count_sent(self.trellis.memory)
            raise DataError(f"There are {sent} coded bits, but the tail alone takes {least}.")
        if self.trellis.count_sent(steps) != sent:
            raise DataError(
                f"There are {sent:,} coded bits, but this code sends {self.trellis.count_sent(steps):,} or "
                f"{self.trellis.count_sent(steps + 1):,}. Check the generators and the puncturing mask."
            )
        return steps

    def _spread(self, values: AnyArray, steps: int) -> FloatArray:
        """(blocks, sent) values as (blocks, steps, generators), with 0 where a bit was erased or left out."""
        spread = np.zeros((len(values), steps * len(self.generators)))
        spread[:, np.flatnonzero(self.trellis.sent_in(0, steps)) if self.trellis.punctured else slice(None)] = values
        spread[np.isnan(spread)] = 0.0
        return spread.reshape(len(values), steps, len(self.generators))


class Encoder:
    """Encodes a stream piece by piece. The pieces' coded bits, end to end, are those of `encode`."""

    def __init__(self, code: ConvolutionalCode) -> None:
        self._code, self._register, self._steps = code, np.zeros(code.trellis.memory, np.uint8), 0

    def extend(self, bits: ArrayLike) -> AnyArray:
        message = _one_stream(read_bits(bits))
        inputs = np.concatenate([self._register, message])
        coded = self._code._encode_after(inputs, self._steps)
        self._register, self._steps = inputs[len(message) :].copy(), self._steps + len(message)
        return coded

    def finish(self, tail: bool = True) -> AnyArray:
        """The coded bits of the tail, if one is wanted. The encoder then starts afresh."""
        coded = self.extend(np.zeros(len(self._register) * bool(tail), np.uint8))
        self._register[:], self._steps = 0, 0
        return coded


class Decoder:
    """Decodes an endless stream in constant memory. A bit is given out once `delay` later ones have been heard.

    The default delay is `Trellis.merging_depth`.
    """

    def __init__(self, code: ConvolutionalCode, soft: bool = False, delay: int | None = None) -> None:
        self.delay = code.trellis.merging_depth if delay is None else whole_number("delay", delay, code.trellis.memory)
        self._code, self._soft = code, soft
        self._waiting, self._steps, self._state = np.empty(0, np.int8), 0, 0

    def extend(self, received: ArrayLike) -> AnyArray:
        """Take any number of coded bits or soft values, and return the bits that are now decided."""
        waiting = np.concatenate([self._waiting, _one_stream(read_received(received, self._soft))])
        return self._decide(waiting, tail=False, held=self.delay)

    def finish(self, tail: bool = True) -> AnyArray:
        """The remaining bits, without the `tail` if the stream ends in one. The decoder then starts afresh."""
        code = self._code
        code._whole_steps(code.trellis.count_sent(self._steps) + len(self._waiting), tail)
        bits = self._decide(self._waiting, tail, held=0)
        self._waiting, self._steps, self._state = np.empty(0, np.int8), 0, 0
        return bits[: len(bits) - code.trellis.memory * bool(tail)]

    def _decide(self, waiting: AnyArray, tail: bool, held: int) -> AnyArray:
        code, done = self._code, self._code.trellis.count_sent(self._steps)
        heard = code.trellis.count_steps(done + len(waiting))
        bits = np.empty(0, np.uint8)
        if heard - held > self._steps:
            if self._soft and not self._steps:
                check_signed(waiting)
            steps = heard - self._steps
            found = viterbi.best_inputs(code.trellis, waiting[None], steps, tail, self._steps, self._state)
            bits = found[0, : steps - held]
            self._steps, self._state = heard - held, code.trellis.state_after(self._state, bits)
        self._waiting = waiting[code.trellis.count_sent(self._steps) - done :].copy()
        return bits


def _one_stream(values: AnyArray) -> AnyArray:
    if values.ndim != 1:
        raise DataError("A stream takes a flat list of values, not rows of them.")
    return values
