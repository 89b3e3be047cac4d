"""Data and states against time, with a panel for each of several sequences."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from hidmark.analysis.plots.style import (
    COLOURS,
    INK,
    MOST_COLUMNS,
    add_legend,
    label_symbols,
    new_figure,
    text,
    view_of,
)
from hidmark.analysis.timeline import Series, Timeline
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.errors import DataError
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.models.state_space.base import StateSpaceModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Longer data is drawn in this many bins, each with its range and its share of every state.
_MOST_POINTS = 2000
#: A sequence of no more rows than this is short: each row gets a dot, and three panels go side by side.
_SHORT = 60
MOST_PANELS, MOST_STRIPES = 6, 400
_SHADE = 0.35


class _Bins:
    """Runs of one sequence's rows, and the time that each covers. A hole in the times stays blank.

    A row covers the time nearest to it; or if its state `holds`, the time from it to the next.
    """

    def __init__(self, places: FloatArray, holds: bool) -> None:
        count, gaps = len(places), np.diff(places)
        usual = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
        is_hole = (gaps > max(10 * usual, np.ptp(places) / 200)) & (count > _SHORT)
        halves = np.concatenate([[usual], np.where(is_hole, usual, gaps), [usual]]) / 2
        after_holes = np.flatnonzero(is_hole) + 1
        self.edges = np.union1d(np.linspace(0, count, min(count, _MOST_POINTS) + 1).astype(np.int64), after_holes)
        firsts, lasts = self.edges[:-1], self.edges[1:] - 1
        before, after = (
            (np.append(usual / 4, 0 * gaps), np.append(2 * halves[1:-1], usual / 2)) if holds else (halves, halves[1:])
        )
        self.sides = np.column_stack([places[firsts] - before[firsts], places[lasts] + after[lasts]])
        self.centres, self.are_rows = (places[firsts] + places[lasts]) / 2, len(firsts) == count
        self._breaks = np.searchsorted(firsts, after_holes)

    def mean(self, values: AnyArray) -> FloatArray:
        return np.add.reduceat(values, self.edges[:-1], dtype=np.float64) / np.diff(self.edges)

    def line(self, ax: "Axes", values: FloatArray, colour: str) -> None:
        # A value between two missing ones has no line to stand on.
        size = 5 if len(values) <= _SHORT else 1.5 if np.isnan(values[1:]).any() else 0
        x, y = (np.insert(own, self._breaks, np.nan) for own in (self.centres, values))
        ax.plot(x, y, ".-", color=colour, linewidth=0.7, markersize=size)

    def band(self, ax: "Axes", low: FloatArray, high: FloatArray, colour: str, alpha: float, fills: bool) -> None:
        """If it `fills`, the heights are shares of the axes."""
        steps = (self.sides.ravel(), low.repeat(2), high.repeat(2))
        x, low, high = (np.insert(own.astype(np.float64), 2 * self._breaks, np.nan) for own in steps)
        where = ax.get_xaxis_transform() if fills else ax.transData
        edge = 0.4 if colour == INK else 0  # a narrow range must still show
        ax.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=edge, transform=where, rasterized=True)

    def extremes(self, low: AnyArray, high: AnyArray) -> tuple[FloatArray, FloatArray]:
        return np.fmin.reduceat(low, self.edges[:-1]), np.fmax.reduceat(high, self.edges[:-1])

    def stack(self, ax: "Axes", weights: Sequence[AnyArray], alpha: float) -> None:
        tops = np.cumsum(list(map(self.mean, weights)), axis=0)
        for colour, bottom, top in zip(COLOURS, [0.0 * tops[0], *tops], tops):
            self.band(ax, bottom, top, colour, alpha, fills=True)


class _Panel(NamedTuple):
    rows: slice
    bins: _Bins
    axes: list["Axes"]


def chosen(line: Timeline, ids: Collection[object] | None) -> IntArray:
    """The places of the sequences with these ids, or with these numbers if there are none; by default typical ones."""
    if ids is None:
        return line.typical(MOST_PANELS)
    places = {str(name): place for place, name in enumerate(line.batch.ids or range(len(line.batch)))}
    wanted = [ids] if isinstance(ids, str) else list(map(str, ids))
    if unknown := [name for name in wanted if name not in places]:
        raise DataError(f"The data has no sequence {unknown[0]!r}.")
    if not 0 < len(wanted) <= 4 * MOST_PANELS:
        raise DataError(f"A picture shows from 1 to {4 * MOST_PANELS} sequences, not {len(wanted)}.")
    return np.array([places[name] for name in wanted])


def _panels(
    line: Timeline, sequences: IntArray, names: Sequence[str], height: float, part: slice = slice(None)
) -> tuple["Figure", list[_Panel]]:
    """For each sequence, axes for each of `names`, one above another. Those of one name have the same scale."""
    count, depth = len(sequences), len(names)
    is_short = line.batch.lengths[sequences].max() <= _SHORT
    across = min(count, 3 if is_short else 1 if count <= 3 and count * depth <= 9 else 2)
    down = -(-count // across)
    height *= 1.6 if down * depth == 1 else 1
    figure, axes = new_figure(down * depth, across, 10, 0.5 + down * (0.6 + height * depth))
    blocks = np.array(axes).reshape(down, depth, across).transpose(0, 2, 1).reshape(-1, depth)
    for ax in blocks[count:].flat:
        ax.set_visible(False)
    panels = []
    for place, (sequence, block) in enumerate(zip(sequences, blocks)):
        whole = line.rows(sequence)
        own = range(whole.start, whole.stop)[part]
        if not own or own.step != 1:
            raise DataError(f"rows must be a stretch of each sequence, and one has {whole.stop - whole.start:,} rows.")
        bins = _Bins(line.places(sequence)[part], line.model.is_continuous)
        panels.append(_Panel(slice(own.start, own.stop), bins, list(block)))
        for ax, first, name in zip(block, blocks[0], names):
            if place:
                ax.sharey(first)
            ax.set(xlim=(bins.sides[0, 0], bins.sides[-1, 1]), ylabel="" if place % across else _wrapped(name))
            ax.tick_params(labelbottom=ax is block[-1], labelleft=place % across == 0)
            _set_time_axis(ax, line, line.has_dates, 10 // across)
            ax.xaxis.get_offset_text().set_visible(ax is block[-1])
        block[-1].set_xlabel(text(line.axis_name) if place >= count - across else "")
        block[0].set_title(text(line.name(sequence)) if len(line.batch) > 1 else "", loc="left", size=10)
    return figure, panels


def _wrapped(name: str) -> str:
    return "\n".join(map(text, name.rsplit(", ", 1))) if len(name) > 14 else text(name)


def _set_time_axis(ax: "Axes", line: Timeline, has_dates: bool, most_ticks: int) -> None:
    from matplotlib import dates, ticker

    if has_dates:
        zone = ZoneInfo(line.zone) if line.zone else UTC
        ax.xaxis.set_major_locator(
            locator := dates.AutoDateLocator(zone, minticks=max(most_ticks // 2 - 1, 2), maxticks=most_ticks + 2)
        )
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(most_ticks + 2, integer=True, steps=[1, 2, 5, 10]))
        names = dict(enumerate(map(text, line.batch.wide or ())))
        ax.xaxis.set_major_formatter(lambda place, _: names.get(round(place), "") if names else f"{place:.10g}")


def plot_states(
    model: Model,
    data: object,
    variable: str | None = None,
    ids: Collection[object] | None = None,
    rows: slice = slice(None),
) -> "Figure":
    """Each column over time, shaded by the most probable path: for a network, that of `variable`.

    A continuous state is drawn below the data, with two standard deviations either side. Each of the sequences `ids`
    has a panel; by default up to six. `rows` is the stretch of each to show.
    """
    line = Timeline.of(model, data)
    columns = list(islice(line.series(), MOST_COLUMNS))
    if not isinstance(model, DiscreteModel):
        return _plot_continuous(line, columns, ids, rows)
    view = view_of(model, variable)
    states = line.path.variables[view.name].states
    figure, panels = _panels(line, chosen(line, ids), [column.name for column in columns], 1.4, rows)
    for own, bins, axes in panels:
        for ax, column in zip(axes, columns):
            bins.stack(ax, [states[own] == state for state in range(len(view.states))], _SHADE)
            _draw(ax, bins, column, own)
    add_legend(figure, view.states, 1.5 * _SHADE)
    return figure


def _plot_continuous(line: Timeline, columns: list[Series], ids: Collection[object] | None, part: slice) -> "Figure":
    model = line.model
    assert isinstance(model, StateSpaceModel)
    estimate = model.smooth(line.observed)
    names = [*(column.name for column in columns), *map(str, model.states[:MOST_COLUMNS])]
    figure, panels = _panels(line, chosen(line, ids), names, 1.4, part)
    for rows, bins, axes in panels:
        for ax, column in zip(axes, columns):
            if model.mode_names:
                bins.stack(ax, list(estimate.probs[rows].T), _SHADE)
            _draw(ax, bins, column, rows)
        for ax, means, sd in zip(axes[len(columns) :], estimate.means[rows].T, np.sqrt(estimate.variances[rows].T)):
            bins.band(ax, *bins.extremes(means - 2 * sd, means + 2 * sd), COLOURS[0], _SHADE, fills=False)
            bins.line(ax, bins.mean(means), COLOURS[0])
    if model.mode_names:
        add_legend(figure, [f"mode {name}" for name in model.mode_names], 1.5 * _SHADE)
    return figure


def _draw(ax: "Axes", bins: _Bins, column: Series, rows: slice) -> None:
    values = column.values[rows].astype(np.float64)
    owners, seen = np.arange(len(bins.centres)).repeat(np.diff(bins.edges)), ~np.isnan(values)
    if column.symbols:
        # Every symbol that occurs in a bin is marked there, so that thinning hides none.
        count = len(column.symbols)
        where, codes = np.divmod(np.unique(owners[seen] * count + values[seen].astype(np.int64)), count)
        ax.plot(bins.centres[where], codes, "o" if len(values) <= _SHORT else "|", color=INK, markersize=4)
        ax.set_ylim(-0.5, count - 0.5)
        label_symbols(ax.yaxis, column.symbols)
    elif column.is_angle:  # neither a line nor a range means anything on a circle
        some = slice(None, None, 1 + len(values) // (5 * _MOST_POINTS))
        ax.plot(
            bins.centres[owners[some]],
            values[some],
            ".",
            color=INK,
            markersize=np.interp(len(values), [60, 3000], [5, 1]),
        )
    elif bins.are_rows:
        bins.line(ax, values, INK)
    else:
        low, high = bins.extremes(values, values)
        hides_shading = seen.any() and np.nanmean(high - low) > 0.35 * (np.nanmax(high) - np.nanmin(low))
        bins.band(ax, low, high, INK, 0.4 if hides_shading else 0.8, fills=False)


def plot_probabilities(
    model: DiscreteModel, data: object, variable: str | None = None, ids: Collection[object] | None = None
) -> "Figure":
    """The smoothed probability of each state over time."""
    line, view = Timeline.of(model, data), view_of(model, variable)
    probs = model.smooth(line.observed).variables[view.name].probs
    figure, panels = _panels(line, chosen(line, ids), ["probability"], 1.1)
    for rows, bins, (ax,) in panels:
        bins.stack(ax, list(probs[rows].T), 0.85)
        ax.set_ylim(0, 1)
    add_legend(figure, view.states)
    return figure


def plot_sequences(model: DiscreteModel, data: object, variable: str | None = None) -> "Figure":
    """A stripe for each of up to 400 sequences, coloured by its most probable path. Many are sorted by their paths."""
    from matplotlib.colors import ListedColormap

    line, view = Timeline.of(model, data), view_of(model, variable)
    sequences = np.unique(np.linspace(0, len(line.batch) - 1, MOST_STRIPES).round().astype(np.int64))
    places = list(map(line.places, sequences))
    span = max(own[-1] for own in places) - min(own[0] for own in places)
    is_aligned = span > 3 * max(map(np.ptp, places))  # on one calendar, each would be a speck
    places = [own - own[0] * is_aligned for own in places]
    states = line.path.variables[view.name].states
    extent, image = _stripes(places, (states[line.rows(sequence)] for sequence in sequences), model.is_continuous)
    is_named = len(sequences) <= 30
    figure, (ax,) = new_figure(1, 1, 10, 1.2 + min(0.25 * len(sequences), 4.5))
    image = image if is_named else image[np.lexsort(np.nan_to_num(image, nan=-1).T[::-1])]
    colours, box = ListedColormap(list(COLOURS)), (*extent, len(image) - 0.5, -0.5)
    ax.imshow(image, colours, aspect="auto", interpolation="nearest", extent=box, vmin=-0.5, vmax=len(COLOURS) - 0.5)
    ax.set_yticks(range(len(image) * is_named), [text(line.name(own)) for own in sequences] * is_named)
    _set_time_axis(ax, line, line.has_dates and not is_aligned, 10)
    since = f"{'days' if line.has_dates else text(line.axis_name)} since each one's first row"
    ax.set(xlabel=since if is_aligned else text(line.axis_name), ylabel="" if is_named else "sequences")
    add_legend(figure, view.states)
    return figure


def _stripes(
    places: list[FloatArray], paths: Iterator[IntArray], holds: bool
) -> tuple[tuple[float, float], FloatArray]:
    """At even times, the state of the nearest row, or if it `holds` of the latest; NaN outside each sequence."""
    gaps = np.concatenate([np.diff(own[:_MOST_POINTS]) for own in places])
    half = float(np.median(gaps[gaps > 0])) / 2 if (gaps > 0).any() else 0.5
    extent = min(own[0] for own in places) - half, max(own[-1] for own in places) + half
    times = np.linspace(*extent, 2 * _MOST_POINTS + 1)[1::2]
    image = np.full((len(places), len(times)), np.nan)
    for stripe, own, path in zip(image, places, paths):
        inside = (own[0] - half <= times) & (times <= own[-1] + half)
        stripe[inside] = path[np.searchsorted(own[1:] if holds else (own[1:] + own[:-1]) / 2, times[inside])]
    return extent, image
