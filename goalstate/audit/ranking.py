"""Every decision in order of confidence, remembered for as long as its store is open.

A reviewer asks for the least confident again after each ruling. This spares all but the first
scan, and costs writers nothing: each question tops it up from the commits that are new.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from threading import Lock
from weakref import WeakKeyDictionary, finalize

from goalstate.audit.said import said_in
from goalstate.errors import DamagedLogError, StorageError
from goalstate.log.base import Log
from goalstate.log.commits import Commit
from goalstate.projections.paging import (
    BATCH,
    batches,
    commits_in,
    scratch_database,
    scratch_errors,
)

Key = tuple[float, int, int]  # its rank, its commit's position, and its number in that commit
OnDamage = Callable[[DamagedLogError], object]
_BODIES = 25  # held at once, and each may be a large tool result
_AFTER = f"""SELECT rank, position, number FROM ranked
WHERE (rank, position, number) > (?, ?, ?) AND label = coalesce(?, label)
ORDER BY rank, position, number LIMIT {BATCH}"""


class Ranking:
    def __init__(self) -> None:
        self.process = os.getpid()
        self._lock = Lock()
        self._cursor: str | None = None
        self._unreadable: dict[int, str] = {}  # faults by position; tried again each time
        self._database = scratch_database()
        self._database.execute("CREATE TABLE ranked (rank, position, number, label)")
        finalize(self, self._database.close)

    def after(self, log: Log, key: Key, label: str | None, on_damage: OnDamage) -> Iterator[Key]:
        with self._lock, scratch_errors():
            self._top_up(log)
            faults = [*self._unreadable.values()]
        for fault in faults:
            on_damage(DamagedLogError(fault))
        while True:
            with self._lock, scratch_errors():
                batch = self._database.execute(_AFTER, (*key, label)).fetchall()
            if not batch:
                return
            yield from batch
            key = batch[-1]

    def _top_up(self, log: Log) -> None:
        cursor, erased, unreadable = self._cursor, [], dict[int, str]()
        with self._database as database:
            for positions in batches(iter(self._unreadable), BATCH):
                self._add(commits_in(log, "position", positions), unreadable)
            while batch := log.read_new(cursor, _BODIES):
                cursor = batch[-1][1]
                self._add((commit for commit, _ in batch), unreadable)
                erased += [commit.stream for commit, _ in batch if commit.action == "erase"]
            if emptied := [commit for stream in erased for commit in log.read(stream)]:
                database.execute(
                    "DELETE FROM ranked WHERE position IN (SELECT value FROM json_each(?))",
                    (str([commit.position for commit in emptied]),),
                )
                self._add(emptied, unreadable)
            # Made after the first scan, which is quicker than keeping it in order meanwhile.
            database.execute(
                "CREATE INDEX IF NOT EXISTS in_order ON ranked (rank, position, number, label)"
            )
        self._cursor, self._unreadable = cursor, unreadable

    def _add(self, commits: Iterable[Commit], unreadable: dict[int, str]) -> None:
        rows = []
        for commit in (each for each in commits if '"tags":{' in each.outcome):
            try:
                rows += [
                    (said.rank, commit.position, number, said.label.casefold())
                    for number, said in enumerate(said_in(commit))
                ]
            except DamagedLogError as error:
                unreadable[commit.position] = str(error)
        self._database.executemany("INSERT INTO ranked VALUES (?, ?, ?, ?)", rows)


_RANKINGS: WeakKeyDictionary[Log, Ranking] = WeakKeyDictionary()


def ranking_of(log: Log) -> Ranking | None:
    """None where it could not be kept true."""
    if log.open_transaction():  # what that sees may yet be rolled back
        return None
    try:
        log.end_cursor()
    except StorageError:  # a standby cannot be followed
        return None
    ranking = _RANKINGS.get(log)
    if ranking is None or ranking.process != os.getpid():  # a forked child must not share the file
        ranking = _RANKINGS[log] = Ranking()
    return ranking
