"""How a thread ends today, beside how it was recorded."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from attrs import frozen
from msgspec import Raw

from goalstate.core import events as e
from goalstate.core.state import GoalState, ThreadState, TurnState
from goalstate.goals.problems import path_text, shorten
from goalstate.log.commits import encode
from goalstate.regression.changed_values import changed_values


@frozen
class ChangedOutcome:
    subject: str
    recorded: str
    today: str


def changed_outcomes(recorded: ThreadState, today: ThreadState) -> Iterator[ChangedOutcome]:
    for number, turn in recorded.turns.items():
        if number not in today.turns:
            yield ChangedOutcome(f"turn {number}", _status(turn), "never opened")
            continue
        now = today.turns[number]
        before, after = ({g.declared.tool: g for g in each.goals} for each in (turn, now))
        for tool in before | after:
            old, new = before.get(tool), after.get(tool)
            if _status(old) != _status(new):
                yield ChangedOutcome(f"goal {tool} of turn {number}", _status(old), _status(new))
            elif old and new and old.result != new.result:
                yield from _first_change(f"the result of {tool} in turn {number}", old, new)
        if _status(turn) != _status(now):
            yield ChangedOutcome(f"turn {number}", _status(turn), _status(now))


def _status(state: TurnState | GoalState | None) -> str:
    """Of a turn or a goal, with its failure's code and not our wording of it."""
    if state is None:
        return "not declared"
    return f"{state.status} ({state.failure.code})" if state.failure else str(state.status)


def _result(raw: Raw) -> Any:
    match result := e.plain(raw):
        case {"label_decisions": [*decisions]}:  # in the vocabulary's order, which decides nothing
            return result | {"label_decisions": sorted(decisions, key=encode)}
    return result


def _first_change(subject: str, old: GoalState, new: GoalState) -> Iterator[ChangedOutcome]:
    """Prose counts, unlike in a diff: the answers are the same, so only a rule can change it."""
    for path, *values in islice(changed_values(_result(old.result), _result(new.result)), 1):
        shown = (shorten(encode(value).decode(), 400) for value in values)
        yield ChangedOutcome(f"{subject}, at {path_text(path)}" if path else subject, *shown)
