"""Condenses a call trace to the calls that failed, blocked or never returned."""

import re
from collections import Counter
from pathlib import Path

CALL = re.compile(r"\[(\d+)\] (\w+)\(.*\) = (\w+) [\d.]+ us( blocked)?")
WAITING = re.compile(r"\[(\d+)\] (\w+) is still waiting")
HARMLESS = {"CUDA_SUCCESS", "CUDA_ERROR_NOT_READY"}
MOST_BYTES = 64 << 20  # A program that spins can leave more than there is time to read.


def commonest(counts: Counter[str], most: int) -> str:
    shown = [f"{name} x{count}" for name, count in counts.most_common(most)]
    return ", ".join(shown) + (f" and {len(counts) - most} more" if len(counts) > most else "")


def digest(trace: Path) -> list[str]:
    """Reads the trace and not the statistics, which a program that is killed never writes."""
    if not trace.exists():
        return []
    with trace.open(errors="replace") as file:
        lines = file.readlines(MOST_BYTES)
        cut = bool(file.read(1))
    calls = 0
    failed: Counter[str] = Counter()
    blocked: Counter[str] = Counter()
    waiting: dict[str, str] = {}
    for line in lines:
        if call := CALL.match(line):
            thread, name, result, did_block = call.groups()
            calls += 1
            waiting.pop(thread, None)
            if result not in HARMLESS:
                failed[f"{name} {result.removeprefix('CUDA_ERROR_')}"] += 1
            if did_block:
                blocked[name] += 1
        elif wait := WAITING.match(line):
            waiting[wait[1]] = wait[2]
    found = [f"{blocked.total()} of {'the first ' * cut}{calls} calls blocked: {commonest(blocked, 4) or 'none'}"]
    if failed:
        found.append(f"failed calls: {commonest(failed, 6)}")
    if waiting:
        found.append(f"never returned: {commonest(Counter(waiting.values()), 6)}")
    return found
