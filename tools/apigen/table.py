"""Reads the API table, and checks it against the headers. The table's first lines describe its format."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from headers import Api, Parameter, plain_name

FORWARDED = {"sync", "queued", "cached"}
HAND_WRITTEN = {"local", "manual"}
CUDA_MODES = FORWARDED | HAND_WRITTEN | {"alias", "refused"}
FLAGS = {"guarded", "unordered", "observes", "nocontext", "preinit", "hosted", "work", "legacy", "barrier", "reports"}
NOTES = {"why", "of", "with", "owner", "requires"}


class TableError(Exception):
    pass


@dataclass
class Row:
    id: int
    symbol: str
    mode: str
    flags: set[str]
    notes: dict[str, str]
    parameters: list[Parameter]
    api: Api

    @property
    def message(self) -> str:
        return "Cu" + self.symbol[2:].replace("_v", "V")

    @property
    def hand_written(self) -> bool:
        return self.mode in HAND_WRITTEN or "guarded" in self.flags


def parse_row(line: str, api: Api, modes: set[str]) -> Row:
    number, symbol, mode, *words = shlex.split(line)
    if symbol not in api.prototypes:
        raise TableError(f"the headers have no {symbol}; fargpu builds against CUDA 13.0")
    notes = dict(word.split("=", 1) for word in words if "=" in word)
    flags = {word for word in words if "=" not in word}
    row = Row(int(number), symbol, mode, flags, notes, api.prototypes[symbol], api)
    if mode not in modes:
        raise TableError(f"{symbol} has the unknown mode {mode}")
    if unknown := (row.flags - FLAGS) | (set(notes) - NOTES - {each.name for each in row.parameters}):
        raise TableError(f"{symbol} has no flag or parameter {', '.join(sorted(unknown))}")
    if mode == "refused" and "why" not in notes:
        raise TableError(f"{symbol} is refused with no why=")
    return row


def read_table(path: Path, api: Api, modes: set[str] = CUDA_MODES) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        try:
            row = parse_row(line, api, modes)
            if row.symbol in rows or row.id != len(rows) + 1:
                raise TableError(f"{row.symbol} is listed twice, or its id is not {len(rows) + 1}")
        except (TableError, ValueError) as problem:
            raise TableError(f"{path}:{number}: {problem}") from None
        rows[row.symbol] = row
    if missing := {plain_name(symbol) for symbol in api.prototypes} - set(rows):
        raise TableError(f"{path}: not classified: {', '.join(sorted(missing))}")
    return rows
