"""How each kind of parameter crosses the wire: its fields, and the code for it at both ends."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from headers import Parameter
from table import Row, TableError

WIRE = Path(__file__).resolve().parents[2] / "transport/wire"
ALLOCATION = "CUmemGenericAllocationHandle"
HANDLES = set(re.findall(r"^FARGPU_HANDLE\((CU\w+),", (WIRE / "cuda_api.h").read_text(), re.MULTILINE)) | {ALLOCATION}
CLIENT_NUMBERED = {"CUcontext", "CUstream", "CUevent", "CUmodule", "CUlibrary", "CUfunction", "CUkernel"}
WALKED = set(re.findall(r"CUresult walk\((CU\w+)&", (WIRE / "walk.h").read_text()))


@dataclass
class Crossing:
    """The C++ statements for one parameter. `in` is the request's body and `out` the reply's."""

    declaration: str  # In the client stub.
    argument: str  # To the driver.
    request: list[str] = field(default_factory=list)  # Schema fields, as "name :Type".
    reply: list[str] = field(default_factory=list)
    counted: bool = False  # Its length may name other parameters, so it is read after them.
    client_check: str = ""
    client_send: str = ""
    client_done: str = ""
    client_receive: str = ""
    worker_receive: str = ""
    worker_done: str = ""
    worker_send: str = ""


def accessor(name: str) -> str:
    return "".join(part[0].upper() + part[1:] for part in re.split("_", name))


def schema_field(name: str, kind: str) -> list[str]:
    return [f"{accessor(name)[0].lower()}{accessor(name)[1:]} :{kind}"]


def wire_type(name: str) -> str:
    return {ALLOCATION: "wire::Allocation", "void": "std::byte", "void*": "std::uint64_t"}.get(name, name)


def scalar(each: Parameter) -> Crossing:
    """Also a pointer that is only a number to the driver."""
    name, access = each.name, accessor(each.name)
    return Crossing(
        f"{each.type} {name}",
        name,
        request=schema_field(name, "UInt64"),
        client_check=f"FARGPU_TRY(call.client().device({name}));" if each.type == "CUdevice" else "",
        client_send=f"in.set{access}(wire::anyToWord({name}));",
        worker_receive=f"const auto {name} = wire::fromWord<{each.type}>(in.get{access}());",
    )


def reached(each: Parameter) -> Crossing:
    crossing = scalar(each)
    crossing.client_check = f"FARGPU_CHECK(call.client().mirrors.expose(call, bytesOf({each.name})));"
    return crossing


def record(each: Parameter) -> Crossing:
    name, access = each.name, accessor(each.name)
    return Crossing(
        f"{each.type} {name}",
        f"wire::fromData<{each.type}>(in.get{access}())",
        request=schema_field(name, "Data"),
        client_send=f"in.set{access}(wire::toData({name}));",
    )


def handle(each: Parameter, releases: bool) -> Crossing:
    """One that the client numbers is forgotten before the driver destroys it, as its completions must be."""
    name, access = each.name, accessor(each.name)
    sent = f"request.{'changes(*' if releases else 'uses('}{name}Object)"
    if each.type == "CUcontext":  # The request still runs in the thread's.
        sent = f"{name}Object->id"
    lookup = "stream" if each.type == "CUstream" and not releases else "find"
    return Crossing(
        f"{each.type} {name}",
        name,
        request=schema_field(name, "UInt32"),
        client_check=f"FARGPU_LET({name}Object, call.{lookup}({name}));",
        client_send=f"in.set{access}({sent});",
        client_done=f"call.client().erase({name}Object->id);" if releases else "",
        worker_receive=f"FARGPU_LET({name}, job.{'release' if releases else 'find'}<{each.type}>(in.get{access}()));",
    )


def worker_handle(each: Parameter, releases: bool) -> Crossing:
    """The driver may refuse to destroy one of these, so it is forgotten afterwards."""
    name, access, kind = each.name, accessor(each.name), wire_type(each.type)
    return Crossing(
        f"{each.type} {name}",
        f"std::bit_cast<{each.type}>({name})",
        request=schema_field(name, "UInt32"),
        client_check=f"FARGPU_LET({name}Number, call.idFor(std::bit_cast<{kind}>({name})));",
        client_send=f"in.set{access}({name}Number);",
        client_done=f"call.client().erase({name}Number);" if releases else "",
        worker_receive=f"FARGPU_LET({name}, job.find<{kind}>(in.get{access}()));",
        worker_done=f"job.forget(in.get{access}());" if releases else "",
    )


def created_handle(each: Parameter, row: Row) -> Crossing:
    """A hand-written guard makes the client's object, and passes it in. It depends on any handle given."""
    name, access = each.name, accessor(each.name)
    parents = "".join(f", in.get{accessor(other.name)}()" for other in row.parameters if other.type in HANDLES)
    return Crossing(
        f"const Object& {name}",
        f"&{name}",
        request=schema_field(name, "UInt32"),
        client_send=f"in.set{access}(request.changes({name}));",
        worker_receive=f"FARGPU_CHECK(job.checkRoomForHandle()); {each.pointee} {name} = nullptr;",
        worker_done=f"FARGPU_CHECK(job.bind(in.get{access}(), {name}{parents}));",
    )


def values(each: Parameter, row: Row, direction: str, optional: bool, length: str) -> Crossing:
    """A pointer to `length` values. A null one reaches the driver as null."""
    name, access, kind = each.name, accessor(each.name), wire_type(each.pointee)
    presence = "Presence::kOptional" if optional else "Presence::kRequired"
    crossing = Crossing(f"{each.type} {name}", f"{name}.as<{each.pointee}>()", counted=length != "1")
    if direction in ("in", "inout"):
        crossing.request = schema_field(name, "Data")
        crossing.client_check = f"FARGPU_LET({name}Values, takeValues<{kind}>(call, {name}, {length}, {presence}));"
        crossing.client_send = f"if ({name} != nullptr) in.set{access}(dataOf({name}Values));"
        source = f"job.input<{kind}>(in.has{access}(), in.get{access}(), {length}, {presence})"
    else:
        crossing.request = schema_field(name, "Bool")
        crossing.client_check = f"FARGPU_CHECK(wire::checkRoom<{kind}>({name} != nullptr, {length}, {presence}));"
        crossing.client_send = f"in.set{access}({name} != nullptr);"
        source = f"job.output<{kind}>(in.get{access}(), {length}, {presence})"
    crossing.worker_receive = f"FARGPU_LET({name}, {source});"
    if direction == "new":
        crossing.worker_receive += " FARGPU_CHECK(job.checkRoomForHandle());"
    if direction == "in":
        return crossing
    owner = row.notes.get("owner")
    crossing.reply = schema_field(name, "Data")
    crossing.client_check += f" const std::size_t {name}Count = {length};"
    named = f"idOf({owner})" if owner else "0"
    crossing.client_receive = f"giveValues<{kind}>(call, {name}, {name}Count, out.get{access}(), {named});"
    named = f"in.get{accessor(owner)}()" if owner else "0"
    fresh = "true" if direction == "new" else "false"
    crossing.worker_send = f"out.set{access}(job.publish({name}, {named}, {fresh}));"
    return crossing


def text(each: Parameter) -> Crossing:
    name, access = each.name, accessor(each.name)
    return Crossing(
        f"{each.type} {name}",
        f"in.get{access}().cStr()",
        request=schema_field(name, "Text"),
        client_check=f"FARGPU_CHECK(checkName({name}));",
        client_send=f"in.set{access}({name});",
    )


def output_text(each: Parameter, length: str) -> Crossing:
    name, access = each.name, accessor(each.name)
    return Crossing(
        f"{each.type} {name}",
        f"{name}.data()",
        reply=schema_field(name, "Text"),
        client_check=f"if ({name} == nullptr || {length} <= 0) return CUDA_ERROR_INVALID_VALUE;",
        client_receive=f"copyText({name}, {length}, out.get{access}().cStr());",
        worker_receive=f"std::string {name}(kMaxOutputText, '\\0');",
        worker_send=f"out.set{access}({name}.c_str());",
    )


def never_passed(each: Parameter) -> Crossing:
    """A callback, which the guard has already dealt with."""
    return Crossing(f"{each.type} /*{each.name}*/", "nullptr")


def may_cross_whole(row: Row, name: str) -> bool:
    meaning = row.api.typedefs.get(name, "")
    if name in HANDLES | WALKED or "*" not in row.api.definition(name):
        return True
    return meaning.isidentifier() and may_cross_whole(row, meaning)


def pointer(row: Row, each: Parameter, note: str) -> Crossing | None:
    if length := re.fullmatch(r"out_text\((\w+)\)", note):
        return output_text(each, length[1])
    if not note and each.type == "const char*":
        return text(each)
    if note == "address":
        return scalar(each)
    default = "in" if each.type.startswith("const ") else ""
    form = re.fullmatch(r"(optional_)?(in|out|inout|new)(?:\((.*)\))?", note or default)
    if form and may_cross_whole(row, each.pointee) and (form[2] == "in" or row.mode != "queued"):
        return values(each, row, form[2], bool(form[1]), form[3] or "1")
    return None


def value(row: Row, each: Parameter, note: str) -> Crossing | None:
    if f"out_text({each.name})" in row.notes.values():
        return Crossing(f"{each.type} {each.name}", "kMaxOutputText")
    if each.type in HANDLES and note in ("", "releases"):
        return (handle if each.type in CLIENT_NUMBERED else worker_handle)(each, note == "releases")
    if note or "*" in row.api.definition(each.type):
        return None
    return record(each) if "{" in row.api.definition(each.type) else scalar(each)


def crossing_of(row: Row, each: Parameter) -> Crossing:
    note = row.notes.get(each.name, "")
    if note == "creates" and "guarded" in row.flags:
        return created_handle(each, row)
    if note == "null" and "guarded" in row.flags:
        return never_passed(each)
    if note == "reached":
        return reached(each)
    if crossing := (pointer if "*" in each.type else value)(row, each, note):
        return crossing
    raise TableError(f"{row.symbol}: cannot tell how `{each.type} {each.name}` crosses the wire")


def crossings(row: Row) -> list[Crossing]:
    return [crossing_of(row, each) for each in row.parameters]
