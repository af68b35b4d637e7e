"""The one-class SVM that chooses its own kernel width."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from fastmoc.checks import as_seed, as_weights, check_flag, check_number
from fastmoc.compiled import read_only
from fastmoc.estimators.evidence_base import EvidenceEstimator, as_matrix, check_candidates
from fastmoc.evidence import one_class, rbf
from fastmoc.evidence.posterior import hinge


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
        Whether to divide each column by its standard deviation. Turn it off for rows whose
        distances already mean something, such as tf-idf.
    base_scale : float, default=1.0
        The spread, in the columns' standard deviations, of the normal distribution that the rows
        are modelled as accepted from. Larger values choose wider kernels.
    max_samples : int, default=10000
        The most distinct rows that the SVM and its threshold are fitted on.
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
        What each column is then divided by. It is 1 for a constant column.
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
        gammas, nus = check_candidates("gamma", self.gamma), check_candidates("nu", self.nu, 1)
        self._check_parameters()
        rng = np.random.default_rng(as_seed(self.random_state))
        given, X = X, as_matrix(X)
        index, weights = rbf.distinct_rows(X, as_weights(sample_weight, X.shape[0]))
        sample, weights = rbf.thin(weights, self.max_samples, rng)
        index, X = index[sample], X[index[sample]]

        columns, mean, spread = rbf.column_moments(X, weights)
        scaling = rbf.ColumnScaling.of(columns, mean, spread, self.standardize)
        Z = rbf.select_columns(scaling.apply(X), columns)
        center, spread = (mean - scaling.shift) / scaling.scale, spread / scaling.scale
        unit = rbf.unit_gamma(spread)

        sample, weights = rbf.merge_near_copies(Z, weights)
        index, X, Z = index[sample], X[sample], Z[sample]
        counts = rbf.count_observations(X, weights)
        # The evidence grows with the total weight, so copies would make it choose narrow kernels.
        weights = weights * (counts.sum() / weights.sum())
        kept = one_class.untrimmed_rows(Z, weights, counts, self.trim, unit, rng)

        sample, sample_weights = rbf.thin(weights[kept], one_class.SELECTION_ROWS, rng)
        grid = one_class.one_class_grid(
            rbf.squared_distances(Z[kept[sample]]),
            one_class.base_distances(Z[kept[sample]], center, self.base_scale * spread, rng),
            sample_weights,
            one_class.GAMMA_GRID * unit if gammas is None else gammas,
            one_class.NU_GRID if nus is None else nus,
        )
        best = {name: float(column[grid["log_evidence"].argmax()]) for name, column in grid.items()}
        alpha, _ = one_class.solve_one_class(Z[kept], weights[kept], best["nu"], best["gamma"])

        support = kept[alpha > 0]
        self._keep_columns(given)
        self.scaling_ = scaling
        self.gamma_, self.nu_, self.C_ = best["gamma"], best["nu"], best["C"]
        self.log_evidence_, self.evidence_grid_ = best["log_evidence"], grid
        self.support_, self.support_vectors_ = index[support], X[support]
        self.support_counts_, self.dual_coef_ = counts[support], alpha[None, alpha > 0]
        self.offset_ = one_class.alarm_threshold(self._score(X), weights, self.contamination)
        return self

    @property
    def scale_(self) -> np.ndarray:
        """What each column is divided by. It is built on demand, as X may be very wide."""
        return read_only(self.scaling_.to_dense()[1])

    @scale_.setter
    def scale_(self, scale: np.ndarray) -> None:
        self.scaling_ = rbf.ColumnScaling.from_dense(self.shift_, scale)

    def _score(self, X: rbf.Array) -> np.ndarray:
        rows, support = self.scaling_.apply(X), self.scaling_.apply(self.support_vectors_)
        return one_class.log_kernel_sum(
            rows, support, self.dual_coef_[0], self.support_counts_, self.gamma_
        )

    def score_samples(self, X: Any) -> np.ndarray:
        """Score rows by the logarithm of the SVM's kernel sum. Lower is more anomalous.

        A training row is scored without its own term, so that it compares with new rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Scores. The SVM's own boundary is at zero.
        """
        return self._score(self._rows_to_score(X))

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
