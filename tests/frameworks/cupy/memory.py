"""Each of CuPy's allocators gives memory that kernels compute in, and reports when there is none."""

import ctypes

import cupy as cp
import cupyx
import numpy as np

VALUES = np.arange(50_000, dtype=np.float32)


def compute() -> None:
    array = cp.asarray(VALUES)
    for _ in range(5):
        array = array + array
    np.testing.assert_array_equal(array.get(), VALUES * 32)


def run_out() -> None:
    try:
        cp.empty(2 * cp.cuda.Device().mem_info[1], cp.uint8)
    except cp.cuda.memory.OutOfMemoryError:
        return
    raise AssertionError("allocated twice the device's memory")


def default_pool() -> None:
    compute()
    run_out()
    compute()
    pool = cp.get_default_memory_pool()
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def async_pool() -> None:
    pool = cp.cuda.MemoryAsyncPool()
    with cp.cuda.using_allocator(pool.malloc), cp.cuda.Stream(non_blocking=True) as stream:
        compute()
        held = cp.empty(1 << 20, cp.uint8)
        assert held.nbytes <= pool.used_bytes() <= pool.total_bytes()
        del held
        stream.synchronize()
        assert pool.used_bytes() == 0
        run_out()
        compute()


def managed() -> None:
    with cp.cuda.using_allocator(cp.cuda.malloc_managed):
        compute()
        array = cp.empty(VALUES.shape, VALUES.dtype)
    assert cp.cuda.runtime.pointerGetAttributes(array.data.ptr).type == cp.cuda.runtime.memoryTypeManaged
    view = np.ctypeslib.as_array((ctypes.c_float * array.size).from_address(array.data.ptr))
    for step in range(3):
        view[:] = VALUES + step
        array += array
        cp.cuda.Device().synchronize()
        np.testing.assert_array_equal(view, 2 * (VALUES + step))


def pinned() -> None:
    source, result = cupyx.empty_like_pinned(VALUES), cupyx.zeros_like_pinned(VALUES)
    array = cp.empty(VALUES.shape, VALUES.dtype)
    with cp.cuda.Stream(non_blocking=True) as stream:
        for step in range(3):
            source[:] = VALUES + step
            array.set(source, stream)
            array += array
            array.get(stream, out=result, blocking=False)
            stream.synchronize()
            np.testing.assert_array_equal(result, 2 * (VALUES + step))


default_pool()
async_pool()
managed()
pinned()
