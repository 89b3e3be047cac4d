"""The ways in which a word with digits, signs or abbreviations may be read aloud. The recording chooses among them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice, product

from hidmark.errors import ModelError, argument, extra

_MOST_READINGS = 24
#: A longer run of digits is a code, and is read one digit at a time.
_MOST_DIGITS = 15
_PIECE = re.compile(
    r"(?P<currency>[$\u00a3\u20ac])?(?P<number>\d+(?:[.,]\d+)*)(?P<ending>(?:st|nd|rd|th|['\u2019]?s)\b)?"
    r"|[^\W\d_]+(?:['\u2019][^\W\d_]+)*|.",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(r"\d{1,3}([.,])\d{3}(\1\d{3})*")
_CURRENCIES = {"$": ("dollar", "cents"), "\u00a3": ("pound", "pence"), "\u20ac": ("euro", "cents")}
#: An empty reading means that the sign may go unsaid.
_ENGLISH = {
    "&": ["and"],
    "%": ["percent"],
    "+": ["plus"],
    "=": ["equals"],
    "@": ["at"],
    "#": ["number", ""],
    "\u00b0": ["degrees"],
    "\u00d7": ["times", "by"],
    "\u2212": ["minus", ""],
    "\u00bd": ["and a half", "a half"],
    "mr": ["mr", "mister"],
    "mrs": ["mrs", "missus"],
    "dr": ["dr", "doctor", "drive"],
    "st": ["st", "saint", "street"],
    "vs": ["vs", "versus"],
    "etc": ["etc", "et cetera"],
    "ok": ["ok", "okay"],
}


def check_language(language: str) -> None:
    with extra("pretrained"):
        from num2words import CONVERTER_CLASSES

    if language not in CONVERTER_CLASSES:
        choices = ", ".join(sorted(CONVERTER_CLASSES))
        raise ModelError(f"{argument('language', language)} is not known. Choose from: {choices}.")


def read_aloud(word: str, language: str) -> list[str]:
    """Texts without digits, the likeliest first. A word with nothing to spell out comes back as it is."""
    word = re.sub(r"^-(?=\d)", "\u2212", word) if language.startswith("en") else word
    choices = [_piece_readings(piece, language) for piece in _PIECE.finditer(word)]
    return list(dict.fromkeys("".join(pieces) for pieces in islice(product(*choices), _MOST_READINGS)))


def _piece_readings(piece: re.Match[str], language: str) -> list[str]:
    if not piece["number"]:
        usual = _ENGLISH.get(piece[0].lower(), [piece[0]]) if language.startswith("en") else [piece[0]]
        return [piece[0] if reading.lower() == piece[0].lower() else f" {reading} " for reading in usual]
    readings = list(_number_readings(piece["number"], language))
    if language.startswith("en"):
        readings = _in_english(readings, piece["number"], piece["currency"], (piece["ending"] or "").lower())
    return [f" {reading} " for reading in dict.fromkeys(readings)]


def _number_readings(number: str, language: str) -> Iterator[str]:
    digits = re.sub(r"\D", "", number)
    whole, mark, fraction = number.rpartition(max(".,", key=number.rfind))
    if len(digits) <= _MOST_DIGITS:
        if number == digits or _THOUSANDS.fullmatch(number):
            yield from _in_words(int(digits), language, "cardinal")
        if number == digits and len(digits) == 4:
            yield from _in_words(int(digits), language, "year")
        if number == digits and number[0] != "0" and int(digits) <= 31:  # a day of the month
            yield from _in_words(int(digits), language, "ordinal")
        if mark and mark not in whole:
            yield from _in_words(Decimal(re.sub(r"\D", "", whole) + "." + fraction), language, "cardinal")
    yield " ".join(word for digit in digits for word in _in_words(int(digit), language, "cardinal"))


def _in_words(number: int | Decimal, language: str, kind: str) -> list[str]:
    """One reading, or none where the language has no rule for it."""
    from num2words import num2words

    with suppress(NotImplementedError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
        return [str(num2words(number, lang=language, to=kind)).replace("-", " ").replace(",", "")]
    return []


def _in_english(readings: list[str], number: str, currency: str | None, ending: str) -> list[str]:
    if ending.endswith("s"):
        readings = [re.sub("y$", "ie", reading) + "s" for reading in readings]
    elif ending and len(number) <= _MOST_DIGITS:
        readings = _in_words(int(re.sub(r"\D", "", number)), "en", "ordinal") or readings
    for written, said in ((" and ", " "), ("zero", "oh"), (r"^one (?=hundred|thousand|million)", "a ")):
        readings = readings + [re.sub(written, said, reading) for reading in readings]
    if number == "00":  # as in 3:00
        return [*readings, "o'clock", ""]
    return _as_money(readings, number, *_CURRENCIES[currency]) if currency else readings


def _as_money(readings: list[str], number: str, unit: str, hundredth: str) -> list[str]:
    """The bare number is among them, since in "$5 million" the unit comes a word later."""
    amounts = [f"{reading} {unit}{'' if number == '1' else 's'}" for reading in readings]
    if (price := re.fullmatch(r"([\d,]{1,15})\.(\d\d)", number)) is not None:
        whole, part = (_in_words(int(group.replace(",", "")), "en", "cardinal")[0] for group in price.groups())
        amounts += [
            f"{whole} {unit}s and {part} {hundredth}",
            f"{whole} {part}",
            f"{whole} {unit}s",
            f"{part} {hundredth}",
        ]
    return amounts + readings
