"""`goalstate export`."""

from typing import Annotated

import typer

from goalstate.cli.options import DEFAULT_DB, Db, Json, print_json, to_read
from goalstate.cli.terminal import progress, say
from goalstate.values import counted


def export(
    out: Annotated[str, typer.Option(metavar="FILE", help="Where to write the bundle.")],
    threads: Annotated[
        list[str] | None,
        typer.Argument(metavar="[THREAD]...", help="With none and no --dataset, the whole store."),
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="ID", help="Every thread with a goal on this dataset.")
    ] = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Make the proofs for this checkpoint, not the last."),
    ] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Write a bundle: a file that can be read and verified without the database."""
    with to_read(db) as store, progress("Exporting") as advance:
        report = store.export(
            out, threads or None, dataset, checkpoint=checkpoint, progress=advance
        )
    if json:
        print_json(report)
        return
    counts = f"{counted(report.commits, 'commit')} in {counted(report.threads, 'thread')}"
    say(f"✓ Wrote {counts} to {out}.", "green")
    if report.checkpoint_size is None:
        say("The store has no checkpoint, so the bundle holds no proofs.")
    elif report.newer_commits:
        newer = f"Newer than the checkpoint: {counted(report.newer_commits, 'commit')}"
        say(f"{newer}. To prove them too, take a new one and export again.", "yellow")
