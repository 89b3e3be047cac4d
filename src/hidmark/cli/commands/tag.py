"""hidmark tag"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text, say
from hidmark.cli.options import Json, Model, ModelOutput, Output, Seed, check_output
from hidmark.errors import HMMError

if TYPE_CHECKING:
    from hidmark.apps.tagging import Evaluation, Span

Table = Sequence[Sequence[object]]
TaggedFiles = Annotated[list[str], Argument(metavar="FILE...", help="CoNLL-U, CoNLL columns, or lines of word/tag.")]
TaggedFormat = Annotated[
    str | None, Option(metavar="conllu|columns|slashes", help="By default, found from each file's first lines.")
]
WordColumn = Annotated[
    int | None, Option(min=1, metavar="N", help="By default the first, or the second if the first counts 1, 2, 3.")
]
TagColumn = Annotated[
    int | None, Option(min=1, metavar="N", help="By default the last with BIO or BIOES tags, or else the last.")
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Parts of speech and named entities.", no_args_is_help=True, rich_markup_mode=None)
    for command in (train, run, evaluate):
        group.command()(command)
    app.add_typer(group, name="tag")


def train(
    files: TaggedFiles,
    output: ModelOutput,
    column: Annotated[str, Option(metavar="upos|xpos", help="The CoNLL-U field to learn, and to fill in.")] = "upos",
    format: TaggedFormat = None,
    word_column: WordColumn = None,
    tag_column: TagColumn = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Learn a tagger from tagged text."""
    from hidmark.apps.tagging import train_files

    check_output(output, *files)
    tagger = train_files(
        *files, format=format, column=column, seed=seed, word_column=word_column, tag_column=tag_column
    )
    tagger.save(output)
    words = int(tagger.trigrams[tagger.trigrams[:, 2] < len(tagger.tags), 3].sum())
    if json:
        print_json({"words": words, "vocabulary": len(tagger.words), "tags": tagger.tags, "scheme": tagger.scheme})
        return
    say(f"Learned {len(tagger.tags):,} tags from {words:,} words, {len(tagger.words):,} of them different.")
    if tagger.scheme:
        say(f"They are {tagger.scheme} tags, for spans of: {', '.join(sorted({tag[2:] for tag in tagger.tags[1:]}))}")


def run(
    model: Model,
    file: Annotated[str, Argument(metavar="FILE", help="The text to tag, gzipped or not; - for standard input.")],
    format: Annotated[
        str | None,
        Option(
            metavar="conllu|columns|text|tokens|words",
            help="tokens is a sentence a line, parted by spaces; words is a word a line. Those two must be named.",
        ),
    ] = None,
    word_column: WordColumn = None,
    confidence: Annotated[bool, Option("--confidence", help="Add each tag's probability.")] = False,
    spans: Annotated[bool, Option("--spans", help="List the spans, with their offsets in the text.")] = False,
    output: Output = None,
    json: Annotated[bool, Option("--json", help="List the spans as JSON.")] = False,
) -> None:
    """Tag text, and write it as CoNLL-U. CoNLL-U keeps its other fields and comments, and columns gain one more."""
    from hidmark.apps.tagging import Tagger, spans_in_file, tag_file
    from hidmark.io.model_file import load
    from hidmark.runtime.files import write_text

    check_output(output, model, file)
    if confidence and (spans or json):
        raise HMMError("--confidence is for each word's tag, so it cannot go with a list of spans.")
    tagger = load(model, Tagger)
    if spans or json:
        _write_spans(spans_in_file(tagger, file, format, word_column), output, json)
        return
    with write_text(output) as stream:
        tag_file(tagger, file, stream, format, confidence, word_column)


def evaluate(
    model: Model,
    files: TaggedFiles,
    format: TaggedFormat = None,
    word_column: WordColumn = None,
    tag_column: TagColumn = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Compare a tagger's tags with those in files: overall, on unseen words, tag by tag, and span by span."""
    from dataclasses import asdict

    from hidmark.apps import tagging
    from hidmark.io.model_file import load

    check_output(output, model, *files)
    tagger = load(model, tagging.Tagger)
    options = format, tagger.column, word_column, tag_column
    result = tagging.evaluate(tagger, [pairs for file in files for pairs in tagging.read_tagged(file, *options)])
    if json:
        print_json({key: value for key, value in asdict(result).items() if value is not None}, output)
    else:
        print_text("\n\n".join(map(format_table, [*_span_table(result), *_word_tables(result)])), output)


def _write_spans(sentences: "list[list[Span]]", output: str | None, json: bool) -> None:
    rows = [(number, *span) for number, spans in enumerate(sentences, 1) for span in spans]
    names = ("sentence", "start", "end", "type", "text")
    if json:
        print_json([dict(zip(names, row)) for row in rows], output)
    else:
        from hidmark.io.tables import write_table

        write_table({name: [row[place] for row in rows] for place, name in enumerate(names)}, output)


def _span_table(result: "Evaluation") -> list[Table]:
    if result.by_type is None:
        return []
    total = sum(row["spans"] for row in result.by_type.values())
    rows = [("all", total, result.span_precision, result.span_recall, result.span_f1)]
    rows += [(kind, row["spans"], row["precision"], row["recall"], row["f1"]) for kind, row in result.by_type.items()]
    return [[("type", "spans", "precision", "recall", "F1"), *((*row[:2], *map(_percent, row[2:])) for row in rows)]]


def _word_tables(result: "Evaluation") -> list[Table]:
    overall = [
        ("", "words", "accuracy"),
        ("all", result.words, _percent(result.accuracy)),
        ("seen", result.words - result.unseen_words, _percent(result.seen_accuracy)),
        ("unseen", result.unseen_words, _percent(result.unseen_accuracy)),
    ]
    tags = [
        (tag, row["words"], _percent(row["precision"]), _percent(row["recall"])) for tag, row in result.by_tag.items()
    ]
    return [overall, [("tag", "words", "precision", "recall"), *tags]]


def _percent(share: float | None) -> str:
    return f"{share:.2%}" if share == share else "-"
