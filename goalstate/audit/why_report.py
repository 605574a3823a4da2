"""The answer to a why, as a value."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from attrs import field, frozen

from goalstate.audit.decisions import Decision, Standing
from goalstate.audit.erasure import Erasure
from goalstate.projections.datasets import Review
from goalstate.projections.history import Attempt, ToolCall

Kind = Literal["label", "event", "summary", "goal"]


class Finding(StrEnum):
    APPLIED = "applied"
    DECIDED_AGAINST = "decided_against"
    PENDING = "pending"
    PROPOSED_IN_FAILED_GOAL = "proposed_in_failed_goal"
    ASKED_IN_FAILED_GOAL = "asked_in_failed_goal"  # and nobody proposed that it applies
    NOT_LIVE = "not_live"  # decided only in a fork or an imported transcript
    NEVER_CONSIDERED = "never_considered"


_WHY_NOT = {
    Finding.DECIDED_AGAINST: "it was decided against",
    Finding.PENDING: "its goal is still pending",
    Finding.PROPOSED_IN_FAILED_GOAL: "it was proposed in a goal that failed",
    Finding.ASKED_IN_FAILED_GOAL: "the goal that considered it failed",
    Finding.NOT_LIVE: "it was decided only in a fork or a transcript",
    Finding.NEVER_CONSIDERED: "it was never considered",
}


@frozen(kw_only=True)
class Why:
    dataset_id: str | None
    kind: Kind
    subject: str
    finding: Finding
    applied: bool
    decision: Decision | None  # the agents' decision that stands or, with none, the last try
    earlier: list[Decision]  # counted, and outranked by `decision`
    later: list[Decision]  # counted, and made after the moment asked about
    uncounted: list[Decision]  # in goals that failed, are pending or are not live
    ruling: Review | None = None  # it outranks `decision`
    reviews: list[Review] = field(factory=list)
    erasures: list[Erasure]
    known: list[str] = field(factory=list)  # what was considered, when the subject never was
    commits_checked: int
    caveat: str | None = None

    @property
    def headline(self) -> str:
        """The answer in one sentence."""
        if self.kind == "goal" and self.decision:
            status = "achieved" if self.decision.applies else self.decision.standing
            return f"Goal {self.subject}: {status}"
        subject = "A summary" if self.kind == "summary" else self.subject
        if self.applied:
            by = " by a reviewer's ruling" if self.ruling else ""
            return f"{subject} is on {self.dataset_id}{by}"
        if not self.commits_checked:
            return f"No goal was ever declared on a dataset {self.dataset_id}: never considered"
        because = _WHY_NOT[self.finding] + " by a reviewer" * bool(self.ruling)
        return f"{subject} is not on {self.dataset_id}: {because}"

    @property
    def decisions(self) -> list[Decision]:
        """Every counted decision, from the lowest rank to the highest."""
        stands = self.decision and self.decision.standing is Standing.COUNTED
        return [*self.earlier, *([self.decision] if self.decision and stands else []), *self.later]

    @property
    def justification(self) -> str | None:
        """The grounds for `applied`: the reviewer's reason, or else the agent's."""
        if self.ruling:
            return self.ruling.reason
        return self.decision.justification if self.decision else None

    @property
    def confidence(self) -> float | None:
        if self.ruling:
            return None
        return self.decision.confidence if self.decision else None

    @property
    def actor(self) -> str | None:
        if self.ruling:
            return self.ruling.reviewer
        return self.decision.actor if self.decision else None

    @property
    def at(self) -> datetime | None:
        if self.ruling:
            return self.ruling.at
        return self.decision.at if self.decision else None

    @property
    def meaning(self) -> str | None:
        return self.decision.meaning if self.decision else None

    @property
    def evidence(self) -> list[ToolCall]:
        """The tool calls cited or, where none is, those of its turn before the decision."""
        return (self.decision.evidence or self.decision.tool_calls) if self.decision else []

    @property
    def rejected(self) -> list[Attempt]:
        return self.decision.rejected if self.decision else []
