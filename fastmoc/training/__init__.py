"""From a `TrainingSet` to a `FittedModel`, without scikit-learn."""
