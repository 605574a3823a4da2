"""The work on DBOS: a workflow of two steps, on its SQLite system database."""

from typing import Any
from uuid import uuid4

from dbos import DBOS, SetWorkflowID

from benchmarks.ours import durable_sqlite
from benchmarks.work import VOCABULARY, Result, checked


@DBOS.step()
def declare(dataset_id: str) -> dict[str, str]:
    return VOCABULARY


@DBOS.step()
def record(answer: dict[str, Any], vocabulary: dict[str, str]) -> list[dict[str, Any]]:
    return checked(answer, vocabulary)


@DBOS.workflow()
def triage(dataset_id: str, answer: dict[str, Any]) -> list[dict[str, Any]]:
    return record(answer, declare(dataset_id))


class Dbos:
    name = "DBOS"

    def __init__(self, path: str) -> None:
        durable_sqlite(path).close()  # WAL mode stays with the file
        url = f"sqlite:///{path}"
        DBOS(config={"name": "triage", "system_database_url": url, "log_level": "ERROR"})
        DBOS.launch()

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> str:
        with SetWorkflowID(identity := str(uuid4())):
            triage(dataset_id, answer)
        return identity

    def load(self, identity: str) -> list[str]:
        return Result(label_decisions=DBOS.get_result(identity)).applied_labels

    def close(self) -> None:
        DBOS.destroy()
