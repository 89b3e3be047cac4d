"""Numba kernels for repetition counting."""
