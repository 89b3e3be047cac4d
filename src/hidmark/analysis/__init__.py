"""Questions about data and fitted models."""

from typing import Any

from hidmark.analysis.bulk import decode, score
from hidmark.analysis.page import report
from hidmark.analysis.plots import (
    plot_convergence,
    plot_densities,
    plot_probabilities,
    plot_residuals,
    plot_sequences,
    plot_states,
    plot_track,
    plot_transitions,
)
from hidmark.analysis.refitting import WalkForward, walk_forward
from hidmark.analysis.selection import Selection, select
from hidmark.analysis.uncertainty import Uncertainty, standard_errors
from hidmark.learning.residuals import residuals

__all__ = [
    "Selection",
    "Uncertainty",
    "WalkForward",
    "decode",
    "plot_convergence",
    "plot_densities",
    "plot_probabilities",
    "plot_residuals",
    "plot_sequences",
    "plot_states",
    "plot_track",
    "plot_transitions",
    "report",
    "residuals",
    "score",
    "select",
    "standard_errors",
    "walk_forward",
]
#: Public too, but imported only on request, since they need an extra.
OPTIONAL = ("SequenceClassifier",)


def __getattr__(name: str) -> Any:
    if name not in OPTIONAL:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hidmark.analysis import classifier

    return getattr(classifier, name)
