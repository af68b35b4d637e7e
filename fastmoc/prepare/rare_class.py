"""Which of two classes is the rare one, to which thresholds and probabilities refer."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmoc.background.background import Background
from fastmoc.data.errors import ParameterError, ParameterWarning, name_some, warn
from fastmoc.data.matrix import Matrix
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.spelling import as_answer, find_twins
from fastmoc.prepare.labels import Labelling
from fastmoc.prepare.params import FitParams
from fastmoc.solver.whitened import Whitened

# A class's likeness is measured on this many of its rows, under that ridge.
_LIKENESS_ROWS = 256
_LIKENESS_RIDGE = 200.0


def is_clearly_fewer(count: float, other: float) -> bool:
    """Of classes nearer in size than this, chance would pick the smaller."""
    return count < 0.75 * other


def with_rare_class(
    labelling: Labelling,
    params: FitParams,
    rows: Matrix | None = None,
    counts: np.ndarray | None = None,
) -> Labelling:
    """`counts` has the rows of each class, if those at hand stand for more. Weights have no say.

    The `rows` are needed only beside a background.
    """
    encoding = labelling.encoding
    if encoding.kind != "binary":
        if params.pos_label is not None:
            message = f"pos_label is for two classes, and these labels are {encoding.kind}."
            raise ParameterError(f"{message} Leave it out.", "pos_label")
        return labelling
    if counts is None:
        counts = np.array([len(each) for each in labelling.members])
    rare = _choose(labelling, params, rows, counts)
    # A column's name is that of its ones.
    columns = encoding.columns if as_answer(encoding.classes.tolist()[rare]) else None
    return replace(labelling, encoding=replace(encoding, rare=rare, columns=columns))


def _choose(
    labelling: Labelling, params: FitParams, rows: Matrix | None, counts: np.ndarray
) -> int:
    encoding = labelling.encoding
    names = encoding.classes.tolist()
    if not counts.all():
        only = int(counts.argmax())
        is_topic = params.background is not None and is_positive(names[only], params.pos_label)
        return only if is_topic else 1 - only
    if params.pos_label is not None:
        return _find_pos_label(encoding, counts, params)

    answers = list(map(as_answer, names))
    yes = answers.index(True) if set(answers) == {False, True} else None
    if encoding.columns is not None and yes is not None:
        return yes
    if params.background is not None and rows is not None:
        # Such rows are often a hand-picked batch, whose shares mean nothing.
        return _farther_class(rows, labelling.members, yes, params.background)
    usual = 1 if yes is None else yes
    return 1 - usual if is_clearly_fewer(counts[1 - usual], counts[usual]) else usual


def is_positive(name: Any, pos_label: Any) -> bool:
    """Whether rows that are all of this class are positives."""
    if pos_label is None:
        return as_answer(name) is not False
    return name == _spelt_as(pos_label, [name])


def _spelt_as(pos_label: Any, names: list[Any]) -> Any:
    if not isinstance(pos_label, str | int | float | np.generic):
        return pos_label
    return find_twins([pos_label], names, are_classes=True).get(pos_label, pos_label)


def _find_pos_label(encoding: LabelEncoding, counts: np.ndarray, params: FitParams) -> int:
    names = encoding.classes.tolist()
    pos_label = params.pos_label
    # cross_val_predict gives the estimator its classes as 0 and 1, whatever their names.
    may_be_renumbered = names == [0, 1] and encoding.classes.dtype.kind == "i"
    hint = ""
    if may_be_renumbered:
        hint = " cross_val_predict renumbers the classes, so there give it y == pos_label instead."
    else:
        pos_label = _spelt_as(pos_label, names)
    if pos_label not in names:
        message = (
            f"pos_label={name_some([pos_label])} is not among the classes [{name_some(names)}]."
        )
        raise ParameterError(message + hint, "pos_label")
    rare = names.index(pos_label)
    if may_be_renumbered and params.background is None and counts[rare] > 4 * counts[1 - rare]:
        message = f"pos_label={pos_label} has {counts[rare] / counts.sum():.0%} of the rows."
        warn(ParameterWarning(message + hint, "pos_label"))
    return rare


def _farther_class(
    rows: Matrix, members: list[np.ndarray], yes: int | None, background: Background
) -> int:
    """Which class lies farther from the mean, as shown by how alike its rows are about it."""
    likeness, errors = np.array([_likeness(rows, each, background) for each in members]).T
    if yes is None:
        return int(likeness[1] >= likeness[0])
    # Hand-picked negatives may be far out too, so a yes is overruled only clearly.
    no = 1 - yes
    is_overruled = likeness[no] - errors[no] > 10 * max(likeness[yes], 0.0)
    return no if is_overruled and len(members[no]) >= 5 else yes


def _likeness(rows: Matrix, members: np.ndarray, background: Background) -> tuple[float, float]:
    """Return the mean cosine between those rows about the background's mean, and its error."""
    step = -(-len(members) // _LIKENESS_ROWS)
    some = rows.take(members[::step])
    whitener = background.whitener(_LIKENESS_RIDGE).including(some.used_columns)
    gram = Whitened.of(whitener, some.select(whitener.columns)).gram()
    norms = np.sqrt(gram.diagonal()) + 1e-150
    cosines = (gram / norms / norms[:, None])[np.triu_indices(len(some), 1)]
    if not len(cosines):
        return 0.0, 0.0
    return cosines.mean(), cosines.std() / np.sqrt(len(some))
