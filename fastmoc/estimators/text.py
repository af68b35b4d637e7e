"""`TextVectorizer`: a `Vocabulary` behind scikit-learn's methods."""

from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fastmoc.data.threads import count_threads
from fastmoc.records.fields import Field, Table
from fastmoc.records.pickling import Picklable
from fastmoc.text.inputs import column_names_of, read_texts
from fastmoc.text.learning import Learner, TextParams
from fastmoc.text.vocabulary import VOCABULARY_FIELDS, Vocabulary


class TextVectorizer(Picklable, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn texts in any language into sparse tf-idf rows of words, pairs and runs of letters.

    Texts are normalised and put in lower case. A term without a column keeps its share of a row's
    length, so one known word cannot speak for a whole foreign text.

    Parameters
    ----------
    pairs : bool, default=True
        Whether two words in a row are also a term.
    char_ngrams : bool or "auto", default="auto"
        Whether runs of letters within words are also terms. By default they are if the first fit
        has at most four million characters.
    min_df : int, default=2
        How many different texts must have a term before it gets a column.
    mask_identifiers : bool, default=True
        Whether e-mail addresses, and numbers of seven digits or more, become the placeholders
        ``<email>`` and ``<number>``.
    n_jobs : int, default=None
        The number of threads. The result does not depend on it.

    Attributes
    ----------
    feature_names_in_ : array of str
        The columns of the data frame that it was fitted on. A later frame needs those, and its
        other columns are ignored.

    Examples
    --------
    >>> from fastmoc import TextVectorizer
    >>> texts = ["Call me on 020 7946 0958", "CALL ME: +44 113 496 0000"]
    >>> TextVectorizer(char_ngrams=False).fit(texts).get_feature_names_out().tolist()
    ['call', 'me', 'call me', '<number>']
    """

    _vocabulary: Vocabulary
    _fields = Table(dict, [Field("vocabulary", "_vocabulary", VOCABULARY_FIELDS)])

    def __init__(
        self,
        *,
        pairs: bool = True,
        char_ngrams: bool | Literal["auto"] = "auto",
        min_df: int = 2,
        mask_identifiers: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.pairs = pairs
        self.char_ngrams = char_ngrams
        self.min_df = min_df
        self.mask_identifiers = mask_identifiers
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_vocabulary" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        # Its counts would confirm a guess at a word that only one text has.
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_learner"}

    def _fitted(self) -> Vocabulary:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This TextVectorizer is not fitted yet. Call fit first.")
        return self._vocabulary

    def _params(self) -> TextParams:
        return TextParams(**{name: getattr(self, name) for name in TextParams.__dataclass_fields__})

    def _start(self, vocabulary: Vocabulary, X: Any) -> None:
        """Take the vocabulary of a first fit, in place of any earlier one."""
        self._vocabulary = vocabulary
        self.__dict__.pop("_learner", None)
        self.__dict__.pop("feature_names_in_", None)
        if names := column_names_of(X):
            self.feature_names_in_ = np.array(names, object)

    def _check_has_terms(self, vocabulary: Vocabulary) -> None:
        if not len(vocabulary):
            raise ValueError(
                f"No word is in {self.min_df} different texts, so there would be no columns. "
                "Give more texts, or a lower min_df."
            )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the terms and their weights.

        Parameters
        ----------
        X : iterable of str, or data frame of text columns
            The texts. A missing one is empty, and a row's columns are joined.
        y : array, default=None
            Ignored.

        Returns
        -------
        TextVectorizer
            This vectoriser.
        """
        vocabulary = Learner(self._params()).learn(read_texts(X))
        self._check_has_terms(vocabulary)
        self._start(vocabulary, X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_matrix:
        """Learn the terms and return the texts' rows, in one pass.

        Parameters
        ----------
        X : iterable of str, or data frame of text columns
            The texts.
        y : array, default=None
            Ignored.

        Returns
        -------
        sparse matrix of shape (n_texts, n_terms)
            What `transform` would give.
        """
        vocabulary, rows = Learner(self._params()).learn_and_transform(read_texts(X))
        self._check_has_terms(vocabulary)
        self._start(vocabulary, X)
        return rows

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add columns for the new terms of more texts. No earlier column changes.

        A term's count carries over from one `partial_fit` to the next, but not from `fit`, nor
        through a file or a pickle.

        Parameters
        ----------
        X : iterable of str, or data frame of text columns
            The new texts.
        y : array, default=None
            Ignored.

        Returns
        -------
        TextVectorizer
            This vectoriser.
        """
        params = self._params()
        earlier = vars(self).get("_vocabulary")
        learner = vars(self).get("_learner")
        if learner is None or learner.params != params:
            learner = Learner(params, earlier)
        vocabulary = learner.learn(read_texts(X, vars(self).get("feature_names_in_")))
        if earlier is None:
            self._start(vocabulary, X)
        self._vocabulary = vocabulary
        self._learner = learner
        return self

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Turn texts into rows.

        Parameters
        ----------
        X : iterable of str, or data frame of text columns
            The texts.

        Returns
        -------
        sparse matrix of shape (n_texts, n_terms)
            Rows of float32, each of length one or less.
        """
        texts = read_texts(X, vars(self).get("feature_names_in_"))
        return self._fitted().transform(texts, count_threads(self.n_jobs))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each column, as in ``refund``, ``a refund`` or, for a run of letters, ``*fund``.

        Parameters
        ----------
        input_features : array of str, default=None
            Ignored.

        Returns
        -------
        array of str
            The terms. One that a model file dropped is an empty string.
        """
        return np.array(self._fitted().names, object)
