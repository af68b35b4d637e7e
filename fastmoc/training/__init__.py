"""From the caller's data to a fitted model, without scikit-learn.

data = prepare(X, y, sample_weight, params)    # a TrainingSet
model = fit_linear(data, params)               # a FittedModel
"""
