"""New arrays inside compiled loops, as from NumPy's functions of these names.

Numba compiles NumPy's own again for each type, shape and kind of loop, which would add two seconds
to the first run.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from fastmoc.compiled import CACHE_LINE
from fastmoc.compiled.jit import intrinsic


def _new_array(shape: Any, dtype: Any, is_zeroed: bool) -> Any:
    """The signature and the code for a C-ordered array. `shape` is an integer, or a pair."""
    is_pair = isinstance(shape, types.BaseTuple)
    n_axes = 2 if is_pair else 1
    kind = types.Array(dtype.dtype, n_axes, "C")

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, args[0]) if is_pair else [args[0]]
        item = context.get_data_type(kind.dtype)
        item_size = context.get_constant(types.intp, context.get_abi_sizeof(item))
        strides = [builder.mul(item_size, lengths[1]), item_size] if is_pair else [item_size]
        n_bytes = builder.mul(strides[0], lengths[0])

        memory = context.nrt.meminfo_alloc_aligned(builder, n_bytes, CACHE_LINE)
        data = context.nrt.meminfo_data(builder, memory)
        if is_zeroed:
            cgutils.memset(builder, data, n_bytes, 0)
        array = context.make_array(kind)(context, builder)
        cells = builder.bitcast(data, item.as_pointer())
        context.populate_array(
            array, data=cells, shape=lengths, strides=strides, itemsize=item_size, meminfo=memory
        )
        return array._getvalue()

    return kind(types.UniTuple(types.intp, 2) if is_pair else types.intp, dtype), generate


@intrinsic
def empty(_typing: Any, shape: Any, dtype: Any) -> Any:
    return _new_array(shape, dtype, is_zeroed=False)


@intrinsic
def zeros(_typing: Any, shape: Any, dtype: Any) -> Any:
    return _new_array(shape, dtype, is_zeroed=True)
