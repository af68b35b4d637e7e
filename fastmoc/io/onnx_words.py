"""Make skl2onnx's graph of a scikit-learn vectoriser find the words that the vectoriser finds.

Left alone, it cuts words at accents, puts single letters into n-grams, and runs on past an İ.
"""

import re
from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np
from skl2onnx.common._registration import (
    get_converter,
    get_shape_calculator,
    register_converter,
    register_shape_calculator,
)
from sklearn.feature_extraction.text import CountVectorizer

from fastmoc.data.errors import name_some
from fastmoc.io.onnx_graph import Graph
from fastmoc.io.token_pattern import DOT, DOTTED_I, token_expression

# The step that counts words, which is also the first half of a TfidfVectorizer.
_THEIRS = "SklearnCountVectorizer"
_MENDED = "FastmocCountVectorizer"
# Python puts a Σ at the end of a word in lower case as ς, and ONNX Runtime as σ.
_UNSURE_CASE = re.compile(rf"ς|[^\W\d_]σ(?![^\W\d_])|i{DOT}")
# It fills the rows of short texts, and no vocabulary has it.
_PAD = "\uffff"
_FLAT = np.array([-1], np.int64)


def _options(step: CountVectorizer, container: Any) -> dict[str, Any]:
    return container.get_options(step) or {}


def _is_cut_by_caller(options: dict[str, Any]) -> bool:
    return bool(options.get("tokenexp") or options.get("separators"))


def how_vectoriser_differs(step: CountVectorizer, container: Any) -> str:
    """How even the mended graph would depart from the vectoriser, with the remedy."""
    if step.analyzer != "word":
        return "it cuts other n-grams of characters. Fit with analyzer='word'"
    if step.stop_words and step.ngram_range[1] > 1:
        return "it leaves the stop_words inside n-grams. Fit without one of the two"
    if step.lowercase and (unsure := list(filter(_UNSURE_CASE.search, step.vocabulary_))):
        return (
            f"it would miss the capitals of {name_some(unsure)}, for their final sigma or dotted "
            "i. Call str.lower on all texts yourself and fit with lowercase=False"
        )
    if not _is_cut_by_caller(_options(step, container)) and token_expression(step) is None:
        return (
            r"it reads this token_pattern otherwise. Fit with one repeated class such as \w+ or "
            "[a-z]{2,}, give the pattern in RE2's syntax as the option tokenexp"
        )
    return ""


def _way_to(name: str, start: str, container: Any) -> list[Any]:
    """The nodes that lead from one value to another, last first."""
    if name == start:
        return []
    last = next(node for node in container.nodes if name in node.output)
    return [last, *_way_to(last.input[0], start, container)]


def _in_lower_case(node: Graph, words: str, locale: str | None) -> str:
    # ONNX Runtime refuses an empty list, so each row gains a pad in case no text has a word.
    n_rows = node("Gather", node("Shape", words), np.array([0], np.int64))
    one_column = node("Concat", n_rows, np.array([1], np.int64), axis=0)
    words = node("Concat", words, node("Expand", np.array([_PAD], object), one_column), axis=1)
    flat = node("Reshape", words, _FLAT)
    choice = {"locale": locale} if locale else {}
    lower = node("StringNormalizer", flat, case_change_action="LOWER", **choice)
    return node("Reshape", lower, node("Shape", words))


def _spellings(word: str, step: CountVectorizer, locale: str | None) -> list[str]:
    """The locale "C" leaves the İ at the end of a word as it is."""
    may_end_in_capital = step.lowercase and locale == "C" and word.endswith("i")
    if may_end_in_capital and not re.fullmatch(step.token_pattern, word + DOT):
        return [word, word[:-1] + DOTTED_I]
    return [word]


def _counts(node: Graph, step: CountVectorizer, words: str, locale: str | None) -> str:
    """skl2onnx's own node does not load if the vocabulary lacks one length of n-gram."""
    shortest, longest = step.ngram_range
    by_length: dict[int, list[tuple[tuple[str, ...], int]]] = defaultdict(list)
    for term, column in step.vocabulary_.items():
        parts = term.split(" ", longest - 1)
        for ngram in product(*(_spellings(word, step, locale) for word in parts)):
            by_length[len(parts)].append((ngram, int(column)))
    pool: list[str] = []
    starts = []
    columns = []
    for length in range(1, longest + 1):
        starts.append(len(pool))
        for ngram, column in by_length[length]:
            pool += ngram
            columns.append(column)
    return node(
        "TfIdfVectorizer",
        words,
        mode="TF",
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=0,
        pool_strings=pool,
        ngram_counts=starts,
        ngram_indexes=columns,
    )


def _mend(scope: Any, operator: Any, container: Any) -> None:
    """Replace the nodes that lead from the texts to their counts."""
    step = operator.raw_operator
    options = _options(step, container)
    locale = options.get("locale")
    if locale == "C" and not all(map(str.isascii, step.vocabulary_)):
        locale = "C.UTF-8"  # "C" puts only ASCII in lower case.
    way = _way_to(operator.outputs[0].full_name, operator.inputs[0].full_name, container)
    if _is_cut_by_caller(options):
        for attribute in (attribute for each in way for attribute in each.attribute):
            if attribute.name == "locale":
                attribute.s = str(locale).encode()
        return

    counter = [each.op_type for each in way].index("TfIdfVectorizer")
    old = [each for each in way[counter:] if each.op_type != "Reshape"]
    container.nodes[:] = [each for each in container.nodes if each not in old]
    node = Graph(scope, container)
    words = node(
        "Tokenizer",
        node("Reshape", old[-1].input[0], _FLAT),
        op_domain="com.microsoft",
        tokenexp=token_expression(step),
        mincharnum=1,
        mark=False,
        pad_value=_PAD,
    )
    # Words are cut first, since an İ ends one, and ONNX Runtime would make it a plain i.
    if step.lowercase:
        words = _in_lower_case(node, words, locale)
    counts = _counts(node, step, words, locale)
    for later in container.nodes:
        later.input[:] = [counts if name in old[0].output else name for name in later.input]


def _convert(scope: Any, operator: Any, container: Any) -> None:
    get_converter(_THEIRS)(scope, operator, container)
    _mend(scope, operator, container)


def mend_vectorisers(scope: Any, container: Any) -> None:
    """Mend those that skl2onnx has converted, and the others when it comes to them."""
    for operator in scope.operators.values():
        if operator.type == _THEIRS:
            operator.type = _MENDED
            if operator.is_evaluated:
                _mend(scope, operator, container)


register_converter(_MENDED, _convert, overwrite=True)
register_shape_calculator(_MENDED, get_shape_calculator(_THEIRS), overwrite=True)
