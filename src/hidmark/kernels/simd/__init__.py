"""The vector type, and how kernels are compiled and cached."""
