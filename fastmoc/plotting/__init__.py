"""Plots in scikit-learn's Display style. Drawing needs the `plot` extra."""

from fastmoc.plotting.evidence import EvidenceDisplay
from fastmoc.plotting.path import PathDisplay
from fastmoc.plotting.scores import ScoreDisplay

__all__ = ["EvidenceDisplay", "PathDisplay", "ScoreDisplay"]
