"""Threads, reused memory, memory maps, progress reports and atomic files."""
