"""Wrap a real agent, so that the log says how each call of it ended."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from typing import Any

from msgspec import to_builtins

from goalstate.agents.loading import resolve_agent, resolve_async_agent
from goalstate.agents.loop import reply_text
from goalstate.agents.turn import Agent
from goalstate.errors import InputError
from goalstate.regression.rounds import ROUND_NOTE, Round, raising
from goalstate.store.turn import TurnHandle
from goalstate.store.writer import Writer


class Recorder:
    def __init__(self) -> None:
        self.writer: Writer | None = None  # of the test's store
        self.rounds = 0
        self.raised = False

    def wrap(self, agent: object) -> Agent:
        work = resolve_agent(agent)
        awaited = resolve_async_agent(work)

        def record(turn: TurnHandle) -> object:
            with self._round(turn) as ending:
                ending.returned = reply_text(work(turn))
            return ending.returned

        async def record_async(turn: Any) -> object:
            with self._round(turn.sync) as ending:
                ending.returned = reply_text(await awaited(turn))
            return ending.returned

        wrapped: Any = record_async if iscoroutinefunction(work) else record
        wrapped.actor = getattr(work, "actor", None)
        wrapped.run_async = record_async
        return wrapped  # type: ignore[no-any-return]

    @contextmanager
    def _round(self, turn: TurnHandle) -> Iterator[Round]:
        require_own(turn, self.writer)
        ending = Round(turn._cursor.state.version)
        self.rounds += 1
        try:
            yield ending
        except Exception as error:
            self.raised = True
            turn.note(ROUND_NOTE, to_builtins(raising(ending.after, error)))
            raise
        turn.note(ROUND_NOTE, to_builtins(ending))


def require_own(turn: TurnHandle, writer: Writer | None) -> None:
    if turn._cursor.writer is not writer:
        raise InputError("this thread is not in the test's store; start it on goalstate.store")
