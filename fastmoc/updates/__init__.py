"""Changes to a fitted model: more rows, another label, or a new calibration."""
