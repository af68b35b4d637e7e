"""Draw the guide's picture and those of plots.md. Run `uv run python docs/make_figures.py`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastmoc import MomentClassifier, RareSVC

DOCS = Path(__file__).parent


def draw_model(ax: Axes, model: MomentClassifier | RareSVC, X: np.ndarray, y: np.ndarray) -> None:
    """The negatives as an ellipse, the positives, and the model's threshold."""
    negatives, positives, w = X[y == 0], X[y == 1], model.coef_[0]
    mean, covariance = negatives.mean(axis=0), np.cov(negatives.T)
    turn = np.linspace(0, 2 * np.pi, 200)
    unit_ellipse = np.linalg.cholesky(covariance) @ [np.cos(turn), np.sin(turn)]
    ax.plot(*negatives.T, ".", color="0.7", markersize=2, zorder=0)
    for radius in (1, 2, 3):
        ax.fill(*(mean[:, None] + radius * unit_ellipse), color="C0", alpha=0.15)
    ax.plot(*positives.T, "o", color="C1", markersize=4, markeredgewidth=0)
    ax.axline((0, -model.intercept_[0] / w[1]), slope=-w[0] / w[1], color="k", linewidth=1)
    ax.text(5.3, 4.7, "Positives", color="C1", weight="bold", horizontalalignment="right")
    note = "Negatives, as a mean\nand a covariance"
    ax.text(5.3, -3.4, note, color="C0", weight="bold", horizontalalignment="right")
    ax.set(xlim=(-5.5, 5.5), ylim=(-3.6, 5.3), aspect="equal", xticks=[], yticks=[])
    ax.set_title(type(model).__name__)


def overview() -> Figure:
    rng = np.random.default_rng(0)
    bulk = rng.multivariate_normal([0, -0.3], [[2.0, 0.3], [0.3, 0.4]], 4000)
    near_misses = rng.normal([-2.2, 2.6], 0.4, (50, 2))
    positives = rng.normal([0.8, 3.0], [0.8, 0.5], (60, 2))
    X, y = np.vstack([bulk, near_misses, positives]), np.repeat([0, 1], [4050, 60])

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.9), layout="constrained")
    draw_model(left, MomentClassifier(min_recall=0.95).fit(X, y), X, y)
    # In two dimensions the automatic level would keep so many rows that they hid the ellipse.
    svc = RareSVC(level=0.5, min_recall=0.95).fit(X, y)
    draw_model(right, svc, X, y)
    kept = X[(y == 0) & (X @ svc.coef_[0] - svc.margin_threshold_ + 1 > svc.level_)]
    right.plot(*kept.T, "x", color="C3", markersize=4)
    right.text(-5.3, 4.2, "Negatives that look\nlike positives", color="C3", weight="bold")
    return figure


def main() -> None:
    overview().savefig(DOCS / "images/overview.png", dpi=100)
    # Each picture of plots.md is drawn by the example above it.
    page, namespace = (DOCS / "plots.md").read_text("utf-8"), {}
    for code, image in re.findall(r"```python\n(.*?)```\s+!\[.*?\]\((.*?)\)", page, re.DOTALL):
        with plt.rc_context({"figure.figsize": (8, 4)}):
            exec(code, namespace)
        plt.savefig(DOCS / image, dpi=90)


if __name__ == "__main__":
    main()
