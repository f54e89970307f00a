"""Refuses an ONNX graph that could read a file, loop, or call anything but arithmetic.

It reads the protobuf itself, because a bare install has ONNX Runtime but not `onnx`.
"""

from collections.abc import Iterator

_OPERATORS = frozenset(
    b"Add Cast Concat Constant Conv Cos Div Elu Flatten Gather Gemm Identity LayerNormalization "
    b"MatMul Mul ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Split Sqrt Squeeze Sub "
    b"Tanh Transpose Unsqueeze".split()
)
# By field number in onnx.proto: the messages to look into, and the fields to refuse.
_NESTED = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 10: "tensor"},
    "tensor": {},
}
_REFUSED = {
    "model": {20: "training steps", 25: "functions"},
    "graph": {15: "sparse tensors"},
    "node": {7: "a custom operator"},
    "attribute": {6: "a subgraph", 11: "a subgraph", 22: "sparse tensors", 23: "sparse tensors"},
    "tensor": {13: "external data", 14: "external data"},
}
_OPERATOR_FIELD = 4
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("a network is not an ONNX graph")


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, kind = divmod(key, 8)
        if kind == _VARINT:
            value, at = _varint(message, at)
            yield number, value
            continue
        size, at = _varint(message, at) if kind == _SIZED else (_FIXED_SIZES.get(kind, -1), at)
        if key >= 2**32 or not 0 <= size <= len(message) - at:
            raise ValueError("a network is not an ONNX graph")
        yield number, message[at : at + size]
        at += size


def vet(message: bytes, kind: str = "model") -> None:
    """Raises ValueError unless the graph is self-contained arithmetic."""
    for number, value in _fields(message):
        if value and number in _REFUSED[kind]:
            raise ValueError(f"a network holds {_REFUSED[kind][number]}")
        if kind == "node" and number == _OPERATOR_FIELD and value not in _OPERATORS:
            raise ValueError(f"a network uses the operator {str(value)[1:40]}")
        if number in _NESTED[kind] and isinstance(value, bytes):
            vet(value, _NESTED[kind][number])
