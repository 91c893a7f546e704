"""With its default settings, JAX times and launches cuDNN's convolutions. Nothing is computed."""

import os
from pathlib import Path

import jax
import numpy as np

LOG = Path(os.environ["TEST_LAUNCH_LOG"])
LOG.touch()
images, filters = np.ones((4, 8, 16, 16), np.float32), np.ones((8, 8, 3, 3), np.float32)
gradient = jax.jit(jax.grad(lambda *both: jax.nn.relu(jax.lax.conv(*both, (1, 1), "SAME")).sum(), (0, 1)))


def launches() -> list[str]:
    start = LOG.stat().st_size
    jax.block_until_ready(gradient(images, filters))
    return LOG.read_text()[start:].splitlines()


# Which kernels win depends on their timing.
first, second = launches(), launches()
assert any("cudnn" in name for name in first), first
assert 3 <= len(second) < len(first) / 2, (len(first), second)
print(f"{len(first)} launches while tuning, then {len(second)}")
