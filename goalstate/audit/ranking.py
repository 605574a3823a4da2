"""Every decision in order of confidence, remembered for as long as its store is open.

A reviewer asks for the least confident again after each ruling. This spares all but the first
scan, and costs writers nothing: each question tops it up from the commits that are new.
"""

import os
from collections.abc import Iterable, Iterator
from threading import Lock
from weakref import WeakKeyDictionary, finalize

from goalstate.audit.said import said_in
from goalstate.log.base import Log
from goalstate.log.commits import Commit
from goalstate.projections.paging import BATCH, scratch_database, scratch_errors

Key = tuple[float, int, int]  # its rank, its commit's position, and its number in that commit
_AFTER = f"""SELECT rank, position, number FROM ranked
WHERE (rank, position, number) > (?, ?, ?) AND label = coalesce(?, label)
ORDER BY rank, position, number LIMIT {BATCH}"""


class Ranking:
    def __init__(self) -> None:
        self.process = os.getpid()
        self._lock = Lock()
        self._cursor: str | None = None
        self._database = scratch_database()
        self._database.execute("CREATE TABLE ranked (rank, position, number, label)")
        finalize(self, self._database.close)

    def after(self, log: Log, key: Key, label: str | None) -> Iterator[Key]:
        with self._lock, scratch_errors():
            self._top_up(log)
        while True:
            with self._lock, scratch_errors():
                batch = self._database.execute(_AFTER, (*key, label)).fetchall()
            if not batch:
                return
            yield from batch
            key = batch[-1]

    def _top_up(self, log: Log) -> None:
        cursor, erased = self._cursor, []
        with self._database as database:
            while batch := log.read_new(cursor, BATCH):
                cursor = batch[-1][1]
                self._add(commit for commit, _ in batch)
                erased += [commit.stream for commit, _ in batch if commit.action == "erase"]
            if emptied := [commit for stream in erased for commit in log.read(stream)]:
                database.execute(
                    "DELETE FROM ranked WHERE position IN (SELECT value FROM json_each(?))",
                    (str([commit.position for commit in emptied]),),
                )
                self._add(emptied)
            # Made after the first scan, which is quicker than keeping it in order meanwhile.
            database.execute(
                "CREATE INDEX IF NOT EXISTS in_order ON ranked (rank, position, number, label)"
            )
        self._cursor = cursor

    def _add(self, commits: Iterable[Commit]) -> None:
        rows = (
            (said.rank, commit.position, number, said.label.casefold())
            for commit in commits
            if '"tags":{' in commit.outcome
            for number, said in enumerate(said_in(commit))
        )
        self._database.executemany("INSERT INTO ranked VALUES (?, ?, ?, ?)", rows)


_RANKINGS: WeakKeyDictionary[Log, Ranking] = WeakKeyDictionary()


def ranking_of(log: Log) -> Ranking:
    ranking = _RANKINGS.get(log)
    if ranking is None or ranking.process != os.getpid():  # a forked child must not share the file
        ranking = _RANKINGS[log] = Ranking()
    return ranking
