"""Importing this module lets skl2onnx convert the linear classifiers, alone or in a pipeline.

The graph gives `predict`, thresholds included, and `predict_proba`. It computes in float64, since
weights on columns far from zero cancel to more digits than float32 has.
"""

from typing import Any, NoReturn

import numpy as np
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.validation import check_is_fitted

try:
    from onnx import TensorProto
    from skl2onnx import get_model_alias, update_registered_converter, update_registered_parser
    from skl2onnx.common import data_types as types
except ImportError as error:
    raise ImportError(
        f"fastmoc.onnx cannot import skl2onnx ({error}). Install fastmoc with its onnx extra, "
        "which chooses versions that work together: pip install '.[onnx]'."
    ) from error

from fastmoc.data.errors import name_some
from fastmoc.estimators.moment import MomentClassifier, MomentClassifierCV
from fastmoc.estimators.svc import RareSVC
from fastmoc.estimators.text import TextVectorizer
from fastmoc.io.onnx_graph import Graph
from fastmoc.io.onnx_words import how_vectoriser_differs, mend_vectorisers
from fastmoc.model.fitted import LinearModel
from fastmoc.model.softmax import FADING_POWER

# An ONNX model is one protobuf message, of less than 2 GiB. The rest is for a pipeline's steps.
_MAX_BYTES = 2**31 - 2**26
# From this version on, every operator below has the form that is used here.
_MIN_OPSET = 13
_KINDS = RareSVC, MomentClassifier, MomentClassifierCV


def _option(operator: Any, name: str) -> bool:
    return operator.scope_inst.get_options(operator.raw_operator, {name: False})[name]


def _classes(operator: Any) -> np.ndarray:
    """The classes as ONNX holds them: strings, or int64. The option "nocl" numbers them."""
    labels = operator.raw_operator.model_.labels
    names = labels.classes.tolist()
    if labels.kind == "multilabel" and any(isinstance(name, str) for name in names):
        names = list(map(str, labels.names))  # `add_label` may have mixed numbers and names.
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


def _margins(node: Graph, model: LinearModel, X: str) -> str:
    scorer = model.scorer
    columns = scorer.whitener.columns
    size = 8 * len(columns) * (len(scorer) + 1)
    if size > _MAX_BYTES:
        raise ValueError(
            f"This model is too large for ONNX, which holds 2 GiB: its {len(scorer):,} labels by "
            f"{len(columns):,} features take {size / 2**30:,.1f} GiB as dense weights. Fit fewer "
            "labels or features in each model, or use fastmoc.save."
        )
    if columns.index is not None:
        X = node("Gather", X, columns.index.astype(np.int64), axis=1)
    weights = np.column_stack([scorer.weights(label) for label in range(len(scorer))])
    doubles = node("Cast", X, to=TensorProto.DOUBLE)
    return node("Sub", node("MatMul", doubles, weights), scorer.offsets)


def _log_odds(node: Graph, model: LinearModel, margins: str) -> str:
    """As in `FittedModel`. ONNX Runtime has no asinh in float64."""
    slopes = np.array([each.slope for each in model.calibrations], np.float64)
    midpoints = np.array([each.midpoint for each in model.calibrations], np.float64)
    knees = np.array([each.knee for each in model.calibrations], np.float64)
    is_bent = np.isfinite(knees)
    if is_bent.any():
        knees = np.where(is_bent, knees, 1.0)
        ratio = node("Div", margins, knees)
        root = node("Sqrt", node("Add", node("Mul", ratio, ratio), 1.0))
        size = node("Log", node("Add", node("Abs", ratio), root))
        bent = node("Mul", node("Mul", size, node("Sign", ratio)), knees)
        # Each label takes the bent margin or the straight one, by a mask of ones and zeros.
        mask = is_bent.astype(np.float64)
        margins = node("Add", node("Mul", bent, mask), node("Mul", margins, 1 - mask))
        midpoints = np.where(is_bent, knees * np.arcsinh(midpoints / knees), midpoints)
    return node("Mul", node("Sub", margins, midpoints), slopes)


def _probabilities(node: Graph, model: LinearModel, margins: str) -> str:
    odds = _log_odds(node, model, margins)
    labels = model.labels
    if labels.kind == "binary":
        odds = node("Mul", odds, np.array([-1.0, 1.0] if labels.rare else [1.0, -1.0]))
    # The logarithm of the sigmoid, in a form that cannot overflow.
    tail = node("Log", node("Add", node("Exp", node("Neg", node("Abs", odds))), 1.0))
    logs = node("Sub", node("Min", odds, 0.0), tail)
    if labels.kind != "multiclass":
        return node("Exp", logs)

    # Classes compete, as in model/softmax.py.
    saturation = model.softmax.saturation
    logits = node("Add", node("Mul", odds, 1 - saturation), node("Mul", logs, saturation))
    least = model.softmax.least_dispersion
    if least:
        mean = np.full((len(labels), 1), 1 / len(labels))
        deviations = node("Div", node("Sub", odds, node("MatMul", odds, mean)), least)
        squared = node("Min", node("MatMul", node("Mul", deviations, deviations), mean), 1.0)
        logits = node("Mul", logits, node("Pow", squared, FADING_POWER / 2))
    return node("Softmax", logits, axis=1)


def _how_step_differs(step: Any, container: Any) -> str:
    """How skl2onnx's graph of another step would depart from it, with the remedy."""
    if (
        isinstance(step, OneVsRestClassifier | AdaBoostClassifier)
        or (isinstance(step, VotingClassifier) and step.voting == "hard")
        or (isinstance(step, StackingClassifier) and isinstance(step.final_estimator_, _KINDS))
    ):
        return "it decides by probabilities, and ignores the thresholds. Fit without it"
    if getattr(step, "sublinear_tf", False):
        return "it takes sublinear_tf for log(1 + tf), not 1 + log(tf). Fit without sublinear_tf"
    return how_vectoriser_differs(step, container) if isinstance(step, CountVectorizer) else ""


def _match_other_steps(scope: Any, container: Any) -> None:
    """Mend what skl2onnx makes of the other steps, and refuse those that cannot be mended."""
    for step in [operator.raw_operator for operator in scope.operators.values()]:
        if fault := _how_step_differs(step, container):
            raise ValueError(
                f"skl2onnx's {type(step).__name__} would give other answers than this model: "
                f"{fault}, or convert fastmoc's classifier alone."
            )
    mend_vectorisers(scope, container)


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < _MIN_OPSET:
        raise ValueError(f"fastmoc's models need a target_opset of {_MIN_OPSET} or more.")
    _match_other_steps(scope, container)
    node = Graph(scope, container)
    model = operator.raw_operator.model_
    labels = model.labels
    margins = _margins(node, model, operator.inputs[0].full_name)

    # The first output is the prediction, which the thresholds decide.
    predicted, *outputs = operator.outputs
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
    _write_scores(node, scores, _classes(operator), outputs)


def _write_scores(node: Graph, scores: str, classes: np.ndarray, outputs: list[Any]) -> None:
    """As a dict for each row, a vector for each class, or a matrix: whichever the outputs are."""
    first = outputs[0]
    if isinstance(first.type, types.SequenceType):
        attribute = "classlabels_strings" if classes.dtype == object else "classlabels_int64s"
        keys = {attribute: classes.tolist()}
        singles = node("Cast", scores, to=TensorProto.FLOAT)  # ZipMap takes no other type.
        node("ZipMap", singles, output=first.full_name, op_domain="ai.onnx.ml", **keys)
        return
    scores = node("Cast", scores, to=types.guess_proto_type(first.type))
    if len(first.type.shape) == 1:
        for column, output in enumerate(outputs):
            node("Gather", scores, np.int64(column), axis=1, output=output.full_name)
        return
    node("Identity", scores, output=first.full_name)
    for output in outputs[1:]:
        node("Identity", classes, output=output.full_name)


def _set_shapes(operator: Any) -> None:
    model = operator.raw_operator.model_
    shape = operator.inputs[0].type.shape
    if len(operator.inputs) > 1 or len(shape) != 2 or shape[1] not in (None, model.n_features):
        raise ValueError(
            f"The model takes one input of shape [None, {model.n_features}]. Declare that in "
            "initial_types, or join the columns with a ColumnTransformer."
        )
    predicted, second, *_ = operator.outputs
    rows_by_classes = [shape[0], len(model.labels.classes)]
    if not isinstance(second.type, types.SequenceType) and second.type.shape != [None]:
        second.type.shape = rows_by_classes
    if model.labels.kind == "multilabel":
        predicted.set_type(types.Int64TensorType(rows_by_classes))
    else:
        predicted.set_type(_class_type(operator)(shape[:1]))


def _class_type(operator: Any) -> type:
    return types.StringTensorType if _classes(operator).dtype == object else types.Int64TensorType


def _parse(scope: Any, estimator: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """Declare the outputs that skl2onnx gives its own classifiers, under the same names."""
    check_is_fitted(estimator)
    operator = scope.declare_local_operator(get_model_alias(type(estimator)), estimator)
    operator.inputs = inputs
    options = scope.get_options(estimator, {"zipmap": True, "output_class_labels": False})
    if options["zipmap"] and options["output_class_labels"]:
        raise ValueError('The option "output_class_labels" needs "zipmap": False.')

    classes = _classes(operator)
    class_type = _class_type(operator)
    is_double = isinstance(inputs[0].type, types.DoubleTensorType)
    score_type = types.DoubleTensorType if is_double else types.FloatTensorType
    outputs = {"output_label" if options["zipmap"] else "label": class_type()}
    if options["zipmap"] == "columns":
        prefix = "s" if classes.dtype == object else "i"
        outputs |= {f"{prefix}{name}": score_type([None]) for name in classes.tolist()}
    elif options["zipmap"]:
        entry = types.DictionaryType(class_type([None]), types.FloatTensorType())
        outputs["output_probability"] = types.SequenceType(entry)
    else:
        outputs["probabilities"] = score_type()
    if options["output_class_labels"]:
        outputs["class_labels"] = class_type(classes.shape)
    for name, kind in outputs.items():
        operator.outputs.append(scope.declare_local_variable(name, kind))
    return operator.outputs


def _refuse_texts(scope: Any, estimator: Any, inputs: Any, custom_parsers: Any = None) -> NoReturn:
    raise ValueError(
        "ONNX has no operators that cut texts as fastmoc's TextVectorizer does. Fit the pipeline "
        "with scikit-learn's TfidfVectorizer, convert the classifier alone, or use fastmoc.save."
    )


update_registered_parser(TextVectorizer, _refuse_texts)
for _kind in _KINDS:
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
