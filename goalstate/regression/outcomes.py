"""How a thread ends today, beside how it was recorded."""

from collections.abc import Iterator
from typing import Any

from attrs import frozen
from msgspec import Raw

from goalstate.core import events as e
from goalstate.core.state import GoalState, ThreadState, TurnState
from goalstate.goals.problems import shorten
from goalstate.log.commits import encode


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
                subject = f"the result of {tool} in turn {number}"
                yield from _changed_results(subject, _result(old.result), _result(new.result))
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


def _changed_results(subject: str, old: Any, new: Any, path: str = "") -> Iterator[ChangedOutcome]:
    """The first place where they differ."""
    if old == new:
        return
    if type(old) is type(new) is dict:
        key = next(
            key for key in old | new if (key in old, old.get(key)) != (key in new, new.get(key))
        )
        if key in old and key in new:
            yield from _changed_results(subject, old[key], new[key], f"{path}.{key}")
            return
    if type(old) is type(new) is list and len(old) == len(new):
        index = next(index for index, item in enumerate(old) if item != new[index])
        yield from _changed_results(subject, old[index], new[index], f"{path}[{index}]")
        return
    shown = (shorten(encode(value).decode(), 400) for value in (old, new))
    yield ChangedOutcome(f"{subject}, at {path.lstrip('.')}" if path else subject, *shown)
