"""Reading a table as a family, or a fitted model, needs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from hidmark.data.batch import Batch
from hidmark.data.cells import read_words
from hidmark.data.names import if_present, index_of
from hidmark.data.offsets import zone_behind
from hidmark.data.tracks import MEASURES
from hidmark.data.wide import columns_between, find_span, span_name
from hidmark.emissions import Categorical, Family, Regression
from hidmark.emissions.choice import FAMILIES, canonical_name, covariates_of
from hidmark.emissions.conditional import Conditional
from hidmark.errors import DataError, file_argument, naming
from hidmark.io.tables.dialect import ReadOptions
from hidmark.io.tables.frames import Tabular
from hidmark.io.tables.header import are_years
from hidmark.io.tables.loading import read_table
from hidmark.io.tables.reading import EITHER, NUMBERS, SYMBOLS, WORDS, Table, reading_for_symbols
from hidmark.io.tables.roles import assign_roles, is_time, present
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike

if TYPE_CHECKING:
    from hidmark.models.base import Model


@dataclass(frozen=True)
class Plan:
    """Which columns to read and how, and what the model calls them if that differs."""

    readings: dict[str, str]
    observed: list[str]
    by: str | None
    time: str | None
    names: tuple[str, ...] | None = None
    #: The reason for each column that was passed over.
    left_out: dict[str, str] = field(default_factory=dict)
    #: How the roles were guessed, for a fit to say.
    said: tuple[str, ...] | None = None
    #: If each row is a sequence: the column of each step. They are read as the first of `readings` says.
    wide: tuple[str, ...] = ()
    #: Whether any number of rows may share a time.
    repeats: bool = False
    #: The time zone that the offsets of the times show.
    zone: str = ""

    def batch(self, table: Tabular) -> Batch:
        if self.wide:
            return self.renamed(self._from_rows(table))
        return self.renamed(table.batch(self.readings, self.by or None, self.time or None, self.repeats))

    def _from_rows(self, table: Tabular) -> Batch:
        (_, reading), *beside = self.readings.items()
        # A word must be spelled alike in every column, so words are settled once they are stacked.
        has_words = reading == SYMBOLS and any(table.column(name, reading).dtype.kind == "O" for name in self.wide)
        readings = dict.fromkeys(self.wide, WORDS if has_words else reading) | dict(beside)
        rows = table.batch(readings | ({self.by: WORDS} if self.by else {}))
        batch = Batch.from_wide(rows, self.wide[0], self.wide[-1], self.by or None, [name for name, _ in beside])
        if has_words:
            batch.column(0)[:] = read_words(batch.column(0))
        return batch

    def renamed(self, batch: Batch) -> Batch:
        """A batch of these columns, under the model's names."""
        # An empty name reaches the model, so that later verbs do not guess at a column that the fit declined.
        batch.by, batch.time = (
            own if name != "" else "" for own, name in ((batch.by, self.by), (batch.time, self.time))
        )
        batch.choices, batch.zone = self.said, batch.zone or self.zone
        return batch.with_values(list(map(batch.column, range(batch.n_columns))), self.names) if self.names else batch

    def spelled(self, names: Sequence[str]) -> list[str]:
        """These columns' names as the batch has them."""
        own = list(self.readings)
        return [own[index_of(name, own)] for name in names]

    def families(self, chosen: Mapping[str, object], track: Sequence[str] = ()) -> dict[str, object]:
        """`chosen`, and None for each other observed column but a `track`'s, so that its family is inferred."""
        named = {
            self.spelled([name])[0] if if_present(name, self.observed) else name: own for name, own in chosen.items()
        }
        return dict.fromkeys(name for name in self.observed if name not in self.spelled(track)) | named


def plan_for_fitting(
    table: Tabular,
    columns: Sequence[str] | None,
    emission: object,
    by: str | None,
    time: str | None,
    labels: str | None = None,
    covariates: Sequence[str] = (),
    keys_only: Sequence[str] = (),
) -> Plan:
    """`emission` is as `fit` takes it."""
    span = table.span or (_span_of_years(table) if columns is None and time is None else None)
    if span is None:
        return _plan_for_columns(table, columns, emission, by, time, labels, covariates, keys_only)
    steps = _wide_columns(table, span, columns, time)
    plan = _plan_for_columns(table, steps, emission, by or "", "", labels, covariates)
    reading = SYMBOLS if SYMBOLS in map(plan.readings.get, steps) else NUMBERS
    return _as_wide(steps, reading, {k: own for k, own in plan.readings.items() if k not in steps}, plan.by)


def _span_of_years(table: Tabular) -> str | None:
    """A table with a column for each year is wide, unless a time runs down its rows too."""
    years = list(filter(str.isdecimal, table.names))
    if not are_years(years) or any(is_time(table, name) for name in table.names if not table.is_nested(name)):
        return None
    return span_name(years[0], years[-1])


def _wide_columns(table: Tabular, span: str, columns: Sequence[str] | None, time: str | None) -> list[str]:
    if columns or time:
        raise DataError(
            f"{table.option('wide')} cannot be combined with {table.option('time' if time else 'columns')}."
        )
    if (ends := find_span(span, table.names)) is None:
        raise DataError(
            f"{table.option('wide', span)} must name a first and a last column, as in a15:a30. "
            f"The columns are: {', '.join(table.names)}."
        )
    return columns_between(*ends, table.names)


def _as_wide(steps: list[str], reading: str, beside: dict[str, str], by: str | None) -> Plan:
    name, said = span_name(steps[0], steps[-1]), f"Each row is a sequence, from {steps[0]!r} to {steps[-1]!r}."
    return Plan({name: reading} | beside, [name], by or None, None, said=(said,), wide=tuple(steps))


def _plan_for_columns(
    table: Tabular,
    columns: Sequence[str] | None,
    emission: object,
    by: str | None,
    time: str | None,
    labels: str | None,
    covariates: Sequence[str],
    keys_only: Sequence[str] = (),
) -> Plan:
    by_column, default = (emission, None) if isinstance(emission, Mapping) else ({}, emission)
    # A track's measures are made later.
    named = {table.name(k): own for k, own in by_column.items() if k not in MEASURES or present(table, k)}
    wanted = list(dict.fromkeys([*map(table.name, columns or ()), *named])) or None
    beside = {table.name(name): _settled(table, name) for name in covariates}
    beside |= {table.name(labels): SYMBOLS} if labels else {}
    beside |= {
        own: _settled(table, own) for name in covariates_of(named) if (own := table.name(name)) not in (wanted or ())
    }
    if isinstance(default, Family) and default.kind is Regression:
        wanted = _regression_columns(table, default, wanted)
    roles = assign_roles(table, wanted, by, time, list(beside), _reading_for(default), keys_only)
    readings = {name: _reading_for(named.get(name, default), EITHER) for name in roles.observed}
    # What the first file holds settles how a column is read in all the others.
    for name in (name for name, reading in readings.items() if reading == EITHER):
        readings[name] = _settled(table, name)
    keys = roles.by or by, roles.time or time
    zone = _zone(table, roles.time)
    return Plan(readings | beside, roles.observed, *keys, left_out=roles.left_out, said=roles.sentences, zone=zone)


def _settled(table: Tabular, name: str) -> str:
    return SYMBOLS if table.column(name).dtype.kind == "O" else NUMBERS


def _zone(table: Tabular, time: str | None) -> str:
    return zone_behind(partial(table.cell, name=time), table.n_rows) if time else ""


def _regression_columns(table: Tabular, family: Family, wanted: list[str] | None) -> list[str] | None:
    """With the columns that it names, which may hold words. If it names them all, no others are wanted."""
    response = family.options.get("response", ())
    responses = [response] if isinstance(response, str | int) else response
    if wanted is None and not (responses and family.covariates and all(isinstance(key, str) for key in responses)):
        return None
    return list(dict.fromkeys([*(wanted or map(table.name, map(str, responses))), *map(table.name, family.covariates)]))


def _reading_for(choice: object, in_regression: str = NUMBERS) -> str:
    if choice is None:
        return EITHER
    kind = FAMILIES.get(canonical_name(choice)) if isinstance(choice, str) else choice
    kind = kind.kind if isinstance(kind, Family) else kind
    if kind is Regression or isinstance(kind, Conditional):
        return in_regression
    return SYMBOLS if kind is Categorical or isinstance(kind, Categorical) else NUMBERS


def plan_for_model(
    table: Table,
    model: "Model",
    columns: Sequence[str] | None,
    by: str | None,
    time: str | None,
    labels: str | None = None,
) -> Plan:
    """The caller's `columns`, `by` and `time` replace those that the model remembers."""
    by = _remembered(table, model.by) if by is None else by
    time = _remembered(table, model.time) if time is None else time
    labels = labels or model.labels
    own, readings = model.table_columns, readings_of(model)
    factors = factor_readings(model)
    beside = {name: factors.get(name) or _settled(table, name) for name in model.driving_columns}
    beside |= {labels: SYMBOLS} if labels else {}
    remembered = own[0] if own and not columns and find_span(own[0], table.names) else None
    if span := table.span or remembered:
        plan = _as_wide(_wide_columns(table, span, columns, time), readings[0], beside, by)
        return replace(plan, names=(own[0], *beside) if own and beside else None, said=None)
    roles = assign_roles(table, columns or own, by, time, list(beside), readings[0])
    if len(roles.observed) != len(readings):
        raise DataError(
            f"The model reads {len(readings)} columns, but these are {len(roles.observed)}: "
            f"{', '.join(roles.observed)}. Name them with {file_argument('columns')}."
        )
    beside = {name: reading for name, reading in beside.items() if table.name(name) not in roles.observed}
    names = (*own, *beside) if columns and own else None
    read = dict(zip(roles.observed, readings)) | beside
    return Plan(
        read, roles.observed, roles.by, roles.time, names, repeats=model.takes_repeats, zone=_zone(table, roles.time)
    )


def covariates_for_model(path: PathLike, model: "Model", options: ReadOptions | None) -> Batch | None:
    """A table of just the model's covariates and times, for forecasts and samples."""
    if not (model.covariates or model.uses_times):
        raise DataError(f"The model has no covariates to read from {path}.")
    with read_table(path, options) as table, naming(str(path)):
        by, time = present(table, model.by), present(table, model.time)
        if not model.covariates:
            time, ids = table.name(model.time or "time"), {} if by is None else {by: table.column(by, WORDS)}
            rows = Batch.of({**ids, time: table.times(time, elapsed=True)})
            rows.zone = _zone(table, time)
            return model.given_rows(rows)
        batch = table.batch(dict.fromkeys(model.covariates, NUMBERS) | factor_readings(model), by, time)
        batch.zone = _zone(table, time)
        for design in model.designs:  # here, an error names the file
            if all(isinstance(key, str) for key in design.columns):
                design.replace(cycles=None).matrix(batch)
        return batch


def _remembered(table: Table, name: str | None) -> str | None:
    if name and not present(table, name):
        progress.notice(f"The model was fitted with a column {name!r}, which this table lacks.")
    return name and present(table, name)


def factor_readings(model: "Model") -> dict[str, str]:
    """How to read each covariate that is a factor."""
    return {name: reading_for_symbols(own) for design in model.designs for name, own in design.levels.items()}


def readings_of(model: "Model") -> list[str]:
    """How to read each of the columns that the model's emission draws on."""
    emission = model.emission
    symbolic = {own.source: reading_for_symbols(own.symbols) for own in emission.roles.responses if own.symbols}
    factors = factor_readings(model)
    readings = [symbolic.get(k) or factors.get(model.column_name(k), NUMBERS) for k in range(emission.n_columns)]
    if model.track is None:
        return readings
    return [dict(zip(model.emission_columns or (), readings)).get(name, NUMBERS) for name in model.table_columns or ()]
