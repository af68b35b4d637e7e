"""`fastmoc train` and `fastmoc background`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import click
import numpy as np

from fastmoc.background.background import Background
from fastmoc.checks import as_rows
from fastmoc.cli.console import status
from fastmoc.cli.inputs import (
    Schema,
    check_classes,
    check_rereadable,
    is_large,
    scan_files,
    schema_of,
)
from fastmoc.cli.outputs import check_replaceable
from fastmoc.io.model_file import load, save
from fastmoc.io.svmlight import SvmlightFile
from fastmoc.io.svmlight_layout import Layout
from fastmoc.sources.blocks import Block, StreamSource
from fastmoc.training.params import MomentParams


def _load_background(path: str) -> Background:
    saved = load(path)
    background = saved if isinstance(saved, Background) else getattr(saved, "background_", None)
    if background is None:
        raise ValueError(f"{path} holds no background. Make one with 'fastmoc background'.")
    return background


def _check_layout(path: str, layout: Layout) -> None:
    if layout.n_features == 0:
        raise ValueError(f"{path}: no row has a feature; a row reads 'label index:value ...'")


def _is_labelled(path: str, layout: Layout, has_background: bool) -> bool:
    if layout.n_labels == 0 and not has_background:
        raise ValueError(
            f"{path}: no row has a label; label the rows, or if all are positives, pass "
            "--background"
        )
    return layout.n_labels != 0


def _labelled_blocks(file: SvmlightFile, is_labelled: bool) -> Iterator[Block]:
    start = 0
    for X, y in file.blocks():
        check_classes(file.path, y)
        yield Block(as_rows(X), np.ones(X.shape[0]), start, y if is_labelled else None)
        start += X.shape[0]


def train(
    data: str,
    output: str,
    *,
    background: str | None = None,
    zero_based: bool | None = None,
    n_features: int | None = None,
    multilabel: bool | None = None,
    like: str | None = None,
    stream: bool | None = None,
    scheduler: str | None = None,
    no_sample: bool = False,
    **parameters: Any,
) -> None:
    from fastmoc.estimators.moment import MomentClassifier  # `background` needs no scikit-learn.

    check_replaceable(output)
    model, schema = MomentClassifier(**parameters), Schema(zero_based, n_features, multilabel)
    # A bad option should not wait for a long read.
    n_threads = MomentParams(**parameters).n_threads
    schema = schema.like(like)
    if background is not None:
        given = model.background = _load_background(background)
        schema = schema.of_saved(background, given.n_features, given.index_base)
    if stream or scheduler:
        check_rereadable([data])

    with schema.advising(), ExitStack() as stack:
        file, X, y = schema.open(data), None, None
        if scheduler is not None:
            from fastmoc.cli.cluster import Cluster

            cluster = stack.enter_context(Cluster(scheduler))
            (layout,) = cluster.scan([data], schema, labels=True)
        elif stream or (stream is None and os.path.isfile(data) and is_large([data])):
            layout = file.layout
        else:
            (X, y), layout = file.read(), file.layout
            check_classes(data, y)
        _check_layout(data, layout)
        is_labelled = _is_labelled(data, layout, background is not None)
        status("Fitting")
        if scheduler is not None:
            model.fit(cluster.source([layout], is_labelled=is_labelled))
        elif X is None:
            model.fit(StreamSource(lambda: _labelled_blocks(file, is_labelled), n_threads))
        else:
            model.fit(X, y if is_labelled else None)

    fitted = model.background_
    if fitted.index_base is None:
        base = int(not layout.zero_based)
        model.background_ = fitted.replace(index_base=base)
        model.background = None if background is None else model.background_
    save(model, output, sample=not no_sample)
    n_labels = len(model.model_.labels.names)
    _report(output, f"{n_labels:,} label{'s' * (n_labels != 1)} from", [layout])


def build_background(
    paths: Sequence[str],
    output: str,
    *,
    zero_based: bool | None = None,
    n_features: int | None = None,
    like: str | None = None,
    scheduler: str | None = None,
    **parameters: Any,
) -> None:
    check_replaceable(output)
    check_rereadable(paths)
    schema = Schema(zero_based, n_features).like(like)
    with ExitStack() as stack:
        cluster = None
        if scheduler is not None:
            from fastmoc.cli.cluster import Cluster

            cluster = stack.enter_context(Cluster(scheduler))
        layouts = scan_files(paths, schema, cluster.scan if cluster else None)
        _check_layout(paths[0], layouts[0])
        parameters["index_base"] = int(not layouts[0].zero_based)
        files = [schema_of(layout).open(path) for path, layout in zip(paths, layouts, strict=True)]

        def blocks() -> Iterator[Any]:
            return (X for file in files for X in file.feature_blocks())

        if cluster is not None:
            source = cluster.source(layouts, is_labelled=False)
            background = Background.from_data(source, **parameters)
        else:
            held = blocks if is_large(paths) else list(blocks())
            background = Background.from_blocks(held, **parameters)
    save(background, output)
    _report(output, "a background of", layouts)


def _report(output: str, what: str, layouts: list[Layout]) -> None:
    status()
    n_rows, first = sum(layout.n_rows for layout in layouts), layouts[0]
    click.echo(
        f"{output}: {what} {n_rows:,} rows and {first.n_features:,} features, "
        f"counted from {int(not first.zero_based)}",
        # A model piped to standard output must stay whole.
        err=not os.path.isfile(output),
    )
