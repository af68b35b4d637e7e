"""`prepare`: from the arguments of a `fit` to its `TrainingSet`."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmoc.data.blocks import Source
from fastmoc.data.checks import as_counts, number_groups
from fastmoc.data.errors import ParameterError
from fastmoc.data.sources import MemorySource, as_source
from fastmoc.model.history import History, KeptRows, hash_numbered
from fastmoc.prepare.false_alarms import as_false_alarms
from fastmoc.prepare.labels import column_labels
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.streams import sample_stream
from fastmoc.prepare.targets import Targets, label_first_fit
from fastmoc.prepare.training_set import TrainingSet, make_training_set


def prepare(
    X: Any,
    y: Any,
    sample_weight: Any,
    params: FitParams,
    false_alarms: Any = None,
    groups: Any = None,
) -> TrainingSet:
    """Check the data, and build its background unless `params` has one. X may be a `Source`."""
    source = as_source(X, sample_weight, y, params.n_threads)
    if isinstance(source, MemorySource):
        data = _of_memory(source, y, sample_weight is not None, params, groups)
    else:
        data = _of_stream(source, column_labels(y), params, groups)
    background = data.background
    if background.is_sample_left_out and not data.targets.has_negatives:
        raise ParameterError(
            "Positives alone need the background's sample of raw rows to set a threshold, and it "
            "was left out when its model was stored. Fit that model with keep_rows=True, or build "
            "a Background from the data.",
            "keep_rows",
        )
    background.check_matches("X", data.rows.width, data.feature_names, source.index_base)
    alarms = as_false_alarms(false_alarms, data.rows, background, data.feature_names)
    return data.with_alarms(alarms, params)


def _of_memory(
    source: MemorySource, y: Any, is_weighted: bool, params: FitParams, groups: Any
) -> TrainingSet:
    given_weights = source.weights
    if is_weighted:
        source = source.reweighted(as_counts(given_weights, len(given_weights)))
    rows = None
    if params.background is not None:
        rows = source.rows
        params.background.check_matches("X", rows.width, source.feature_names)
    labelling = label_first_fit(y, source.weights, params, rows)
    numbered = number_groups(groups, len(given_weights))
    group_numbers = None if numbered is None else numbered.positions
    data = make_training_set(source, Targets.of(labelling), params, groups=group_numbers)
    if not params.keeps_history:
        return data
    kept = KeptRows.of(data.rows, given_weights, groups=hash_numbered(numbered))
    return replace(data, history=History.of(kept, labelling.members, len(labelling.encoding)))


def _of_stream(
    source: Source, names: np.ndarray | None, params: FitParams, groups: Any
) -> TrainingSet:
    """`names` are those of the columns of a `y` that the blocks carry."""
    sample = sample_stream(source, params)
    kept = sample.kept
    numbered = number_groups(groups, sample.n_rows)
    group_numbers = None if numbered is None else numbered.positions
    if group_numbers is not None and sample.stream is None:
        group_numbers = group_numbers[sample.data_rows]

    # The background was made under the rare class and the class weights, so those are settled.
    sample.background.check_matches("X", kept.rows.width, source.feature_names)
    labelling = label_first_fit(kept.y, sample.weights, sample.params, kept.rows)
    if labelling.encoding.kind == "multilabel":
        labelling = replace(labelling, encoding=replace(labelling.encoding, columns=names))
    data = make_training_set(
        MemorySource(kept.rows, sample.weights, params.n_threads, source.feature_names),
        Targets.of(labelling),
        sample.params,
        groups=group_numbers,
        summary=lambda *_: sample.background,
        stream=sample.stream,
    )
    if not params.keeps_history:
        return data
    hashes = hash_numbered(numbered)
    rows = KeptRows.of(
        kept.rows,
        kept.weights,
        multiplicity=sample.multiplicity,
        groups=None if hashes is None else hashes[sample.data_rows],
    )
    return replace(data, history=History.of(rows, labelling.members, len(labelling.encoding)))
