"""Summaries of many rows: moments, factors and the precision that follows from them."""
