"""hidmark tag"""

from typing import Annotated

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text, say
from hidmark.cli.options import Json, Model, ModelOutput, Output, Seed, check_output

TaggedFiles = Annotated[
    list[str], Argument(metavar="FILE...", help="CoNLL-U, a word and its tag on each line, or lines of word/tag.")
]
TaggedFormat = Annotated[
    str | None, Option(metavar="conllu|columns|slashes", help="By default, found from each file's first lines.")
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Part-of-speech tagging.", no_args_is_help=True, rich_markup_mode=None)
    for command in (train, run, evaluate):
        group.command()(command)
    app.add_typer(group, name="tag")


def train(
    files: TaggedFiles,
    output: ModelOutput,
    column: Annotated[str, Option(metavar="upos|xpos", help="The CoNLL-U field to learn, and to fill in.")] = "upos",
    format: TaggedFormat = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Learn a tagger from tagged text."""
    from hidmark.apps.tagging import train_files

    check_output(output, *files)
    tagger = train_files(*files, format=format, column=column, seed=seed)
    tagger.save(output)
    words = int(tagger.trigrams[tagger.trigrams[:, 2] < len(tagger.tags), 3].sum())
    if json:
        print_json({"words": words, "vocabulary": len(tagger.words), "tags": tagger.tags})
    else:
        say(f"Learned {len(tagger.tags):,} tags from {words:,} words, {len(tagger.words):,} of them different.")


def run(
    model: Model,
    file: Annotated[str, Argument(metavar="FILE", help="The text to tag, gzipped or not; - for standard input.")],
    format: Annotated[
        str | None,
        Option(
            metavar="conllu|text|tokens|words",
            help="tokens is a sentence a line, parted by spaces; words is a word a line. By default, conllu or text.",
        ),
    ] = None,
    confidence: Annotated[bool, Option("--confidence", help="Add each tag's probability to MISC.")] = False,
    output: Output = None,
) -> None:
    """Tag text, and write it as CoNLL-U. All other fields and comments of CoNLL-U input are kept."""
    from hidmark.apps.tagging import Tagger, tag_file
    from hidmark.io.model_file import load
    from hidmark.runtime.files import write_text

    check_output(output, model, file)
    tagger = load(model, Tagger)
    with write_text(output) as stream:
        tag_file(tagger, file, stream, format, confidence)


def evaluate(
    model: Model, files: TaggedFiles, format: TaggedFormat = None, output: Output = None, json: Json = False
) -> None:
    """Compare a tagger's tags with those in files: overall, on unseen words, and tag by tag."""
    from dataclasses import asdict

    from hidmark.apps import tagging
    from hidmark.io.model_file import load

    check_output(output, model, *files)
    tagger = load(model, tagging.Tagger)
    sentences = [sentence for file in files for sentence in tagging.read_tagged(file, format, tagger.column)]
    result = tagging.evaluate(tagger, sentences)
    if json:
        print_json(asdict(result), output)
        return
    overall = [
        ("", "words", "accuracy"),
        ("all", result.words, _percent(result.accuracy)),
        ("seen", result.words - result.unseen_words, _percent(result.seen_accuracy)),
        ("unseen", result.unseen_words, _percent(result.unseen_accuracy)),
    ]
    tags = [
        (tag, row["words"], _percent(row["precision"]), _percent(row["recall"])) for tag, row in result.by_tag.items()
    ]
    print_text(f"{format_table(overall)}\n\n{format_table([('tag', 'words', 'precision', 'recall'), *tags])}", output)


def _percent(share: float) -> str:
    return f"{share:.2%}" if share == share else "-"
