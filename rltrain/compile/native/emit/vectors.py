"""Makes vectors, and moves them between registers and memory."""

import struct
from collections.abc import Sequence

import torch

from rltrain.compile.native.emit.writer import Value, Writer, type_of


def literal(number: float, dtype: torch.dtype) -> Value:
    """A constant. LLVM takes a float as the bits of the equal double."""
    if dtype.is_floating_point:
        return Value(f"0x{struct.pack('>d', number).hex()}", dtype)
    return Value(str(int(number)), dtype)


def splat(code: Writer, value: Value, lanes: int) -> Value:
    """The value in every lane, unless it is a vector already."""
    if value.lanes == lanes:
        return value
    if not value.name.startswith("%"):
        return Value(f"splat ({value})", value.dtype, lanes)
    one = f"<1 x {value.type}>"
    first = code.emit(f"insertelement {one} poison, {value}, i32 0")
    every = f"shufflevector {one} {first}, {one} poison, <{lanes} x i32> zeroinitializer"
    return Value(code.emit(every), value.dtype, lanes)


def lane(code: Writer, vector: Value, number: int) -> Value:
    """One lane of a vector."""
    if vector.lanes == 1:
        return vector
    return Value(code.emit(f"extractelement {vector}, i32 {number}"), vector.dtype)


def joined(code: Writer, values: Sequence[Value]) -> Value:
    """A vector of these single values."""
    if len(values) == 1:
        return values[0]
    vector = Value("poison", values[0].dtype, len(values))
    for number, value in enumerate(values):
        vector = vector._replace(name=code.emit(f"insertelement {vector}, {value}, i32 {number}"))
    return vector


def shuffled(code: Writer, first: Value, second: Value, numbers: Sequence[int]) -> Value:
    """A vector of these lanes, where those of `second` are numbered after those of `first`."""
    order = ", ".join(f"i32 {number}" for number in numbers)
    name = code.emit(f"shufflevector {first}, {second}, <{len(numbers)} x i32> <{order}>")
    return Value(name, first.dtype, len(numbers))


def lanes_of(code: Writer, vector: Value, numbers: range) -> Value:
    """Some of a vector's lanes."""
    if len(numbers) == vector.lanes:
        return vector
    if len(numbers) == 1:
        return lane(code, vector, numbers[0])
    return shuffled(code, vector, vector, numbers)


def padded(code: Writer, vector: Value, lanes: int, filler: Value) -> Value:
    """The vector, made `lanes` long with a constant."""
    if vector.lanes == lanes:
        return vector
    if vector.lanes == 1:
        name = code.emit(f"insertelement {splat(code, filler, lanes)}, {vector}, i32 0")
        return Value(name, vector.dtype, lanes)
    numbers = [min(number, vector.lanes) for number in range(lanes)]
    return shuffled(code, vector, splat(code, filler, vector.lanes), numbers)


def read(code: Writer, pointer: str, dtype: torch.dtype, lanes: int = 1, stride: int = 1) -> Value:
    """Load `lanes` elements that lie `stride` apart. With a stride of 0, that is one element."""
    if dtype == torch.bool:  # a byte in memory, and a bit in a register
        stored = read(code, pointer, torch.uint8, lanes, stride)
        return Value(code.emit(f"icmp ne {stored}, zeroinitializer"), dtype, stored.lanes)
    if lanes == 1 or stride in (0, 1):
        lanes = lanes if stride else 1
        name = code.emit(f"load {type_of(dtype, lanes)}, ptr {pointer}, align {dtype.itemsize}")
        return Value(name, dtype, lanes)
    places = [code.moved(pointer, dtype, number * stride) for number in range(lanes)]
    return joined(code, [read(code, place, dtype) for place in places])


def write(code: Writer, pointer: str, value: Value, stride: int = 1) -> None:
    """Store a vector's lanes `stride` apart."""
    if value.dtype == torch.bool:
        name = code.emit(f"zext {value} to {type_of(torch.uint8, value.lanes)}")
        value = Value(name, torch.uint8, value.lanes)
    if value.lanes == 1 or stride == 1:
        code.do(f"store {value}, ptr {pointer}, align {value.dtype.itemsize}")
        return
    for number in range(value.lanes):
        write(code, code.moved(pointer, value.dtype, number * stride), lane(code, value, number))
