"""How a model fits: its distributions, its transitions, its residuals and its convergence."""

from typing import TYPE_CHECKING

import numpy as np

from hidmark.analysis.plots.style import (
    COLOURS,
    GREY,
    INK,
    MOST_COLUMNS,
    add_legend,
    count_states,
    label_symbols,
    new_figure,
    state_name,
    text,
    view_of,
)
from hidmark.analysis.timeline import Timeline
from hidmark.arrays import FloatArray
from hidmark.emissions import Emission
from hidmark.emissions.base import Response
from hidmark.emissions.protocols import HasCDF, offering
from hidmark.inference import posteriors
from hidmark.learning import Fit
from hidmark.learning.residuals import LAGS, autocorrelations, pseudo_residuals
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_densities(model: DiscreteModel, data: object, variable: str | None = None) -> "Figure":
    """Each column's histogram, under the distribution of each state weighted by its share of the rows."""
    line, view = Timeline.of(model, data), view_of(model, variable)
    x, probs = line.observed.values, np.empty((len(line.observed.values), model.emission.n_states))
    posteriors(model.chain, model.emission, line.observed, out=probs)
    # Which of the view's states each of the emission's belongs to. One that serves several is drawn in none.
    members = np.zeros((model.emission.n_states, len(view.states)))
    members[model.chain.emission_of, view.path(np.arange(model.chain.n_states))] = 1.0
    members *= members.sum(axis=1, keepdims=True) == 1
    # Drawn at random, since a stride could fall in step with a cycle in the data.
    rows = np.random.default_rng(0).integers(len(x), size=50_000) if len(x) > 50_000 else slice(None)
    x, probs = x[rows].astype(np.float64), probs[rows]
    columns = list(zip(model.observed_columns, model.emission.roles.responses[:MOST_COLUMNS]))
    across = min(len(columns), 3)
    down = -(-len(columns) // across)
    figure, axes = new_figure(down, across, 10, 0.6 + 2.6 * down)
    for index, (ax, (name, response)) in enumerate(zip(axes, columns)):
        if not (seen := ~np.isnan(x[:, response.place])).any():
            continue
        values = x[seen, response.place]
        edges = _histogram_edges(values, model.emission.discrete[index], response)
        masses = _fitted_masses(model.emission, index, edges, x[seen], probs[seen])
        _draw_masses(ax, edges, np.histogram(values, edges)[0] / len(values), masses, members, bool(response.symbols))
        ax.set(xlabel=text(line.title(name)), ylabel="share of rows" if index % across == 0 else "")
        label_symbols(ax.xaxis, response.symbols or ())
    for ax in axes[len(columns) :]:
        ax.set_visible(False)
    add_legend(figure, view.states)
    return figure


def _draw_masses(
    ax: "Axes", edges: FloatArray, seen: FloatArray, masses: FloatArray, members: FloatArray, are_symbols: bool
) -> None:
    centres, by_state = (edges[1:] + edges[:-1]) / 2, (masses @ members).T
    if are_symbols and len(centres) <= 60:  # they have no order for a line to follow
        ax.bar(centres - 0.2, seen, 0.4, color=GREY)
        for colour, own, top in zip(COLOURS, by_state, by_state.cumsum(axis=0)):
            ax.bar(centres + 0.2, own, 0.4, top - own, color=colour)
        ax.plot(centres + 0.2, masses.sum(axis=1), "_", color=INK)
        ax.set_ylim(0, 1.05 * max(seen.max(), masses.sum(axis=1).max()))
        return
    ax.stairs(seen, edges, fill=True, color=GREY)
    for colour, own in zip(COLOURS, by_state):
        ax.plot(centres, own, color=colour, marker="o" if len(edges) < 20 else "", markersize=4)
    ax.plot(centres, masses.sum(axis=1), color=INK, linewidth=1, linestyle="--")


def plot_transitions(model: DiscreteModel) -> "Figure":
    """The states as a graph, with the probabilities of moves, or in continuous time their rates.

    Arrows under 0.5% of their state's moves away are left out. With covariates, they are those at the means.
    """
    n = count_states(model.states)
    matrix = model.estimates()["transitions"].values if model.is_continuous else model.matrix
    moves = np.where(np.eye(n), 0.0, matrix)
    figure, (ax,) = new_figure(1, 1, 4.5 + 0.2 * n, 1.9 if n < 3 else min(2.2 + 0.55 * n, 4.2 + 0.2 * n))
    places = np.exp(1j * (np.pi - 2 * np.pi * np.arange(n) / n)) if n > 1 else np.zeros(1, complex)
    for source, (here, colour) in enumerate(zip(places, COLOURS)):
        stay = f"\nstay {matrix[source, source]:.3f}" if matrix[source, source] > 0 else ""
        box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": colour, "linewidth": 3}
        ax.text(
            here.real,
            here.imag,
            state_name(model.states[source]).strip() + stay,
            ha="center",
            va="center",
            bbox=box,
            zorder=3,
        )
        for target in np.flatnonzero(moves[source] > max(0.005 * moves[source].sum(), 1e-6 * moves.max())):
            _draw_move(ax, here, places[target], moves[source, target], moves.max(), colour)
    ax.set(xlim=(-1.45, 1.45), ylim=(-0.45, 0.45) if n < 3 else (-1.25, 1.25), aspect="equal")
    ax.set_axis_off()
    return figure


def _draw_move(ax: "Axes", here: complex, there: complex, weight: float, heaviest: float, colour: str) -> None:
    arrow = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.15", "shrinkA": 36, "shrinkB": 36}
    arrow |= {"color": colour, "linewidth": 0.7 + 2.3 * np.sqrt(weight / heaviest)}
    ax.annotate("", (there.real, there.imag), (here.real, here.imag), arrowprops=arrow)
    label, backing = here + (there - here) * (0.42 - 0.075j), {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(label.real, label.imag, f"{weight:.2g}", ha="center", va="center", size=9, bbox=backing, zorder=4)


def plot_convergence(fit: Fit) -> "Figure":
    """The objective at each step of the final run, and each step's gain."""
    figure, (left, right) = new_figure(1, 2, 10, 2.4)
    left.plot(fit.history, color=COLOURS[0], marker=".")
    left.set(xlabel="step", ylabel="objective")
    left.ticklabel_format(useOffset=False, style="plain")
    right.semilogy(range(1, len(fit.history)), np.maximum(np.diff(fit.history), 1e-14), color=COLOURS[0], marker=".")
    right.set(xlabel="step", ylabel="gain")
    for ax in (left, right):
        ax.locator_params("x", integer=True, min_n_ticks=1)
    return figure


def plot_residuals(model: Model, data: object) -> "Figure":
    """For each column, the pseudo-residuals against a standard normal, and their autocorrelation within sequences.

    Of long data, these are of the excerpt that `fit.diagnostics` reads.
    """
    from scipy.special import ndtri

    line = Timeline.of(model, data)
    residuals = pseudo_residuals(*line.excerpt)[:, :MOST_COLUMNS]
    correlations, pairs = autocorrelations(residuals, line.excerpt[1].batch.lengths)
    figure, axes = new_figure(residuals.shape[1], 2, 10, 0.4 + 2.2 * residuals.shape[1])
    for column, (values, left, right) in enumerate(zip(residuals.T, axes[::2], axes[1::2])):
        ordered = np.sort(values[~np.isnan(values)])
        expected = ndtri((np.arange(len(ordered)) + 0.5) / max(len(ordered), 1))
        shown = np.unique(np.round(expected, 2), return_index=True)[1]
        left.plot(expected[shown], ordered[shown], ".", color=COLOURS[0], markersize=3)
        left.axline((0, 0), slope=1, color=INK, linewidth=0.8)
        left.set(xlabel="normal quantile", ylabel=text(line.title(model.observed_columns[column])))
        enough = pairs[:, column] > 0
        lags, band = np.array(LAGS)[enough], 1.96 / np.sqrt(pairs[enough, column])
        right.bar(lags, correlations[enough, column], color=COLOURS[0], width=0.6)
        right.bar(lags, 2 * band, 1.0, -band, color=GREY, zorder=0)
        right.use_sticky_edges = False
        right.set(xlabel="lag", ylabel="autocorrelation")
        right.locator_params("x", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    return figure


def _histogram_edges(values: FloatArray, discrete: bool, response: Response) -> FloatArray:
    if response.symbols:
        return np.arange(len(response.symbols) + 1, dtype=np.float64) - 0.5
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    count = int(np.clip(2 * np.sqrt(len(values)), 15, 60))
    if discrete or not (values % 1).any():
        width = max(np.ceil((high - low) / count), 1)
        return np.arange(low - 0.5, high + width, width)
    return np.linspace(low, high, count + 1) if high > low else np.array([low - 0.5, low + 0.5])


def _fitted_masses(emission: Emission, column: int, edges: FloatArray, x: FloatArray, probs: FloatArray) -> FloatArray:
    """(bins, N): the share of the rows that each state should put in each bin. A regression's depends on the rows."""
    place = emission.roles.responses[column].place
    rows = np.linspace(0, len(x) - 1, min(len(x), 300 if emission.roles.are_conditional else 1)).astype(int)
    grid = np.repeat(x[rows][None].astype(np.float64), len(edges), axis=0)
    low, high, _ = emission.bounds[:, place]
    grid[..., place] = np.clip(np.floor(edges) if emission.discrete[column] else edges, low, high)[:, None]
    below = offering(emission, HasCDF).cdf(grid.reshape(-1, x.shape[1]))[..., column].reshape(len(edges), len(rows), -1)
    below[edges <= low] = 0.0
    weights = probs[rows] if len(rows) > 1 else probs.mean(axis=0, keepdims=True)
    masses = np.diff(below, axis=0)
    # The CDF of an angle starts again where the circle closes.
    return np.asarray(np.nanmean((masses + (masses < -1e-6)) * weights, axis=1), np.float64)
