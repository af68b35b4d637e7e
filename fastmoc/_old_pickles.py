"""Opens the pickles of release 0.1.0, which name its private classes and hold their attributes.

`install` lets pickle find each of those names, whether or not its module or class still exists.
`upgrade` then turns a public object's old state into the record that a new pickle holds. The
fixtures in tests/released pin both. `import fastmoc` runs this file, so NumPy is imported late.
"""

import sys
from enum import Enum
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import fastmoc

_OLD_CLASSES = {
    "fastmoc.background.background": ("Background",),
    "fastmoc.background.factors": ("Factors",),
    "fastmoc.background.moments": ("Moments",),
    "fastmoc.background.precision": ("Precision",),
    "fastmoc.background.sample": ("Sample",),
    "fastmoc.background.summary": ("Summary",),
    "fastmoc.background.svd": ("CenteredSVD",),
    "fastmoc.columns": ("Columns",),
    "fastmoc.decision.profile": ("Profile",),
    "fastmoc.estimators.evidence_one_class": ("EvidenceOneClassSVM",),
    "fastmoc.estimators.evidence_svc": ("EvidenceSVC",),
    "fastmoc.estimators.kernel": ("KernelMomentClassifier",),
    "fastmoc.estimators.moment": ("MomentClassifier",),
    "fastmoc.estimators.moment_cv": ("MomentClassifierCV",),
    "fastmoc.estimators.path": ("MomentPath",),
    "fastmoc.kernels.basis": ("Basis", "KernelModel"),
    "fastmoc.kernels.functions": ("Kernel",),
    "fastmoc.rows": ("Rows",),
    "fastmoc.solvers.dual": ("Stopping",),
    "fastmoc.solvers.forms": ("Form",),
    "fastmoc.solvers.linear": ("LinearModel",),
    "fastmoc.solvers.solution": ("Outcome", "Solution"),
    "fastmoc.training.label": ("Label",),
    "fastmoc.training.targets": ("Scheme",),
}

Record = dict[str, Any]


class _OldObject:
    """Takes the attributes of an object whose class is gone."""


_OldOutcome = Enum("_OldOutcome", "SOLVED MEAN_DIRECTION CONSTANT NO_POSITIVES NO_NEGATIVES")


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _OLD_CLASSES:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        spec = spec or ModuleSpec(name, None)
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Runs a module as usual, if it still exists, and has it answer for the classes it lost."""

    def __init__(self, usual: Any) -> None:
        self.usual = usual

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        if self.usual is not None:
            module.__loader__ = module.__spec__.loader = self.usual
            self.usual.exec_module(module)
        module.__getattr__ = lambda name: _old_class(module, name)


def _old_class(module: ModuleType, name: str) -> type:
    if name not in _OLD_CLASSES[module.__name__]:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    if name in fastmoc.__all__:
        return getattr(fastmoc, name)
    return _OldOutcome if name == "Outcome" else _OldObject


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _bare(value: Any) -> Any:
    """A private object's attributes, free of whatever its class has become."""
    if isinstance(value, list | tuple):
        return list(map(_bare, value))
    if not type(value).__module__.startswith("fastmoc.") or isinstance(value, Enum):
        return value
    return SimpleNamespace(**{name: _bare(item) for name, item in vars(value).items()})


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """The state as this release pickles it. That of an unfitted estimator needs no change."""
    from fastmoc.pickling import RECORD

    state = dict(state)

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
        record = {"n_features": int(columns.width), "columns": columns.index}
        record |= {name.strip("_"): take(name) for name in ("singular_values", "_vectors", "_mean")}
    else:
        return state
    return state | {RECORD: record | {"version": 1}}


def _matrix(rows: Any) -> Record:
    if rows.is_dense:
        return {"dense": rows.data.reshape(len(rows.indptr) - 1, rows.width)}
    return {"values": rows.data, "columns": rows.indices, "starts": rows.indptr}


def _background(summary: Any, feature_names: Any, index_base: Any) -> Record:
    moments, sample = summary.moments, summary.sample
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
        "sample": sample and _matrix(sample.rows) | {"weights": sample.weights},
    }


def _classifier(take: Any) -> Record:
    background = take("background_")
    record = {
        "n_features": int(take("n_features_in_")),
        "background": background,
        "feature_names": take("feature_names_in_"),
        "labels": _labels(take),
    }
    for name in ("classes_", "gamma_", "_slopes", "_evens", "_knees"):
        take(name)
    if (model := take("_model")) is None:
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


def _end_to_end(objects: list[Any], name: str, dtype: str = "f8") -> Record:
    import numpy as np

    parts = [getattr(each, name) for each in objects]
    starts = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    return {"values": np.concatenate(parts).astype(dtype), "starts": starts}


def _labels(take: Any) -> Record:
    import numpy as np

    scheme, profiles = take("_scheme"), take("_profiles")
    bins, sides = _end_to_end(profiles, "bins"), ("lowest", "highest", "negatives", "positives")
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

    linear, starts, l1_max = take("_linear"), take("_starts"), take("_l1_max")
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
    if isinstance(l1_max, list):
        label, form = l1_max
        if form.C is None:
            extra = {"weights": label.weights, "nu": float(form.nu)}
            record["positives"] = _matrix(label.rows) | extra
        l1_max = None if form.C is None else _l1_max_at_cost(linear.precision, label, form.C)
    record["l1_max"] = None if l1_max is None else np.array(l1_max, np.float64)
    if starts:
        mixing = _column(starts, "mixing")
        record["warm_starts"] = {
            "dual": _end_to_end(starts, "dual"),
            "slots": _end_to_end(starts, "slots", "u4"),
            "values": _end_to_end(starts, "values"),
            "along_factors": mixing[:, :-2].copy(),
            "along_mean": mixing[:, -1],
            "rho": _column(starts, "rho"),
        }
    if (best := take("best_params_")) is not None:
        score, results = np.array(take("best_score_"), np.float64), take("cv_results_")
        record |= {"best_params": best, "best_score": score, "cv_results": results}
    return record


def _l1_max_at_cost(precision: Any, label: Any, C: float) -> float:
    """The largest entry of C Σ s (x - m), in size."""
    import numpy as np

    rows, weights, mean = label.rows, label.weights, precision.mean / precision.scale
    if precision.shift is not None:
        mean = mean + precision.shift
    sums = np.bincount(rows.indices, rows.data * weights.repeat(np.diff(rows.indptr)), len(mean))
    return C if np.isinf(C) else C * np.abs(sums - weights.sum() * mean).max(initial=0.0)


def _svm(take: Any) -> Record:
    import numpy as np

    shift, scale = take("shift_"), take("scale_")
    scale = np.ones(len(shift)) if scale is None else scale
    changed = np.flatnonzero((shift != 0) | (scale != 1)).astype(np.uint32)
    scaling = {"shift": shift[changed], "scale": scale[changed]}
    numbers = {name: take(f"{name}_") for name in ("C", "gamma", "sharpness", "nu", "offset")}
    same = ("evidence_grid", "classes", "support_counts")
    intercept, vectors = take("intercept_"), take("support_vectors_")
    if isinstance(vectors, np.ndarray):
        rows = {"dense": vectors}
    else:
        columns, starts = vectors.indices.astype(np.uint32), vectors.indptr.astype(np.int64)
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
