"""Trains a perceptron and compares every step with the CPU backend."""

import jax
import jax.numpy as jnp
import numpy as np

random = np.random.default_rng(1)
LABELS = random.integers(10, size=32)
INPUTS = (random.standard_normal((10, 64))[LABELS] + 0.3 * random.standard_normal((32, 64))).astype(np.float32)
WEIGHTS = [0.1 * random.standard_normal(shape, dtype=np.float32) for shape in [(64, 24), (24, 10)]]
jax.config.update("jax_default_matmul_precision", "highest")  # Not TF32, which the CPU lacks.


def loss_of(weights, inputs, labels):
    scores = jax.nn.log_softmax(jnp.tanh(inputs @ weights[0]) @ weights[1])
    return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()


@jax.jit
def step(weights, inputs, labels):
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs, labels)
    return loss, jax.tree.map(lambda weight, gradient: weight - 0.3 * gradient, weights, gradients)


def train(platform: str, steps: int):
    device = jax.devices(platform)[0]
    weights, losses = jax.device_put(WEIGHTS, device), []
    for _ in range(steps):
        loss, weights = step(weights, *jax.device_put((INPUTS, LABELS), device))
        losses.append(float(loss))
    assert weights[0].devices() == {device}
    return losses, weights


if __name__ == "__main__":
    (losses, weights), (expected_losses, expected_weights) = train("gpu", 20), train("cpu", 20)
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-3)
    for weight, expected in zip(weights, expected_weights, strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-4)
    assert losses[-1] < losses[0] / 4, losses
    print(f"loss {losses[0]:.2f} to {losses[-1]:.2f}")
