"""`KernelMomentClassifier`."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fastmoc.background.background import Background
from fastmoc.data.checks import refuse_dask
from fastmoc.estimators.base import RareClassifier
from fastmoc.kernels.fit import fit_kernel
from fastmoc.kernels.params import KernelParams
from fastmoc.kernels.scorer import KERNEL_FIELDS, KernelScorer
from fastmoc.prepare.inputs import prepare


class KernelMomentClassifier(RareClassifier[KernelScorer]):
    """The moment classifier with a kernel, for classes that no hyperplane sets apart.

    The kernel acts on g(x, y) = (x - m)'S⁻¹(y - m), the product of rows whitened by the
    background. It is computed from the rows as they are, so sparse ones stay sparse.

    Parameters
    ----------
    kernel : {"rbf", "poly", "sigmoid"}, default="rbf"
        exp(-γ(g(x,x) + g(y,y) - 2g(x,y))), (γg + coef0)^degree or tanh(γg + coef0).
    gamma : "scale" or float, default="scale"
        The kernel's γ. "scale" is one over the mean squared distance between two whitened
        background rows.
    degree : int, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    n_landmarks : int or None, default=500
        The rows, up to 4,096, whose kernel values are the features of a linear moment
        classifier. None is the exact form: a one-class SVM on at most 10,000 whitened
        positives. It meets the negatives only in the whitening, and ranks worse.
    nu : float, default=0.5
        The largest share of the positives left inside the margin, in (0, 1].
    ridge : float, default=10.0
        Adds ``ridge * trace / n_samples`` to the covariance's diagonal, both in the whitening
        and in feature space.
    rank : int, default=None
        The number of factors in the whitening, where `fit` builds the background. By default 16
        in the exact form, and 0 with landmarks, which meet the correlations in feature space.
    background : Background, default=None
        A summary to use as it is. `fit` then needs only positives. Its sample gives the moments
        in feature space.
    threshold : "f1", "margin" or float, default=None
        Cut for the best F1, on the positives' margin, or at this probability. By default the
        cut is at a probability of one half.
    max_fpr : float, default=None
        Cut at this false-positive rate instead.
    min_recall : float, default=None
        Cut at this recall instead.
    min_precision : float, default=None
        Cut at this precision instead.
    prior : float, default=None
        The share of positives among the rows to be scored. By default it is their share in
        training, or an estimate where X is only examples or a hand-picked batch.
    pos_label : label, default=None
        The rare class of two. By default it is the one with clearly fewer rows, or else a yes or
        `classes_[1]`. Beside a background, it is the one that lies farther from its mean.
    keep_rows : bool, default=False
        Whether a file or pickle of the fitted model holds the background's sample of raw rows.
        The landmarks are raw rows too, and always stay, since they are the model.
    tol : float, default=1e-3
        Stop at this duality gap, as in `MomentClassifier`. In the exact form, libsvm's `tol`.
    max_iter : int, default=10000
        The most passes over the positives in one solve.
    n_jobs : int, default=None
        The number of threads, or of the workers of `joblib.parallel_config`. The model does not
        depend on it.
    random_state : int, Generator, RandomState or None, default=0
        The seed of the landmarks, the folds and the samples of rows.
    verbose : int, default=0
        Above zero, a bar on standard error shows how many labels have been fitted.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, or for an indicator matrix its column numbers.
    label_names_ : ndarray of shape (n_labels,)
        The columns of `y`, if it was a data frame.
    gamma_ : float
        The kernel's γ.
    background_ : Background
        The background that was given or built.
    dual_gap_, n_iter_ : number, or array with one for each label
        The duality gap on the scale of `tol` (NaN in the exact form), and the passes that
        it took.
    fpr_bound_ : float, or array with one for each label
        The worst false-positive rate of any negatives with the same mean and variance of scores.
    fpr_bound_source_ : str, or array with one for each label
        Whether that variance was "measured" on rows, or is the background's "model".

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from fastmoc import KernelMomentClassifier
    >>> X, y = make_circles((950, 50), noise=0.1, factor=0.3, random_state=0)
    >>> KernelMomentClassifier(n_landmarks=100).fit(X, y).predict([[0.0, 0.0], [1.0, 0.0]])
    array([1, 0])
    """

    _fields = KERNEL_FIELDS

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_landmarks: int | None = 500,
        nu: float = 0.5,
        ridge: float = 10.0,
        rank: int | None = None,
        background: Background | None = None,
        threshold: str | float | None = None,
        max_fpr: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        prior: float | None = None,
        pos_label: Any = None,
        keep_rows: bool = False,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.nu = nu
        self.ridge = ridge
        self.rank = rank
        self.background = background
        self.threshold = threshold
        self.max_fpr = max_fpr
        self.min_recall = min_recall
        self.min_precision = min_precision
        self.prior = prior
        self.pos_label = pos_label
        self.keep_rows = keep_rows
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.n_landmarks is None
        return tags

    @property
    def gamma_(self) -> float:
        """The kernel's γ."""
        return self.model_.scorer.basis.kernel.gamma

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit every label of `y`, or with a background and no `y`, one whose positives are X.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            The training rows.
        y : array of classes, or dense or sparse indicator matrix, default=None
            Their labels.
        sample_weight : array of shape (n_samples,), default=None
            Counts: a weight of 3 is the row three times.
        groups : array of shape (n_samples,), default=None
            Rows that share a source, such as a document or a customer. They are held out together,
            so that thresholds and probabilities hold for new sources.

        Returns
        -------
        self
            The fitted classifier.
        """
        params = self._params(KernelParams)
        refuse_dask(X)
        self.model_ = fit_kernel(prepare(X, y, sample_weight, params, groups=groups), params)
        return self
