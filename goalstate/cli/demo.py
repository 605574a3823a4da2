"""`goalstate demo`."""

import shlex
from contextlib import suppress
from typing import Annotated

import typer
from rich.rule import Rule

from goalstate.cli import views
from goalstate.cli.demo_agent import RuleBasedAgent, simulate_drive
from goalstate.cli.options import Json, print_json
from goalstate.cli.terminal import console, line, text
from goalstate.cli.why import why_view
from goalstate.errors import GoalsFailedError, InputError
from goalstate.goals.composition import Declarable
from goalstate.goals.intervals import CreateEventsGoal
from goalstate.goals.summary import DatasetSummaryAgentGoal
from goalstate.goals.triage import DatasetTriageGoal
from goalstate.store.store import Store
from goalstate.store.thread import AgentThread

_LABELS = {
    "crash": "Deceleration over 2 g.",
    "hard-braking": "Deceleration over 0.5 g.",
    "gps-degraded": "Under 4 satellites for more than 5 s in all.",
}
_NEXT = (
    "threads",
    "replay demo-1",
    "dataset drive-1",
    "why drive-1 crash",
    "show demo-2",
    "verify",
)


def demo(
    db: Annotated[
        str, typer.Option(metavar="STORE", help="The demo's own store.")
    ] = "goalstate-demo.db",
    json: Json = False,
) -> None:
    """Watch a rule-based agent work two simulated drives. Needs no key or network."""
    with Store(db) as store:
        if any(not thread.thread_id.startswith("demo-") for thread in store.threads(limit=1_000)):
            raise InputError(
                f"{db} holds other threads; give the demo a store of its own with --db"
            )
        good = _work(store, 1, [
            DatasetSummaryAgentGoal(dataset_id="drive-1"),
            DatasetTriageGoal(dataset_id="drive-1", label_vocabulary=_LABELS),
            _braking("drive-1"),
        ])  # fmt: skip
        bad = _work(store, 2, [_braking("drive-2")])
        report = store.why("drive-1", "hard-braking")
        if json:
            print_json({"threads": [good, bad], "why": report})
            return
        show = console().print
        show(Rule("A rule-based agent works a simulated drive", align="left"))
        show(views.thread_view(good))
        for attempt in report.rejected:
            show(text(f"\nIts first triage was rejected, and it corrected it:\n{attempt.feedback}"))
        show("", Rule("A drive with no accelerometer: the turn fails, and says so", align="left"))
        show(views.thread_view(bad))
        show("", Rule("goalstate why drive-1 hard-braking", align="left"), why_view(report))
        show("", Rule("Try next", align="left"))
        for command in _NEXT:
            show(line(f"goalstate {command} --db {shlex.quote(store.log.name)}"), soft_wrap=True)


def _braking(dataset_id: str) -> CreateEventsGoal:
    return CreateEventsGoal(
        dataset_id=dataset_id,
        event_vocabulary={"hard_braking": "Deceleration over 0.5 g for 200 ms or more."},
        tag_vocabulary={"severe": "The peak is over 0.7 g."},
        collection_id="braking",
    )


def _work(store: Store, number: int, goals: list[Declarable]) -> AgentThread:
    drive = simulate_drive(seed=number, accelerometer=number == 1)
    name = f"demo-{number}"  # as a key too, so a second run shows the first and adds nothing
    thread = store.start("Go through this drive.", goals, thread_id=name, actor="demo", key=name)
    with suppress(GoalsFailedError):
        thread.run(RuleBasedAgent({f"drive-{number}": drive}))
    return thread
