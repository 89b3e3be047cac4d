"""Numba kernels for tagging."""
