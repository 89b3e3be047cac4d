"""A map of tracks, drawn from the positions alone."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from hidmark.analysis.plots.over_time import chosen
from hidmark.analysis.plots.style import COLOURS, INK, add_legend, new_figure, text, view_of
from hidmark.analysis.timeline import Timeline
from hidmark.arrays import FloatArray, IntArray
from hidmark.data.tracks import EARTH_RADIUS_KM
from hidmark.errors import ModelError, argument
from hidmark.models.discrete import DiscreteModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_FIXES = 10_000
_KM_IN_DEGREE = math.radians(EARTH_RADIUS_KM)


def plot_track(model: DiscreteModel, data: object, ids: Collection[object] | None = None) -> "Figure":
    """A map of each of the sequences `ids`, by default of up to six. Each step has the colour of its state."""
    if (track := model.track) is None:
        raise ModelError(f"The model has no track. Fit it with {argument('track')}.")
    line, view = Timeline.of(model, data), view_of(model, None)
    sequences = chosen(line, ids)
    # A track's columns come first, whether or not the data names them.
    points = line.batch.take_columns([0, 1]).numbers().astype(np.float64)
    across = len(sequences) if len(sequences) <= 3 else 2 if len(sequences) == 4 else 3
    down = -(-len(sequences) // across)
    figure, axes = new_figure(down, across, 10, 0.5 + down * min(9.5 / across, 6.5))
    for ax, sequence in zip(axes, sequences):
        rows = line.rows(sequence)
        seen = np.flatnonzero(~np.isnan(points[rows]).any(axis=1))
        seen = seen[:: 1 + len(seen) // _MOST_FIXES]
        if len(seen):
            _draw(ax, points[rows][seen], line.path.states[rows][seen], track.on_sphere)
        ax.set(xlabel=text(track.x), ylabel=text(track.y))
        ax.set_title(text(line.name(sequence)) if len(line.batch) > 1 else "", loc="left", size=10)
    for ax in axes[len(sequences) :]:
        ax.set_visible(False)
    add_legend(figure, view.states)
    return figure


def _draw(ax: "Axes", points: FloatArray, states: IntArray, on_sphere: bool) -> None:
    from matplotlib.collections import LineCollection

    if on_sphere:  # a track may cross the date line
        points = np.column_stack([np.unwrap(points[:, 0], period=360), points[:, 1]])
    steps, lengths = np.stack([points[:-1], points[1:]], axis=1), np.hypot(*np.diff(points, axis=0).T)
    # The states of shorter steps go on top, where travel would otherwise hide them.
    order = sorted(np.unique(states[1:]), key=lambda state: -np.median(lengths[states[1:] == state]))
    for level, state in enumerate(order):
        own, style = steps[states[1:] == state], {"color": COLOURS[state], "zorder": 2 + level / 100}
        ax.add_collection(LineCollection(list(own), linewidth=0.6, alpha=0.7, rasterized=True, **style))  # type: ignore[arg-type]
        ax.plot(*own[:, 1].T, ".", markersize=2.5 if len(points) > 1000 else 4, **style)  # type: ignore[arg-type]
    ax.plot(*points[0], "^", color=INK, markerfacecolor="white", zorder=3)
    stretch = 1 / max(math.cos(math.radians(points[:, 1].mean())), 0.05) if on_sphere else 1.0
    ax.set_aspect(stretch, adjustable="datalim")
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=4)
    if on_sphere and (reach := max(np.ptp(points[:, 0]) / stretch, np.ptp(points[:, 1])) * _KM_IN_DEGREE):
        _add_scale(ax, reach / 4, stretch / _KM_IN_DEGREE)


def _add_scale(ax: "Axes", most_km: float, degrees_in_km: float) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    power = 10.0 ** math.floor(math.log10(most_km))
    km = max(size for size in (power, 2 * power, 5 * power) if size <= 1.001 * most_km)
    name = f"{km:g} km" if km >= 1 else f"{1000 * km:g} m"
    ax.add_artist(AnchoredSizeBar(ax.transData, km * degrees_in_km, name, "lower left", frameon=False, sep=4))
