"""Pictures of a model and its data. Each function returns a Matplotlib figure, and touches no global state."""

from hidmark.analysis.plots.fitted import plot_convergence, plot_densities, plot_residuals, plot_transitions
from hidmark.analysis.plots.over_time import plot_probabilities, plot_sequences, plot_states
from hidmark.analysis.plots.track import plot_track

__all__ = [
    "plot_convergence",
    "plot_densities",
    "plot_probabilities",
    "plot_residuals",
    "plot_sequences",
    "plot_states",
    "plot_track",
    "plot_transitions",
]
