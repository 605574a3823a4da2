"""The work on eventsourcing: as its tutorial writes it, and tuned."""

from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

import msgspec
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import Transcoder
from eventsourcing.utils import get_topic

from benchmarks.work import VOCABULARY, Job, Result, checked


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

    @event("Answered")
    def answer(self, decisions: list[dict[str, Any]]) -> None:
        self.decisions = decisions
        self.status = "achieved"


class Eventsourcing:
    """An event for each decision. It sets WAL itself, and SQLite's default is `FULL`."""

    name = "eventsourcing"
    settings: dict[str, str] = {}

    def __init__(self, location: str) -> None:
        self.app = Application(env=_database(location) | self.settings)

    def record(self, triage: Triage, answer: dict[str, Any]) -> Triage:
        for decision in checked(answer, triage.vocabulary):
            triage.decide(decision)
        triage.achieve()
        return triage

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> UUID:
        triage = Triage(dataset_id, VOCABULARY)
        self.app.save(triage)
        self.app.save(self.record(triage, answer))
        return triage.id

    def batch(self, jobs: list[Job]) -> list[UUID]:
        triages = [self.record(Triage(dataset, VOCABULARY), answer) for dataset, answer in jobs]
        self.app.save(*triages)
        return [triage.id for triage in triages]

    def load(self, identity: UUID) -> list[str]:
        return Result(label_decisions=self.app.repository.get(identity).decisions).applied_labels

    def close(self) -> None:
        self.app.close()


class FastTranscoder(Transcoder):
    def encode(self, obj: Any) -> bytes:
        return msgspec.json.encode(obj)

    def decode(self, data: bytes) -> Any:
        return msgspec.json.decode(data)


class TunedEventsourcing(Eventsourcing):
    """One event for an answer, and a fast transcoder."""

    name = "eventsourcing, tuned"
    settings = {"TRANSCODER_TOPIC": get_topic(FastTranscoder)}

    def record(self, triage: Triage, answer: dict[str, Any]) -> Triage:
        triage.answer(checked(answer, triage.vocabulary))
        return triage


def _database(location: str) -> dict[str, str]:
    if "://" not in location:
        settings = {"SQLITE_DBNAME": location, "SQLITE_LOCK_TIMEOUT": "60"}
        return {"PERSISTENCE_MODULE": "eventsourcing.sqlite"} | settings
    url = urlsplit(location)
    return {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "POSTGRES_DBNAME": url.path[1:],
        "POSTGRES_HOST": str(url.hostname),
        "POSTGRES_PORT": str(url.port),
        "POSTGRES_USER": str(url.username),
        "POSTGRES_PASSWORD": url.password or "",
    }
