"""Emits the page that says what fargpu does with each function."""

from collections import defaultdict

from table import Row

SECTIONS = {
    "queued": ("Queued", "Sent without waiting for the host."),
    "sync": ("Waited for", "One round trip, unless the answer is already known."),
    "cached": ("Cached", "One round trip the first time that a question is asked."),
    "local": ("Answered locally", "No round trip."),
    "manual": ("Forwarded by hand-written code", "Queued wherever CUDA would not block."),
    "planned": ("Not forwarded yet", "These return `CUDA_ERROR_NOT_SUPPORTED` and log their name once."),
}


def names(rows: list[Row]) -> str:
    return ", ".join(f"`{symbol}`" for symbol in sorted(row.symbol for row in rows))


def coverage_page(rows: dict[str, Row]) -> str:
    by_mode: dict[str, list[Row]] = defaultdict(list)
    by_reason: dict[str, list[Row]] = defaultdict(list)
    for row in rows.values():
        by_mode[rows[row.notes["of"]].mode if row.mode == "alias" else row.mode].append(row)
        if row.mode == "refused":
            by_reason[row.notes["why"]].append(row)

    text = "# Driver API coverage\n\nGenerated from `tools/apigen/cuda.table`. "
    text += "A per-thread variant (`_ptds`, `_ptsz`) is treated as its plain function, and is not counted.\n"
    for mode, (title, meaning) in SECTIONS.items():
        text += f"\n## {title} ({len(by_mode[mode])})\n\n{meaning}\n\n{names(by_mode[mode])}\n"
    text += f"\n## Refused ({len(by_mode['refused'])})\n\n| Why | Functions |\n|---|---|\n"
    return text + "".join(f"| {why} | {names(group)} |\n" for why, group in sorted(by_reason.items()))
