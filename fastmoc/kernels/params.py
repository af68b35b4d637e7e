"""The parameters of a kernel fit, checked once."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastmoc.data.checks import check_number
from fastmoc.data.errors import name_some
from fastmoc.kernels.scorer import KERNELS
from fastmoc.prepare.params import MomentParams, is_word

MAX_LANDMARKS = 4096
_EXACT_FORM_RANK = 16


@dataclass(kw_only=True)
class KernelParams(MomentParams):
    """Those of `KernelMomentClassifier`."""

    solves_complements: ClassVar[bool] = False

    kernel: str
    gamma: float | str
    degree: int
    coef0: float
    n_landmarks: int | None

    def __post_init__(self) -> None:
        if not is_word(self.kernel, *KERNELS):
            raise ValueError(
                f"kernel must be one of {name_some(KERNELS)}, not {self.kernel!r}. For a linear "
                "kernel, use MomentClassifier."
            )
        if not is_word(self.gamma, "scale"):
            check_number("gamma (unless 'scale')", self.gamma, 0, ends="()")
        if self.n_landmarks is not None:
            name = "n_landmarks (unless None)"
            check_number(name, self.n_landmarks, 1, MAX_LANDMARKS, "[]", whole=True)
        check_number("degree", self.degree, 1, whole=True)
        check_number("coef0", self.coef0, -np.inf, ends="()")
        if self.rank is None:
            self.rank = _EXACT_FORM_RANK if self.n_landmarks is None else 0
        super().__post_init__()
