"""gpupart, with every NVML call and its seconds noted: python -m bench.traced LOG ARGUMENT..."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import pynvml

from gpupart.cli import main

_log, _lookup = (
    os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND),
    pynvml._nvmlGetFunctionPointer,
)


def _traced(name: str) -> Callable[..., Any]:
    function = _lookup(name)

    def call(*arguments: Any) -> Any:
        started = time.perf_counter()
        status = function(*arguments)
        os.write(_log, f"{name} {time.perf_counter() - started}\n".encode())
        return status

    return function if name == "nvmlErrorString" else call


pynvml._nvmlGetFunctionPointer = _traced
main(sys.argv[2:])
