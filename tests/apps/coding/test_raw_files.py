import gzip
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hidmark.apps.coding import ConvolutionalCode, rawfiles

K7 = ("--generators", "133,171")
# It begins as a gzipped file does.
MESSAGE = b"\x1f\x8b and so on"


@pytest.mark.parametrize("format", ["packed", "unpacked", "int8", "float32"])
@pytest.mark.parametrize("flags", [(), ("--stream",), ("--no-tail", "--puncture", "111001")])
def test_bytes_come_back(run, monkeypatch, format, flags):
    monkeypatch.setattr(rawfiles, "_PIECE", 7)
    Path("in").write_bytes(MESSAGE)
    run("code", "encode", "in", *K7, *flags, "--format", "packed", "--output-format", format, "-o", "coded.gz")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.decompress(Path("coded.gz").read_bytes()))))
    for source in "coded.gz", "-":
        outcome = run(
            "code", "decode", source, *K7, *flags, "--format", format, "--output-format", "packed", "-o", "out"
        )
        assert outcome.status == 0 and Path("out").read_bytes() == MESSAGE


def test_bit_order_signs_and_part_bytes(run):
    Path("in").write_text("101100011")
    outcome = run("code", "encode", "in", *K7, "--output-format", "packed", "-o", "coded")
    coded = ConvolutionalCode("133,171").encode("101100011")
    assert "--bits 9" in outcome.err and Path("coded").read_bytes() == np.packbits(coded).tobytes()
    assert run("code", "decode", "coded", *K7, "--format", "packed", "--bits", 9).out == "101100011\n"
    np.where(coded, 127, -128).astype(np.int8).tofile("soft")
    assert run("code", "decode", "soft", *K7, "--format", "int8", "--invert").out == "101100011\n"


@pytest.mark.parametrize(
    "content, flags, message",
    [
        (bytes(5), ("--format", "packed"), "never sends"),
        (bytes(98), ("--format", "float32"), "98 bytes"),
        (b"\0\1\2", ("--format", "unpacked"), "byte 2 is 2"),
        (b"0011" * 8, ("--format", "int8"), "holds text"),
        (b"", ("--format", "packed"), "empty"),
        (bytes(64), (), "--format"),
        (bytes(64), ("--format", "packed", "--soft"), "leave out --soft"),
        (bytes(64), ("--format", "int8", "--bits", 3), "--bits is for"),
    ],
)
def test_the_wrong_format_is_named(run, content, flags, message):
    Path("in").write_bytes(content)
    outcome = run("code", "decode", "in", *K7, *flags, "-o", "out")
    assert outcome.status == 2 and message in outcome.err and not Path("out").exists()


@given(st.integers(0, 9), st.sampled_from([None, "111001", "11011"]), st.booleans(), st.integers(1, 5))
def test_only_padding_is_dropped(n_bytes, mask, tail, n_pieces):
    code = ConvolutionalCode("133,171", mask)
    coded = code.encode(np.ones(8 * n_bytes, int), tail)
    pieces = map(np.unpackbits, np.array_split(np.packbits(coded), n_pieces))
    assert np.array_equal(np.concatenate(list(rawfiles.without_padding(pieces, code, tail, None))), coded)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_files_of_another_kind_are_not_decoded_to_nonsense(run, noise):
    rng = np.random.default_rng(0)
    message = rng.integers(0, 2, 200)
    soft = rng.normal(1.0 - 2 * ConvolutionalCode("133,171").encode(message), noise)
    soft.tofile("double")
    soft.astype(">f4").tofile("big")
    np.save("saved.npy", soft.astype("<f4"))
    refused = {"double": "float64", "saved.npy": "tofile"} | ({"big": "big-endian"} if noise else {})
    for name, cause in refused.items():
        assert cause in run("code", "decode", name, *K7, "--format", "float32").err
    Path("indexed.csv").write_text("".join(f"{row},{value:.2f}\n" for row, value in enumerate(soft)))
    assert "row numbers" in run("code", "decode", "indexed.csv", *K7, "--soft").err
    (soft * np.resize([1e-9, 1e-9, 1e20], len(soft))).astype("<f4").tofile("outliers")
    assert run("code", "decode", "outliers", *K7, "--format", "float32").out == "".join(map(str, message)) + "\n"


def test_masked_values_are_erasures():
    code, message = ConvolutionalCode("133,171"), [1, 0, 1, 1, 0, 0, 0, 1] * 3
    coded = code.encode(message)
    lost = np.arange(len(coded)) % 4 == 0
    assert code.decode(np.ma.masked_array(coded ^ lost, lost)).tolist() == message
    soft = np.ma.masked_array((1.0 - 2 * coded) * np.where(lost, -99, 1), lost)
    assert code.decode(soft, soft=True).tolist() == message
