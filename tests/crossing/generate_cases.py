"""Generates the recording driver's entry points, and the test's catalog: every exported function that is not refused.

A generated case follows the headers' types and the table's notes. It shares no code with the stubs that it tests.
"""

import argparse
import json
import re
from pathlib import Path

from coverage_page import crosses, target_of
from headers import Api, Parameter, plain_name, read_api
from parameters import CLIENT_NUMBERED, HANDLES
from table import FORWARDED, Row, read_table

COUNT = 4  # Of each array's elements. It is also a rank that every kind of tensor map allows.
POINTER = re.compile(r"(optional_)?(in|out|inout|new)(?:\((.*)\))?")


class NeedsHandWrittenCase(Exception):
    pass


def form_of(row: Row, each: Parameter) -> tuple[str, str]:
    """The direction and the length of what a pointer points to."""
    form = POINTER.fullmatch(row.notes.get(each.name, "in"))
    if not form:
        raise NeedsHandWrittenCase
    return form[2], form[3] or "1"


def counters(row: Row) -> set[str]:
    forms = [POINTER.fullmatch(note) for note in row.notes.values()]
    return {name for form in forms if form and form[3] for name in re.findall(r"[A-Za-z]\w*", form[3])}


def elements(length: str) -> int:
    """The driver fills all but one place of an array whose length it reports."""
    if length.isdigit():
        return int(length)
    if not (form := re.fullmatch(r"(\*?)\w+(?:-(\d))?", length)):
        raise NeedsHandWrittenCase
    return COUNT - len(form[1]) - int(form[2] or 0)


def value(row: Row, kind: str, direction: str) -> str:
    """Where hand-written code sees a value, it must be a plausible one. Elsewhere every bit is random."""
    checked = bool(row.flags & {"guarded", "hosted"})
    if kind in HANDLES:
        is_new = direction == "new" or (direction == "out" and kind not in CLIENT_NUMBERED)
        if kind == "CUstream" and not is_new:
            return "itsStream()"
        return f'{"fresh" if is_new else "make"}("{kind}")'
    if kind == "CUdevice":
        return "device()"
    if checked and kind == "CUdeviceptr":
        return "address()" if direction == "out" else "memory()"
    if checked and kind == "size_t":
        return "someSize()"
    return f"sample<{'char' if kind == 'void' else kind}>()"


def pointer(row: Row, each: Parameter) -> str:
    direction, length = form_of(row, each)
    if each.name in counters(row):
        return f"inout(static_cast<{each.pointee}>({COUNT}), static_cast<{each.pointee}>({COUNT - 1}))"
    values = f"list({{{', '.join([value(row, each.pointee, direction)] * elements(length))}}})"
    if direction == "in":
        return f"in({values})"
    if direction == "inout":
        return f"{'reported' if 'reports' in row.flags else 'inout'}({values}, {values})"
    spare = f", sizeof({each.pointee})" if length.startswith("*") else ""
    return f"out({values}{spare})"


def argument(row: Row, each: Parameter) -> str:
    note = row.notes.get(each.name, "")
    if note == "creates":
        return f'out(fresh("{each.pointee}"))'
    if note == "null":
        return "nullptr"
    if note in ("address", "reached"):
        return "sample<CUdeviceptr>()"
    if each.type == "const char*":
        return "in(someText())"
    if "*" in each.type:
        return f'ifTaken("{each.name}", {pointer(row, each)})'
    return str(COUNT) if each.name in counters(row) else value(row, each.type, "in")


def case(row: Row) -> str:
    if row.mode not in FORWARDED:
        return "nullptr"
    try:
        arguments = ", ".join(argument(row, each) for each in row.parameters)
    except NeedsHandWrittenCase:
        return "nullptr"
    return f"[] {{ forwards({{{arguments}}}{', kQueued' if row.mode == 'queued' else ''}); }}"


def function(symbol: str, api: Api, rows: dict[str, Row]) -> str:
    row, parameters = rows[plain_name(symbol)], api.prototypes[symbol]
    described = ", ".join(f'{{"{each.name}", sizeof({each.type})}}' for each in parameters)
    passed = ", ".join(f"as<{each.type}>(a[{index}])" for index, each in enumerate(parameters))
    names = ", ".join(map(json.dumps, [symbol, row.symbol, target_of(row, rows).symbol, crosses(row, rows)]))
    call = f"[]([[maybe_unused]] const char* const* a) {{ return {symbol}({passed}); }}"
    return f"{{{names}, {{{described}}}, {call}, {case(row) if symbol == row.symbol else 'nullptr'}}},"


def catalog(api: Api, rows: dict[str, Row]) -> list[str]:
    symbols = [each for each in sorted(api.prototypes) if rows[plain_name(each)].mode != "refused"]
    return [
        '#include "tests/crossing/objects.h"\nnamespace fargpu::test::crossing {',
        "static constinit const Function kFunctions[] = {",
        *(function(symbol, api, rows) for symbol in symbols),
        "};\nstd::span<const Function> catalog() { return kFunctions; }\n}",
    ]


def entry(row: Row) -> str:
    declared = ", ".join(f"{each.type} {each.name}" for each in row.parameters)
    passed = ", ".join(
        f"{{reinterpret_cast<const char*>(&{each.name}), sizeof({each.type})}}" for each in row.parameters
    )
    return f'ENTRY {row.symbol}({declared}) {{ return record("{row.symbol}", {{{passed}}}); }}'


def entries(rows: dict[str, Row]) -> list[str]:
    return [
        '#include "tests/crossing/driver.h"\nusing fargpu::test::crossing::record;',
        '#define ENTRY extern "C" __attribute__((visibility("default"))) CUresult',
        *(entry(row) for row in rows.values() if row.mode != "refused"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="c++")
    parser.add_argument("--include", type=Path, required=True, help="the toolkit's include folder")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    api = read_api(options.compiler, options.include)
    rows = read_table(Path(__file__).resolve().parents[2] / "tools/apigen/cuda.table", api)
    options.out.mkdir(parents=True, exist_ok=True)
    for name, lines in {"entries.cpp": entries(rows), "catalog.cpp": catalog(api, rows)}.items():
        path, text = options.out / name, "\n".join(lines) + "\n"
        if not path.exists() or path.read_text() != text:  # An untouched file starts no rebuild.
            path.write_text(text)


if __name__ == "__main__":
    main()
