"""XLA changes its graph's kernel arguments at every step, and that must not wait for the host."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = 100

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "stats.json")
    script = f"import training; training.train('gpu', {STEPS})"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"FARGPU_STATS": str(path)}, check=True)
    functions = json.loads(path.read_text())["functions"]

changes, nodes = functions["cuGraphExecKernelNodeSetParams_v2"], functions["cuGraphAddNode_v2"]["calls"]
print({name: counts for name, counts in functions.items() if counts["round_trips"] >= STEPS / 2}, changes)
assert changes["calls"] >= STEPS and changes["round_trips"] <= nodes
