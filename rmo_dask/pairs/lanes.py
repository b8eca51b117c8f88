"""Vectors of 64 integers for numba kernels.

LLVM lowers them to whatever the processor has. Left to itself it keeps such counters in memory,
and cannot turn a comparison into a bit mask. Offsets count elements from the start of a
C-contiguous array, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 64
_INT32, _MASK = ir.IntType(32), ir.IntType(LANES)


class Lanes(types.Type):
    def __init__(self, element: types.Integer) -> None:
        self.element = element
        super().__init__(name=f"Lanes({element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _vector(lanes.element))


def _vector(element: types.Integer) -> ir.VectorType:
    return ir.VectorType(ir.IntType(element.bitwidth), LANES)


def _address(context: Any, builder: Any, kind: types.Array, array: Any, offset: Any) -> Any:
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return builder.bitcast(start, _vector(kind.dtype).as_pointer())


def _is_above(builder: Any, element: types.Integer, left: Any, right: Any) -> Any:
    return (builder.icmp_signed if element.signed else builder.icmp_unsigned)(">", left, right)


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=1)

    return Lanes(array.dtype)(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = _vector(value)(ir.Undefined)
        first = builder.insert_element(empty, arguments[0], _INT32(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, LANES)(None))

    return Lanes(value)(value), build


@intrinsic
def above(typing: Any, left: Any, right: Any) -> Any:
    """A bit for each lane in which `left` is greater."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(_is_above(builder, left.element, *arguments), _MASK)

    return types.int64(left, left), build


@intrinsic
def count_above(typing: Any, counts: Any, left: Any, right: Any) -> Any:
    """`counts`, plus one in each lane in which `left` is greater."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        greater = _is_above(builder, left.element, *arguments[1:])
        return builder.sub(arguments[0], builder.sext(greater, arguments[0].type))

    return counts(counts, left, left), build


@intrinsic
def add_scaled(typing: Any, totals: Any, counts: Any, weight: Any) -> Any:
    """`totals + counts * weight`, for `counts` that are unsigned and no wider than the others."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, count, scale = arguments
        wide = count if count.type == total.type else builder.zext(count, total.type)
        return builder.add(total, builder.mul(wide, scale))

    return totals(totals, counts, totals), build


@intrinsic
def bit_count(typing: Any, mask: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), build


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The position of the lowest set bit of a mask that is not zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), build
