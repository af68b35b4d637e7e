"""A table's picture, as its `Plot` describes it."""

from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.measure import Plot

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#000000")
_MARKERS = "os^Dv<>"
_DASHES = ("-", "--", ":", "-.")


def _distinct(rows: list[dict[str, Any]], column: str | None) -> list[Any]:
    return list(dict.fromkeys(row.get(column) for row in rows))


def _short(value: float, _position: int) -> str:
    size, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{value / size:g}{suffix}"


def _label_decades(axis: Axis) -> None:
    """Label the powers of ten, and on a short axis their doubles and halves too."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=12))
    axis.set(major_formatter=FuncFormatter(_short), minor_formatter=NullFormatter())


def draw(plot: Plot, rows: list[dict[str, Any]], path: Path) -> None:
    rows = [row for row in rows if all(row.get(key) is not None for key in (plot.x, *plot.y))]
    panels, series = _distinct(rows, plot.panel), _distinct(rows, plot.series)
    # Without panels, the measures go side by side.
    shape = (len(plot.y), len(panels)) if plot.panel else (1, len(plot.y))
    figure = Figure((max(7, min(11, 4.5 * shape[1])), 2 + 2 * shape[0]), layout="constrained")
    grid = figure.subplots(*shape, squeeze=False, sharey="row" if plot.panel else False)
    cells = [(y, panel) for y in plot.y for panel in panels]
    for axes, (y, panel) in zip(grid.flat, cells, strict=True):
        styles = zip(series, cycle(_COLOURS), cycle(_MARKERS), cycle(_DASHES))
        for name, colour, marker, dashes in styles:
            own = [r for r in rows if r.get(plot.series) == name and r.get(plot.panel) == panel]
            style = {"linestyle": dashes} if plot.replaces_table else {"marker": marker}
            axes.plot([r[plot.x] for r in own], [r[y] for r in own], c=colour, label=name, **style)
        axes.set(xscale="log" if plot.log_x else "linear", yscale="log" if plot.log_y else "linear")
        axes.set(xlabel=plot.x, ylabel=y)
        if plot.panel:
            axes.set_title(panel if y == plot.y[0] else "")
            axes.label_outer()
            axes.tick_params(labelbottom=True)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    for axis in (axis for axes in grid.flat for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log":
            _label_decades(axis)
    if plot.series:
        handles = grid[0, 0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
