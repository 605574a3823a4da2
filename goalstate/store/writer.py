"""The one write loop: load, decide, append, and on a version conflict load and decide again.

It starts from the state that the caller has, which may be stale. The append proves that state
current. When there is nothing to append, a fresh read must prove it instead.
"""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from goalstate.core.actions import Action, OpenTurn
from goalstate.core.changes import stamp_changes
from goalstate.core.decide import decide
from goalstate.core.events import Event
from goalstate.core.state import ThreadState
from goalstate.errors import ConflictError, GoalstateError
from goalstate.log.base import Log, VersionConflictError
from goalstate.log.commits import Commit, encode, key_digest, read_body, seal
from goalstate.projections.links import DATASET, links_of
from goalstate.projections.threads import catch_up, existing, fold, load, records_of
from goalstate.values import check_id

if TYPE_CHECKING:
    from goalstate.store.effects import EffectHandler


class Written(Struct, frozen=True):
    """The events of a write, and the thread just after them."""

    state: ThreadState
    turn: int
    events: Sequence[Event]
    repeated: bool = False  # the key was used before, and these are the first write's


class Writer:
    def __init__(
        self, log: Log, clock: Callable[[], int], effects: Mapping[str, "EffectHandler"]
    ) -> None:
        self.log = log
        self.clock = clock
        self.effects = dict(effects)
        self.effect_types = frozenset(map(str, effects))

    def write(
        self, state: ThreadState, action: Action, actor: str | None = None, key: str | None = None
    ) -> Written:
        log, request = self.log, None
        if actor is not None:
            actor = check_id("actor", actor)
        if key is not None:
            starts = isinstance(action, OpenTurn) and action.start
            key = key_digest("" if starts else state.thread_id, check_id("key", key))
            request = _request_digest(action)
        while True:
            if key and (first := log.read_keyed(key)):
                return self._repeat(first, request)
            now = self.clock()
            try:
                draft = decide(state, action, now)
                if events := draft.events:
                    stamp_changes(events, self._highest_stamp)
                    head = (state.version, state.entries, state.hash)
                    commit, outcome = seal(
                        state.thread_id, head, draft.number, now, action.name, events,
                        actor, key, request,
                    )  # fmt: skip
                    log.append(commit, links_of(commit, outcome))
                    return Written(
                        fold(state, [(commit, events)], draft.turn), draft.number, events
                    )
                refusal = None
            except (ConflictError, VersionConflictError) as error:
                refusal = error
            fresh = self._current(state, action)
            if fresh.hash != state.hash or (key and log.read_keyed(key)):
                state = fresh
            elif refusal:
                raise _unresolved(refusal)
            else:
                return Written(fresh, draft.number, ())

    def _current(self, state: ThreadState, action: Action) -> ThreadState:
        fresh = catch_up(self.log, state)
        if getattr(action, "turn", fresh.last_turn) not in fresh.turns and state.version:
            return existing(load(self.log, state.thread_id, whole=True))
        return fresh

    def _repeat(self, first: Commit, request: str | None) -> Written:
        if first.body is None:
            raise ConflictError(f"this key was used in thread {first.stream}, which was erased")
        body = read_body(first)
        if body.request != request:
            raise ConflictError(f"this key was already used for a different write ({first.place})")
        commits = self.log.read(first.stream)[: first.version]
        return Written(
            fold(ThreadState(first.stream), records_of(commits)), first.turn, body.events, True
        )

    def _highest_stamp(self, dataset_id: str) -> int:
        return self.log.highest_stamp(DATASET + dataset_id)


def _request_digest(action: Action) -> str:
    if isinstance(action, OpenTurn):  # the handlers belong to the process, not to the request
        action = replace(action, effects=frozenset())
    return sha256(encode(action)).hexdigest()


def _unresolved(refusal: GoalstateError) -> GoalstateError:
    if isinstance(refusal, VersionConflictError):
        return ConflictError(
            f"{refusal} clashes with a write that this transaction cannot see; retry it whole"
        )
    return refusal
