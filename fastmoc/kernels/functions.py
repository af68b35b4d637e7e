"""The kernels, as functions of the whitened product g(x, y) = (x - m)'S⁻¹(y - m)."""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.summary import Summary

KERNELS = ("rbf", "poly", "sigmoid")
# libsvm holds kernel values in float32.
_LARGEST_VALUE = 1e38


@dataclass(frozen=True)
class Kernel:
    """exp(-γ(g(x,x) + g(y,y) - 2g(x,y))), (γg + coef0)^degree or tanh(γg + coef0)."""

    name: str
    gamma: float
    degree: int
    coef0: float

    def apply(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Write the kernel over `products`. `left` and `right` are g(x,x) and g(y,y)."""
        if self.name == "rbf":
            products *= 2 * self.gamma
            products -= self.gamma * left[:, None]
            products -= self.gamma * right
            # Below -100 a value is as good as zero, and its square would be a slow subnormal.
            return np.exp(products.clip(-100.0, 0.0, out=products), out=products)
        products *= self.gamma
        products += self.coef0
        if self.name == "sigmoid":
            return np.tanh(products, out=products)
        if not max(products.max(), -products.min()) < _LARGEST_VALUE ** (1 / self.degree):
            raise ValueError(
                "The polynomial kernel overflows on these rows. Lower gamma or degree, raise "
                "ridge, or remove the rows that lie extremely far from the background."
            )
        return np.power(products, self.degree, out=products)


def whitened_variance(summary: Summary, ridge: float) -> float:
    """The background's mean g(x, x) under its own model: trace(S⁻¹(D + FF'))."""
    precision = summary.precision(ridge)
    diag = summary.diag * (precision.scale * summary.moments.unit) ** 2
    G = precision.factors @ precision.inverse_root
    of_diag = diag.sum() - diag[precision.loaded] @ np.einsum("ij,ij->i", G, G)
    return max(float(of_diag + np.vdot(G, G)), 0.0)
