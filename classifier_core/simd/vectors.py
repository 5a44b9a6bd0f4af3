"""A SIMD vector type for numba kernels, through numba's extension API.

LLVM's loop vectoriser cannot keep a tile of sums in registers across a loop, as vector variables
do. Vectors support ``+``, ``-``, ``*``, ``/``, ``abs`` and the functions here, also with scalars.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel

#: The float32 values in a vector. LLVM splits it into as many registers as the processor needs.
LANES = 16
Vector = Any
#: A result of ``view_vectors``, or the argument that a kernel passes to it.
Vectors = Any

#: These kernels do not allocate, so they need no reference counts.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
compile_vector_kernel = compile_kernel(**_OPTIONS)
#: For a function that only kernels call. Unless it is inlined, a freshly compiled kernel calls
#: another copy of it than a cached one, which rounds differently.
compile_vector_function = register_jitable(forceinline=True, **_OPTIONS)

_INT32 = ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def allocate_vectors(*shape: int) -> Array:
    """Return an uninitialised float32 array in which no vector straddles two cache lines."""
    buffer = np.empty(4 * (math.prod(shape) + LANES), np.uint8)
    return np.ndarray(shape, np.float32, buffer, -buffer.ctypes.data % (4 * LANES))


def copy_to_vectors(values: Array) -> Array:
    """Return a copy of ``values`` that is aligned like ``allocate_vectors``."""
    copy = allocate_vectors(*values.shape)
    copy[...] = values
    return copy


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("vector")
register_model(_VectorType)(partial(models.PrimitiveModel, be_type=_LLVM_VECTOR))


def _type_view(typing_context: Any, array_type: Any) -> Any:
    """View a C-contiguous float32 array of shape (..., n) as (..., n // LANES) vectors."""
    if array_type.dtype != types.float32 or array_type.layout != "C":
        return None
    view_type = types.Array(_VECTOR, array_type.ndim, "C", aligned=False)

    def emit_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder, arguments[0])
        view = context.make_array(view_type)(context, builder)
        shape = [builder.extract_value(array.shape, axis) for axis in range(array_type.ndim)]
        shape[-1] = builder.udiv(shape[-1], shape[-1].type(LANES))
        strides = [shape[-1].type(4 * LANES)]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.bitcast(array.data, view.data.type)
        context.populate_array(
            view, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return view._getvalue()

    return view_type(array_type), emit_view


view_vectors: Any = intrinsic(_type_view)


def _shuffle_lanes(builder: Any, vector: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANES)(indices))


def _emit_operation(
    emit: Callable[..., Any], context: Any, builder: Any, signature: Any, operands: Any
) -> Any:
    """Return ``emit(builder, *operands)``, with scalar operands broadcast."""
    vectors = []
    for operand, operand_type in zip(operands, signature.args, strict=True):
        vector = operand
        if operand_type != _VECTOR:
            scalar = context.cast(builder, operand, operand_type, types.float32)
            first_lane = builder.insert_element(_LLVM_VECTOR(None), scalar, _INT32(0))
            vector = _shuffle_lanes(builder, first_lane, [0] * LANES)
        vectors.append(vector)
    return emit(builder, *vectors)


def _emit_instruction(name: str, builder: Any, *operands: Any) -> Any:
    # "contract" allows fused multiply-add, but no reordering.
    return getattr(builder, name)(*operands, flags=["contract"])


def _emit_intrinsic(name: str, builder: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * len(operands))
    function = builder.module.declare_intrinsic(f"llvm.{name}.v{LANES}f32", fnty=function_type)
    # Without "nnan", x86 needs three instructions for a minimum or a maximum.
    return builder.call(function, operands, fastmath=["nnan"] if name.endswith("num") else [])


def _emit_reduction(emit: Callable[..., Any], builder: Any, vector: Any) -> Any:
    """Combine the halves of ``vector`` until one lane is left."""
    for shift in (LANES >> level for level in range(1, LANES.bit_length())):
        indices = [shift + lane % shift for lane in range(LANES)]
        vector = emit(builder, vector, _shuffle_lanes(builder, vector, indices))
    return builder.extract_element(vector, _INT32(0))


def _define_unary(emit: Callable[..., Any], result_type: Any = _VECTOR) -> Any:
    def type_call(typing_context: Any, operand: Any) -> Any:
        return result_type(operand), partial(_emit_operation, emit)

    return intrinsic(type_call)


def _define_binary(emit: Callable[..., Any]) -> Any:
    def type_call(typing_context: Any, first: Any, second: Any) -> Any:
        return _VECTOR(first, second), partial(_emit_operation, emit)

    return intrinsic(type_call)


broadcast = _define_unary(lambda builder, vector: vector)
sqrt = _define_unary(partial(_emit_intrinsic, "sqrt"))
copysign = _define_binary(partial(_emit_intrinsic, "copysign"))
minimum = _define_binary(partial(_emit_intrinsic, "minnum"))
maximum = _define_binary(partial(_emit_intrinsic, "maxnum"))
sum_lanes = _define_unary(
    partial(_emit_reduction, partial(_emit_instruction, "fadd")), types.float32
)
max_lanes = _define_unary(
    partial(_emit_reduction, partial(_emit_intrinsic, "maxnum")), types.float32
)


def _overload_unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda operand: _VECTOR if operand == _VECTOR else None)
    lower_builtin(function, _VECTOR)(lambda *arguments: _emit_operation(emit, *arguments))


def _overload_binary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for signature in (_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR):
        lower_builtin(function, *signature)(lambda *arguments: _emit_operation(emit, *arguments))


_overload_unary(abs, partial(_emit_intrinsic, "fabs"))
_overload_unary(operator.neg, partial(_emit_instruction, "fneg"))
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _overload_binary(
            getattr(operator, _prefix + _name), partial(_emit_instruction, _instruction)
        )
