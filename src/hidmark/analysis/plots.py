"""Pictures of a model and its data. Each function returns a Matplotlib figure, and touches no global state."""

import io
from functools import cache
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions import Emission
from hidmark.emissions.base import Response
from hidmark.emissions.protocols import HasCDF, offering
from hidmark.errors import ModelError
from hidmark.inference import posteriors
from hidmark.learning import Fit
from hidmark.learning.residuals import residuals
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.results import View

#: Longer data is drawn in this many bins, each with its range and its share of every state.
_MOST_POINTS = 2000
MOST_COLUMNS, MOST_STATES = 8, 20
# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#666666"]
_INK = "#222222"


def plot_states(model: Model, data: Any, variable: str | None = None) -> Any:
    """Each column over time, shaded by the most probable path: for a network, that of `variable`.

    A continuous state is drawn below the data, with two standard deviations either side.
    """
    if not isinstance(model, DiscreteModel):
        return _plot_continuous(model, data)
    observed, view = model.observations(data).in_order(), _view(model, variable)
    states, columns = model.viterbi(observed).variables[view.name].states, _columns(model, observed.values)
    figure, axes = _figure(len(columns), 1, 10, 1.0 + 1.5 * len(columns), sharex=True)
    edges = _bins(len(states))
    shares = np.stack([_per_bin(states == state, edges) for state in range(len(view.states))])
    for ax, column in zip(axes, columns):
        _stack(ax, edges, shares, alpha=0.3, transform=ax.get_xaxis_transform())
        _draw_column(ax, edges, *column)
        _mark_sequences(ax, observed.batch, named=ax is axes[0])
    axes[-1].set_xlabel("row")
    _legend(figure, view)
    return figure


def _plot_continuous(model: Any, data: Any) -> Any:
    observed = model.observations(data).in_order()
    estimate, columns, edges = model.smooth(observed), _columns(model, observed.values), _bins(len(observed.values))
    states = list(zip(model.states, estimate.means.T, np.sqrt(estimate.variances.T)))[:MOST_COLUMNS]
    figure, axes = _figure(len(columns + states), 1, 10, 1.0 + 1.5 * len(columns + states), sharex=True)
    shares = np.array([_per_bin(own, edges) for own in estimate.probs.T])
    for ax, column in zip(axes, columns):
        if model.mode_names:
            _stack(ax, edges, shares, alpha=0.3, transform=ax.get_xaxis_transform())
        _draw_column(ax, edges, *column)
        _mark_sequences(ax, observed.batch, named=ax is axes[0])
    if model.mode_names:
        _legend(figure, View("", tuple(f"mode {name}" for name in model.mode_names)))
    for ax, (name, means, sd) in zip(axes[len(columns) :], states):
        low, high = np.fmin.reduceat(means - 2 * sd, edges[:-1]), np.fmax.reduceat(means + 2 * sd, edges[:-1])
        ax.fill_between(edges[:-1] + 0.5, low, high, color=_COLOURS[0], alpha=0.3, linewidth=0)
        ax.plot(edges[:-1] + 0.5, _per_bin(means, edges), color=_COLOURS[0], linewidth=1)
        ax.set_ylabel(_text(name))
    axes[-1].set(xlabel="row", xlim=(0, edges[-1]))
    return figure


def _draw_column(ax: Any, edges: IntArray, name: str, values: FloatArray, response: Response) -> None:
    if response.symbols:
        # Every symbol that occurs in a bin is marked there, so that thinning hides none.
        marks = np.unique(np.stack([edges[:-1].repeat(np.diff(edges)), values])[:, values == values], axis=1)
        ax.plot(marks[0] + 0.5, marks[1], "|", color=_INK, markersize=6)
        _label_symbols(ax.yaxis, response.symbols)
    elif len(edges) > len(values):
        ax.plot(edges[:-1] + 0.5, values, color=_INK, linewidth=0.7, marker="." * bool(np.isnan(values).any()), ms=1.5)
    else:
        low, high = (extreme.reduceat(values, edges[:-1]) for extreme in (np.fmin, np.fmax))
        ax.fill_between(edges[:-1], low, high, step="post", color=_INK, linewidth=0, alpha=0.75, rasterized=True)
    ax.set_ylabel(_text(name))


def plot_probabilities(model: DiscreteModel, data: Any, variable: str | None = None) -> Any:
    """The smoothed probability of each state over time."""
    view = _view(model, variable)
    posterior = model.smooth(model.observations(data).in_order()).variables[view.name]
    figure, (ax,) = _figure(1, 1, 10, 2.6)
    edges = _bins(len(posterior.probs))
    _stack(ax, edges, np.stack([_per_bin(column, edges) for column in posterior.probs.T]), alpha=0.85)
    ax.set(ylim=(0, 1), xlabel="row", ylabel="probability")
    _mark_sequences(ax, posterior.batch, named=True)
    _legend(figure, view)
    return figure


def plot_densities(model: DiscreteModel, data: Any, variable: str | None = None) -> Any:
    """Each column's histogram, under the distribution of each state weighted by its share of the rows."""
    observed, view = model.observations(data).in_order(), _view(model, variable)
    x, probs = observed.values, np.empty((len(observed.values), model.emission.n_states))
    posteriors(model.chain, model.emission, observed, out=probs)
    # Which of the view's states each of the emission's belongs to. One that serves several is drawn in none.
    members = np.zeros((model.emission.n_states, len(view.states)))
    members[model.chain.emission_of, view.path(np.arange(model.chain.n_states))] = 1.0
    members *= members.sum(axis=1, keepdims=True) == 1
    rows = slice(None, None, max(len(x) // 20_000, 1))
    columns = _columns(model, x[rows])
    across = min(len(columns), 3)
    figure, axes = _figure(-(-len(columns) // across), across, 10, 0.6 + 2.6 * -(-len(columns) // across))
    for index, (ax, (name, values, response)) in enumerate(zip(axes, columns)):
        seen = ~np.isnan(values)
        if not seen.any():
            continue
        edges = _histogram_edges(values[seen], model.emission.discrete[index], response)
        ax.stairs(np.histogram(values[seen], edges)[0] / seen.sum(), edges, fill=True, color="#d5d5d5")
        masses = _fitted_masses(model.emission, index, edges, x[rows][seen], probs[rows][seen])
        centres, marker = (edges[1:] + edges[:-1]) / 2, "o" if len(edges) < 20 else ""
        for state, own in enumerate((masses @ members).T):
            ax.plot(centres, own, color=_colour(state), marker=marker, markersize=4)
        ax.plot(centres, masses.sum(axis=1), color=_INK, linewidth=1, linestyle="--")
        ax.set(xlabel=_text(name), ylabel="share of rows" if index % across == 0 else "")
        _label_symbols(ax.xaxis, response.symbols or ())
    for ax in axes[len(columns) :]:
        ax.set_visible(False)
    _legend(figure, view)
    return figure


def plot_transitions(model: DiscreteModel) -> Any:
    """The states as a graph. Arrows under 0.5% are left out; with covariates, they are those at their means."""
    n = _checked_states(model.states)
    matrix = model.matrix
    figure, (ax,) = _figure(1, 1, 4.5 + 0.2 * n, 3.0 if n < 3 else 4.2 + 0.2 * n)
    places = np.exp(1j * (np.pi - 2 * np.pi * np.arange(n) / n)) if n > 1 else np.zeros(1, complex)
    for source, here in enumerate(places):
        stay = f"\nstay {matrix[source, source]:.3f}" if matrix[source, source] else ""
        box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": _colour(source), "linewidth": 3}
        ax.text(here.real, here.imag, _text(model.states[source]) + stay, ha="center", va="center", bbox=box, zorder=3)
        for target in np.flatnonzero((matrix[source] >= 0.005) & (np.arange(n) != source)):
            there, weight = places[target], matrix[source, target]
            arrow = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.15", "shrinkA": 36, "shrinkB": 36}
            arrow |= {"color": _colour(source), "linewidth": 1 + 4 * np.sqrt(weight)}  # type: ignore[dict-item]
            ax.annotate("", (there.real, there.imag), (here.real, here.imag), arrowprops=arrow)
            label = here + (there - here) * (0.42 - 0.075j)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(label.real, label.imag, f"{weight:.3f}", ha="center", va="center", size=9, bbox=backing, zorder=4)
    ax.set(xlim=(-1.45, 1.45), ylim=(-0.6, 0.6) if n < 3 else (-1.25, 1.25), aspect="equal")
    ax.set_axis_off()
    return figure


def plot_convergence(fit: Fit) -> Any:
    """The objective at each step of the final run, and each step's gain."""
    figure, (left, right) = _figure(1, 2, 10, 2.8)
    left.plot(fit.history, color=_COLOURS[0], marker=".")
    left.set(xlabel="step", ylabel="objective")
    right.semilogy(range(1, len(fit.history)), np.maximum(np.diff(fit.history), 1e-14), color=_COLOURS[0], marker=".")
    right.set(xlabel="step", ylabel="gain")
    return figure


def plot_residuals(model: Model, data: Any) -> Any:
    """For each column, the pseudo-residuals against a standard normal, and their autocorrelation."""
    from scipy.special import ndtri

    columns = list(zip(model.observed_columns, residuals(model, model.observations(data).in_order()).T))[:MOST_COLUMNS]
    figure, axes = _figure(len(columns), 2, 10, 0.4 + 2.2 * len(columns))
    for (name, values), left, right in zip(columns, axes[::2], axes[1::2]):
        ordered = np.sort(values[~np.isnan(values)])
        expected = ndtri((np.arange(len(ordered)) + 0.5) / max(len(ordered), 1))
        shown = np.unique(np.round(expected, 2), return_index=True)[1]
        left.plot(expected[shown], ordered[shown], ".", color=_COLOURS[0], markersize=3)
        left.axline((0, 0), slope=1, color=_INK, linewidth=0.8)
        left.set(xlabel="normal quantile", ylabel=_text(name))
        centred, lags = np.nan_to_num(values - ordered.sum() / max(len(ordered), 1)), range(1, min(21, len(values)))
        right.bar(
            lags, [centred[lag:] @ centred[:-lag] / (centred @ centred + 1e-300) for lag in lags], color=_COLOURS[0]
        )
        band = 1.96 / np.sqrt(max(len(ordered), 1))
        right.axhspan(-band, band, color="#d5d5d5", zorder=0)
        right.set(xlabel="lag", ylabel="autocorrelation", xticks=list(lags)[4::5])
    return figure


@cache
def _figure_class() -> Any:
    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(image := io.BytesIO(), format="png")
            return image.getvalue()

    return NotebookFigure


def _figure(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Any, list[Any]]:
    figure = _figure_class()(figsize=(width, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _text(name: Any) -> str:
    """A name as plain text: Matplotlib would set what lies between dollar signs as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return (text if len(text) <= 30 else text[:29] + "…").replace("$", r"\$")


def _colour(state: int) -> Any:
    from matplotlib import colormaps

    return _COLOURS[state] if state < len(_COLOURS) else colormaps["tab20b"]((state * 5) % 19)


def _checked_states(states: tuple[Any, ...]) -> int:
    if len(states) > MOST_STATES:
        raise ModelError(f"Plots show at most {MOST_STATES} states, and the model has {len(states)}.")
    return len(states)


def _view(model: DiscreteModel, variable: str | None) -> View:
    view = next((view for view in model.views if variable in (None, view.name)), None)
    if view is None:
        raise ModelError(f"The model has no hidden variable {variable!r}.")
    _checked_states(view.states)
    return view


def _legend(figure: Any, view: View) -> None:
    from matplotlib.patches import Patch

    patches = [Patch(color=_colour(state)) for state in range(len(view.states))]
    names = [f"state {_text(name)}" if isinstance(name, int) else f" {_text(name)}" for name in view.states]
    figure.legend(patches, names, loc="outside upper right", ncols=min(len(names), 7), frameon=False)


def _columns(model: Model, x: FloatArray) -> list[tuple[str, FloatArray, Response]]:
    """The first few observed columns, from encoded rows."""
    each = zip(model.observed_columns, model.emission.roles.responses[:MOST_COLUMNS])
    return [(name, x[:, response.place].astype(np.float64), response) for name, response in each]


def _bins(length: int) -> Any:
    return np.linspace(0, length, min(length, _MOST_POINTS) + 1).astype(np.int64)


def _per_bin(values: Any, edges: Any) -> FloatArray:
    return np.asarray(np.add.reduceat(values, edges[:-1], dtype=np.float64) / np.diff(edges), np.float64)


def _stack(ax: Any, edges: Any, shares: FloatArray, **style: Any) -> None:
    tops = np.hstack([shares, shares[:, -1:]]).cumsum(axis=0)
    for state, (bottom, top) in enumerate(zip([0.0 * tops[0], *tops], tops)):
        ax.fill_between(edges, bottom, top, step="post", color=_colour(state), linewidth=0, rasterized=True, **style)
    ax.set_xlim(0, edges[-1])


def _mark_sequences(ax: Any, batch: Batch, named: bool) -> None:
    if 1 < len(batch) <= 40:
        for edge in batch.offsets[1:-1]:
            ax.axvline(edge, color=_INK, linewidth=0.8)
        if named and batch.ids and len(batch) <= 12:
            above = ax.secondary_xaxis("top")
            above.set_ticks(batch.offsets[:-1] + batch.lengths / 2, [_text(name) for name in batch.ids], size=8)
            above.tick_params(length=0)


def _label_symbols(axis: Any, symbols: tuple[Any, ...]) -> None:
    if 0 < len(symbols) <= 12:
        axis.set_ticks(range(len(symbols)), list(map(_text, symbols)))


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
