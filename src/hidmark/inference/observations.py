"""Data that is ready for the kernels."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, read_only
from hidmark.data.batch import Batch
from hidmark.emissions import Emission
from hidmark.errors import DataError
from hidmark.inference.layout import Block, Layout, Size, lay_out
from hidmark.kernels.blocks import gather
from hidmark.runtime.pages import Pages
from hidmark.runtime.workspace import Workspace

_ROWS_AT_ONCE = 1 << 20


class Observations:
    """A batch, and its rows as `Emission.encode` gives them. Keep one to run many models on the same data.

    Parameters
    ----------
    values : (T, D) array
    covariates : (T, C) array, for transitions that depend on them
    labels : (T, 1) array with each row's state, or NaN where it is unknown. Other states are ruled out.
    """

    def __init__(self, batch: Batch, values: AnyArray, covariates: Any = None, labels: Any = None) -> None:
        self.batch = batch
        self.values, self.covariates, self.labels = (_checked(part, batch) for part in (values, covariates, labels))
        self._pages = [Pages(part) for part in (values, covariates, labels) if part is not None]
        self._layouts: dict[Size, Layout] = {}

    @classmethod
    def of(cls, data: Any, emission: Emission) -> Self:
        batch = Batch.of(data)
        return cls(batch, emission.encode(batch))

    def __reduce__(self) -> tuple[Any, ...]:
        return Observations, (self.batch.with_values(self.values), self.values, self.covariates, self.labels)

    def with_labels(self, labels: Any) -> "Observations":
        return Observations(self.batch, self.values, self.covariates, labels)

    def windows(self, starts: IntArray, lengths: IntArray) -> "Observations":
        """The stretches that begin at the rows `starts`, each as a sequence."""
        parts = (self.values, self.covariates, self.labels)
        cuts = [None if part is None else self.batch.with_values(part).windows(starts, lengths) for part in parts]
        values, covariates, labels = (cut and cut.numbers() for cut in cuts)
        return Observations(cuts[0], values, covariates, labels)  # type: ignore[arg-type]

    def every(self, step: int) -> FloatArray:
        """Every `step`-th row."""
        return self._pages[0].take(self.values, np.arange(0, len(self.values), step)).astype(np.float64, copy=False)

    def stretches(self) -> Iterator[tuple[int, AnyArray]]:
        """The values a part at a time, each with its first row."""
        for first in range(0, len(self.values), _ROWS_AT_ONCE):
            yield first, self.values[first : first + _ROWS_AT_ONCE]
            self._pages[0].touched(_ROWS_AT_ONCE)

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
        """The block's "covariates" or "labels"."""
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
