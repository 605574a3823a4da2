"""Fold commits into a thread's state, and list threads."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from attrs import field, frozen

from goalstate.core import events as e
from goalstate.core.evolve import evolve
from goalstate.core.lifecycle import GoalStatus, IllegalEventError, TurnStatus
from goalstate.core.state import NO_TURN, ThreadState, TurnState
from goalstate.errors import DamagedLogError, GoalstateError, InputError, NotFoundError
from goalstate.log.base import BULKY_ACTIONS, Log
from goalstate.log.commits import Commit, is_thread, place, read_events
from goalstate.projections.paging import END
from goalstate.times import to_datetime, to_moment
from goalstate.values import check_id

Record = tuple[Commit, Sequence[e.Event]]
_FEW_LINKS = 500


@frozen
class GoalSummary:
    goal_type: str
    name: str | None
    title: str
    dataset_id: str | None
    status: GoalStatus


@frozen
class ThreadSummary:
    """A row in a list of threads. The message and goals are those of its last turn."""

    thread_id: str
    started_at: datetime
    started_by: str | None
    status: TurnStatus
    origin: e.Origin = e.Origin.LIVE
    erased: bool = False
    turns: int = 0
    message: str | None = None
    goals: list[GoalSummary] = field(factory=list)
    damage: str | None = None  # why it cannot be read; it then counts as failed


def records_of(commits: Iterable[Commit]) -> Iterator[Record]:
    return ((commit, read_events(commit)) for commit in commits)


def fold(
    state: ThreadState,
    records: Iterable[Record],
    evolved: TurnState | None = None,
    unread: Collection[str] = (),
) -> ThreadState:
    """The state after these commits.

    `evolved` spares folding a turn that `decide` just made. `unread` are the actions whose bodies
    were left in the database.
    """
    turns, last_turn = state.turns.copy(), state.last_turn
    version, head, entries = state.version, state.hash, state.entries
    tool_calls, origin, erased = state.tool_calls, state.origin, state.erased
    bodiless = None
    for commit, events in records:
        if commit.version != version + 1 or commit.prev != head:
            raise DamagedLogError(f"{commit.place}: it does not follow the commit before it")
        if commit.body is None and commit.action not in unread:
            bodiless = bodiless or commit
        turn = turns.get(commit.turn)  # None for an earlier turn that is not loaded
        for event in events:
            if type(event) is e.TurnOpened:
                turn, last_turn = NO_TURN, commit.turn
                origin, tool_calls = event.origin, event.tool_calls
            elif type(event) is e.ToolCalled:
                tool_calls = event.ordinal
            elif type(event) is e.ThreadErased:
                erased = True
            if turn and not evolved:
                try:
                    turn = evolve(turn, event)
                except IllegalEventError as error:
                    raise DamagedLogError(f"{commit.place}: {error}") from None
        if turn:
            turns[commit.turn] = evolved or turn
        version, head, entries = commit.version, commit.hash, commit.seq + len(events) - 1
    if bodiless and not erased:
        raise DamagedLogError(f"{bodiless.place}: its body is missing, with no erasure on record")
    return ThreadState(
        state.thread_id, turns, last_turn, version, head, entries, tool_calls, origin, erased
    )


def load(log: Log, thread_id: str, *, whole: bool = False) -> ThreadState:
    """The thread now. Unless `whole`, only its last turn is read. With no commit it is empty."""
    if whole:
        return _folded(ThreadState(thread_id), log.read(thread_id))
    commits = log.read_last_turn(thread_id)
    return _folded(_before(thread_id, commits), commits)


def _before(thread_id: str, commits: list[Commit]) -> ThreadState:
    """All that is needed of the turns before these commits."""
    if not commits:
        return ThreadState(thread_id)
    return ThreadState(thread_id, version=commits[0].version - 1, hash=commits[0].prev)


def _folded(start: ThreadState, commits: list[Commit], unread: Collection[str] = ()) -> ThreadState:
    state = fold(start, records_of(commits), None, unread)
    if commits and state.last_turn not in state.turns and is_thread(state.thread_id):
        raise DamagedLogError(f"{commits[0].place}: it opens no turn")
    return state


def catch_up(log: Log, state: ThreadState) -> ThreadState:
    """The thread now, reading only what is new."""
    commits = log.read(state.thread_id, state.version)
    # The first is the one that `state` ends at, unless that was rolled back or has been erased.
    if commits and commits[0].hash == state.hash and commits[0].body is not None:
        return fold(state, records_of(commits[1:])) if len(commits) > 1 else state
    return load(log, state.thread_id, whole=len(state.turns) > 1)


def load_through(log: Log, last: Commit, known: ThreadState | None) -> ThreadState:
    """The thread just after one of its commits. `known` may be an earlier state, to start from."""
    between = "WHERE stream = ? AND version BETWEEN ? AND ? ORDER BY version"
    if known and known.thread_id == last.stream:
        commits = log.commits(between, (last.stream, known.version, last.version))
        if commits and commits[0].hash == known.hash:
            return fold(known, records_of(commits[1:]))
    commits = log.commits(between, (last.stream, 1, last.version))
    return fold(ThreadState(last.stream), records_of(commits))


def load_past(log: Log, thread_id: str, at: int | datetime | str) -> ThreadState:
    """The thread as of an entry's number, or of a moment."""
    records = list(records_of(log.read(thread_id)))
    now = existing(fold(ThreadState(thread_id), records))
    if type(at) is not int:
        moment = to_moment(at)
        ends = (c.seq + len(events) - 1 for c, events in records if c.at <= moment)
        at = max(ends, default=0)
        if not at:
            raise NotFoundError(f"thread {thread_id} had not started by then")
    elif not 1 <= at <= now.entries:
        raise InputError(f"at: thread {thread_id} has entries 1 to {now.entries}, not {at}")
    earlier = [(c, events[: at - c.seq + 1]) for c, events in records if c.seq <= at]
    past = fold(ThreadState(thread_id, erased=now.erased), earlier)
    if not past.turns:  # its very first entry, just before the turn opens
        return ThreadState(thread_id, {1: NO_TURN}, 1, 1, past.hash, 1, 0, now.origin, now.erased)
    return past


def existing(state: ThreadState) -> ThreadState:
    if not state.turns:
        raise NotFoundError(f"there is no thread {state.thread_id}")
    return state


def first_event(log: Log, thread_id: str) -> e.ThreadStarted:
    commit = log.read_one(thread_id, 1)
    event = commit and read_events(commit)[0]
    if not isinstance(event, e.ThreadStarted):
        raise DamagedLogError(f"{place(thread_id, 1)}: it does not start the thread")
    return event


def list_threads(
    log: Log, status: TurnStatus | None, limit: int, before: str | None
) -> list[ThreadSummary]:
    """Newest first. `before` is the last thread of the page before."""
    if type(limit) is not int or not 0 < limit < 2**31:
        raise InputError(f"limit must be a whole number from 1 to {2**31 - 1}")
    position = page_start(log, before)
    sql = (
        "SELECT position, stream, at, actor FROM goalstate_commits c WHERE version = 1 "
        f"AND turn = 1 AND position < ? {_may_have_status(log, status)} "
        "ORDER BY position DESC LIMIT ?"
    )
    found: list[ThreadSummary] = []
    while len(found) < limit and (rows := log.query(sql, (position, limit))):
        position = rows[-1][0]
        summaries = (summarize(log, stream, at, actor) for _, stream, at, actor in rows)
        found += [summary for summary in summaries if status in (None, summary.status)]
    return found[:limit]


def page_start(log: Log, before: str | None) -> int:
    """The position below which the threads after `before` started."""
    if before is None:
        return END
    if (first := log.read_one(check_id("before", before), 1)) is None:
        raise NotFoundError(f"there is no thread {before}")
    return first.position


def summarize(log: Log, thread_id: str, started_at: int, started_by: str | None) -> ThreadSummary:
    is_time = type(started_at) is int
    row = partial(ThreadSummary, thread_id, to_datetime(started_at if is_time else 0), started_by)
    try:
        commits = log.read_last_turn(thread_id, light=True)
        state = existing(_folded(_before(thread_id, commits), commits, BULKY_ACTIONS))
    except (GoalstateError, TypeError) as error:  # a damaged thread must not hide the rest
        return row(TurnStatus.FAILED, damage=str(error))
    turn = state.turn
    goals = [
        GoalSummary(declared.goal_type, declared.name, declared.title, declared.dataset, status)
        for declared, status in ((goal.declared, goal.status) for goal in turn.goals)
    ]
    return row(turn.status, state.origin, state.erased, state.last_turn, turn.message, goals)


def _may_have_status(log: Log, status: TurnStatus | None) -> str:
    """SQL that passes the threads in which some turn has the status."""
    if status is None:
        return ""
    linked = f"FROM goalstate_links l WHERE subject = '{status}'"
    # A rare status is quickest to find from the index, and a common one by walking back in time.
    few = not log.query(f"SELECT 1 {linked} LIMIT 1 OFFSET {_FEW_LINKS}")
    if few and status is not TurnStatus.COMPLETED:
        return f"AND stream IN (SELECT stream {linked})"
    if status is TurnStatus.OPEN:
        return f"AND EXISTS (SELECT 1 {linked} AND stamp = 0 AND l.stream = c.stream)"
    return (
        "AND EXISTS (SELECT 1 FROM goalstate_commits x WHERE x.stream = c.stream "
        f"AND replace(x.outcome, '\"turn_{status}\"', '') <> x.outcome)"
    )
