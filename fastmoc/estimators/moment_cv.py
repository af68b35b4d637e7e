"""`MomentClassifierCV`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from fastmoc.background.background import Background
from fastmoc.background.blocks import MemorySource
from fastmoc.background.summary import summarise
from fastmoc.checks import as_rows, as_weights, column_names
from fastmoc.estimators.moment import MomentClassifier
from fastmoc.parallel import count_threads
from fastmoc.rows import Rows
from fastmoc.training.search import METRICS, Fold, Grid, score_fold
from fastmoc.training.targets import Targets, read_targets

# Candidates need only be ranked, which a rough solve does as well as a precise one.
_SEARCH_TOL_FACTOR = 10


class MomentClassifierCV(MomentClassifier):
    """A `MomentClassifier` that chooses `nu`, `ridge` and `hard_negatives` by cross-validation.

    One choice serves all labels. Each fold builds its background, and mines its hard negatives,
    from its training rows alone; a given `background` is used as it is, so it should not
    summarise the rows of X. From positives alone, the background's sample is the negatives.

    Parameters
    ----------
    nu, ridge, hard_negatives : float or sequence of float
        The candidates. Every combination is tried.
    scoring : str or callable
        Any scikit-learn scorer. "average_precision" and "roc_auc", averaged over the labels,
        need no thresholds and are many times faster than the others.
    cv : int, splitter or iterable of (train, test) row numbers
        An integer gives shuffled folds, stratified unless `y` is an indicator matrix.
    rank, background, threshold, max_fpr, min_recall, prior, pos_label, tol, max_iter, n_jobs, \
random_state
        As in `MomentClassifier`.

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
    cv_results_ : dict of arrays
        Each candidate's "nu", "ridge", "hard_negatives", "mean_test_score" and "std_test_score".

    The other attributes are those of `MomentClassifier`, refitted on all rows.
    """

    C, l1, n_nonzero, warm_start = None, 0.0, None, False

    def __init__(
        self,
        *,
        nu: float | Sequence[float] = (0.5, 0.8),
        ridge: float | Sequence[float] = (15.0, 60.0),
        hard_negatives: float | Sequence[float] = (0, 3, 10),
        scoring: str | Callable[..., float] = "average_precision",
        cv: Any = 3,
        rank: int = 16,
        background: Background | None = None,
        threshold: str | float | None = None,
        max_fpr: float | None = None,
        min_recall: float | None = None,
        prior: float | None = None,
        pos_label: Any = None,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.nu = nu  # type: ignore[assignment]
        self.ridge = ridge  # type: ignore[assignment]
        self.hard_negatives = hard_negatives  # type: ignore[assignment]
        self.scoring = scoring
        self.cv = cv
        self.rank = rank
        self.background = background
        self.threshold = threshold
        self.max_fpr = max_fpr
        self.min_recall = min_recall
        self.prior = prior
        self.pos_label = pos_label
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _tunable(self) -> dict[str, Any]:
        return self.best_params_

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        false_alarms: Any = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Search, then fit all rows as `MomentClassifier.fit` does. `groups` goes to `cv`."""
        grid = Grid(
            *(np.ravel(each).tolist() for each in (self.nu, self.ridge, self.hard_negatives))
        )
        if not grid.candidates:
            raise ValueError("nu, ridge and hard_negatives each need at least one candidate.")
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one scorer or its name, not {self.scoring!r}.")
        for candidate in grid.candidates:
            self._recipe(candidate)
        rows = as_rows(X)
        weights = as_weights(sample_weight, len(rows))
        targets = read_targets(y, weights, self.pos_label, self.background is not None)
        self._check_rule_fits(self._rule(), targets.scheme)
        if self.background is not None:
            self.background._check_fits("X", rows.width, column_names(X))

        scores = np.array(list(self._fold_scores(rows, y, weights, targets, groups, grid)))
        if not np.isfinite(scores).all(axis=0).any() or len(scores) == 0:
            raise ValueError(
                "No fold could be scored: each needs positives to train on, and both classes to "
                "test on. Give more positives or fewer folds, or use MomentClassifier."
            )
        means = scores.mean(axis=0)
        best = int(np.nanargmax(means.round(12)))
        self.best_params_, self.best_score_ = grid.candidates[best], float(means[best])
        self.cv_results_ = {
            **{name: np.array([each[name] for each in grid.candidates]) for name in vars(grid)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
        }
        return super().fit(X, y, sample_weight, false_alarms=false_alarms)

    def _against_sample(self, rows: Rows, weights: np.ndarray, targets: Targets) -> tuple[Any, ...]:
        """Positives alone become a labelled set, with the background's sample as the negatives."""
        sample = None if self.background is None else self.background._summary.sample
        if sample is None:
            raise ValueError(
                "The background kept no rows to validate on. Pass negatives in X and y."
            )
        copies = sample.copies_of(rows.fingerprints()[0])
        sample = sample.take(np.setdiff1d(np.arange(len(sample.rows)), copies))
        scheme = targets.scheme
        y = scheme.classes[np.repeat([scheme.rare, 1 - scheme.rare], [len(rows), len(sample.rows)])]
        return Rows.stack([rows, sample.rows]), y, np.r_[weights, sample.weights]

    def _fold_scores(
        self, rows: Rows, y: Any, weights: np.ndarray, targets: Targets, groups: Any, grid: Grid
    ) -> Iterator[np.ndarray]:
        if not targets.has_negatives:
            rows, y, weights = self._against_sample(rows, weights, targets)
            if groups is not None:
                codes = np.unique(groups, return_inverse=True)[1]
                groups = np.r_[codes, np.arange(len(codes), len(rows))]
        y = sparse.csr_array(y) if sparse.issparse(y) else np.asarray(y)
        y = y if targets.scheme.kind == "multilabel" else y.ravel()
        form, n_threads = self._recipe(grid.candidates[0]).form, count_threads(self.n_jobs)
        form = replace(form, stopping=replace(form.stopping, tol=self.tol * _SEARCH_TOL_FACTOR))
        splitter = self.cv
        if isinstance(splitter, Integral):
            kind = KFold if y.ndim == 2 else StratifiedKFold
            splitter = kind(splitter, shuffle=True, random_state=form.stopping.seed)

        for split in check_cv(splitter).split(np.empty((len(rows), 0)), y, groups):
            train, test = (weights * np.bincount(side, minlength=len(rows)) for side in split)
            summarised = targets.background_weights(train)
            if not (summarised.any() and any(train[each].any() for each in targets.members)):
                continue
            background = self.background or Background._of(
                summarise(
                    MemorySource(rows, summarised, n_threads),
                    self.rank,
                    form.stopping.seed,
                    trust_pilot=True,
                )
            )
            if self.scoring not in METRICS:
                yield self._scorer_scores(rows, y, train, test, background, targets, grid)
                continue
            fold, metric = Fold(background._summary, train, test), METRICS[str(self.scoring)]
            scores = score_fold(rows, targets.members, fold, grid, form, metric, n_threads)
            if scores is not None:
                yield scores

    def _scorer_scores(
        self,
        rows: Rows,
        y: Any,
        train: np.ndarray,
        test: np.ndarray,
        background: Background,
        targets: Targets,
        grid: Grid,
    ) -> np.ndarray:
        """Any scorer may read thresholds or probabilities, so each candidate is a whole fit."""
        shared = {
            k: v for k, v in self.get_params(deep=False).items() if k not in ("scoring", "cv")
        }
        model = MomentClassifier(**shared).set_params(background=background, warm_start=True)
        if targets.scheme.kind == "binary":
            model.set_params(pos_label=targets.scheme.labels.tolist()[0])
        scorer, tested = check_scoring(model, self.scoring), np.flatnonzero(test)
        X, X_test, y_test = rows.to_matrix(), rows.take(tested).to_matrix(), y[tested]
        y_test = y_test.toarray() if sparse.issparse(y_test) else y_test
        extra = {"sample_weight": test[tested]} if np.ptp(test[tested]) else {}
        scores = []
        for candidate in grid.candidates:
            with warnings.catch_warnings(action="ignore"):  # The refit repeats those that matter.
                model.set_params(**candidate).fit(X, y, train)
            scores.append(scorer(model, X_test, y_test, **extra))
        return np.array(scores)
