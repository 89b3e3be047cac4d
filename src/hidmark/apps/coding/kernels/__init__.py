"""Numba kernels for convolutional codes."""
