"""Encode ONNX graphs and load them in ONNX Runtime, with its telemetry off.

The few protobuf messages are encoded here, with the field numbers of onnx.proto: importing the
``onnx`` package takes longer than loading the whole backbone.
"""

import os
import struct
from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np

from classifier_core.arrays import Array

#: The domain of ONNX Runtime's fused operators.
FUSED_DOMAIN = "com.microsoft"
_IR_VERSION, _OPSETS = 8, {"": 17, FUSED_DOMAIN: 1}
_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6}

#: Maps a graph's inputs to its output. It is thread-safe, and runs on the calling thread.
Session = Callable[..., Array]
_Field = tuple[int, int | float | str | bytes]


def _encode_varint(value: int) -> bytes:
    return (
        bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)
    )


def _encode_message(*fields: _Field) -> bytes:
    """Encode (field number, value) pairs. Integers must not be negative."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_encode_varint(number << 3), _encode_varint(value)]
        elif isinstance(value, float):
            parts += [_encode_varint(number << 3 | 5), struct.pack("<f", value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_encode_varint(number << 3 | 2), _encode_varint(len(data)), data]
    return b"".join(parts)


def _encode_value_info(name: str, dtype: str) -> bytes:
    tensor_type = _encode_message((1, _ELEMENT_TYPES[dtype]))
    return _encode_message((1, name), (2, _encode_message((1, tensor_type))))


def _encode_attribute(name: str, value: float) -> bytes:
    value_field, attribute_type = (3, 2) if isinstance(value, int) else (2, 1)
    return _encode_message((1, name), (value_field, value), (20, attribute_type))


class Graph:
    """An ONNX graph under construction. Values are referred to by name."""

    def __init__(self) -> None:
        self._fields: list[_Field] = [(2, "graph")]
        self._input_names: list[str] = []

    def _create_name(self) -> str:
        return f"value{len(self._fields)}"

    def add_input(self, dtype: str = "float32") -> str:
        self._input_names.append(name := self._create_name())
        self._fields.append((11, _encode_value_info(name, dtype)))
        return name

    def _add_constant(self, values: Array) -> str:
        name, dimensions = self._create_name(), [(1, size) for size in values.shape]
        data = np.ascontiguousarray(values).tobytes()
        element_type = _ELEMENT_TYPES[values.dtype.name]
        self._fields.append(
            (5, _encode_message(*dimensions, (2, element_type), (8, name), (9, data)))
        )
        return name

    def add_node(
        self, operator: str, *inputs: str | Array, domain: str = "", **attributes: float
    ) -> str:
        """Add a node, whose inputs are names or constants, and return the name of its output."""
        names = [each if isinstance(each, str) else self._add_constant(each) for each in inputs]
        output = self._create_name()
        node = _encode_message(
            *((1, name) for name in names),
            (2, output),
            (4, operator),
            *((5, _encode_attribute(*attribute)) for attribute in attributes.items()),
            (7, domain),
        )
        self._fields.append((1, node))
        return output

    def create_session(self, output: str, dtype: str = "float32") -> Session:
        graph = _encode_message(*self._fields, (12, _encode_value_info(output, dtype)))
        opsets = [(8, _encode_message((1, name), (2, number))) for name, number in _OPSETS.items()]
        runtime, input_names = _import_runtime(), self._input_names
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # The graphs are already fused, and a release's own rewrites could change the result.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # An arena for each session would keep every layer's activations allocated.
        options.enable_cpu_mem_arena = False
        session = runtime.InferenceSession(
            _encode_message((1, _IR_VERSION), (7, graph), *opsets),
            options,
            providers=["CPUExecutionProvider"],
        )
        # The wrapper keeps the encoded model, a second copy of the weights, to change providers.
        session.disable_fallback()
        session._model_bytes = None
        return lambda *inputs: session.run(None, dict(zip(input_names, inputs, strict=True)))[0]


@cache
def _import_runtime() -> ModuleType:
    # Official builds upload telemetry on every platform unless this is set before they load.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    # Builds that use Windows event tracing ignore the variable.
    onnxruntime.disable_telemetry_events()
    return onnxruntime
