"""scikit-learn estimators: validation and wiring, no arithmetic."""
