"""cuFFT: plans of several sizes and types, since each takes its kernels from other images."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Array, Library, OnDevice, Pointer, answer, main, noise, size, verify, zeros

fft, nvrtc = Library("cufft", "cufft"), Library("nvrtc", "nvrtc")
TYPES = {"R2C": 0x2A, "C2R": 0x2C, "C2C": 0x29, "Z2Z": 0x69}
FORWARD, LOAD_COMPLEX = -1, 0


def transform(kind: str, planner: Callable[..., None], how: tuple[int, ...], given: Array, expected: Array) -> None:
    plan, out = ctypes.c_int(), zeros(*expected.shape, dtype=expected.dtype)
    planner(ctypes.byref(plan), *how)
    getattr(fft, f"Exec{kind}")(plan, OnDevice(given), out, *([FORWARD] if kind[0] == kind[2] else []))
    verify(f"{kind} of {given.shape}", out.read(), expected)
    fft.Destroy(plan)


def signal(*shape: int, dtype: Any = np.complex64) -> Array:
    return (noise(*shape) + 1j * noise(*shape)).astype(dtype)


def batch(kind: str, length: int, given: Array, expected: Array) -> None:
    transform(kind, fft.Plan1d, (length, TYPES[kind], len(given)), given, expected)


def complex_rows() -> None:
    for length in (256, 360):
        x = signal(3, length)
        batch("C2C", length, x, np.fft.fft(x).astype(x.dtype))


def prime() -> None:
    x = signal(1, 211, dtype=np.complex128)
    batch("Z2Z", 211, x, np.fft.fft(x))


def real() -> None:
    x = noise(2, 128)
    spectrum = np.fft.rfft(x).astype(np.complex64)
    batch("R2C", 128, x, spectrum)
    batch("C2R", 128, spectrum, 128 * x)


def plane() -> None:
    x = signal(32, 64)
    transform("C2C", fft.Plan2d, (*x.shape, TYPES["C2C"]), x, np.fft.fft2(x).astype(x.dtype))


def callback() -> None:
    """cuFFT links the program's own function into its kernel."""
    source = b"""__device__ float2 twice(void* in, unsigned long long at, void*, void*) {
        const float2 value = static_cast<float2*>(in)[at];
        return {2 * value.x, 2 * value.y};
    }"""
    program, options = Pointer(), (ctypes.c_char_p * 3)(b"-arch=compute_75", b"-rdc=true", b"-dlto")
    nvrtc.CreateProgram(ctypes.byref(program), source, b"twice.cu", 0, None, None)
    nvrtc.CompileProgram(program, len(options), options)
    code = ctypes.create_string_buffer(answer(size, nvrtc.GetLTOIRSize, program).value)
    nvrtc.GetLTOIR(program, code)
    plan, x, out = answer(ctypes.c_int, fft.Create), signal(256), zeros(256, dtype=np.complex64)
    fft.XtSetJITCallback(plan, b"twice", code, size(len(code)), LOAD_COMPLEX, None)
    answer(size, fft.MakePlan1d, plan, x.size, TYPES["C2C"], 1)
    fft.ExecC2C(plan, OnDevice(x), out, FORWARD)
    verify("C2C with a callback", out.read(), np.fft.fft(2 * x))
    fft.Destroy(plan)


main(complex_rows, prime, real, plane, callback)
