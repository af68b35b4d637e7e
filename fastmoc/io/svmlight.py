"""Read svmlight and LIBSVM files. docs/svmlight.md gives the format."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastmoc.io.svmlight_file import BLOCK_SIZE, FilePath, Labels, SvmlightFile, Switch
from fastmoc.io.svmlight_text import SvmlightError

__all__ = ["SvmlightError", "SvmlightFile", "read_svmlight", "read_svmlight_blocks"]


def read_svmlight(
    path: FilePath,
    *,
    like: FilePath | None = None,
    zero_based: Switch = "auto",
    n_features: int | None = None,
    multilabel: Switch = "auto",
    n_labels: int | None = None,
    dtype: DTypeLike = np.float64,
) -> tuple[sparse.csr_matrix, Labels]:
    """Read a binary, multiclass or multi-label svmlight file.

    Parameters
    ----------
    path : str or path-like
        The file. A name that ends in .gz, .bz2 or .xz is decompressed.
    like : str or path-like, optional
        Another file, usually the training file, whose columns this one must share. It is scanned
        for whichever of the next four options are not given.
    zero_based : bool or "auto", default="auto"
        Whether the first feature has index 0 or 1. "auto" takes 0 if the file has that index or a
        header, and otherwise 1; with `n_features` it raises an error rather than assume 1.
    n_features : int, optional
        The width of `X`. Features beyond it are ignored. By default, what the file needs.
    multilabel : bool or "auto", default="auto"
        Whether `y` is an indicator matrix. With "auto" it is if the file has a header, or any row
        has no label or several.
    n_labels : int, optional
        The width of the indicator matrix. Labels beyond it are ignored. Implies `multilabel`.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the values in `X`.

    Returns
    -------
    X : scipy.sparse.csr_matrix of shape (n_samples, n_features)
        With sorted indices, 32 bits wide where they fit.
    y : ndarray of shape (n_samples,) or csr_matrix of shape (n_samples, n_labels)
        The labels, as int64 if all are integers and otherwise as float64. For a multi-label file,
        a matrix with a 1 in column j of each row that has label j.

    Raises
    ------
    ValueError
        If the file is malformed. The message names the file, the line and the cause.
    """
    options = _options(like, zero_based, n_features, multilabel, n_labels)
    return SvmlightFile(path, dtype=dtype, **options).read()


def read_svmlight_blocks(
    path: FilePath,
    *,
    return_y: bool = False,
    block_size: int = BLOCK_SIZE,
    like: FilePath | None = None,
    zero_based: Switch = "auto",
    n_features: int | None = None,
    multilabel: Switch = "auto",
    n_labels: int | None = None,
    dtype: DTypeLike = np.float64,
) -> Callable[[], Iterator[Any]]:
    """Return a function that reads an svmlight file in blocks of rows, afresh on each call.

    The blocks stack to what `read_svmlight` returns. To that end, the first call scans the file
    for its index base, its width and its kind of label.

    Parameters
    ----------
    path : str or path-like
        The file. A name that ends in .gz, .bz2 or .xz is decompressed.
    return_y : bool, default=False
        Whether each block is a pair `X, y`, or `X` alone as `Background.from_blocks` takes it.
    block_size : int, default=2**24
        Roughly how many characters of text make a block, up to 2**27. Rows are never split.
    like, zero_based, n_features, multilabel, n_labels, dtype
        As in `read_svmlight`.

    Returns
    -------
    blocks : callable
        Takes no arguments and returns an iterator over the blocks.
    """
    options = _options(like, zero_based, n_features, multilabel, n_labels)
    file = SvmlightFile(path, dtype=dtype, block_size=block_size, **options)
    return file.blocks if return_y else file.feature_blocks


def _options(
    like: FilePath | None,
    zero_based: Switch,
    n_features: int | None,
    multilabel: Switch,
    n_labels: int | None,
) -> dict[str, Any]:
    if like is not None:
        layout = SvmlightFile(like, zero_based=zero_based, multilabel=multilabel).layout
        zero_based = layout.zero_based
        n_features = layout.n_features if n_features is None else n_features
        n_labels = layout.n_labels if n_labels is None else n_labels
    return {
        "zero_based": zero_based,
        "n_features": n_features,
        "multilabel": multilabel,
        "n_labels": n_labels,
    }
