"""The command that forks a thread."""

from typing import Annotated

import typer

from goalstate.cli import options, views
from goalstate.cli.options import DEFAULT_DB, Actor, Db, Json, print_json, to_change
from goalstate.cli.terminal import console, line


def fork(
    thread_id: options.Thread,
    at: Annotated[
        int | None,
        typer.Option(help="The last entry to keep. By default, where the last turn opened."),
    ] = None,
    fork_id: Annotated[str | None, typer.Option("--id", help="The new thread's id.")] = None,
    actor: Actor = None,
    key: Annotated[str | None, typer.Option(help="Makes a repeat record nothing.")] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Copy a thread up to an entry, to try another agent from there. It changes no dataset."""
    with to_change(db) as store:
        thread = store.fork(thread_id, at, fork_id=fork_id, actor=actor, key=key)
        if json:
            print_json(thread)
        else:
            done = line(f"✓ Forked {thread_id} after entry {(thread.source or {})['at']}.", "green")
            console().print(done, views.thread_view(thread), sep="\n")
