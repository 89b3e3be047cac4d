"""Files of words, with tags or without."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple

from hidmark.apps.tagging import conllu
from hidmark.apps.tagging.columns import ColumnFile, has_span_column
from hidmark.apps.tagging.tagger import Tagger, checked_column
from hidmark.apps.tagging.training import train
from hidmark.apps.tagging.words import LEARNED_AS_TYPED, normalize
from hidmark.errors import FormatError, ModelError, argument
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike, open_text

TAGGED_FORMATS = ("conllu", "columns", "slashes")
_LINES_TO_JUDGE = 200
_CONLLU_ROW = re.compile(r"1(\t[^\t]*){9}\s*$|1 +(\S+ +){7}_ ")
_CONLLU_COMMENT = re.compile(r"# (sent_id|text) = ")

Pairs = list[tuple[str, str | None]]
Splits = Counter[tuple[str, tuple[str, ...]]]


class Source(NamedTuple):
    lines: Iterator[str]  # with their line breaks as they are in the file
    format: str | None  # if it was given, or is plain from the first lines
    head: list[str]


def read_tagged(
    path: PathLike,
    format: str | None = None,
    column: str = "upos",
    word_column: int | None = None,
    tag_column: int | None = None,
) -> list[Pairs]:
    """The (word, tag) sentences of a file in one of TAGGED_FORMATS, which is found from its first lines.

    `column` is the field of CoNLL-U, where a word with no XPOS has the tag None. The other two count from 1.
    """
    return _read_tagged(path, format, checked_column(column), word_column, tag_column, Counter())


def train_files(
    *paths: PathLike,
    format: str | None = None,
    column: str = "upos",
    seed: int = 0,
    word_column: int | None = None,
    tag_column: int | None = None,
) -> Tagger:
    """`train` on files that `read_tagged` reads. CoNLL-U's multiword tokens also teach it to split plain text."""
    splits: Splits = Counter()
    options = format, checked_column(column), word_column, tag_column
    sentences = [pairs for path in paths for pairs in _read_tagged(path, *options, splits)]
    whole = Counter(word for sentence in sentences for word, _ in sentence) if splits else Counter()
    # The commonest reading comes last, and so stays.
    usual = {
        normalize(token, LEARNED_AS_TYPED): tuple(normalize(word, LEARNED_AS_TYPED) for word in words)
        for (token, words), n in reversed(splits.most_common())
        if n > whole[token]
    }
    return train(sentences, seed, usual, column)


@contextmanager
def opened(path: PathLike, format: str | None, known: tuple[str, ...], **columns: int | None) -> Iterator[Source]:
    """`columns` are the options that choose columns, and so imply that format."""
    format = format and format.lower()
    if format is not None and format not in known:
        raise ModelError(f"The format is {format!r}, but must be one of: {', '.join(known)}.")
    for name in (name for name, number in columns.items() if number is not None):
        if format not in (None, "columns"):
            raise ModelError(f"{argument(name)} is for columns, and not for {argument('format', format)}.")
        format = "columns"
    with open_text(path) as stream:
        stream.reconfigure(newline="")
        head = list(islice(stream, _LINES_TO_JUDGE))
        yield Source(_without_nul(chain(head, stream), path), format or _format_of(path, head), head)


def _format_of(path: PathLike, head: list[str]) -> str | None:
    """Files of names often have CoNLL-U's comments, or even its file ending, above columns of their own."""
    named = str(path).lower().removesuffix(".gz").endswith(".conllu")
    ten_fields = any(map(_CONLLU_ROW.match, head))
    if has_span_column(head) and not (named and ten_fields):
        return "columns"
    if named or ten_fields:
        return "conllu"
    return "columns" if any(map(_CONLLU_COMMENT.match, head)) else None


def _without_nul(lines: Iterable[str], path: PathLike) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise FormatError(f"{path}, line {number}: there is a NUL character. Save the file as UTF-8 text.")
        yield line


def _read_tagged(
    path: PathLike, format: str | None, column: str, word_column: int | None, tag_column: int | None, splits: Splits
) -> list[Pairs]:
    with opened(path, format, TAGGED_FORMATS, word_column=word_column, tag_column=tag_column) as (lines, format, head):
        if format == "conllu":
            sentences = _conllu_sentences(lines, path, column, splits)
        elif format == "slashes" or (format is None and _has_slashes(head)):
            sentences = [_slash_pairs(line, f"{path}, line {number}") for number, line in enumerate(lines, 1)]
        else:
            sentences = list(ColumnFile(lines, str(path), word_column, tag_column).pairs())
    if not any(sentences):
        raise FormatError(f"{path} has no tagged words.")
    return list(filter(None, sentences))


def _conllu_sentences(lines: Iterable[str], path: PathLike, column: str, splits: Splits) -> list[Pairs]:
    """Every word must have a UPOS. XPOS is optional, and the later parts of a word that was typed apart have none."""
    field, sentences, untagged = conllu.FIELD_OF[column], [], 0
    for sentence in conllu.parse(lines, str(path)):
        pairs: Pairs = [(word[conllu.FORM], word[field].strip()) for word in sentence.words]
        for place, (form, tag) in enumerate(pairs):
            if tag in ("_", ""):
                if column == "upos":
                    raise FormatError(
                        f"{path}, line {sentence.line_of(sentence.words[place])}: {form!r} has no UPOS tag."
                    )
                pairs[place], untagged = (form, None), untagged + 1
        sentences.append(pairs)
        splits.update(sentence.multiword_tokens() if len(sentence.rows) > len(sentence.words) else ())
    if untagged:
        if untagged == sum(map(len, sentences)):
            raise FormatError(f"{path}: no word has an XPOS tag.")
        progress.notice(f"{path}: words with no XPOS tag are used only as context. It has {untagged:,}.")
    return sentences


def _has_slashes(head: list[str]) -> bool:
    """In columns, a line's first item seldom has a slash."""
    firsts = [line.split()[0] for line in head if not line.isspace()]
    return 2 * sum("/" in item[1:-1] for item in firsts) > len(firsts)


def _slash_pairs(line: str, place: str) -> Pairs:
    pairs: Pairs = []
    for item in line.split():
        word, _, tag = item.rpartition("/")
        if not word or not tag:
            raise FormatError(f"{place}: {item!r} is not written as word/tag.")
        pairs.append((word, tag))
    return pairs
