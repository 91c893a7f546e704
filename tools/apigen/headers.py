"""Reads prototypes, versions and result codes from NVIDIA's headers."""

import re
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

CORE = ["cuda.h", "cudaProfiler.h", "cudaTypedefs.h", "cudaProfilerTypedefs.h"]
GRAPHICS = ["cudaGLTypedefs.h", "cudaEGLTypedefs.h", "cudaVDPAUTypedefs.h"]
# The graphics headers include these. We need only their functions' names, so empty files will do.
FOREIGN = ["GL/gl.h", "EGL/egl.h", "EGL/eglext.h", "vdpau/vdpau.h"]
NO_RENAMING = ["-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS"]
PER_THREAD = re.compile(r"_pt(ds|sz)$")


@dataclass(frozen=True)
class Parameter:
    type: str
    name: str

    @property
    def pointee(self) -> str:
        return self.type.removeprefix("const ").removesuffix("*")


@dataclass(frozen=True)
class Version:
    """One answer of cuGetProcAddress."""

    base: str
    since: int
    symbol: str
    typedef: str


@dataclass
class Api:
    prototypes: dict[str, list[Parameter]]
    graphics: set[str]
    versions: list[Version]
    results: list[str]
    typedefs: dict[str, str] = field(default_factory=dict)  # To the text that defines each.

    def definition(self, name: str) -> str:
        """With the definitions of the types that it names."""
        text = self.typedefs.get(name, "")
        return " ".join([text, *(self.definition(each) for each in set(re.findall(r"\w+", text)) - {name})])


def plain_name(symbol: str) -> str:
    return PER_THREAD.sub("", symbol)


def split_version(symbol: str) -> tuple[str, int]:
    base, _, number = plain_name(symbol).partition("_v")
    return base, int(number or 1)


def preprocess(compiler: str, include: Path, headers: list[str]) -> str:
    with tempfile.TemporaryDirectory() as empty:
        for name in FOREIGN:
            path = Path(empty, name)
            path.parent.mkdir(exist_ok=True)
            path.touch()
        command = [compiler, "-E", "-P", "-xc++", *NO_RENAMING, f"-I{empty}", f"-I{include}", "-"]
        source = "".join(f"#include <{header}>\n" for header in headers)
        return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def parse_parameter(text: str) -> Parameter:
    match = re.fullmatch(r"(.*?)(\w+)", " ".join(text.split()))
    assert match, text
    return Parameter(re.sub(r"\s*\*\s*", "*", match[1]).strip(), match[2])


def parse_prototypes(text: str) -> dict[str, list[Parameter]]:
    return {
        name: [parse_parameter(each) for each in parameters.split(",") if each.strip() not in ("", "void")]
        for name, parameters in re.findall(r"CUresult\s+(cu\w+)\s*\(([^;()]*)\)\s*;", text)
    }


def parse_typedefs(text: str) -> dict[str, str]:
    """Of structs, unions and pointers. Enumerations are left out."""
    braces = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
    found = re.findall(rf"typedef\s+((?:struct|union)[^;{{}}]*{braces}|(?!enum)[^;{{}}()]*?)\s*(\w+)\s*;", text)
    return {name: meaning for meaning, name in found} | dict.fromkeys(
        re.findall(r"typedef[^;{]*\(\s*\*(\w+)\)", text), "*"
    )


def pair_versions(text: str, symbols: set[str]) -> list[Version]:
    """The typedefs date each variant but do not name its symbol: the newest date goes with the highest _vN."""
    dates: dict[tuple[str, str], set[int]] = defaultdict(set)
    for base, since, suffix in re.findall(r"\*\s*PFN_(cu[A-Za-z0-9]+)_v(\d+)(_ptds|_ptsz)?\)", text):
        dates[base, suffix].add(int(since))
    variants: dict[tuple[str, str], list[str]] = defaultdict(list)
    for symbol in sorted(symbols, key=lambda each: -split_version(each)[1]):
        variants[split_version(symbol)[0], symbol.removeprefix(plain_name(symbol))].append(symbol)
    return [
        Version(base, since, symbol, f"PFN_{base}_v{since}{suffix}")
        for (base, suffix), known in sorted(dates.items())
        for since, symbol in zip(sorted(known, reverse=True), variants[base, suffix], strict=False)
    ]


def read_api(compiler: str, include: Path) -> Api:
    core = preprocess(compiler, include, CORE)
    everything = preprocess(compiler, include, CORE + GRAPHICS)
    prototypes = parse_prototypes(everything)
    return Api(
        prototypes=prototypes,
        graphics=set(prototypes) - set(parse_prototypes(core)),
        versions=pair_versions(everything, set(prototypes)),
        results=re.findall(r"\b(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=", core),
        typedefs=parse_typedefs(core),
    )
