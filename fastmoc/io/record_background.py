"""The records of a matrix and of a background."""

import numpy as np

from fastmoc.background.background import Background
from fastmoc.background.factors import Factors
from fastmoc.background.moments import Moments
from fastmoc.checks import MAX_WIDTH
from fastmoc.columns import Columns
from fastmoc.io.record import POSITIVE, Fields, Record
from fastmoc.io.record_values import encode, read_names
from fastmoc.matrix import CsrRows, DenseRows, Matrix, WeightedRows


def describe_rows(rows: Matrix) -> Fields:
    if isinstance(rows, DenseRows):
        return {"dense": rows.data}
    return {"values": rows.data, "columns": rows.indices, "starts": rows.indptr}


def read_rows(record: Record, width: int) -> Matrix:
    """At least one row, with all that `Rows` promises to compiled loops."""
    if record.has("dense"):
        dense = record.floats("dense", (None, width), or_single=True)
        record.require(dense.size, "dense", "is empty")
        return DenseRows(np.ascontiguousarray(dense))
    indices = record.indices("columns", width)
    values = record.floats("values", indices.shape, or_single=True)
    starts = record.starts("starts", None, len(indices))
    record.require(len(starts) > 1, "starts", "has no rows")
    cells = (np.arange(len(starts) - 1) * width).repeat(np.diff(starts))
    cells += indices
    cells.sort()
    record.require((cells[1:] != cells[:-1]).all(), "columns", "repeats an index within a row")
    return CsrRows(values, indices, starts, width)


def read_columns(record: Record, name: str, width: int) -> Columns:
    return Columns(width, record.distinct_indices(name, width) if record.has(name) else None)


def describe_background(background: Background, with_sample: bool) -> Fields:
    summary = background
    moments, sample = summary.moments, summary.sampled if with_sample else None
    return {
        "n_features": int(background.n_features),
        "n_samples": float(moments.total),
        "feature_names": encode(background.feature_names),
        "index_base": None if background.index_base is None else int(background.index_base),
        "columns": moments.columns.index,
        "unit": float(moments.unit),
        "mean": moments.mean,
        "variance": moments.variance,
        "diag": summary.residual,
        "factor_slots": summary.low_rank.loaded.index,
        "factors": summary.low_rank.loadings,
        "sample": sample and {**describe_rows(sample.rows), "weights": sample.weights},
    }


def _read_sample(record: Record, width: int) -> WeightedRows:
    rows = read_rows(record, width)
    return WeightedRows(rows, record.floats("weights", (len(rows),), POSITIVE))


def read_background(record: Record) -> Background:
    width = record.integer("n_features", 1, MAX_WIDTH)
    columns = read_columns(record, "columns", width)
    per_slot = (len(columns),)
    moments = Moments(
        columns=columns,
        total=record.number("n_samples", POSITIVE),
        mean=record.floats("mean", per_slot),
        variance=record.floats("variance", per_slot, 0.0),
        unit=record.number("unit", POSITIVE),
    )
    loaded = read_columns(record, "factor_slots", len(columns))
    parts = {
        "moments": moments,
        "residual": record.floats("diag", per_slot, 0.0),
        "low_rank": Factors(loaded, record.floats("factors", (len(loaded), None))),
        "sampled": _read_sample(record.record("sample"), width) if record.has("sample") else None,
    }
    names = read_names(record, "feature_names", width) if record.has("feature_names") else None
    return Background.from_parts(
        **parts, feature_names=names, index_base=record.choice("index_base", [None, 0, 1])
    )
