"""`goalstate run`, and what `launch` shares with it."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from traceback import extract_tb
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from goalstate.agents.loading import model_agent, resolve_agent
from goalstate.agents.turn import Agent
from goalstate.cli import options, views
from goalstate.cli.goal_code import Imports, look_in_working_folder
from goalstate.cli.options import DEFAULT_DB, Actor, Db, Json, print_json, to_change
from goalstate.cli.terminal import chip, console
from goalstate.errors import GoalsFailedError, GoalstateError, InputError, MissingCodeError
from goalstate.store.running_async import run_any
from goalstate.store.thread import AgentThread
from goalstate.values import printable

INTERRUPTED = 130
AgentName = Annotated[
    str | None, typer.Option("--agent", metavar="MODULE:ATTRIBUTE", help="An agent of your own.")
]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="A model, as provider:model.")
]
Data = Annotated[
    str | None,
    typer.Option("--data", metavar="DIR", help="Files that the model may read. Needs --model."),
]


def run(
    thread_id: options.Thread,
    agent: AgentName = None,
    model: ModelName = None,
    data: Data = None,
    imports: Imports = None,
    actor: Actor = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Have an agent work a thread's open turn. By default, the one in $GOALSTATE_AGENT."""
    if not agent and not model:
        agent = os.environ.get("GOALSTATE_AGENT")
    if (work := chosen_agent(agent, model, data)) is None:
        raise InputError("give --agent or --model, or set GOALSTATE_AGENT")
    with to_change(db) as store:
        work_and_show(store.thread(thread_id), work, actor, json)


def chosen_agent(
    agent: str | None, model: str | None, data: str | None, *, batch: bool = False
) -> Agent | None:
    if agent and model:
        raise InputError("give --agent or --model, not both")
    if data and not model:
        raise InputError("--data needs --model; an agent of your own brings its own tools")
    look_in_working_folder()
    if model:
        return model_agent(model, data, batch=batch)
    try:
        with redirect_stdout(sys.stderr):
            return resolve_agent(agent) if agent else None
    except GoalstateError:
        raise
    except (Exception, SystemExit) as error:  # the module is the user's, and may raise anything
        raise InputError(f"cannot load {agent!r}: {cause_of(error)}") from error


def work_and_show(thread: AgentThread, work: Agent, actor: str | None, json: bool) -> None:
    status, stopped = 0, None
    try:
        # What an agent prints must not end up in the JSON.
        with redirect_stdout(sys.stderr), _live_chips(thread):
            run_any(thread, work, actor)
    except GoalsFailedError:
        status = 1
    except KeyboardInterrupt:
        status, stopped = INTERRUPTED, "interrupted"
    except (Exception, SystemExit) as error:  # sys.exit(0) must not pass for a completed turn
        status = 2 if isinstance(error, InputError | MissingCodeError) else 1
        stopped = cause_of(error)
    if json:
        print_json(thread)
    else:
        console().print(views.thread_view(thread))
    if stopped and status != 2 and thread.status == "open":
        again = f"goalstate run {shlex.quote(thread.thread_id)}"
        stopped += f"\nThe turn is still open; `{again}` with the same options carries it on."
    if stopped:
        print(f"goalstate: {printable(stopped)}", file=sys.stderr)
    raise typer.Exit(status)


def cause_of(error: BaseException) -> str:
    if isinstance(error, GoalstateError):
        return str(error)
    place = extract_tb(error.__traceback__)[-1]
    return f"the agent raised {error!r} at {place.filename}:{place.lineno}"


@contextmanager
def _live_chips(thread: AgentThread) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.live import Live

    def chips() -> Text:
        turn = thread.turn
        left = Text(f"retries left: {turn.retries_left}", "dim")
        return Text("  ").join([chip(turn.status, "turn"), views.goal_chips(turn), left])

    with Live(
        get_renderable=chips, console=Console(stderr=True), transient=True, refresh_per_second=10
    ):
        yield
