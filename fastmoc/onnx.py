"""Importing this module lets skl2onnx convert the linear classifiers, alone or in a pipeline.

The graph gives `predict`, thresholds included, and `predict_proba`. It computes in float64, since
weights on columns far from zero cancel to more digits than float32 has.
"""

from dataclasses import replace
from typing import Any

import numpy as np

try:
    from onnx import TensorProto, numpy_helper
    from skl2onnx import update_registered_converter
    from skl2onnx._parse import _parse_sklearn_classifier
    from skl2onnx.common.data_types import Int64TensorType, StringTensorType, guess_proto_type
except ImportError as error:
    raise ImportError('fastmoc.onnx needs skl2onnx: pip install "fastmoc[onnx]".') from error

from fastmoc.data.errors import name_some, warn
from fastmoc.estimators.moment import MomentClassifier, MomentClassifierCV
from fastmoc.estimators.svc import RareSVC
from fastmoc.model.fitted import LinearModel

# An ONNX model is one protobuf message, of less than 2 GiB. The rest is for a pipeline's steps.
_MAX_BYTES = 2**31 - 2**26
# From this version on, every operator below has the form that is used here.
_MIN_OPSET = 13


class _Graph:
    """Adds nodes to the model being converted. An array or a float stands for a constant."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope, self.container = scope, container

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), self.scope.get_unique_variable_name("constant")
        if array.dtype == object:
            self.container.add_initializer(name, TensorProto.STRING, array.shape, array.tolist())
        else:
            self.container.add_initializer(name, None, None, numpy_helper.from_array(array))
        return name

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        output = output or self.scope.get_unique_variable_name(operator.lower())
        name = self.scope.get_unique_operator_name(operator)
        names = list(map(self._name, inputs))
        self.container.add_node(operator, names, output, name=name, **attributes)
        return output


def _option(operator: Any, name: str) -> bool:
    return operator.scope_inst.get_options(operator.raw_operator, {name: False})[name]


def _classes(operator: Any) -> np.ndarray:
    """The classes as ONNX holds them: strings, or int64. The option "nocl" numbers them."""
    names = operator.raw_operator.classes_.tolist()
    if _option(operator, "nocl"):
        return np.arange(len(names), dtype=np.int64)
    if all(isinstance(name, str) for name in names):
        return np.array(names, object)
    if all(isinstance(name, int | float) and name % 1 == 0 and abs(name) < 2**63 for name in names):
        return np.array(names, np.int64)
    raise ValueError(
        f"ONNX's classes are all strings or all integers, and these are {name_some(names)}. "
        "Number the classes (LabelEncoder does) and fit again."
    )


def _margins(node: _Graph, model: LinearModel, X: str) -> str:
    scorer, columns = model.scorer, model.scorer.whitener.columns
    if (size := 8 * len(columns) * (len(scorer) + 1)) > _MAX_BYTES:
        raise ValueError(
            f"This model is too large for ONNX, which holds 2 GiB: its {len(scorer):,} labels by "
            f"{len(columns):,} features take {size / 2**30:,.1f} GiB as dense weights. Fit fewer "
            "labels or features in each model, or use fastmoc.save."
        )
    if columns.index is not None:
        X = node("Gather", X, columns.index.astype(np.int64), axis=1)
    weights = np.column_stack([scorer.weights(label) for label in range(len(scorer))])
    return node(
        "Sub", node("MatMul", node("Cast", X, to=TensorProto.DOUBLE), weights), scorer.offsets
    )


def _log_odds(node: _Graph, model: LinearModel, margins: str) -> str:
    """As in `FittedModel`. ONNX Runtime has no asinh in float64."""
    slopes, midpoints, knees = np.array(
        [[c.slope, c.midpoint, c.knee] for c in model.calibrations]
    ).T
    if (is_bent := np.isfinite(knees)).any():
        knees = np.where(is_bent, knees, 1.0)
        ratio = node("Div", margins, knees)
        root = node("Sqrt", node("Add", node("Mul", ratio, ratio), 1.0))
        size = node("Log", node("Add", node("Abs", ratio), root))
        bent = node("Mul", node("Mul", size, node("Sign", ratio)), knees)
        margins = node(
            "Add", node("Mul", bent, is_bent * 1.0), node("Mul", margins, ~is_bent * 1.0)
        )
        midpoints = np.where(is_bent, knees * np.arcsinh(midpoints / knees), midpoints)
    return node("Mul", node("Sub", margins, midpoints), slopes)


def _probabilities(node: _Graph, model: LinearModel, margins: str) -> str:
    odds, labels = _log_odds(node, model, margins), model.labels
    if labels.kind == "binary":
        odds = node("Mul", odds, np.array([-1.0, 1.0] if labels.rare else [1.0, -1.0]))
    # The logarithm of the sigmoid, in a form that cannot overflow.
    tail = node("Log", node("Add", node("Exp", node("Neg", node("Abs", odds))), 1.0))
    logs = node("Sub", node("Min", odds, 0.0), tail)
    return node("Softmax", logs, axis=1) if labels.kind == "multiclass" else node("Exp", logs)


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < _MIN_OPSET:
        raise ValueError(f"fastmoc's models need a target_opset of {_MIN_OPSET} or more.")
    if any(getattr(step.raw_operator, "sublinear_tf", False) for step in scope.operators.values()):
        message = (
            "skl2onnx converts sublinear_tf as log(1 + tf), not 1 + log(tf), so rows with repeated "
            "words will score differently. Fit without it, or convert the classifier alone."
        )
        warn(UserWarning(message))
    node, model = _Graph(scope, container), operator.raw_operator.model_
    labels, (predicted, second) = model.labels, operator.outputs[:2]
    margins = _margins(node, model, operator.inputs[0].full_name)
    scores = node("Mul", node("Sub", margins, model.cuts), model.gains)
    if labels.kind == "binary":  # A tie goes to the first class, as in `predict`.
        scores = node("Mul", scores, np.array([-1.0, 1.0]))
    if labels.kind == "multilabel":
        is_above = node("Greater", scores, 0.0)
        node("Cast", is_above, to=TensorProto.INT64, output=predicted.full_name)
    else:
        best = node("ArgMax", scores, axis=1, keepdims=0)
        node("Gather", _classes(operator), best, output=predicted.full_name)
    if not _option(operator, "raw_scores"):
        scores = _probabilities(node, model, margins)
    node("Cast", scores, to=guess_proto_type(second.type), output=second.full_name)


def _set_shapes(operator: Any) -> None:
    model, shape = operator.raw_operator.model_, operator.inputs[0].type.shape
    if len(operator.inputs) > 1 or len(shape) != 2 or shape[1] not in (None, model.n_features):
        raise ValueError(
            f"The model takes one input of shape [None, {model.n_features}]. Declare that in "
            "initial_types, or join the columns with a ColumnTransformer."
        )
    labels, (predicted, second) = model.labels, operator.outputs[:2]
    second.type.shape = [shape[0], len(labels.classes)]
    if labels.kind == "multilabel":
        predicted.set_type(Int64TensorType(second.type.shape))
    else:
        is_text = _classes(operator).dtype == object
        predicted.set_type((StringTensorType if is_text else Int64TensorType)(shape[:1]))


def _parse(scope: Any, estimator: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """skl2onnx's outputs for a classifier. It needs classes of one type, unlike `add_label`."""
    model = estimator.model_
    if model.labels.kind == "multilabel" and model.labels.classes.dtype == object:
        classes = np.array(model.labels.classes.tolist())
        classes = model.labels.names.astype(str) if classes.dtype.kind == "U" else classes
        options, estimator = scope.get_options(estimator), type(estimator)()
        estimator.model_ = replace(model, labels=replace(model.labels, classes=classes))
        scope.add_options(id(estimator), options)
    return _parse_sklearn_classifier(scope, estimator, inputs, custom_parsers)


for _kind in (RareSVC, MomentClassifier, MomentClassifierCV):
    update_registered_converter(
        _kind,
        f"Fastmoc{_kind.__name__}",
        _set_shapes,
        _convert,
        parser=_parse,
        options={
            "zipmap": [True, False, "columns"],
            "output_class_labels": [False, True],
            "raw_scores": [False, True],
            "nocl": [False, True],
        },
    )
