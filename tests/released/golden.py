"""A scorer that a released pickle names by this module's path, so the file cannot move."""


def mean_difference(model, X, y):
    scores = model.decision_function(X)
    return (scores[y == 1].mean() - scores[y == 0].mean()) / scores.std()
