"""The one place that starts Matplotlib, which is optional."""

from typing import Any


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plotting needs Matplotlib. Install it, or fastmoc with its plot extra."
        ) from error
    return plt.subplots(layout="constrained")[1]
