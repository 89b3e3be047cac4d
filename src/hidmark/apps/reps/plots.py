"""Each person's signal, with the repetitions marked."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hidmark.apps.reps.counting import Count
from hidmark.errors import DataError
from hidmark.runtime.files import PathLike, picture_format, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PEOPLE, _MOST_NUMBERS = 12, 50


def plot(counts: Sequence[Count], path: PathLike | None = None) -> "Figure":
    """A Matplotlib figure of what `count` returned, which is also saved if a .png, .svg or .pdf `path` is given.

    Of more than twelve people, those with the most repetitions are drawn.
    """
    from matplotlib.figure import Figure

    kind = None if path is None else picture_format(path)
    if not counts:
        raise DataError("Nobody appears in any frame, so there is nothing to plot.")
    shown = sorted(counts, key=lambda found: -found.count)[:_MOST_PEOPLE] if len(counts) > _MOST_PEOPLE else counts
    figure = Figure(figsize=(11, 0.5 + 2.2 * len(shown)), layout="constrained")
    axes = figure.subplots(len(shown), squeeze=False, sharex=True)[:, 0]
    for ax, found in zip(axes, shown):
        _draw(ax, found)
    axes[-1].set_xlabel("frame")
    if len(shown) < len(counts):
        figure.suptitle(f"The {len(shown)} of {len(counts)} people with the most repetitions")
    if path is not None:
        with replacing(path) as draft:
            figure.savefig(draft, format=kind, dpi=120)
    return figure


def _draw(ax: "Axes", found: Count) -> None:
    title = textwrap.fill(f"{found.headline()}. {found.reason or ''}", 140, max_lines=2)
    ax.set_title(title, loc="left", fontsize=10, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    if found.trace is None:
        return
    ax.plot(found.trace.frames, found.trace.values, color="0.15", linewidth=1)
    ax.margins(y=0.15)
    ax.set_ylabel(found.trace.name)
    spans, along_top = [(rep.start, rep.end - rep.start) for rep in found.reps], ax.get_xaxis_transform()
    ax.broken_barh(spans, (0, 1), transform=along_top, facecolors=("#c6dbef", "#e3eef8"))
    every = found.count // _MOST_NUMBERS + 1
    for number in range(every, found.count + 1, every):
        ax.text(found.reps[number - 1].peak, 0.98, str(number), transform=along_top, ha="center", va="top", size=8)
