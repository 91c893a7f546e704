"""TensorFlow finds the device, and Keras trains a perceptron on it as it does on the CPU."""

import keras
import numpy as np
import tensorflow as tf

assert len(tf.config.list_physical_devices("GPU")) == 1
tf.config.experimental.enable_tensor_float_32_execution(False)  # The CPU lacks it.
random = np.random.default_rng(1)
LABELS = random.integers(10, size=64)
INPUTS = (random.standard_normal((10, 64))[LABELS] + 0.3 * random.standard_normal((64, 64))).astype(np.float32)
WEIGHTS = [0.1 * random.standard_normal(shape, dtype=np.float32) for shape in [(64, 24), (24,), (24, 10), (10,)]]


def train(device: str):
    with tf.device(device):
        model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(24, "tanh"), keras.layers.Dense(10)])
        model.set_weights(WEIGHTS)
        model.compile(keras.optimizers.SGD(0.3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        losses = model.fit(INPUTS, LABELS, batch_size=32, epochs=8, shuffle=False, verbose=0).history["loss"]
        assert all(weight.value.device.endswith(device) for weight in model.weights)
        return losses, model.get_weights()


(losses, weights), (expected_losses, expected_weights) = train("GPU:0"), train("CPU:0")
np.testing.assert_allclose(losses, expected_losses, rtol=1e-3)
for weight, expected in zip(weights, expected_weights, strict=True):
    np.testing.assert_allclose(weight, expected, atol=1e-4)
assert losses[-1] < losses[0] / 4, losses
print(f"loss {losses[0]:.2f} to {losses[-1]:.2f}")
