"""`goalstate erase`."""

from typing import Annotated

import typer

from goalstate.cli.options import DEFAULT_DB, Actor, Db, Json, Thread, print_json, to_change
from goalstate.cli.terminal import say


def erase(
    thread_id: Thread,
    reason: Annotated[str, typer.Option(help="Why. This is kept for good, so name nobody.")],
    actor: Actor = None,
    forks: Annotated[
        bool, typer.Option("--forks", help="Also erase its forks, which hold copies.")
    ] = False,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Remove a closed thread's content for good. Its tags and proofs stand."""
    with to_change(db) as store:
        erasures = store.erase(thread_id, reason=reason, actor=actor, forks=forks)
    if json:
        print_json(erasures)
        return
    for erasure in erasures:
        say(f"✓ Thread {erasure.thread_id} is erased.", "green")
    say("Backups and bundles made before now still hold its content.")
