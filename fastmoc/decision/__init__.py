"""From scores to decisions: calibration, thresholds and the false-positive bound."""
