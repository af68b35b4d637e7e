"""What every moment classifier does once it has margins: predict, and move its thresholds."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, softmax
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fastmoc.background.blocks import stack_rows
from fastmoc.checks import as_rows, check_number, is_dask
from fastmoc.decision.calibration import log_odds
from fastmoc.decision.profile import Profile
from fastmoc.decision.thresholds import Rule, false_positive_bound, find_cut
from fastmoc.parallel import count_threads, map_in_order
from fastmoc.rows import Rows
from fastmoc.training.targets import Scheme

_SCORES_PER_BATCH = 2**21
_ENTRIES_PER_THREAD = 2**18
# Past these log-odds a probability would round to exactly one.
_MAX_LOG_ODDS = 36.0


def name_some(labels: Any) -> str:
    names = np.asarray(labels).tolist()
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")


class RareClassifier(ClassifierMixin, BaseEstimator):
    """A subclass provides `_margins`, and calls `_set_labels` at the end of `fit`."""

    threshold: str | float | None
    max_fpr: float | None
    min_recall: float | None
    prior: float | None
    n_jobs: int | None
    n_features_in_: int

    def _margins(self, rows: Rows) -> np.ndarray:
        """A new array with a row for each row and a column for each label."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_profiles" in self.__dict__

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _rule(self) -> Rule:
        if self.prior is not None:
            check_number("prior", self.prior, 0, 1, "()")
        return Rule(self.threshold, self.max_fpr, self.min_recall)

    def _check_rule_fits(self, rule: Rule, scheme: Scheme) -> None:
        settings = rule.settings + ["prior"] * (self.prior is not None)
        if scheme.kind == "multiclass" and settings:
            raise ValueError(
                f"{settings[0]} does not apply to multiclass y, where the likeliest class wins. "
                "Pass an indicator matrix (LabelBinarizer) to decide each class apart."
            )

    def _set_input(self, width: int, feature_names: np.ndarray | None) -> None:
        self.n_features_in_ = width
        self.__dict__.pop("feature_names_in_", None)
        if feature_names is not None:
            self.feature_names_in_ = feature_names

    def _set_labels(self, scheme: Scheme, profiles: list[Profile], rule: Rule) -> None:
        if scheme.kind == "multiclass":
            profiles = [profile.straightened() for profile in profiles]
        cuts, resolved = zip(*(find_cut(profile, rule) for profile in profiles), strict=True)
        if not all(resolved):
            name, side = rule.settings[0], "positives" if rule.min_recall else "negatives"
            warnings.warn(
                f"There are too few {side} to resolve {name}={getattr(rule, name)} for label "
                f"{name_some(scheme.labels[~np.array(resolved)])}. The threshold lies past all of "
                f"them, and may still miss that rate. Ask for less, or give more {side} (from a "
                "background: a larger sample_size).",
                stacklevel=3,
            )
        self._scheme, self._profiles, self._cuts = scheme, profiles, np.array(cuts)
        self._slopes, self._evens, self._knees = np.array(
            [[p.slope, p.even, p.knee] for p in profiles]
        ).T
        self.classes_ = scheme.classes

    def set_threshold(
        self,
        threshold: str | float | None = None,
        *,
        max_fpr: float | None = None,
        min_recall: float | None = None,
    ) -> Self:
        """Move the operating point of a fitted model, without solving again.

        The arguments replace the three parameters of the same names. With none, `predict`
        follows the probabilities again.
        """
        self._check_fitted()
        rule = Rule(threshold, max_fpr, min_recall)
        self._check_rule_fits(rule, self._scheme)
        self._set_labels(self._scheme, self._profiles, rule)
        self.threshold, self.max_fpr, self.min_recall = threshold, max_fpr, min_recall
        return self

    def _per_label(self, values: Any) -> Any:
        """One value for two classes, else an array."""
        return np.asarray(values)[0].item() if self._scheme.kind == "binary" else np.asarray(values)

    @property
    def fpr_bound_(self) -> Any:
        """The worst false-positive rate of any negatives with the same mean and variance."""
        self._check_fitted()
        return self._per_label(list(map(false_positive_bound, self._profiles, self._cuts)))

    @property
    def fpr_bound_source_(self) -> Any:
        """Whether that variance was "measured" on rows, or is the background's "model"."""
        self._check_fitted()
        return self._per_label(["measured" if p.is_measured else "model" for p in self._profiles])

    @property
    def _gains(self) -> np.ndarray:
        """What turns each label's margin, less its cut, into its decision score."""
        if self._scheme.kind == "multiclass":
            return self._slopes
        return np.full(len(self._cuts), 1.0 if self._scheme.rare else -1.0)

    def _checked_rows(self, X: Any) -> Rows:
        self._check_fitted()
        # scikit-learn's check takes longer than scoring a row, and has nothing to say of these.
        is_plain = sparse.issparse(X) and X.shape[1:] == (self.n_features_in_,)
        if is_plain and "feature_names_in_" not in self.__dict__:
            return as_rows(X, n_threads=count_threads(self.n_jobs))
        if hasattr(X, "columns"):
            validate_data(self, X, reset=False, skip_check_array=True)
            return as_rows(X)
        rows = as_rows(X)
        validate_data(self, sparse.csr_array((1, rows.width)), reset=False, skip_check_array=True)
        return rows

    def _batches(self, rows: Rows, finish: Callable[[np.ndarray], Any]) -> Iterator[Any]:
        n_threads = count_threads(self.n_jobs)
        n_batches = -(-len(rows) * len(self._cuts) // _SCORES_PER_BATCH)
        size = -(-len(rows) // max(n_batches, min(n_threads, rows.nnz // _ENTRIES_PER_THREAD)))
        return map_in_order(
            lambda start: finish(self._margins(rows.slice(start, start + size))),
            range(0, len(rows), size),
            n_threads,
        )

    def _score(self, X: Any, finish: Callable[[np.ndarray], Any]) -> Any:
        """Apply `finish` to the margins of X, a batch of rows at a time, and stack the results."""
        if is_dask(X):
            from fastmoc.background.dask_source import map_rows  # Dask is optional.

            self._check_fitted()
            return map_rows(partial(self._score, finish=finish), X, self.n_features_in_)
        parts = list(self._batches(self._checked_rows(X), finish))
        return parts[0] if len(parts) == 1 else stack_rows(parts)

    def _decisions(self, margins: np.ndarray) -> np.ndarray:
        margins -= self._cuts
        if self._scheme.kind == "multiclass" or not self._scheme.rare:
            margins *= self._gains
        return margins[:, 0] if self._scheme.kind == "binary" else margins

    def _log_odds(self, margins: np.ndarray) -> np.ndarray:
        return log_odds(margins, self._slopes, self._evens, self._knees)

    def _probabilities(self, margins: np.ndarray) -> np.ndarray:
        odds = self._log_odds(margins)
        if self._scheme.kind == "multiclass":
            return softmax(log_expit(odds), axis=1)
        if self._scheme.kind == "binary":
            return expit(odds * ([-1.0, 1.0] if self._scheme.rare else [1.0, -1.0]))
        return expit(odds.clip(-700.0, _MAX_LOG_ODDS, out=odds))

    def _predictions(self, margins: np.ndarray) -> Any:
        scheme, decisions = self._scheme, self._decisions(margins)
        if scheme.kind == "binary":
            return scheme.classes[(decisions > 0).view(np.uint8)]
        if scheme.kind == "multiclass":
            return scheme.classes[decisions.argmax(axis=1)]
        if not scheme.is_sparse:
            return (decisions > 0).astype(int)
        wants_array = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if wants_array else sparse.csr_matrix)(decisions > 0, dtype=int)

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores with the threshold at zero.

        For two classes there is one a row, and above zero means ``classes_[1]``. Otherwise
        there is a column for each label; in multiclass it holds the calibrated log-odds.
        """
        return self._score(X, self._decisions)

    def predict(self, X: Any) -> Any:
        """Classes, or for many labels an indicator matrix, sparse if `y` was."""
        return self._score(X, self._predictions)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, a column for each class or label. No threshold moves them."""
        return self._score(X, self._probabilities)

    def predict_top_k(self, X: Any, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `k` likeliest labels, best first, and their probabilities.

        Both have shape (n_samples, k). Rows are scored in batches, so no array has a score for
        every row and label. A label without training positives is never among them, and `k` is
        cut to the number of the others.
        """
        check_number("k", k, 1, whole=True)
        self._check_fitted()
        is_unlearnt = np.array([profile.prior == 0 for profile in self._profiles])
        unlearnt = np.flatnonzero(is_unlearnt)
        k = min(k, len(self.classes_) - len(unlearnt))

        def best(margins: np.ndarray) -> np.ndarray:
            is_multilabel = self._scheme.kind == "multilabel"
            scores = self._log_odds(margins) if is_multilabel else self._probabilities(margins)
            scores[:, unlearnt] = -np.inf
            top = np.sort(np.argpartition(scores, -k, axis=1)[:, -k:], axis=1)
            scores = np.take_along_axis(scores, top, axis=1)
            order = np.argsort(-scores, axis=1, kind="stable")
            both = np.stack([top, expit(scores) if is_multilabel else scores], axis=1)
            return np.take_along_axis(both, order[:, None], axis=2)

        both = self._score(X, best)
        top, name = both[:, 0].astype(int), self.classes_.take
        labels = top.map_blocks(name, meta=name([[0]])) if is_dask(top) else name(top)
        return labels, both[:, 1]
