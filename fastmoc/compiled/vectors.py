"""Explicit SIMD for compiled loops: portable LLVM vectors, read from C-contiguous arrays.

LLVM splits a vector into whatever registers the processor has. Left to the auto-vectoriser,
short loops keep their sums in memory and run several times slower.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from fastmoc.compiled.jit import intrinsic

_INT32 = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, to: Any) -> Any:
    """A pointer to the type `to`, at a flat offset in the array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    """A scalar in every element. A vector stays as it is."""
    if isinstance(kind, _Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), None)
    value = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(empty, value, _INT32(0))
    zeros = ir.Constant(ir.VectorType(_INT32, vector.width), None)
    return builder.shuffle_vector(first, first, zeros)


def _define(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let a function of two arguments work element by element. One of them may be a scalar."""

    def result(first: Any, second: Any) -> Any:
        for kind in (first, second):
            if isinstance(kind, _Vector):
                return kind
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type
        first = _spread(context, builder, args[0], signature.args[0], vector)
        second = _spread(context, builder, args[1], signature.args[1], vector)
        return emit(builder, first, second)

    type_callable(function)(lambda _context: result)
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(generate)


def maximum(first: Any, second: Any) -> Any:
    """The larger in each element, or `second` where either is NaN."""


def minimum(first: Any, second: Any) -> Any:
    """The smaller in each element, or `second` where either is NaN."""


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


def _multiply_add(builder: Any, first: Any, second: Any, total: Any) -> Any:
    """Fused wherever the processor can fuse, so that a vector's elements round as scalars do."""
    kind = total.type
    if isinstance(kind, ir.VectorType):
        suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    else:
        suffix = kind.intrinsic_name
    function = builder.module.declare_intrinsic(
        f"llvm.fmuladd.{suffix}", fnty=ir.FunctionType(kind, [kind] * 3)
    )
    return builder.call(function, [first, second, total])


def loader(width: int) -> Any:
    """Make `load(array, offset)`, which reads a vector of that width from a flat offset."""

    @intrinsic
    def load(_typing: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = context.get_value_type(signature.return_type)
            cells, start = args
            return builder.load(_pointer(context, builder, array, cells, start, vector), align=4)

        return _Vector(array.dtype, width)(array, types.uint64), generate

    return load


@intrinsic
def store(_typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        cells, start, value = args
        builder.store(value, _pointer(context, builder, array, cells, start, value.type), align=4)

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
    is_vector = isinstance(total, _Vector)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        addend, multiplier, multiplicand = args
        if is_vector:
            multiplier = _spread(context, builder, multiplier, total.dtype, total)
        return _multiply_add(builder, multiplier, multiplicand, addend)

    if is_vector:
        return total(total, total.dtype, vector), generate
    return total(total, total, total), generate


@intrinsic
def zero_vector(_typing: Any, array: Any, lanes: Any) -> Any:
    """A vector of the array's type, with a lane for each item of the tuple `lanes`.

    Numba compiles a loop for each length of tuple, so one loop serves any number of lanes.
    """

    def generate(context: Any, _builder: Any, signature: Any, _args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Vector(array.dtype, len(lanes))(array, lanes), generate


def _line(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array, line, vector = args
    offset = builder.mul(line, line.type(vector.type.count))
    return _pointer(context, builder, signature.args[0], array, offset, vector.type)


@intrinsic
def get_line(_typing: Any, array: Any, line: Any, like: Any) -> Any:
    """A line of an array that has a column for each lane of the vector `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_line(context, builder, signature, args), align=4)

    return like(array, types.uint64, like), generate


@intrinsic
def set_line(_typing: Any, array: Any, line: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _, _, value = args
        builder.store(value, _line(context, builder, signature, args), align=4)

    return types.void(array, types.uint64, vector), generate


@intrinsic
def any_positive(_typing: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered(">", args[0], ir.Constant(args[0].type, None))
        bits = builder.bitcast(flags, ir.IntType(vector.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector), generate


@intrinsic
def bits_above(_typing: Any, vector: Any, floor: Any) -> Any:
    """An integer with a bit for each element that is above the floor, from the lowest bit on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floors = _spread(context, builder, args[1], signature.args[1], vector)
        compare = (
            builder.fcmp_ordered if vector.dtype in types.real_domain else builder.icmp_unsigned
        )
        bits = builder.bitcast(compare(">", args[0], floors), ir.IntType(vector.width))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, floor), generate


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at a flat offset, which may lie past the array's end."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        cells, start = args
        pointer = _pointer(context, builder, array, cells, start, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_reading = _INT32(0)
        keep_close = _INT32(3)
        is_data = _INT32(1)
        builder.call(function, [pointer, for_reading, keep_close, is_data])

    return types.void(array, types.uint64), generate
