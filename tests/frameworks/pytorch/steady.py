"""A steady training step waits for the host once: when the script reads its loss."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = 20


def train(steps):
    import torch
    from training import examples, perceptron, step

    model = perceptron().cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        inputs, labels = (each.pin_memory().cuda(non_blocking=True) for each in examples(32))
        step(model, optimizer, inputs, labels).item()


def round_trips(steps):
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder, "stats.json")
        subprocess.run(
            [sys.executable, __file__, str(steps)], env=os.environ | {"FARGPU_STATS": str(stats)}, check=True
        )
        return json.loads(stats.read_text())


if len(sys.argv) > 1:
    train(int(sys.argv[1]))
else:
    short, long = round_trips(5), round_trips(5 + STEPS)
    blocking = {
        name: extra
        for name, counts in long["functions"].items()
        if (extra := counts["round_trips"] - short["functions"].get(name, {}).get("round_trips", 0))
    }
    print(f"{STEPS} more steps made {long['calls'] - short['calls']} more calls, and waited in {blocking}")
    assert sum(blocking.values()) == STEPS
