"""Kernels and the host see each other's writes to Numba's mapped, managed and pinned arrays."""

import numpy as np
from numba import cuda

VALUES = np.arange(8192, dtype=np.float32)
stream = cuda.stream()


@cuda.jit(lineinfo=True)  # Only the software device needs this: it keeps the PTX in the cubin.
def double(array):
    array[cuda.grid(1)] *= 2


def in_place(host, device) -> None:
    for step in range(3):
        host[:] = VALUES + step
        double[64, 128, stream](device)
        stream.synchronize()
        np.testing.assert_array_equal(host, 2 * (VALUES + step))


def through_copies(host) -> None:
    host[:] = VALUES
    device = cuda.to_device(host, stream)
    double[64, 128, stream](device)
    device.copy_to_host(host, stream)
    stream.synchronize()
    np.testing.assert_array_equal(host, 2 * VALUES)


for allocate in (cuda.mapped_array, cuda.managed_array):
    array = allocate(VALUES.shape, VALUES.dtype)
    in_place(array, array)
through_copies(cuda.pinned_array_like(VALUES))

ordinary = np.empty_like(VALUES)
with cuda.pinned(ordinary):
    through_copies(ordinary)
ordinary = np.empty_like(VALUES)
with cuda.mapped(ordinary) as view:
    in_place(ordinary, view)
