"""What the records of all estimators share: parameters, input columns and a background."""

import warnings
from typing import Any

import numpy as np

from fastmoc.background.background import Background
from fastmoc.checks import MAX_WIDTH
from fastmoc.io.record import Fields, Record
from fastmoc.io.record_background import describe_background, read_background
from fastmoc.io.record_values import encode, read_names, read_value

# In place of a copy of the fitted background, or of its feature names.
_SHARED = "shared"


def describe_estimator(model: Any, with_sample: bool) -> Fields:
    if not model.__sklearn_is_fitted__():
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Fit it, then save.")
    fitted, names = getattr(model, "background_", None), getattr(model, "feature_names_in_", None)
    shares_names = fitted and names is not None and np.array_equal(names, fitted.feature_names)
    fields: Fields = {
        "n_features": int(model.n_features_in_),
        "feature_names": _SHARED if shares_names else encode(names),
        "background": fitted and describe_background(fitted, with_sample),
        "parameters": {},
    }
    for name, value in model.get_params(deep=False).items():
        if name == "background" and isinstance(value, Background):
            given = _SHARED if value is fitted else describe_background(value, with_sample)
            fields["given_background"] = given
            continue
        try:
            fields["parameters"][name] = encode(value)
        except TypeError:
            warnings.warn(
                f"A model file cannot hold the parameter {name}, a {type(value).__name__}. The "
                f"loaded model will score the same, with {name} at its default: set it again "
                "before refitting.",
                stacklevel=3,
            )
    return fields


def _is_shared(record: Record, name: str) -> bool:
    return isinstance(record.fields.get(name), str) and record.choice(name, [_SHARED]) == _SHARED


def restore_estimator(model: Any, record: Record) -> None:
    own = model if type(model).__name__.startswith("Evidence") else record
    width, fitted = record.integer("n_features", 1, MAX_WIDTH), None
    own.n_features_in_ = width
    if record.has("background"):
        own.background_ = fitted = read_background(record.record("background"))
        record.require(fitted.n_features == width, "background", "has another width")

    if _is_shared(record, "feature_names"):
        names = fitted and fitted.feature_names
        record.require(names is not None, "feature_names", "is missing")
        own.feature_names_in_ = np.array(names)
    elif record.has("feature_names"):
        own.feature_names_in_ = read_names(record, "feature_names", width)

    parameters = record.record("parameters")
    for name in parameters.fields:
        setattr(model, name, read_value(parameters, name))
    if _is_shared(record, "given_background"):
        model.background = fitted
    elif record.has("given_background"):
        model.background = read_background(record.record("given_background"))
