"""Emits NVML's exports, and the descriptions by which its queries cross the wire."""

import json
import re
from pathlib import Path

from exports import declare, result_names
from headers import Api, Parameter, parse_parameter, preprocess
from table import Row, TableError

MODES = {"sync", "local", "denied", "refused"}

# Monitors such as nvidia-smi ask these of every GPU and show a refusal as N/A. A log line would break their display.
POLLED = {
    "nvmlDeviceGetAccountingPids",
    "nvmlDeviceGetGridLicensableFeatures_v4",
    "nvmlDeviceGetGspFirmwareVersion",
    "nvmlDeviceGetHostVgpuMode",
    "nvmlDeviceGetMinorNumber",
    "nvmlDeviceGetProcessUtilization",
    "nvmlDeviceGetVgpuHeterogeneousMode",
    "nvmlDeviceGetVirtualizationMode",
    "nvmlDeviceValidateInforom",
}


class Nvml(Api):
    def __init__(self, compiler: str, include: Path) -> None:
        text = preprocess(compiler, include, ["nvml.h"])
        prototypes = {
            name: [parse_parameter(each) for each in parameters.split(",") if each.strip() != "void"]
            for name, parameters in re.findall(r"nvmlReturn_t\s+(nvml\w+)\s*\(([^;()]*)\)\s*;", text)
        }
        super().__init__(prototypes, set(), [], re.findall(r"\b(NVML_SUCCESS|NVML_ERROR_\w+)\s*=", text))
        records = r"typedef\s+(?:struct|union)\s*\w*\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}\s*(\w+)\s*;"
        self.definitions = {name: body for body, name in re.findall(records, text)}
        self.definitions |= {name: meaning for meaning, name in re.findall(r"typedef\s+([^;{}]*?)(\w+)\s*;", text)}

    def holds_address(self, name: str) -> bool:
        definition = self.definitions.get(name, "")
        return "*" in definition or any(self.holds_address(each) for each in re.findall(r"nvml\w+_t\b", definition))

    def is_versioned(self, name: str) -> bool:
        definition = self.definitions.get(name, "").strip()
        if definition in self.definitions:
            return self.is_versioned(definition)
        return bool(re.match(r"unsigned\s+int\s+version\s*;", definition))


def describe(api: Nvml, row: Row, each: Parameter) -> str:
    note = row.notes.get(each.name, "")
    plain = {"nvmlDevice_t": "kDevice", "const char*": "kText"}
    if each.type in plain:
        return f"{{NvmlParameter::{plain[each.type]}}}"
    if each.type == "nvmlDevice_t*" and note == "out":
        return "{NvmlParameter::kDeviceOut}"
    if not api.holds_address(each.pointee):
        if "*" not in each.type and not note and "{" not in api.definitions.get(each.type, ""):
            return "{NvmlParameter::kNumber}"
        size = f"sizeof({each.pointee})"
        if array := re.fullmatch(r"(in)?out\((\w+)\)", note):
            count = [other.name for other in row.parameters].index(array[2])
            return f"{{NvmlParameter::kArray, {size}, {json.dumps(bool(array[1]))}, {count}}}"
        if note == "out" and api.is_versioned(each.pointee):
            return f"{{NvmlParameter::kVersioned, {size}, true}}"
        if note in ("out", "inout"):
            return f"{{NvmlParameter::kValue, {size}, {json.dumps(note == 'inout')}}}"
    raise TableError(f"{row.symbol}: cannot tell how `{each.type} {each.name}` crosses the wire")


def catalog_source(api: Nvml, rows: list[Row]) -> str:
    described = {row.id: [describe(api, row, each) for each in row.parameters] for row in rows if row.mode == "sync"}
    return "\n".join(
        [
            '#include "transport/wire/nvml_api.h"\nnamespace fargpu::wire {',
            *(
                f"static const NvmlParameter k{number}[] = {{{', '.join(parameters)}}};\n"
                f"static_assert(std::size(k{number}) <= kMaxNvmlParameters);"
                for number, parameters in described.items()
            ),
            'static const NvmlFunction kFunctions[] = {\n  {"", false},',
            *(f'  {{"{row.symbol}", {f"true, k{row.id}" if row.id in described else "false"}}},' for row in rows),
            "};\nstd::span<const NvmlFunction> nvmlCatalog() { return kFunctions; }",
            result_names("nvmlResultName", api),
            "}\n",
        ]
    )


def refusal(row: Row) -> str:
    if row.symbol in POLLED:
        return "NVML_ERROR_NOT_SUPPORTED"
    return f"refuse<{row.id}>({json.dumps(row.symbol)}, {json.dumps(row.notes.get('why'))})"


def export(row: Row) -> str:
    names = [each.name for each in row.parameters]
    body = {
        "sync": f"forward({row.id}, {{{', '.join(f'fargpu::wire::anyToWord({name})' for name in names)}}})",
        "local": f"atBoundary([&] {{ return front::{row.symbol}({', '.join(names)}); }})",
        "denied": "NVML_ERROR_NO_PERMISSION",
        "refused": refusal(row),
    }[row.mode]
    used = row.mode in ("sync", "local")
    parameters = declare(row.parameters) if used else ", ".join(each.type for each in row.parameters)
    return f"EXPORT {row.symbol}({parameters}) {{ return {body}; }}"


def entries_header(rows: list[Row]) -> str:
    by_hand = "".join(f"nvmlReturn_t {row.symbol}({declare(row.parameters)});\n" for row in rows if row.mode == "local")
    return f'#pragma once\n#include "driver-shim/nvml/library.h"\nnamespace fargpu::nvml::front {{\n{by_hand}}}\n'


def exports_source(rows: list[Row]) -> str:
    return "\n".join(
        [
            '#include "api/nvml_entries.h"\nusing namespace fargpu::nvml;',
            '#define EXPORT extern "C" __attribute__((visibility("default"))) nvmlReturn_t',
            *map(export, rows),
            "",
        ]
    )
