"""Reading a big store a little at a time, and the cursors that say where a reader stopped.

Each batch is a query of its own that resumes from a key. So an iterator holds no connection,
whoever consumes it may write meanwhile, and dropping it halfway leaves nothing to close.
"""

import sqlite3
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, TypeVar

import msgspec

from goalstate.errors import InputError, StorageError
from goalstate.log.base import Log
from goalstate.log.commits import Commit, encode

BATCH = 200
END = 2**63 - 1
KeyT = TypeVar("KeyT")
T = TypeVar("T")


def batches(items: Iterator[T], first: int) -> Iterator[list[T]]:
    """They double in size from the first, so that a short page reads little more than it needs."""
    size = min(first, BATCH)
    while batch := list(islice(items, size)):
        yield batch
        size = min(size * 2, BATCH)


def commits_in(log: Log, column: str, values: Collection[object]) -> list[Commit]:
    """Those whose column has one of a batch of values, a stream at a time, without tool calls."""
    clause = f"WHERE {column} IN ({', '.join('?' * len(values))})"
    found = log.commits(clause, [*values], light=True) if values else []
    return sorted(found, key=lambda commit: (commit.stream, commit.version))


def newest_commits(
    log: Log, where: str, parameters: Sequence[object] = (), start: int = END
) -> Iterator[Commit]:
    """Those that meet the condition, from the position `start` back."""
    # A range at a time. Given the condition and a LIMIT, PostgreSQL expects few matches, and
    # reads the whole table for each batch.
    floor = (
        "SELECT position FROM goalstate_commits WHERE position <= ? "
        f"ORDER BY position DESC LIMIT 1 OFFSET {BATCH}"
    )
    clause = f"WHERE {where} AND position <= ? AND position > ? ORDER BY position DESC"
    while start > 0:
        end = next((row[0] for row in log.query(floor, (start,))), 0)
        yield from log.commits(clause, (*parameters, start, end))
        start = end


def turn_commits(log: Log, thread_id: str, turn: int, version: int = END) -> list[Commit]:
    """Of one turn, up to a version."""
    return log.commits(
        "WHERE stream = ? AND turn = ? AND version <= ? AND version >= ("
        "SELECT version FROM goalstate_commits WHERE stream = ? AND turn = ? AND version <= ? "
        "AND action = 'open_turn' ORDER BY version DESC LIMIT 1) ORDER BY version",
        (thread_id, turn, version) * 2,
    )


def scratch_database() -> sqlite3.Connection:
    """It spills to a nameless file, which goes when it is closed."""
    return sqlite3.connect("", check_same_thread=False)


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StorageError(f"cannot sort in the folder for temporary files: {error}") from error


def sorted_on_disk(rows: Iterable[Sequence[object]], *, width: int, keys: int) -> Iterator[Any]:
    """The rows by their first `keys` columns, in flat memory."""
    columns = [f"c{number}" for number in range(width)]
    with scratch_errors(), closing(scratch_database()) as spool:
        spool.execute(f"CREATE TABLE rows ({', '.join(columns)})")
        spool.executemany(f"INSERT INTO rows VALUES ({', '.join('?' * width)})", rows)
        yield from spool.execute(f"SELECT * FROM rows ORDER BY {', '.join(columns[:keys])}")


def cursor_of(*key: object) -> str:
    return urlsafe_b64encode(encode(key)).decode().rstrip("=")


def key_of(cursor: str, shape: type[KeyT]) -> KeyT:
    try:
        key: Any = msgspec.json.decode(urlsafe_b64decode(cursor + "=="), type=shape)
        if all(abs(part) <= END for part in key if type(part) is int):
            return key  # type: ignore[no-any-return]
    except (ValueError, TypeError):
        pass
    raise InputError("after: this is not the cursor of a row in this list, in this order")
