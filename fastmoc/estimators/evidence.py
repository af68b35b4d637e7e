"""`EvidenceSVC` and `EvidenceOneClassSVM`, which choose their parameters by evidence."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from fastmoc.compiled import read_only
from fastmoc.data.checks import (
    as_counts,
    as_labels,
    as_rows,
    as_seed,
    check_few,
    check_flag,
    check_number,
    column_names,
)
from fastmoc.data.errors import ParameterError
from fastmoc.data.matrix import DenseRows
from fastmoc.estimators.base import check_columns
from fastmoc.evidence import rbf, two_class
from fastmoc.evidence.detector import Detector, fit_detector, run_length
from fastmoc.evidence.posterior import hinge, label_log_odds, log_labelled
from fastmoc.evidence.rbf import Array, ColumnScaling
from fastmoc.evidence.saved import ONE_CLASS_FIELDS, TWO_CLASS_FIELDS
from fastmoc.records.pickling import Picklable

_MAX_ONE_CLASS_ROWS = 100_000


class EvidenceEstimator(Picklable, BaseEstimator):
    """An RBF SVM on the rows as `scaling_` maps them."""

    scaling_: ColumnScaling

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __dir__(self) -> list[str]:
        # scikit-learn's `dir` and HTML repr read every attribute, and these two follow the width.
        return [name for name in object.__dir__(self) if name not in ("shift_", "scale_")]

    @property
    def shift_(self) -> np.ndarray:
        """What is subtracted from each column. It is built on demand, as X may be very wide."""
        return read_only(self.scaling_.to_dense()[0])

    @property
    def scale_(self) -> np.ndarray:
        """What each column is divided by. It is built on demand, as X may be very wide."""
        return read_only(self.scaling_.to_dense()[1])

    def _keep_columns(self, width: int, names: np.ndarray | None) -> None:
        """Note the number and names of the columns. A fit does so last, in case it fails."""
        self.n_features_in_ = width
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = names

    def _rows_to_score(self, X: Any) -> Array:
        check_is_fitted(self)
        rows = as_matrix(X)
        check_columns(self, X, rows.shape[1])
        return rows


def as_matrix(X: Any) -> Array:
    """X as finite float64 rows, dense or CSR with sorted indices."""
    rows = as_rows(X)
    if isinstance(rows, DenseRows):
        return rows.to_matrix()
    return rows.to_scipy().astype(np.float64, copy=False).sorted_indices()


def check_candidates(name: str, value: Any, below: float = np.inf) -> np.ndarray | None:
    """The increasing candidates that a parameter lists, or None if it is "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    values = np.ravel(np.asarray(check_few(name, value), dtype=object))
    are_in_range = all(isinstance(each, Real) and 0 < float(each) < below for each in values)
    if not (len(values) and are_in_range):
        raise ParameterError(
            f'{name} must be "auto", a number in (0, {below:g}) or a list of such; got {value!r}.',
            name,
        )
    return np.unique(values.astype(np.float64))


class EvidenceSVC(ClassifierMixin, EvidenceEstimator):
    """An RBF support vector classifier whose C and gamma are chosen by Bayesian evidence.

    The SVM is the most probable function under a Gaussian process with covariance RBF + 1, so
    its bias is penalised, unlike that of `SVC`. It takes two classes and at most 5,000 distinct
    rows. Past 500 of them, it climbs the default grid and does not try every candidate.

    Parameters
    ----------
    C : "auto", float or list of float, default="auto"
        The cost of a margin error, or candidates for it. "auto" tries the powers of two from
        1/4 to 32.
    gamma : "auto", float or list of float, default="auto"
        The kernel is exp(-gamma |x - x'|^2). "auto" tries the powers of two from 1/8 to 16,
        divided by the sum of the columns' variances. It first rescales any column that is over
        three times as wide or narrow as the typical one. A gamma that you give applies to X itself.
    normalize : bool, default=False
        Whether to divide the evidence by N(X), the probability that no row is "I don't know".
        That takes a slow Monte Carlo run, and at most 1,000 distinct rows.
    random_state : int, RandomState or None, default=0
        The seed of that run. Nothing else is random.

    Attributes
    ----------
    C_ : float
        The chosen cost.
    gamma_ : float
        The chosen kernel parameter.
    log_evidence_ : float
        The log probability of the labels under the chosen model, by expectation propagation.
        Past 500 distinct rows it is approximated, to about 1%.
    evidence_grid_ : dict of ndarray
        The columns "gamma", "C" and "log_evidence", with a row for each candidate that was tried,
        and "log_normalizer" if `normalize` is set. These are the Laplace values that made the
        choice. They run higher than `log_evidence_`.
    sharpness_ : float
        The constant that turns scores into probabilities, fitted to held-out scores.
    classes_ : ndarray of shape (2,)
        The labels. A score above zero means the second.
    support_ : ndarray of shape (n_support,)
        The indices of the support vectors. Repeated rows appear once.
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
        Those rows.
    dual_coef_ : ndarray of shape (1, n_support)
        Their signed coefficients.
    intercept_ : ndarray of shape (1,)
        The bias, which is the sum of those coefficients.
    shift_ : ndarray of shape (n_features,)
        What is subtracted from each column to keep distances accurate.
    scale_ : ndarray of shape (n_features,)
        What each column is then divided by. `gamma_` applies to the result.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from fastmoc import EvidenceSVC
    >>> X, y = make_moons(200, noise=0.2, random_state=0)
    >>> EvidenceSVC().fit(X, y).predict([[0.0, 1.0], [1.0, -0.5]])
    array([0, 1])
    """

    _fields = TWO_CLASS_FIELDS

    def __init__(
        self,
        *,
        C: str | ArrayLike = "auto",
        gamma: str | ArrayLike = "auto",
        normalize: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.normalize = normalize
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dual_coef_")

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the candidates and keep the one with the most evidence.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels, of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted classifier.
        """
        Cs = check_candidates("C", self.C)
        gammas = check_candidates("gamma", self.gamma)
        check_flag("normalize", self.normalize)
        seed = as_seed(self.random_state)
        rows = as_matrix(X)
        y = column_or_1d(y if y is None else as_labels(y), warn=True)
        check_consistent_length(rows, y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes)} classes: wrap "
                "EvidenceSVC in OneVsRestClassifier."
            )
        weights = as_counts(sample_weight, rows.shape[0])
        distinct, weights = rbf.distinct_rows(rows, weights, labels)
        signs = 2.0 * labels[distinct] - 1
        if signs.min() == signs.max():
            raise ValueError(
                "EvidenceSVC needs rows of two classes, and got one class. For that, use "
                "EvidenceOneClassSVM."
            )
        self._check_size(len(distinct))

        fit = two_class.fit_two_class(
            rows,
            distinct,
            signs,
            weights,
            gammas=gammas,
            Cs=Cs,
            normalizer_seed=seed if self.normalize else None,
        )
        self._keep_columns(rows.shape[1], column_names(X))
        self.classes_ = classes
        self.scaling_ = fit.scaling
        self.C_ = fit.choice.C
        self.gamma_ = fit.choice.gamma
        self.sharpness_ = fit.choice.sharpness
        self.log_evidence_ = fit.choice.log_evidence
        self.evidence_grid_ = fit.choice.grid
        self.support_ = fit.support
        self.support_vectors_ = fit.support_vectors
        self.dual_coef_ = fit.dual_coef[None]
        self.intercept_ = self.dual_coef_.sum(axis=1)
        return self

    def _check_size(self, n_rows: int) -> None:
        if n_rows > two_class.MAX_ROWS:
            raise ValueError(
                f"EvidenceSVC takes at most {two_class.MAX_ROWS:,} distinct rows; got {n_rows:,}. "
                "Fit it on a sample and pass its C_ and gamma_ to an SVC on X / scale_, "
                "or use KernelMomentClassifier."
            )
        if self.normalize and n_rows > two_class.MAX_NORMALIZED_ROWS:
            raise ValueError(
                f"normalize=True takes at most {two_class.MAX_NORMALIZED_ROWS:,} distinct rows; "
                f"got {n_rows:,}. Set normalize=False, or fit on a sample."
            )

    def decision_function(self, X: Any) -> np.ndarray:
        """Score rows. The margins are at -1 and 1.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Scores. Above zero means `classes_[1]`.
        """
        rows = self._rows_to_score(X)
        scaled = self.scaling_.apply(rows)
        support = self.scaling_.apply(self.support_vectors_)
        scores = rbf.kernel_sum(scaled, support, self.dual_coef_[0], self.gamma_)
        return scores + self.intercept_

    def predict(self, X: Any) -> np.ndarray:
        """Label rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        ndarray of shape (n_samples,)
            The more probable class of each.
        """
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each class's probability, given that the row gets a label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Probabilities in the order of `classes_`. Each row sums to 1.
        """
        log_odds = label_log_odds(self.decision_function(X), self.sharpness_)
        return expit(np.column_stack([-log_odds, log_odds]))

    def dont_know_proba(self, X: Any) -> np.ndarray:
        """Give the probability of the "I don't know" class, which peaks between the margins.

        It is not the probability of a mistake. For that, use `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            The probability that the model gives the row neither label.
        """
        log_proba = log_labelled(self.decision_function(X), self.sharpness_)
        return np.maximum(-np.expm1(log_proba), 0)


class EvidenceOneClassSVM(OutlierMixin, EvidenceEstimator):
    """An RBF one-class SVM whose kernel width is chosen by Bayesian evidence, without labels.

    The width is chosen on at most 1,000 rows and the SVM fitted on at most `max_samples`, so
    more rows add only the time to read them.

    Parameters
    ----------
    gamma : "auto", float or list of float, default="auto"
        The kernel is exp(-gamma |x - x'|^2), after any standardising. "auto" tries nine values
        from 1/16 to 32, divided by the sum of the columns' variances.
    nu : "auto", float or list of float, default=0.5
        The least share of rows that are support vectors, in (0, 1). It does not set the alarm
        rate. "auto" tries 0.05, 0.1, 0.25 and 0.5, and does worse than the default when the
        training rows hold anomalies.
    contamination : float, default=0.1
        The share of the training rows, and so of new rows like them, that `predict` flags. It is
        in [0, 0.5], and moves nothing but `offset_`.
    trim : float, default=0.2
        The share of the training rows, the most outlying ones, that is searched for groups of
        anomalies to leave out of the fit. It is in [0, 0.5]. Use 0 if every row is known to be
        normal.
    standardize : bool, default=True
        Whether to divide each column by a standard deviation that ignores its wild values.
        Indicators stay as they are, and so do rows of unit length, such as tf-idf. A change in a
        column that never varied is then an outlier, unless many rows have a column to themselves.
    base_scale : float, default=1.0
        The spread, in the columns' standard deviations, of the normal distribution that the rows
        are modelled as accepted from. Larger values choose wider kernels.
    max_samples : int, default=10000
        The most distinct rows that the SVM and its threshold are fitted on, up to 100,000.
    random_state : int, RandomState or None, default=0
        The seed of the samples of rows and of the normaliser's points.

    Attributes
    ----------
    gamma_ : float
        The chosen kernel parameter.
    nu_ : float
        The chosen nu.
    C_ : float
        How fast acceptance falls outside the SVM's boundary, chosen by evidence.
    log_evidence_ : float
        The evidence of the chosen model, in nats over the base distribution, on the rows that
        it was chosen on.
    evidence_grid_ : dict of ndarray
        The columns "gamma", "nu", "C" and "log_evidence", with a row for each candidate.
    offset_ : float
        The threshold on `score_samples`.
    support_ : ndarray of shape (n_support,)
        The indices of the support vectors. Repeated rows appear once.
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
        Those rows, as they were given.
    support_counts_ : ndarray of shape (n_support,)
        The number of independent observations that each stands for. Copies of a row are one
        observation, unless the data is so discrete that equal rows occur by chance.
    dual_coef_ : ndarray of shape (1, n_support)
        Their coefficients, scaled so that the kernel sum is 1 on the SVM's boundary.
    shift_ : ndarray of shape (n_features,)
        What is subtracted from each column to keep distances accurate.
    scale_ : ndarray of shape (n_features,)
        What each column is then divided by.
    copy_radius_ : float
        A row within this squared distance of a support vector is taken for a copy of it.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from fastmoc import EvidenceOneClassSVM
    >>> X, _ = make_moons(200, noise=0.1, random_state=0)
    >>> detector = EvidenceOneClassSVM(contamination=0.05).fit(X)
    >>> detector.predict([[0.0, 1.0], [2.0, -2.0]])
    array([ 1, -1])
    """

    _fields = ONE_CLASS_FIELDS

    def __init__(
        self,
        *,
        gamma: str | ArrayLike = "auto",
        nu: str | ArrayLike = 0.5,
        contamination: float = 0.1,
        trim: float = 0.2,
        standardize: bool = True,
        base_scale: float = 1.0,
        max_samples: int = 10_000,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.gamma = gamma
        self.nu = nu
        self.contamination = contamination
        self.trim = trim
        self.standardize = standardize
        self.base_scale = base_scale
        self.max_samples = max_samples
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "offset_")

    def _check_parameters(self) -> None:
        check_number("contamination", self.contamination, 0, 0.5, "[]")
        check_number("trim", self.trim, 0, 0.5, "[]")
        check_number("base_scale", self.base_scale, 0, 1000, "(]")
        check_number("max_samples", self.max_samples, 1, whole=True)
        check_flag("standardize", self.standardize)

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the kernel, fit the SVM and set the threshold.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows that are all or mostly normal.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted detector.
        """
        gammas = check_candidates("gamma", self.gamma)
        nus = check_candidates("nu", self.nu, 1)
        self._check_parameters()
        rng = np.random.default_rng(as_seed(self.random_state))
        rows = as_matrix(X)
        distinct, weights = rbf.distinct_rows(rows, as_counts(sample_weight, rows.shape[0]))
        if min(len(distinct), self.max_samples) > _MAX_ONE_CLASS_ROWS:
            raise ParameterError(
                f"The SVM is fitted on at most {_MAX_ONE_CLASS_ROWS:,} distinct rows, since its "
                "time grows with their square. Lower max_samples.",
                "max_samples",
            )

        fit = fit_detector(
            rows,
            distinct,
            weights,
            gammas=gammas,
            nus=nus,
            contamination=self.contamination,
            trim=self.trim,
            standardize=self.standardize,
            base_scale=self.base_scale,
            max_samples=self.max_samples,
            rng=rng,
        )
        self._keep_columns(rows.shape[1], column_names(X))
        self.scaling_ = fit.detector.scaling
        self.gamma_ = fit.detector.gamma
        self.nu_ = fit.nu
        self.C_ = fit.C
        self.log_evidence_ = fit.log_evidence
        self.evidence_grid_ = fit.grid
        self.support_ = fit.detector.support
        self.support_vectors_ = fit.detector.support_vectors
        self.support_counts_ = fit.detector.counts
        self.dual_coef_ = fit.detector.alpha[None]
        self.copy_radius_ = fit.detector.copy_radius
        self.offset_ = fit.threshold
        return self

    def fit_predict(
        self, X: Any, y: None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and flag the outliers among the training rows.

        The rows of a series are each scored without their neighbours in time, as they were when the
        threshold was set. `predict` would take them for new rows, and flag fewer.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows that are all or mostly normal.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier and 1 for an inlier.
        """
        self.fit(X, y, sample_weight)
        rows = self._rows_to_score(X)
        run = run_length(rows, self.scaling_)
        scores = self._detector().score_training_rows(rows, np.arange(rows.shape[0]), run)
        return np.where(scores >= self.offset_, 1, -1)

    def _detector(self) -> Detector:
        """Built on demand, since files and pickles hold the fitted attributes alone."""
        return Detector(
            scaling=self.scaling_,
            gamma=self.gamma_,
            support=self.support_,
            support_vectors=self.support_vectors_,
            alpha=self.dual_coef_[0],
            counts=self.support_counts_,
            copy_radius=self.copy_radius_,
        )

    def score_samples(self, X: Any) -> np.ndarray:
        """Score rows by the logarithm of the SVM's kernel sum. Lower is more anomalous.

        A training row, or a near-copy of one, is scored without its own term, so that it
        compares with new rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Scores. The SVM's own boundary is at zero.
        """
        rows = self._rows_to_score(X)
        return self._detector().score(rows)

    def decision_function(self, X: Any) -> np.ndarray:
        """Score rows against the threshold.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            `score_samples` less `offset_`. Below zero means an outlier.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Flag outliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to judge.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier and 1 for an inlier.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def acceptance_proba(self, X: Any) -> np.ndarray:
        """Give the probability that the model accepts each row from its base distribution.

        It is 1 inside the SVM's boundary and falls to exp(-C_) far from the data. It is not the
        probability that the row is normal, which depends on how common anomalies are.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            The value of exp(-C_ max(0, 1 - theta)), where theta is the kernel sum.
        """
        loss = hinge(np.exp(self.score_samples(X)))
        return np.exp(-self.C_ * loss)
