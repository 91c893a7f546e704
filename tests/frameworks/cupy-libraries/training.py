"""Trains a perceptron on generated digits, with cuBLAS, in step with NumPy: training.py DEVICES

Each device takes a share of every batch, and adds up the others' gradients through peer copies.
"""

import sys
from typing import Any

import cupy as cp
import numpy as np

Array = Any  # NumPy's or CuPy's.
DEVICES, STEPS, BATCH, HIDDEN, RATE = int(sys.argv[1]), 40, 32, 24, 0.5
SEGMENTS = {
    "a": np.s_[0, 1:5],
    "b": np.s_[0:4, 4],
    "c": np.s_[3:7, 4],
    "d": np.s_[6, 1:5],
    "e": np.s_[3:7, 1],
    "f": np.s_[0:4, 1],
    "g": np.s_[3, 1:5],
}
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
random = np.random.default_rng(1)


def digits(count: int) -> tuple[Array, Array]:
    """Noisy seven-segment digits of 8 by 8 pixels, and their one-hot labels."""
    labels = random.integers(10, size=count)
    images = 0.2 * random.standard_normal((count, 8, 8), dtype=np.float32)
    for image, label in zip(images, labels, strict=True):
        for segment in DIGITS[label]:
            image[SEGMENTS[segment]] += 1
    return images.reshape(count, 64), np.eye(10, dtype=np.float32)[labels]


def forward(weights: list[Array], images: Array) -> tuple[Array, Array]:
    hidden = np.tanh(images @ weights[0] + weights[1])
    odds = np.exp(hidden @ weights[2] + weights[3])
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def backward(weights: list[Array], images: Array, labels: Array) -> tuple[Array, list[Array]]:
    """This share's part of the batch's mean loss, and of its gradients."""
    hidden, chances = forward(weights, images)
    outer = (chances - labels) / BATCH
    inner = (outer @ weights[2].T) * (1 - hidden * hidden)
    loss = -(labels * np.log(chances)).sum() / BATCH
    return loss, [images.T @ inner, inner.sum(axis=0), hidden.T @ outer, outer.sum(axis=0)]


def fetch(array: Array) -> Array:
    """Copies from any device to the current one."""
    copy = cp.empty(array.shape, array.dtype)
    copy.data.copy_from_device(array.data, array.nbytes)
    return copy


assert cp.cuda.runtime.getDeviceCount() == DEVICES
shapes = [(64, HIDDEN), (HIDDEN,), (HIDDEN, 10), (10,)]
expected = [0.1 * random.standard_normal(shape, dtype=np.float32) for shape in shapes]
replicas = []
for device in range(DEVICES):
    with cp.cuda.Device(device):
        replicas.append([cp.asarray(weight) for weight in expected])

losses = []
for _ in range(STEPS):
    images, labels = digits(BATCH)
    shares = []
    for device, weights in enumerate(replicas):
        with cp.cuda.Device(device):
            shares.append(backward(weights, cp.asarray(images[device::DEVICES]), cp.asarray(labels[device::DEVICES])))
    losses.append(sum(float(loss) for loss, _ in shares))  # Also waits for each device.
    for device, weights in enumerate(replicas):
        with cp.cuda.Device(device):
            for index, weight in enumerate(weights):
                weight -= RATE * sum(fetch(gradients[index]) for _, gradients in shares)

    loss, gradients = backward(expected, images, labels)
    expected = [weight - RATE * gradient for weight, gradient in zip(expected, gradients, strict=True)]
    np.testing.assert_allclose(losses[-1], loss, rtol=1e-3)

assert losses[-1] < losses[0] / 4, losses
images, labels = digits(BATCH)
for device, weights in enumerate(replicas):
    with cp.cuda.Device(device):
        for weight, wanted in zip(weights, expected, strict=True):
            assert weight.device.id == device
            np.testing.assert_allclose(weight.get(), wanted, atol=1e-4)
        accuracy = (forward(weights, cp.asarray(images))[1].get().argmax(axis=1) == labels.argmax(axis=1)).mean()
        assert accuracy > 0.9, accuracy
print(f"loss {losses[0]:.2f} to {losses[-1]:.2f}, accuracy {accuracy:.0%}")
