"""From the caller's parameters, rows and labels to a checked `TrainingSet`."""
