"""Turns outcomes into text."""

from collections import Counter

from compare import RESULT, Figure, figures
from runner import Outcome, Run, Verdict

MOST_DIFFERENCES = 8


def details(outcome: Outcome) -> str:
    sides_by_note: dict[str, list[str]] = {}
    for side, run in outcome.runs.items():
        if run.skipped or run.failed:
            note = f"skipped: {run.skipped}" if run.skipped else f"failed: {run.failed}"
            sides_by_note.setdefault(note, []).append(side)
    lines = [f"{', '.join(sides)} {note}" for note, sides in sides_by_note.items()]
    for side in ("direct", "remote"):
        lines += [f"{side} {line}" for line in outcome.runs.get(side, Run()).output.splitlines() if ": skipped" in line]
    lines += outcome.differences[:MOST_DIFFERENCES]
    if len(outcome.differences) > MOST_DIFFERENCES:
        lines.append(f"{len(outcome.differences)} differences in all; see {outcome.name}/output.diff")
    return "\n  ".join([f"{outcome.name}: {outcome.verdict}", *lines, *outcome.calls])


def run_cell(run: Run | None) -> str:
    if run is None:
        return "-"
    return "skipped" if run.skipped else "failed" if run.failed else f"{run.seconds:.2f} s"


def figure_cell(figure: Figure | None) -> str:
    return f"{figure.value:.5g} {figure.unit}".removesuffix(f" {RESULT}") if figure else "-"


def rows_of(outcome: Outcome) -> list[tuple[str, str, str, str]]:
    direct, remote = outcome.runs.get("direct"), outcome.runs.get("remote")
    rows = [(outcome.name, run_cell(direct), run_cell(remote), str(outcome.verdict))]
    here, there = (figures(run.output if run else "") for run in (direct, remote))
    for name in here | there:
        ratio = (
            f"{there[name].value / here[name].value:.2f}x" if name in here.keys() & there and here[name].value else ""
        )
        rows.append((f"  {name}", figure_cell(here.get(name)), figure_cell(there.get(name)), ratio))
    return rows


def table(outcomes: list[Outcome]) -> str:
    rows = [("check", "direct", "remote", ""), *(row for outcome in outcomes for row in rows_of(outcome))]
    lines = [f"{name:<26}{direct:>18}{remote:>18}  {last}".rstrip() for name, direct, remote, last in rows]
    paths = {outcome.runs.get("remote", Run()).path for outcome in outcomes} - {""}
    counts = Counter(outcome.verdict for outcome in outcomes)
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict)
    return "\n".join([*lines, "", *(f"remote path: {path}" for path in sorted(paths)), totals])
