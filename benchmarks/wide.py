"""What the `wide_*` sections share: a job in a process of its own, to have its own peak memory.

Each process starts with the libraries loaded, so every peak includes them.
"""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

from fastapi.testclient import TestClient

from goalstate import Store
from goalstate.servers.web import create_app

Work = Callable[[], Any]
_CONTEXT = get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["benchmarks.wide_growth", "benchmarks.wide_limits", "sqlite_utils"]
)


def apart(folder: Path, prepare: Callable[..., Work], *arguments: Any) -> tuple[Any, float, float]:
    """The result and milliseconds of the work that `prepare` returns, and the process's peak MB."""
    with ProcessPoolExecutor(1, _CONTEXT) as process:
        return process.submit(_measured, folder, prepare, *arguments).result()


def _measured(folder: Path, prepare: Callable[..., Work], *arguments: Any) -> tuple[Any, ...]:
    with chdir(folder):
        work = prepare(*arguments)
        began = perf_counter()
        result = work()
        taken = perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, taken * 1e3, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def web(store: Store) -> TestClient:
    app = create_app(store, authenticate=lambda request: "benchmark", writable=True)
    return TestClient(app, "http://localhost")
