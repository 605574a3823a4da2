"""The same work on eventsourcing, as its tutorial writes it: an aggregate and an application."""

from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from pydantic import BaseModel, ConfigDict, Field

from benchmarks.work import VOCABULARY


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    label: str
    applies: bool
    justification: str = Field(min_length=1)
    confidence: float = Field(ge=0, le=1)


class Result(BaseModel):
    label_decisions: list[Decision]


class Triage(Aggregate):
    @event("Declared")
    def __init__(self, dataset_id: str, vocabulary: dict[str, str]) -> None:
        self.dataset_id = dataset_id
        self.vocabulary = vocabulary
        self.decisions: list[dict[str, Any]] = []
        self.status = "pending"

    @event("LabelDecided")
    def decide(self, decision: dict[str, Any]) -> None:
        self.decisions.append(decision)

    @event("Achieved")
    def achieve(self) -> None:
        self.status = "achieved"


class Eventsourcing:
    def __init__(self, path: str) -> None:
        self.app = Application(
            env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path}
        )

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> UUID:
        triage = Triage(dataset_id, VOCABULARY)
        self.app.save(triage)
        decisions = Result.model_validate(answer).label_decisions
        if sorted(each.label for each in decisions) != sorted(triage.vocabulary):
            raise ValueError("each label must be decided exactly once")
        for decision in decisions:
            triage.decide(decision.model_dump())
        triage.achieve()
        self.app.save(triage)
        return triage.id

    def load(self, identity: UUID) -> list[str]:
        result = Result(label_decisions=self.app.repository.get(identity).decisions)
        return [each.label for each in result.label_decisions if each.applies]

    def close(self) -> None:
        self.app.close()
