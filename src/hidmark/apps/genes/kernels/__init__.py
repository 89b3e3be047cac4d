"""Numba kernels for gene finding."""
