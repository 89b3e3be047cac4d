"""Numba kernels for speech."""
