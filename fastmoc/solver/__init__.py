"""One label's optimisation problem, and its solver."""
