"""Saved models and backgrounds: `fastmoc inspect`, `fastmoc export`, and loading one to score."""

from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from fastmoc.background.background import Background
from fastmoc.io.liblinear import export_liblinear
from fastmoc.io.model_file import load


def load_model(path: str) -> Any:
    model = load(path)
    if isinstance(model, Background):
        raise ValueError(f"{path} is a background, not a model. Pass it to train --background.")
    return model


def index_base(model: Any) -> int | None:
    return getattr(getattr(model, "background_", None), "index_base", None)


def label_names(labels: np.ndarray) -> list[str]:
    """Labels as svmlight files have them: True and 1.0 are both 1."""
    return [name if isinstance(name, str) else str(int(name)) for name in labels.tolist()]


def _linear_only(model: Any, path: str, what: str) -> None:
    if not hasattr(model, "top_features"):
        raise ValueError(f"{what} needs a linear model, and {path} is a {type(model).__name__}.")


def _background_facts(background: Background) -> Iterator[tuple[str, Any]]:
    sample, base = background.sampled, background.index_base
    yield "features", background.n_features
    yield "index base", "unknown" if base is None else base
    yield "background rows", f"{background.n_samples:.15g}"
    yield "background rank", background.rank
    yield "raw rows held", 0 if sample is None else len(sample.rows)


def _model_facts(model: Any) -> Iterator[tuple[str, Any]]:
    scheme = model.model_.labels if hasattr(model, "model_") else None
    if scheme is not None:
        yield "task", scheme.kind
    if hasattr(model, "classes_"):
        yield "classes", " ".join(label_names(model.classes_))
    if scheme is not None and scheme.kind == "binary":
        yield "rare class", label_names(scheme.names)[0]
        yield "fpr bound", f"{model.fpr_bound_:.4g} ({model.fpr_bound_source_} variance)"
    if isinstance(getattr(model, "background_", None), Background):
        yield from _background_facts(model.background_)
    else:
        yield "features", model.n_features_in_
    if hasattr(model, "dual_gap_"):
        yield "duality gap", f"{np.max(model.dual_gap_):.3g}"
    for name, value in model.get_params(deep=False).items():
        if value is not None and name != "background":
            yield name, value
    for name, value in getattr(model, "best_params_", {}).items():
        yield f"best {name}", value


def _top_features(model: Any, count: int) -> Iterator[tuple[str, str]]:
    labels, base = model.model_.labels.names, index_base(model) or 0
    for label, name in zip(labels.tolist(), label_names(labels), strict=True):
        pairs = (
            f"{feature if isinstance(feature, str) else feature + base}:{weight:.4g}"
            for feature, weight in model.top_features(count, label=label)
        )
        yield f"top of {name}", " ".join(pairs)


def inspect(path: str, top_features: int | None) -> None:
    saved = load(path)
    facts = [("kind", type(saved).__name__)]
    facts += _background_facts(saved) if isinstance(saved, Background) else _model_facts(saved)
    if top_features:
        _linear_only(saved, path, "--top-features")
        facts += _top_features(saved, top_features)
    width = max(len(name) for name, _ in facts)
    click.echo("\n".join(f"{name:<{width}}  {value}" for name, value in facts))


def export(path: str, output: str) -> None:
    model = load_model(path)
    _linear_only(model, path, "LIBLINEAR's format")
    export_liblinear(model, output)
