"""How each kind of parameter crosses the wire: its fields, and the code for it at both ends."""

import re
from dataclasses import dataclass, field

from headers import Parameter
from table import Row, TableError

HANDLES = {"CUcontext", "CUstream", "CUevent", "CUmodule", "CUlibrary", "CUfunction", "CUkernel"}


@dataclass
class Crossing:
    """The C++ statements for one parameter. `in` is the request's body and `out` the reply's."""

    declaration: str  # In the client stub.
    argument: str  # To the driver.
    request: list[str] = field(default_factory=list)  # Schema fields, as "name :Type".
    reply: list[str] = field(default_factory=list)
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


def scalar(each: Parameter) -> Crossing:
    name, access = each.name, accessor(each.name)
    return Crossing(
        f"{each.type} {name}",
        f"wire::fromWord<{each.type}>(in.get{access}())",
        request=schema_field(name, "UInt64"),
        client_send=f"in.set{access}(wire::toWord({name}));",
    )


def device(each: Parameter) -> Crossing:
    crossing = scalar(each)
    crossing.client_check = f"FARGPU_TRY(call.client().device({each.name}));"
    return crossing


def handle(each: Parameter, releases: bool) -> Crossing:
    name, access = each.name, accessor(each.name)
    lookup = "stream" if each.type == "CUstream" and not releases else "find"
    return Crossing(
        f"{each.type} {name}",
        name,
        request=schema_field(name, "UInt32"),
        client_check=f"FARGPU_LET({name}Object, call.{lookup}({name}));",
        client_send=f"in.set{access}(request.{'changes(*' if releases else 'uses('}{name}Object));",
        client_done=f"call.client().erase({name}Object->id);" if releases else "",
        worker_receive=f"FARGPU_LET({name}, job.{'release' if releases else 'find'}<{each.type}>(in.get{access}()));",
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
        worker_receive=f"{each.pointee} {name} = nullptr;",
        worker_done=f"FARGPU_CHECK(job.bind(in.get{access}(), {name}{parents}));",
    )


def output(each: Parameter, optional: bool) -> Crossing:
    name, access = each.name, accessor(each.name)
    store = f"*{name} = wire::fromWord<{each.pointee}>(out.get{access}());"
    return Crossing(
        f"{each.type} {name}",
        f"&{name}",
        reply=schema_field(name, "UInt64"),
        client_check="" if optional else f"if ({name} == nullptr) return CUDA_ERROR_INVALID_VALUE;",
        client_receive=f"if ({name} != nullptr) {store}" if optional else store,
        worker_receive=f"{each.pointee} {name}{{}};",
        worker_send=f"out.set{access}(wire::toWord({name}));",
    )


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


def crossing_of(row: Row, each: Parameter) -> Crossing:
    note = row.notes.get(each.name, "")
    if note == "creates" and "guarded" in row.flags:
        return created_handle(each, row)
    if note == "null" and "guarded" in row.flags:
        return never_passed(each)
    if note in ("out", "optional_out") and row.mode != "queued":
        return output(each, optional=note == "optional_out")
    if length := re.fullmatch(r"out_text\((\w+)\)", note):
        return output_text(each, length[1])
    if f"out_text({each.name})" in row.notes.values():
        return Crossing(f"{each.type} {each.name}", "kMaxOutputText")
    if each.type in HANDLES and note in ("", "releases"):
        return handle(each, releases=note == "releases")
    if not note and each.type == "const char*":
        return text(each)
    if not note and "*" not in each.type:
        return device(each) if each.type == "CUdevice" else scalar(each)
    raise TableError(f"{row.symbol}: cannot tell how `{each.type} {each.name}` crosses the wire")


def crossings(row: Row) -> list[Crossing]:
    return [crossing_of(row, each) for each in row.parameters]
