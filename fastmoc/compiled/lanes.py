"""Products of CSR rows with a panel of 16 columns, in explicit SIMD.

A row of a panel is one LLVM vector, which LLVM splits into whatever registers the processor
has. Left to the auto-vectoriser, the same loops keep their sums in memory and run several times
slower.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic, models, register_model

from fastmoc.compiled.jit import jit

LANES = 16
_CACHE_LINE = 64
_INT32 = ir.IntType(32)


def new_panel(n_rows: int, dtype: type) -> np.ndarray:
    """Zeros of shape (n_rows, LANES), aligned so that no row straddles a cache line."""
    size = n_rows * LANES * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(n_rows, LANES)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _row_pointer(context: Any, builder: Any, panel_type: Any, panel: Any, row: Any) -> Any:
    data = context.make_array(panel_type)(context, builder, panel).data
    vector = context.get_value_type(_Vector(panel_type.dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row], source_etype=vector)


@intrinsic
def _load(_typing: Any, panel: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _row_pointer(context, builder, panel, args[0], args[1])
        vector = context.get_value_type(signature.return_type)
        return builder.load(pointer, align=4, typ=vector)

    return _Vector(panel.dtype)(panel, types.uint64), generate


@intrinsic
def _store(_typing: Any, panel: Any, row: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _row_pointer(context, builder, panel, args[0], args[1]), align=4)

    return types.void(panel, types.uint64, vector), generate


@intrinsic
def _add_scaled(_typing: Any, total: Any, scalar: Any, vector: Any) -> Any:
    """total + scalar * vector, fused where the processor can."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        blank = ir.Constant(args[0].type, ir.Undefined)
        first_lane = ir.Constant(ir.VectorType(_INT32, LANES), None)
        spread = builder.insert_element(blank, args[1], _INT32(0))
        spread = builder.shuffle_vector(spread, blank, first_lane)
        product = builder.fmul(spread, args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return total(total, total.dtype, vector), generate


@jit
def sweep(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    scale: float,
    panel: np.ndarray,
    start: np.ndarray,
    out: np.ndarray,
) -> None:
    """With t_i = s_i (start + scale x_i'panel), add Σ scale x_i t_i' to `out`.

    `out` has one row more than `panel`, which receives Σ t_i.
    """
    last = len(panel)
    for i in range(len(weights)):
        if weights[i] == 0.0:
            continue
        entries = range(uint64(indptr[i]), uint64(indptr[i + 1]))
        score = _load(start, 0)
        for p in entries:
            score = _add_scaled(score, data[p] * scale, _load(panel, indices[p]))
        weight = weights[i] * scale
        for p in entries:
            j = indices[p]
            _store(out, j, _add_scaled(_load(out, j), data[p] * weight, score))
        _store(out, last, _add_scaled(_load(out, last), weights[i], score))


@jit
def multiply_panel(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    panel: np.ndarray,
    start: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = start + X panel, for as many columns as `out` has. `out` may have any strides."""
    lanes = start.copy()
    for i in range(out.shape[0]):
        score = _load(start, 0)
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            score = _add_scaled(score, data[p], _load(panel, indices[p]))
        _store(lanes, 0, score)
        for lane in range(out.shape[1]):
            out[i, lane] = lanes[0, lane]
