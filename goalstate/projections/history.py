"""A thread's entries, and the attempts and tool calls among them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec
from attrs import evolve, frozen

from goalstate.core import events as e
from goalstate.core.verdicts import problem_lines
from goalstate.goals.problems import Problem
from goalstate.log.commits import Commit, encode, read_events
from goalstate.times import to_datetime


@frozen
class Entry:
    """One event, with where it stands in its thread, and who recorded it and when."""

    thread_id: str
    seq: int
    turn: int
    at: datetime
    actor: str | None
    event: e.Event
    erased: bool = False

    @property
    def type(self) -> str:
        return self.event.type

    @property
    def goal(self) -> int | None:
        return getattr(self.event, "goal", None)

    @property
    def data(self) -> dict[str, Any]:
        """The event's fields, as plain data."""
        fields: dict[str, Any] = msgspec.json.decode(encode(self.event))
        del fields["type"]
        return fields


@frozen
class Attempt:
    """One try at a goal. `submitted` is the text as it came, and None for `finish()`."""

    seq: int
    at: datetime
    actor: str | None
    form: e.Form
    accepted: bool
    submitted: str | None
    problems: tuple[Problem, ...]

    @property
    def feedback(self) -> str:
        return problem_lines(self.problems)


@frozen
class ToolCall:
    ordinal: int
    name: str
    arguments: Any
    result: Any
    failed: bool
    seq: int
    at: datetime
    actor: str | None


def entries_of(commits: Iterable[Commit]) -> Iterator[Entry]:
    for commit in commits:
        at, erased = to_datetime(commit.at), commit.body is None
        for seq, event in enumerate(read_events(commit), commit.seq):
            yield Entry(commit.stream, seq, commit.turn, at, commit.actor, event, erased)


def tool_calls_of(entries: Iterable[Entry]) -> list[ToolCall]:
    return [
        ToolCall(
            call.ordinal, call.name, e.plain(call.arguments), e.plain(call.result), call.failed,
            entry.seq, entry.at, entry.actor,
        )
        for entry in entries
        if type(call := entry.event) is e.ToolCalled
    ]  # fmt: skip


def attempts_of(entries: Sequence[Entry]) -> list[Attempt]:
    """The attempts among one goal's entries."""
    attempts: list[Attempt] = []
    unsettled = 0
    for index, entry in enumerate(entries):
        event, by = entry.event, (entry.seq, entry.at, entry.actor)
        if isinstance(event, e.Unaccepted):
            submitted = None if event.form == "finish" else event.submitted
            attempts.append(Attempt(*by, event.form, False, submitted, event.problems))
        elif isinstance(event, e.StepAccepted):
            submitted = event.submitted or bytes(event.item).decode()
            attempts.append(Attempt(*by, "step", True, submitted, ()))
        elif isinstance(event, e.AnswerAccepted):
            # What equals its result is stored once, in the entry that follows.
            after = entries[index + 1 : index + 2]
            result = b"".join(getattr(each.event, "result", b"") for each in after).decode()
            submitted = None if event.form == "finish" else event.submitted or result
            attempts.append(Attempt(*by, event.form, True, submitted, ()))
        elif isinstance(event, e.EffectRequested):
            unsettled = len(attempts) - 1
        elif isinstance(event, e.EffectRefused):
            attempts[unsettled] = evolve(
                attempts[unsettled], accepted=False, problems=event.problems
            )
    return attempts
