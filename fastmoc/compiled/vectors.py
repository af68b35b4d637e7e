"""Explicit SIMD for compiled loops: portable LLVM vectors, read from C-contiguous arrays.

LLVM splits a vector into whatever registers the processor has. Left to the auto-vectoriser,
short loops keep their sums in memory and run several times slower.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from fastmoc.compiled.jit import intrinsic

_INT32 = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _pointer(context: Any, builder: Any, array_type: Any, args: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


def _multiply_add(builder: Any, first: Any, second: Any, total: Any) -> Any:
    """Fused wherever the processor can fuse, so that a vector's lanes round as scalars do."""
    kind = total.type
    if isinstance(kind, ir.VectorType):
        suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    else:
        suffix = kind.intrinsic_name
    function = builder.module.declare_intrinsic(
        f"llvm.fmuladd.{suffix}", fnty=ir.FunctionType(kind, [kind] * 3)
    )
    return builder.call(function, [first, second, total])


def loader(lanes: int) -> Any:
    """Make `load(array, offset)`, which reads that many lanes from a flat offset."""

    @intrinsic
    def load(_typing: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = context.get_value_type(signature.return_type)
            return builder.load(_pointer(context, builder, array, args, vector), align=4)

        return _Vector(array.dtype, lanes)(array, types.uint64), generate

    return load


@intrinsic
def store(_typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, args, args[2].type), align=4)

    return types.void(array, types.uint64, vector), generate


@intrinsic
def pair(_typing: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.Constant(context.get_value_type(signature.return_type), None)
        vector = builder.insert_element(vector, args[0], _INT32(0))
        return builder.insert_element(vector, args[1], _INT32(1))

    return _Vector(types.float64, 2)(types.float64, types.float64), generate


@intrinsic
def add_scaled(_typing: Any, total: Any, scalar: Any, vector: Any) -> Any:
    """total + scalar * vector. `total` and `vector` may also both be scalars."""
    if not isinstance(total, _Vector):
        return total(
            total, total, total
        ), lambda _context, builder, _signature, args: _multiply_add(
            builder, args[1], args[2], args[0]
        )

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(args[0].type, None), args[1], _INT32(0))
        spread = _shuffle(builder, first, [0] * total.lanes)
        return _multiply_add(builder, spread, args[2], args[0])

    return total(total, total.dtype, vector), generate


@intrinsic
def dot(_typing: Any, first: Any, second: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, lanes = builder.fmul(*args), first.lanes
        while lanes > 1:
            low, high = range(lanes // 2), range(lanes // 2, lanes)
            sums = builder.fadd(_shuffle(builder, sums, low), _shuffle(builder, sums, high))
            lanes //= 2
        return builder.extract_element(sums, _INT32(0))

    return first.dtype(first, second), generate


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at a flat offset, which may lie past the array's end."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, array, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [pointer, for_reading, keep_close, is_data])

    return types.void(array, types.uint64), generate
