"""What all the pictures share. Matplotlib is imported only when one is drawn."""

import io
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from hidmark.errors import ModelError
from hidmark.models.discrete import DiscreteModel
from hidmark.results import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

MOST_COLUMNS, MOST_STATES = 8, 20
INK, GREY = "#222222", "#d5d5d5"
# Okabe and Ito's colours, which stay apart under colour blindness; then some of Matplotlib's tab20b.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#666666", "#D55E00", "#56B4E9", "#F0E442"),
    *("#393b79", "#8ca252", "#8c6d31", "#ad494a", "#7b4173", "#9c9ede", "#cedb9c", "#e7cb94"),
    *("#e7969c", "#637939", "#de9ed6", "#843c39"),
)


@cache
def _figure_class() -> type["Figure"]:
    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(image := io.BytesIO(), format="png")
            return image.getvalue()

    return NotebookFigure


def new_figure(rows: int, columns: int, width: float, height: float) -> tuple["Figure", list["Axes"]]:
    figure = _figure_class()(figsize=(width, height), layout="constrained")
    axes = list(np.ravel(figure.subplots(rows, columns, squeeze=False)))
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def text(name: object) -> str:
    """A name as plain text: Matplotlib would set what lies between dollar signs as mathematics."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return (plain if len(plain) <= 30 else plain[:29] + "…").replace("$", r"\$")


def state_name(name: object) -> str:
    # A legend leaves out the labels that begin with an underscore.
    return f"state {name}" if isinstance(name, int) else f" {text(name)}"


def count_states(states: Sequence[object]) -> int:
    if len(states) > MOST_STATES:
        raise ModelError(f"Plots show at most {MOST_STATES} states, and the model has {len(states)}.")
    return len(states)


def view_of(model: DiscreteModel, variable: str | None) -> View:
    view = next((view for view in model.views if variable in (None, view.name)), None)
    if view is None:
        raise ModelError(f"The model has no hidden variable {variable!r}.")
    count_states(view.states)
    return view


def add_legend(figure: "Figure", states: Sequence[object], alpha: float = 1.0) -> None:
    from matplotlib.patches import Patch

    patches = [Patch(color=colour, alpha=alpha, linewidth=0) for colour in COLOURS[: len(states)]]
    names = list(map(state_name, states))
    figure.legend(patches, names, loc="outside upper right", ncols=min(len(names), 7), frameon=False)


def label_symbols(axis: "Axis", symbols: Sequence[object]) -> None:
    if 0 < len(symbols) <= 12:
        axis.set_ticks(range(len(symbols)), list(map(text, symbols)))
