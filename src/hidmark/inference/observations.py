"""Data that is ready for the kernels."""

import copy
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, read_only
from hidmark.data.batch import Batch
from hidmark.emissions import Emission
from hidmark.errors import DataError
from hidmark.inference.layout import Block, Layout, Size, lay_out
from hidmark.kernels.blocks import gather
from hidmark.runtime.pages import Pages, applied, in_stretches, is_on_disk
from hidmark.runtime.workspace import Workspace

#: A row with a matrix of its own costs about this many plain rows.
_COST_OF_POWERS = 2.3


class Observations:
    """A batch, and its rows as `Emission.encode` gives them. Keep one to run many models on the same data.

    Parameters
    ----------
    values : (T, D) array
    covariates : (T, C) array, for transitions that depend on them
    labels : (T, 1) array with each row's state, or NaN where it is unknown. Other states are ruled out.
    gaps : (T, 1) array with the steps, or for rates the time, since the row before; None if each row is one step
    """

    #: If missing steps were filled in: the batch without them, and where its rows now stand.
    unpadded: Batch | None = None
    kept: IntArray | None = None
    #: Whether the caller gave a frame, whose order the results keep.
    in_frame_order = False
    #: It grows when a pass finds its warm-ups too short, since the next step of a fit would find the same.
    warm_up_factor = 1

    def __init__(
        self,
        batch: Batch,
        values: AnyArray,
        covariates: FloatArray | None = None,
        labels: FloatArray | None = None,
        gaps: FloatArray | None = None,
    ) -> None:
        self.batch, self.parts = batch, [_checked(part, batch) for part in (values, covariates, labels, gaps)]
        self.values, self.covariates, self.labels, self.gaps = self.parts
        self._pages = [Pages(part) for part in (values, covariates, labels, gaps) if part is not None]
        self._layouts: dict[Size, Layout] = {}
        self._filled: Observations | None = None

    @classmethod
    def of(cls, data: object, emission: Emission) -> Self:
        batch = Batch.of(data)
        return cls(batch, emission.encode(batch))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Observations, (self.batch.with_values(self.values), *self.parts)

    def with_labels(self, labels: FloatArray | None) -> "Observations":
        """`labels` has none for rows that were filled in."""
        if labels is not None and self.kept is not None:
            labels = _spread(labels, self.kept, self.batch.n_rows, np.nan)
        changed = Observations(self.batch, self.values, self.covariates, labels, self.gaps)
        changed.unpadded, changed.kept, changed.in_frame_order = self.unpadded, self.kept, self.in_frame_order
        return changed

    @cached_property
    def without_gaps(self) -> "Observations":
        return Observations(self.batch, *self.parts[:-1])

    def padded(self, steps: FloatArray, blank: FloatArray) -> "Observations":
        """With a `blank` row for each missing step, which takes the next row's covariates."""
        counts, old = steps.astype(np.int64), self.batch
        kept = counts.cumsum() - 1
        values = _spread(self.values, kept, kept[-1] + 1, blank)
        batch = Batch.from_lengths(values, np.add.reduceat(counts, old.offsets[:-1]), old.weights)
        batch.single, batch.ids, batch.names = old.single, old.ids, old.names
        batch.row_numbers = partial(_number_of_next_row, old, kept)
        longer = Observations(
            batch, values, None if self.covariates is None else self.covariates.repeat(counts, axis=0)
        )
        longer.unpadded, longer.kept = old, kept
        return longer.with_labels(self.labels)

    def filled_if_cheaper(self, blank: FloatArray) -> "Observations":
        """Gaps on a grid, padded once for many passes if there are few missing steps."""
        if self._filled is None and self.gaps is not None:
            is_cheaper = not is_on_disk(self.gaps) and self.gaps.min() >= 1 and self.gaps.mean() <= _COST_OF_POWERS
            self._filled = self.padded(self.gaps[:, 0], blank) if is_cheaper else copy.copy(self)
        return self._filled or self

    def in_order(self) -> "Observations":
        """The same, with results for its own rows in their own order."""
        return Observations(self.batch, *self.parts)

    @property
    def is_rearranged(self) -> bool:
        return self.kept is not None or (self.shown_batch.in_frame_order and self.batch.rows is not None)

    @property
    def shown_batch(self) -> Batch:
        """The batch that results are for."""
        batch = self.unpadded or self.batch
        if self.in_frame_order:
            batch = copy.copy(batch)
            batch.in_frame_order = True
        return batch

    def shown(self, values: AnyArray) -> AnyArray:
        """A value for each row, for the caller's own rows in the caller's order."""
        return self.shown_batch.as_given(values if self.kept is None else values[self.kept])

    def shown_sums(self, terms: FloatArray) -> FloatArray:
        """`shown`, where each row also takes the terms of the missing steps before it."""
        sums = terms if self.kept is None else np.add.reduceat(terms, np.append(0, self.kept[:-1] + 1))
        return self.shown_batch.as_given(sums)

    def at(self, rows: AnyArray | slice, batch: Batch, values: FloatArray) -> "Observations":
        """Other `values`, whose moves are driven as these rows' are."""
        return Observations(batch, values, *(None if part is None else part[rows] for part in self.parts[1:]))

    @cached_property
    def distinct_gaps(self) -> IntArray:
        return np.unique(np.concatenate([np.unique(part) for _, part in in_stretches(self.gaps)])).astype(np.int64)

    @cached_property
    def gap_codes(self) -> FloatArray:
        codes = applied(lambda gaps: self.distinct_gaps.searchsorted(gaps), self.gaps)
        self._pages.append(Pages(codes))
        return read_only(codes.view(np.ndarray))

    def windows(self, starts: IntArray, lengths: IntArray) -> "Observations":
        """The stretches that begin at the rows `starts`, each as a sequence."""
        cuts: Any = [
            None if part is None else self.batch.with_values(part).windows(starts, lengths) for part in self.parts
        ]
        return Observations(cuts[0], *(cut and cut.numbers() for cut in cuts))

    def every(self, step: int) -> FloatArray:
        """Every `step`-th row."""
        return self._pages[0].take(self.values, np.arange(0, len(self.values), step)).astype(np.float64, copy=False)

    def stretches(self) -> Iterator[tuple[int, AnyArray]]:
        """The values a part at a time, each with its first row."""
        return in_stretches(self.values)

    def count_observed(self) -> float:
        """How many rows are not wholly missing, each counted with its sequence's weight."""
        batch = self.batch
        total = float(batch.n_rows if batch.weights is None else batch.lengths @ batch.weights)
        for first, part in self.stretches() if self.values.dtype.kind == "f" else ():
            if np.isnan(part[:, 0].min()):
                owners = np.searchsorted(batch.offsets, first + np.flatnonzero(np.isnan(part).all(axis=1)), "right") - 1
                total -= len(owners) if batch.weights is None else batch.weights[owners].sum()
        return total

    def layout(self, size: Size) -> Layout:
        if size not in self._layouts:
            self._layouts[size] = lay_out(self.batch.lengths, size)
        return self._layouts[size]

    def gather(self, block: Block, emission: Emission, space: Workspace) -> FloatArray:
        """The block's (D, rows) observations, checked against what the emission can emit."""
        n_columns = self.values.shape[1]
        if n_columns != emission.bounds.shape[1]:
            raise DataError(f"The data has {n_columns} columns, but the model has {emission.bounds.shape[1]}.")
        x = space.array("observations", n_columns, block.n_rows)
        if not gather(self.values, block.groups, emission.bounds, x):
            emission.check_support(self.values, self.batch)
            raise DataError("The data changed while it was being read.")
        for pages in self._pages:
            if pages.are_mapped:
                pages.touched(block.reach)
        return x

    def gather_beside(self, name: str, block: Block, space: Workspace) -> FloatArray:
        """The block's "covariates", "labels", "gaps" or "gap_codes"."""
        values = getattr(self, name)
        if values is None:
            raise DataError(f"The model needs {name}, and the data has none.")
        out = space.array(name, values.shape[1], block.n_rows)
        gather(values, block.groups, np.zeros((3, values.shape[1])), out)
        return out


def _checked(values: Any, batch: Batch) -> Any:
    if values is None:
        return None
    if values.ndim != 2 or len(values) != batch.n_rows:
        raise DataError(f"The encoded data has shape {values.shape}, but needs {batch.n_rows} rows of columns.")
    # Always read-only, since Numba would compile writable and read-only arrays apart.
    return read_only(np.ascontiguousarray(values).view(np.ndarray))


def rule_out(log_density: FloatArray, labels: FloatArray, exact: tuple[int, ...]) -> None:
    """In an (N, rows) block: the states that differ from a row's label, and with no label the `exact` ones."""
    np.copyto(log_density, -np.inf, where=np.abs(labels - np.arange(len(log_density))[:, None]) > 0)
    for state in exact:
        np.copyto(log_density[state], -np.inf, where=np.isnan(labels[0]))


def _spread(values: AnyArray, places: IntArray, n_rows: int, blank: float | FloatArray) -> FloatArray:
    longer = np.full((n_rows, values.shape[1]), blank, np.float64)
    longer[places] = values
    return longer


def _number_of_next_row(batch: Batch, kept: IntArray, row: int) -> int | str:
    own = int(np.searchsorted(kept, row))
    own = own if batch.rows is None else int(batch.rows[own])
    return own if batch.row_numbers is None else batch.row_numbers(own)
