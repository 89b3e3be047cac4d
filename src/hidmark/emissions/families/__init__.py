"""Emission families, one to a file."""
