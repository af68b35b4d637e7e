"""Find rare classes in large sparse data, from the moments of the negatives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastmoc.records import old_pickles

if TYPE_CHECKING:
    from fastmoc.background.background import Background as Background
    from fastmoc.background.svd import CenteredSVD as CenteredSVD
    from fastmoc.background.svd import centered_svd as centered_svd
    from fastmoc.estimators.evidence import EvidenceOneClassSVM as EvidenceOneClassSVM
    from fastmoc.estimators.evidence import EvidenceSVC as EvidenceSVC
    from fastmoc.estimators.kernel import KernelMomentClassifier as KernelMomentClassifier
    from fastmoc.estimators.moment import MomentClassifier as MomentClassifier
    from fastmoc.estimators.moment import MomentClassifierCV as MomentClassifierCV
    from fastmoc.estimators.path import MomentPath as MomentPath
    from fastmoc.estimators.path import moment_path as moment_path
    from fastmoc.estimators.review import Review as Review
    from fastmoc.estimators.svc import RareSVC as RareSVC
    from fastmoc.io.liblinear import export_liblinear as export_liblinear
    from fastmoc.io.model_file import load as load
    from fastmoc.io.model_file import save as save
    from fastmoc.io.svmlight import read_svmlight as read_svmlight
    from fastmoc.io.svmlight import read_svmlight_blocks as read_svmlight_blocks

# Names are imported on first use, so that `fastmoc --help` loads neither Numba nor scikit-learn.
_HOMES = {
    "Background": "background.background",
    "CenteredSVD": "background.svd",
    "EvidenceOneClassSVM": "estimators.evidence",
    "EvidenceSVC": "estimators.evidence",
    "KernelMomentClassifier": "estimators.kernel",
    "MomentClassifier": "estimators.moment",
    "MomentClassifierCV": "estimators.moment",
    "MomentPath": "estimators.path",
    "RareSVC": "estimators.svc",
    "Review": "estimators.review",
    "centered_svd": "background.svd",
    "export_liblinear": "io.liblinear",
    "load": "io.model_file",
    "moment_path": "estimators.path",
    "read_svmlight": "io.svmlight",
    "read_svmlight_blocks": "io.svmlight",
    "save": "io.model_file",
}
_PUBLIC_MODULES = ("datasets", "evidence", "plotting")
__all__ = list(_HOMES)

old_pickles.install()


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("fastmoc")
    if name in _PUBLIC_MODULES:
        return import_module(f"fastmoc.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastmoc' has no attribute {name!r}")
    return getattr(import_module(f"fastmoc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_PUBLIC_MODULES]
