"""SIGKILL a writer at random moments."""

import multiprocessing
import os
import signal
import time
from collections import Counter
from itertools import count, islice
from random import Random

from goalstate import Store
from tests.support import decisions, triage, triaged

TOGETHER = 3  # threads in one transaction


def kill_writers(db, kills, seed):
    random, counts, acknowledged = Random(seed), Counter(), set()
    for life in range(kills):
        reading, writing = os.pipe()
        writer = multiprocessing.get_context("fork").Process(
            target=_write_forever, args=(db, life, writing)
        )
        writer.start()
        os.close(writing)
        with open(reading) as reports:
            # The first kill and every tenth fall while the store is being made or opened.
            first = "".join(islice(reports, random.randint(1, 20) if life % 10 else 0))
            time.sleep(random.uniform(0, 0.01))
            writer.kill()
            lines = (first + reports.read()).splitlines()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL, "the writer failed by itself"
        acknowledged |= {(stream, int(version)) for stream, version in map(str.split, lines)}
        counts["kills"] += 1

    with Store(db) as store, store.log.snapshot():
        stored = set(store.log.query("SELECT stream, version FROM goalstate_commits"))
        report = store.verify()
    assert acknowledged, "no writer got as far as a write"
    assert not acknowledged - stored, f"lost: {acknowledged - stored}"
    groups = Counter(stream.partition("/")[0] for stream, _ in stored if "/" in stream)
    assert set(groups.values()) <= {2 * TOGETHER}, "a transaction was stored in part"
    assert report.ok, report.problems
    counts["acknowledged commits, all found"] = len(acknowledged)
    counts["commits stored whole but not yet acknowledged"] = len(stored - acknowledged)
    return counts


def _write_forever(db, life, pipe):
    def acknowledge(stream, version):
        os.write(pipe, f"{stream} {version}\n".encode())

    store = Store(db)
    for number in count():
        name = f"{life}-{number}"
        thread = store.start(goals=[triage(name)], thread_id=name)
        acknowledge(name, 1)
        thread.turn.record_tool("read_log", {}, os.urandom(10 ** (number % 5)).hex())
        acknowledge(name, 2)
        thread.goals[0].submit(decisions("a"))
        acknowledge(name, 3)
        names = [f"{name}/{each}" for each in range(TOGETHER)]
        with store.transaction():
            for each in names:
                triaged(store, name, thread_id=each)
        for each in names:
            acknowledge(each, 1)
            acknowledge(each, 2)
