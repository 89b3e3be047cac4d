"""Symbols from a finite alphabet."""

import warnings
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, distinct_names, distributions, positive, safe_log
from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing, is_missing_cell
from hidmark.data.design import Level, spelling
from hidmark.emissions.base import CellCodes, Response, Roles, Support, cells_of, check_width
from hidmark.emissions.standard import StandardEmission
from hidmark.emissions.statistics import LEAST_COUNT, Floats, proportions
from hidmark.emissions.ties import Ties, checked_ties
from hidmark.errors import DataError, ReadWarning
from hidmark.kernels.densities.categorical import look_up, tally
from hidmark.kernels.recursions.sampling import draw_from_rows
from hidmark.results import label_array
from hidmark.values import storable

# Whole numbers are taken as codes unless that would leave more than this many symbols unused.
_MOST_UNUSED_CODES = 64
_MOST_FEATURES = 64


class Proportions(StandardEmission):
    """A family whose statistics are each state's expected counts of some outcomes."""

    probs: FloatArray

    def update(
        self,
        stats: FloatArray,
        frozen: Collection[str],
        pseudocount: Floats = 0.0,
        least_count: float = LEAST_COUNT,
        **_: object,
    ) -> Self:
        best = proportions(self.pooled("probs", stats + pseudocount), self.probs, least_count)
        return self if "probs" in frozen else self.replace(probs=best)

    def slopes(self, stats: FloatArray) -> dict[str, FloatArray]:
        return {"probs": stats}

    def log_prior(self, pseudocount: Floats = 0.0, **settings: object) -> float:
        return dirichlet_log_prior(self.probs, pseudocount)


@storable("categorical")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Categorical(Proportions):
    """One symbol per step.

    Parameters
    ----------
    probs : (n_states, n_symbols) array
    symbols : the symbols' names. Unless some name is a number, the codes 0, 1, ... can stand for them in data.
    floor : the probability, in every state, of any other whole number. By default such a number is an error.

    Options of `family`: `symbols` or `n_symbols` give the alphabet, and `pseudocount` is added to every count.
    """

    probs: FloatArray
    symbols: tuple[Level, ...] | None
    shared: Ties | None
    floor: float | None

    links: ClassVar = {"probs": "distribution"}
    structure_options = ("symbols", "n_symbols", "shared", "floor")
    fitting_options = ("pseudocount", "least_count")

    def __init__(
        self,
        probs: ArrayLike,
        symbols: Iterable[Hashable] | None = None,
        shared: object = None,
        floor: float | None = None,
    ) -> None:
        probs = distributions("probs", probs, 2)
        symbols = None if symbols is None else distinct_names("symbols", symbols, probs.shape[1])
        self.set_fields(probs=probs, symbols=symbols, shared=checked_ties(shared, {"probs": probs}))
        self.set_fields(floor=None if floor is None else float(positive("floor", floor, 0)))

    @property
    def n_states(self) -> int:
        return len(self.probs)

    @property
    def n_symbols(self) -> int:
        return self.probs.shape[1]

    @property
    def n_columns(self) -> int:
        return 1

    @property
    def support(self) -> list[Support]:
        # With a floor, one more code stands for every other whole number.
        return [Support(f"a symbol code from 0 to {self.n_symbols - 1}", 0, self.n_symbols - (not self.floor), True)]

    @cached_property
    def roles(self) -> Roles:
        return Roles((None,), (Response(0, 0, self, self.symbols or tuple(range(self.n_symbols))),))

    @cached_property
    def _code_of(self) -> dict[object, float]:
        symbols = self.symbols or ()
        numeric = any(isinstance(symbol, int | float) for symbol in symbols)
        codes: dict[object, float] = {} if numeric else {code: float(code) for code in range(self.n_symbols)}
        return {**codes, **{symbol: float(code) for code, symbol in enumerate(symbols)}, None: np.nan}

    def encode(self, data: Batch) -> AnyArray:
        check_width(self, data)
        column = data.column(0)
        if self.symbols is None or (column.dtype.kind in "fiub" and len(self._code_of) > self.n_symbols + 1):
            return self._with_others(data.numbers(), data) if self.floor else data.numbers()
        if column.dtype.kind != "O":
            distinct, first_rows, places = np.unique(column, return_index=True, return_inverse=True)
            codes = [self._code(cell, row, data) for cell, row in zip(distinct.tolist(), first_rows)]
            return np.array(codes)[places, None]
        try:
            return np.fromiter(map(self._code_of.__getitem__, column), np.float64, len(column))[:, None]
        except (KeyError, TypeError):
            return np.array([self._code(cell, row, data) for row, cell in enumerate(column)])[:, None]

    @property
    def cell_codes(self) -> CellCodes:
        return (self._code_of if self.symbols or self.floor else None,)

    def _with_others(self, codes: AnyArray, data: Batch) -> AnyArray:
        if np.fmin.reduce(codes, None) >= 0 and np.fmax.reduce(codes, None) < self.n_symbols:
            return codes
        others = ((codes < 0) | (codes >= self.n_symbols)) & np.isfinite(codes) & (np.floor(codes) == codes)
        return np.where(others, self._other(int(others.argmax()), data), codes) if others.any() else codes

    def _other(self, row: int, data: Batch) -> float:
        place = f"{data.locate(row, 0)} is {data.column(0)[row]}"
        warnings.warn(
            f"{place}, which the fit never saw. Such values get the probability {self.floor:g}.", ReadWarning, 2
        )
        return float(self.n_symbols)

    @cached_property
    def _codes_by_spelling(self) -> dict[str, list[int]]:
        spellings: dict[str, list[int]] = {}
        for code, symbol in enumerate(self.symbols or ()):
            spellings.setdefault(spelling(symbol), []).append(code)
        return spellings

    def _code(self, cell: object, row: int, data: Batch) -> float:
        if isinstance(cell, list | np.ndarray):
            raise DataError("The rows differ in length. For several sequences, use hm.Batch([first, second, ...]).")
        if is_missing_cell(cell):
            return np.nan
        if cell in self._code_of:
            return self._code_of[cell]
        alike = self._codes_by_spelling.get(spelling(cell), [])
        if not alike and self.floor and spelling(cell).removeprefix("-").isdecimal():
            return self._other(row, data)
        if len(alike) != 1:
            known = ", ".join(map(repr, (self.symbols or ())[:12])) + (", ..." if self.n_symbols > 12 else "")
            raise DataError(f"{data.locate(row, 0)} is {cell!r}, which is not one of the model's symbols: {known}.")
        return float(alike[0])

    @cached_property
    def _table(self) -> FloatArray:
        """A row for each code, then one for missing cells."""
        others = [np.full(self.n_states, self.floor)] if self.floor else []
        return np.ascontiguousarray(np.vstack([self.probs.T, *others, np.ones(self.n_states)]))

    @cached_property
    def _log_table(self) -> FloatArray:
        return safe_log(self._table)

    @cached_property
    def _least(self) -> float:
        return float(self._table.min(where=self._table > 0, initial=1.0)) if (self.floor or 0) <= 1 else 0.0

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        look_up(self._log_table, block, out)

    def block_density(self, block: FloatArray, out: FloatArray) -> None:
        look_up(self._table, block, out)

    def least_density(self) -> float:
        return self._least

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> FloatArray:
        """(N, n_symbols) expected counts."""
        counts = np.zeros((self.n_symbols + 1 + bool(self.floor), self.n_states))
        tally(block, weights, counts)
        return counts[: self.n_symbols].T

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        codes = draw_from_rows(self.probs, states, rng)
        return codes if self.symbols is None else label_array(self.symbols)[codes]

    @classmethod
    def blank(
        cls,
        data: Batch,
        n_states: int,
        symbols: Collection[Hashable] | None = None,
        n_symbols: int | None = None,
        **options: Any,
    ) -> Self:
        if n_symbols is None:
            symbols, n_symbols = _alphabet(data) if symbols is None else (symbols, len(symbols))
        return cls(np.ones((n_states, n_symbols)) / n_symbols, symbols, **options)

    def features(self, x: FloatArray) -> FloatArray:
        """One column per symbol; in a large alphabet the symbols share columns."""
        codes = x[:, 0] % _MOST_FEATURES if self.n_symbols >= _MOST_FEATURES else x[:, 0]
        one_hot = codes == np.arange(min(self.n_symbols, _MOST_FEATURES))[:, None]
        return np.where(np.isnan(codes), np.nan, one_hot).T

    def cdf(self, x: FloatArray) -> FloatArray:
        """In the order of the codes."""
        codes = np.floor(cells_of(x))
        totals = np.vstack([np.zeros(self.n_states), np.minimum(self.probs.cumsum(axis=1).T, 1.0)])
        places = np.clip(np.nan_to_num(codes[:, 0, 0]) + 1, 0, self.n_symbols).astype(np.int64)
        return np.where(np.isnan(codes), np.nan, totals[places, :, None])

    def expected(self) -> FloatArray:
        """The mean code."""
        return self.probs @ np.arange(self.n_symbols)[:, None]


def dirichlet_log_prior(probs: FloatArray, pseudocount: Floats) -> float:
    return float((np.log(np.where(probs > 0, probs, 1.0)) * pseudocount).sum()) if np.any(pseudocount) else 0.0


def _alphabet(data: Batch) -> tuple[list[Hashable] | None, int]:
    """The symbols in the data, or None if they are codes; and their number."""
    column = data.column(0)
    present = column[~is_missing(column)]
    cells = np.unique(present).tolist() if column.dtype.kind != "O" else list(set(present.tolist()))
    if not cells:
        raise DataError("Every observation is missing, so there are no symbols to learn.")
    if not all(isinstance(cell, int | float | np.number) and not isinstance(cell, bool) for cell in cells):
        return sorted(cells, key=str), len(cells)
    cells = sorted(int(cell) if float(cell).is_integer() else cell for cell in cells)
    # Named columns hold values. In a bare array a negative number is more likely a marker, and is refused as a code.
    bare_integers = data.names is None and all(isinstance(cell, int) for cell in cells)
    if bare_integers and (cells[0] < 0 or cells[-1] < len(cells) + _MOST_UNUSED_CODES):
        return None, max(cells[-1] + 1, 1) if cells[0] >= 0 else len(cells)
    return cells, len(cells)


def symbol_codes(data: Batch, symbols: Sequence[Hashable]) -> FloatArray:
    """(rows, 1): the place of each cell among the `symbols`, or NaN if it is missing."""
    alphabet = Categorical(np.full((1, len(symbols)), 1 / len(symbols)), symbols)
    alphabet.check_support(codes := alphabet.encode(data), data)
    return codes.astype(np.float64)


def label_codes(labels: Batch, states: Sequence[Hashable]) -> FloatArray:
    """Each row's state, or NaN if it is unknown."""
    try:
        return symbol_codes(labels, states)
    except DataError as error:
        raise DataError(str(error).replace("symbols", "states").replace("symbol", "state")) from None
