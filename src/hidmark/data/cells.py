"""What a cell means: a number, a word, or nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray
from hidmark.errors import DataError, argument, file_argument

#: Missing among words. Among numbers, so are dashes, spreadsheet errors and words that could name a category.
MISSING_WORDS = frozenset(["", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>"])
MISSING_NUMBERS = MISSING_WORDS | {"none", "nil", "missing", "nd", "n.d.", "-", "--", "\u2013", "\u2014", "?", "."}
MISSING_NUMBERS |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#nv"}

_EXPONENT = r"(?:[eE][-+]?\d+)?"
#: A number with each decimal mark. Digits may be grouped in threes, by the other mark, spaces or apostrophes.
NUMBER = {
    ".": re.compile(rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[, ']\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}"),
    ",": re.compile(rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[. ']\d{{3}})+|\d+)(?:,\d*)?|,\d+){_EXPONENT}"),
}
_PLAIN = {
    ".": str.maketrans(dict.fromkeys(", '")),
    ",": str.maketrans({",": ".", **dict.fromkeys(". '")}),
}
_SIGNS = "%$€£¥ "
_QUANTITY = re.compile(r"\W{0,2}\d[\d., ]*\s?\D{0,6}")
_FEW_CATEGORIES = 12
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\ufeff]")
_TRUE = frozenset([True])


def fold(text: str) -> str:
    """What is left of a word when letter case, outer spaces, a full stop and the choice of Unicode do not count."""
    return unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".")


def is_missing(column: AnyArray) -> BoolArray:
    if column.dtype.kind != "O":
        return column != column
    cells = column.tolist()
    if set(map(type, cells)) <= {str, type(None)}:
        return np.equal(column, None)  # type: ignore[call-overload]
    return np.fromiter(map(is_missing_cell, cells), bool, len(cells))


def is_missing_cell(cell: object) -> bool:
    # pandas' NA answers a comparison with NA, not with a truth value.
    return cell is None or (not isinstance(cell, np.ndarray) and (cell == cell) not in _TRUE)


def is_missing_number(text: str) -> bool:
    return text.strip().lower() in MISSING_NUMBERS


def refuse_empty_keys(missing: BoolArray, locate: Callable[[int], str]) -> None:
    if missing.any():
        raise DataError(f"{locate(int(missing.argmax()))} is empty, but each row needs its id and time.")


def tidy_number(text: str) -> str:
    """Undo typography: wide digits, a true minus, accountants' negatives, and a currency or percent sign."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    text = text.strip(_SIGNS)
    if text[:1] + text[-1:] == "()" or text[-1:] == "-" != text:
        return "-" + text.strip("()-" + _SIGNS)
    return "-" + text[1:].lstrip(_SIGNS) if text[:1] == "-" else text


def marks_that_fit(text: str) -> set[str]:
    """The decimal marks under which `text` is a number."""
    text = tidy_number(text)
    return {mark for mark, pattern in NUMBER.items() if pattern.fullmatch(text)}


def to_number(text: str, decimal: str) -> float | None:
    """One cell as a number, or None. `decimal` is the mark that it has if it could have either."""
    marks = marks_that_fit(text)
    return float(tidy_number(text).translate(_PLAIN[decimal if decimal in marks else marks.pop()])) if marks else None


def read_numbers(
    column: AnyArray,
    locate: Callable[[int], str],
    decimal: str | None = "",
    required: bool = False,
    from_file: bool = False,
) -> FloatArray | None:
    """A column of text or objects as numbers, with NaN where missing; None if it holds words.

    A column that is mostly numbers is never taken for words: its first other cell is an error, as it is whenever
    numbers are `required`. `decimal` settles cells such as 1,234. It is the table's decimal mark if that is known,
    None if it may be either, and "" where a point can only be a decimal point. Messages offer the options
    for reading files only if the column is `from_file`.
    """
    if decimal in ("", "."):
        try:
            return column.astype(object, copy=False).astype(np.float64)
        except (TypeError, ValueError):
            pass
    cells = [cell if type(cell) is str else _as_text(cell) for cell in column.tolist()]
    counts = Counter(cells)
    texts = {cell: tidy_number(cell) for cell in counts if not is_missing_number(cell)}
    fitting = {mark: {cell for cell, text in texts.items() if NUMBER[mark].fullmatch(text)} for mark in NUMBER}
    marks = [mark for mark in NUMBER if len(fitting[mark]) == len(texts)]
    if not marks:
        _refuse_if_numeric(cells, counts, texts, fitting, locate, required, from_file)
        return None
    if len(marks) == 2:
        doubtful = next(
            (cell for cell, text in texts.items() if "," in text or (decimal is None and "." in text)), None
        )
        if doubtful is not None and not decimal:
            flags = f"{file_argument('decimal', '.')} or {file_argument('decimal', ',')}"
            raise DataError(
                f"{locate(cells.index(doubtful))} is {doubtful!r}, in which the mark could be a decimal mark or "
                "group thousands. " + (f"Say which is the decimal mark, with {flags}" if from_file else "Give numbers.")
            )
        marks = [decimal or "."]
    values = dict.fromkeys(counts, np.nan) | {
        cell: float(text.translate(_PLAIN[marks[0]])) for cell, text in texts.items()
    }
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


def _as_text(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        raise DataError("The rows differ in length. For several sequences, use hm.Batch([first, second, ...]).")
    return "" if is_missing_cell(cell) else str(cell)


def _refuse_if_numeric(
    cells: list[str],
    counts: Counter[str],
    texts: dict[str, str],
    fitting: dict[str, set[str]],
    locate: Callable[[int], str],
    required: bool,
    from_file: bool,
) -> None:
    numbers = max(fitting.values(), key=len)
    mostly_numbers = 2 * sum(counts[cell] for cell in numbers) > sum(counts[cell] for cell in texts)
    with_units = len(texts) > _FEW_CATEGORIES and all(map(_QUANTITY.fullmatch, texts.values()))
    if required or mostly_numbers or with_units:
        cell = next(cell for cell in texts if cell not in numbers)
        if marks_that_fit(cell):
            raise DataError(
                f"{locate(cells.index(cell))} is {cell!r}, but the rest of the column has the other decimal mark."
            )
        row = cells.index(cell)
        advice = f"name it as missing with {file_argument('missing', cell)}." if from_file else "make it NaN."
        if from_file and row == 0:
            advice += f" If it is the header, give the number of lines above it with {file_argument('skip')}."
        if not required:
            advice += f" To fit the column as categories, use {argument('emission', 'categorical')}."
        raise DataError(f"{locate(row)} is {cell!r}, which is not a number. Correct it, or {advice}")


def _visible(cell: object) -> str:
    text = "" if cell is None else str(cell)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return text.strip()


def read_ids(column: AnyArray) -> AnyArray:
    """A column of text as it is spelled, with None where empty. Only outer spaces and invisible marks are dropped."""
    return _respelled(column, {cell: _visible(cell) or None for cell in set(column.tolist())})


def _respelled(column: AnyArray, spellings: dict[object, str | None]) -> AnyArray:
    if column.dtype.kind == "O" and all(cell == spelling for cell, spelling in spellings.items()):
        return column
    return np.fromiter(map(spellings.__getitem__, column.tolist()), object, len(column))


def read_words(column: AnyArray) -> AnyArray:
    """A column of text as words, with None where missing.

    Words that differ only in letter case take their commonest spelling, unless they are as short as a genotype.
    """
    spellings: dict[str, str] = {}
    words: dict[object, str | None] = {}
    for cell, _ in Counter(column.tolist()).most_common():
        word = _visible(cell)
        if word.casefold() in MISSING_WORDS:
            words[cell] = None
        else:
            words[cell] = spellings.setdefault(fold(word), word) if len(fold(word)) > 2 else word
    return _respelled(column, words)
