"""`save` and `load`. docs/model-files.md defines the format."""

import os
from typing import Any

import fastmoc
from fastmoc.io import record_evidence, record_kernel, record_moment
from fastmoc.io.archive import Archive, is_archive, write_archive
from fastmoc.io.atomic import atomic_write
from fastmoc.io.record import Damaged, Record
from fastmoc.io.record_background import describe_background, read_background
from fastmoc.io.record_estimator import describe_estimator, restore_estimator

# Raise this whenever an earlier release would misread a file, and keep reading the old versions.
VERSION = 1

# Kinds go by their public names, so an estimator is imported only when a file holds it.
_ESTIMATORS = {
    "MomentClassifier": (record_moment.describe_moment, record_moment.restore_moment),
    "MomentClassifierCV": (record_moment.describe_search, record_moment.restore_search),
    "KernelMomentClassifier": (record_kernel.describe_kernel, record_kernel.restore_kernel),
    "EvidenceSVC": (record_evidence.describe_svc, record_evidence.restore_svc),
    "EvidenceOneClassSVM": (record_evidence.describe_one_class, record_evidence.restore_one_class),
}
_KINDS = ("Background", *_ESTIMATORS)


def save(obj: Any, path: str | os.PathLike[str], *, sample: bool = True) -> None:
    """Write a background or a fitted estimator to a file that every later release can open.

    The file holds no pickle. It appears whole or not at all, and a failure leaves an existing
    file as it was. A parameter that is not plain data, such as a callable, is left out with a
    warning.

    Parameters
    ----------
    obj : Background or fitted fastmoc estimator
    path : str or path
        Used as given: no suffix is added.
    sample : bool
        Whether to keep the raw rows of a background's sample. No score or threshold of a fitted
        model needs them; labels fitted later do.
    """
    kind = type(obj).__name__
    if kind not in _KINDS or type(obj) is not getattr(fastmoc, kind):
        raise TypeError(
            f"save(obj, path) takes a {', '.join(_KINDS[:-1])} or {_KINDS[-1]}, not a {kind}. "
            "For a pipeline or a subclass, use pickle or joblib."
        )
    if sample not in (True, False):
        raise ValueError(f"sample must be True or False, not {sample!r}.")
    if kind == "Background":
        fields = describe_background(obj, sample)
    else:
        fields = describe_estimator(obj, sample) | _ESTIMATORS[kind][0](obj)
    try:  # Better to hear of it now than when the file is all that is left.
        _restore(kind, Record(fields))
    except Damaged as error:
        raise ValueError(f"This {kind} cannot be saved: {error}. Fit it again.") from None
    with atomic_write(path) as file:
        write_archive(file, {"version": VERSION, "kind": kind, **fields})


def _restore(kind: str, record: Record) -> Any:
    if kind == "Background":
        return read_background(record)
    model = getattr(fastmoc, kind)()
    restore_estimator(model, record)
    _ESTIMATORS[kind][1](model, record)
    return model


def _find_novelty(manifest: Record) -> str | None:
    """What the file has that only a later release would know, if anything."""
    version = manifest.integer("version", 1)
    if version > VERSION:
        return f"format version {version}, and this release reads up to {VERSION}"
    kind = manifest["kind"]
    manifest.require(isinstance(kind, str), "kind", "is not a name")
    if kind not in _KINDS:
        return f"a {kind!r}, which this release lacks"
    if kind != "Background":
        known = getattr(fastmoc, kind)().get_params(deep=False)
        if unknown := manifest.record("parameters").fields.keys() - known:
            return f"the parameter {min(unknown)!r}, which this release lacks"
    return None


def load(path: str | os.PathLike[str]) -> Any:
    """Read a background or a fitted estimator that `save` wrote.

    Nothing in the file is executed, and every shape, index and number is checked first.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Background or fitted estimator

    Raises
    ------
    ValueError
        If the file is of another kind, is truncated or corrupt, or needs a later release.
    """
    name = os.fspath(path)
    with open(name, "rb") as file:
        if not file.seekable():
            raise ValueError(f"{name} is a pipe, and load needs to seek. Copy it to a file first.")
        if not is_archive(file):
            raise ValueError(
                f"{name} is {'not a fastmoc file' if file.tell() else 'empty'}. Give the path of "
                "a model or background that fastmoc saved."
            )
        try:
            archive = Archive(file)
            manifest = Record(archive.manifest())
            if novelty := _find_novelty(manifest):
                raise ValueError(
                    f"{name} comes from a newer fastmoc: it has {novelty}. Upgrade fastmoc."
                )
            return _restore(manifest["kind"], Record(archive.with_arrays(manifest.fields)))
        except (Damaged, RecursionError) as error:
            raise ValueError(f"{name} is damaged: {error}. Copy or save it again.") from None
