"""hidmark code"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hidmark.cli.console import print_json
from hidmark.cli.options import Json, Output, Seed, check_output
from hidmark.errors import HMMError

File = Annotated[str, Argument(metavar="FILE", help="A text file, gzipped or not; - for standard input.")]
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
    output: Output = None,
) -> None:
    """Encode a string of 0 and 1."""
    from hidmark.apps.coding import ConvolutionalCode
    from hidmark.apps.coding.textfiles import bits_in, joined, write_bits

    check_output(output, file)
    code, pieces = ConvolutionalCode(generators, puncture), bits_in(file)
    write_bits(_through(code.encoder(), pieces, tail) if stream else [code.encode(joined(pieces, file), tail)], output)


def decode(
    file: File,
    generators: Generators,
    puncture: Puncture = None,
    soft: Annotated[bool, Option("--soft", help="The input is numbers: positive for 0, negative for 1.")] = False,
    tail: Tail = True,
    stream: Stream = False,
    output: Output = None,
) -> None:
    """Find the most likely message behind coded bits, or soft values."""
    from hidmark.apps.coding import ConvolutionalCode
    from hidmark.apps.coding.textfiles import bits_in, joined, soft_values_in, write_bits

    check_output(output, file)
    code, pieces = ConvolutionalCode(generators, puncture), soft_values_in(file) if soft else bits_in(file)
    bits = _through(code.decoder(soft), pieces, tail) if stream else [code.decode(joined(pieces, file), soft, tail)]
    write_bits(bits, output)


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
    from hidmark.apps.coding.simulation import check_plot_name
    from hidmark.io.tables import write_table

    check_output(output)
    if plot is not None:
        check_output(plot)
        check_plot_name(plot)
    curve = coding.simulate(coding.ConvolutionalCode(generators, puncture), _points(ebn0), soft, errors, bits, seed)
    columns = curve.columns()
    if json:
        print_json([dict(zip(columns, row)) for row in zip(*columns.values())], output)
    else:
        write_table(columns, output)
    if plot is not None:
        curve.plot(plot)


def _through(coder: Any, pieces: Iterable[Any], tail: bool) -> Iterator[Any]:
    yield from map(coder.extend, pieces)
    yield coder.finish(tail)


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
