"""Short vectors as values in Numba code, so that a kernel can keep many rows in registers.

These are LLVM's generic vectors, not one processor's instructions: LLVM splits them to fit AVX-512,
AVX2, NEON or plain scalars. Operators work lane by lane, and repeat a scalar across the lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


class Lanes(types.Type):
    """`count` numbers of one type. Comparisons give lanes of booleans."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """`value` as `lanes`: itself, or a scalar repeated."""
    if isinstance(kind, Lanes):
        return value
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    scalar = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), lanes.count), None)
    return builder.shuffle_vector(first, blank, zeros)


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(lanes).as_pointer())


def loader(count: int) -> Callable[..., Any]:
    """The function `load(array, start)`, which reads `array[start : start + count]`."""

    @intrinsic
    def load(_typing: Any, array: Any, start: Any) -> Any:
        lanes = Lanes(array.dtype, count)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _address(context, builder, signature, args, lanes)
            return builder.load(address, align=array.dtype.bitwidth // 8)

        return (lanes(array, types.intp), emit) if array.layout == "C" else None

    return load


def _store(_typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, lanes)
        builder.store(args[2], address, align=array.dtype.bitwidth // 8)

    fits = array.layout == "C" and array.dtype == lanes.dtype
    return (types.void(array, types.intp, lanes), emit) if fits else None


def _where(_typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    lanes = no if isinstance(no, Lanes) else Lanes(types.unliteral(no), mask.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = _spread(context, builder, args[1], yes, lanes)
        return builder.select(args[0], chosen, _spread(context, builder, args[2], no, lanes))

    return lanes(mask, yes, no), emit


def _convert(_typing: Any, lanes: Any, kind: Any) -> Any:
    converted = Lanes(kind.instance_type, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cast = builder.sitofp if isinstance(converted.dtype, types.Float) else builder.trunc
        return cast(args[0], context.get_value_type(converted))

    return converted(lanes, kind), emit


def _bits(_typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.uint64(mask), emit


def _trailing_zeros(_typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), emit


store: Callable[..., None] = intrinsic(_store)
"""`store(array, start, lanes)` writes the lanes from `array[start]` on."""
where: Callable[..., Any] = intrinsic(_where)
"""`where(mask, yes, no)`, as in NumPy. The result has the type of `no`."""
convert: Callable[..., Any] = intrinsic(_convert)
"""`convert(lanes, dtype)` makes floats, or narrower integers, of signed integers."""
bits: Callable[..., Any] = intrinsic(_bits)
"""Up to 64 boolean lanes as one word, with the first lane in the lowest bit."""
trailing_zeros: Callable[..., Any] = intrinsic(_trailing_zeros)
"""The position of the lowest set bit of a 64-bit word."""


def _define(operation: Any, instruction: str) -> None:
    """Give lanes an operator: an LLVM instruction, or a comparison."""
    compares = not instruction[0].isalpha()

    @intrinsic
    def apply(_typing: Any, a: Any, b: Any) -> Any:
        lanes = a if isinstance(a, Lanes) else b

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = _spread(context, builder, args[0], a, lanes)
            second = _spread(context, builder, args[1], b, lanes)
            if compares and isinstance(lanes.dtype, types.Float):
                return builder.fcmp_ordered(instruction, first, second)
            if compares:
                compare = builder.icmp_signed if lanes.dtype.signed else builder.icmp_unsigned
                return compare(instruction, first, second)
            if isinstance(lanes.dtype, types.Float):
                return getattr(builder, f"f{instruction}")(first, second, flags=["contract"])
            return getattr(builder, instruction)(first, second)

        return (Lanes(types.boolean, lanes.count) if compares else lanes)(a, b), emit

    def choose(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        # Numba wants this signature to equal the lambda's, annotations included.
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return lambda a, b: apply(a, b)
        return None

    overload(operation, jit_options={"forceinline": True})(choose)


_define(operator.add, "add")
_define(operator.sub, "sub")
_define(operator.mul, "mul")
_define(operator.truediv, "div")
_define(operator.rshift, "lshr")
_define(operator.and_, "and_")
_define(operator.eq, "==")
_define(operator.gt, ">")
