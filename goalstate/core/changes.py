"""The one generic form in which achieved goals change datasets."""

from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goalstate.core.events import Event, GoalAchieved, Int64


class Span(Struct, frozen=True, omit_defaults=True, gc=False):
    """A dataset event without its prose."""

    name: str
    start_time: int
    end_time: int
    tags: tuple[str, ...] = ()


class Change(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a goal did to a dataset, without its prose. This outlives erasure."""

    goal: int
    dataset: str
    stamp: Int64
    collection: str | None = None
    tags: dict[str, bool] = {}
    events: tuple[Span, ...] = ()
    summary: bool = False


class _Decided(Struct, gc=False):
    label: str
    applies: bool


class _Findings(Struct, gc=False):
    label_decisions: tuple[_Decided, ...] = ()
    events: tuple[Span, ...] = ()
    summary: str | None = None


_read_findings = msgspec.json.Decoder(_Findings).decode


def change_of(event: GoalAchieved, dataset: str) -> Change:
    found = _read_findings(event.findings or event.result)
    tags = {decision.label: decision.applies for decision in found.label_decisions}
    has_summary = found.summary is not None
    return Change(
        event.goal, dataset, event.stamp, event.collection, tags, found.events, has_summary
    )


def stamp_changes(events: list[Event], highest_stamp: Callable[[str], int]) -> None:
    """Raise each stamp past its dataset's highest, so that clock skew cannot reorder decisions."""
    highest: dict[str, int] = {}
    for index, event in enumerate(events):
        if type(event) is GoalAchieved and (dataset := event.dataset) is not None:
            stamp = max(event.stamp, (highest.get(dataset) or highest_stamp(dataset)) + 1)
            highest[dataset] = stamp
            if stamp != event.stamp:
                events[index] = replace(event, stamp=stamp)
