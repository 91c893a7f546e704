"""Ways to compare a program's direct output with its remote output. Each returns the differences that matter."""

import math
import re
from collections import Counter
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

Comparison = Callable[[str, str], list[str]]
RESULT = "result"  # The unit of a figure that must agree, as opposed to a measurement.


class Figure(NamedTuple):
    value: float
    unit: str


def figures(output: str) -> dict[str, Figure]:
    """Reads the lines of the form `name value unit`."""
    lines = re.findall(r"^(\w+) (-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)) (\S+)$", output, re.MULTILINE)
    return {name: Figure(float(value), unit) for name, value, unit in lines}


def same_lines(direct: str, remote: str) -> list[str]:
    """In any order, as CUDA does not order what threads print."""
    here, there = Counter(direct.splitlines()), Counter(remote.splitlines())
    return [f"only direct: {line}" for line in here - there] + [f"only remote: {line}" for line in there - here]


def same_parts(direct: str, remote: str) -> list[str]:
    """A part may be skipped through fargpu for want of an attribute, which same_answers allows to fall to 0."""
    withheld = r"^(\w+): skipped, for want of [A-Z0-9_]+$"
    return same_lines(*(re.sub(withheld, r"\1: ok", output, flags=re.MULTILINE) for output in (direct, remote)))


def same_answers(direct: str, remote: str) -> list[str]:
    """An attribute may fall to 0, which is how fargpu says that it does not carry a feature.

    A function that the driver lacks leaves nothing to compare with.
    """
    differences = []
    for here, there in zip_longest(direct.splitlines(), remote.splitlines(), fillvalue=""):
        question = here.rpartition(" = ")[0] + " = "
        withheld = here.startswith("attribute ") and there == question + "0"
        if here not in (there, question + "not exported") and not withheld:
            differences.append(f"{here}, but remote: {there.removeprefix(question)}")
    return differences


def same_metrics(direct: str, remote: str) -> list[str]:
    """For a benchmark that checks its own results."""
    here, there = figures(direct), figures(remote)
    if not here:
        return ["no figures were printed"]
    return [f"only one side printed {name}" for name in sorted(here.keys() ^ there.keys())]


def close_results(direct: str, remote: str) -> list[str]:
    """The tolerance allows for a library choosing another algorithm, and so another order of additions."""
    there = figures(remote)
    results = {name: figure.value for name, figure in figures(direct).items() if figure.unit == RESULT}
    if not results:
        return ["no results were printed"]
    return same_metrics(direct, remote) + [
        f"{name} is {value}, but remote: {there[name].value}"
        for name, value in results.items()
        if name in there and not math.isclose(value, there[name].value, rel_tol=1e-3)
    ]
