"""Names what the workers' sandbox denied, from strace's record of the system calls that failed."""

import re
from collections import Counter
from pathlib import Path

from host import FOLDER

FAILURE = re.compile(r"^\d+ +(?P<call>.*) = -1 (?P<error>EPERM|EACCES|ENOSYS)\b", re.MULTILINE)
MOST = 20


def tracer(record: Path) -> list[str]:
    return [str(FOLDER / "bundle/bin/strace"), "-f", "-qq", "--failed-only", "-e", "signal=none", "-o", str(record)]


def refusals(record: Path) -> Counter[str]:
    """Without the addresses and ids that differ from run to run."""
    text = record.read_text(errors="replace") if record.exists() else ""
    calls = (f"{match['call'].rstrip()[:160]}: {match['error']}" for match in FAILURE.finditer(text))
    # The C library tries clone3 first for every thread, and then does without.
    return Counter(re.sub(r"0x[0-9a-f]+|\b\d{3,}\b", "N", call) for call in calls if not call.startswith("clone3("))


def denials(unconfined: Path, confined: Path) -> list[str]:
    anyway = refusals(unconfined)
    lines = [f"denied {count} times: {call}" for call, count in refusals(confined).items() if call not in anyway]
    if len(lines) > MOST:
        return [*lines[:MOST], f"{len(lines)} kinds of denial in all; see {confined.parent.name}/{confined.name}"]
    return lines or ["nothing was denied"]
