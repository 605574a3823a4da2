"""Forks: a new thread that restates an old one up to an entry, for another agent to carry on.

Each commit is sealed again, so the entries keep their numbers. The copies carry the fork's time
and no actor or key, since nobody decided them anew, and nothing that reaches outside the thread.
"""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Raw
from msgspec.structs import replace

from goalstate.audit.why import require_sound
from goalstate.core import events as e
from goalstate.core.draft import Draft
from goalstate.core.state import ThreadState
from goalstate.errors import ConflictError
from goalstate.log.base import Log, VersionConflictError
from goalstate.log.commits import Commit, encode, key_digest, read_body, read_events, seal
from goalstate.projections.links import links_of
from goalstate.projections.threads import fold, load_past
from goalstate.store.base import Moment, StoreBase
from goalstate.store.thread import AgentThread
from goalstate.values import check_id


class Forking(StoreBase):
    def fork(
        self,
        thread_id: str,
        at: Moment | None = None,
        *,
        fork_id: str | None = None,
        actor: str | None = None,
        key: str | None = None,
    ) -> AgentThread:
        """From an entry's number or a moment; by default, from where the last turn opened."""
        log, request = self.log, None
        check_id("thread_id", thread_id)
        actor = actor if actor is None else check_id("actor", actor)
        if key is not None:
            key = key_digest("", check_id("key", key))
            request = sha256(encode(["fork", thread_id, str(at), fork_id])).hexdigest()
        fork = _Fork(log, self.thread_id_for(fork_id), self.writer.clock())
        try:
            with log.transaction():
                if not (key and log.read_keyed(key)):
                    fork.restate(_commits_through(log, thread_id, at), actor, key, request)
        except VersionConflictError:
            if not (key and log.read_keyed(key)):
                raise ConflictError(f"thread {fork.state.thread_id} already exists") from None
        first = log.read_keyed(key) if key else None
        if first and (first.body is None or read_body(first).request != request):
            raise ConflictError(f"this key already started thread {first.stream}")
        return self.thread(first.stream if first else fork.state.thread_id)


class _Fork:
    def __init__(self, log: Log, thread_id: str, now: int) -> None:
        self._log, self._now = log, now
        self.state = ThreadState(thread_id)

    def restate(
        self, commits: list[Commit], actor: str | None, key: str | None, request: str | None
    ) -> None:
        last = commits[-1]
        source = Raw(encode({"fork_of": last.stream, "at": last.seq + len(read_events(last)) - 1}))
        for commit in commits:
            events = [_restated(event, source) for event in read_events(commit)]
            by = (actor, key, request) if commit.version == 1 else ()
            self._append(commit.turn, commit.action, events, *by)
        for number in self.state.turns:
            self._pass_over_effects(number)

    def _pass_over_effects(self, number: int) -> None:
        """A fork has no handlers, so an answer that was waiting for one is simply achieved."""
        draft = Draft(self.state, number, self.state.turns[number], self._now)
        for goal in draft.turn.goals:
            if effect := goal.effect:
                draft.emit(e.EffectAbandoned(effect.goal))
                draft.achieve(goal, effect.result, effect.findings, None)
        if draft.events:
            self._append(number, "fork", draft.events)

    def _append(self, turn: int, action: str, events: Sequence[e.Event], *by: str | None) -> None:
        state = self.state
        head = (state.version, state.entries, state.hash)
        commit, outcome = seal(state.thread_id, head, turn, self._now, action, events, *by)
        self._log.append(commit, links_of(commit, outcome))
        self.state = fold(state, [(commit, events)])


def _commits_through(log: Log, thread_id: str, at: Moment | None) -> list[Commit]:
    """Whole commits: between two entries of one, the thread was never in a state to act on."""
    require_sound(log, thread_id)
    entry = load_past(log, thread_id, 1 if at is None else at).entries
    commits = log.read(thread_id)
    if commits[0].body is None:
        raise ConflictError(f"thread {thread_id} was erased, so there is nothing to fork")
    if at is None:
        entry = max(commit.seq for commit in commits if commit.action == "open_turn")
    return [commit for commit in commits if commit.seq <= entry]


def _restated(event: e.Event, source: Raw) -> e.Event:
    match event:
        case e.ThreadStarted():
            return replace(event, source=source)
        case e.TurnOpened():  # the deadline was set for the original, and has most likely passed
            return replace(event, origin=e.Origin.FORK, deadline=None)
        case e.GoalDeclared():
            return replace(event, effect=False)
        case e.GoalAchieved():
            return e.GoalAchieved(event.goal, event.result, event.findings)
    return event
