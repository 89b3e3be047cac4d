"""Learning from rows whose states are known. With every row labelled, an E-step is just counting."""

from collections.abc import Collection, Hashable, Iterator
from itertools import islice, permutations

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing
from hidmark.emissions import Categorical
from hidmark.errors import DataError, ModelError
from hidmark.learning.starts import Starts
from hidmark.models.hmm import HMM

_MOST_ORDERS = 24


def split_off_labels(batch: Batch, labels: object) -> tuple[Batch, Batch | None]:
    """The observations and the labels, which are given beside them or named as one of their columns."""
    if isinstance(labels, str):
        known = batch.select([labels])  # with no other column, they are the observations too
        return known if batch.n_columns == 1 else batch.without([labels]), known
    return batch, None if labels is None else label_column(labels, batch)


def label_column(labels: object, data: Batch) -> Batch:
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


def state_names(labels: Batch, n_states: int | None) -> tuple[Hashable, ...]:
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
    if all(isinstance(name, int) and 1 <= name <= n_states for name in names):
        return tuple(range(1, n_states + 1))
    spare = (name for count in range(1, n_states + 1) if (name := f"other{count}") not in names)
    return (*names, *(next(spare) for _ in range(n_states - len(names))))


def starts_from_labels(starts: Starts, codes: FloatArray, exact: Collection[int]) -> Iterator[HMM]:
    """First models from the labelled rows. States without a label get clusters of the other rows.

    Where the transitions have zeros, it matters which cluster goes to which state, so there is a model for each way.
    """
    labels: IntArray = np.nan_to_num(codes[:, 0], nan=-1).astype(np.int64)
    spare, unknown = np.setdiff1d(np.arange(starts.template.n_states), labels), np.flatnonzero(labels < 0)
    if not (len(spare) and len(unknown)):
        yield starts.from_labels(labels, 0.5)
        return
    if open_to_any := [state for state in np.unique(labels[labels >= 0]) if state not in exact]:
        # Rows that the labelled states explain badly are the likeliest to belong to the others.
        fit = starts.from_labels(labels, 0.5).emission.take(np.array(open_to_any))
        log_density = np.empty((fit.n_states, starts.block.shape[1]))
        fit.block_log_density(starts.block, log_density)
        unknown = unknown[np.argsort(log_density.max(axis=0)[unknown], kind="stable")]
        unknown = unknown[: max(len(unknown) * len(spare) // (2 * starts.template.n_states), 1)]
    clusters = starts.clustered(starts.points, len(spare), unknown)[unknown]
    for order in islice(permutations(spare), 1 if starts.template.transitions.all() else _MOST_ORDERS):
        labels[unknown] = np.array(order)[clusters]
        yield starts.from_labels(labels, 0.5)
