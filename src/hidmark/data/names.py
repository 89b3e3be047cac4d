"""Finding a column by its name, however that is spelled."""

import re
from collections.abc import Sequence

from hidmark.data.cells import fold
from hidmark.errors import DataError


def _name_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", fold(name))


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Where the column `name` is. If none is spelled just so, letter case and spaces or underscores are ignored."""
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if _name_key(other) == _name_key(str(name))]
    return alike[0] if len(alike) == 1 else None


def if_present(name: str | None, names: Sequence[str]) -> str | None:
    return name if name and find_name(name, names) is not None else None


def index_of(name: str, names: Sequence[str] | None) -> int:
    index = find_name(name, names or ())
    if index is None:
        known = f"The columns are: {', '.join(names)}." if names else "The data's columns have no names."
        raise DataError(f"There is no column {name!r}. {known}")
    return index
