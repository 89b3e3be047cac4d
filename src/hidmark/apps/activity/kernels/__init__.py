"""Numba kernels for activity recognition."""
