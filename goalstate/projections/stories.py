"""Each goal's whole story, gathered from its thread: what `why` and the searches read."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from attrs import frozen

from goalstate.core import events as e
from goalstate.core.changes import Change
from goalstate.core.state import GoalState, ThreadState
from goalstate.log.commits import Commit, read_outcome
from goalstate.projections.datasets import findings_of
from goalstate.projections.history import Attempt, Entry, attempts_of, entries_of
from goalstate.projections.threads import fold, records_of


@frozen
class GoalStory:
    thread: ThreadState
    turn: int
    state: GoalState
    entries: list[Entry]  # the goal's own, from its declaration on
    turn_entries: list[Entry]
    thread_entries: list[Entry]
    tool_entries: list[Entry]  # the thread's, by ordinal
    change: Change | None  # what it did to its dataset

    @property
    def index(self) -> int:
        return self.state.declared.goal

    @cached_property
    def declaration(self) -> dict[str, Any]:
        return e.plain(self.state.spec) or {}

    @cached_property
    def attempts(self) -> list[Attempt]:
        return attempts_of(self.entries)

    @cached_property
    def findings(self) -> dict[str, Any]:
        """Of the answer that achieved it, with their prose; empty if none did, or if erased."""
        achieved = (each.event for each in self.entries if type(each.event) is e.GoalAchieved)
        return next(map(findings_of, achieved), {})

    def decider(self, key: str | None = None) -> Entry:
        return decider_of(self.entries, key)


def decider_of(entries: Sequence[Entry], key: str | None = None) -> Entry:
    """The entry of the accepted answer, or of the step that last settled `key`."""
    for entry in reversed(entries):
        event = entry.event
        if type(event) is e.AnswerAccepted:
            return entry
        if type(event) is e.StepAccepted and (entry.erased or key in (None, event.key)):
            return entry
    return entries[-1]


def stories_of(commits: Sequence[Commit], *, erased: bool = False) -> list[GoalStory]:
    """Of one thread's commits, from its first. Pass `erased` if they stop short of its erasure."""
    if not commits:
        return []
    thread = fold(ThreadState(commits[0].stream, erased=erased), records_of(commits))
    entries = list(entries_of(commits))
    own: dict[tuple[int, int | None], list[Entry]] = defaultdict(list)
    by_turn: dict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        own[entry.turn, entry.goal].append(entry)
        by_turn[entry.turn].append(entry)
    tools = [entry for entry in entries if type(entry.event) is e.ToolCalled]
    changes = {(c.turn, change.goal): change for c in commits for change in read_outcome(c).changes}
    return [
        GoalStory(
            thread, number, goal, own[number, index], by_turn[number], entries, tools,
            changes.get((number, index)),
        )
        for number, turn in thread.turns.items()
        for index, goal in enumerate(turn.goals)
    ]  # fmt: skip
