"""Numba kernels for profile search."""
