"""hidmark speech"""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text, say
from hidmark.cli.options import Json, Model, ModelOutput, Output, Seed, check_output, reads_tables
from hidmark.errors import HMMError
from hidmark.runtime.files import open_text

Manifest = Annotated[str, Argument(metavar="MANIFEST", help="A table with the columns file and text.")]
Where = Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Use only these rows. Repeatable.")]
Grammar = Annotated[str | None, Option(metavar="isolated|loop|bigram", help="Which words may follow which.")]
Sentences = Annotated[str | None, Option(metavar="FILE", help="Take the words and bigram from this text instead.")]
Penalty = Annotated[float | None, Option(metavar="NATS", help="The cost of a word. More gives fewer words.")]
Beam = Annotated[float | None, Option(metavar="NATS", help="Drop paths that fall this far behind the best.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Recognise and align speech.")
    for command in (train, recognize, align, evaluate):
        group.command()(command)
    app.add_typer(group, name="speech")


@reads_tables
def train(
    manifest: Manifest,
    output: ModelOutput,
    lexicon: Annotated[str | None, Option(metavar="DICT", help="CMU-style pronunciations, for phoneme models.")] = None,
    states: Annotated[int | None, Option(metavar="N", help="States in each word (14) or phoneme (4).")] = None,
    components: Annotated[int | None, Option(metavar="N", help="Gaussians in each state.")] = None,
    grammar: Grammar = None,
    hybrid: Annotated[bool, Option("--hybrid", help="Score the states with a small network.")] = False,
    augment: Annotated[bool, Option(help="Also train on slower and faster copies, with pauses and noise.")] = True,
    seed: Seed = 0,
    where: Where = None,
    json: Json = False,
    read_options: Any = None,
) -> None:
    """Train a recogniser on audio files and their transcripts."""
    from hidmark.apps import speech

    if hybrid:
        import hidmark.torch  # noqa: F401  (fail now, if the extra is missing)
    files, texts, _ = _read_manifest(manifest, where, read_options)
    check_output(output, manifest, lexicon, *files)
    model = speech.train(files, texts, lexicon, states=states, components=components, grammar=grammar, augment=augment)
    if hybrid:
        model = speech.train_hybrid(model, files, texts, augment=augment, seed=seed)
    model.save(output)
    if json and output != "-":
        sizes = {"n_states": model.n_states, "components": model.mixtures.weights.shape[1]}
        print_json(
            {"recordings": len(files), "words": model.words, **sizes, "grammar": model.grammar, "hybrid": hybrid}
        )
    else:
        say(f"Trained on {len(files):,} recordings: {model!r}")


def recognize(
    model: Model,
    files: Annotated[list[str], Argument(metavar="AUDIO...", help="WAV or FLAC files; - for standard input.")],
    grammar: Grammar = None,
    sentences: Sentences = None,
    word_penalty: Penalty = None,
    beam: Beam = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Write what is said in each file, as the columns file and text."""
    check_output(output, model, sentences, *files)
    texts = _load(model, sentences, grammar=grammar, word_penalty=word_penalty, beam=beam).recognize_all(files)
    _write_rows(("file", "text"), list(zip(files, texts)), output, json)


@reads_tables
def align(
    model: Model,
    source: Annotated[str, Argument(metavar="MANIFEST|AUDIO", help="A manifest; or with --text, one audio file.")],
    text: Annotated[str | None, Option(metavar="WORDS", help="What is said in the audio file.")] = None,
    textgrids: Annotated[
        str | None, Option(metavar="FOLDER", help="Also write a Praat TextGrid for each file.")
    ] = None,
    where: Where = None,
    beam: Beam = None,
    output: Output = None,
    json: Json = False,
    read_options: Any = None,
) -> None:
    """Give the start and end of each word and phoneme, in seconds. -o NAME.TextGrid writes one file for Praat."""
    if text is None and source.lower().removesuffix(".gz").endswith((".wav", ".flac")):
        raise HMMError(f"Give the words of {source} with --text.")
    files, texts, names = _read_manifest(source, where, read_options) if text is None else ([source], [text], [source])
    check_output(output, model, source, *files)
    for_praat = str(output).lower().endswith(".textgrid")
    if for_praat and len(files) > 1:
        raise HMMError(f"A TextGrid holds one recording, but there are {len(files)}. Use --textgrids FOLDER.")
    grids = _textgrid_paths(textgrids, files, model, source) if textgrids else []
    alignments = _load(model, beam=beam).align_all(files, texts)
    for path, alignment in zip(grids, alignments):
        path.parent.mkdir(parents=True, exist_ok=True)
        alignment.save_textgrid(path)
    if for_praat:
        alignments[0].save_textgrid(output)
    else:
        rows = [(name, *row) for name, alignment in zip(names, alignments) for row in alignment.rows()]
        _write_rows(("file", "tier", "label", "start", "end"), rows, output, json)


@reads_tables
def evaluate(
    model: Model,
    manifest: Manifest,
    grammar: Grammar = None,
    sentences: Sentences = None,
    word_penalty: Penalty = None,
    beam: Beam = None,
    where: Where = None,
    output: Output = None,
    json: Json = False,
    read_options: Any = None,
) -> None:
    """Recognise the files of a manifest, and give the word error rate."""
    files, texts, _ = _read_manifest(manifest, where, read_options)
    check_output(output, model, manifest, sentences, *files)
    result = _load(model, sentences, grammar=grammar, word_penalty=word_penalty, beam=beam).evaluate(files, texts)
    rates, counts = {"word_error_rate": result.word_error_rate, "accuracy": result.accuracy}, dataclasses.asdict(result)
    if json:
        print_json(rates | counts, output)
    else:
        shown = {"word error rate": f"{result.word_error_rate:.2%}", "utterances right": f"{result.accuracy:.2%}"}
        print_text(format_table([(name.replace("_", " "), value) for name, value in (shown | counts).items()]), output)


def _read_manifest(path: str, where: list[str] | None, read_options: Any) -> Any:
    from hidmark.apps import speech

    conditions = {column.strip(): value for column, _, value in (item.partition("=") for item in where or ())}
    if len(conditions) != len(where or ()) or not all("=" in item for item in where or ()):
        raise HMMError("--where takes COLUMN=VALUE, such as split=train, once for each column.")
    return speech.read_manifest(path, conditions, read_options)


def _load(path: str, sentences: str | None = None, **settings: Any) -> Any:
    from hidmark.apps import speech

    model = speech.load(path)
    if sentences is not None:
        with open_text(sentences) as stream:
            model = model.with_sentences(list(stream))
    return model.replace(**{name: value for name, value in settings.items() if value is not None})


def _textgrid_paths(folder: str, files: list[str], *inputs: str) -> list[Path]:
    """They mirror the recordings' own folders, so that files of one name keep apart."""
    sources = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([source.parent for source in sources])
    paths: dict[Path, None] = {}
    for source in sources:
        path = Path(folder, source.relative_to(root)).with_suffix(".TextGrid")
        if path in paths:
            raise HMMError(f"Two rows would both be written to {path}. Keep one, or rename a recording.")
        if path.exists():
            check_output(str(path), source, *inputs)
        paths[path] = None
    return list(paths)


def _write_rows(names: tuple[str, ...], rows: list[Any], output: str | None, json: bool) -> None:
    if json:
        print_json([dict(zip(names, row)) for row in rows], output)
        return
    from hidmark.io.tables import write_table

    # None is an empty cell, where "" would be written in quotes.
    write_table({name: [None if row[k] == "" else row[k] for row in rows] for k, name in enumerate(names)}, output)
