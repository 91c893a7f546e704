"""A fargpu host on loopback, and a client paired with it."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from processes import Process, RunError

FOLDER = Path(__file__).resolve().parent
FARGPU = str(FOLDER / "bundle/bin/fargpu")


def clean_environment() -> dict[str, str]:
    """Ours, less what would point fargpu at the user's own pairing, node or files."""
    unwanted = {"FARGPU_HOME", "FARGPU_HOST", "FARGPU_NODE", "FARGPU_SANDBOX", "FARGPU_STATS", "FARGPU_TRACE"}
    return {name: value for name, value in os.environ.items() if name not in unwanted}


def can_open(device: str) -> bool:
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError:
        return False
    return True


def can_attach() -> bool:
    return os.geteuid() == 0 and (can_open("/dev/cuse") or can_open("/dev/fuse"))


@contextmanager
def paired_host(
    fargpu: str,
    driver: str,
    with_node: bool,
    stem: Path,
    deadline: float,
    settings: dict[str, str] | None = None,
    around_serve: Sequence[str] = (),
) -> Iterator[tuple[dict[str, str], str]]:
    """Yields the environment in which `fargpu run` reaches the host, and a description of the path."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True))
        environment = clean_environment() | (settings or {}) | {"FARGPU_HOME": f"{scratch}/home", "FARGPU_NODE": "none"}

        def start(*words: str, keep_log: bool = False) -> Process:
            log = Path(f"{stem}.{words[0]}") if keep_log else Path(scratch, words[0])
            command = [*(around_serve if words[0] == "serve" else ()), fargpu, *words]
            return stack.enter_context(Process(command, environment, log))

        try:
            start("serve", "--listen", "127.0.0.1:0", "--driver", driver, keep_log=True).await_log("serving", deadline)
            start("pair", start("invite", "gpu-check").finish(deadline).strip()).finish(deadline)
            if with_node:
                node = f"/dev/fargpu-check-{os.getpid()}" if can_open("/dev/cuse") else f"{scratch}/fargpu0"
                start("attach", "--node", node, keep_log=True).await_log("is ready", deadline)
                environment["FARGPU_NODE"] = node
            status = json.loads(start("status", "--json").finish(deadline))
        except RunError as error:
            raise RunError(f"while starting fargpu: {error}") from error
        door = status["node"]["state"] if with_node else f"private relay, over {status['relay']['carrier']}"
        host = status["host"]
        yield environment, f"{door}, {host['encryption']}, {', '.join(host['gpus'])}"
