"""Observations in memory: batches, and what their cells, times and column names mean."""
