"""The thread, turn and goal handles of an `AsyncStore`. `sync` is the handle that each mirrors."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, Generic, Self, TypeVar, overload

from goalstate.agents.loading import resolve_async_agent
from goalstate.agents.loop import Run
from goalstate.agents.tools import Tools
from goalstate.core.events import Origin
from goalstate.core.lifecycle import GoalStatus, TurnStatus
from goalstate.core.state import GoalState, TurnState
from goalstate.goals.base import AnswerT, Goal
from goalstate.projections.history import Attempt
from goalstate.store.goal import GoalHandle, ResultT
from goalstate.store.mirroring import Fetched, LoopCursor, Mirror, Shown, awaited, chained
from goalstate.store.thread import AgentThread
from goalstate.store.turn import TurnHandle
from goalstate.store.workers import lending_loop

T = TypeVar("T")
SyncT = TypeVar("SyncT")


class _Handle(Mirror, Generic[SyncT]):
    __slots__ = ("_cursor", "_shown", "sync")

    def __init__(self, cursor: LoopCursor, handle: Callable[[Any], SyncT]) -> None:
        self._cursor = cursor
        self._shown = handle(cursor)
        self.sync = handle(cursor.live)

    def __repr__(self) -> str:
        return repr(self._shown)

    async def _call(self, function: Callable[[Any], T]) -> T:
        return await self._cursor.call(partial(function, self.sync))


class AsyncGoal(_Handle[GoalHandle[ResultT]]):
    __slots__ = ()

    index = Shown[int]()
    turn_number = Shown[int]()
    state = Shown[GoalState]()
    goal_type = Shown[str]()
    name = Shown[str | None]()
    title = Shown[str]()
    tool_name = Shown[str]()
    dataset_id = Shown[str | None]()
    declaration = Shown[Goal[Any]]()
    status = Shown[GoalStatus]()
    failure = Shown[str | None]()
    failure_code = Shown[str | None]()
    waiting_for = Shown[list[str]]()
    attempts = Fetched[list[Attempt]]()

    why = awaited(GoalHandle.why)
    submit = awaited(GoalHandle.submit)
    decide = awaited(GoalHandle.decide)
    add_event = awaited(GoalHandle.add_event)
    finish = awaited(GoalHandle.finish)
    give_up = awaited(GoalHandle.give_up)

    @property
    def result(self) -> ResultT | None:
        return self._shown.result


class AsyncTurn(_Handle[TurnHandle]):
    __slots__ = ()

    thread_id = Shown[str]()
    number = Shown[int]()
    actor = Shown[str | None]()
    state = Shown[TurnState]()
    status = Shown[TurnStatus]()
    message = Shown[str | None]()
    reply_text = Shown[str | None]()
    failure = Shown[str | None]()
    retries_left = Shown[int]()
    deadline = Shown[datetime | None]()
    instructions = Shown[str]()
    tools = Shown[Tools]()
    feedback = Shown[str | None]()

    history = awaited(TurnHandle.history)
    call = awaited(TurnHandle.call)
    call_many = awaited(TurnHandle.call_many)
    record_tool = awaited(TurnHandle.record_tool)
    note = awaited(TurnHandle.note)
    reply = awaited(TurnHandle.reply)
    fail = awaited(TurnHandle.fail)
    catch_up = awaited(TurnHandle.catch_up)

    @property
    def goals(self) -> list[AsyncGoal[Any]]:
        return [_goal(self._cursor, goal, self.actor) for goal in self._shown.goals]

    def acting_as(self, actor: str | None) -> "AsyncTurn":
        return _turn(self._cursor, self.number, actor)


class AsyncThread(_Handle[AgentThread]):
    __slots__ = ()

    thread_id = Shown[str]()
    status = Shown[TurnStatus]()
    origin = Shown[Origin]()
    erased = Shown[bool]()
    metadata = Fetched[dict[str, Any]]()
    source = Fetched[dict[str, Any] | None]()

    history = awaited(AgentThread.history)
    refresh = chained(AgentThread.refresh)
    send_text = chained(AgentThread.send_text)
    cancel = chained(AgentThread.cancel)

    @property
    def turn(self) -> AsyncTurn:
        return _turn(self._cursor, self._shown.turn.number)

    @property
    def turns(self) -> list[AsyncTurn]:
        return [_turn(self._cursor, turn.number) for turn in self._shown.turns]

    @property
    def goals(self) -> list[AsyncGoal[Any]]:
        return [_goal(self._cursor, goal) for goal in self._shown.goals]

    @overload
    def goal(self, which: Goal[AnswerT] | type[Goal[AnswerT]]) -> AsyncGoal[AnswerT]: ...
    @overload
    def goal(self, which: str) -> AsyncGoal[Any]: ...
    def goal(self, which: Goal[Any] | type[Goal[Any]] | str) -> AsyncGoal[Any]:
        return _goal(self._cursor, self._shown.goal(which))

    async def turn_to_run(self, actor: str | None = None) -> AsyncTurn:
        turn = await self._call(lambda thread: thread.turn_to_run(actor))
        return _turn(self._cursor, turn.number, actor)

    async def run(self, agent: object = None, *, actor: str | None = None) -> Self:
        """An `async def` agent gets the async turn. Any other runs in a thread, on the sync one."""
        work = await self._call(lambda _: resolve_async_agent(agent))  # it may import much
        turn = await self.turn_to_run(getattr(work, "actor", None) if actor is None else actor)
        loop = Run(turn.sync)
        while await self._cursor.call(loop.begin_round):
            with lending_loop():
                returned = await work(turn)
            await self._cursor.call(partial(loop.end_round, returned))
        return self


def _turn(cursor: LoopCursor, number: int, actor: str | None = None) -> AsyncTurn:
    return AsyncTurn(cursor, lambda each: TurnHandle(each, number, actor))


def _goal(cursor: LoopCursor, goal: GoalHandle[Any], actor: str | None = None) -> AsyncGoal[Any]:
    return AsyncGoal(cursor, lambda each: GoalHandle(each, goal.turn_number, goal.index, actor))
