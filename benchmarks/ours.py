"""goalstate through its public API, and the floor: bare durable inserts of the same bytes.

Every contender has `turn`, which returns what `load` takes, and `close`. `load` gives the applied
labels of a typed result, with nothing cached above the database.
"""

import sqlite3
from typing import Any

from benchmarks.work import VOCABULARY, Job, job
from goalstate import DatasetTriageGoal, Store


def triage(dataset_id: str) -> DatasetTriageGoal:
    return DatasetTriageGoal(dataset_id=dataset_id, label_vocabulary=VOCABULARY)


class Goalstate:
    name = "goalstate"

    def __init__(self, location: str) -> None:
        self.store = Store(location)

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> str:
        thread = self.store.start(goals=[triage(dataset_id)])
        thread.goals[0].submit(answer)
        return thread.thread_id

    def batch(self, jobs: list[Job]) -> list[str]:
        with self.store.transaction():
            return [self.turn(*each) for each in jobs]

    def load(self, identity: str) -> list[str]:
        return self.store.thread(identity).goals[0].result.applied_labels

    def close(self) -> None:
        self.store.close()


def durable_sqlite(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
    return connection


class Floor:
    name = "floor"

    def __init__(self, location: str) -> None:
        sample = Goalstate(":memory:")
        commits = sample.store.log.read(sample.turn(*job(0)))
        self.rows = [(f"{c.stream}{c.prev}{c.digest}{c.hash}{c.outcome}{c.body}",) for c in commits]
        if "://" in location:
            import psycopg

            self.db = psycopg.connect(location, autocommit=True)
            self.insert = "INSERT INTO floor VALUES (%s)"
        else:
            self.db = durable_sqlite(location)
            self.db.isolation_level = None
            self.insert = "INSERT INTO floor VALUES (?)"
        self.db.execute("CREATE TABLE IF NOT EXISTS floor (bytes TEXT)")

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> None:
        for row in self.rows:
            self.db.execute(self.insert, row)

    def close(self) -> None:
        self.db.close()
