"""Drivers that own stopping, around the compiled epochs."""
