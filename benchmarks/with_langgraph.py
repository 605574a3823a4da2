"""The work on LangGraph: a graph of two nodes, checkpointed to SQLite before each next step."""

from typing import Any, TypedDict
from uuid import uuid4

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from benchmarks.ours import durable_sqlite
from benchmarks.work import VOCABULARY, Result, checked


class Triage(TypedDict, total=False):
    dataset_id: str
    vocabulary: dict[str, str]
    decisions: list[dict[str, Any]]
    status: str


def declare(state: Triage) -> Triage:
    return {"vocabulary": VOCABULARY, "status": "pending"}


def record(state: Triage, runtime: Any) -> Triage:
    return {"decisions": checked(runtime.context, state["vocabulary"]), "status": "achieved"}


class LangGraph:
    name = "LangGraph"

    def __init__(self, path: str) -> None:
        self.saver = SqliteSaver(durable_sqlite(path))
        builder = StateGraph(Triage).add_sequence([declare, record]).add_edge(START, "declare")
        self.graph = builder.compile(checkpointer=self.saver)

    def turn(self, dataset_id: str, answer: dict[str, Any]) -> dict[str, Any]:
        config = {"configurable": {"thread_id": str(uuid4())}}
        self.graph.invoke({"dataset_id": dataset_id}, config, context=answer, durability="sync")
        return config

    def load(self, identity: dict[str, Any]) -> list[str]:
        state = self.saver.get(identity)["channel_values"]
        return Result(label_decisions=state["decisions"]).applied_labels

    def close(self) -> None:
        self.saver.conn.close()
