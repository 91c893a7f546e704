"""A program on one release of the CUDA runtime: cuda_runtime.py FOLDER VERSION

It registers its device code through the calls that nvcc generates, so the runtime loads it in its own way.
"""

import ctypes
import struct
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

PTX = b"""
.version 6.5
.target sm_75
.address_size 64
.visible .global .align 4 .u32 step = 1;
.visible .global .attribute(.managed) .align 4 .u32 visits;

.visible .entry advance(.param .u64 values, .param .u32 times) {
  .reg .b32 %r<8>;
  .reg .b64 %d<4>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.u32 %r0, %r0, %r1, %r2;
  ld.param.u64 %d0, [values];
  mad.wide.u32 %d0, %r0, 4, %d0;
  ld.param.u32 %r3, [times];
  ld.global.u32 %r4, [step];
  ld.u32 %r5, [%d0];
  mad.lo.u32 %r5, %r3, %r4, %r5;
  st.u32 [%d0], %r5;
  red.global.add.u32 [visits], 1;
  ret;
}
"""
BLOCKS, THREADS = 4, 64
COUNT = BLOCKS * THREADS
Values = c_int * COUNT
BYTES = c_size_t(ctypes.sizeof(Values))
BY_ADDRESS, ATTACH_GLOBAL, OUT_OF_MEMORY = 4, 1, 2
RELEASE = int(sys.argv[2])
runtime = ctypes.CDLL(str(min(Path(sys.argv[1]).rglob("libcudart.so.*"))))


class Extent(ctypes.Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))


def cuda(name: str, *arguments: Any) -> None:
    status = runtime[f"cuda{name}"](*arguments)
    if status != 0:
        sys.exit(f"cuda{name} returned {status}")


def made(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    cuda(name, byref(handle), *arguments)
    return handle


def fatbin(ptx: bytes) -> bytes:
    """With one entry: uncompressed 64-bit PTX 6.5 for compute_75."""
    text = ptx + bytes(8 - len(ptx) % 8)
    entry = struct.pack("<HHIQIIHHIQQQQ", 1, 0x101, 64, len(text), 0, 0, 5, 6, 75, 0, 0x11, 0, 0) + text
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry


# The runtime keeps pointers to all of these. It knows a kernel or a variable by the address of a stand-in on the host.
image = ctypes.create_string_buffer(fatbin(PTX))
wrapper = ctypes.create_string_buffer(struct.pack("<IIQQ", 0x466243B1, 1, ctypes.addressof(image), 0))
names = (b"advance", b"step", b"visits")
kernel, step, visits = c_int(), c_int(), ctypes.POINTER(c_int)()


def register() -> c_void_p:
    begin = runtime["__cudaRegisterFatBinary"]
    begin.restype = c_void_p
    module = c_void_p(begin(wrapper))
    runtime["__cudaRegisterFunction"](module, byref(kernel), names[0], names[0], -1, *[None] * 5)
    runtime["__cudaRegisterVar"](module, byref(step), names[1], names[1], 0, c_size_t(4), 0, 0)
    runtime["__cudaRegisterManagedVar"](module, byref(visits), names[2], names[2], 0, c_size_t(4), 0, 0)
    runtime["__cudaRegisterFatBinaryEnd"](module)
    return module


def advance(values: c_void_p, times: int, stream: c_void_p | None = None) -> None:
    second = c_int(times)
    arguments = (c_void_p * 2)(ctypes.addressof(values), ctypes.addressof(second))
    cuda("LaunchKernel", byref(kernel), Extent(BLOCKS, 1, 1), Extent(THREADS, 1, 1), arguments, c_size_t(0), stream)


def counting(pointer: c_void_p) -> c_void_p:
    cuda("Memcpy", pointer, Values(*range(COUNT)), BYTES, BY_ADDRESS)
    return pointer


def expect_advanced(pointer: c_void_p, by: int) -> None:
    """Reads the memory with the CPU."""
    assert list(Values.from_address(pointer.value or 0)) == list(range(by, by + COUNT))


def expect_advanced_on_device(pointer: c_void_p, by: int) -> None:
    values = Values()
    cuda("Memcpy", values, pointer, BYTES, BY_ADDRESS)
    expect_advanced(ctypes.cast(values, c_void_p), by)


def identity() -> None:
    release, devices = c_int(), c_int()
    cuda("RuntimeGetVersion", byref(release))
    cuda("GetDeviceCount", byref(devices))
    assert (release.value, devices.value) == (RELEASE, 1)
    properties = ctypes.create_string_buffer(4096)
    cuda("GetDeviceProperties", properties, 0)
    assert properties.value != b""


def launch() -> None:
    values = counting(made("Malloc", BYTES))
    advance(values, 3)
    expect_advanced_on_device(values, 3)
    cuda("Free", values)


def variables() -> None:
    values = counting(made("Malloc", BYTES))
    cuda("MemcpyToSymbol", byref(step), byref(c_int(10)), c_size_t(4), c_size_t(0), BY_ADDRESS)
    cuda("DeviceSynchronize")
    visits[0] = 7
    advance(values, 2)
    cuda("DeviceSynchronize")
    assert visits[0] == 7 + COUNT
    expect_advanced_on_device(values, 20)
    cuda("MemcpyToSymbol", byref(step), byref(c_int(1)), c_size_t(4), c_size_t(0), BY_ADDRESS)


def streams() -> None:
    values, pinned = made("Malloc", BYTES), counting(made("MallocHost", BYTES))
    first, second, start, handover = (made(name) for name in ["StreamCreate"] * 2 + ["EventCreate"] * 2)
    cuda("EventRecord", start, first)
    cuda("MemcpyAsync", values, pinned, BYTES, BY_ADDRESS, first)
    advance(values, 1, first)
    cuda("EventRecord", handover, first)
    cuda("StreamWaitEvent", second, handover, 0)
    advance(values, 4, second)
    cuda("MemcpyAsync", pinned, values, BYTES, BY_ADDRESS, second)
    cuda("StreamSynchronize", second)
    expect_advanced(pinned, 5)
    milliseconds = c_float(-1)
    cuda("EventElapsedTime", byref(milliseconds), start, handover)
    assert milliseconds.value >= 0


def managed() -> None:
    values = made("MallocManaged", BYTES, ATTACH_GLOBAL)
    ctypes.memmove(values, Values(*range(COUNT)), BYTES.value)
    advance(values, 6)
    cuda("DeviceSynchronize")
    expect_advanced(values, 6)
    cuda("Free", values)


def graph() -> None:
    values, pinned = counting(made("Malloc", BYTES)), made("MallocHost", BYTES)
    stream, captured = made("StreamCreate"), c_void_p()
    cuda("StreamBeginCapture", stream, 0)
    advance(values, 2, stream)
    cuda("MemcpyAsync", pinned, values, BYTES, BY_ADDRESS, stream)
    cuda("StreamEndCapture", stream, byref(captured))
    executable = made("GraphInstantiate", captured, *[None] * (3 if RELEASE < 12000 else 1))
    for replays in (1, 2, 3):
        cuda("GraphLaunch", executable, stream)
        cuda("StreamSynchronize", stream)
        expect_advanced(pinned, 2 * replays)


def error() -> None:
    assert runtime.cudaMalloc(byref(c_void_p()), c_size_t(1 << 46)) == OUT_OF_MEMORY
    assert runtime.cudaGetLastError() == OUT_OF_MEMORY
    launch()


def reset() -> None:
    cuda("DeviceReset")
    launch()


registered = register()
for part in (identity, launch, variables, streams, managed, graph, error, reset):
    part()
    print(f"{part.__name__}: ok", flush=True)
runtime["__cudaUnregisterFatBinary"](registered)
