"""The report's tables: the states, the estimates and the most surprising rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

import numpy as np

from hidmark.analysis.timeline import Series, Timeline
from hidmark.analysis.uncertainty import Uncertainty
from hidmark.arrays import FloatArray, IntArray
from hidmark.emissions.composite import Composite
from hidmark.errors import HMMError
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.models.hmm import HMM
from hidmark.results import View

#: Each column's heading and cells. Two may have the same heading, since users choose some.
Table: TypeAlias = list[tuple[str, list[str]]]
MOST_SURPRISES, MOST_TABLE_ROWS, _MOST_COLUMNS = 10, 400, 4
#: Neighbouring rows with this surprise or more are one event.
_IN_A_RUN = 2.0


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "\u2013"
    return f"{value:,.1f}".removesuffix(".0") if 1e3 <= abs(value) < 1e10 else f"{value:.{digits}g}"


def states_table(line: Timeline, view: View) -> Table:
    model, path, count = line.model, line.path.variables[view.name].states, len(view.states)
    opens = np.append(True, np.diff(path) != 0)
    opens[line.batch.offsets[:-1]] = True
    rows, stays = (np.bincount(states, minlength=count) for states in (path, path[opens]))
    table = [("state", list(map(str, view.states))), ("rows", [f"{n:,}" for n in rows])]
    table += [("share", [f"{n / rows.sum():.1%}" for n in rows]), ("stays", [f"{n:,}" for n in stays])]
    if not view.name and isinstance(model, DiscreteModel):
        table.append(("expected stay", [number(stay, 3) if stay < 1e9 else "for ever" for stay in model.dwell_times()]))
        with suppress(HMMError):  # the chain may end, or have no single distribution to settle in
            table.append(("long-run share", [f"{share:.1%}" for share in model.stationary_distribution()]))
    return table + [(own.name, _by_state(own, path, count)) for own in islice(line.modelled(), _MOST_COLUMNS)]


def _by_state(column: Series, path: IntArray, count: int) -> list[str]:
    """The mean and standard deviation, the mean direction, or the commonest symbol."""
    cells = []
    for state in range(min(count, MOST_TABLE_ROWS)):
        values = column.values[(path == state) & ~np.isnan(column.values)].astype(np.float64)
        if not len(values):
            cells.append(number(math.nan))
        elif column.symbols:
            counts = np.bincount(values.astype(np.int64))
            cells.append(f"{column.symbols[counts.argmax()]} ({counts.max() / len(values):.0%})")
        elif column.is_angle:
            cells.append(f"{np.angle(np.exp(1j * values).mean()):.2f}")
        else:
            cells.append(f"{number(values.mean(), 3)} ± {number(values.std(), 3)}")
    return cells


def estimates_table(model: Model, uncertainty: Uncertainty | None) -> Table:
    """Without fixed zeros, or probabilities of zero. One row past MOST_TABLE_ROWS shows that some are cut."""
    entries = list(islice(_entries(model, uncertainty), MOST_TABLE_ROWS + 1))
    headings = ("parameter", "for", "estimate", "standard error", "95% interval")
    return list(zip(headings, map(list, zip(*entries))))


def _entries(model: Model, uncertainty: Uncertainty | None) -> Iterator[list[str]]:
    for name, (values, kind) in model.estimates().items():
        labels = _axis_labels(model, name, values.shape)
        for index in np.ndindex(values.shape):
            is_fixed = uncertainty is None or uncertainty.errors[name][index] == 0
            least = 0.0 if is_fixed or kind != "probability" else 1e-8
            if (abs(values[index]) <= least and (is_fixed or least)) or (
                kind == "covariance" and index[-1] < index[-2]
            ):
                continue
            if name == "transitions" and model.is_continuous and index[0] == index[-1]:
                continue  # a generator's diagonal only repeats the dwell times
            cells = [number(float(values[index]))] if uncertainty is None else _with_interval(uncertainty, name, index)
            yield [name, _label(name, labels, index), *cells]


def _with_interval(uncertainty: Uncertainty, name: str, index: tuple[int, ...]) -> list[str]:
    """To the second digit of the error."""
    parts = (uncertainty.estimates, uncertainty.errors, uncertainty.lower, uncertainty.upper)
    value, error, low, high = (float(own[name][index]) for own in parts)
    if not 0 < error < math.inf:
        return [number(value), *(["fixed", ""] if error == 0 else [number(error)] * 2)]
    places = 1 - math.floor(math.log10(error))

    def spelled(own: float) -> str:
        if -8 < places < 8 and 10.0**-places <= abs(own) < 1e15:
            return f"{own:,.{max(places, 0)}f}"
        return f"{own:.{int(np.clip(2 + math.log10(abs(own) / error + 1), 2, 15))}g}"

    return [spelled(value), spelled(error), f"{spelled(low)} to {spelled(high)}"]


def _label(name: str, labels: list[Sequence[object]], index: tuple[int, ...]) -> str:
    words = [str(own[k]) for own, k in zip(labels, index) if own != range(1)]
    is_move = name in ("transitions", "rate_coefficients") and len(words) > 1
    words = [f"{words[0]} → {words[1]}", *words[2:]] if is_move else words
    return ": ".join(filter(None, [*words[:1], ", ".join(words[1:])]))


def _axis_labels(model: Model, name: str, shape: tuple[int, ...]) -> list[Sequence[object]]:
    """What the places along each axis of an estimate stand for; their numbers, where that is not known."""
    states = [f"state {own}" if isinstance(own, int) else own for own in model.states]
    meant: list[Sequence[object]] = [()] * len(shape)
    if name in ("transitions", "rate_coefficients") and len(shape) > 1 and isinstance(model, DiscreteModel):
        terms = model.chain.transitions.covariates
        meant = [model.states, model.states, ("intercept", *terms) if name == "transitions" else terms]
    elif name == "transitions" and isinstance(model, HMM):  # sparse, with an entry for each arc
        arcs = zip(*model.operator.arc_list[:2])
        meant = [[f"{model.states[source]} → {model.states[target]}" for source, target in arcs]]
    elif isinstance(model, HMM):
        meant = [states, *_emission_axes(model, name, len(shape) - 1)]
    return [own if len(own) == size else range(size) for own, size in zip(meant, shape)]


def _emission_axes(model: HMM, name: str, count: int) -> list[Sequence[object]]:
    """The labels of an emission's parameter along the `count` axes after that of the states."""
    emission, (part, _, field) = model.emission, name.rpartition(".")
    family = emission.parts.get(part, emission) if isinstance(emission, Composite) else emission
    responses = zip(model.observed_columns, emission.roles.responses)
    own = [(column, response) for column, response in responses if not part or response.emission is family]
    columns = [column for column, _ in own] if len(own) > 1 or not part else ()
    last: list[Sequence[object]] = [columns]
    if field == "coefficients":
        last = [columns, getattr(family, "terms", ())]
    elif field == "covariances":
        last = [columns, columns]
    elif field == "probs" and own and own[0][1].symbols:
        last = [own[0][1].symbols]
    elif field == "weights":
        last = []
    return [*[()] * count, *last][-count:] if count else []


def surprises_table(line: Timeline, surprise: FloatArray) -> Table:
    """A run of surprising rows is given by its peak, so that one event does not fill the table."""
    batch, model = line.batch, line.model
    ranked = np.nan_to_num(surprise, nan=0.0, posinf=np.inf)
    goes_on = np.append(False, (ranked[1:] >= _IN_A_RUN) & (ranked[:-1] >= _IN_A_RUN))
    goes_on[batch.offsets[:-1]] = False
    edges = np.append(np.flatnonzero(~goes_on), len(ranked))
    peaks = np.maximum.reduceat(ranked, edges[:-1])
    runs = np.sort(np.argpartition(-peaks, min(MOST_SURPRISES, len(peaks) - 1))[:MOST_SURPRISES])
    runs = np.array([run for run in runs[np.argsort(-peaks[runs], kind="stable")] if peaks[run] > 0], np.int64)
    rows = np.array([edges[run] + ranked[edges[run] : edges[run + 1]].argmax() for run in runs], np.int64)
    if line.times is None:
        table = [("where", list(map(batch.locate, rows)))]
    else:
        table = [(line.axis_name, line.spelled(line.times[rows]))]
        owners = np.searchsorted(batch.offsets, rows, side="right") - 1
        if len(batch) > 1:
            table.insert(0, (batch.by or "sequence", [str(batch.ids[k] if batch.ids else k) for k in owners]))
    table += [(own.name, [_cell(own, row) for row in rows]) for own in islice(line.series(), _MOST_COLUMNS + 2)]
    if isinstance(model, HMM):
        table.append(("probable state", [str(model.states[state]) for state in line.path.states[rows]]))
    table.append(("surprise", [f"{ranked[row]:,.1f}" for row in rows]))
    lengths = edges[runs + 1] - edges[runs]
    return table + [("rows in its run", [f"{length:,}" for length in lengths])] * bool((lengths > 1).any())


def _cell(column: Series, row: int) -> str:
    value = float(column.values[row])
    if math.isnan(value):
        return ""
    return str(column.symbols[int(value)]) if column.symbols else f"{value:,.{7 if abs(value) >= 100 else 4}g}"
