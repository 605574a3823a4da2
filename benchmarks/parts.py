"""Where a turn's time goes: in the log's `append`, or in the Python above it."""

from pathlib import Path
from time import perf_counter

from benchmarks.measure import Table
from benchmarks.ours import Floor, Goalstate
from benchmarks.work import job
from goalstate.log.commits import Commit, Links

TURNS = 200


def parts_of_a_turn(table: Table, folder: Path, rounds: int) -> None:
    ours, floor = Goalstate(str(folder / "store")), Floor(str(folder / "floor"))
    append, appends = ours.store.log.append, []

    def timed_append(commit: Commit, links: Links) -> None:
        began = perf_counter()
        append(commit, links)
        appends.append(perf_counter() - began)

    ours.store.log.append = timed_append
    ways = {
        "synced": lambda jobs: [ours.turn(*each) for each in jobs],
        "inside a transaction": ours.batch,
    }
    for number in range(rounds):
        jobs = [*map(job, range(number * TURNS, (number + 1) * TURNS))]
        for way, work in ways.items():
            row = f"Parts of a turn, {way}"
            with table.timing(row, "all", TURNS):
                work(jobs)
            table.add(f"{row} (µs)", "in append", sum(appends) / TURNS * 1e6)
            appends.clear()
        with table.timing("Parts of a turn, synced", floor.name, TURNS):
            for each in jobs:
                floor.turn(*each)
    ours.close()
    floor.close()
