import csv
import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps.coding import ConvolutionalCode, is_catastrophic, simulate, spectrum, textfiles, union_bound

K7 = ConvolutionalCode("133,171")
CODES = [("1,1", None), ("7,5", None), ("7,5", "1110"), ("13,15,3", None), ("133,171", "111001"), ("561,753", "11011")]


def text(bits):
    return "".join(map(str, bits))


def test_published_vector_and_spectrum(data):
    (row,) = csv.DictReader((data / "coding/k7_vectors.csv").read_text().splitlines())
    code = ConvolutionalCode(row["generators_octal"], row["puncture_keep_mask"])
    assert text(code.encode(row["input_bits"], tail=False)) == row["coded_bits"]
    assert text(code.decode(row["coded_bits"])) == row["input_bits"][:-6]
    assert spectrum(code) == dict(np.loadtxt(data / "coding/k7_spectrum.csv", delimiter=",", skiprows=1).tolist())


@pytest.mark.parametrize("generators, mask", CODES)
@pytest.mark.parametrize("tail", [True, False])
def test_decoding_finds_the_nearest_of_all_codewords(generators, mask, tail):
    code = ConvolutionalCode(generators, mask)
    messages = np.array(list(itertools.product((0, 1), repeat=8)))
    codewords = code.encode(messages, tail)
    for message, codeword in zip(messages[::37], codewords[::37]):
        padded = np.concatenate([message, np.zeros((code.constraint_length - 1) * tail, int)])
        taps = [list(map(int, f"{g:0{code.constraint_length}b}")) for g in code.generators]
        full = np.stack([np.convolve(padded, row)[: len(padded)] % 2 for row in taps], axis=1).ravel()
        assert text(full[np.resize(list(mask or "1"), len(full)) == "1"]) == text(codeword)
    signs = 1.0 - 2 * codewords
    received = np.random.default_rng(0).normal(size=(20, signs.shape[1]))
    for soft, values in (True, received), (False, np.sign(received)):
        found = 1.0 - 2 * code.encode(code.decode(values if soft else values < 0, soft, tail), tail)
        assert (found * values).sum(axis=1) == pytest.approx((values @ signs.T).max(axis=1))


@pytest.mark.parametrize("generators, mask", CODES)
def test_streams_agree_with_blocks(generators, mask):
    code, rng = ConvolutionalCode(generators, mask), np.random.default_rng(1)
    message, encoder, decoder = rng.integers(0, 2, 20_000), code.encoder(), code.decoder(soft=True)
    coded = np.concatenate([*map(encoder.extend, np.split(message, [0, 1, 8, 777])), encoder.finish()])
    assert np.array_equal(coded, code.encode(message))
    received = 1.0 - 2 * coded + 0.55 * rng.normal(size=len(coded))
    parts = np.split(received, np.sort(rng.integers(0, len(coded), 40)))
    whole = code.decode(received, soft=True)
    # Stretches begin elsewhere and are rounded on other scales, which can turn a near tie.
    assert np.mean(np.concatenate([*map(decoder.extend, parts), decoder.finish()]) != whole) < 5e-4
    eighths = np.rint(8 * received) + 0.5 * rng.choice([-1, 1], len(coded))
    streamed = np.concatenate([*map(decoder.extend, np.array_split(eighths, 37)), decoder.finish()])
    assert np.array_equal(streamed, code.decode(eighths, soft=True))


@pytest.mark.parametrize("soft, ebn0", [(True, 4), (False, 6)])
def test_error_rate_is_near_the_union_bound(soft, ebn0):
    curve = simulate(K7, [ebn0], soft, errors=150)
    assert 0.5 < curve.ber[0] / union_bound(K7, ebn0, soft) < 2


def test_masks_erasures_and_catastrophic_codes():
    for mask in "110,101", [1, 1, 1, 0, 0, 1], [[1, 1, 0], [1, 0, 1]]:
        assert repr(ConvolutionalCode([0o133, 0o171], mask)) == "ConvolutionalCode('133,171', puncture='111001')"
    received = 1.0 - 2 * K7.encode("1011001")
    received[::3] = np.nan
    assert text(K7.decode(received, soft=True)) == "1011001"
    assert text(K7.decode((1 - received) / 2)) == "1011001"
    assert is_catastrophic(ConvolutionalCode("6,5")) and not is_catastrophic(K7)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ConvolutionalCode([133, 171]), "octal"),
        (lambda: ConvolutionalCode("139,171"), "octal"),
        (lambda: ConvolutionalCode("1333,171"), "at most 9"),
        (lambda: ConvolutionalCode("7,5", "1100"), "sends nothing"),
        (lambda: K7.decode("0" * 13), "12 or 14"),
        (lambda: K7.decode("00"), "tail"),
        (lambda: K7.decode([0.5] * 20), "soft=True"),
        (lambda: K7.decode([0.1, 0.9] * 10, soft=True), "probabilities"),
        (lambda: K7.decode([-np.inf] + [np.inf] * 19, soft=True), "no codeword"),
        (lambda: K7.posterior([-np.inf] + [np.inf] * 19), "no codeword"),
        (lambda: K7.decode([np.inf] * 20), "Bit 0 is inf"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(hm.HMMError, match=message):
        call()


@given(st.lists(st.floats(-9, 9), min_size=1), st.sampled_from([" ", ",", "; ", "\r\n"]), st.integers(1, 30))
def test_soft_values_survive_any_cut(tmp_path_factory, values, separator, size):
    path = tmp_path_factory.getbasetemp() / "soft.txt"
    path.write_bytes(separator.join(f"{value:.17e}" for value in values).encode("utf-8-sig"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(textfiles, "_PIECE", size)
        assert textfiles.joined(textfiles.soft_values_in(path), path).tolist() == values


@pytest.mark.parametrize("flags", [(), ("--stream",), ("--no-tail", "--puncture", "1110")])
def test_commands_round_trip(run, flags):
    Path("in").write_text("1011 0001\n0011\n")
    options = ("--generators", "133,171", *flags)
    assert run("code", "encode", "in", *options, "-o", "coded").status == 0
    assert run("code", "decode", "coded", *options).out == "101100010011\n"
    Path("soft").write_text("\n".join(str(0.9 - 2 * int(bit)) for bit in Path("coded").read_text().strip()))
    assert run("code", "decode", "soft", "--soft", *options).out == "101100010011\n"
    assert "holds bits" in run("code", "decode", "coded", "--soft", *options).err


@pytest.mark.parametrize("content, flags", [("01\n0x\n", ()), ("1 -1\n1 x\n", ("--soft",)), ("1\n0,5\n", ("--soft",))])
def test_a_malformed_file_names_its_line(run, content, flags):
    Path("in").write_text(content)
    outcome = run("code", "decode", "in", "--generators", "7,5", *flags)
    assert outcome.status == 2 and "in, line 2" in outcome.err


def test_simulate_command(run):
    rows = run("code", "simulate", "--ebn0", "0:1:2", "--bits", 9000, "--plot", "ber.png", "--json").json
    assert [row["ebn0"] for row in rows] == [0, 1, 2] and rows[0]["ber"] > rows[2]["ber"]
    assert Path("ber.png").read_bytes()[1:4] == b"PNG"
