"""What decoding and sampling return."""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.wide import widened
from hidmark.data.zones import as_shown
from hidmark.errors import HMMError


def make_frame(columns: dict[str, AnyArray], backend: str | None = None) -> Any:
    """A "pandas", "polars" or "pyarrow" frame; by default the first of those that is installed."""
    import narwhals

    chosen: Any = backend or next(filter(importlib.util.find_spec, ["pandas", "polars", "pyarrow"]), None)
    if chosen is None:
        raise HMMError("to_frame needs pandas, Polars or PyArrow. Install one, or use to_dict.")
    plain = {name: cells.tolist() if cells.dtype == object else cells for name, cells in columns.items()}
    return narwhals.from_dict(plain, backend=chosen).to_native()


def label_array(names: tuple[Hashable, ...]) -> AnyArray:
    """State or symbol names as an array that codes can index."""
    numeric = all(type(name) in (int, float) for name in names)
    return np.array(names) if numeric else np.fromiter(names, object, len(names))


class View(NamedTuple):
    """One hidden variable of a model. `name` is empty if the model has no other."""

    name: str
    states: tuple[Hashable, ...]
    #: Its state in each state of the model's chain; None if they are the same.
    codes: IntArray | None = None

    def probs(self, chain_probs: FloatArray) -> FloatArray:
        if self.codes is None:
            return chain_probs
        if chain_probs.ndim == 1:
            return np.bincount(self.codes, chain_probs, len(self.states)).astype(np.float64, copy=False)
        return chain_probs @ (self.codes[:, None] == np.arange(len(self.states)))

    def path(self, chain_path: IntArray) -> IntArray:
        return chain_path if self.codes is None else self.codes[chain_path]


def probability_columns(states: tuple[Hashable, ...], probs: FloatArray) -> dict[str, AnyArray]:
    each = {f"p_{name}": column for name, column in zip(states, probs.T)}
    return {"state": label_array(states)[probs.argmax(axis=1)], **each}


def variable_columns(tables: dict[str, dict[str, AnyArray]]) -> dict[str, AnyArray]:
    """Each variable's `state` and `p_` columns, named after it."""
    columns: dict[str, AnyArray] = {}
    for name, table in tables.items():
        for key, cells in table.items():
            own = key if not name else name if key == "state" else f"p_{name}{key[1:]}"
            columns[unused_name(own, columns) if name else own] = cells
    return columns


class Segment(NamedTuple):
    """A stay in one state, over the steps `start` to `stop - 1` of a sequence."""

    label: Hashable
    start: int
    stop: int
    state: int
    sequence: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One value per row of a batch. For a Batch, `result[i]` is sequence i's result."""

    batch: Batch
    state_names: tuple[Hashable, ...]

    #: The fields that have an entry for each row, and those that have a number for each sequence.
    by_row: ClassVar[tuple[str, ...]] = ()
    by_sequence: ClassVar[tuple[str, ...]] = ()

    @property
    def variables(self) -> dict[str, Any]:
        """The result for each hidden variable, by the name of its `View`."""
        return {"": self}

    @property
    def times(self) -> AnyArray | None:
        """Each row's time, if the data has times."""
        return None if self.batch.times is None else self.batch.as_given(self.batch.times)

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        """The fields of one sequence's result."""
        return {name: getattr(self, name)[rows] for name in self.by_row} | {
            name: float(np.atleast_1d(getattr(self, name))[index]) for name in self.by_sequence
        }

    def _columns(self) -> dict[str, AnyArray]:
        return {}

    def _rows_of(self, rows: slice) -> Any:
        """Where these rows of the batch are in the result's arrays."""
        return self.batch.rows[rows] if self.batch.in_frame_order and self.batch.rows is not None else rows

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, index: int) -> Self:
        index = range(len(self))[index]
        rows = self._rows_of(slice(*self.batch.offsets[index : index + 2]))
        return replace(self, batch=self.batch[index], **self._sequence(index, rows))

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def to_dict(self, keys: bool = True) -> dict[str, AnyArray]:
        """The columns of `to_frame`. For a Batch, `keys` adds each row's sequence and step.

        Without them the rows are the input's, so a wide table gets a column for each step.
        """
        batch, columns, added = self.batch, self._columns(), {}
        if batch.wide and not keys:
            return widened(columns, batch.lengths, batch.wide)
        if keys and not batch.single:
            ids = np.arange(len(batch)) if batch.ids is None else label_array(tuple(batch.ids))
            steps = np.arange(batch.n_rows) - np.repeat(batch.offsets[:-1], batch.lengths)
            name = batch.by if batch.by and batch.by not in {*columns, "step"} else "sequence"
            added = {name: np.repeat(ids, batch.lengths), unused_name("step", columns): steps}
        if batch.rows is None:
            return added | columns
        back = np.argsort(batch.rows)
        return {
            name: cells if batch.in_frame_order and name in columns else cells[back]
            for name, cells in (added | columns).items()
        }

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a row for each observation. Rows that came from a frame keep its order and index."""
        frame, index = make_frame(self.to_dict(), backend), self.batch.index
        return frame.set_axis(index) if index is not None and hasattr(frame, "set_axis") else frame

    def _size(self) -> str:
        return f"{self.batch.n_rows} steps" + ("" if self.batch.single else f" in {len(self)} sequences")


@dataclass(frozen=True, eq=False, repr=False)
class Labelled(Result):
    """A result that puts each row in a state."""

    states: IntArray

    by_row: ClassVar[tuple[str, ...]] = ("states",)

    @cached_property
    def labels(self) -> list[Any]:
        """The name of each row's state."""
        return label_array(self.state_names)[self.states].tolist()

    def segments(self) -> list[Segment]:
        """The runs of one state, in order."""
        offsets, states = self.batch.offsets, self.states[self._rows_of(slice(None))]
        edges = np.union1d(np.flatnonzero(np.diff(states)) + 1, offsets)
        owners = np.searchsorted(offsets, edges[:-1], side="right") - 1
        starts, stops = edges[:-1] - offsets[owners], edges[1:] - offsets[owners]
        runs = zip(starts.tolist(), stops.tolist(), states[edges[:-1]].tolist(), owners.tolist())
        return [Segment(self.state_names[state], start, stop, state, owner) for start, stop, state, owner in runs]

    def _columns(self) -> dict[str, AnyArray]:
        return {"state": label_array(self.state_names)[self.states]}

    def _preview(self) -> str:
        names = [str(self.state_names[state]) for state in self.states[:12]]
        return " ".join(names) + (" ..." if len(self.states) > 12 else "")


@dataclass(frozen=True, eq=False, repr=False)
class Path(Labelled):
    """The most probable path. `log_prob` is log P(path, observations): one value for each sequence of a Batch."""

    log_prob: Any

    by_sequence = ("log_prob",)

    def __repr__(self) -> str:
        return f"Path({self._preview()}; {self._size()}, log_prob={np.sum(self.log_prob):.4f})"


@dataclass(frozen=True, eq=False, repr=False)
class Sample(Labelled):
    """Hidden states, and the observations drawn in them."""

    observations: AnyArray
    columns: tuple[str, ...] | None = None

    by_row = ("states", "observations")

    @property
    def data(self) -> Batch:
        """The observations as a Batch, ready to score or fit."""
        batch = self.batch.with_values(
            self.batch.as_sorted(self.observations).reshape(len(self.states), -1), self.columns
        )
        batch.flat = self.observations.ndim == 1 and self.columns is None
        return batch

    def _columns(self) -> dict[str, AnyArray]:
        table = self.observations.reshape(len(self.states), -1)
        names = self.columns or (("x",) if table.shape[1] == 1 else tuple(f"x{k}" for k in range(table.shape[1])))
        return time_column(self.batch) | {
            unused_name("state", names): super()._columns()["state"],
            **dict(zip(names, table.T)),
        }

    def __repr__(self) -> str:
        return f"Sample({self._preview()}; {self._size()})"


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """(T, N) state probabilities, and the log-likelihood: one value for each sequence of a Batch."""

    probs: FloatArray
    log_likelihood: Any

    by_row, by_sequence = ("probs",), ("log_likelihood",)

    @cached_property
    def states(self) -> IntArray:
        """Each row's most probable state. Together they need not form a possible path: for that, use `viterbi`."""
        return self.probs.argmax(axis=1)

    @cached_property
    def labels(self) -> list[Any]:
        return label_array(self.state_names)[self.states].tolist()

    @property
    def log_confidence(self) -> float:
        """The sum over rows of the log probability of `states`."""
        return float(np.log(self.probs.max(axis=1)).sum())

    def _columns(self) -> dict[str, AnyArray]:
        return probability_columns(self.state_names, self.probs)

    def __repr__(self) -> str:
        return (
            f"Posterior({self._size()}, {self.probs.shape[1]} states, log_likelihood={np.sum(self.log_likelihood):.4f})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class RowScores(Result):
    """How well each row follows from the rows before it.

    Attributes
    ----------
    log_likelihood : (T,) given the past. A sequence's rows sum to its log-likelihood.
    surprise : (T,) -log10 of the probability of a row at least as far out: 3 is one in a thousand. It is 0 where
        nothing is seen, and NaN if a family has no CDF.
    """

    log_likelihood: FloatArray
    surprise: FloatArray

    by_row = ("log_likelihood", "surprise")

    def _columns(self) -> dict[str, AnyArray]:
        return {name: getattr(self, name) for name in self.by_row}

    def __repr__(self) -> str:
        return f"RowScores({self._size()}, log_likelihood={self.log_likelihood.sum():.4f})"


class Scores(NamedTuple):
    """The arrays of `RowScores`."""

    log_likelihood: FloatArray
    surprise: FloatArray


class LatestScores(ABC):
    """What every stream says of the rows that came last, whatever its lag. Nothing is computed until it is asked."""

    @abstractmethod
    def _latest_scores(self) -> tuple[FloatArray, FloatArray]: ...

    @property
    def scores(self) -> Scores:
        """Of each row of the latest `push` or `extend`."""
        return Scores(*self._latest_scores())

    @property
    def surprise(self) -> float:
        """Of the last of those rows; 0 if there are none."""
        return float(self.scores.surprise[-1:].sum())


def unused_name(name: str, taken: Iterable[str]) -> str:
    """`name`, or else the first of `name_2`, `name_3`, ... that is not among `taken` in any letter case."""
    folded = {other.casefold() for other in taken}
    options = (name if count == 1 else f"{name}_{count}" for count in range(1, len(folded) + 2))
    return next(option for option in options if option.casefold() not in folded)


def per_sequence(scores: FloatArray, batch: Batch) -> Any:
    """A float for a bare sequence, and the array for a Batch."""
    return float(scores[0]) if batch.single else scores


def time_column(batch: Batch) -> dict[str, AnyArray]:
    """For rows that were drawn or forecast."""
    if batch.time is None or batch.times is None:
        return {}
    return {batch.time: batch.as_given(as_shown(batch.times, batch.zone))}
