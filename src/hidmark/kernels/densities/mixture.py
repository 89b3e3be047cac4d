"""Mixtures, given an (N * components, rows) block of the components' log-densities."""

from hidmark.arrays import FloatArray
from hidmark.kernels.recursions.pieces import LOWEST
from hidmark.kernels.simd.elementary import exp, log
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import Vector, maximum, splat

_ROWS = 16


@inline
def _exponentiate(parts: Pointer, log_weights: Pointer, n_components: int) -> tuple[Vector, Vector]:
    """Replace one state's log-densities by weighted densities over the best one; return that and their sum."""
    best, total = splat(LOWEST, _ROWS), splat(0.0, _ROWS)
    for k in range(n_components):
        best = maximum(parts[k, 0] + log_weights[k], best)
    for k in range(n_components):
        parts[k, 0] = density = exp(parts[k, 0] + log_weights[k] - best)
        total += density
    return best, total


@kernel
def mix(components: FloatArray, log_weights: FloatArray, out: FloatArray) -> None:
    """Write each state's log-density to `out`. `components` is overwritten."""
    n_states, n_components = log_weights.shape
    for state in range(n_states):
        for chunk in range(out.shape[1] // _ROWS):
            parts = at(vectors(components, _ROWS), state * n_components, chunk)
            best, total = _exponentiate(parts, at(scalars(log_weights), state, 0), n_components)
            vectors(out, _ROWS)[state, chunk] = best + log(total)


@kernel
def share_out(components: FloatArray, log_weights: FloatArray, weights: FloatArray) -> None:
    """Overwrite `components` with their shares of the states' (N, rows) `weights`."""
    n_states, n_components = log_weights.shape
    for state in range(n_states):
        for chunk in range(weights.shape[1] // _ROWS):
            parts = at(vectors(components, _ROWS), state * n_components, chunk)
            _, total = _exponentiate(parts, at(scalars(log_weights), state, 0), n_components)
            share = vectors(weights, _ROWS)[state, chunk] / maximum(total, 1.0)
            for k in range(n_components):
                parts[k, 0] *= share
