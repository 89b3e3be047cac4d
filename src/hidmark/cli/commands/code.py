"""hidmark code"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from hidmark.cli.console import print_json, say
from hidmark.cli.options import Json, Output, Seed, check_output, check_outputs
from hidmark.errors import HMMError
from hidmark.runtime.files import picture_format

if TYPE_CHECKING:
    from hidmark.apps.coding import Decoder, Encoder
    from hidmark.arrays import AnyArray

MessageFormat = Literal["text", "packed", "unpacked"]
CodedFormat = Literal["text", "packed", "unpacked", "int8", "float32"]
_FORMATS = "packed is eight bits a byte, the highest first; unpacked is a byte for each bit."

File = Annotated[str, Argument(metavar="FILE", help="Gzipped or not; - for standard input.")]
Generators = Annotated[str, Option(metavar="133,171", help="In octal. The highest bit taps the newest input.")]
Puncture = Annotated[str | None, Option(metavar="MASK", help="1 sends a coded bit and 0 leaves it out, as in 111001.")]
Tail = Annotated[bool, Option("--tail/--no-tail", help="Whether K - 1 zeros end the message.")]
Stream = Annotated[bool, Option("--stream", help="Write as the input arrives, in constant memory.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Convolutional codes.", no_args_is_help=True, rich_markup_mode=None)
    for command in (encode, decode, simulate):
        group.command()(command)
    app.add_typer(group, name="code")


def encode(
    file: File,
    generators: Generators,
    puncture: Puncture = None,
    tail: Tail = True,
    stream: Stream = False,
    format: Annotated[MessageFormat, Option(help=_FORMATS)] = "text",
    output_format: Annotated[CodedFormat, Option(help="int8 and float32 send 0 as 1, and 1 as -1.")] = "text",
    output: Output = None,
) -> None:
    """Encode a message."""
    from hidmark.apps.coding import ConvolutionalCode, rawfiles, textfiles

    check_output(output, file)
    code = ConvolutionalCode(generators, puncture)
    pieces = textfiles.bits_in(file) if format == "text" else rawfiles.values_in(file, format, coded=False)
    if output_format == "packed":
        pieces = _noting_part_bytes(pieces, "The message is not whole bytes, so decode it with --bits {}.")
    coded = _through(code.encoder(), pieces, tail) if stream else [code.encode(textfiles.joined(pieces, file), tail)]
    _write(coded, output, output_format)


def decode(
    file: File,
    generators: Generators,
    puncture: Puncture = None,
    soft: Annotated[bool, Option("--soft", help="The text is numbers: positive for 0, negative for 1.")] = False,
    invert: Annotated[bool, Option("--invert", help="Soft values are positive for 1, as in GNU Radio.")] = False,
    tail: Tail = True,
    stream: Stream = False,
    format: Annotated[CodedFormat, Option(help=f"{_FORMATS} int8 and float32 are soft values.")] = "text",
    bits: Annotated[
        int | None, Option(min=0, metavar="N", help="For packed input: the message's length, if not whole bytes.")
    ] = None,
    output_format: Annotated[MessageFormat, Option(help="How to write the message.")] = "text",
    output: Output = None,
) -> None:
    """Find the most likely message behind coded bits, or soft values."""
    from hidmark.apps.coding import ConvolutionalCode, rawfiles, textfiles

    check_output(output, file)
    code, soft = ConvolutionalCode(generators, puncture), _is_soft(format, soft, invert, bits)
    if format == "text":
        pieces = textfiles.soft_values_in(file) if soft else textfiles.bits_in(file)
    else:
        pieces = rawfiles.values_in(file, format)
    if format == "packed":
        pieces = rawfiles.without_padding(pieces, code, tail, bits)
    if invert:
        # An int8 has no opposite of -128.
        pieces = (-values.clip(-127) if format == "int8" else -values for values in pieces)
    message: Iterable[AnyArray] = (
        _through(code.decoder(soft), pieces, tail)
        if stream
        else [code.decode(textfiles.joined(pieces, file), soft, tail)]
    )
    if output_format == "packed":
        message = _noting_part_bytes(message, "The message has {} bits, so zeros fill its last byte.")
    _write(message, output, output_format)


def simulate(
    generators: Generators = "133,171",
    puncture: Puncture = None,
    soft: Annotated[bool, Option("--soft/--hard", help="The decisions that the decoder is given.")] = True,
    ebn0: Annotated[str, Option(metavar="DB", help="Eb/N0 in dB: a list such as 2,3.5, or FIRST:STEP:LAST.")] = "0:1:5",
    errors: Annotated[int, Option(min=1, metavar="N", help="A point ends at this many bit errors...")] = 500,
    bits: Annotated[int, Option(min=1, metavar="N", help="...or at this many bits.")] = 20_000_000,
    seed: Seed = 0,
    plot: Annotated[str | None, Option(metavar="FILE", help="Also draw the curve, as .png, .svg or .pdf.")] = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Measure the bit-error rate of BPSK in white Gaussian noise, beside its union bound."""
    from hidmark.apps import coding
    from hidmark.io.tables import write_table

    check_outputs([output, plot])
    if plot is not None:
        picture_format(plot)
    curve = coding.simulate(coding.ConvolutionalCode(generators, puncture), _points(ebn0), soft, errors, bits, seed)
    columns = curve.columns()
    if json:
        print_json([dict(zip(columns, row)) for row in zip(*columns.values())], output)
    else:
        write_table(columns, output)
    if plot is not None:
        curve.plot(plot)


def _is_soft(format: str, soft: bool, invert: bool, bits: int | None) -> bool:
    if soft and format in ("packed", "unpacked"):
        raise HMMError(f"--format {format} holds bits, so leave out --soft.")
    if invert and not soft and format not in ("int8", "float32"):
        raise HMMError("--invert is for soft values: add --soft, or --format int8 or float32.")
    if bits is not None and format != "packed":
        raise HMMError("--bits is for --format packed. Other formats show their own length.")
    return soft or format in ("int8", "float32")


def _through(coder: "Encoder | Decoder", pieces: "Iterable[AnyArray]", tail: bool) -> "Iterator[AnyArray]":
    yield from map(coder.extend, pieces)
    yield coder.finish(tail)


def _noting_part_bytes(pieces: "Iterable[AnyArray]", note: str) -> "Iterator[AnyArray]":
    count = 0
    for bits in pieces:
        count += len(bits)
        yield bits
    if count % 8:
        say(note.format(count))


def _write(pieces: "Iterable[AnyArray]", output: str | None, format: str) -> None:
    from hidmark.apps.coding import rawfiles, textfiles

    if format == "text":
        textfiles.write_bits(pieces, output)
    else:
        rawfiles.write_raw(pieces, output, format)


def _points(text: str) -> list[float]:
    from hidmark.apps.coding.simulation import MOST_POINTS

    try:
        if ":" not in text:
            return [float(item) for item in text.replace(",", " ").split()]
        first, step, last = map(float, text.split(":"))
        if 0 <= (steps := (last - first) / step + 1e-9) < MOST_POINTS:
            return [round(first + k * step, 9) for k in range(int(steps) + 1)]
    except (ValueError, ZeroDivisionError):
        pass
    raise HMMError(
        f"--ebn0 is {text!r}. Give a list such as 2,3.5, or FIRST:STEP:LAST with {MOST_POINTS} points at most."
    )
