"""A table's picture, as its `Plot` describes it."""

from itertools import cycle
from pathlib import Path

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.measure import Plot, Row, column

# Okabe and Ito's colours and a grey, which colour-blind readers can tell apart.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#000000", "#999999")
_MARKERS = "os^Dv<>P"
_DASHES = ("-", "--", ":", "-.")


def _distinct(rows: list[Row], title: str | None) -> list[str | None]:
    return list(dict.fromkeys(row.get(title) for row in rows))


def _short(value: float, _position: int) -> str:
    size, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e4 else (1, "")
    return f"{value / size:,g}{suffix}"


def _label_decades(axis: Axis) -> None:
    """Label the powers of ten, and on a short axis their doubles and halves too."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=12))
    axis.set(major_formatter=FuncFormatter(_short), minor_formatter=NullFormatter())


def draw(plot: Plot, rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if None not in (row.get(plot.x), row.get(plot.y))]
    panels, series = _distinct(rows, plot.panel), _distinct(rows, plot.series)
    figure = Figure((max(7.5, min(11, 4.5 * len(panels))), 4), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for axes, panel in zip(grid, panels, strict=True):
        styles = zip(series, cycle(_COLOURS), cycle(_MARKERS), cycle(_DASHES))
        for name, colour, marker, dashes in styles:
            own = [r for r in rows if r[plot.series] == name and r.get(plot.panel) == panel]
            xs, ys = column(own, plot.x), column(own, plot.y)
            style = {"linestyle": dashes} if plot.replaces_table else {"marker": marker}
            axes.plot(xs, ys, c=colour, label=name, **style)
        axes.set(xscale="log" if plot.log_x else "linear", yscale="log" if plot.log_y else "linear")
        axes.set(xlabel=plot.x, ylabel=plot.y, title=panel or plot.title)
        axes.label_outer()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    for axis in (axis for axes in grid for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log":
            _label_decades(axis)
    handles = grid[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
