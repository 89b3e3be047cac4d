"""Files of words, with tags or without."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, islice
from typing import IO

from hidmark.apps.tagging import conllu
from hidmark.apps.tagging.tagger import Tagger, checked_column
from hidmark.apps.tagging.text import Token
from hidmark.apps.tagging.training import train
from hidmark.apps.tagging.words import normalize
from hidmark.errors import FormatError, ModelError
from hidmark.runtime.files import PathLike, open_text

TAGGED_FORMATS = ("conllu", "columns", "slashes")
UNTAGGED_FORMATS = ("conllu", "text", "tokens", "words")
_LINES_TO_JUDGE = 200
_SENTENCES_AT_ONCE = 1000
_CONLLU_LINE = re.compile(r"# (sent_id|text) = |1\t([^\t]*\t){4}|1 +(\S+ +){7}_ ")
_HEADER = re.compile(r"(word|token|form)s?\s+(tag|[ux]?pos|label)s?\s*", re.IGNORECASE)

Pairs = list[tuple[str, str]]


def read_tagged(path: PathLike, format: str | None = None, column: str = "upos") -> list[Pairs]:
    """The (word, tag) sentences of a file in one of TAGGED_FORMATS, which is found from its first lines."""
    return _read_tagged(path, format, checked_column(column), Counter())


def train_files(*paths: PathLike, format: str | None = None, column: str = "upos", seed: int = 0) -> Tagger:
    """`train` on files that `read_tagged` reads. CoNLL-U's multiword tokens also teach it to split plain text."""
    splits: Counter[tuple[str, tuple[str, ...]]] = Counter()
    sentences = [pairs for path in paths for pairs in _read_tagged(path, format, checked_column(column), splits)]
    whole = Counter(word for sentence in sentences for word, _ in sentence)
    # The commonest reading comes last, and so stays.
    usual = {normalize(token): words for (token, words), n in reversed(splits.most_common()) if n > whole[token]}
    return train(sentences, seed, usual, column)


def tag_file(
    tagger: Tagger, path: PathLike, output: IO[str], format: str | None = None, confidence: bool = False
) -> None:
    """Write a file in one of UNTAGGED_FORMATS as CoNLL-U with tags. By default it is CoNLL-U or else plain text."""
    with _opened(path, format, UNTAGGED_FORMATS) as (lines, format, _):
        sentences = conllu.parse(lines, str(path)) if format == "conllu" else _split(tagger, lines, format or "text")
        while part := list(islice(sentences, _SENTENCES_AT_ONCE)):
            forms = [sentence.forms for sentence in part]
            if confidence:
                for sentence, pairs in zip(part, tagger.tag_with_confidence(forms)):
                    sentence.fill(tagger.column, [tag for tag, _ in pairs])
                    sentence.note_confidence([prob for _, prob in pairs])
            else:
                for sentence, tags in zip(part, tagger.tag_sentences(forms)):
                    sentence.fill(tagger.column, tags)
            output.write("".join(map(str, part)))


@contextmanager
def _opened(
    path: PathLike, format: str | None, known: tuple[str, ...]
) -> Iterator[tuple[Iterator[str], str | None, list[str]]]:
    """A file's lines, its format if that is given or is CoNLL-U, and its first lines."""
    if format is not None and format.lower() not in known:
        raise ModelError(f"The format is {format!r}, but must be one of: {', '.join(known)}.")
    with open_text(path) as stream:
        head = list(islice(stream, _LINES_TO_JUDGE))
        named = str(path).lower().removesuffix(".gz").endswith(".conllu")
        found = "conllu" if named or any(map(_CONLLU_LINE.match, head)) else None
        yield _without_nul(chain(head, stream), path), format.lower() if format else found, head


def _without_nul(lines: Iterable[str], path: PathLike) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise FormatError(f"{path}, line {number}: there is a NUL character. Save the file as UTF-8 text.")
        yield line


def _split(tagger: Tagger, lines: Iterable[str], format: str) -> Iterator[conllu.Sentence]:
    blocks = (block for empty, block in groupby(lines, str.isspace) if not empty)
    sentences: Iterable[list[Token]]
    if format == "text":
        sentences = (tokens for block in blocks for tokens in tagger.tokenizer.split("".join(block)))
    else:
        lists = map(str.split, lines) if format == "tokens" else ([" ".join(w.split()) for w in b] for b in blocks)
        sentences = ([Token(word, (word,), True) for word in words] for words in lists if words)
    return (conllu.from_tokens(tokens, number) for number, tokens in enumerate(sentences, 1))


def _read_tagged(
    path: PathLike, format: str | None, column: str, splits: Counter[tuple[str, tuple[str, ...]]]
) -> list[Pairs]:
    sentences = []
    with _opened(path, format, TAGGED_FORMATS) as (lines, format, head):
        if format == "conllu":
            for sentence in conllu.parse(lines, str(path)):
                sentences.append(_conllu_pairs(sentence, column, path))
                splits.update(sentence.multiword_tokens() if len(sentence.rows) > len(sentence.words) else ())
        elif format == "slashes" or (format is None and _has_slashes(head)):
            sentences = [_slash_pairs(line, f"{path}, line {number}") for number, line in enumerate(lines, 1)]
        else:
            sentences = list(_column_sentences(lines, path, "\t" if any("\t" in row.strip() for row in head) else None))
    if not any(sentences):
        raise FormatError(f"{path} has no tagged words.")
    return list(filter(None, sentences))


def _conllu_pairs(sentence: conllu.Sentence, column: str, path: PathLike) -> Pairs:
    field = conllu.FIELD_OF[column]
    pairs = [(word[conllu.FORM], word[field].strip()) for word in sentence.words]
    for word, (form, tag) in zip(sentence.words, pairs):
        if tag in ("_", ""):
            raise FormatError(f"{path}, line {sentence.line_of(word)}: {form!r} has no {column.upper()} tag.")
    return pairs


def _has_slashes(head: list[str]) -> bool:
    """In columns, a line's first item seldom has a slash."""
    firsts = [line.split()[0] for line in head if not line.isspace()]
    return 2 * sum("/" in item[1:-1] for item in firsts) > len(firsts)


def _slash_pairs(line: str, place: str) -> Pairs:
    pairs = []
    for item in line.split():
        word, _, tag = item.rpartition("/")
        if not word or not tag:
            raise FormatError(f"{place}: {item!r} is not written as word/tag.")
        pairs.append((word, tag))
    return pairs


def _column_sentences(lines: Iterable[str], path: PathLike, separator: str | None) -> Iterator[Pairs]:
    pairs: Pairs = []
    begun = False
    for number, line in enumerate(lines, 1):
        cells = [cell.strip() for cell in line.split(separator) if cell.strip()]
        if all(len(cell) > 2 and cell[0] == cell[-1] == '"' for cell in cells):
            cells = [cell[1:-1].replace('""', '"') for cell in cells]
        if not cells:
            yield pairs
            pairs = []
        elif len(cells) != 2:
            raise FormatError(
                f"{path}, line {number}: expected a word and its tag, parted by {'a tab' if separator else 'a space'}, "
                f"but found {line.strip()[:60]!r}. The formats are CoNLL-U, such columns, and lines of word/tag."
            )
        elif begun or not _HEADER.fullmatch(" ".join(cells)):
            pairs.append((cells[0], cells[1]))
        begun = begun or bool(cells)
    yield pairs
