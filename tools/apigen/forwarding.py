"""Emits what a forwarded call needs: its Cap'n Proto structs, client stub and worker handler."""

from collections.abc import Iterable

from parameters import Crossing, crossings
from table import FORWARDED, Row


def forwarded(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.mode in FORWARDED]


def block(statements: Iterable[str]) -> str:
    return "".join(f"  {statement}\n" for statement in statements if statement)


def schema_struct(name: str, fields: list[str]) -> str:
    numbered = (each.replace(" :", f" @{index} :") + ";" for index, each in enumerate(fields))
    return f"struct {name} {{\n{block(numbered)}}}\n"


def schema(rows: list[Row]) -> str:
    text = '@0xe94c7a3d10b8f652;\nusing Cxx = import "/capnp/c++.capnp";\n$Cxx.namespace("fargpu::wire");\n'
    for row in forwarded(rows):
        parts = crossings(row)
        text += schema_struct(row.message, [each for part in parts for each in part.request])
        if reply := [each for part in parts for each in part.reply]:
            text += schema_struct(row.message + "Result", reply)
    return text


def stub_signature(row: Row) -> str:
    return f"CUresult {row.symbol}({', '.join(['Call& call'] + [part.declaration for part in crossings(row)])})"


def requirement(row: Row) -> str:
    return f"if (!({row.notes['requires']})) return CUDA_ERROR_INVALID_VALUE;" if "requires" in row.notes else ""


def in_order(parts: list[Crossing]) -> list[Crossing]:
    return sorted(parts, key=lambda part: part.counted)


def finish(row: Row, call: str, done: list[str], outputs: list[str]) -> list[str]:
    """A row that `reports` has outputs to give even when it fails."""
    if "reports" in row.flags:
        return [f"const CUresult outcome = {call};", *outputs, "return outcome;"]
    return [f"FARGPU_CHECK({call});", *done, *outputs, "return CUDA_SUCCESS;"]


def ordering(row: Row) -> str:
    by_handles = "legacy" in row.flags or any(each.pointee in ("CUstream", "CUevent") for each in row.parameters)
    if "barrier" not in row.flags and (by_handles or "unordered" in row.flags or row.mode == "cached"):
        return ""
    return "request.barrierForEveryContext();" if "nocontext" in row.flags else "request.barrier();"


def client_stub(row: Row) -> str:
    parts = crossings(row)
    names_its_context = any(each.type in ("CUstream", "CUevent", "CUmodule") for each in row.parameters)
    send = {"queued": "queue", "sync": "ask", "cached": "askOnce"}[row.mode]
    reply = [f"auto out = request.reply<wire::{row.message}Result>();"] if any(part.reply for part in parts) else []
    body = block(
        [
            "" if names_its_context or "nocontext" in row.flags else "FARGPU_TRY(call.context());",
            "FARGPU_LET(legacyStream, call.stream(CU_STREAM_LEGACY));" if "legacy" in row.flags else "",
            requirement(row),
            *(part.client_check for part in in_order(parts)),
            "FARGPU_CHECK(call.client().mirrors.beforeWork(call));" if "work" in row.flags else "",
            f"Request request(call, {row.id});",
            f"[[maybe_unused]] auto in = request.body<wire::{row.message}>();",
            *(part.client_send for part in parts),
            "request.uses(legacyStream);" if "legacy" in row.flags else "",
            ordering(row),
            "request.observes();" if "observes" in row.flags else "",
            *finish(
                row,
                f"request.{send}()",
                [part.client_done for part in parts],
                reply + [part.client_receive for part in parts],
            ),
        ]
    )
    return f"{stub_signature(row)} {{\n{body}}}\n"


def client_stubs(rows: list[Row]) -> str:
    return (
        '#include "api/calls.capnp.h"\n#include "api/entries.h"\n#include "driver-shim/core/request.h"\n'
        '#include "driver-shim/core/values.h"\n'
        "namespace fargpu::shim::remote {\n" + "".join(map(client_stub, forwarded(rows))) + "}\n"
    )


def worker_handler(row: Row) -> str:
    parts = crossings(row)
    arguments = [part.argument for part in parts]
    call = f"job.driver().{row.symbol}({', '.join(arguments)})"
    if "hosted" in row.flags:
        call = f"hosted::{row.symbol}({', '.join(['job', *arguments])})"
    sizes = " + ".join(f"{each.name}.size()" for each, part in zip(row.parameters, parts, strict=True) if part.reply)
    reply = [f"auto out = job.reply<wire::{row.message}Result>({sizes});"] if sizes else []
    ordered = in_order(parts)
    body = block(
        [
            f"[[maybe_unused]] auto in = job.body<wire::{row.message}>();",
            *(part.worker_receive for part in ordered if not part.counted),
            requirement(row),
            *(part.worker_receive for part in ordered if part.counted),
            *finish(row, call, [part.worker_done for part in parts], reply + [part.worker_send for part in parts]),
        ]
    )
    return f"static CUresult serve{row.message}(Job& job) {{\n{body}}}\n"


def worker_dispatch(rows: list[Row]) -> str:
    cases = block(f"  case {row.id}: return serve{row.message};" for row in forwarded(rows))
    return (
        '#include "api/calls.capnp.h"\n#include "api/hosted.h"\nnamespace fargpu::worker {\n'
        + "".join(map(worker_handler, forwarded(rows)))
        + f"Handler generatedHandler(std::uint16_t call) {{\n  switch (call) {{\n{cases}"
        + "    default: return nullptr;\n  }\n}\n}\n"
    )
