"""Opens the pickles of release 0.1, which name its private classes and hold their attributes.

`install` lets pickle find the modules that are gone. `upgrade` then turns a public object's old
state into the record that a new pickle holds. `import fastmoc` runs this file, so NumPy is
imported late.
"""

import sys
from enum import Enum
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

# The modules that are gone, and their classes. Those pickles also name `Factors`, `Moments` and
# the public classes that are not listed here, at their present places.
_OLD_MODULES = {
    "background.precision": ("Precision",),
    "background.sample": ("Sample",),
    "background.summary": ("Summary",),
    "columns": ("Columns",),
    "decision": (),
    "decision.profile": ("Profile",),
    "estimators.evidence_one_class": ("EvidenceOneClassSVM",),
    "estimators.evidence_svc": ("EvidenceSVC",),
    "estimators.moment_cv": ("MomentClassifierCV",),
    "kernels.basis": ("Basis", "KernelModel"),
    "kernels.functions": ("Kernel",),
    "rows": ("Rows",),
    "solvers": (),
    "solvers.dual": ("Stopping",),
    "solvers.forms": ("Form",),
    "solvers.linear": ("LinearModel",),
    "solvers.solution": ("Outcome", "Solution"),
    "training.label": ("Label",),
    "training.targets": ("Scheme",),
}

Record = dict[str, Any]


class OldObject:
    """Takes the attributes of an object whose class is gone."""


_OldOutcome = Enum("_OldOutcome", "SOLVED MEAN_DIRECTION CONSTANT NO_POSITIVES NO_NEGATIVES")


def _old_class(module: str, name: str) -> type:
    if name not in _OLD_MODULES[module]:
        raise AttributeError(f"module 'fastmoc.{module}' has no attribute {name!r}")
    if module.startswith("estimators."):
        return getattr(sys.modules["fastmoc"], name)
    return _OldOutcome if name == "Outcome" else OldObject


def install() -> None:
    for module in _OLD_MODULES:
        stub = ModuleType(f"fastmoc.{module}")
        vars(stub)["__getattr__"] = partial(_old_class, module)
        sys.modules[stub.__name__] = stub


def _bare(value: Any) -> Any:
    """A private object's attributes, free of whatever its class has become."""
    if isinstance(value, list | tuple):
        return list(map(_bare, value))
    if not type(value).__module__.startswith("fastmoc.") or isinstance(value, Enum):
        return value
    return SimpleNamespace(**{name: _bare(item) for name, item in vars(value).items()})


def upgrade(state: dict[str, Any]) -> Record | None:
    """Move the fitted attributes out of the state, into a record. Without any, return None."""

    def take(name: str) -> Any:
        return _bare(state.pop(name, None))

    if "_summary" in state:
        record = _background(take("_summary"), take("_feature_names"), take("_index_base"))
    elif "_profiles" in state:
        record = _classifier(take)
    elif "support_vectors_" in state and "shift_" in state:
        record = _svm(take)
    elif "_vectors" in state:
        columns = take("_columns")
        record = {
            "n_features": int(columns.width),
            "columns": columns.index,
            "singular_values": take("singular_values"),
            "vectors": take("_vectors"),
            "mean": take("_mean"),
        }
    else:
        return None
    return record | {"version": 1}


def _matrix(rows: Any) -> Record:
    if rows.is_dense:
        return {"dense": rows.data.reshape(len(rows.indptr) - 1, rows.width)}
    return {"values": rows.data, "columns": rows.indices, "starts": rows.indptr}


def _background(summary: Any, feature_names: Any, index_base: Any) -> Record:
    moments = summary.moments
    sample = None
    if summary.sample is not None:
        sample = _matrix(summary.sample.rows) | {"weights": summary.sample.weights}
    return {
        "n_features": int(moments.columns.width),
        "n_samples": float(moments.total),
        "feature_names": feature_names,
        "index_base": None if index_base is None else int(index_base),
        "columns": moments.columns.index,
        "unit": float(moments.unit),
        "mean": moments.mean,
        "variance": moments.variance,
        "diag": summary.diag,
        "factor_slots": summary.factors.loaded.index,
        "factors": summary.factors.loadings,
        "sample": sample,
    }


def _classifier(take: Any) -> Record:
    background = take("background_")
    record = {
        "n_features": int(take("n_features_in_")),
        "background": background,
        "feature_names": take("feature_names_in_"),
        "labels": _labels(take),
    }
    # The record has no place for these, so they are only removed from the state.
    for name in ("classes_", "gamma_", "_slopes", "_evens", "_knees"):
        take(name)
    model = take("_model")
    if model is None:
        return record | _linear(take, background)
    kernel = model.basis.kernel
    return record | {
        "scaling": _scaling(model.basis.precision, background),
        "kernel": str(kernel.name),
        "gamma": kernel.gamma,
        "degree": kernel.degree,
        "coef0": kernel.coef0,
        "landmarks": _matrix(model.basis.rows),
        "coef": model.coef,
        "offset": model.offsets,
    }


def _column(objects: list[Any], name: str, dtype: type = float) -> Any:
    import numpy as np

    return np.array([getattr(each, name) for each in objects], dtype)


def _end_to_end(objects: list[Any], name: str) -> Record:
    import numpy as np

    parts = [getattr(each, name) for each in objects]
    starts = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    return {"values": np.concatenate(parts), "starts": starts}


def _labels(take: Any) -> Record:
    import numpy as np

    scheme = take("_scheme")
    profiles = take("_profiles")
    bins = _end_to_end(profiles, "bins")
    sides = ("lowest", "highest", "negatives", "positives")
    same = ("slope", "knee", "prior", "negative_grain", "positive_grain")
    return {
        "task": scheme.kind,
        "classes": scheme.classes,
        "rare_class": int(scheme.rare),
        "predicts_sparse": bool(scheme.is_sparse),
        "cut": take("_cuts"),
        "dual_gap": np.array(take("dual_gap_"), np.float64, ndmin=1),
        "n_iter": np.array(take("n_iter_"), np.int64, ndmin=1),
        "even_odds": _column(profiles, "even"),
        "negative_mean": _column(profiles, "mean"),
        "negative_variance": _column(profiles, "variance"),
        "is_measured": _column(profiles, "is_measured", bool),
        **{name: _column(profiles, name) for name in same},
        "bin_starts": bins["starts"],
        **{f"bin_{side}": bins["values"][:, j] for j, side in enumerate(sides)},
    }


def _scaling(precision: Any, background: Any) -> Record:
    index = precision.columns.index
    return {
        "ridge": float(precision.ridge),
        "extra_columns": None if index is None else index[len(background.moments.columns) :],
        "scale": precision.scale,
        "unseen_scale": float(precision.unseen_scale),
        "scaled_mean": precision.mean,
        "shift": precision.shift,
    }


def _linear(take: Any, background: Any) -> Record:
    import numpy as np

    linear = take("_linear")
    take("_starts")  # The record has no place for it.
    record = {
        "weights": {
            "scaling": _scaling(linear.precision, background),
            "sparse": _matrix(linear.sparse_part),
            "along_factors": linear.mixing[:, :-2].copy(),
            "offset": linear.mixing[:, -2].copy(),
            "along_mean": linear.mixing[:, -1].copy(),
        },
        "C": np.array(take("C_"), np.float64, ndmin=1),
    }

    # Until it was asked for, l1_max was kept as the label and the form that it is found from.
    l1_max = take("_l1_max")
    if isinstance(l1_max, list):
        label, form = l1_max
        if form.C is None:
            extra = {"weights": label.weights, "nu": float(form.nu)}
            record["positives"] = _matrix(label.rows) | extra
            l1_max = None
        else:
            l1_max = _l1_max_at_cost(linear.precision, label, form.C)
    record["l1_max"] = None if l1_max is None else np.array(l1_max, np.float64)

    best = take("best_params_")
    if best is not None:
        score = np.array(take("best_score_"), np.float64)
        results = take("cv_results_")
        record |= {"best_params": best, "best_score": score, "cv_results": results}
    return record


def _l1_max_at_cost(precision: Any, label: Any, C: float) -> float:
    """The largest entry of C Σ s (x - m), in size."""
    import numpy as np

    rows = label.rows
    weights = label.weights
    mean = precision.mean / precision.scale
    if precision.shift is not None:
        mean = mean + precision.shift
    sums = np.bincount(rows.indices, rows.data * weights.repeat(np.diff(rows.indptr)), len(mean))
    return C if np.isinf(C) else C * np.abs(sums - weights.sum() * mean).max(initial=0.0)


def _svm(take: Any) -> Record:
    import numpy as np

    shift = take("shift_")
    scale = take("scale_")
    if scale is None:
        scale = np.ones(len(shift))
    changed = np.flatnonzero((shift != 0) | (scale != 1)).astype(np.uint32)
    scaling = {"shift": shift[changed], "scale": scale[changed]}
    numbers = {name: take(f"{name}_") for name in ("C", "gamma", "sharpness", "nu", "offset")}
    same = ("evidence_grid", "classes", "support_counts")
    intercept = take("intercept_")
    vectors = take("support_vectors_")
    if isinstance(vectors, np.ndarray):
        rows = {"dense": vectors}
    else:
        columns = vectors.indices.astype(np.uint32)
        starts = vectors.indptr.astype(np.int64)
        rows = {"values": vectors.data, "columns": columns, "starts": starts}
    return {
        "n_features": int(take("n_features_in_")),
        "feature_names": take("feature_names_in_"),
        "log_evidence": np.array(take("log_evidence_"), np.float64),
        "support": take("support_").astype(np.int64),
        "support_vectors": rows,
        "dual_coef": take("dual_coef_")[0],
        "intercept": None if intercept is None else float(intercept[0]),
        "scaling": {"n_features": len(shift), "columns": changed, **scaling},
        **{name: float(value) for name, value in numbers.items() if value is not None},
        **{name: take(f"{name}_") for name in same},
    }
