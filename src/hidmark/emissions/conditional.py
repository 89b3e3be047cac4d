"""What all regressions have: responses, the terms that explain them, and coefficients that states may share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    check_shape,
    distinct_names,
    read_only,
    whole_number,
)
from hidmark.data.batch import Batch
from hidmark.data.cycles import Cycles
from hidmark.data.design import Design, Key
from hidmark.emissions.base import Response, Roles, by_column, check_width
from hidmark.emissions.families.gaussian import MEASUREMENT, Gaussian
from hidmark.emissions.links import LINKS, Link, reshaped, tied
from hidmark.emissions.protocols import TermScatter
from hidmark.emissions.standard import StandardEmission
from hidmark.emissions.ties import Ties, read_ties
from hidmark.errors import DataError, ModelError

Keys: TypeAlias = Key | Iterable[Key]
MOST_TERMS = 1000
#: Of what is cached, these do not depend on the parameters.
_OF_STRUCTURE = frozenset(["_term_leaders", "bounds"])


class Conditional(StandardEmission):
    """An encoded row has the responses, the `covariates`, and then the lags. One that lacks any is wholly missing."""

    intercepts: FloatArray
    coefficients: FloatArray
    lags: int
    response: tuple[Key, ...]
    #: The names of the design's terms. Where those are plain numbers, they are its columns.
    covariates: tuple[Key, ...]
    columns: tuple[Key, ...]
    design: Design
    distribution: str

    def _set_terms(
        self, response: Keys | None, covariates: Keys | None, design: Design | None, columns: Keys | None, count: int
    ) -> None:
        """For `count` responses, once the intercepts, coefficients and lags are set."""
        names = distinct_names("response", range(count) if response is None else _keys(response), count)
        n_lagged = self.lags * self.intercepts[0].size
        if covariates is None and design is None:
            covariates = range(count, count + self.coefficients.shape[-1] - n_lagged)
        design = Design.checked(design, None if covariates is None else _keys(covariates))
        shape = (*self.intercepts.shape, len(design.terms) + n_lagged)
        check_shape("coefficients", self.coefficients, shape, "covariates and lags")
        self.set_fields(response=names, covariates=design.terms, design=design)
        self.set_fields(columns=_checked_columns(names + design.columns, columns))

    def _set_ties(self, shared: object, spread: str | None, *aliases: str) -> None:
        """`spread` is the one parameter besides the intercepts and coefficients, which `aliases` also name."""
        terms = [*self.design.sources.values(), *map(str, self.covariates)]
        names = dict.fromkeys(filter(None, ["intercepts", spread, *aliases, "coefficients", "lags", *terms]))
        ties: Ties = read_ties(shared, names, self.n_states) or {}
        self.set_fields(shared={spread if name in aliases else name: own for name, own in ties.items()} or None)
        values = getattr(self, spread or "intercepts")
        if ties and (
            (self._table != self._tied(self._table)).any() or (values != self.as_tied(spread or "", values)).any()
        ):
            raise ModelError(f"What is shared ({', '.join(ties)}) must be the same in the states that share it.")

    def _structure(self) -> dict[str, object]:
        named = {name: getattr(self, name) for name in ("lags", "response", "covariates", "shared", "columns")}
        return named | {"design": self.design.unless_plain}

    @property
    def n_states(self) -> int:
        return len(self.intercepts)

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def cycles(self) -> dict[str, int]:
        return self.design.cycles

    @property
    def predictors(self) -> tuple[str, ...]:
        """What each of a state's intercepts is for."""
        return tuple(map(_name_of, self.response))

    @property
    def terms(self) -> tuple[str, ...]:
        """What each of a predictor's coefficients multiplies."""
        lagged = (f"{name} lag {lag}" for lag in range(1, self.lags + 1) for name in self.predictors)
        return (*map(_name_of, self.covariates), *lagged)

    @cached_property
    def roles(self) -> Roles:
        names = tuple(key if isinstance(key, str) else None for key in self.columns)
        symbols = getattr(self, "symbols", None)
        responses = tuple(Response(self.columns.index(key), k, self, symbols) for k, key in enumerate(self.response))
        return Roles(names, responses, tuple(map(self.columns.index, self.design.columns)), self.lags, (self.design,))

    # Coefficients

    @cached_property
    def _table(self) -> FloatArray:
        """(N, D, 1 + K): the intercepts, then the coefficients."""
        intercepts = by_column(self.intercepts)[:, :, None]
        return np.concatenate([intercepts, self.coefficients.reshape(*intercepts.shape[:2], -1)], axis=2)

    def _from_table(self, table: FloatArray) -> dict[str, FloatArray]:
        return {
            "intercepts": table[:, :, 0].reshape(self.intercepts.shape),
            "coefficients": table[:, :, 1:].reshape(self.coefficients.shape),
        }

    def _with_estimates(self, table: FloatArray, changes: Mapping[str, object]) -> Self:
        """`replace`, without the checks: a fit's own values are valid, and on short data the checks would slow it."""
        new, cached = object.__new__(type(self)), _cached_names(type(self))
        kept = {name: own for name, own in vars(self).items() if name in _OF_STRUCTURE or name not in cached}
        estimates = {
            name: read_only(own.copy()) if isinstance(own, np.ndarray) else own for name, own in changes.items()
        }
        new.set_fields(**kept | estimates, _table=table)
        return new

    @cached_property
    def _term_leaders(self) -> IntArray:
        """(N, 1 + K): the state from which each state takes each term."""
        ties, own = self.shared or {}, range(self.n_states)
        terms = [*self.design.sources.items(), *[("lags", "lags")] * (self.lags * self.intercepts[0].size)]
        slopes = (ties.get(str(term)) or ties.get(source) or ties.get("coefficients", own) for term, source in terms)
        return np.array([ties.get("intercepts", own), *slopes]).T

    def _tied(self, table: AnyArray) -> AnyArray:
        return np.take_along_axis(table, self._term_leaders[:, None, :], axis=0)

    def _free_terms(self, frozen: Iterable[str]) -> BoolArray:
        return np.array(["intercepts" not in frozen] + ["coefficients" not in frozen] * self.coefficients.shape[-1])

    def count_slopes(self, term: int) -> int:
        """How many different coefficients the states have for a term, in one predictor."""
        return len(set(self._term_leaders[:, 1 + term].tolist()))

    def _term_scatter(self, scatter: FloatArray, sizes: FloatArray) -> TermScatter:
        """The covariates' part of the scatter of all the terms, lags included."""
        count = len(self.covariates)
        counts = [self.intercepts[0].size * self.count_slopes(term) for term in range(count)]
        return TermScatter(self.terms[:count], counts, scatter[:count, :count], sizes[:count])

    def link(self, name: str) -> Link:
        if name != "coefficients" or not self.shared:
            return super().link(name)
        # Each term has ties of its own, so the leaders are found entry by entry.
        entries = np.arange(self._table.size).reshape(self._table.shape)
        leaders = np.searchsorted(entries[:, :, 1:].ravel(), self._tied(entries)[:, :, 1:].ravel())
        return reshaped(tied(LINKS["real"], leaders), (-1,))

    def linear_predictors(self, x: FloatArray) -> FloatArray:
        """(rows, N, D), given the terms in encoded rows."""
        return self._table[:, :, 0] + np.tensordot(x[:, len(self.response) :], self._table[:, :, 1:], (1, 2))

    @abstractmethod
    def predict(self, x: FloatArray) -> FloatArray:
        """(rows, N, D): each state's means, or its probability of each symbol but the first, given encoded rows."""

    def _slope_features(self, residuals: FloatArray, x: FloatArray) -> FloatArray:
        """Features to cluster. Residuals tell intercepts apart, and their products with the terms tell slopes apart."""
        sources = [*self.design.sources.values(), *["lags"] * self.lags * self.intercepts[0].size]
        switching = self._term_leaders[:, 1:].any(axis=0) & ~np.isin(sources, list(self.cycles))
        terms = x[:, len(self.response) :][:, switching]
        centred = terms - np.nansum(terms, axis=0) / max(np.count_nonzero(x[:, 0] == x[:, 0]), 1)
        products = (residuals[:, :, None] * centred[:, None]).reshape(len(x), -1)
        return np.hstack([residuals, np.sign(products) * np.sqrt(np.abs(products))])

    # Reading data

    def _places(self, data: Batch, keys: tuple[Key, ...], may_be_alone: bool = False) -> list[int]:
        """Where these columns are: in data of all the columns, or if `may_be_alone`, of just these."""
        if data.names is not None and all(isinstance(key, str) for key in keys):
            return [data.index_of(str(key)) for key in keys]
        if not keys or (may_be_alone and data.n_columns == len(keys)):
            return list(range(len(keys)))
        check_width(self, data)
        return [self.columns.index(key) for key in keys]

    @abstractmethod
    def _responses(self, data: Batch) -> FloatArray:
        """Checked numbers, from a batch of just the responses."""

    def _as_lags(self, responses: FloatArray) -> FloatArray:
        """The terms that earlier responses become."""
        return responses

    def encode(self, data: Batch) -> AnyArray:
        values = self._responses(data.take_columns(self._places(data, self.response)))
        first, last = values.shape[1], values.shape[1] + len(self.covariates)
        rows, places = np.empty((len(values), len(self.support))), self._places(data, self.design.columns)
        rows[:, :first] = values
        self.design.fill(data, places, rows[:, first:last])
        if places and _is_vast(rows[:, first:last]):
            measurements(
                data.take_columns([k for k, key in zip(places, self.design.columns) if key in self.covariates])
            )
        is_complete = not np.isnan(rows[:, :last].sum())
        if self.lags:
            earlier = self._as_lags(values)
            for lag, own in enumerate(np.split(rows[:, last:], self.lags, axis=1), 1):
                own[lag:] = earlier[:-lag]
            opening = np.arange(self.lags)
            rows[(data.offsets[:-1, None] + opening)[opening < data.lengths[:, None]]] = np.nan
        if not is_complete:
            rows[np.isnan(rows).any(axis=1)] = np.nan
        return rows

    # Drawing

    @abstractmethod
    def simulate(
        self, states: ArrayLike, rng: np.random.Generator, history: object = None, covariates: object = None
    ) -> AnyArray:
        """Responses along a (steps,) path of states, or along (paths, steps). Several responses add a last axis.

        `history` is the earlier responses, oldest first. `covariates` has a row for each step: a frame, or an array
        of just those columns; with cycles, a Batch that has times.
        """

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return self.simulate(states, rng)

    @cached_property
    def _lag_terms(self) -> FloatArray:
        """(N, D, lags, D)"""
        n, d, _ = self._table.shape
        return self._table[:, :, 1 + len(self.covariates) :].reshape(n, d, self.lags, d).copy()

    def _latest(self, history: object) -> FloatArray:
        """The (lags, D) terms of the last responses, oldest first."""
        data = Batch.of(history)
        values = self._responses(data.take_columns(self._places(data, self.response, True)))[-self.lags :]
        if len(values) < self.lags or np.isnan(values).any():
            raise DataError(f"The last {self.lags} responses are needed to go on from, and some are missing.")
        return self._as_lags(values)

    def unseen(self, covariates: object, steps: int) -> FloatArray:
        """Encoded rows with the terms of these covariates, and with zeros for the responses and the lags."""
        rows, first = np.zeros((steps, len(self.support))), len(self.response)
        if not self.covariates:
            return rows
        if covariates is None:
            needed = [*map(str, self.design.columns), *["the rows' times"] * bool(self.cycles)]
            raise ModelError(f"This regression needs its covariates: {', '.join(needed)}.")
        if (given := Batch.of(covariates)).n_rows != steps:
            raise DataError(f"The covariates have {given.n_rows} rows, for {steps} steps.")
        places = self._places(given, self.design.columns, True)
        rows[:, first : first + len(self.covariates)] = self.design.matrix(given, places)
        return rows

    def _predictors_along(self, paths: IntArray, covariates: object) -> FloatArray:
        """(paths, steps, D) linear predictors, without the lags."""
        return self.linear_predictors(self.unseen(covariates, paths.shape[1]))[np.arange(paths.shape[1]), paths]


class Form(NamedTuple):
    """The columns of a regression that is to be fitted, as its constructor takes them."""

    response: tuple[Key, ...]
    design: Design
    columns: tuple[Key, ...]
    lags: int

    def responses_in(self, data: Batch) -> Batch:
        return data.take_columns([self.columns.index(key) for key in self.response])

    def no_slopes(self, shape: Sequence[int]) -> FloatArray:
        """Zero coefficients for intercepts of this shape."""
        size = len(self.design.terms) + int(np.prod(shape[1:])) * self.lags
        return np.zeros((*shape, whole_number("The number of covariates and lags", size, 1, MOST_TERMS)))


def form_for(data: Batch, response: Keys | None, covariates: Keys | None, lags: int, cycles: Cycles | None) -> Form:
    """With no lags, the covariates are by default the other columns. With lags, the responses are."""
    columns: tuple[Key, ...] = data.names or tuple(range(data.n_columns))

    def resolved(keys: Keys) -> tuple[Key, ...]:
        places = [data.index_of(key) if isinstance(key, str) else key for key in _keys(keys)]
        return tuple(columns[whole_number("A column's position", place, 0, len(columns) - 1)] for place in places)

    if data.lengths.max() <= whole_number("lags", lags, 0):
        raise DataError(f"No sequence is longer than its {lags} lags.")
    if covariates is None and not lags:
        explained = resolved(0 if response is None else response)
        given = tuple(key for key in columns if key not in explained)
    else:
        given = resolved(() if covariates is None else covariates)
        explained = tuple(key for key in columns if key not in given) if response is None else resolved(response)
    if not explained:
        raise DataError("There are no columns besides the covariates.")
    responses = data.take_columns([columns.index(key) for key in explained])
    return Form(explained, Design.of(data, given, cycles, responses), columns, lags)


def measurements(data: Batch) -> FloatArray:
    """Numbers whose squares can be summed."""
    values = data.numbers()
    if _is_vast(values):
        Gaussian(np.zeros((1, data.n_columns)), 1.0).check_support(values, data)
    return values.astype(np.float64, copy=False)


def _is_vast(values: AnyArray) -> bool:
    return max(float(np.fmax.reduce(values, axis=None)), -float(np.fmin.reduce(values, axis=None))) > MEASUREMENT.high


@cache
def _cached_names(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if isinstance(getattr(kind, name, None), cached_property))


def _name_of(key: Key) -> str:
    return key if isinstance(key, str) else f"x{key}"


def _keys(columns: Keys) -> tuple[Key, ...]:
    keys = [columns] if isinstance(columns, str | int | np.integer) else columns
    return tuple(key.item() if isinstance(key, np.generic) else key for key in keys)


def _checked_columns(used: tuple[Key, ...], columns: Keys | None) -> tuple[Key, ...]:
    distinct_names("response and covariates", used, len(used))
    if columns is None:
        columns = range(max(map(int, used)) + 1) if all(isinstance(key, int) for key in used) else used
    if not set(used) <= set(known := _keys(columns)):
        raise ModelError(f"The response and covariates are {used}, but the columns are {known}.")
    return known
