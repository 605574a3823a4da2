"""What one commit said of labels, decoded no further than a question across the store needs."""

from typing import NamedTuple

import msgspec

from goalstate.core import events as e
from goalstate.core.changes import Change
from goalstate.errors import DamagedLogError
from goalstate.log.commits import Commit, read_events, read_outcome


class Said(NamedTuple):
    change: Change
    label: str
    applies: bool
    confidence: float | None
    justification: str | None

    @property
    def rank(self) -> float:
        """Its confidence or, with none, more than any."""
        return 2.0 if self.confidence is None else self.confidence


class _Grounds(msgspec.Struct, gc=False):
    label: str = ""
    # A custom goal's findings may hold anything here.
    confidence: object = None
    justification: object = None


class _Findings(msgspec.Struct, gc=False):
    label_decisions: tuple[_Grounds, ...] = ()


_read_findings = msgspec.json.Decoder(_Findings).decode
_NO_GROUNDS = _Grounds()


def said_in(commit: Commit) -> list[Said]:
    """Labels and values come from the outcome, so an erased commit still has them."""
    achieved = {each.goal: each for each in read_events(commit) if type(each) is e.GoalAchieved}
    said = []
    for change in read_outcome(commit).changes:
        grounds = _grounds(commit, achieved.get(change.goal)) if change.tags else {}
        for label, applies in change.tags.items():
            given = grounds.get(label, _NO_GROUNDS)
            sure, why = given.confidence, given.justification
            confidence = float(sure) if isinstance(sure, float | int) and 0 <= sure <= 1 else None
            said.append(Said(change, label, applies, confidence, why if type(why) is str else None))
    return said


def _grounds(commit: Commit, event: e.GoalAchieved | None) -> dict[str, _Grounds]:
    if event is None or commit.body is None:
        return {}
    try:
        found = _read_findings(event.findings or event.result)
    except ValueError as error:
        raise DamagedLogError(f"{commit.place}: its result is unreadable ({error})") from None
    return {each.label: each for each in found.label_decisions}
