"""The same work through each interface. The servers and commands are processes of their own.

Every interface has `turn`, which returns the thread's id; `why`, which says whether a label
applies; and `read`, which gives the type of a thread's last entry.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any
from xml.etree import ElementTree

import httpx2
from mcp import Client, StdioServerParameters

from benchmarks.measure import Table
from goalstate import AsyncStore, DatasetTriageGoal, Store

COMMAND = [sys.executable, "-m", "goalstate"]
LABELS = 10, 50
Data = dict[str, Any]


def work(number: int, labels: int) -> tuple[Data, Data]:
    """A goal's fields, and an answer in which `label-0` applies for odd numbers."""
    vocabulary = {f"label-{each}": f"Signal {each} passed its limit." for each in range(labels)}
    grounds = {"justification": f"Checked the signals of run {number}.", "confidence": 0.9}
    decisions = [
        {"label": label, "applies": (number + index) % 2 == 1} | grounds
        for index, label in enumerate(vocabulary)
    ]
    goal = {"dataset_id": f"ds_{number}", "label_vocabulary": vocabulary}
    return goal, {"label_decisions": decisions}


class Sync:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def turn(self, goal: Data, answer: Data) -> str:
        thread = self.store.start(goals=[DatasetTriageGoal(**goal)])
        thread.goals[0].submit(answer)
        return thread.thread_id

    async def why(self, dataset_id: str) -> bool:
        return self.store.why(dataset_id, "label-0").applied

    async def read(self, thread_id: str) -> str:
        return self.store.thread(thread_id).history()[-1].type


class Async:
    def __init__(self, store: AsyncStore) -> None:
        self.store = store

    async def turn(self, goal: Data, answer: Data) -> str:
        thread = await self.store.start(goals=[DatasetTriageGoal(**goal)])
        await thread.goals[0].submit(answer)
        return thread.thread_id

    async def why(self, dataset_id: str) -> bool:
        return (await self.store.why(dataset_id, "label-0")).applied

    async def read(self, thread_id: str) -> str:
        return (await (await self.store.thread(thread_id)).history())[-1].type


class Http:
    def __init__(self, client: httpx2.Client) -> None:
        self.client = client

    def ask(self, path: str, body: Data | None = None, **query: Any) -> Any:
        response = self.client.request("POST" if body else "GET", path, params=query, json=body)
        return response.raise_for_status().json()

    async def turn(self, goal: Data, answer: Data) -> str:
        thread = self.ask("start", {"goals": [{"goal_type": "dataset_triage"} | goal]})
        self.ask("submit", answer, thread_id=thread["thread_id"], goal=0)
        return thread["thread_id"]

    async def why(self, dataset_id: str) -> bool:
        return self.ask("why", dataset_id=dataset_id, subject="label-0")["applied"]

    async def read(self, thread_id: str) -> str:
        return self.ask("history", thread_id=thread_id)[-1]["type"]


class Mcp:
    """MCP works turns that others open, so the sync store opens each."""

    def __init__(self, client: Client, store: Store) -> None:
        self.client, self.store = client, store

    async def ask(self, tool: str, **arguments: Any) -> str:
        return (await self.client.call_tool(tool, arguments)).content[0].text

    async def turn(self, goal: Data, answer: Data) -> str:
        thread = self.store.start(goals=[DatasetTriageGoal(**goal)])
        tool = thread.goals[0].tool_name
        await self.ask("submit", thread_id=thread.thread_id, turn=1, goal=tool, answer=answer)
        return thread.thread_id

    async def why(self, dataset_id: str) -> bool:
        text = await self.ask("why", dataset_id=dataset_id, subject="label-0")
        return json.loads(text)["applied"]

    async def read(self, thread_id: str) -> str:
        return json.loads(await self.ask("history", thread_id=thread_id))["entries"][-1]["type"]


class Cli:
    def __init__(self, db: str) -> None:
        self.db, self.template = db, Path(f"{db}.json")

    def ask(self, *arguments: str, given: Data | None = None) -> Any:
        command = [*COMMAND, *arguments, "--json", "--db", self.db]
        return json.loads(subprocess.check_output(command, input=json.dumps(given), text=True))

    async def turn(self, goal: Data, answer: Data) -> str:
        goals = [{"goal_type": "dataset_triage"} | goal]
        self.template.write_text(json.dumps({"name": "triage", "goals": goals}))
        thread_id = self.ask("launch", str(self.template))["thread_id"]
        self.ask("submit", thread_id, "-", given=answer)
        return thread_id

    async def why(self, dataset_id: str) -> bool:
        return self.ask("why", dataset_id, "label-0")["applied"]

    async def read(self, thread_id: str) -> str:
        return self.ask("replay", thread_id)["entries"][-1]["type"]


def interfaces(table: Table, folder: Path, rounds: int) -> None:
    asyncio.run(_compare(table, str(folder / "store"), rounds))
    _playback(table, folder, 30 if rounds > 1 else 1)


async def _compare(table: Table, db: str, rounds: int) -> None:
    numbers = count()
    async with _opened(db) as opened:
        for labels in LABELS * rounds:
            for name, through in opened.items():
                times = 1 if name == "CLI" or rounds == 1 else 30
                jobs = [work(next(numbers), labels) for _ in range(times)]
                with table.timing(f"A turn of {labels} labels", name, times):
                    threads = [await through.turn(*each) for each in jobs]
                with table.timing(f"why, of {labels} labels", name, times):
                    applied = [await through.why(goal["dataset_id"]) for goal, _ in jobs]
                with table.timing(f"A thread's history, of {labels} labels", name, times):
                    ends = {await through.read(each) for each in threads}
                expected = [answer["label_decisions"][0]["applies"] for _, answer in jobs]
                if (applied, ends) != (expected, {"turn_completed"}):
                    raise AssertionError(f"{name} gave another result")


@asynccontextmanager
async def _opened(db: str) -> AsyncIterator[dict[str, Any]]:
    serve = [*COMMAND, "serve", "--allow-writes", "--port", "0", "--db", db]
    mcp = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp", "--db", db])
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(db))
        server = stack.enter_context(subprocess.Popen(serve, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        _, link, token = (server.stdout.readline().split()[-1] for _ in range(3))
        api, login = f"{link.partition('?')[0]}api/", {"Authorization": f"Bearer {token}"}
        http = httpx2.Client(base_url=api, headers=login, timeout=60, trust_env=False)
        yield {
            "sync": Sync(store),
            "async": Async(await stack.enter_async_context(AsyncStore(db))),
            "HTTP": Http(stack.enter_context(http)),
            "MCP": Mcp(await stack.enter_async_context(Client(mcp)), store),
            "CLI": Cli(db),
        }


_TESTS = """
import pytest
from goalstate import DatasetTriageGoal

@pytest.mark.parametrize("repeat", range({repeats}))
@pytest.mark.parametrize("goal, answer", {jobs!r}, ids={names!r})
def test_turn(goalstate, goal, answer, repeat):
    thread = goalstate.store.start(goals=[DatasetTriageGoal(**goal)])
    thread.run(goalstate.agent(lambda turn: turn.goals[0].submit(answer)))
    assert "label-0" in thread.goals[0].result.applied_labels
"""


def _playback(table: Table, folder: Path, repeats: int) -> None:
    """A whole test, as pytest times it: loading the recording, playing it, and tearing down."""
    jobs, names = [work(1, labels) for labels in LABELS], [*map(str, LABELS)]
    (folder / "test_turn.py").write_text(_TESTS.format(repeats=repeats, jobs=jobs, names=names))
    (folder / "pytest.ini").touch()  # so that no project's settings apply
    for option in "--goalstate-record", "--junitxml=times.xml":
        command = [sys.executable, "-m", "pytest", "test_turn.py", option]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    tests = [each.attrib for each in ElementTree.parse(folder / "times.xml").iter("testcase")]
    for labels in LABELS:
        seconds = median(float(each["time"]) for each in tests if f"[{labels}-" in each["name"])
        table.add(f"A turn of {labels} labels (µs)", "a test, played back", seconds * 1e6)
