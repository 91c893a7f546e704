"""Numba finds the device, and kernels with shared memory, atomics and shuffles agree with NumPy."""

import numpy as np
from numba import cuda, float32

TILE = 8
jit = cuda.jit(lineinfo=True)  # Only the software device needs this: it keeps the PTX in the cubin.
random = np.random.default_rng(1)


@jit
def multiply(left, right, product):
    rows, columns = cuda.shared.array((TILE, TILE), float32), cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.grid(2)
    i, j = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, left.shape[1], TILE):
        rows[i, j], columns[i, j] = left[x, start + j], right[start + i, y]
        cuda.syncthreads()
        for k in range(TILE):
            total += rows[i, k] * columns[k, j]
        cuda.syncthreads()
    product[x, y] = total


@jit
def survey(values, counts, total):
    value = values[cuda.grid(1)]
    cuda.atomic.add(counts, value, 1)
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(0xFFFFFFFF, value, distance)
    if cuda.laneid == 0:
        cuda.atomic.add(total, 0, value)


assert cuda.is_available() and cuda.detect() and len(cuda.gpus) == 1

left, right = random.standard_normal((2, 32, 32), dtype=np.float32)
product = cuda.device_array_like(left)
multiply[(4, 4), (TILE, TILE)](cuda.to_device(left), cuda.to_device(right), product)
np.testing.assert_allclose(product.copy_to_host(), left @ right, atol=1e-4)

values, counts, total = random.integers(10, size=4096), np.zeros(10, np.int64), np.zeros(1, np.int64)
survey[32, 128](values, counts, total)  # Numba copies host arrays there and back.
np.testing.assert_array_equal(counts, np.bincount(values))
assert total[0] == values.sum()
