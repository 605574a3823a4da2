"""What one goal decided about one label, dataset event or summary, and on what grounds."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from attrs import field, frozen
from pydantic_core import from_json

from goalstate.core import events as e
from goalstate.core.lifecycle import GoalStatus
from goalstate.projections.datasets import DatasetEvent, events_of
from goalstate.projections.history import Attempt, Entry, ToolCall, tool_calls_of
from goalstate.projections.stories import GoalStory


class _Listed(NamedTuple):
    """Where an answer lists its items, and the field that names each."""

    field: str
    key: str


_LABELS, _EVENTS = _Listed("label_decisions", "label"), _Listed("events", "name")


class Standing(StrEnum):
    COUNTED = "counted"  # its goal was achieved, in a live thread
    NOT_LIVE = "not_live"  # achieved, but in a fork or an imported transcript
    FAILED = "failed"
    PENDING = "pending"


@frozen(kw_only=True)
class Decision:
    thread_id: str
    turn: int
    goal: int
    goal_type: str
    standing: Standing
    failure: str | None
    erased: bool
    stamp: int | None
    asked_by: str | None
    actor: str | None  # who decided
    at: datetime
    seq: int
    declaration: dict[str, Any]
    meaning: str | None = None  # in the vocabulary of that day
    applies: bool | None = None  # None if the goal ended with no proposal
    justification: str | None = None
    confidence: float | None = None
    summary: str | None = None
    event: DatasetEvent | None = None
    result: Any = None
    evidence: list[ToolCall]  # those cited
    tool_calls: list[ToolCall]  # all in its turn before it
    notes: list[dict[str, Any]]  # of its turn before it: models, token usage
    rejected: list[Attempt]
    replaced: list[dict[str, Any]] = field(factory=list)  # earlier steps on the same label


def label_decision(story: GoalStory, label: str) -> Decision | None:
    """None if the goal had nothing to do with the label."""
    meaning = _vocabulary(story, "label").get(label)
    steps = [
        e.plain(step.item) | {"actor": entry.actor, "at": entry.at, "seq": entry.seq}
        for entry in story.entries
        if type(step := entry.event) is e.StepAccepted and step.key == label
    ]
    if story.state.status is GoalStatus.ACHIEVED:
        entry, item = story.decider(label), _item_for(_LABELS, label, story.findings, exact=True)
        if story.change and label in story.change.tags:
            item = item | {"applies": story.change.tags[label]}
        if not item:
            return None
    else:
        entry, item = _last_proposal(story, _LABELS, label)
        if not item and meaning is None:
            return None
    return _decision(
        story,
        entry,
        _typed(item, "evidence", list),
        meaning=meaning,
        applies=_typed(item, "applies", bool),
        justification=_typed(item, "justification", str),
        confidence=_typed(item, "confidence", int, float),
        replaced=[step for step in steps if step["seq"] < entry.seq],
    )


def labels_of(story: GoalStory) -> set[str]:
    return {
        *_vocabulary(story, "label"),
        *(story.change.tags if story.change else ()),
    }


def spelling_of(given: str, labels: set[str]) -> str | None:
    """The label as it was declared, if only one can be meant."""
    if given in labels:
        return given
    alike = [each for each in labels if each.casefold() == given.casefold()]
    return alike[0] if len(alike) == 1 else None


def summary_decision(story: GoalStory) -> Decision | None:
    summary = story.findings.get("summary")
    changed = story.change is not None and story.change.summary
    if summary is None and not changed and story.state.declared.goal_type != "dataset_summary":
        return None
    achieved = story.state.status is GoalStatus.ACHIEVED
    meaning = story.declaration.get("summary_format_spec_prompt")
    entry = story.decider() if achieved else story.entries[-1]
    return _decision(story, entry, None, meaning=meaning, summary=summary, applies=achieved or None)


def dataset_events_of(story: GoalStory) -> list[DatasetEvent]:
    if story.change is None:
        return []
    return list(events_of(story.thread.thread_id, story.turn, story.change, story.findings))


def event_decision(story: GoalStory, index: int, event: DatasetEvent) -> Decision:
    steps: list[Entry] = []
    for entry in story.entries:
        if type(entry.event) is e.StepAccepted:
            steps.append(entry)
        elif type(entry.event) is e.EffectRefused:
            steps.clear()
    items = story.findings.get("events")
    return _decision(
        story,
        steps[index] if index < len(steps) else story.decider(),
        items[index].get("evidence") if items else None,
        meaning=_vocabulary(story, "event").get(event.name),
        applies=True,
        justification=event.description,
        event=event,
    )


def event_names_of(story: GoalStory) -> set[str]:
    return set(_vocabulary(story, "event"))


def event_name_decision(story: GoalStory, name: str) -> Decision | None:
    """Whether the goal marked any event of this name. None if it was not asked to."""
    if (meaning := _vocabulary(story, "event").get(name)) is None:
        return None
    if story.state.status is GoalStatus.ACHIEVED:
        marked = bool(_item_for(_EVENTS, name, story.findings))
        return _decision(story, story.decider(), None, meaning=meaning, applies=marked)
    entry, item = _last_proposal(story, _EVENTS, name)
    cited = _typed(item, "evidence", list)
    return _decision(story, entry, cited, meaning=meaning, applies=bool(item) or None)


def goal_decision(story: GoalStory) -> Decision:
    achieved = story.state.status is GoalStatus.ACHIEVED
    entry = story.decider() if achieved else story.entries[-1]
    return _decision(
        story, entry, None, applies=achieved or None, result=e.plain(story.state.result)
    )


def _decision(story: GoalStory, entry: Entry, cited: list[Any] | None, **content: Any) -> Decision:
    before, state = [each for each in story.turn_entries if each.seq < entry.seq], story.state
    ordinals = sorted({ordinal for ordinal in cited or () if type(ordinal) is int and ordinal > 0})
    seen = (each for ordinal in ordinals for each in story.tool_entries[ordinal - 1 : ordinal])
    return Decision(
        thread_id=story.thread.thread_id,
        turn=story.turn,
        goal=story.index,
        goal_type=state.declared.goal_type,
        standing=_standing(story),
        failure=str(state.failure) if state.failure else None,
        erased=story.thread.erased,
        stamp=story.change.stamp if story.change else None,
        asked_by=story.entries[0].actor,
        actor=entry.actor,
        at=entry.at,
        seq=entry.seq,
        declaration=story.declaration,
        evidence=tool_calls_of(each for each in seen if each.seq < entry.seq),
        tool_calls=tool_calls_of(before),
        notes=[each.data for each in before if each.type == "noted"],
        rejected=[attempt for attempt in story.attempts if not attempt.accepted],
        **content,
    )


def _standing(story: GoalStory) -> Standing:
    if story.state.status is not GoalStatus.ACHIEVED:
        return Standing(story.state.status.value)
    return Standing.COUNTED if story.thread.origin is e.Origin.LIVE else Standing.NOT_LIVE


def _proposals(story: GoalStory, field: str) -> Iterator[tuple[Entry, Any]]:
    """What was said in time in a goal that was not achieved, however it fared; the last first."""
    for attempt in reversed(story.attempts):
        entry = story.thread_entries[attempt.seq - 1]
        with suppress(ValueError):
            said = from_json(attempt.submitted or "", allow_partial=True)
            if type(entry.event) is not e.AnswerRefused:
                yield entry, {field: [said]} if attempt.form == "step" else said


def _last_proposal(story: GoalStory, listed: _Listed, name: str) -> tuple[Entry, dict[str, Any]]:
    for entry, answer in _proposals(story, listed.field):
        if item := _item_for(listed, name, answer):
            return entry, item
    return story.entries[-1], {}


def _item_for(listed: _Listed, name: str, answer: Any, *, exact: bool = False) -> dict[str, Any]:
    items = answer.get(listed.field) if isinstance(answer, dict) else None
    for item in items if isinstance(items, list) else ():
        given = item.get(listed.key) if isinstance(item, dict) else None
        if given == name or (not exact and str(given).casefold() == name.casefold()):
            return dict(item)
    return {}


def _vocabulary(story: GoalStory, kind: str) -> dict[str, str]:
    """A custom goal may use the field's name for something else."""
    entries = _typed(story.declaration, f"{kind}_vocabulary", dict) or {}
    return {name: meaning for name, meaning in entries.items() if type(meaning) is str}


def _typed(item: dict[str, Any], name: str, *types: type) -> Any:
    """A rejected proposal may hold anything."""
    return item[name] if type(item.get(name)) in types else None
