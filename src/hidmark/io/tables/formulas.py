"""Text that a spreadsheet would run as a formula is written with an apostrophe in front, and read without it.

Signed numbers and bare signs are left alone. Text that already looks guarded gets a further apostrophe, so that
reading undoes writing exactly. Each rule comes in Python, for one cell, and in SQL, for a column.
"""

import re

from hidmark.runtime.database import sql_text

_FORMULA = r"(?s)'*\s*[-=+@].*(\w|\(|[^\x00-\x7f]).*"
_SIGNED_NUMBER = r"(?i)'*\s*[-+]([\d.,' ]+(e[-+]?\d+)?%?|inf(inity)?)\s*"
_is_formula, _is_signed_number = (re.compile(pattern, re.ASCII).fullmatch for pattern in (_FORMULA, _SIGNED_NUMBER))
#: A file without this has no guarded cell.
GUARD = re.compile(rb"'\s*[-=+@]")


def as_text(cell: str) -> str:
    return f"'{cell}" if _is_formula(cell) and not _is_signed_number(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and as_text(cell) != cell else cell


def _needs_guard(text: str) -> str:
    formula, number = (f"regexp_full_match({text}, {sql_text(pattern)})" for pattern in (_FORMULA, _SIGNED_NUMBER))
    return f"{formula} AND NOT {number}"


def as_text_in_sql(text: str) -> str:
    # The first character, and then the cast, spare most cells the patterns.
    is_safe = f"({text} >= '.' AND {text} < '=') OR {text} >= 'A'"
    needs_guard = f"try_cast({text} AS DOUBLE) IS NULL AND {_needs_guard(text)}"
    return f"CASE WHEN {is_safe} THEN {text} WHEN {needs_guard} THEN '''' || {text} ELSE {text} END"


def unguarded_in_sql(text: str) -> str:
    return f"CASE WHEN starts_with({text}, '''') AND {_needs_guard(text)} THEN {text}[2:] ELSE {text} END"
