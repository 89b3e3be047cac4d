"""Running a tagger over a file."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from typing import IO, TypeVar

from hidmark.apps.tagging import conllu
from hidmark.apps.tagging.columns import ColumnFile, has_word_columns
from hidmark.apps.tagging.corpora import Source, opened
from hidmark.apps.tagging.tagger import Span, Tagger
from hidmark.apps.tagging.text import Token
from hidmark.runtime.files import PathLike

T = TypeVar("T")

UNTAGGED_FORMATS = ("conllu", "columns", "text", "tokens", "words")
_SENTENCES_AT_ONCE = 1000
_TOKEN = re.compile(r"\S+")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def tag_file(
    tagger: Tagger,
    path: PathLike,
    output: IO[str],
    format: str | None = None,
    confidence: bool = False,
    word_column: int | None = None,
) -> None:
    """Write a file in one of UNTAGGED_FORMATS with tags: columns with one more, and anything else as CoNLL-U."""
    with _opened_for(tagger, path, format, word_column) as (lines, format, _):
        if format == "columns":
            table = ColumnFile(lines, str(path), word_column, tagged=False)
            output.writelines(table.with_cells(_cells(tagger, table.forms(), confidence)))
            return
        sentences = conllu.parse(lines, str(path)) if format == "conllu" else _as_conllu(tagger, lines, format)
        for part in _batches(sentences):
            forms = [sentence.forms for sentence in part]
            if confidence:
                for sentence, pairs in zip(part, tagger.tag_with_confidence(forms)):
                    sentence.fill(tagger.column, [tag for tag, _ in pairs])
                    sentence.note_confidence([prob for _, prob in pairs])
            else:
                for sentence, tags in zip(part, tagger.tag_sentences(forms)):
                    sentence.fill(tagger.column, tags)
            output.write("".join(map(str, part)))


def spans_in_file(
    tagger: Tagger, path: PathLike, format: str | None = None, word_column: int | None = None
) -> list[list[Span]]:
    """The spans of each sentence. Offsets count the file's characters, after any byte-order mark.

    For CoNLL-U and columns, they count in the words with one space or line break after each.
    """
    tagger.spans_of([], "")  # refuses a tagger of parts of speech before any work
    with _opened_for(tagger, path, format, word_column) as (lines, format, _):
        if format == "conllu":
            text, sentences = _written_out([sentence.forms for sentence in conllu.parse(lines, str(path))])
        elif format == "columns":
            text, sentences = _written_out(ColumnFile(lines, str(path), word_column, tagged=False).forms())
        else:
            text = "".join(lines)
            sentences = _split(tagger, text, format)
    return [spans for part in _batches(sentences) for spans in tagger.spans_of(part, text)]


@contextmanager
def _opened_for(tagger: Tagger, path: PathLike, format: str | None, word_column: int | None) -> Iterator[Source]:
    with opened(path, format, UNTAGGED_FORMATS, word_column=word_column) as source:
        is_table = source.format is None and has_word_columns(source.head, frozenset(tagger.tags))
        yield source._replace(format="columns") if is_table else source


def _batches(items: Iterator[T]) -> Iterator[list[T]]:
    while part := list(islice(items, _SENTENCES_AT_ONCE)):
        yield part


def _cells(tagger: Tagger, forms: list[list[str]], confidence: bool) -> list[list[list[str]]]:
    if confidence:
        return [[[tag, f"{prob:.4f}"] for tag, prob in pairs] for pairs in tagger.tag_with_confidence(forms)]
    return [[[tag] for tag in tags] for tags in tagger.tag_sentences(forms)]


def _as_conllu(tagger: Tagger, lines: Iterable[str], format: str | None) -> Iterator[conllu.Sentence]:
    blocks = lines if format == "tokens" else ("".join(block) for _, block in groupby(lines, str.isspace))
    sentences = (tokens for block in blocks for tokens in _split(tagger, block, format))
    return (conllu.from_tokens(tokens, number) for number, tokens in enumerate(sentences, 1))


def _split(tagger: Tagger, text: str, format: str | None) -> Iterator[list[Token]]:
    if format not in ("tokens", "words"):
        return tagger.tokenizer.split(text)
    lines = (list(_TOKEN.finditer(text, *line.span())) for line in _LINE.finditer(text))
    if format == "tokens":
        return ([_token(found[0], found.start(), found.end()) for found in line] for line in lines if line)
    return (
        [_token(" ".join(found[0] for found in line), line[0].start(), line[-1].end()) for line in block]
        for filled, block in groupby(lines, bool)
        if filled
    )


def _written_out(sentences: list[list[str]]) -> tuple[str, Iterator[list[Token]]]:
    def tokens() -> Iterator[list[Token]]:
        end = -1
        for words in filter(None, sentences):
            yield [_token(word, end + 1, end := end + 1 + len(word)) for word in words]

    return "\n".join(map(" ".join, filter(None, sentences))), tokens()


def _token(word: str, start: int, end: int) -> Token:
    return Token(word, (word,), True, start, end)
