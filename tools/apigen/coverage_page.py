"""Emits the page that says what fargpu does with each function."""

from collections import defaultdict
from collections.abc import Iterable

from headers import split_version
from table import Row

# The table gives these a message, or a way to send one, but the program's answer is normally made on the client.
ANSWERED_ON_CLIENT = {
    "cuCtxFromGreenCtx",
    "cuDeviceGetHostAtomicCapabilities",
    "cuDevicePrimaryCtxGetState",
    "cuDriverGetVersion",
    "cuFuncGetModule",
    "cuMemAllocManaged",
    "cuMemFreeHost",
    "cuMemGetAddressRange_v2",
    "cuMemHostGetDevicePointer_v2",
    "cuMemHostUnregister",
    "cuStreamGetCaptureInfo",
    "cuStreamIsCapturing",
}
# cudaProfiler.h declares the first three. By default cuda.h makes the last a macro for cuGraphInstantiateWithFlags.
NOT_DECLARED_BY_DEFAULT = {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop", "cuGraphInstantiate"}

SECTIONS = {
    "queued": ("Queued", "Sent without waiting for the host."),
    "sync": ("Waited for", "One round trip, unless the answer is already known."),
    "cached": ("Cached", "One round trip the first time that a question is asked."),
    "manual": ("Forwarded by hand-written code", "Queued wherever CUDA would not block."),
    "local": (
        "Answered on the client",
        "The call itself does not reach the driver, or its answer is not the driver's.",
    ),
}
NVML_SECTIONS = {
    "sync": ("Forwarded", "Answered by the host's NVML."),
    "local": ("Hand-written", "Start-up, handles and process lists."),
    "denied": ("Denied", "These would change the host's GPU for everyone, and return `NVML_ERROR_NO_PERMISSION`."),
}


def names(rows: list[Row]) -> str:
    return ", ".join(f"`{symbol}`" for symbol in sorted(row.symbol for row in rows))


def target_of(row: Row, rows: dict[str, Row]) -> Row:
    return rows[row.notes["of"]] if row.mode == "alias" else row


def mode_of(row: Row, rows: dict[str, Row]) -> str:
    return "local" if row.symbol in ANSWERED_ON_CLIENT else target_of(row, rows).mode


def crosses(row: Row, rows: dict[str, Row]) -> bool:
    """tests/crossing holds each function to this."""
    return mode_of(row, rows) not in ("local", "refused")


def by_reason(rows: Iterable[Row]) -> list[tuple[str, list[Row]]]:
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.mode == "refused":
            groups[row.notes["why"]].append(row)
    return sorted(groups.items())


def newest_by_base_name(rows: dict[str, Row]) -> dict[str, Row]:
    ordered = sorted(rows.values(), key=lambda row: split_version(row.symbol))
    return {split_version(row.symbol)[0]: row for row in ordered if row.symbol not in row.api.graphics}


def count(rows: dict[str, Row]) -> str:
    def tally(group: list[Row]) -> tuple[int, int, int]:
        crossing, refused = sum(crosses(row, rows) for row in group), sum(row.mode == "refused" for row in group)
        return crossing, len(group) - crossing - refused, refused

    wider = newest_by_base_name(rows)
    declared = [row for name, row in wider.items() if name not in NOT_DECLARED_BY_DEFAULT]
    crossing, local, refused = tally(declared)
    wider_crossing, wider_local, wider_refused = tally(list(wider.values()))
    reasons = "".join(f"| Refused: {why} | {len(group)} |\n" for why, group in by_reason(declared))
    return f"""
CUDA 13.0's `cuda.h` declares {len(declared)} functions, and all are exported. **{crossing} cross to the host's driver,
{local} are answered on the client, and {refused} are refused.**

| What happens to a call | Functions |
|---|---|
| It crosses to the driver | {crossing} |
| It is answered on the client | {local} |
{reasons}| In all | {len(declared)} |

These are the functions that `cuda.h` declares with no macro defined, counted by base name: `cuMemAlloc` and
`cuMemAlloc_v2` are one, judged by the newest. With the three of `cudaProfiler.h` and the older `cuGraphInstantiate`,
whose name is now a macro, there are {len(wider)}: {wider_crossing} cross, {wider_local} are answered on the client, and
{wider_refused} are refused. A refused function returns `CUDA_ERROR_NOT_SUPPORTED`, and logs its reason.

`tests/crossing/` calls every symbol that is not refused, old versions and per-thread variants included, through a relay
and a worker that has loaded a recording driver. A symbol with no passing case fails that test.

- **Crosses:** the driver got the arguments, with its own handles and in the right context; its outputs came back; and
  so did a failure that it chose, at once or, for a queued call, at the next synchronisation. Some arrive as an
  equivalent call, such as `cuLaunchKernel` as `cuLaunchKernelEx`. Captures arrive in relaxed mode, and library options
  and the placement hints of batched copies are not sent.
- **Answered on the client:** the answer is what the driver said or was given earlier, as for device attributes and a
  kernel's parameters, or is state that the client keeps, as for the context stack and advice about managed memory.
  Pinned and managed memory is allocated on the client, and its bytes cross once the device can reach them.

The lists below give each symbol, so they include old versions and the graphics headers' functions. A per-thread variant
(`_ptds`, `_ptsz`) goes with its plain function.
"""


def sections(rows: dict[str, Row], meanings: dict[str, tuple[str, str]]) -> str:
    by_mode: dict[str, list[Row]] = defaultdict(list)
    for row in rows.values():
        by_mode[mode_of(row, rows)].append(row)

    text = ""
    for mode, (title, meaning) in meanings.items():
        text += f"\n### {title} ({len(by_mode[mode])})\n\n{meaning}\n\n{names(by_mode[mode])}\n"
    text += f"\n### Refused ({len(by_mode['refused'])})\n\n| Why | Functions |\n|---|---|\n"
    return text + "".join(f"| {why} | {names(group)} |\n" for why, group in by_reason(rows.values()))


def coverage_page(cuda: dict[str, Row], nvml: dict[str, Row]) -> str:
    return (
        "# Coverage\n\nGenerated from the tables in `tools/apigen/`.\n\n## Driver API\n"
        f"{count(cuda)}{sections(cuda, SECTIONS)}\n## NVML\n{sections(nvml, NVML_SECTIONS)}"
    )
