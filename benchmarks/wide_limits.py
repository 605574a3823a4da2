"""Input past each stated limit, through the interfaces that take it, under a cap on memory.

A case is what the refusal must say, then for each interface a call that returns what it was told.
Limits that cut something short, and refuse no input, are left to the tests.
"""

import asyncio
import json
import os
import resource
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp import Client

from benchmarks.measure import Table
from benchmarks.wide import Work, apart, web
from goalstate import AsyncStore, CreateEventsGoal, GoalstateError, Store, Template
from goalstate import limits as stated
from goalstate.agents.csv_queries import CsvTable
from goalstate.cli.main import main
from goalstate.servers.mcp import mcp_server
from goalstate.servers.temporal_workflow import Batch

CAP = 1 << 30  # of address space, beyond what the process has with its libraries loaded
DB, THREAD, TOOL = "goalstate.db", "open", "submit_create_events"
Make = Callable[[], Any]  # the input is made in the process that is measured
Calls = dict[str, Callable[[], object]]


def cli(*arguments: object) -> str:
    with redirect_stdout(told := StringIO()), redirect_stderr(told), suppress(SystemExit):
        main([*map(str, arguments), "--db", DB])
    return told.getvalue()


def http(path: str, body: str) -> str:
    return web(Store(DB)).post(f"/api/{path}", content=body).text


async def mcp(tool: str, **arguments: Any) -> object:
    async with Client(mcp_server(Store(DB))) as client:
        return await client.call_tool(tool, {"thread_id": THREAD, "turn": 1} | arguments)


async def submit_async(answer: str) -> str:
    async with AsyncStore(DB) as store:
        return (await (await store.thread(THREAD)).goals[0].submit(answer)).feedback


def saved(name: str, text: str = "", size: int = 0) -> str:
    """Filled to `size` with zeros, which take no room on the disk."""
    Path(name).write_text(text)
    os.truncate(name, max(size, len(text)))
    return name


def answer(make: Make) -> Calls:
    return {
        "sync": lambda: Store(DB).thread(THREAD).goals[0].submit(make()).feedback,
        "async": lambda: asyncio.run(submit_async(make())),
        "HTTP": lambda: http(f"submit?thread_id={THREAD}&goal=0", make()),
        "MCP": lambda: asyncio.run(mcp("submit", goal=TOOL, answer=make())),
        "CLI": lambda: cli("submit", THREAD, saved("answer.json", make())),
    }


def tool_result(make: Make) -> Calls:
    return {
        "sync": lambda: Store(DB).thread(THREAD).turn.record_tool("read", {}, make()),
        "HTTP": lambda: http(
            f"record-tool?thread_id={THREAD}", json.dumps({"name": "read", "result": make()})
        ),
        "MCP": lambda: asyncio.run(mcp("record_evidence", name="read", result=make())),
    }


def declared(copies: int = 1, **fields: Any) -> Calls:
    goal = {"goal_type": "create_events", "dataset_id": "ds", "event_vocabulary": {"a": "A."}}
    goals = [goal | {"dataset_id": f"ds_{number}"} | fields for number in range(copies)]
    return {
        "sync": lambda: Store(DB).launch(Template("t", goals=goals), {}),
        "HTTP": lambda: http("start", json.dumps({"goals": goals})),
        "CLI": lambda: cli("launch", saved("t.json", json.dumps({"name": "t", "goals": goals}))),
    }


def events(count: int, **fields: Any) -> str:
    event = json.dumps({"name": "a", "start_time": 1, "end_time": 2} | fields)
    return f'{{"events": [{",".join([event] * count)}]}}'


def launch(*options: object) -> str:
    template = "{name: t, message: '{{id}}', variables: {id: {}}}"
    return cli("launch", saved("t.yaml", template), *options)


def aliases() -> str:
    """A few lines that stand for a billion values."""
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 10)]
    return saved("t.yaml", "\n".join(["a0: &a0 x", *lines]))


def long_line() -> str:
    Store(DB).export("bundle.jsonl")
    header = Path("bundle.jsonl").read_text().splitlines(keepends=True)[0]
    return saved("bundle.jsonl", header, 4 * CAP)


def huge(name: str) -> str:
    return saved(name, size=4 * CAP)


def past(limit: int) -> str:
    return "x" * (limit + 1)


CASES: dict[str, tuple[object, Calls]] = {
    "An answer's size": ("16 MiB", answer(lambda: past(stated.MAX_BYTES))),
    "An answer's depth": ("64 levels", answer(lambda: "[" * 1_000_000)),
    "Dataset events": ("at most 100000 ", answer(lambda: events(stated.MAX_DATASET_EVENTS + 1))),
    "A list": ("at most 1000 ", answer(lambda: events(1, tags=[0] * 5_000_000))),
    "A tool result": ("16 MiB", tool_result(lambda: past(stated.MAX_BYTES))),
    "Goals": ("at most 100", declared(stated.MAX_GOALS + 1)),
    "An id": (256, declared(dataset_id=past(stated.MAX_ID_LENGTH))),
    "A vocabulary": ("at most 50", declared(event_vocabulary={f"a{n}": "A." for n in range(51)})),
    "A name": ("at most 100", declared(event_vocabulary={past(stated.MAX_NAME_LENGTH): "A."})),
    "A description": (500, declared(event_vocabulary={"a": past(stated.MAX_DESCRIPTION_LENGTH)})),
    "A prompt": (4000, declared(event_focus_prompt=past(stated.MAX_PROMPT_LENGTH))),
    "A retry budget": (stated.MAX_RETRY_BUDGET, {
        "sync": lambda: Store(DB).start("Go.", retry_budget=10**9 - 1),
        "HTTP": lambda: http("start", '{"message": "Go.", "retry_budget": 999999999}'),
        "CLI": lambda: launch("--retry-budget", 10**9 - 1),
    }),
    "A template's size": ("1 MiB", {
        "sync": lambda: Template.load(huge("t.yaml")),
        "CLI": lambda: cli("launch", huge("t.yaml")),
    }),
    "A template's aliases": ("aliases", {
        "sync": lambda: Template.load(aliases()),
        "CLI": lambda: cli("launch", aliases()),
    }),
    "A bundle's line": ("256 MiB", {
        "sync": lambda: Store(long_line()),
        "CLI": lambda: cli("import", long_line()),
    }),
    "A key file": ("private key", {
        "sync": lambda: Store(DB).checkpoint(huge("a.key")),
        "CLI": lambda: cli("checkpoint", "--key", huge("a.key"), "--out", "signed"),
    }),
    "A batch's jobs": (stated.MAX_JOBS, {"CLI": lambda: launch("--jobs", stated.MAX_JOBS + 1)}),
    "A batch's rows": ("1,000,000 rows", {
        "CLI": lambda: launch("--each", saved("a.csv", "id\n" + "a\n" * 1_000_001)),
    }),
    "A CSV file to query": ("256 MiB", {"a data tool": lambda: CsvTable(Path(huge("a.csv")))}),
    "A Temporal batch's size": ("1,500,000", {"sync": lambda: Batch("t", ["ds"] * 1_000_000)}),
    "A Temporal batch's concurrency": (stated.MAX_BATCH_CONCURRENCY, {
        "sync": lambda: Batch("t", ["ds"], concurrency=stated.MAX_BATCH_CONCURRENCY + 1),
    }),
}  # fmt: skip


def limits(table: Table, folder: Path, rounds: int) -> None:
    """Each case runs once; with one round, through only one interface, a different one each time.

    Its time includes making the input and opening the interface.
    """
    for number, (row, (expected, calls)) in enumerate(CASES.items()):
        if rounds == 1 and row == "A batch's rows":  # a million rows cannot be made small
            continue
        for interface in calls if rounds > 1 else [[*calls][number % len(calls)]]:
            with TemporaryDirectory(dir=folder) as own:
                told, taken, peak = apart(Path(own), _capped, row, interface)
            if str(expected) not in told:
                raise AssertionError(f"{row}, through {interface}, was told: {told:.500}")
            table.add(f"{row}, past its limit (ms)", interface, taken)
            table.add(f"{row}, past its limit (peak MB)", interface, peak)


def _capped(row: str, interface: str) -> Work:
    with Store(DB) as store:
        goal = CreateEventsGoal(dataset_id="ds", event_vocabulary={"a": "A."})
        store.start(goals=[goal], thread_id=THREAD)
    with suppress(FileNotFoundError):  # only Linux enforces the cap
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + CAP, used + CAP))
    return partial(_told, CASES[row][1][interface])


def _told(call: Callable[[], object]) -> str:
    try:
        return " ".join(str(call()).split())  # a terminal wraps lines
    except GoalstateError as error:
        return str(error)
