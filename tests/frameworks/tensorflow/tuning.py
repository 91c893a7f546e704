"""Without XLA, TensorFlow times and launches cuDNN's convolutions. Nothing is computed."""

import os
from pathlib import Path

import tensorflow as tf

LOG = Path(os.environ["TEST_LAUNCH_LOG"])
LOG.touch()
images, filters = tf.ones((4, 16, 16, 8)), tf.ones((3, 3, 8, 8))


def step() -> None:
    with tf.GradientTape() as tape:
        tape.watch([images, filters])
        total = tf.reduce_sum(tf.nn.relu(tf.nn.conv2d(images, filters, 1, "SAME")))
    for gradient, source in zip(tape.gradient(total, [images, filters]), [images, filters], strict=True):
        assert gradient.device.endswith("GPU:0") and gradient.numpy().shape == source.shape


def launches() -> list[str]:
    start = LOG.stat().st_size
    step()
    return LOG.read_text()[start:].splitlines()


# Which kernels win depends on their timing.
first, second = launches(), launches()
assert any("cudnn" in name for name in first), first
assert 3 <= len(second) < len(first) / 2, (len(first), second)
print(f"{len(first)} launches while tuning, then {len(second)}")
