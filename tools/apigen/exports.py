"""Emits the library's exported functions, and the tables that describe them."""

import json

from forwarding import forwarded, stub_signature
from headers import Api, Parameter, plain_name
from table import Row, TableError


def declare(parameters: list[Parameter], *first: str, unused: bool = False) -> str:
    mark = "[[maybe_unused]] " if unused else ""
    return ", ".join([*first, *(f"{mark}{each.type} {each.name}" for each in parameters)])


def reason(row: Row) -> str:
    return row.notes["why"] if row.mode == "refused" else ""


def entries_header(rows: list[Row]) -> str:
    by_hand = [f"CUresult {row.symbol}({declare(row.parameters, 'Call& call')});" for row in rows if row.hand_written]
    stubs = [stub_signature(row) + ";" for row in forwarded(rows)]
    return "\n".join(
        [
            '#pragma once\n#include "driver-shim/core/call.h"\nnamespace fargpu::shim {',
            "namespace front {",
            *by_hand,
            "}\nnamespace remote {",
            *stubs,
            "}\n}\n",
        ]
    )


def hosted_header(rows: list[Row]) -> str:
    return (
        '#pragma once\n#include "backend/worker/handlers.h"\nnamespace fargpu::worker::hosted {\n'
        + "".join(
            f"CUresult {row.symbol}({declare(row.parameters, 'Job& job')});\n" for row in rows if "hosted" in row.flags
        )
        + "}\n"
    )


def export(symbol: str, api: Api, rows: dict[str, Row]) -> str:
    row = rows[plain_name(symbol)]
    parameters = [] if symbol in api.graphics else api.prototypes[symbol]
    if row.mode == "refused":
        return f"EXPORT {symbol}({', '.join(each.type for each in parameters)}) {{ return refuse({row.id}); }}"
    if symbol in api.graphics:
        raise TableError(f"{symbol} needs headers that we do not build with")
    target = rows[row.notes["of"]] if row.mode == "alias" else row
    entry = f"{{{row.id}, {json.dumps(symbol != row.symbol)}, {json.dumps('preinit' in target.flags)}}}"
    body = f"{'front' if target.hand_written else 'remote'}::{target.symbol}"
    passed = [row.notes["with"]] if "with" in row.notes else [each.name for each in parameters]
    arguments = ", ".join([entry, body, *passed])
    return f"EXPORT {symbol}({declare(parameters, unused=True)}) {{ return enter({arguments}); }}"


def exports_source(api: Api, rows: dict[str, Row]) -> str:
    versions = sorted(api.versions, key=lambda each: (each.base, -each.since))
    return "\n".join(
        [
            '#include "api/entries.h"\n#include "driver-shim/cuda/boundary.h"\n#include <cudaTypedefs.h>',
            "#include <cudaProfilerTypedefs.h>\nusing namespace fargpu::shim;",
            '#define EXPORT extern "C" __attribute__((visibility("default"))) CUresult',
            *(export(symbol, api, rows) for symbol in sorted(api.prototypes)),
            # The pairing of dates with symbols is a rule of ours; the compiler checks it.
            *(
                f"static_assert(std::is_same_v<{each.typedef}, decltype(&{each.symbol})>);"
                for each in versions
                if each.symbol not in api.graphics
            ),
            "static const ProcVersion kVersions[] = {",
            *(
                f'  {{"{each.base}", {each.since}, {json.dumps(each.symbol != plain_name(each.symbol))}, '
                f"reinterpret_cast<void*>({each.symbol})}},"
                for each in versions
            ),
            "};\nstd::span<const ProcVersion> fargpu::shim::procVersions() { return kVersions; }\n",
        ]
    )


def result_names(function: str, api: Api) -> str:
    cases = "".join(f'    case {name}: return "{name}";\n' for name in api.results)
    return f"const char* {function}(int code) {{\n  switch (code) {{\n{cases}    default: return nullptr;\n  }}\n}}"


def catalog_source(api: Api, rows: list[Row]) -> str:
    return "\n".join(
        [
            '#include "transport/wire/catalog.h"\nnamespace fargpu::wire {',
            'static const Function kFunctions[] = {\n  {"", "", ""},',
            *(
                f'  {{"{row.symbol}", "{",".join(each.name for each in row.parameters)}", {json.dumps(reason(row))}}},'
                for row in rows
            ),
            "};\nstd::span<const Function> catalog() { return kFunctions; }",
            result_names("resultName", api),
            "}\n",
        ]
    )


def driver_functions(api: Api, rows: list[Row]) -> str:
    return "".join(f"FARGPU_FUNCTION({row.id}, {row.symbol})\n" for row in rows if row.symbol not in api.graphics)
