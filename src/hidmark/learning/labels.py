"""Learning from rows whose states are known. With every row labelled, an E-step is just counting."""

from typing import Any

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing
from hidmark.emissions import Categorical
from hidmark.errors import DataError, ModelError
from hidmark.learning.starts import Starts
from hidmark.models.hmm import HMM


def split_off_labels(batch: Batch, labels: Any) -> tuple[Batch, Batch | None]:
    """The observations and the labels, which are given beside them or named as one of their columns."""
    if isinstance(labels, str):
        return batch.without([labels]), batch.select([labels])
    return batch, None if labels is None else label_column(labels, batch)


def label_column(labels: Any, data: Batch) -> Batch:
    """`labels` as one column over the rows of `data`: from a list per sequence, a Batch, or one flat list."""
    if not data.single and isinstance(labels, list | tuple) and len(labels) == len(data) and np.ndim(labels[0]) == 1:
        labels = Batch(labels)
    given = Batch.of(labels)
    if given.n_columns != 1 or given.n_rows != data.n_rows:
        raise DataError(f"There are {given.n_rows * given.n_columns} labels for {data.n_rows} rows.")
    if not given.single and not np.array_equal(given.lengths, data.lengths):
        raise DataError("The labels' sequences differ in length from the data's.")
    # One flat list follows the frame that the batch was made from.
    column = given.column(0)[data.rows] if given.single and data.rows is not None else given.column(0)
    return data.with_values([column], given.names or ("labels",))


def state_names(labels: Batch, n_states: int | None) -> tuple[Any, ...]:
    """The distinct labels in order, and names for any further states."""
    if is_missing(labels.column(0)).all():
        raise DataError("Every label is missing. To fit without labels, leave them out.")
    names = Categorical.blank(labels, 1).symbols or ()
    if n_states is None or n_states == len(names):
        return names
    if n_states < len(names):
        raise ModelError(f"n_states is {n_states}, but there are {len(names)} different labels.")
    if all(isinstance(name, int) and 0 <= name < n_states for name in names):
        return tuple(range(n_states))
    spare = (name for count in range(1, n_states + 1) if (name := f"other{count}") not in names)
    return (*names, *(next(spare) for _ in range(n_states - len(names))))


def label_codes(labels: Batch, states: tuple[Any, ...]) -> FloatArray:
    """Each row's state, or NaN if it is unknown."""
    reader = Categorical(np.full((1, len(states)), 1 / len(states)), states)
    try:
        codes = reader.encode(labels)
        reader.check_support(codes, labels)
    except DataError as error:
        raise DataError(str(error).replace("symbols", "states").replace("symbol", "state")) from None
    return codes.astype(np.float64)


def start_from_labels(starts: Starts, codes: FloatArray) -> HMM:
    """A first model from the labelled rows. States without a label get clusters of the other rows."""
    labels: IntArray = np.nan_to_num(codes[:, 0], nan=-1).astype(np.int64)
    spare, unknown = np.setdiff1d(np.arange(starts.template.n_states), labels), np.flatnonzero(labels < 0)
    if len(spare) and len(unknown):
        # Rows that the labelled states explain badly are the likeliest to belong to the others.
        fit = starts.from_labels(labels, 0.5).emission.take(np.unique(labels[labels >= 0]))
        log_density = np.empty((fit.n_states, starts.block.shape[1]))
        fit.block_log_density(starts.block, log_density)
        worst = unknown[np.argsort(log_density.max(axis=0)[unknown], kind="stable")]
        worst = worst[: max(len(worst) * len(spare) // (2 * starts.template.n_states), 1)]
        labels[worst] = spare[starts.clustered(starts.points, len(spare), worst)[worst]]
    return starts.from_labels(labels, 0.5)
