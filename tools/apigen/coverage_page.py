"""Emits the page that says what fargpu does with each function."""

from collections import defaultdict

from table import Row

SECTIONS = {
    "queued": ("Queued", "Sent without waiting for the host."),
    "sync": ("Waited for", "One round trip, unless the answer is already known."),
    "cached": ("Cached", "One round trip the first time that a question is asked."),
    "local": ("Answered locally", "No round trip."),
    "manual": ("Forwarded by hand-written code", "Queued wherever CUDA would not block."),
}
NVML_SECTIONS = {
    "sync": ("Forwarded", "Answered by the host's NVML."),
    "local": ("Hand-written", "Start-up, handles and process lists."),
    "denied": ("Denied", "These would change the host's GPU for everyone, and return `NVML_ERROR_NO_PERMISSION`."),
}


def names(rows: list[Row]) -> str:
    return ", ".join(f"`{symbol}`" for symbol in sorted(row.symbol for row in rows))


def sections(rows: dict[str, Row], meanings: dict[str, tuple[str, str]]) -> str:
    by_mode: dict[str, list[Row]] = defaultdict(list)
    by_reason: dict[str, list[Row]] = defaultdict(list)
    for row in rows.values():
        by_mode[rows[row.notes["of"]].mode if row.mode == "alias" else row.mode].append(row)
        if row.mode == "refused":
            by_reason[row.notes["why"]].append(row)

    text = ""
    for mode, (title, meaning) in meanings.items():
        text += f"\n### {title} ({len(by_mode[mode])})\n\n{meaning}\n\n{names(by_mode[mode])}\n"
    text += f"\n### Refused ({len(by_mode['refused'])})\n\n| Why | Functions |\n|---|---|\n"
    return text + "".join(f"| {why} | {names(group)} |\n" for why, group in sorted(by_reason.items()))


def coverage_page(cuda: dict[str, Row], nvml: dict[str, Row]) -> str:
    return (
        "# Coverage\n\nGenerated from the tables in `tools/apigen/`.\n\n## Driver API\n\n"
        "A per-thread variant (`_ptds`, `_ptsz`) is treated as its plain function, and is not counted.\n"
        f"{sections(cuda, SECTIONS)}\n## NVML\n{sections(nvml, NVML_SECTIONS)}"
    )
