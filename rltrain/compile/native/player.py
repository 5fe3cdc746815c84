"""The native loop that runs the entries of a `Tape`.

An entry is six integers: a function, a target, a source, a table of rows, their count and the size
of one. With a function, that is called. With a target, each row of the source is copied to the
target's row that the table names; a source below 0 lies that far into the tape's data. With
neither, the loop halts if the byte at the source is 0.
"""

import ctypes
import functools
from array import array
from typing import Any

from rltrain.compile.native.machine import Machine

_SOURCE = """
%Entry = type {i64, i64, i64, ptr, i64, i64}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; Returns the entry that it has come to, and any error's number in the upper 32 bits.
define i64 @play(ptr %entries, i64 %data, i64 %first, i64 %end) {
start:
  br label %next
next:
  %at = phi i64 [%first, %start], [%after, %done]
  %place = getelementptr %Entry, ptr %entries, i64 %at
  %entry = load %Entry, ptr %place
  %function = extractvalue %Entry %entry, 0
  %target = extractvalue %Entry %entry, 1
  %given = extractvalue %Entry %entry, 2
  %in_data = sub i64 %data, %given
  %is_data = icmp slt i64 %given, 0
  %source = select i1 %is_data, i64 %in_data, i64 %given
  %calls = icmp ne i64 %function, 0
  br i1 %calls, label %call, label %other
call:
  %code = inttoptr i64 %function to ptr
  %error = call i32 %code()
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %done
other:
  %copies = icmp ne i64 %target, 0
  br i1 %copies, label %copy, label %look
look:
  %flag = inttoptr i64 %source to ptr
  %byte = load i8, ptr %flag
  %halts = icmp eq i8 %byte, 0
  br i1 %halts, label %halt, label %done
copy:
  %row = phi i64 [0, %other], [%next_row, %copy]
  %table = extractvalue %Entry %entry, 3
  %count = extractvalue %Entry %entry, 4
  %size = extractvalue %Entry %entry, 5
  %cell = getelementptr i64, ptr %table, i64 %row
  %named = load i64, ptr %cell
  %to_offset = mul i64 %named, %size
  %from_offset = mul i64 %row, %size
  %to_address = add i64 %target, %to_offset
  %from_address = add i64 %source, %from_offset
  %to = inttoptr i64 %to_address to ptr
  %from = inttoptr i64 %from_address to ptr
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %size, i1 false)
  %next_row = add i64 %row, 1
  %more_rows = icmp slt i64 %next_row, %count
  br i1 %more_rows, label %copy, label %done
done:
  %after = add i64 %at, 1
  %more = icmp slt i64 %after, %end
  br i1 %more, label %next, label %finish
finish:
  ret i64 %end
halt:
  ret i64 %at
fail:
  %wide = zext i32 %error to i64
  %upper = shl i64 %wide, 32
  %both = or i64 %upper, %at
  ret i64 %both
}
"""


def play(entries: "array[int]", data: bytearray, first: int, end: int) -> tuple[int, int]:
    """Run some entries. Returns the one that it has come to, and the number of any error there."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(data))
    error, entry = divmod(_loaded()[0](entries.buffer_info()[0], address, first, end), 2**32)
    return entry, error


@functools.cache
def _loaded() -> tuple[Any, Any]:
    """The function, and the engine that holds its code."""
    engine = Machine.host().load(_SOURCE)
    kind = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
    return kind(engine.get_function_address("play")), engine
