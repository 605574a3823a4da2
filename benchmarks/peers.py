"""goalstate beside its peers on SQLite, all in WAL mode with `synchronous=FULL`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path
from typing import Any

from benchmarks.measure import Table
from benchmarks.ours import Floor, Goalstate, durable_sqlite, triage
from benchmarks.with_burr import Burr
from benchmarks.with_dbos import Dbos
from benchmarks.with_eventsourcing import Eventsourcing, TunedEventsourcing
from benchmarks.with_langgraph import LangGraph
from benchmarks.work import Job, applied_labels, job
from goalstate import AsyncStore

WRITERS = 32
_numbers = count()


def fresh_jobs(size: int) -> list[Job]:
    return [*map(job, islice(_numbers, size))]


def check(contender: Any, identities: list[Any], jobs: list[Job]) -> None:
    if [*map(contender.load, identities)] != [applied_labels(answer) for _, answer in jobs]:
        raise AssertionError(f"{contender.name} gave another result")


def one_writer(table: Table, folder: Path, rounds: int) -> None:
    kinds = Goalstate, Eventsourcing, TunedEventsourcing, Burr, LangGraph, Dbos, Floor
    contenders = [kind(str(folder / kind.name)) for kind in kinds]
    for _ in range(rounds):
        jobs = fresh_jobs(200)
        for contender in contenders:
            with table.timing("A turn, one writer", contender.name, len(jobs)):
                identities = [contender.turn(*each) for each in jobs]
            if not isinstance(contender, Floor):
                with table.timing("Cold load to a typed result", contender.name, len(jobs)):
                    for identity in identities:
                        contender.load(identity)
                check(contender, identities, jobs)
    for contender in contenders:
        contender.close()
        file = durable_sqlite(str(folder / contender.name))
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        table.add("Bytes a turn", contender.name, file.execute(size).fetchone()[0] / rounds / 200)
        file.close()


def many_writers(table: Table, folder: Path, rounds: int) -> None:
    row = f"A turn, {WRITERS} writers"
    kinds = Goalstate, Eventsourcing, TunedEventsourcing
    contenders = [kind(str(folder / kind.name)) for kind in kinds]
    with ThreadPoolExecutor(WRITERS) as pool:
        for _ in range(rounds):
            jobs = fresh_jobs(20 * WRITERS)
            for contender in contenders:
                with table.timing(row, contender.name, len(jobs)):
                    identities = [*pool.map(contender.turn, *zip(*jobs, strict=True))]
                check(contender, identities, jobs)
            jobs = fresh_jobs(20 * WRITERS)
            check(contenders[0], asyncio.run(_tasks(table, row, folder, jobs)), jobs)
    for contender in contenders:
        contender.close()


async def _tasks(table: Table, row: str, folder: Path, jobs: list[Job]) -> list[str]:
    identities = [""] * len(jobs)

    async def work(first: int) -> None:
        for index in range(first, len(jobs), WRITERS):
            thread = await store.start(goals=[triage(jobs[index][0])])
            await thread.goals[0].submit(jobs[index][1])
            identities[index] = thread.thread_id

    async with AsyncStore(str(folder / Goalstate.name)) as store:
        with table.timing(row, "goalstate, async tasks", len(jobs)):
            await asyncio.gather(*map(work, range(WRITERS)))
    return identities


def batches(table: Table, folder: Path, rounds: int) -> None:
    kinds = Goalstate, Eventsourcing, TunedEventsourcing
    contenders = [kind(str(folder / kind.name)) for kind in kinds]
    written: dict[Any, list[Any]] = {contender: [] for contender in contenders}
    for _ in range(rounds):
        jobs = fresh_jobs(500)
        for contender in contenders:
            with table.timing("A turn, 500 a transaction", contender.name, len(jobs)):
                identities = contender.batch(jobs)
            check(contender, identities, jobs)
            written[contender] += identities
    row, (ours, *peers) = "Our verify and their plain replay, a turn", contenders
    for _ in range(min(rounds, 3)):
        with table.timing(row, ours.name, len(written[ours])):
            report = ours.store.verify()
        if not report.ok or report.threads != len(written[ours]):
            raise AssertionError(report)
        for peer in peers:
            with table.timing(row, peer.name, len(written[peer])):
                for identity in written[peer]:
                    peer.app.repository.get(identity)
    for contender in contenders:
        contender.close()
