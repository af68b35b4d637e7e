"""Draw the README's picture and those of plots.md. Run `uv run python docs/make_figures.py`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastmoc import MomentClassifier
from fastmoc.plotting import ScoreDisplay

DOCS = Path(__file__).parent


def draw_geometry(ax: Axes, model: MomentClassifier, X: np.ndarray, y: np.ndarray) -> None:
    negatives, positives, w = X[y == 0], X[y == 1], model.coef_[0]
    mean, covariance = negatives.mean(axis=0), np.cov(negatives.T)
    turn = np.linspace(0, 2 * np.pi, 200)
    unit_ellipse = np.linalg.cholesky(covariance) @ [np.cos(turn), np.sin(turn)]
    ax.plot(*negatives.T, ".", color="0.75", markersize=2, zorder=0)
    for radius in (1, 2, 3):
        ax.fill(*(mean[:, None] + radius * unit_ellipse), color="C0", alpha=0.2)
    ax.plot(*mean, "k+", markersize=9)
    ax.plot(*positives.T, "o", color="C1", markersize=4, markeredgewidth=0)
    lines = [("threshold", -model.intercept_[0], "-"), ("margin", model.margin_threshold_, ":")]
    for name, level, style in lines:
        slope = -w[0] / w[1]
        ax.axline((0, level / w[1]), slope=slope, color="k", linewidth=1, linestyle=style)
        angle, height = np.degrees(np.arctan(slope)), level / w[1] - 5.2 * slope + 0.12
        ax.text(-5.2, height, name, rotation=angle, rotation_mode="anchor")
    ax.text(-5.2, 4.2, "Positives:\nkept as rows", color="C1", weight="bold")
    note = "Negatives:\nonly their mean\nand covariance"
    ax.text(5.3, -3.3, note, color="C0", weight="bold", horizontalalignment="right")
    ax.set(xlim=(-5.5, 5.5), ylim=(-3.6, 5.3), aspect="equal", xticks=[], yticks=[])


def overview() -> Figure:
    rng = np.random.default_rng(0)

    def sample(n_negative: int, n_positive: int) -> tuple[np.ndarray, np.ndarray]:
        negatives = rng.multivariate_normal([0, 0], [[2.0, 0.8], [0.8, 0.8]], n_negative)
        positives = rng.normal([0.3, 3.0], [0.9, 0.55], (n_positive, 2))
        return np.vstack([negatives, positives]), np.repeat([0, 1], [n_negative, n_positive])

    X, y = sample(4000, 60)
    model = MomentClassifier().fit(X, y)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.9), layout="constrained")
    draw_geometry(left, model, X, y)
    ScoreDisplay.from_estimator(model, *sample(20_000, 300), ax=right)
    right.legend(loc="lower left", fontsize="small", framealpha=0.95)
    left.set_title("An SVM between the positives and one ellipse")
    right.set_title("Scores of new rows (synthetic data)")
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
