"""The parameters of a fit, checked once. Their names and defaults are the estimators'."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastmoc.background.background import Background
from fastmoc.background.moments import DEFAULT_SAMPLE_SIZE
from fastmoc.data.checks import as_seed, check_flag, check_number
from fastmoc.data.errors import ParameterError
from fastmoc.data.threads import count_threads
from fastmoc.model.thresholds import Rule
from fastmoc.solver.dual import Stopping

_SETTINGS = ("C", "level", "ridge", "rank", "prune", "n_nonzero", "prior", "class_weight", "tol")


@dataclass(kw_only=True)
class FitParams:
    """What every model has. `random_state` becomes one integer, so that all stages agree."""

    solves_complements: ClassVar[bool] = True
    # Whether a solve is repeated until it holds for every negative, wherever the rows are.
    mines_all_rows: ClassVar[bool] = False

    ridge: float
    rank: Any = 16
    n_nonzero: int | None = None
    background: Background | None = None
    sample_size: int = DEFAULT_SAMPLE_SIZE
    keep_rows: bool = False
    threshold: str | float | None = None
    max_fpr: float | None = None
    min_recall: float | None = None
    min_precision: float | None = None
    prior: float | None = None
    pos_label: Any = None
    class_weight: Any = None
    tol: float = 1e-3
    max_iter: int = 10_000
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: int = 0

    def __post_init__(self) -> None:
        check_number("ridge", self.ridge, 0)
        self._check_rank()
        if self.n_nonzero is not None:
            check_number("n_nonzero", self.n_nonzero, 1, whole=True)
        check_number("sample_size", self.sample_size, 0, whole=True)
        check_flag("keep_rows", self.keep_rows)
        if not isinstance(self.verbose, bool | np.bool_):
            check_number("verbose", self.verbose, 0, whole=True)
        check_number("tol", self.tol, 0, 1)
        check_number("max_iter", self.max_iter, 1, whole=True)
        if self.prior is not None:
            check_number("prior", self.prior, 0, 1, "()")
        if not (self.background is None or isinstance(self.background, Background)):
            raise ValueError("background must be a Background. Use Background.from_data(X).")
        if self.background is not None:
            self.background = self.background.counting_rows()
        self.random_state = as_seed(self.random_state)
        self.rule = Rule(self.threshold, self.max_fpr, self.min_recall, self.min_precision)
        self.n_threads = count_threads(self.n_jobs)

    def _check_rank(self) -> None:
        check_number("rank", self.rank, 0, whole=True)

    @property
    def keeps_history(self) -> bool:
        """Whether the model is to keep what `partial_fit` needs."""
        return False

    @cached_property
    def may_round(self) -> bool:
        """Whether the solver may work in single precision."""
        return False

    @cached_property
    def is_loose(self) -> bool:
        """Whether single precision can certify a gap of `tol`."""
        return self.tol >= 1e-3

    @cached_property
    def stopping(self) -> Stopping:
        return Stopping(self.tol, self.max_iter, self.random_state)


@dataclass(kw_only=True)
class MomentParams(FitParams):
    """Those of `MomentClassifier`."""

    nu: float = 0.5
    C: float | str | None = None
    l1: float = 0.0
    ridge: float = 15.0
    hard_negatives: float = 0

    def __post_init__(self) -> None:
        check_number("nu", self.nu, 0, 1, "(]")
        if not (self.C is None or is_word(self.C, "evidence")):
            check_number("C (unless None or 'evidence')", self.C, 0, ends="(]")
        check_number("l1", self.l1, 0)
        check_number("hard_negatives", self.hard_negatives, 0)
        if self.l1 and self.n_nonzero is not None:
            raise ParameterError(
                "l1 and n_nonzero both set the sparsity. Use one of them.", "l1", "n_nonzero"
            )
        super().__post_init__()


@dataclass(kw_only=True)
class SvcParams(FitParams):
    """Those of `RareSVC`."""

    mines_all_rows: ClassVar[bool] = True

    C: float | str = "auto"
    level: float | str = "auto"
    ridge: float = 200.0
    rank: int | str = "auto"
    prune: float | str = "auto"
    tol: float = 0.05

    def __post_init__(self) -> None:
        if not is_word(self.C, "auto", "cv"):
            check_number("C (unless 'auto' or 'cv')", self.C, 0, ends="()")
        if not is_word(self.level, "auto"):
            check_number("level (unless 'auto')", self.level, 0, 1)
        if not is_word(self.prune, "auto"):
            check_number("prune (unless 'auto')", self.prune, 0, 1)
        check_number("ridge", self.ridge, 0, ends="()")
        super().__post_init__()

    def _check_rank(self) -> None:
        if not is_word(self.rank, "auto"):
            super()._check_rank()

    @property
    def keeps_history(self) -> bool:
        return self.keep_rows

    @cached_property
    def may_round(self) -> bool:
        return self.is_loose

    @property
    def settings(self) -> str:
        """The parameters that shape a solution or its calibration, as text to compare."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in _SETTINGS)


def is_word(value: Any, *words: str) -> bool:
    """A parameter may be an array, which `in` cannot compare."""
    return isinstance(value, str) and value in words
