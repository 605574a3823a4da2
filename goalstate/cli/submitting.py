"""`goalstate submit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from goalstate.cli import options, views
from goalstate.cli.goal_code import Imports
from goalstate.cli.options import DEFAULT_DB, Actor, Db, Json, print_json, to_change
from goalstate.cli.terminal import chip, console, text
from goalstate.errors import InputError, NotFoundError
from goalstate.goals.files import decoded, located, parse, read_text
from goalstate.limits import MAX_BYTES, MAX_DOCUMENT_BYTES
from goalstate.store.goal import GoalHandle
from goalstate.store.plain import as_data
from goalstate.store.thread import AgentThread
from goalstate.values import answer_text


def submit(
    thread_id: options.Thread,
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="The answer; - for JSON on standard input.")
    ] = None,
    goal: Annotated[
        str | None,
        typer.Option(metavar="N", help="The goal's name, or its number in the thread from 0."),
    ] = None,
    reply: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Reply to the turn's message instead.")
    ] = None,
    give_up: Annotated[
        str | None, typer.Option(metavar="REASON", help="Fail the goal instead.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Makes a repeat record nothing.")] = None,
    imports: Imports = None,
    actor: Actor = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Answer a goal. Exits 0 if the answer is accepted, and 1 if it is not."""
    if [file, reply, give_up].count(None) != 2:
        raise InputError("give one of FILE, --reply and --give-up")
    answer = None if file is None else _answer(file)
    with to_change(db) as store:
        thread = store.thread(thread_id)
        if reply is not None:
            verdict = thread.turn.reply(reply, actor=actor, key=key)
        elif give_up is not None:
            verdict = _chosen(thread, goal, key).give_up(give_up, actor=actor, key=key)
        else:
            verdict = _chosen(thread, goal, key).submit(answer, actor=actor, key=key)
        turn = thread.turn
        if json:
            print_json(as_data(verdict) | {"turn": turn})
        else:
            console().print(text(verdict.feedback, "green" if verdict else "red"))
            console().print(chip(turn.status, "turn"), views.goal_chips(turn))
    raise typer.Exit(0 if verdict else 1)


def _answer(file: str) -> str:
    """JSON goes in as it came, so that a malformed answer is on record like any other."""
    with located("standard input" if file == "-" else file):
        if file == "-":
            return decoded(sys.stdin.buffer, MAX_BYTES)
        suffix = Path(file).suffix.lower()
        if suffix in (".yaml", ".yml", ".toml"):
            return answer_text(parse(read_text(file, MAX_DOCUMENT_BYTES), suffix))
        return read_text(file, MAX_BYTES)


def _chosen(thread: AgentThread, which: str | None, key: str | None) -> GoalHandle[Any]:
    if which is not None:
        if not which.isdecimal():
            return thread.goal(which)
        numbered = {str(number): goal for number, goal in enumerate(thread.goals)}
        if which not in numbered:
            raise NotFoundError(f"thread {thread.thread_id} has no goal {which}; the first is 0")
        return numbered[which]
    goals = thread.turn.goals
    if not goals:
        raise InputError("this turn has no goals; answer its message with --reply")
    # A repeat must mean the goal that the first call meant, and by then another may be ready.
    ready = [] if key else [goal for goal in goals if goal.state.is_owed and not goal.waiting_for]
    if len(ready or goals) == 1:
        return (ready or goals)[0]
    first = len(thread.goals) - len(goals)
    listed = (f"{first + g.index} ({g.title}, {g.status})" for g in goals)
    raise InputError(f"say which goal with --goal: {', '.join(listed)}")
