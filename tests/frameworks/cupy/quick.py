"""CuPy finds the device, and its generated and hand-written kernels agree with NumPy."""

import cupy as cp
import numpy as np

assert cp.cuda.runtime.getDeviceCount() == 1
values = np.random.default_rng(1).standard_normal((60, 50), dtype=np.float32)
on_device = cp.asarray(values)

np.testing.assert_allclose(cp.tanh(on_device).get(), np.tanh(values), rtol=1e-5)
np.testing.assert_array_equal(on_device.argmax(axis=1).get(), values.argmax(axis=1))

count_above = cp.RawKernel(
    """extern "C" __global__ void count_above(const float* values, float limit, int* count) {
      if (values[blockIdx.x * blockDim.x + threadIdx.x] > limit) atomicAdd(count, 1);
    }""",
    "count_above",
)
count = cp.zeros(1, cp.int32)
count_above((60,), (50,), (on_device, cp.float32(0.5), count))
assert count.item() == (values > 0.5).sum()
