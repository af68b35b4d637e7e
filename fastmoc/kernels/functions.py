"""The kernels, as functions of the whitened product g(x, y) = (x - m)'S⁻¹(y - m)."""

from dataclasses import dataclass

import numpy as np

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
