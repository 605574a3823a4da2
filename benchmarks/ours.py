"""goalstate through its public API, and the floor: bare durable inserts of the same bytes."""

import sqlite3
from typing import Any

from benchmarks.work import VOCABULARY, answer
from goalstate import DatasetTriageGoal, Store


class Goalstate:
    def __init__(self, path: str) -> None:
        self.store = Store(path)

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> str:
        goal = DatasetTriageGoal(dataset_id=dataset_id, label_vocabulary=VOCABULARY)
        thread = self.store.start(goals=[goal])
        thread.goals[0].submit(answer)
        return thread.thread_id

    def load(self, identity: str) -> list[str]:
        result = self.store.thread(identity).goals[0].result
        return result.applied_labels if result else []

    def close(self) -> None:
        self.store.close()


class Floor:
    def __init__(self, path: str) -> None:
        sample = Goalstate(":memory:")
        commits = sample.store.log.read(sample.turn("ds_000000", answer(0)))
        self.rows = [(f"{c.stream}{c.prev}{c.digest}{c.hash}{c.outcome}{c.body}",) for c in commits]
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (row TEXT)"
        )

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> None:
        for row in self.rows:
            self.db.execute("INSERT INTO log VALUES (?)", row)

    def close(self) -> None:
        self.db.close()
