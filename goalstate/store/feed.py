"""A follower of the log."""

import time
from collections import deque
from threading import RLock
from typing import Self

from goalstate.errors import ConflictError, InputError
from goalstate.log.base import Log
from goalstate.log.places import Place
from goalstate.projections.feed import FeedEntry, read_page, resolve_cursor
from goalstate.values import check_id

POLL_SECONDS = 0.1


def follower_place(log: Log, name: str) -> Place:
    return Place(log, "follower", check_id("name", name))


def refuse_waiting_in_transaction(log: Log) -> None:
    if log.open_transaction():
        raise InputError("waiting for entries inside a transaction would hold its locks forever")


class Feed:
    """An iterator of entries. `cursor` is the place after the last one that it gave."""

    def __init__(self, log: Log, after: str | None, name: str | None, wait: bool) -> None:
        self.name = name
        self.wait = wait
        self._log = log
        self._page: deque[FeedEntry] = deque()
        self._lock = RLock()  # a cancelled task's read may still be running when the next begins
        self._place = None if name is None else follower_place(log, name)
        if self._place is None:
            self.cursor = resolve_cursor(log, after)
        else:
            with self._place.locked() as saved:
                self.cursor = resolve_cursor(log, saved or after)
                self._place.write(self.cursor)
        self._saved = self.cursor

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> FeedEntry:
        while not self.fill():
            if not self.wait:
                raise StopIteration
            time.sleep(POLL_SECONDS)
        return self.take()

    def save(self) -> None:
        """Record that every entry given so far is handled. Asking for the next does this too."""
        with self._lock:
            cursor = self.cursor
            if self._place is None or cursor == self._saved:
                return
            with self._place.locked() as saved:
                # Its own value may be there, from a save whose acknowledgement was lost.
                if saved not in (self._saved, cursor):
                    raise ConflictError(
                        f"another follower named {self.name!r} has moved its place; "
                        "run one at a time, or use a projection"
                    )
                self._place.write(cursor)
            self._saved = cursor

    # The two halves of a step, shared with the async feed. Only the first touches the database.

    @property
    def is_filled(self) -> bool:
        return bool(self._page) and (self._place is None or self.cursor == self._saved)

    def fill(self) -> bool:
        """Whether there is an entry to take."""
        with self._lock:
            self.save()
            if not self._page:
                if self.wait:
                    refuse_waiting_in_transaction(self._log)
                self._page = deque(read_page(self._log, self.cursor))
            return bool(self._page)

    def take(self) -> FeedEntry:
        entry = self._page[0]
        self.cursor = entry.cursor  # first, so that `fill` never reads on from an older place
        return self._page.popleft()
