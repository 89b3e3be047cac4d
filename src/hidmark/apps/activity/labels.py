"""The known activity of each row."""

from collections.abc import Hashable

import numpy as np

from hidmark.arrays import IntArray
from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing_cell
from hidmark.errors import DataError, argument
from hidmark.learning.labels import label_column

MOST_ACTIVITIES = 500


def labels_of(batch: Batch, labels: object) -> list[Hashable]:
    """Each row's label, with None where it is unknown. Whole numbers are ints, even in a column with gaps."""
    column = batch.column(batch.index_of(labels)) if isinstance(labels, str) else label_column(labels, batch).column(0)
    if column.dtype.kind == "f":
        column = np.ma.masked_invalid(column)
    cells = column.tolist()
    tidy = {cell: tidy_label(cell) for cell in set(cells)}
    return list(map(tidy.__getitem__, cells))


def tidy_label(cell: Hashable) -> Hashable:
    if isinstance(cell, str):
        return cell.strip() or None
    return None if is_missing_cell(cell) else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def code_labels(labels: list[Hashable], unlabelled: Hashable) -> tuple[list[Hashable], IntArray]:
    """The activities in order, and each row's place among them or else -1."""
    found = {unlabelled if label is None else label for label in set(labels)} - {None}
    if len(found) < 2:
        raise DataError(
            f"Training needs at least two activities, but the labels have {len(found)}. "
            f"If the unlabelled rows are everything else, give them a name with {argument('unlabelled')}."
        )
    if len(found) > MOST_ACTIVITIES:
        raise DataError(f"There are {len(found):,} different labels; the limit is {MOST_ACTIVITIES}.")
    names = sorted(found, key=lambda name: (1, name.casefold(), name) if isinstance(name, str) else (0, name))
    places = {name: place for place, name in enumerate(names)}
    places[None] = places.get(unlabelled, -1)
    return names, np.fromiter(map(places.__getitem__, labels), np.int64, len(labels))
