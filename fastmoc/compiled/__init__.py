"""Numba loops on plain arrays. They check no bounds: callers validate first.

Loops that call each other share a file, because Numba's cache only watches the caller's.
"""
