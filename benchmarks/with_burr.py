"""The work on Burr: an application for each turn, whose state is saved after each action."""

from typing import Any

from burr.core import ApplicationBuilder, State, action
from burr.core.graph import GraphBuilder
from burr.core.persistence import SQLitePersister

from benchmarks.ours import durable_sqlite
from benchmarks.work import VOCABULARY, Result, checked


@action(reads=[], writes=["dataset_id", "vocabulary", "status"])
def declare(state: State, dataset_id: str) -> State:
    return state.update(dataset_id=dataset_id, vocabulary=VOCABULARY, status="pending")


@action(reads=["vocabulary"], writes=["decisions", "status"])
def record(state: State, answer: dict[str, Any]) -> State:
    return state.update(decisions=checked(answer, state["vocabulary"]), status="achieved")


class Burr:
    name = "Burr"

    def __init__(self, path: str) -> None:
        self.persister = SQLitePersister(path, connection=durable_sqlite(path))
        self.persister.initialize()
        builder = GraphBuilder().with_actions(declare, record)
        self.graph = builder.with_transitions(("declare", "record")).build()

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> str:
        builder = ApplicationBuilder().with_graph(self.graph).with_entrypoint("declare")
        app = builder.with_state_persister(self.persister).build()
        app.step(inputs={"dataset_id": dataset_id})
        app.step(inputs={"answer": answer})
        return app.uid

    def load(self, identity: str) -> list[str]:
        state = self.persister.load(None, identity)["state"]
        return Result(label_decisions=state["decisions"]).applied_labels

    def close(self) -> None:
        self.persister.cleanup()
