"""The leading factors F of a covariance, so that FF' is its best low-rank part.

Small problems are decomposed exactly. Others use subspace iteration on the implicitly centred
covariance with a Nyström step: first on a pilot sample over the columns of largest variance,
which fits in cache, then on all rows and columns.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import iadd

import numpy as np
from scipy import sparse

from fastmoc.background.moments import FAR_FROM_ZERO, DrawnRows, Moments, SampleSize, explicit_shift
from fastmoc.compiled.products import PANEL_WIDTH, new_panel
from fastmoc.data.blocks import Block, Source
from fastmoc.data.columns import Columns
from fastmoc.data.errors import ParameterError
from fastmoc.data.matrix import Matrix, WeightedRows

MAX_RANK = 2048
MAX_FACTOR_SIZE = 2**28
_EXACT_SIZE = 256
_PILOT_COLUMNS = 4096
_PILOT_WORK = 200_000
# Factors with more of the variance than this leave a remainder D that sampling noise would swamp.
_STRONG_SHARE = 0.25
# float32 resolves eigenvalues down to about this share of the largest.
_SINGLE_PRECISION_RANGE = 1e-4


@dataclass(frozen=True)
class SvdOptions:
    """Passes over all rows stop once one adds less than `tol` to a factor's variance, on average.

    With `trust_pilot`, weak factors of large data take no such pass at all. `divisors` scale
    the rows, with an entry for each slot.
    """

    tol: float = 0.1
    max_passes: int = 4
    oversampling: int = 0
    trust_pilot: bool = False
    divisors: np.ndarray | None = None

    @property
    def pilot_entries(self) -> int:
        """A larger pilot can save a pass over all rows, but classifies no better."""
        return 100_000 if self.trust_pilot else 300_000


@dataclass(frozen=True)
class Factors:
    """The rows of F that may be non-zero. `loaded` picks them out of the moments' columns."""

    loaded: Columns
    loadings: np.ndarray


@dataclass(frozen=True)
class _Coordinates:
    """The coordinates of a decomposition: some of the columns, with far means subtracted."""

    columns: Columns
    unit: float | np.ndarray
    shift: np.ndarray | None
    mean: np.ndarray
    trace: float
    loaded: Columns

    @classmethod
    def of(cls, moments: Moments, options: SvdOptions, slots: np.ndarray | None) -> "_Coordinates":
        columns = moments.columns
        mean = moments.mean
        variance = moments.variance
        loaded = Columns(len(columns))
        if slots is not None and len(slots) < len(columns):
            columns = Columns.of(columns.width, columns.ids[slots])
            loaded = Columns.of(len(mean), slots)
            mean = mean[slots]
            variance = variance[slots]
        shift = explicit_shift(mean, variance, FAR_FROM_ZERO)
        rest = mean if shift is None else mean - shift
        divisors = 1.0 if options.divisors is None else options.divisors[loaded.selector]
        return cls(columns, moments.unit * divisors, shift, rest, float(variance.sum()), loaded)

    def place(self, rows: Matrix) -> Matrix:
        return rows.select(self.columns).divided(self.unit).minus(self.shift)


def _descending_eigen(matrix: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The eigenpairs above `floor` times the largest."""
    values, vectors = np.linalg.eigh(matrix + matrix.T)
    order = np.flatnonzero(values > floor * values.max(initial=0.0))[::-1]
    return values[order] / 2, vectors[:, order]


def _dense(matrix: np.ndarray | sparse.sparray) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _block_covariance(block: Block, coords: _Coordinates, total: float) -> np.ndarray:
    X = coords.place(block.rows).to_matrix()
    shares = block.weights / total
    scaled = X * np.sqrt(shares)[:, None]
    return _dense(scaled.T @ scaled)


def _from_covariance(source: Source, coords: _Coordinates, total: float, rank: int) -> np.ndarray:
    second = source.reduce(partial(_block_covariance, coords=coords, total=total), iadd)
    values, vectors = _descending_eigen(second - np.outer(coords.mean, coords.mean), 1e-15)
    return vectors[:, :rank] * np.sqrt(values[:rank])


def _from_gram(sample: WeightedRows, coords: _Coordinates, rank: int) -> np.ndarray:
    X = coords.place(sample.rows).to_matrix()
    roots = np.sqrt(sample.weights / sample.weights.sum())
    along_mean = X @ coords.mean
    gram = _dense(X @ X.T) - along_mean - along_mean[:, None] + coords.mean @ coords.mean
    _, vectors = _descending_eigen(gram * np.outer(roots, roots), 1e-13)
    mix = vectors[:, :rank] * roots[:, None]
    return X.T @ mix - np.outer(coords.mean, mix.sum(axis=0))


@dataclass(frozen=True)
class _PanelBasis:
    """A basis V in panels, to be multiplied by the covariance scaled to a trace of one."""

    coords: _Coordinates
    mean: np.ndarray
    panels: list[np.ndarray]
    starts: list[np.ndarray]
    width: int

    @classmethod
    def of(
        cls, coords: _Coordinates, basis: np.ndarray, loaded: Columns, dtype: type
    ) -> "_PanelBasis":
        rows = slice(None) if len(loaded) == len(coords.mean) else loaded.ids
        mean = (coords.mean / np.sqrt(coords.trace)).astype(dtype)
        panels = []
        for first in range(0, basis.shape[1], PANEL_WIDTH):
            part = basis[:, first : first + PANEL_WIDTH]
            panel = new_panel(len(mean), dtype)
            panel[rows, : part.shape[1]] = part
            panels.append(panel)
        # A row's product starts from -m'V, which centres it.
        starts = [-(mean[None] @ panel) for panel in panels]
        return cls(coords, mean, panels, starts, basis.shape[1])

    def sweep(self, rows: Matrix, shares: np.ndarray) -> list[np.ndarray]:
        scale = float(self.coords.trace**-0.5)
        pairs = zip(self.panels, self.starts, strict=True)
        return [rows.sweep(shares, scale, panel, start) for panel, start in pairs]

    def sweep_block(self, block: Block, total: float) -> list[np.ndarray]:
        return self.sweep(self.coords.place(block.rows), block.weights / total)

    def product(self, sums: list[np.ndarray]) -> np.ndarray:
        """The covariance times V: the sweeps centred one side, and this centres the other."""
        joined = sums[0] if len(sums) == 1 else np.hstack(sums)
        product = joined[:-1, : self.width]
        score_totals = joined[-1:, : self.width]
        for first in range(0, len(product), _PILOT_COLUMNS):  # In parts, to hold no second copy.
            part = slice(first, first + _PILOT_COLUMNS)
            product[part] -= np.dot(self.mean[part, None], score_totals)
        return product


def _add_each(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    for total, more in zip(first, second, strict=True):
        total += more
    return first


def _nystrom(
    product: np.ndarray, core: np.ndarray, dtype: type
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From CV and V'CV: the next basis, its eigenvalues, and those that V itself captured."""
    captured, vectors = _descending_eigen(core.astype(np.float64), 10 * float(np.finfo(dtype).eps))
    mix = vectors / np.sqrt(captured)
    if dtype is np.float64:  # The Gram matrix of CV itself would square a wide spectrum.
        product = product @ mix
        mix = np.eye(len(captured))
    values, rotation = _descending_eigen(mix.T @ (product.T @ product) @ mix, 1e-15)
    basis = product @ (mix @ rotation / np.sqrt(values)).astype(product.dtype)
    return basis, values, captured


def _orthonormal(product: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The span of a float32 CV, and its singular values, at half the cost of `_nystrom`."""
    double = product.astype(np.float64)  # The Gram matrix squares the range of the spectrum.
    squares, rotation = _descending_eigen(double.T @ double, 1e-12)
    values = np.sqrt(squares)
    return product @ (rotation / values).astype(np.float32), values


def _random_basis(variance: np.ndarray, width: int, seed: int) -> np.ndarray:
    """Noise that leans towards the columns of large variance, though never to just a few."""
    weights = np.minimum(variance, np.partition(variance, -2 * width)[-2 * width])
    basis = np.random.default_rng(seed).random((len(variance), width), np.float32)
    basis -= 0.5
    basis *= (weights / weights.max()).astype(np.float32)[:, None]
    basis /= np.sqrt(np.einsum("ij,ij->j", basis, basis))
    return basis


def _iterate_on_pilot(
    rows: Matrix, shares: np.ndarray, coords: _Coordinates, basis: np.ndarray, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    # A small pilot is cheap, and gets more passes for the same work.
    n_passes = int(np.clip(_PILOT_WORK / max(rows.nnz, 1), 3, 6))
    for passes_left in reversed(range(n_passes)):
        panels = _PanelBasis.of(coords, basis, Columns(len(basis)), dtype)
        product = panels.product(panels.sweep(rows, shares))
        if passes_left and dtype is np.float32:
            basis, values = _orthonormal(product)
        else:
            basis, values, _ = _nystrom(product, basis.T @ product, dtype)
        if len(values) == 0:
            break
    return basis, values


def _largest(variance: np.ndarray, count: int) -> np.ndarray:
    """Columns of largest variance. Rounding keeps the choice from turning on the last bit."""
    rounded = (variance / variance.max()).astype(np.float32)
    cutoff = np.partition(rounded, -count)[-count]
    above = np.flatnonzero(rounded > cutoff)
    tied = np.flatnonzero(rounded == cutoff)
    tied = tied[variance[tied] > 0]
    return np.sort(np.concatenate([above, tied[: count - len(above)]]))


def _randomized(
    source: Source, moments: Moments, draw: DrawnRows, rank: int, options: SvdOptions, seed: int
) -> Factors:
    # The pilot has some of the rows, over the columns of largest variance.
    pilot = draw.even(SampleSize(options.pilot_entries)).rows()
    n_slots = min(max(_PILOT_COLUMNS, 8 * rank), len(moments.columns))
    slots = _largest(moments.variance, n_slots)
    n_panels = -(-(rank + options.oversampling) // PANEL_WIDTH)
    width = min(n_panels * PANEL_WIDTH, len(slots) // 2)
    coords = _Coordinates.of(moments, options, slots)
    start = _random_basis(moments.variance[slots], width, seed)
    rows = coords.place(pilot.rows)
    shares = pilot.weights / pilot.weights.sum()

    # Iterate on it in single precision, and again in double if the spectrum is too wide for that.
    dtype: type = np.float32
    basis, values = _iterate_on_pilot(rows, shares, coords, start, dtype)
    if len(values) < width or values[rank - 1] < _SINGLE_PRECISION_RANGE * values[0]:
        dtype = np.float64
        basis, values = _iterate_on_pilot(rows, shares, coords, start, dtype)

    # Go on over all rows and columns, unless the pilot's factors will do.
    is_weak = values[:rank].sum() * coords.trace < _STRONG_SHARE * moments.variance.sum()
    is_large = len(pilot.rows) < draw.totals.n_rows
    if not (options.trust_pilot and is_weak and is_large):
        basis = np.hstack([basis, start[:, len(values) :]])  # In case the pilot lacked rank.
        varying = np.flatnonzero(moments.variance)
        # Dropping columns copies each block, which pays only if most of them go.
        drops_columns = 2 * len(varying) < len(moments.columns)
        coords = _Coordinates.of(moments, options, varying if drops_columns else None)
        loaded = Columns.of(len(coords.mean), coords.loaded.ids.searchsorted(slots))
        for _ in range(options.max_passes):
            panels = _PanelBasis.of(coords, basis, loaded, dtype)
            sums = source.reduce(partial(panels.sweep_block, total=moments.total), _add_each)
            product = panels.product(sums)
            core = basis.T @ product[loaded.selector]
            basis, values, captured = _nystrom(product, core, dtype)
            loaded = Columns(len(product))
            if (captured[: len(values)] / values)[:rank].mean() >= 1 - options.tol:
                break

    # A product scales the columns several times faster than broadcasting over rows this short.
    loadings = basis @ np.diag(np.sqrt(values))[:, :rank].astype(basis.dtype)
    return Factors(coords.loaded, np.multiply(loadings, np.sqrt(coords.trace), dtype=np.float64))


def check_rank(name: str, rank: int, moments: Moments) -> None:
    """Refuse factors too many to find. Data of fewer columns has no more than those."""
    width = len(moments.columns)
    most = min(MAX_RANK, MAX_FACTOR_SIZE // max(width, 1))
    if min(rank, moments.columns.width) > most:
        raise ParameterError(
            f"{name}={rank} is over the limit of {most:,} for data with {width:,} columns in use. "
            "Ask for fewer: a few dozen serve a classifier.",
            name,
        )


def find_factors(
    source: Source, moments: Moments, draw: DrawnRows, rank: int, options: SvdOptions, seed: int
) -> Factors:
    """Up to `rank` orthogonal factors, largest first. Data of lower rank gets fewer."""
    exact_size = max(_EXACT_SIZE, 3 * rank)
    n_varying = int(np.count_nonzero(moments.variance > 0))
    if rank == 0 or n_varying == 0:
        return Factors(Columns.of(len(moments.columns), np.zeros(0)), np.zeros((0, 0)))
    is_all_drawn = len(draw.keys) == draw.totals.n_rows
    has_few_rows = is_all_drawn and draw.totals.n_rows <= min(exact_size, n_varying)
    if not has_few_rows and n_varying > exact_size:
        return _randomized(source, moments, draw, rank, options, seed)
    coords = _Coordinates.of(moments, options, np.flatnonzero(moments.variance))
    if has_few_rows:
        return Factors(coords.loaded, _from_gram(draw.rows(), coords, rank))
    return Factors(coords.loaded, _from_covariance(source, coords, moments.total, rank))


def find_capped_factors(
    source: Source, moments: Moments, draw: DrawnRows, rank: int, options: SvdOptions, seed: int
) -> Factors:
    """The factors of the columns once their variances are capped, in the columns' own units.

    Without the cap, each column in large units would take a factor for itself.
    """
    excess = moments.excess_variance
    if rank == 0 or not isinstance(excess, np.ndarray):
        return find_factors(source, moments, draw, rank, options, seed)
    divisors = np.sqrt(excess)
    capped = replace(moments, mean=moments.mean / divisors, variance=moments.variance / excess)
    factors = find_factors(source, capped, draw, rank, replace(options, divisors=divisors), seed)
    return replace(factors, loadings=factors.loadings * divisors[factors.loaded.selector, None])
