"""Emits what a forwarded call needs: its Cap'n Proto structs, client stub and worker handler."""

from collections.abc import Iterable

from parameters import crossings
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


def client_stub(row: Row) -> str:
    parts = crossings(row)
    types = {each.pointee for each in row.parameters}
    ordered_by_handles = bool(types & {"CUstream", "CUevent"})
    names_its_context = any(each.type in ("CUstream", "CUevent", "CUmodule") for each in row.parameters)
    barrier = "barrierForEveryContext" if "nocontext" in row.flags else "barrier"
    send = {"queued": "queue", "sync": "ask", "cached": "askOnce"}[row.mode]
    body = block(
        [
            "" if names_its_context or "nocontext" in row.flags else "FARGPU_TRY(call.context());",
            *(part.client_check for part in parts),
            f"Request request(call, {row.id});",
            f"[[maybe_unused]] auto in = request.body<wire::{row.message}>();",
            *(part.client_send for part in parts),
            "" if ordered_by_handles or "unordered" in row.flags or row.mode == "cached" else f"request.{barrier}();",
            "request.observes();" if "observes" in row.flags else "",
            f"FARGPU_CHECK(request.{send}());",
            *(part.client_done for part in parts),
            f"auto out = request.reply<wire::{row.message}Result>();" if any(part.reply for part in parts) else "",
            *(part.client_receive for part in parts),
            "return CUDA_SUCCESS;",
        ]
    )
    return f"{stub_signature(row)} {{\n{body}}}\n"


def client_stubs(rows: list[Row]) -> str:
    return (
        '#include "api/calls.capnp.h"\n#include "api/entries.h"\n#include "driver-shim/core/request.h"\n'
        "namespace fargpu::shim::remote {\n" + "".join(map(client_stub, forwarded(rows))) + "}\n"
    )


def worker_handler(row: Row) -> str:
    parts = crossings(row)
    body = block(
        [
            f"[[maybe_unused]] auto in = job.body<wire::{row.message}>();",
            *(part.worker_receive for part in parts),
            f"FARGPU_CHECK(job.driver().{row.symbol}({', '.join(part.argument for part in parts)}));",
            *(part.worker_done for part in parts),
            f"auto out = job.reply<wire::{row.message}Result>();" if any(part.reply for part in parts) else "",
            *(part.worker_send for part in parts),
            "return CUDA_SUCCESS;",
        ]
    )
    return f"static CUresult serve{row.message}(Job& job) {{\n{body}}}\n"


def worker_dispatch(rows: list[Row]) -> str:
    cases = block(f"  case {row.id}: return serve{row.message};" for row in forwarded(rows))
    return (
        '#include "api/calls.capnp.h"\n#include "backend/worker/handlers.h"\nnamespace fargpu::worker {\n'
        + "".join(map(worker_handler, forwarded(rows)))
        + f"Handler generatedHandler(std::uint16_t call) {{\n  switch (call) {{\n{cases}"
        + "    default: return nullptr;\n  }\n}\n}\n"
    )
