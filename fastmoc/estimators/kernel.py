"""`KernelMomentClassifier`."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fastmoc.background.background import Background
from fastmoc.background.blocks import MemorySource
from fastmoc.background.precision import Precision
from fastmoc.background.summary import summarise
from fastmoc.checks import as_rows, as_seed, as_weights, check_number, column_names
from fastmoc.estimators.base import RareClassifier, name_some
from fastmoc.estimators.reporting import UNLEARNT, warn_of_gaps
from fastmoc.evidence.moment import effective_dimension
from fastmoc.kernels.exact import fit_exactly
from fastmoc.kernels.functions import KERNELS, Kernel
from fastmoc.kernels.landmarks import MAX_LANDMARKS, KernelFit, fit_on_landmarks
from fastmoc.kernels.pool import Pool
from fastmoc.parallel import count_threads
from fastmoc.rows import Rows
from fastmoc.solvers.dual import Stopping
from fastmoc.solvers.forms import Form
from fastmoc.solvers.solution import Outcome
from fastmoc.training.targets import Scheme, read_targets
from fastmoc.training.trainer import Recipe

_EXACT_FORM_RANK = 16
_WARNINGS = UNLEARNT | {
    Outcome.MEAN_DIRECTION: (
        "For label {} the background's mean lies among the positives even in feature space, so "
        "the direction of their mean is used instead. Raise nu, gamma or n_landmarks."
    ),
    Outcome.CONSTANT: (
        "The positives of label {} have the background's mean in feature space, so its score is "
        "constant. Check the labels and gamma."
    ),
}


class KernelMomentClassifier(RareClassifier):
    """The moment classifier with a kernel, for classes that no hyperplane sets apart.

    The kernel acts on g(x, y) = (x - m)'S⁻¹(y - m), the product of rows whitened by the
    background. It is computed from the rows as they are, so sparse ones stay sparse.

    Parameters
    ----------
    kernel : {"rbf", "poly", "sigmoid"}
        exp(-γ(g(x,x) + g(y,y) - 2g(x,y))), (γg + coef0)^degree or tanh(γg + coef0).
    gamma : "scale" or float
        "scale" is one over the mean squared distance between two whitened background rows.
    degree : int
    coef0 : float
    n_landmarks : int or None
        The rows, up to 4,096, whose kernel values are the features of a linear moment
        classifier. None is the exact form: a one-class SVM on at most 10,000 whitened
        positives. It meets the negatives only in the whitening, and ranks worse.
    nu : float in (0, 1]
        The largest share of the positives left inside the margin.
    ridge : float
        Adds ``ridge * trace / n_samples`` to the covariance's diagonal, both in the whitening
        and in feature space.
    rank : int, optional
        The number of factors in the whitening, where `fit` builds the background. By default 16
        in the exact form, and 0 with landmarks, which meet the correlations in feature space.
    background : Background, optional
        A summary to use as it is. `fit` then needs only positives. Its sample gives the moments
        in feature space.
    threshold : "f1", "margin" or float, optional
        Cut for the best F1, on the positives' margin, or at this probability. By default the
        cut is at a probability of one half.
    max_fpr, min_recall : float, optional
        Cut at this false-positive rate, or at this recall, instead.
    prior : float, optional
        The share of positives among the rows to be scored. By default, their share in training.
    pos_label : optional
        The rare class of two. By default the lighter one, or else ``classes_[1]``.
    tol : float
        Stop at this duality gap, relative to the objective. In the exact form, libsvm's `tol`.
    max_iter : int
        The most passes over the positives in one solve.
    n_jobs : int, optional
        Threads. The model does not depend on it.
    random_state : int, generator or None

    Attributes
    ----------
    classes_ : array
    gamma_ : float
    background_ : Background
    dual_gap_, n_iter_ : number, or array with one for each label
        The duality gap relative to the objective (NaN in the exact form), and the passes that
        it took.
    fpr_bound_, fpr_bound_source_
        The worst-case false-positive rate, and what it rests on.
    """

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
        prior: float | None = None,
        pos_label: Any = None,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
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
        self.prior = prior
        self.pos_label = pos_label
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.n_landmarks is None
        return tags

    def _recipe(self) -> Recipe:
        """Check the parameters, and gather those that the linear model reads."""
        if not (isinstance(self.kernel, str) and self.kernel in KERNELS):
            raise ValueError(
                f"kernel must be one of {name_some(KERNELS)}, not {self.kernel!r}. For a linear "
                "kernel, use MomentClassifier."
            )
        if not (isinstance(self.gamma, str) and self.gamma == "scale"):
            check_number("gamma (unless 'scale')", self.gamma, 0, ends="()")
        if self.n_landmarks is not None:
            check_number(
                "n_landmarks (unless None)", self.n_landmarks, 1, MAX_LANDMARKS, "[]", True
            )
        check_number("degree", self.degree, 1, whole=True)
        check_number("coef0", self.coef0, -np.inf, ends="()")
        check_number("nu", self.nu, 0, 1, "(]")
        check_number("ridge", self.ridge, 0)
        if self.rank is not None:
            check_number("rank", self.rank, 0, whole=True)
        check_number("tol", self.tol, 0, 1)
        check_number("max_iter", self.max_iter, 1, whole=True)
        if not isinstance(self.background, Background | None):
            raise ValueError("background must be a Background. Use Background.from_data(X).")
        stopping = Stopping(self.tol, self.max_iter, as_seed(self.random_state))
        return Recipe(Form(self.nu, None, 0.0, None, stopping), self.ridge, 0, self.prior)

    def _kernel(self, precision: Precision) -> Kernel:
        gamma = self.gamma
        if isinstance(gamma, str):
            gamma = 1 / (2 * effective_dimension(precision) or 1.0)
        return Kernel(self.kernel, float(gamma), int(self.degree), float(self.coef0))

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every label of `y`, or with a background and no `y`, one whose positives are X.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
        y : array of classes, or dense or sparse indicator matrix, optional
        sample_weight : array of shape (n_samples,), optional
            Counts: a weight of 3 is the row three times.
        """
        recipe, rule, n_threads = self._recipe(), self._rule(), count_threads(self.n_jobs)
        rows, names = as_rows(X, n_threads=n_threads), column_names(X)
        weights, background = as_weights(sample_weight, len(rows)), self.background
        targets = read_targets(y, weights, self.pos_label, background is not None)
        self._check_rule_fits(rule, targets.scheme)
        seed, sample = recipe.form.stopping.seed, None
        if background is None:
            source = MemorySource(rows, targets.background_weights(weights), n_threads)
            usual_rank = _EXACT_FORM_RANK if self.n_landmarks is None else 0
            rank = usual_rank if self.rank is None else self.rank
            background = Background._of(summarise(source, rank, seed, trust_pilot=True), names)
        else:
            background._check_fits("X", rows.width, names)
            sample = background._summary.sample

        summary, pool = background._summary, Pool.of(rows, weights, targets, sample, seed)
        precision = summary.precision(self.ridge)
        kernel = self._kernel(precision)
        if self.n_landmarks is None:
            fitted = fit_exactly(pool, summary, kernel, recipe, n_threads)
        elif len(pool.reference):
            fitted = fit_on_landmarks(pool, precision, kernel, self.n_landmarks, recipe, n_threads)
        else:
            raise ValueError(
                "Landmarks need negative rows, and this background kept none. Pass negatives in "
                "X and y, build the background with a sample, or set n_landmarks=None."
            )
        self._warn(fitted, targets.scheme, recipe.form.stopping)
        self._set_labels(targets.scheme, fitted.profiles, rule)
        self._set_input(rows.width, names)
        self.background_, self.gamma_, self._model = background, kernel.gamma, fitted.model
        self.dual_gap_, self.n_iter_ = map(self._per_label, (fitted.gaps, fitted.n_iters))
        return self

    def _warn(self, fitted: KernelFit, scheme: Scheme, stopping: Stopping) -> None:
        messages = [
            _WARNINGS.get(Outcome.NO_NEGATIVES if profile.prior == 1 else outcome)
            for profile, outcome in zip(fitted.profiles, fitted.outcomes, strict=True)
        ]
        for message in dict.fromkeys(filter(None, messages)):
            labels = scheme.labels[[each == message for each in messages]]
            warnings.warn(message.format(name_some(labels)), stacklevel=3)
        warn_of_gaps(fitted.gaps, scheme, stopping)

    def _margins(self, rows: Rows) -> np.ndarray:
        return self._model.margins(rows)
