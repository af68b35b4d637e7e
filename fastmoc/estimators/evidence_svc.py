"""The two-class SVM that chooses its own C and gamma."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from fastmoc.checks import as_seed, as_weights, check_flag
from fastmoc.errors import warn
from fastmoc.estimators.evidence_base import EvidenceEstimator, as_matrix, check_candidates
from fastmoc.evidence import rbf, two_class
from fastmoc.evidence.posterior import label_log_odds, log_labelled

# Below about this mean weight, test error and log loss rise steeply.
_LEAST_MEAN_WEIGHT = 0.25


class EvidenceSVC(ClassifierMixin, EvidenceEstimator):
    """An RBF support vector classifier whose C and gamma are chosen by Bayesian evidence.

    The SVM is the most probable function under a Gaussian process with covariance RBF + 1, so
    its bias is penalised, unlike that of `SVC`. Scale the columns first, as for `SVC`. It takes
    two classes and at most 5,000 distinct rows.

    Parameters
    ----------
    C : "auto", float or list of float, default="auto"
        The cost of a margin error, or candidates for it. "auto" tries the powers of two from
        1/4 to 32.
    gamma : "auto", float or list of float, default="auto"
        The kernel is exp(-gamma |x - x'|^2). "auto" tries the powers of two from 1/8 to 16,
        divided by the sum of the columns' variances.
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
    evidence_grid_ : dict of ndarray
        The columns "gamma", "C" and "log_evidence", with a row for each candidate, and
        "log_normalizer" if `normalize` is set. These are the Laplace values that made the choice.
        They run higher than `log_evidence_`.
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
        """Fit every candidate and keep the one with the most evidence.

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
        Cs, gammas = check_candidates("C", self.C), check_candidates("gamma", self.gamma)
        check_flag("normalize", self.normalize)
        seed = as_seed(self.random_state)
        given, X, y = X, as_matrix(X), column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes)} classes: wrap "
                "EvidenceSVC in OneVsRestClassifier."
            )
        index, weights = rbf.distinct_rows(X, as_weights(sample_weight, X.shape[0]), labels)
        signs = 2.0 * labels[index] - 1
        if signs.min() == signs.max():
            raise ValueError(
                "EvidenceSVC needs rows of two classes, and got one class. For that, use "
                "EvidenceOneClassSVM."
            )
        self._check_size(len(index))
        if weights.mean() < _LEAST_MEAN_WEIGHT:
            message = (
                f"The weights of {len(index):,} distinct rows sum to {weights.sum():.3g}. Weights "
                "are counts, so the evidence sees too few rows and will choose too smooth a model. "
                "Scale sample_weight to a mean of one."
            )
            warn(UserWarning(message))

        X = X[index]
        columns, mean, spread = rbf.column_moments(X, weights)
        scaling = rbf.ColumnScaling.of(columns, mean, spread, standardize=False)
        kept, weights = rbf.merge_near_copies(scaling.apply(X), weights, signs)
        index, X, signs = index[kept], X[kept], signs[kept]
        choice = two_class.choose_two_class(
            rbf.squared_distances(scaling.apply(X)),
            signs,
            weights,
            rbf.count_observations(X, weights),
            two_class.GAMMA_GRID * rbf.unit_gamma(spread) if gammas is None else gammas,
            two_class.C_GRID if Cs is None else Cs,
            seed if self.normalize else None,
        )
        support = np.flatnonzero(choice.alpha)
        self._keep_columns(given)
        self.classes_, self.scaling_ = classes, scaling
        self.C_, self.gamma_, self.sharpness_ = choice.C, choice.gamma, choice.sharpness
        self.log_evidence_, self.evidence_grid_ = choice.log_evidence, choice.grid
        self.support_, self.support_vectors_ = index[support], X[support]
        self.dual_coef_ = (signs * choice.alpha)[None, support]
        self.intercept_ = self.dual_coef_.sum(axis=1)
        return self

    def _check_size(self, n_rows: int) -> None:
        if n_rows > two_class.MAX_ROWS:
            raise ValueError(
                f"EvidenceSVC takes at most {two_class.MAX_ROWS:,} distinct rows; got {n_rows:,}. "
                "Fit it on a sample and pass its C_ and gamma_ to SVC, or use "
                "KernelMomentClassifier."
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
        X = self._rows_to_score(X)
        X, support = self.scaling_.apply(X), self.scaling_.apply(self.support_vectors_)
        scores = np.empty(X.shape[0])
        for batch, distances in rbf.distance_batches(X, support):
            scores[batch] = rbf.rbf(distances, self.gamma_) @ self.dual_coef_[0]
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
        return np.maximum(-np.expm1(log_labelled(self.decision_function(X), self.sharpness_)), 0)
