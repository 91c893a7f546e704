"""Child processes that cannot outlast their time."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

GRACE = 1.0  # Seconds that a process has to act on each signal.


class RunError(Exception):
    """A run went wrong. The message says how."""


class Process:
    """Leads its own process group, which ends with the `with` block. Output goes to STEM.out and STEM.err."""

    def __init__(self, command: list[str], environment: dict[str, str], stem: Path) -> None:
        self._out, self._err = Path(f"{stem}.out"), Path(f"{stem}.err")
        self._began = time.monotonic()
        self._ended = threading.Event()
        self._problem = ""
        self.seconds = 0.0
        try:
            with self._out.open("wb") as out, self._err.open("wb") as err:
                self._child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment, start_new_session=True
                )
        except OSError as error:
            raise RunError(f"cannot start {command[0]}: {error.strerror}") from error
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        # Left unreaped, so that no stranger can be given its id before its group is signalled.
        status = os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOWAIT)
        assert status is not None
        self.seconds = time.monotonic() - self._began
        if status.si_code != os.CLD_EXITED:
            self._problem = f"signal {status.si_status} ({signal.strsignal(status.si_status)})"
        elif status.si_status != 0:
            self._problem = f"exit status {status.si_status}"
        self._ended.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):  # The first lets `attach` unmount.
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, number)
            self._ended.wait(GRACE)
        if self._ended.is_set():  # One that is stuck in the kernel is left behind.
            self._child.wait()

    def _error(self, what: str) -> RunError:
        lines = self._err.read_text(errors="replace").strip().splitlines()
        # A program knows only an error code; the last thing that fargpu said often names the cause.
        cause = [line for line in lines if line.startswith("fargpu: ")][-1:]
        return RunError("; ".join([what, *(line[:200] for line in dict.fromkeys(cause + lines[-1:]))]))

    def _timed_out(self) -> RunError:
        return self._error(f"timed out after {time.monotonic() - self._began:.0f} s")

    def finish(self, deadline: float) -> str:
        """Waits for a successful end, and returns the standard output."""
        if not self._ended.wait(max(deadline - time.monotonic(), 0)):
            raise self._timed_out()
        if self._problem:
            raise self._error(self._problem)
        return self._out.read_text(errors="replace")

    def await_log(self, text: str, deadline: float) -> None:
        while text not in self._err.read_text(errors="replace"):
            if self._ended.wait(0.02):
                raise self._error(self._problem or "ended early")
            if time.monotonic() > deadline:
                raise self._timed_out()
