"""hidmark speech"""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text, say
from hidmark.cli.options import Json, ModelOutput, Output, Seed, check_output, reads_tables
from hidmark.errors import HMMError, argument
from hidmark.runtime.files import open_text

if TYPE_CHECKING:
    from hidmark.apps import speech
    from hidmark.io.tables import ReadOptions

_AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".sph", ".m4a", ".mp4")

Model = Annotated[
    str, Argument(metavar="MODEL", help="A model file; or a pretrained CTC model, as hf:OWNER/MODEL or its folder.")
]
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
    read_options: "ReadOptions | None" = None,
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
    files: Annotated[list[str], Argument(metavar="AUDIO...", help="Audio files; - for standard input.")],
    grammar: Grammar = None,
    sentences: Sentences = None,
    word_penalty: Penalty = None,
    beam: Beam = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Write what is said in each file, as the columns file and text. -o NAME.srt, .vtt or .TextGrid gives its times."""
    from hidmark.apps import speech

    check_output(output, model, sentences, *files)
    timed = _is_timed_format(output, len(files), json)
    recognizer = _load(model, sentences=sentences, grammar=grammar, word_penalty=word_penalty, beam=beam)
    if timed:
        recognizer.transcribe(files[0]).save(str(output))
    elif isinstance(recognizer, speech.Pretrained):
        rows = [(file, found.text, found.confidence) for file, found in zip(files, recognizer.transcribe_all(files))]
        _write_rows(("file", "text", "confidence"), rows, output, json)
    else:
        _write_rows(("file", "text"), list(zip(files, recognizer.recognize_all(files))), output, json)


@reads_tables
def align(
    model: Model,
    source: Annotated[
        str, Argument(metavar="MANIFEST|AUDIO", help="A manifest; or with --text or --transcript, one audio file.")
    ],
    text: Annotated[str | None, Option(metavar="WORDS", help="What is said in the audio file.")] = None,
    transcript: Annotated[str | None, Option(metavar="FILE", help="What is said: plain text, SRT or WebVTT.")] = None,
    lexicon: Annotated[str | None, Option(metavar="DICT", help="CMU-style pronunciations, to give phonemes.")] = None,
    language: Annotated[
        str | None, Option(metavar="CODE", help="The language of the numbers, for a pretrained model. Default: en.")
    ] = None,
    textgrids: Annotated[
        str | None, Option(metavar="FOLDER", help="Also write a Praat TextGrid for each file.")
    ] = None,
    srt: Annotated[str | None, Option(metavar="FOLDER", help="Also write SubRip subtitles for each file.")] = None,
    vtt: Annotated[str | None, Option(metavar="FOLDER", help="Also write WebVTT subtitles for each file.")] = None,
    where: Where = None,
    beam: Beam = None,
    output: Output = None,
    json: Json = False,
    read_options: "ReadOptions | None" = None,
) -> None:
    """Give the start and end of each word and phoneme, in seconds. -o NAME.srt, .vtt or .TextGrid picks that format."""
    from hidmark.apps import speech

    files, texts, names = _utterances(source, text, transcript, where, read_options)
    inputs = (model, source, transcript, lexicon)
    check_output(output, *inputs, *files)
    timed = _is_timed_format(output, len(files), json)
    folders = {".TextGrid": textgrids, ".srt": srt, ".vtt": vtt}
    copies = [_mirrored_paths(folder, suffix, files, *inputs) for suffix, folder in folders.items() if folder]
    aligner = _load(model, lexicon, language=language, beam=beam)
    alignments = aligner.align_all(files, texts)
    for paths in copies:
        for path, alignment in zip(paths, alignments):
            path.parent.mkdir(parents=True, exist_ok=True)
            alignment.save(path)
    if timed:
        alignments[0].save(str(output))
    else:
        scored = ["confidence"] if isinstance(aligner, speech.Pretrained) else []
        rows = [(name, *row) for name, alignment in zip(names, alignments) for row in alignment.rows()]
        _write_rows(("file", "tier", "label", "start", "end", *scored), rows, output, json)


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
    read_options: "ReadOptions | None" = None,
) -> None:
    """Recognise the files of a manifest, and give the word error rate."""
    files, texts, _ = _read_manifest(manifest, where, read_options)
    check_output(output, model, manifest, sentences, *files)
    recognizer = _load(model, sentences=sentences, grammar=grammar, word_penalty=word_penalty, beam=beam)
    result = recognizer.evaluate(files, texts)
    rates, counts = {"word_error_rate": result.word_error_rate, "accuracy": result.accuracy}, dataclasses.asdict(result)
    if json:
        print_json(rates | counts, output)
    else:
        shown = {"word error rate": f"{result.word_error_rate:.2%}", "utterances right": f"{result.accuracy:.2%}"}
        print_text(format_table([(name.replace("_", " "), value) for name, value in (shown | counts).items()]), output)


def _utterances(
    source: str, text: str | None, transcript: str | None, where: list[str] | None, read_options: "ReadOptions | None"
) -> "speech.Manifest":
    """A manifest's rows, or the one recording whose words are given."""
    from hidmark.apps import speech

    if text is None and transcript is None:
        if source.lower().removesuffix(".gz").endswith(_AUDIO_SUFFIXES):
            raise HMMError(f"Give the words of {source} with --text or --transcript.")
        return _read_manifest(source, where, read_options)
    if (text is not None and transcript is not None) or where:
        raise HMMError("Give only one of --text, --transcript and --where.")
    if transcript == source:
        raise HMMError(f"{source} cannot be both the recording and its transcript.")
    if transcript is not None:
        text = speech.read_transcript(transcript, read_options)
    return speech.Manifest([source], [text or ""], [source])


def _read_manifest(path: str, where: list[str] | None, read_options: "ReadOptions | None") -> "speech.Manifest":
    from hidmark.apps import speech

    conditions = {column.strip(): value for column, _, value in (item.partition("=") for item in where or ())}
    if len(conditions) != len(where or ()) or not all("=" in item for item in where or ()):
        raise HMMError("--where takes COLUMN=VALUE, such as split=train, once for each column.")
    return speech.read_manifest(path, conditions, read_options)


def _load(
    path: str, lexicon_file: str | None = None, **options: str | float | None
) -> "speech.Recognizer | speech.Pretrained":
    """The model, with the options that were given. One that is for the other kind of model is refused first."""
    from hidmark.apps import speech
    from hidmark.apps.speech.loading import is_pretrained

    given = {name: value for name, value in options.items() if value is not None}
    kind, foreign = "a model that hidmark trained", {"language"}
    if is_pretrained(path):
        kind, foreign = "a pretrained model", {"sentences", "grammar", "word_penalty", "beam"}
    for name in sorted(foreign & given.keys()):
        raise HMMError(f"{argument(name)} does not apply to {kind}. Leave it out.")
    lexicon = None if lexicon_file is None else speech.Lexicon.read(lexicon_file)
    model = speech.load(path)
    if lexicon is not None:
        model = model.with_lexicon(lexicon)
    if isinstance(model, speech.Recognizer) and "sentences" in given:
        with open_text(str(given.pop("sentences"))) as stream:
            model = model.with_sentences(list(stream))
    return model.replace(**given)


def _is_timed_format(output: str | None, n_recordings: int, json: bool) -> bool:
    """Whether the output's name asks for a TextGrid or subtitles, and not a table."""
    from hidmark.apps.speech.alignment import writer_for

    if output is None or writer_for(output) is None:
        return False
    if json:
        raise HMMError(f"{output} is not a name for JSON. Leave out --json, or choose another.")
    if n_recordings > 1:
        advice = "Give one; or, to align, use --textgrids, --srt or --vtt with a folder."
        raise HMMError(f"{output} holds one recording, but there are {n_recordings}. {advice}")
    return True


def _mirrored_paths(folder: str, suffix: str, files: list[str], *inputs: str | None) -> list[Path]:
    """They mirror the recordings' own folders, so that files of one name keep apart."""
    if os.path.isfile(folder):
        raise HMMError(f"{folder} is a file, but must be a folder.")
    sources = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([source.parent for source in sources])
    paths: dict[Path, None] = {}
    for source in sources:
        path = Path(folder, source.relative_to(root)).with_suffix(suffix)
        if path in paths:
            raise HMMError(f"Two rows would both be written to {path}. Keep one, or rename a recording.")
        if path.exists():
            check_output(str(path), source, *inputs)
        paths[path] = None
    return list(paths)


def _write_rows(names: tuple[str, ...], rows: Sequence[Sequence[object]], output: str | None, json: bool) -> None:
    if json:
        print_json([dict(zip(names, row)) for row in rows], output)
        return
    from hidmark.io.tables import write_table

    # None is an empty cell, where "" would be written in quotes.
    write_table({name: [None if row[k] == "" else row[k] for row in rows] for k, name in enumerate(names)}, output)
