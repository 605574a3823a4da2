"""Turns on a PostgreSQL server of the benchmark's own, from 1 and from 8 processes."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.measure import Table
from benchmarks.ours import Floor, Goalstate
from benchmarks.with_eventsourcing import Eventsourcing, TunedEventsourcing
from benchmarks.work import applied_labels, job
from tests.servers.postgresql import Postgres

TURNS = 200  # for each process in each round
KINDS = Goalstate, Eventsourcing, TunedEventsourcing, Floor


def processes(table: Table, folder: Path, rounds: int) -> None:
    firsts = count(0, TURNS)
    with Postgres(fsync="on", shared_buffers="128MB") as server:
        urls = {kind: server.url(kind.__name__.lower()) for kind in KINDS}
        for kind, url in urls.items():
            server.run(f"CREATE DATABASE {kind.__name__}")
            kind(url).close()
        for writers in (1, 8):
            row = f"A turn on PostgreSQL, {writers} at once (µs)"
            with ProcessPoolExecutor(writers) as pool:
                for _ in range(rounds):
                    for kind, url in urls.items():
                        runs = [pool.submit(_work, kind, url, next(firsts)) for _ in range(writers)]
                        begins, ends = zip(*(run.result() for run in runs), strict=True)
                        table.add(row, kind.name, (max(ends) - min(begins)) / writers / TURNS * 1e6)


@cache
def _connected(kind: Any, url: str) -> Any:
    os.environ["CREATE_TABLE"] = "no"  # eventsourcing's tables exist, and its workers would race
    return kind(url)


def _work(kind: Any, url: str, first: int) -> tuple[float, float]:
    contender, jobs = _connected(kind, url), [*map(job, range(first, first + TURNS))]
    began = perf_counter()
    identities = [contender.turn(*each) for each in jobs]
    ended = perf_counter()
    if kind is not Floor and contender.load(identities[-1]) != applied_labels(jobs[-1][1]):
        raise AssertionError(f"{kind.name} gave another result")
    return began, ended
