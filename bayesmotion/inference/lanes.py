"""SIMD vectors for Numba kernels, which compute with them as if they were numbers.

Numba vectorises only innermost loops, and only through memory. A recursion that advances many
independent values at once is faster when each value has one *lane* of a vector register.

An array of vectors is C-contiguous, of shape `(row, WIDTH)`. A *table* is a matrix whose rows are
padded to whole vectors. Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from bayesmotion.arrays import Floats, kernel

WIDTH = 16  # two AVX-512 registers or four of AVX2: enough to hide the latency of a division
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)
_ROUNDING = 1.5 * 2.0**52  # adding it rounds to a whole number
# Rows of a product that are summed at once: as many as the processor's registers hold.
_TILE = 4 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 2

# Helpers of kernels are inlined, since each call that passes an array updates its reference count.
inlined = register_jitable(inline="always")


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@kernel
def rows(n: int) -> Floats:
    """`(n, WIDTH)` zeros that begin on a cache line, so that no load straddles two."""
    block = np.zeros(n * WIDTH + 8)
    skip = -(np.int64(block.ctypes.data) // 8) % 8
    return block[skip : skip + n * WIDTH].reshape(n, WIDTH)


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.gep(data, [builder.mul(arguments[1], arguments[1].type(WIDTH))])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with any plain number repeated in every lane."""
    vectors = []
    for kind, value in zip(signature.args, arguments, strict=True):
        if kind != _LANES:
            number = context.cast(builder, value, kind, types.float64)
            one = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
            value = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), WIDTH)(None))
        vectors.append(value)
    return vectors


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """`array[row]` as lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, signature, arguments), align=8)

    return _LANES(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    """`array[row] = value`, for lanes or a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = _vectors(context, builder, types.none(signature.args[2]), arguments[2:])
        builder.store(vector, _row(context, builder, signature, arguments), align=8)

    return types.none(array, types.intp, value), generate


@intrinsic
def if_positive(typing: Any, test: Any, value: Any, otherwise: Any) -> Any:
    """`np.where(test > 0, value, otherwise)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        test, *choices = _vectors(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered(">", test, _VECTOR(None)), *choices)

    return _LANES(test, value, otherwise), generate


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = _vectors(context, builder, signature, arguments)
            return getattr(builder, instruction)(*vectors, flags=("contract",))

        return _LANES(left, right), generate

    def implementation(left, right):  # type: ignore[no-untyped-def]  # must match the lambda's
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None

    for function in operators:
        overload(function)(implementation)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)


@intrinsic
def _split(typing: Any, value: Any) -> Any:
    """Positive normal numbers as `(mantissa, exponent)`, with the mantissa near 1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, shift = builder.bitcast(arguments[0], _WORDS), _WORDS([52] * WIDTH)
        lowest = _WORDS([int(np.sqrt(0.5).view(np.int64))] * WIDTH)
        exponent = builder.ashr(builder.sub(bits, lowest), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _VECTOR)
        parts = [mantissa, builder.sitofp(exponent, _VECTOR)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_LANES, 2)(value), generate


@inlined
def log(value: Any) -> Any:
    """The logarithm of positive lanes, to rounding, by the series of `2 atanh`."""
    mantissa, exponent = _split(value)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * 0.0
    for power in range(19, 0, -2):
        series = series * (ratio * ratio) + 2.0 / power
    return series * ratio + exponent * math.log(2.0)


@intrinsic
def _power_of_two(typing: Any, rounded: Any) -> Any:
    """`2**n`, from `n + _ROUNDING`, whose lowest bits hold the whole number `n`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.add(builder.bitcast(arguments[0], _WORDS), _WORDS([1023] * WIDTH))
        return builder.bitcast(builder.shl(biased, _WORDS([52] * WIDTH)), _VECTOR)

    return _LANES(rounded), generate


@inlined
def exp(value: Any) -> Any:
    """The exponential of lanes between -700 and 700, within 1e-13, by a series around `2**n`."""
    rounded = value * (1 / math.log(2.0)) + _ROUNDING
    z = value - (rounded - _ROUNDING) * math.log(2.0)
    square = z * z
    fourth = square * square
    low = (z + 1.0) + square * (z * (1 / 6) + 1 / 2)
    middle = (z * (1 / 120) + 1 / 24) + square * (z * (1 / 5040) + 1 / 720)
    high = (z * (1 / 362880) + 1 / 40320) + square * (z * (1 / 39916800) + 1 / 3628800)
    return (low + fourth * (middle + fourth * high)) * _power_of_two(rounded)


@intrinsic
def lane(typing: Any, value: Any, position: Any) -> Any:
    """`value[position]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float64(value, types.intp), generate


def _shift(order: list[int]) -> Any:
    @intrinsic
    def shift(typing: Any, value: Any, incoming: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = _vectors(context, builder, signature, arguments)
            return builder.shuffle_vector(*vectors, ir.VectorType(ir.IntType(32), WIDTH)(order))

        return _LANES(value, incoming), generate

    return shift


shift_up = _shift([WIDTH, *range(WIDTH - 1)])  # (value, number) -> [number, *value[:-1]]
shift_down = _shift([*range(1, WIDTH + 1)])  # (value, number) -> [*value[1:], number]


@register_jitable  # a kernel would be compiled again for each constant size
def new_table(n_rows: int, n_columns: int) -> Floats:
    """A table of zeros with at least this many columns."""
    n_vectors = (n_columns + WIDTH - 1) // WIDTH
    return rows(n_rows * n_vectors).reshape(n_rows, n_vectors * WIDTH)


@kernel
def add_product(left: Floats, right: Floats, out: Floats) -> None:
    """`out += left @ right`, for tables `right` and `out`. BLAS is slow at these small sizes."""
    n, step = len(left), out.shape[1] // WIDTH
    for a in range(0, n, _TILE):
        b, c, d = min(a + 1, n - 1), min(a + 2, n - 1), min(a + 3, n - 1)
        for v in range(step):
            first, second = load(out, a * step + v), load(out, b * step + v)
            third, fourth = load(out, c * step + v), load(out, d * step + v)
            for i in range(left.shape[1]):
                row = load(right, i * step + v)
                first += row * left[a, i]
                second += row * left[b, i]
                third += row * left[c, i]
                fourth += row * left[d, i]
            store(out, a * step + v, first)
            store(out, b * step + v, second)
            if _TILE == 4:  # otherwise the compiler drops their sums
                store(out, c * step + v, third)
                store(out, d * step + v, fourth)
