"""Decoding convolutional codes on one thread, against VOLK: python -m benchmarks.coding

It needs a C compiler and VOLK's headers (Debian's libvolk2-dev). Both decoders go from float32 soft values to bits.
VOLK is told the best scale for its bytes and is given its memory ready made. Its arithmetic is coarser, so results
differ; each one's bit errors are shown, and hidmark's must be no more.
"""

import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import best_time, print_header, print_row
from hidmark.apps.coding import ConvolutionalCode
from hidmark.runtime.threads import limited_to

K7 = ConvolutionalCode("133,171")
SHAPES = [(1000, 1000), (10_000, 100), (1, 10_000_000), (1, 3000)]  # blocks, and the bits in each
OTHER_CODES = [("133,171", None), ("133,171", "111001"), ("7,5", None), ("561,753", None), ("557,663,711", None)]


def build_volk(folder):
    source, library = Path(__file__).with_name("coding_volk.c"), Path(folder, "volk.so")
    subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library, "-lvolk"], check=True)
    return ctypes.CDLL(str(library))


def volk_decoder(library, received, scale):
    blocks, steps = len(received), received.shape[1] // 2
    taps = np.array([int(f"{generator:07b}"[::-1], 2) for generator in K7.generators], np.int32)
    decisions, bits = np.empty(steps, np.uint64), np.empty((blocks, steps - 6), np.uint8)
    soft, *others = (array.ctypes.data_as(ctypes.c_void_p) for array in (received, taps, decisions, bits))
    sizes = ctypes.c_long(blocks), ctypes.c_long(steps)
    arguments = (soft, *sizes, others[0], ctypes.c_float(scale), b"spiral", *others[1:])

    def decode():
        library.decode(*arguments)
        return bits

    return decode


def transmit(code, shape, ebn0, rng):
    """Messages, and their coded bits' log-likelihood ratios."""
    message, variance = rng.integers(0, 2, shape, np.uint8), 1 / (2 * code.rate * 10 ** (ebn0 / 10))
    coded = code.encode(message)
    received = 1 - 2 * coded.astype(np.float32) + variance**0.5 * rng.standard_normal(coded.shape, np.float32)
    return message, received * np.float32(2 / variance)


def against_volk(library, rng):
    message, received = transmit(K7, (200, 1000), 3, rng)
    scale = min(range(2, 24, 2), key=lambda scale: np.sum(volk_decoder(library, received, scale)() != message))
    print_header("blocks x bits", "hidmark, Mbit/s", "VOLK", "ratio", "bit errors at 3 dB", "VOLK's")
    for shape in SHAPES:
        message, received = transmit(K7, shape, 3, rng)
        calls = partial(K7.decode, received, soft=True), volk_decoder(library, received, scale)
        errors = [np.count_nonzero(call() != message) for call in calls]
        assert errors[0] <= errors[1] < message.size / 100
        ours, theirs = (message.size / best_time(call) / 1e6 for call in calls)
        sizes = f"{shape[0]:,} x {shape[1]:,}"
        print_row(sizes, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.1f}x", *map("{:,}".format, errors))


def against_floats(rng):
    print_header("Eb/N0, dB", "bits", "bit errors", "in float64", "difference")
    for ebn0, batches in (2, 2), (3, 5), (4, 20):
        errors = np.zeros(2, int)
        for _ in range(batches):
            message, received = transmit(K7, (1000, 2000), ebn0, rng)
            # Values this small have no 16-bit scale, so they are decoded without rounding.
            both = received, received.astype(np.float64) * 2.0**-200
            errors += [np.count_nonzero(K7.decode(values, soft=True) != message) for values in both]
        print_row(ebn0, *map("{:,}".format, [batches * message.size, *errors]), f"{errors[0] / errors[1] - 1:+.2%}")


def other_codes(rng):
    print_header("Mbit/s, 200 x 1,000 bits", "soft", "hard", "soft, with outliers", "posterior")
    for generators, mask in OTHER_CODES:
        code = ConvolutionalCode(generators, mask)
        message, received = transmit(code, (200, 1000), 4, rng)
        spiked = np.where(rng.random(received.shape) < 0.01, 1e6 * received, received)
        calls = [partial(code.decode, values, values.dtype != bool) for values in (received, received < 0, spiked)]
        speeds = [message.size / best_time(call, 0.1) / 1e6 for call in [*calls, partial(code.posterior, received)]]
        print_row(generators + (f", punctured {mask}" if mask else ""), *map("{:.0f}".format, speeds))


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, limited_to(1):
        against_volk(build_volk(folder), rng)
        print()
        other_codes(rng)
        print()
        against_floats(rng)


if __name__ == "__main__":
    main()
