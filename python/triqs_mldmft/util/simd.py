"""One cache line of floats as a vector register, for numba kernels. Importing this loads numba.

The sparse product sums a few rows for 16 float32 or 8 float64 vectors at once. numba does not keep
such a short sum in a register by itself, and is then several times slower. LLVM lowers these types
on any processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, overload, register_model

#: Callers omit the typing context, which numba's own annotations do not express.
intrinsic: Any = _intrinsic
REGISTER_BYTES = 64


class _RegisterType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"triqs_mldmft_register({dtype})")


def _make_llvm_type(dtype: Any) -> Any:
    element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
    return ir.VectorType(element, 8 * REGISTER_BYTES // dtype.bitwidth)


register_model(_RegisterType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _make_llvm_type(kind.dtype))
)


def _emit_row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, row_type = signature.args[:2]
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], row_type, types.intp)
    return builder.gep(builder.bitcast(data, _make_llvm_type(array_type.dtype).as_pointer()), [row])


@intrinsic
def load_row(_: Any, array: Any, row: Any) -> Any:
    """Return one row of a C-contiguous `array` whose rows have `REGISTER_BYTES` bytes."""

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_row_address(context, builder, signature, arguments), align=4)

    return _RegisterType(array.dtype)(array, row), emit_load


@intrinsic
def store_row(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write the register `value` to one row of `array`: the inverse of `load_row`."""

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_row_address(context, builder, signature, arguments)
        builder.store(arguments[2], address, align=4)
        return context.get_dummy_value()

    return types.none(array, row, value), emit_store


@intrinsic
def broadcast_scalar(_: Any, value: Any, array: Any) -> Any:
    """Return a register with `value` in every lane, in the element type of `array`."""

    def emit_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = _make_llvm_type(array.dtype)
        scalar = context.cast(builder, arguments[0], value, array.dtype)
        first = builder.insert_element(vector_type(None), scalar, cgutils.int32_t(0))
        mask = ir.VectorType(cgutils.int32_t, vector_type.count)(None)
        return builder.shuffle_vector(first, first, mask)

    return _RegisterType(array.dtype)(value, array), emit_broadcast


@intrinsic
def count_bits(_: Any, value: Any) -> Any:
    """Return the number of set bits of an integer."""
    return value(value), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


def _register_operator(function: Any, instruction: str) -> None:
    """Give registers a binary operator. LLVM may fuse a product and a sum into one instruction."""

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def emit_instruction(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return left(left, right), emit_instruction

    @overload(function)
    def select_implementation(left: Any, right: Any) -> Any:
        if isinstance(left, _RegisterType) and left == right:

            def apply_operator(left: Any, right: Any) -> Any:
                return apply_instruction(left, right)

            return apply_operator
        return None


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
