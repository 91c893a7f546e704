"""Every part of every library, in one process, as a framework would have them. One that fails stops no other."""

import runpy
import sys

failures = []
for library in ("cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse"):
    try:
        runpy.run_module(library)
    except (AssertionError, SystemExit) as failure:
        failures.append(f"{library}: {failure}")
sys.exit("\n".join(failures) or None)
