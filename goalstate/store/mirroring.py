"""How an async class repeats a sync one's names, with their signatures, and none of their logic."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar

from goalstate.core.state import ThreadState
from goalstate.errors import InputError, NotFoundError
from goalstate.store.cursor import ThreadCursor
from goalstate.store.lanes import Dispatcher, Lane

P = ParamSpec("P")
T = TypeVar("T")
Awaited: TypeAlias = Coroutine[Any, Any, T]


class Mirror:
    __slots__ = ()

    async def _call(self, function: Callable[[Any], T]) -> T:
        """Apply the function to the sync object, in a worker thread."""
        raise NotImplementedError


MirrorT = TypeVar("MirrorT", bound=Mirror)


def awaited(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Awaited[T]]:
    @wraps(method)
    async def mirrored(self: Mirror, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._call(lambda sync: method(sync, *args, **kwargs))

    return mirrored


def chained(
    method: Callable[Concatenate[Any, P], object],
) -> Callable[Concatenate[MirrorT, P], Awaited[MirrorT]]:
    """For a method that returns its own object."""

    @wraps(method)
    async def mirrored(self: MirrorT, /, *args: P.args, **kwargs: P.kwargs) -> MirrorT:
        await self._call(lambda sync: method(sync, *args, **kwargs))
        return self

    return mirrored


class Shown(Generic[T]):
    """A property that needs only the thread's state."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, handle: Any, owner: type | None = None) -> T:
        value: T = self if handle is None else getattr(handle._shown, self._name)  # type: ignore[assignment]
        return value


class Fetched(Generic[T]):
    """A property that reads the log, and so is awaited."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, handle: Any, owner: type | None = None) -> Awaited[T]:
        if handle is None:
            return self  # type: ignore[return-value]
        fetch: Awaited[T] = handle._call(lambda sync: getattr(sync, self._name))
        return fetch


class LoopCursor(ThreadCursor):
    """A thread's state as the event loop reads it: with its turns loaded, and never with I/O.

    Where the live cursor would read the log again, after a rollback or from outside a transaction
    that is using it, this shows the last state that holds for the task that asks.
    """

    __slots__ = ("_first_turn", "_is_whole", "_seen", "dispatcher", "live")

    def __init__(self, live: ThreadCursor, dispatcher: Dispatcher, *, whole: bool = True) -> None:
        """Made in a worker thread."""
        super().__init__(live.writer, live.state, is_past=True)
        self.live = live
        self.dispatcher = dispatcher
        self._is_whole = whole
        self._first_turn = 1 if whole else live.state.last_turn
        self._seen: dict[Lane | None, ThreadState] = {}
        self._remember()

    @property
    def state(self) -> ThreadState:
        state = self.live.peek()
        if state and self._suffices(state):
            return state
        seen, lane = _standing(self._seen), self.dispatcher.lane.get()
        while lane and lane not in seen:
            lane = lane.parent
        if lane not in seen:
            raise NotFoundError(f"thread {self.thread_id} is not committed")
        return seen[lane]

    def whole(self) -> ThreadState:
        if not self._is_whole:
            raise InputError(
                f"thread {self.thread_id} was read with earlier_turns=False; "
                "use thread.turn and thread.turn.goals, or read it again without that"
            )
        return self.state

    async def call(self, function: Callable[[], T]) -> T:
        return await self.dispatcher.call(partial(self._run, function))

    def _run(self, function: Callable[[], T]) -> T:
        result = function()
        self._remember()
        return result

    def _remember(self) -> None:
        if not self._suffices(state := self.live.state):
            state = self.live.whole()
        self._seen = _standing(self._seen) | {self.dispatcher.lane.get(): state}

    def _suffices(self, state: ThreadState) -> bool:
        return len(state.turns) > state.last_turn - self._first_turn


def _standing(seen: dict[Lane | None, ThreadState]) -> dict[Lane | None, ThreadState]:
    """What a block kept passes to the one around it, and what it rolled back is dropped."""
    standing: dict[Lane | None, ThreadState] = {}
    for lane, state in sorted(seen.items(), key=lambda item: item[1].version):
        while lane and lane.was_kept:
            lane = lane.parent
        if lane is None or not lane.job.future.done():
            standing[lane] = state
    return standing
