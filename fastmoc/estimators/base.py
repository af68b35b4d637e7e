"""What the classifiers share: a `FittedModel` behind scikit-learn's methods."""

import copy
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fastmoc.background.background import Background
from fastmoc.data.checks import (
    UncheckedRows,
    as_counts,
    check_names,
    check_number,
    column_names,
    is_dask,
    is_pandas,
    refuse_dask,
)
from fastmoc.data.errors import warn
from fastmoc.data.matrix import Matrix
from fastmoc.data.threads import count_threads
from fastmoc.model import quality
from fastmoc.model.fitted import FittedModel, S
from fastmoc.model.saved import as_stored, from_before_keep_rows
from fastmoc.model.thresholds import Rule, false_positive_bound
from fastmoc.prepare.params import FitParams, is_word
from fastmoc.records.pickling import Picklable
from fastmoc.updates.recalibrate import recalibrate

Params = TypeVar("Params", bound=FitParams)
# A lock cannot be pickled or copied, so it is no attribute.
_LOCKS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def check_columns(estimator: BaseEstimator, X: Any, width: int) -> None:
    """Refuse X unless its columns are those that the estimator was fitted on."""
    names = column_names(X)
    expected = getattr(estimator, "feature_names_in_", None)
    if names is None or expected is None or is_pandas(X):
        like_X = X if is_pandas(X) else sparse.csr_array((1, width))
        validate_data(estimator, like_X, reset=False, skip_check_array=True)
    # Not every release of scikit-learn sees the names of other frames.
    elif len(names) != len(expected):
        raise ValueError(
            f"X has {len(names)} features, and the feature names in training were {len(expected)}. "
            "Give both the same columns, in the same order."
        )
    else:
        check_names("X", names, "the training data", expected)


class RareClassifier(Picklable, ClassifierMixin, BaseEstimator, Generic[S]):
    """A subclass's `fit` sets `model_`, from which every other fitted attribute is read."""

    background: Background | None
    threshold: str | float | None
    max_fpr: float | None
    min_recall: float | None
    min_precision: float | None
    prior: float | None
    keep_rows: bool
    n_jobs: int | None
    # Under metadata routing, the groups that split a cross-validation split these folds too.
    __metadata_request__fit: ClassVar = {"groups": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return self._pickled(as_stored(BaseEstimator.__getstate__(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "keep_rows" not in state:
            self.__dict__.update(from_before_keep_rows(self.__dict__))

    def __copy__(self) -> Self:
        # Copies would otherwise go by way of a pickle's state, which leaves out the raw rows.
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def __dir__(self) -> list[str]:
        # scikit-learn's `dir` and HTML repr read every attribute, and two are costly to build.
        hidden = ("coef_", "l1_max_", "model_")
        return [name for name in object.__dir__(self) if name not in hidden]

    @property
    def model_(self) -> FittedModel[S]:
        """The fitted model, for the rest of the package. It is not public."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return vars(self)["model_"]

    @model_.setter
    def model_(self, model: FittedModel[S]) -> None:
        self.__dict__["model_"] = model

    def _lock(self) -> AbstractContextManager[Any]:
        """Held while the model is changed, or a change in one thread would undo another's."""
        return _LOCKS.setdefault(self, threading.RLock())

    def _params(self, kind: type[Params], **chosen: Any) -> Params:
        """This estimator's parameters, checked, with `chosen` in place of its own."""
        own = {
            name: getattr(self, name) for name in kind.__dataclass_fields__ if hasattr(self, name)
        }
        return kind(**own | chosen)

    def _per_label(self, values: Any) -> Any:
        """One value for two classes, else an array."""
        values = np.asarray(values)
        return values[0].item() if self.model_.labels.kind == "binary" else values

    @property
    def classes_(self) -> np.ndarray:
        """The classes, or for an indicator matrix its column numbers."""
        return self.model_.labels.classes

    @property
    def label_names_(self) -> np.ndarray:
        """Each label's name, if `y` was a data frame."""
        if self.model_.labels.columns is None:
            raise AttributeError("label_names_ is set only by a fit whose y is a data frame.")
        return self.model_.labels.columns

    @property
    def n_features_in_(self) -> int:
        """The number of columns in training."""
        return self.model_.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if X had any in training."""
        if self.model_.feature_names is None:
            raise AttributeError("feature_names_in_ is set only by a fit on a data frame.")
        return self.model_.feature_names

    @property
    def background_(self) -> Background:
        """The background that was given or built."""
        return self.model_.background

    @property
    def prior_(self) -> Any:
        """The share of positives that the probabilities assume: given, counted or estimated."""
        return self._per_label([each.prior for each in self.model_.calibrations])

    @property
    def dual_gap_(self) -> Any:
        """The duality gap, on the scale of `tol`."""
        return self._per_label(self.model_.reports.dual_gap)

    @property
    def n_iter_(self) -> Any:
        """The passes that the solver made over its rows."""
        return self._per_label(self.model_.reports.n_iter)

    @property
    def fpr_bound_(self) -> Any:
        """The worst false-positive rate of any negatives with the same mean and variance."""
        model = self.model_
        return self._per_label(list(map(false_positive_bound, model.calibrations, model.cuts)))

    @property
    def fpr_bound_source_(self) -> Any:
        """Whether that variance was "measured" on rows, or is the background's "model"."""
        calibrations = self.model_.calibrations
        return self._per_label(
            ["measured" if each.is_measured else "model" for each in calibrations]
        )

    def set_threshold(
        self,
        threshold: str | float | None = None,
        *,
        max_fpr: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        label: Any = None,
    ) -> Self:
        """Move the operating point of a fitted model, without solving again.

        Give one of the four rules. With none, `predict` follows the probabilities again.

        Parameters
        ----------
        threshold : "f1", "margin" or float, default=None
            Cut for the best F1, on the positives' margin, or at this probability.
        max_fpr : float, default=None
            Cut at this false-positive rate.
        min_recall : float, default=None
            Cut at this recall.
        min_precision : float, default=None
            Cut at this precision.
        label : class or name, default=None
            The one label to move. By default all move, and the rule replaces the estimator's
            parameters of the same names.

        Returns
        -------
        self
            This estimator.
        """
        rule = Rule(threshold, max_fpr, min_recall, min_precision)
        with self._lock():
            self.model_ = self.model_.with_cuts(rule, label, warn)
        if label is None:
            for name, value in vars(rule).items():
                setattr(self, name, value)
        return self

    def recalibrate(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Set new probabilities and thresholds from checked rows, and keep the weights.

        Use it when the data has drifted, or the training rows were resampled. Each label keeps its
        threshold rule, and `report` then describes these rows. Where they are few, the earlier
        calibration makes up for them, unless they contradict it.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            Rows like those to be scored, which the model was not trained on.
        y : array of classes, or indicator matrix of shape (n_samples, n_labels)
            Their labels. Named columns are matched by name, and a label without one is left alone.
        sample_weight : array of shape (n_samples,), default=None
            Counts: a weight of 3 is the row three times.

        Returns
        -------
        self
            This estimator.
        """
        rows = self._checked_rows(X)
        rule = Rule(self.threshold, self.max_fpr, self.min_recall, self.min_precision)
        weights = as_counts(sample_weight, len(rows))
        with self._lock():
            is_own = self.background is None
            self.model_ = recalibrate(self.model_, rows, y, weights, rule, self.prior, is_own)
        return self

    def report(self) -> dict[str, np.ndarray]:
        """Say how good each label is, from the scores that its rows had when they were held out.

        It needs no test set and no further fit. A figure that cannot be known is NaN, as most are
        for a label that was learnt without labelled negatives.

        Returns
        -------
        dict of arrays
            For each "label": its "positives", "average_precision" and "auc", and at its threshold
            its "precision", "recall", "f1" and "fpr". `pandas.DataFrame` takes it as it is.
        """
        return quality.report(self.model_)

    def held_out_curve(self, label: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give a label's precision and recall at each threshold, on its held-out rows.

        Parameters
        ----------
        label : class or name, default=None
            One of `classes_` or `label_names_`. A model of one label needs none.

        Returns
        -------
        precision : array of shape (n_thresholds + 1,)
            It ends with 1, as in scikit-learn's `precision_recall_curve`. Without labelled
            negatives, the rest is NaN.
        recall : array of shape (n_thresholds + 1,)
            It falls to 0.
        thresholds : array of shape (n_thresholds,)
            Rising probabilities, which `set_threshold` takes. Competing classes have no threshold,
            and there they are the sigmoid of the class's decision score.
        """
        return quality.held_out_curve(self.model_, self.model_.labels.find_label(label))

    def _checked_rows(self, X: Any) -> Matrix:
        return self._matching_rows(X).checked()

    def _matching_rows(self, X: Any) -> UncheckedRows:
        """X, whose columns must be the model's."""
        model = self.model_
        # scikit-learn's check takes longer than scoring a row, and has nothing to say of these.
        is_plain = sparse.issparse(X) and X.shape[1:] == (model.n_features,)
        if is_plain and model.feature_names is None:
            return UncheckedRows(X, n_threads=count_threads(self.n_jobs))
        refuse_dask(X)
        rows = UncheckedRows(X)
        names = column_names(X)
        check_columns(self, X, rows.width)
        # A model that was fitted on an array may still have a background with names.
        model.background.check_matches("X", rows.width, names)
        return rows

    def _score(self, X: Any, method: Callable[[Matrix, int], Any]) -> Any:
        """Apply one of the model's methods to X, lazily if it is a Dask array."""
        if is_dask(X):
            from fastmoc.data.dask import map_rows  # Dask is optional.

            return map_rows(partial(self._score, method=method), X, self.n_features_in_)
        scores = method(self._matching_rows(X).for_scoring(), count_threads(self.n_jobs))
        if sparse.issparse(scores) and get_config().get("sparse_interface") != "sparray":
            return sparse.csr_matrix(scores)
        return scores

    def decision_function(self, X: Any) -> np.ndarray:
        """Score rows, with the threshold at zero.

        Parameters
        ----------
        X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_labels)
            For two classes there is one score a row, and above zero means ``classes_[1]``.
            Otherwise there is a column for each label; in multiclass it holds the log-odds.
        """
        return self._score(X, self.model_.decision_function)

    def predict(self, X: Any) -> Any:
        """Give each row its class or its labels.

        Parameters
        ----------
        X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        array of shape (n_samples,), or matrix of shape (n_samples, n_labels)
            Classes, or for many labels an indicator matrix, which is sparse if `y` was.
        """
        return self._score(X, self.model_.predict)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give calibrated probabilities. No threshold moves them.

        Parameters
        ----------
        X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return self._score(X, self.model_.predict_proba)

    def predict_top_k(
        self, X: Any, k: int = 5, *, min_proba: float | str | None = None, names: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's `k` likeliest labels, best first.

        Rows are scored in batches, so no array has a score for every row and label. A label
        without training positives is never among them, and `k` is cut to the number of the others.

        Parameters
        ----------
        X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
            The rows to score.
        k : int, default=5
            The number of labels for each row.
        min_proba : float or "threshold", default=None
            Leave out the labels under this probability, or those that `predict` would not give.
            Their places have the probability 0 and the label -1. Where the labels are names, or -1
            is a class, that label is None.
        names : bool, default=False
            Give the labels as their `label_names_`, where the model has those.

        Returns
        -------
        labels : array of shape (n_samples, k)
            Members of `classes_`, or of `label_names_`.
        probabilities : array of shape (n_samples, k)
            The probability of each.
        """
        check_number("k", k, 1, whole=True)
        if not (min_proba is None or is_word(min_proba, "threshold")):
            check_number("min_proba (unless 'threshold')", min_proba, 0, 1, "[]")
        both = self._score(X, partial(self.model_.top_k, k=k, floor=min_proba))
        known = self.model_.labels.class_names if names else self.classes_
        if min_proba is not None:
            known = _padded(known)
        top = both[:, 0].astype(int)
        if is_dask(top):
            return top.map_blocks(known.take, meta=known.take([[0]])), both[:, 1]
        return known.take(top), both[:, 1]


def _padded(names: np.ndarray) -> np.ndarray:
    """With what stands for no label at the end, where the position -1 finds it."""
    if names.dtype.kind in "biuf" and -1 not in names.tolist():
        return np.append(names.astype(np.int64) if names.dtype.kind == "u" else names, -1)
    return np.array([*names.tolist(), None], object)
