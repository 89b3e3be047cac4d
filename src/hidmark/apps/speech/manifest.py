"""Manifests: tables that pair audio files with what is said in them."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hidmark.apps.speech.words import listing
from hidmark.data.cells import fold
from hidmark.errors import DataError
from hidmark.runtime.files import PathLike

if TYPE_CHECKING:
    from hidmark.io.tables import ReadOptions, Table


class Manifest(NamedTuple):
    files: list[str]  # paths that can be opened
    texts: list[str]
    names: list[str]  # the files as the table spells them


def read_manifest(
    path: PathLike, where: Mapping[str, str] | None = None, options: "ReadOptions | None" = None
) -> Manifest:
    """Read the columns `file` and `text`, in the rows whose other columns have the values in `where`.

    A relative file is looked for beside the manifest, and then in the current folder.
    """
    from hidmark.io.tables import read_table

    with read_table(path, options) as table:
        names, texts, kept = _cells(table, "file"), _cells(table, "text"), np.ones(table.n_rows, bool)
        for column, value in (where or {}).items():
            kept &= [fold(cell) == fold(str(value)) for cell in _cells(table, column)]
            if not kept.any():
                raise DataError(f"No row of {path} is left with {value!r} in the column {column!r}.")
        rows = np.flatnonzero(kept).tolist()
        for row in rows:
            if not names[row]:
                raise DataError(f"{path}: {table.locate(row, 'file')} is empty, but must name an audio file.")
    files = [_find(names[row], os.path.dirname(path)) for row in rows]
    if not all(files):
        missing = listing(names[row] for row, file in zip(rows, files) if not file)
        raise DataError(f"{path} names audio files that are neither beside it nor in the current folder: {missing}.")
    return Manifest(files, [texts[row] for row in rows], [names[row] for row in rows])


def _cells(table: "Table", column: str) -> list[str]:
    from hidmark.io.tables.reading import WORDS

    return ["" if cell is None or cell != cell else str(cell).strip() for cell in table.column(column, WORDS).tolist()]


def _find(name: str, folder: str) -> str:
    """The path of a file, or "". A manifest that was written on Windows has backslashes."""
    places = (
        os.path.join(base, spelled) for base in (folder or ".", ".") for spelled in (name, name.replace("\\", "/"))
    )
    return next(filter(os.path.isfile, places), "")
