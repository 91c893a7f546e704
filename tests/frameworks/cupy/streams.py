"""Events order CuPy's streams, host functions see finished copies, and captured graphs replay."""

import cupy as cp
import cupyx
import numpy as np

VALUES = np.arange(4096, dtype=np.float32)
first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)


def events_and_host_functions() -> None:
    result, seen = cupyx.zeros_like_pinned(VALUES), []
    with first:
        began = first.record()
        array = cp.asarray(VALUES)
        for _ in range(10):
            array += array
        ready = first.record()
    with second:
        second.wait_event(ready)
        array.get(out=result, blocking=False)
        second.launch_host_func(lambda copied: seen.append(copied.copy()), result)
    second.synchronize()
    np.testing.assert_array_equal(seen, [VALUES * 1024])
    assert first.done and ready.done
    assert cp.cuda.get_elapsed_time(began, ready) > 0


def copy(destination: int, source: int) -> None:
    """CuPy's own transfers refuse to be captured."""
    cp.cuda.runtime.memcpyAsync(destination, source, VALUES.nbytes, cp.cuda.runtime.memcpyDefault, first.ptr)


def forked_graph() -> None:
    source, result = cupyx.empty_like_pinned(VALUES), cupyx.zeros_like_pinned(VALUES)
    array, left, right = (cp.empty(VALUES.shape, VALUES.dtype) for _ in range(3))
    with first:
        first.begin_capture()
        copy(array.data.ptr, source.ctypes.data)
        second.wait_event(first.record())
        cp.add(array, array, out=left)
        with second:
            assert second.is_capturing()
            cp.negative(array, out=right)
        first.wait_event(second.record())
        cp.subtract(left, right, out=left)
        copy(result.ctypes.data, left.data.ptr)
        graph = first.end_capture()
    assert not result.any()
    for step in range(3):
        source[:] = VALUES + step
        graph.launch(first)
        first.synchronize()
        np.testing.assert_array_equal(result, 3 * (VALUES + step))


events_and_host_functions()
forked_graph()
