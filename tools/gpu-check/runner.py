"""Runs one check: directly, through fargpu, and through fargpu again with a trace."""

import difflib
import importlib.util
import os
import sys
import time
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from checks import Check, Uses
from denials import denials, tracer
from digest import digest
from host import FARGPU, FOLDER, can_attach, clean_environment, paired_host
from processes import Process, RunError

RUNS = 3  # The most that a check makes.


class Verdict(StrEnum):
    PASS = "pass"
    PARTIAL = "partial"  # It worked, but one of the runs was skipped, so nothing was compared.
    SKIPPED = "skipped"
    FAIL = "FAIL"


@dataclass
class Run:
    skipped: str = ""  # The reason.
    failed: str = ""  # The cause.
    output: str = ""
    seconds: float = 0
    path: str = ""


@dataclass
class Outcome:
    name: str
    runs: dict[str, Run]
    differences: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        runs = self.runs.values()
        if self.differences or any(run.failed for run in runs):
            return Verdict.FAIL
        if all(run.skipped for run in runs):
            return Verdict.SKIPPED
        return Verdict.PARTIAL if any(run.skipped for run in runs) else Verdict.PASS


def command_of(check: Check) -> list[str]:
    program, *arguments = check.command.split()
    return [sys.executable] * program.endswith(".py") + [str(FOLDER / program), *arguments]


def obstacle(check: Check) -> str:
    if check.node and not can_attach():
        return "a node needs root, and /dev/cuse or /dev/fuse"
    missing = [name for name in check.modules if importlib.util.find_spec(name) is None]
    return f"this Python has no {' or '.join(missing)}" if missing else ""


def execute(command: list[str], environment: dict[str, str], stem: Path, deadline: float, path: str = "") -> Run:
    with Process(command, environment, stem) as process:
        output = process.finish(deadline)
    if not output.strip():  # A program that ignores errors, as hello does, exits with 0 even with no GPU.
        raise RunError("it printed nothing")
    return Run(output=output, seconds=process.seconds, path=path)


def run_direct(check: Check, driver: str, stem: Path, deadline: float) -> Run:
    environment = clean_environment()
    if driver == "soft":
        if check.uses is Uses.RUNTIME:
            return Run(skipped="NVIDIA's runtime cannot load the software device directly")
        folders = [str(FOLDER / "bundle/lib/fargpu-soft"), os.environ.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return execute(command_of(check), environment, stem, deadline)


def run_remote(check: Check, driver: str, stem: Path, deadline: float, traced: bool) -> Run:
    # A host for each run, so that nothing left by one can spoil the next.
    with paired_host(FARGPU, driver, check.node, stem, deadline) as (environment, path):
        command = [FARGPU, "run"]
        if traced:
            command += ["--stats", str(stem.with_name("stats.json")), "--trace", str(stem.with_name("trace.txt"))]
            environment = environment | check.when_traced
        return execute([*command, "--", *command_of(check)], environment, stem, deadline, path)


def run_watched(check: Check, driver: str, stem: Path, deadline: float, confined: bool) -> Run:
    settings = {"FARGPU_SANDBOX": "traceable" if confined else "off"}
    watcher = tracer(stem.with_suffix(".strace"))
    with paired_host(FARGPU, driver, False, stem, deadline, settings, watcher) as (environment, _):
        run = execute([FARGPU, "run", "--", *command_of(check)], environment, stem, deadline)
    if confined and "seccomp and Landlock" not in stem.with_suffix(".serve.err").read_text(errors="replace"):
        return Run(skipped="the host has no Landlock here, so only seccomp was tried")
    return run


def sides_of(check: Check) -> list[str]:
    if check.sandbox:
        return ["unconfined", "remote"]
    return ["direct"] if check.uses is Uses.NO_GPU else ["direct", "remote", "traced"]


def run_check(check: Check, driver: str, folder: Path, deadline: float) -> Outcome:
    sides = sides_of(check)
    if reason := obstacle(check):
        return Outcome(check.name, {side: Run(skipped=reason) for side in sides})
    folder.mkdir()
    outcome = Outcome(check.name, {})
    for done, side in enumerate(sides):
        now = time.monotonic()
        until = now + min(check.seconds, (deadline - now) / (len(sides) - done))
        try:
            if until <= now:
                raise RunError("no time was left")
            if check.sandbox:
                outcome.runs[side] = run_watched(check, driver, folder / side, until, confined=side == "remote")
            elif side == "direct":
                outcome.runs[side] = run_direct(check, driver, folder / side, until)
            else:
                outcome.runs[side] = run_remote(check, driver, folder / side, until, traced=side == "traced")
        except RunError as error:
            outcome.runs[side] = Run(failed=str(error))

    outputs = [run.output for side, run in outcome.runs.items() if side != "traced" and not (run.skipped or run.failed)]
    if len(outputs) == 2:
        outcome.differences = check.compare(*outputs)
        direct, remote = (output.splitlines(keepends=True) for output in outputs)
        (folder / "output.diff").write_text("".join(difflib.unified_diff(direct, remote, sides[0], sides[1], n=0)))
    if check.sandbox:
        outcome.calls = denials(folder / "unconfined.strace", folder / "remote.strace")
    else:
        outcome.calls = digest(folder / "trace.txt")
    return outcome
