"""A user's own tables, kept up to date from the feed."""

import time
from collections.abc import Callable, Sequence
from inspect import iscoroutine
from typing import Any, NoReturn, TypeAlias

from goalstate.errors import InputError
from goalstate.log.base import Log
from goalstate.log.places import Place
from goalstate.projections.feed import START, FeedEntry, read_page
from goalstate.store.feed import POLL_SECONDS, refuse_waiting_in_transaction
from goalstate.values import check_id


class Sql:
    """The store's database, inside the projection's transaction. Parameters are written `?`."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def execute(self, statement: str, *parameters: object) -> None:
        self._log.execute(statement, [parameters])

    def query(self, statement: str, *parameters: object) -> list[Any]:
        return self._log.query(statement, parameters)


Apply: TypeAlias = Callable[[FeedEntry, Sql], object]


class Projection:
    """Each page of entries is applied in the transaction that saves the place after it."""

    def __init__(self, log: Log, name: str, apply: Apply, reset: str | Sequence[str]) -> None:
        if not callable(apply):
            raise InputError("a projection's `apply` is a function of an entry and the database")
        self.name = check_id("name", name)
        self._log = log
        self._sql = Sql(log)
        self._place = Place(log, "projection", name)
        self._apply = apply
        self._reset = [reset] if isinstance(reset, str) else list(reset)

    def query(self, statement: str, *parameters: object) -> list[Any]:
        """Read its tables."""
        return self._sql.query(statement, *parameters)

    def catch_up(self) -> int:
        """Apply all that is new. Returns how many entries this worker applied."""
        applied = 0
        while (count := self.step()) is not None:
            applied += count
        return applied

    def rebuild(self) -> int:
        """Reset its tables, and apply the whole log again."""
        self.start_over()
        return self.catch_up()

    def run(self) -> NoReturn:
        """Keep up, forever."""
        self.check_can_run()
        while True:
            self.catch_up()
            time.sleep(POLL_SECONDS)

    # The parts of the above, which the async projection awaits one at a time.

    def check_can_run(self) -> None:
        refuse_waiting_in_transaction(self._log)

    def start_over(self) -> None:
        with self._place.locked():
            for statement in self._reset:
                self._sql.execute(statement)
            self._place.write(START)

    def step(self) -> int | None:
        """Apply one page. None when there is none, which is found without taking a lock."""
        cursor = self._place.read()
        page = [] if cursor is None else read_page(self._log, cursor)
        if cursor and not page:
            return None
        with self._place.locked() as saved:
            if saved != cursor:
                return 0  # another worker got there first
            if cursor is None:
                self.start_over()
                return 0
            for entry in page:
                if iscoroutine(returned := self._apply(entry, self._sql)):
                    returned.close()
                    raise InputError("`apply` runs inside a transaction, so it cannot be async")
            self._place.write(page[-1].cursor)
        return len(page)
