"""A Numba type for 16 float32 lanes, with arithmetic and memory access.

Numba's auto-vectoriser gives up on a recurrence, so the kernels use explicit LLVM vectors. LLVM maps one
to a single AVX-512 register, two AVX2 registers or four NEON registers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)

# Inside compiled code these are the Numba types below; to the type checker they are opaque.
Vector = Any
Vectors = Any  # a pointer to vectors, indexed like a list


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name='mmssm_da.vector')


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_vector = _VectorType()
_vectors = types.CPointer(_vector)


def _lanewise(emit: Callable[..., ir.Value], result: types.Type = _vector) -> Callable[..., Any]:
    """Make a Numba function from ``emit(builder, *vectors)``. Scalar arguments fill every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        operands = []
        for value, kind in zip(values, signature.args, strict=True):
            if kind != _vector:
                scalar = context.cast(builder, value, kind, types.float32)
                value = builder.insert_element(_FLOATS(None), scalar, ir.IntType(32)(0))
                value = builder.shuffle_vector(value, value, _INTS(None))
            operands.append(value)
        return emit(builder, *operands)

    # Numba reads the number of arguments from the function's own signature.
    typers = {
        1: lambda _, a: (result(a), generate),
        2: lambda _, a, b: (result(a, b), generate),
        3: lambda _, a, b, c: (result(a, b, c), generate),
        4: lambda _, a, b, c, d: (result(a, b, c, d), generate),
    }
    return intrinsic(typers[emit.__code__.co_argcount - 1])


def _define_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=['contract']))

    for python_operator in operators:
        overload(python_operator)(lambda a, b: (lambda a, b: apply(a, b)) if _vector in (a, b) else None)


_define_operator('fadd', operator.add, operator.iadd)
_define_operator('fsub', operator.sub, operator.isub)
_define_operator('fmul', operator.mul, operator.imul)
_define_operator('fdiv', operator.truediv)


def _sum_lanes(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    for shift in (8, 4, 2, 1):
        x = builder.fadd(x, builder.shuffle_vector(x, x, _INTS([lane ^ shift for lane in range(LANES)])))
    return builder.extract_element(x, ir.IntType(32)(0))


def _multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f'llvm.fmuladd.v{LANES}f32'), [a, b, c])


# a * b + c. Given two products LLVM may fuse either, and the wrong one doubles a recurrence's latency.
multiply_add = _lanewise(_multiply_add)
splat = _lanewise(lambda builder, x: x)
sum_lanes = _lanewise(_sum_lanes, types.float32)
# if_above(a, b, yes, no) is `yes if a > b else no`, so a NaN selects `no`.
if_above = _lanewise(lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered('>', a, b), yes, no))
# Move the lowest bits of each lane into its exponent field.
low_bits_as_exponent = _lanewise(
    lambda builder, x: builder.bitcast(builder.shl(builder.bitcast(x, _INTS), _INTS([23] * LANES)), _FLOATS)
)


@intrinsic
def address(_: Any, source: types.Type) -> Any:
    """A pointer to the first float of an array or of some vectors."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        data = values[0] if source == _vectors else context.make_array(source)(context, builder, values[0]).data
        return builder.bitcast(data, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(source), generate


@intrinsic
def vectors_at(_: Any, floats: types.Type, offset: types.Type) -> Any:
    """View memory as vectors, from ``offset`` floats on. It must be aligned to 64 bytes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return _vector_pointer(builder, *values)

    return _vectors(floats, types.intp), generate


@intrinsic(prefer_literal=True)
def on_stack(_: Any, count: types.Type) -> Any:
    """Reserve a constant number of vectors, which live until the calling function returns."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return cgutils.alloca_once(builder, _FLOATS, size=count.literal_value)

    return _vectors(count), generate


@intrinsic
def load(_: Any, floats: types.Type, offset: types.Type) -> Any:
    """Read 16 consecutive floats at any alignment."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        return builder.load(_vector_pointer(builder, *values), align=4)

    return _vector(floats, types.intp), generate


@intrinsic
def store(_: Any, floats: types.Type, offset: types.Type, value: types.Type) -> Any:
    """Write 16 consecutive floats at any alignment."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        builder.store(values[2], _vector_pointer(builder, *values[:2]), align=4)

    return types.void(floats, types.intp, value), generate


@intrinsic
def prefetch(_: Any, floats: types.Type, offset: types.Type) -> Any:
    """Ask for a cache line. This is a hint, and is harmless at any address."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [values[0].type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, 'llvm.prefetch.p0')
        builder.call(function, [builder.gep(values[0], [values[1]]), word(0), word(2), word(1)])

    return types.void(floats, types.intp), generate


@intrinsic
def transpose(_: Any, square: types.Type) -> Any:
    """Transpose 16 vectors in place, by four rounds of interleaving."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        half = LANES // 2
        places = [cgutils.gep(builder, values[0], row) for row in range(LANES)]
        rows = [builder.load(place) for place in places]
        zips = [_INTS([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, half)]
        for _round in range(4):
            rows = [builder.shuffle_vector(rows[row], rows[row + half], mask) for row in range(half) for mask in zips]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place)

    return types.void(square), generate


def _vector_pointer(builder: ir.IRBuilder, floats: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(floats, [offset]), _FLOATS.as_pointer())
