"""Generates both ends of every call from NVIDIA's headers, cuda.table and nvml.table."""

import argparse
import sys
from pathlib import Path

import exports
import forwarding
import nvml
from coverage_page import coverage_page
from headers import read_api
from table import TableError, read_table


def generate(compiler: str, include: Path, nvml_include: Path, table: Path) -> dict[str, str]:
    api = read_api(compiler, include)
    by_symbol = read_table(table, api)
    rows = list(by_symbol.values())
    nvml_api = nvml.Nvml(compiler, nvml_include)
    nvml_by_symbol = read_table(Path(__file__).with_name("nvml.table"), nvml_api, nvml.MODES)
    nvml_rows = list(nvml_by_symbol.values())
    return {
        "calls.capnp": forwarding.schema(rows),
        "stubs.cpp": forwarding.client_stubs(rows),
        "dispatch.cpp": forwarding.worker_dispatch(rows),
        "entries.h": exports.entries_header(rows),
        "hosted.h": exports.hosted_header(rows),
        "exports.cpp": exports.exports_source(api, by_symbol),
        "catalog.cpp": exports.catalog_source(api, rows),
        "driver_functions.inc": exports.driver_functions(api, rows),
        "nvml_entries.h": nvml.entries_header(nvml_rows),
        "nvml_exports.cpp": nvml.exports_source(nvml_rows),
        "nvml_catalog.cpp": nvml.catalog_source(nvml_api, nvml_rows),
        "coverage.md": coverage_page(by_symbol, nvml_by_symbol),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="c++")
    parser.add_argument("--include", type=Path, required=True, help="the toolkit's include folder")
    parser.add_argument("--nvml-include", type=Path, required=True, help="the folder of nvml.h")
    parser.add_argument("--table", type=Path, default=Path(__file__).with_name("cuda.table"))
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    try:
        files = generate(options.compiler, options.include, options.nvml_include, options.table)
    except TableError as problem:
        sys.exit(str(problem))
    options.out.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = options.out / name
        if not path.exists() or path.read_text() != text:  # An untouched file starts no rebuild.
            path.write_text(text)


if __name__ == "__main__":
    main()
