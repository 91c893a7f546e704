"""JAX finds the device, and compiled functions and their gradients agree with its CPU backend."""

import jax
import jax.numpy as jnp
import numpy as np

(gpu,), cpu = jax.devices("gpu"), jax.devices("cpu")[0]
assert jax.default_backend() == "gpu"
VALUES = np.random.default_rng(1).standard_normal((24, 40), dtype=np.float32)


def check(function) -> None:
    result, expected = (jax.jit(function)(jax.device_put(VALUES, device)) for device in (gpu, cpu))
    assert result.devices() == {gpu} and expected.devices() == {cpu}
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def convolve(values):
    """Through cuDNN."""
    images, filters = values.reshape(2, 4, 12, 10), values[:12, :12].reshape(4, 4, 3, 3)
    return jnp.square(jax.lax.conv(images, filters, (1, 1), "SAME", precision="highest")).mean()


check(lambda x: jnp.tanh(x).T + 1)
check(jax.grad(lambda x: jax.nn.logsumexp(x * x, axis=1).mean()))
check(lambda x: jax.lax.scan(lambda carry, row: (carry / 2 + row, carry), x[0], x)[1])
check(lambda x: jax.lax.while_loop(lambda y: y.max() < 100, lambda y: y * 2, x))
check(jax.grad(convolve))
check(lambda x: jnp.sort(x, axis=1))
check(lambda x: x + jax.random.uniform(jax.random.key(1), x.shape))
