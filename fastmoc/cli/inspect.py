"""`fastmoc inspect` and `fastmoc export`: a saved file, shown to a person or to LIBLINEAR."""

import os
from collections.abc import Iterator

import click

from fastmoc.background.background import Background
from fastmoc.cli.console import printable, spell
from fastmoc.cli.figures import print_report
from fastmoc.cli.predictor import EvidenceModel, Predictor, name_labels, read_estimator
from fastmoc.io.liblinear import write_liblinear
from fastmoc.io.model_file import SavedModel, read_file
from fastmoc.io.vectorizer import SavedText, TextStep, VocabularyStep
from fastmoc.model.fitted import FittedModel, LinearModel
from fastmoc.model.linear import LinearScorer
from fastmoc.model.thresholds import false_positive_bound
from fastmoc.records.header import kind_of
from fastmoc.review.saved import SavedReview, read_review


def _kind(saved: SavedModel | Background) -> str:
    return saved.kind if isinstance(saved, SavedModel) else "Background"


def _linear_model(saved: SavedModel | Background, path: str, what: str) -> LinearModel:
    model = saved.model if isinstance(saved, SavedModel) else None
    if model is not None and isinstance(model.scorer, LinearScorer):
        return model
    raise ValueError(f"{what} needs a linear model, and {path} is a {_kind(saved)}.")


Facts = Iterator[tuple[str, object]]


def _background_facts(background: Background) -> Facts:
    base = background.index_base
    yield "features", background.n_features
    yield "index base", "unknown" if base is None else base
    yield "background rows", f"{background.n_samples:.15g}"
    yield "background rank", background.rank


def _count_raw_rows(saved: SavedModel | Background) -> int:
    """Those of the samples, the history, and any landmarks or support vectors."""
    if isinstance(saved, Background):
        return len(saved.sampled or ())
    if (model := saved.model) is None:
        return len(saved.attributes["support_"])
    backgrounds = {model.background, saved.parameters.get("background") or model.background}
    n_landmarks = 0 if isinstance(model.scorer, LinearScorer) else len(model.scorer.basis)
    n_kept = 0
    if model.history is not None:
        n_kept = len(model.history.rows) + sum(len(each.rows) for each in model.history.checks)
    return sum(map(_count_raw_rows, backgrounds)) + n_landmarks + n_kept


def _review_facts(saved: SavedReview) -> Facts:
    yield "kind", "Review"
    yield "features", saved.width
    yield "pool rows", len(saved.checksums)
    yield "rows read", len(saved.answers.rows)
    yield "relevant", saved.answers.labels.sum()
    yield "skipped", len(saved.answers.skipped)
    yield "raw rows held", len(saved.query or ())


def _parameter_facts(saved: SavedModel) -> Facts:
    for name, value in sorted(saved.parameters.items()):
        if value is not None and name not in ("background", "verbose"):
            yield name, spell(value) if isinstance(value, str) else value
    for name, value in saved.attributes.get("best_params_", {}).items():
        yield f"best {name}", value


def _model_facts(path: str, model: FittedModel) -> Facts:
    predictor = Predictor(path, model, 1)
    yield "task", model.labels.kind
    yield "classes", " ".join(spell(name, " ") for name in predictor.class_names)
    if model.labels.kind == "binary":
        calibration = model.calibrations[0]
        bound = false_positive_bound(calibration, model.cuts[0])
        source = "measured" if calibration.is_measured else "model"
        yield "rare class", spell(predictor.label_names[0])
        yield "share of positives", f"{calibration.prior:.4g}"
        yield "fpr bound", f"{bound:.4g} ({source} variance)"
    for label, rule in sorted(model.own_rules.items()):
        yield f"threshold of {spell(predictor.label_names[label])}", rule
    yield from _background_facts(model.background)
    yield "duality gap", f"{model.reports.dual_gap.max():.3g}"


def _text_held(step: TextStep | VocabularyStep) -> str:
    if isinstance(step, TextStep):
        if step.terms is None:
            return "none"
        return f"{len(step.terms):,} terms, perhaps with e-mail addresses and long numbers"
    vocabulary = step.vocabulary
    analyzer = vocabulary.analyzer
    kinds = ["words"]
    if analyzer.has_pairs:
        kinds.append("pairs")
    if analyzer.has_runs:
        kinds.append("runs of letters")
    identifiers = "without" if analyzer.masks_identifiers else "perhaps with"
    return (
        f"{vocabulary.n_terms:,} terms ({', '.join(kinds)}) that {step.params.min_df} or more "
        f"texts share, {identifiers} e-mail addresses and long numbers"
    )


def _text_facts(text: SavedText) -> Facts:
    yield "vectoriser", text.vectorizer.kind
    yield "text held", _text_held(text.vectorizer)
    columns = text.columns
    if columns is None:
        return
    for title, names in ("text columns", columns.text), ("label columns", columns.label):
        if names:
            yield title, " ".join(spell(name, " ") for name in names)
    if columns.label_separator:
        yield "label separator", repr(columns.label_separator)


def _evidence_facts(estimator: EvidenceModel) -> Facts:
    if hasattr(estimator, "classes_"):
        yield "classes", " ".join(spell(name, " ") for name in name_labels(estimator.classes_))
    yield "features", estimator.n_features_in_


def _top_features(path: str, model: LinearModel, count: int, text: SavedText | None) -> Facts:
    predictor = Predictor(path, model, 1, text)
    terms = text.vectorizer.terms if text else None
    names = predictor.label_names
    base = model.background.index_base or 0
    for label, name in zip(model.labels.names.tolist(), names, strict=True):
        pairs = (
            f"{spell(feature, ' :') if isinstance(feature, str) else feature + base}:{weight:.4g}"
            for feature, weight in model.top_features(count, label, terms)
        )
        yield f"top of {spell(name)}", " ".join(pairs)


def _saved_facts(path: str, top_features: int | None) -> Facts:
    saved, text = read_file(path)
    yield "kind", _kind(saved)
    if text is not None:
        yield from _text_facts(text)
    if isinstance(saved, Background):
        yield from _background_facts(saved)
    elif saved.model is None:
        yield from _evidence_facts(saved.to_estimator(path))
    else:
        yield from _model_facts(path, saved.model)
    yield "raw rows held", _count_raw_rows(saved)
    if isinstance(saved, SavedModel):
        yield from _parameter_facts(saved)
    if top_features:
        model = _linear_model(saved, path, "--top-features")
        yield from _top_features(path, model, top_features, text)


def inspect(path: str, top_features: int | None) -> None:
    is_review = not top_features and os.path.isfile(path) and kind_of(path) == "Review"
    facts = list(
        _review_facts(read_review(path)) if is_review else _saved_facts(path, top_features)
    )
    width = max(len(name) for name, _ in facts)
    click.echo("\n".join(printable(f"{name:<{width}}  {value}") for name, value in facts))


def report(path: str, as_json: bool) -> None:
    saved = read_estimator(path)
    model = saved.model
    if model is None:
        raise ValueError(
            f"{path} is an {saved.kind}, which keeps no held-out scores. Use evaluate."
        )
    print_report(Predictor(path, model, 1, saved.text), as_json)


def export(path: str, output: str) -> None:
    saved = read_estimator(path)
    if saved.text is not None:
        raise ValueError(f"{path} takes texts, and LIBLINEAR has no vectoriser. Use predict.")
    write_liblinear(_linear_model(saved, path, "LIBLINEAR's format"), output)
