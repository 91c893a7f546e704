"""TensorFlow finds the device, and Keras trains on it as it does on the CPU: training.py xla|plain|convolution"""

import sys

import keras
import numpy as np
import tensorflow as tf

MODE = sys.argv[1]
SIZE = 16  # cuBLAS has PTX for products this small, which the software device needs without XLA.

assert len(tf.config.list_physical_devices("GPU")) == 1
tf.config.experimental.enable_tensor_float_32_execution(False)  # The CPU lacks it.
random = np.random.default_rng(1)
LABELS = random.integers(10, size=64)
INPUTS = (random.standard_normal((10, SIZE))[LABELS] + 0.3 * random.standard_normal((64, SIZE))).astype(np.float32)


def hidden_layers() -> list[keras.Layer]:
    if MODE != "convolution":
        return [keras.layers.Dense(SIZE, "tanh")]
    return [keras.layers.Reshape((4, 4, 1)), keras.layers.Conv2D(4, 2, activation="tanh"), keras.layers.Flatten()]


def train(device: str):
    with tf.device(device):
        model = keras.Sequential([keras.Input((SIZE,)), *hidden_layers(), keras.layers.Dense(10)])
        start = np.random.default_rng(2)
        model.set_weights([0.2 * start.standard_normal(weight.shape, dtype=np.float32) for weight in model.weights])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(0.3), loss, jit_compile=MODE != "plain")
        losses = model.fit(INPUTS, LABELS, batch_size=SIZE, epochs=8, shuffle=False, verbose=0).history["loss"]
        assert all(weight.value.device.endswith(device) for weight in model.weights)
        return losses, model.get_weights()


(losses, weights), (expected_losses, expected_weights) = train("GPU:0"), train("CPU:0")
np.testing.assert_allclose(losses, expected_losses, rtol=1e-3)
for weight, expected in zip(weights, expected_weights, strict=True):
    np.testing.assert_allclose(weight, expected, atol=1e-4)
assert losses[-1] < losses[0] / 4, losses
print(f"loss {losses[0]:.2f} to {losses[-1]:.2f}")
