"""What every kind of model has: it reads data, scores it, can be fitted, and can be saved."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import hidmark
from hidmark.arrays import FloatArray, distinct_names, read_only
from hidmark.data.batch import Batch
from hidmark.data.design import Design
from hidmark.data.grid import Grid
from hidmark.data.names import if_present
from hidmark.data.tracks import Track
from hidmark.data.transforms import Transforms, kinds_by_column
from hidmark.data.wide import find_span
from hidmark.emissions import Emission
from hidmark.emissions.choice import family_name
from hidmark.emissions.links import Link
from hidmark.emissions.statistics import Statistics
from hidmark.errors import DataError, ModelError
from hidmark.inference import Observations
from hidmark.io import model_file
from hidmark.io.tables.folders import Files
from hidmark.io.tables.joining import Rules
from hidmark.io.tables.parts import Part, parts_of, read_whole
from hidmark.io.tables.stretches import Encoder, encoded
from hidmark.models.constraints import Constraints
from hidmark.results import RowScores, per_sequence
from hidmark.runtime.files import PathLike
from hidmark.transitions.covariate import read_covariates
from hidmark.values import Value

_LONGEST_GAP = 2.0**53


class Estimate(NamedTuple):
    """An array of parameters as users see it, and its range: "real", "positive", "probability" or "covariance"."""

    values: FloatArray
    range: str


class Model(Value, ABC):
    """An immutable value, checked once.

    Every verb takes one sequence (a list, an array or a data frame, time first) or a `Batch` of several.
    It also takes a table's path, a folder, a glob or `Files`, as a Batch.
    """

    #: Whether `maximize` exists. Without it, a fit takes quasi-Newton steps.
    has_m_step: ClassVar[bool] = True
    #: The options of `fit` that apply, besides those that every model takes.
    fit_options: ClassVar[tuple[str, ...]] = ()
    #: Whether the hidden state moves by the time between rows, which every row then needs.
    is_continuous: ClassVar[bool] = False
    #: Whether many rows may share a time, as those of several sensors do. Otherwise an id column is wanting.
    takes_repeats: ClassVar[bool] = False

    states: tuple[Hashable, ...]
    emission: Emission
    columns: tuple[str, ...] | None
    by: str | None
    time: str | None
    #: What a step is: None or "row" for a row, "continuous", or a length of time. See `data.grid`.
    step: str | float | None = None
    #: The column of known states, where those count as observations.
    labels: str | None = None
    #: For each column that is not modelled as it stands: "log", "differences" or "log-returns".
    transform: dict[str, str] | None = None
    #: The positions whose steps and turning angles are modelled.
    track: Track | None = None

    @property
    def n_states(self) -> int:
        return len(self.states)

    def _set_names(self, columns: str | Iterable[str] | None, count: int, by: str | None, time: str | None) -> None:
        if not all(name is None or isinstance(name, str) for name in (by, time)):
            raise ModelError("by and time must be the names of columns.")
        self.set_fields(columns=column_names("columns", columns, count), by=by, time=time)
        if self.step not in (None, "row", "continuous"):
            self.set_fields(step=Grid.parse(self.step).spelled)
        if self.transform is not None or self.track is not None:
            self._check_transforms()

    def _check_transforms(self) -> None:
        track = self.track
        if not (track is None or (isinstance(track, Track) and set(track.measures) <= set(self.observed_columns))):
            raise ModelError("track must be an hm.Track, and both of its measures must be among the model's columns.")
        responses = zip(self.observed_columns, self.emission.roles.responses)
        numeric = [name for name, own in responses if not any(isinstance(symbol, str) for symbol in own.symbols or ())]
        others = [name for name in numeric if track is None or name not in track.measures]
        self.set_fields(transform=kinds_by_column(self.transform, others) or None)

    @property
    def grid(self) -> Grid | None:
        return None if self.step is None or self.step in ("row", "continuous") else Grid.parse(self.step)

    @property
    def uses_times(self) -> bool:
        return self.is_continuous or self.step not in (None, "row") or self.has_cycles

    @property
    def designs(self) -> tuple[Design, ...]:
        """How each part that has covariates makes its terms."""
        return self.emission.roles.designs

    @cached_property
    def has_cycles(self) -> bool:
        return any(design.cycles for design in self.designs)

    @property
    def reads_times(self) -> bool:
        """Whether its moves, or the speeds along its track, depend on the rows' times."""
        return self.uses_times or (self.track is not None and self.track.interval is not None)

    @property
    def has_own_moves(self) -> bool:
        """Whether it was given a move for each row, which must then span any gap before that row."""
        return False

    def _gaps(self, batch: Batch) -> FloatArray | None:
        """The time or the steps since the row before; None if each row is one step."""
        if self.is_continuous:
            return batch.gaps()
        if self.grid is None or batch.times is None:
            return None
        steps = self.grid.steps_between(batch)
        if steps.max() > _LONGEST_GAP:
            raise DataError(f"{batch.locate(int(steps.argmax()))} comes {steps.max():g} steps after the row before.")
        return steps if (steps != 1).any() else None

    # Columns

    @property
    def driving_columns(self) -> tuple[str, ...]:
        """The names of the columns that the hidden state's moves depend on."""
        return ()

    @property
    def emission_columns(self) -> tuple[str, ...] | None:
        """The names of the columns that the emission reads, if they are known."""
        own: Any = self.emission.roles.names
        return self.columns or (own if all(own) else None)

    @cached_property
    def transforms(self) -> Transforms | None:
        """The way from a table's columns to the emission's; None if they are the same."""
        if not (self.transform or self.track):
            return None
        return Transforms(
            tuple(map(self.column_name, range(self.emission.n_columns))), self.transform or {}, self.track
        )

    @property
    def table_columns(self) -> tuple[str, ...] | None:
        """`emission_columns`, as a table has them."""
        return self.transforms.sources if self.transforms and self.track else self.emission_columns

    def column_name(self, place: int) -> str:
        own = self.columns or self.emission.roles.names
        return own[place] or ("x" if len(own) == 1 else f"x{place}")

    @property
    def observed_columns(self) -> tuple[str, ...]:
        """The names of the columns that are modelled, which leaves out any covariates."""
        return tuple(self.column_name(response.source) for response in self.emission.roles.responses)

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the columns that the model depends on, but does not model."""
        return tuple(dict.fromkeys([*self.driving_columns, *map(self.column_name, self.emission.roles.covariates)]))

    @property
    def column_families(self) -> dict[str, str]:
        """The name of each observed column's family."""
        families = (family_name(response.emission) for response in self.emission.roles.responses)
        return dict(zip(self.observed_columns, families))

    # Data

    def batch(self, frame: object) -> Batch:
        """Split and sort a data frame by this model's id and time columns."""
        return Batch.from_frame(frame, by=self.by or None, time=self.time or None, repeats=self.takes_repeats)

    def arranged(self, data: object) -> Batch:
        """`data` as a Batch. A frame is split and sorted by those of this model's id and time columns that it has."""
        batch = Batch.of(data)
        if batch.single and batch.names and self.columns and (span := find_span(self.columns[0], batch.names)):
            return Batch.from_wide(batch, *span, if_present(self.by, batch.names), self.covariates)
        if not (batch.single and batch.names and (self.by or self.time)) or batch.by or batch.time:
            return batch
        names = batch.with_index([self.by, self.time]).names or ()
        by, time = if_present(self.by, names), if_present(self.time, names)
        if by or time:
            batch = Batch.from_frame(batch, by, time, repeats=self.takes_repeats)
            batch.single = len(batch) == 1
        return batch

    def given_rows(self, given: object, times: object = None) -> Batch | None:
        """The rows to forecast or to draw, with covariates or times: a Batch, a frame, or the bare times."""
        if times is not None:
            if given is not None or self.covariates or not self.uses_times:
                raise ModelError(
                    "times= is for a model with a step, rates or cycles. With covariates, the times go in given=."
                )
            given = np.atleast_1d(np.asarray(times))
        if given is None:
            return None
        batch, time = Batch.of(given).with_index([self.by, self.time]), self.time or "time"
        are_times = self.uses_times and batch.n_columns == 1 and not self.covariates
        names = batch.names or ((time,) if are_times else ())
        by, own = if_present(self.by, names), if_present(time, names) if self.time or self.uses_times else None
        if batch.times is not None or batch.by or not batch.single or not (by or own):
            return batch
        # A batch needs some column besides its keys.
        columns = [*map(batch.column, range(batch.n_columns)), np.zeros(batch.n_rows)]
        batch = Batch.from_frame(batch.with_values(columns, (*names, " ")), by, own, repeats=self.takes_repeats)
        batch.single, batch.in_frame_order = len(batch) == 1, not isinstance(given, Batch)
        return batch

    def observations(self, data: object, inputs: object = None) -> Observations:
        """`data` ready for the recursions, with a frame's columns matched by name. This is where a path is read."""
        if isinstance(data, Observations):
            return data
        if (files := Files.of(data, self)) is not None:
            data = Batch.concatenate(list(map(read_whole, self._parts_of(files, whole=True))))
        observed = self._observe(self.arranged(data), inputs)
        observed.in_frame_order = not isinstance(data, Batch)
        return observed

    def _observe(self, batch: Batch, inputs: object) -> Observations:
        driving = self.driving_columns if inputs is None else ()
        covariates = read_covariates(batch, driving) if driving else self._read_inputs(inputs, batch)
        batch = self._emitted(batch, driving)
        return Observations(batch, self._encode(batch), covariates)

    def _emitted(self, batch: Batch, others: Sequence[str]) -> Batch:
        """The emission's columns: by name, or else all but the `others`."""
        if batch.names is not None and self.columns:
            return batch.select(self.table_columns or ())
        return batch.without(others) if batch.names and others and not self.emission_columns else batch

    def own_columns(self, batch: Batch) -> Batch:
        """The columns that the model reads, in its own order, if they are known by name."""
        beside = [*self.driving_columns, *filter(None, [self.labels])]
        return (
            batch.select(list(dict.fromkeys([*self.table_columns, *beside])))
            if batch.names and self.table_columns
            else batch
        )

    def _encode(self, batch: Batch) -> FloatArray:
        return self.emission.encode(batch)

    def _read_inputs(self, inputs: object, batch: Batch) -> FloatArray | None:
        if inputs is not None:
            raise DataError("The model has no control for inputs.")
        return None

    @property
    def has_course(self) -> bool:
        """Whether it has an end or a topology, so that a file with no id is one run through it."""
        return False

    @property
    def file_rules(self) -> Rules:
        return Rules(has_course=self.has_course, grid=self.grid)

    @property
    def encoder(self) -> Encoder:
        """How it reads a sequence that comes in stretches."""
        return Encoder(self.observations, self.emission.roles.lags)

    def _parts_of(self, files: Files, whole: bool = False) -> list[Part]:
        return parts_of(files.paths, files.reader_for_model(self), self.file_rules, whole=whole).each

    def _score_part(self, part: Part) -> FloatArray:
        with encoded(part, self.encoder) as observed:
            return self.log_likelihoods(observed)

    def log_likelihood(self, data: object, inputs: object = None) -> Any:
        """log P(observations): a float, or an array with one for each sequence of a Batch. -inf if impossible."""
        if inputs is None and (files := Files.of(data, self)) is not None:
            return np.concatenate(list(map(self._score_part, self._parts_of(files))))
        observed = self.observations(data, inputs)
        scores = self.log_likelihoods(observed)
        return per_sequence(scores, observed.batch) if isinstance(data, Batch | Observations) else float(scores.sum())

    @abstractmethod
    def log_likelihoods(self, observed: Observations) -> FloatArray: ...

    def score_rows(self, data: object, inputs: object = None) -> RowScores:
        """Each row's log-likelihood given the rows before it, and its surprise: -log10 of its tail probability."""
        observed = self.observations(data, inputs)
        return RowScores(observed.shown_batch, self.states, *self.row_scores(observed))

    @abstractmethod
    def row_scores(self, observed: Observations) -> tuple[FloatArray, FloatArray]:
        """The arrays of `score_rows`, for the caller's own rows."""

    @abstractmethod
    def predictive_cdf(self, observed: Observations) -> FloatArray:
        """(2, T, D): P(X < x) and P(X <= x) for each cell, given the rows before it."""

    def fit(self, data: object, frozen: Collection[str] | None = None, **options: Any) -> "hidmark.Fit":
        """`hm.fit`, from this model. Its zeros stay zero, and the parts named in `frozen` stay as they are."""
        return hidmark.fit(data, init=self, frozen=frozen, **options)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `hm.load`."""
        model_file.save(self, path)

    # What fitting and standard errors ask of a model

    @abstractmethod
    def expect(self, observed: Observations) -> tuple[FloatArray, Statistics]:
        """The E-step: each sequence's term of the objective, and statistics that add."""

    def objective_terms(self, observed: Observations) -> FloatArray:
        """The first result of `expect` alone, which is cheaper."""
        return self.log_likelihoods(observed)

    def occupancy(self, counts: Statistics) -> FloatArray:
        """The expected number of steps in each state."""
        return np.ones(self.n_states)

    def log_prior(self, constraints: Constraints) -> float:
        return 0.0

    def conformed(self, constraints: Constraints) -> Self:
        """The nearest model that obeys the constraints. Raises a ModelError for those that cannot apply."""
        return self

    def has_collapsed(self, x: FloatArray) -> bool:
        """Whether the likelihood grows without bound from here, given some encoded rows `x`."""
        return False

    @abstractmethod
    def parts(self) -> dict[str, list[str]]:
        """What `frozen` may name: groups, and the parameters in each."""

    def held_by_default(self, free: frozenset[str] = frozenset()) -> frozenset[str]:
        """What a fit holds if it is not told what is `frozen`, given the parameters that it is told to `free`."""
        return frozenset()

    def unidentified(self, n_sequences: int) -> frozenset[str]:
        """The parameters that so few sequences cannot estimate, and that a fit therefore holds."""
        return frozenset()

    @abstractmethod
    def links(self, constraints: Constraints) -> dict[str, Link]:
        """For each `parameter` that a fit estimates, its map to unconstrained numbers."""

    def parameter(self, name: str) -> Any:
        return getattr(self, name)

    def with_parameters(self, values: dict[str, Any], constraints: Constraints) -> Self:
        return self.with_estimates(**values)

    @abstractmethod
    def slopes(self, counts: Statistics, constraints: Constraints) -> dict[str, Statistics]:
        """What each link's `pull` takes, from an E-step at this model. Any that is not known is left out."""

    @abstractmethod
    def estimates(self) -> dict[str, Estimate]:
        """The parameters as users see them."""

    def n_parameters(self, constraints: Constraints | None = None) -> int:
        """How many numbers a fit estimates. Zeros are structure, not estimates."""
        links = self.links(constraints or Constraints())
        return sum(len(link.free(self.parameter(k))) if link.size is None else link.size for k, link in links.items())

    def with_estimates(self, **changes: Any) -> Self:
        """`replace`, without the checks: for a fit's own values, which are valid, and which on short data they slow."""
        model = object.__new__(type(self))
        estimates = {name: read_only(own) if isinstance(own, np.ndarray) else own for name, own in changes.items()}
        model.set_fields(**Value.fields(self) | estimates)
        return model


def column_names(what: str, names: str | Iterable[object] | None, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    return distinct_names(what, [names] if isinstance(names, str) else map(str, names), count)
