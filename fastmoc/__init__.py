"""Find rare classes in large sparse data, from the moments of the negatives."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that `fastmoc --help` loads neither Numba nor scikit-learn.
_HOMES = {
    "Background": "background.background",
    "EvidenceOneClassSVM": "estimators.evidence_one_class",
    "EvidenceSVC": "estimators.evidence_svc",
    "KernelMomentClassifier": "estimators.kernel",
    "MomentClassifier": "estimators.moment",
    "MomentClassifierCV": "estimators.moment_cv",
    "centered_svd": "background.svd",
    "export_liblinear": "io.liblinear",
    "load": "io.model_file",
    "moment_path": "estimators.path",
    "read_svmlight": "io.svmlight",
    "read_svmlight_blocks": "io.svmlight",
    "save": "io.model_file",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastmoc' has no attribute {name!r}")
    return getattr(import_module(f"fastmoc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
