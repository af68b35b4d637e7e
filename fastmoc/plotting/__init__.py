"""Plots in scikit-learn's Display style. Drawing needs Matplotlib, from the `plot` extra."""

from fastmoc.plotting.evidence import EvidenceDisplay
from fastmoc.plotting.held_out import HeldOutDisplay
from fastmoc.plotting.path import PathDisplay
from fastmoc.plotting.review import ReviewDisplay
from fastmoc.plotting.scores import ScoreDisplay

__all__ = ["EvidenceDisplay", "HeldOutDisplay", "PathDisplay", "ReviewDisplay", "ScoreDisplay"]
