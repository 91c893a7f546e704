"""NVIDIA's libraries through ctypes, and the check that every part ends with."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
Pointer = ctypes.c_void_p
size = ctypes.c_size_t
i64 = ctypes.c_int64

# Set only on the test driver that accepts kernels without running them.
LAUNCH_LOG = os.environ.get("TEST_LAUNCH_LOG")
FLOAT, DOUBLE, HALF = 0, 1, 2
COPY_BY_ADDRESS = 4
random = np.random.default_rng(1)


class Library:
    """Its functions raise unless they return 0. It is loaded from NVIDIA's wheel on first use."""

    def __init__(self, name: str, prefix: str) -> None:
        self.name, self.prefix = name, prefix

    @functools.cached_property
    def loaded(self) -> ctypes.CDLL:
        for folder in sys.path:
            for path in sorted(Path(folder).glob(f"nvidia/*/lib/lib{self.name}.so.*")):
                return ctypes.CDLL(str(path))
        sys.exit(f"no wheel of this Python has lib{self.name}")

    def __getattr__(self, short: str) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            status = getattr(self.loaded, self.prefix + short)(*arguments)
            if status != 0:
                sys.exit(f"{self.prefix}{short} returned {status}")

        return call


cuda = Library("cudart", "cuda")


def made(function: Callable[..., None], *arguments: Any) -> Pointer:
    """The handle that `function` returns through its first parameter."""
    handle = Pointer()
    function(ctypes.byref(handle), *arguments)
    return handle


def answer(kind: Any, function: Callable[..., None], *arguments: Any) -> Any:
    """The value that `function` returns through its last parameter."""
    value = kind()
    function(*arguments, ctypes.byref(value))
    return value


def scalar(value: float, kind: Any = ctypes.c_float) -> Any:
    return ctypes.byref(kind(value))


def noise(*shape: int, dtype: Any = np.float32) -> Array:
    return random.uniform(-1, 1, shape).astype(dtype)


class OnDevice:
    """A copy of an array in device memory. Pass it wherever a device pointer is wanted."""

    def __init__(self, array: Array) -> None:
        self.like = np.ascontiguousarray(array)
        self._as_parameter_ = made(cuda.Malloc, size(self.like.nbytes))
        cuda.Memcpy(self, Pointer(self.like.ctypes.data), size(self.like.nbytes), COPY_BY_ADDRESS)
        cuda.DeviceSynchronize()

    def read(self) -> Array:
        array = np.empty_like(self.like)
        cuda.DeviceSynchronize()
        cuda.Memcpy(Pointer(array.ctypes.data), self, size(array.nbytes), COPY_BY_ADDRESS)
        return array


def zeros(*shape: int, dtype: Any = np.float32) -> OnDevice:
    return OnDevice(np.zeros(shape, dtype))


def workspace(count: int) -> Pointer:
    return made(cuda.Malloc, size(max(count, 1)))


def forget_launches() -> None:
    if LAUNCH_LOG:
        Path(LAUNCH_LOG).write_text("")


def verify(name: str, got: Array, expected: Array, tolerance: float = 1e-4) -> None:
    """Where kernels do not run, checks instead that some were launched since the last check."""
    cuda.DeviceSynchronize()
    if LAUNCH_LOG:
        launches = len(Path(LAUNCH_LOG).read_text().splitlines())
        if launches == 0:
            sys.exit(f"{name}: no kernel was launched")
        print(f"{name}: launched {launches}")
        forget_launches()
    else:
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max(), err_msg=name)
        print(f"{name}: right")


def main(*parts: Callable[[], None]) -> None:
    """Runs the parts named on the command line, or all."""
    known = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or known:
        forget_launches()
        known[name]()
