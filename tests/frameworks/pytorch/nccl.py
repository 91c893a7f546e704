"""NCCL works for one process. For two it fails as the model is wrapped, and the message names the remedy."""

import subprocess
import sys

subprocess.run([sys.executable, "distributed.py", "nccl", "1"], check=True, stderr=subprocess.DEVNULL)
pair = subprocess.run([sys.executable, "distributed.py", "nccl", "2"], capture_output=True, text=True, check=False)
assert pair.returncode != 0 and "DistributedDataParallel(" in pair.stderr, pair.stderr
assert any(line.startswith("fargpu: NCCL") and "gloo" in line for line in pair.stderr.splitlines()), pair.stderr
