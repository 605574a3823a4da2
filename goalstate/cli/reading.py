"""Commands that read threads and datasets."""

from typing import Annotated

import typer

from goalstate.audit.chain import require_sound
from goalstate.audit.why import DatasetRecord
from goalstate.cli import options, views
from goalstate.cli.options import DEFAULT_DB, At, Db, Json, print_json, to_read
from goalstate.cli.terminal import console, line
from goalstate.core.lifecycle import TurnStatus


def threads(
    status: Annotated[TurnStatus | None, typer.Option(help="Of the last turn.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 50,
    before: Annotated[str | None, typer.Option(help="Start after this thread.")] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """List threads, newest first."""
    with to_read(db) as store:
        page = store.threads(status=status, limit=limit + 1, before=before)
    if json:
        print_json(page[:limit])
        return
    console().print(views.threads_view(page[:limit]) if page else "No threads.")
    if len(page) > limit:
        console().print(line(f"For more, add: --before {page[limit - 1].thread_id}", "dim"))


def show(thread_id: options.Thread, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Show a thread's turns, goals and results."""
    with to_read(db) as store:
        require_sound(store.log, thread_id)
        thread = store.thread(thread_id)
        if json:
            print_json(thread)
        else:
            console().print(views.thread_view(thread))


def replay(
    thread_id: options.Thread,
    at: Annotated[
        str | None, typer.Option(help="Stop at this entry's number, or at this ISO 8601 time.")
    ] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Show a thread entry by entry, and how it stood at the end."""
    with to_read(db) as store:
        require_sound(store.log, thread_id)
        is_entry = at is not None and at.isdecimal() and len(at) < 13
        thread = store.thread(thread_id, at=int(at or 0) if is_entry else at)
        if json:
            print_json({"entries": thread.history(), "thread": thread})
        else:
            shown = views.timeline(thread.history()), "", views.thread_view(thread)
            console().print(*shown, crop=False)


def dataset(
    dataset_id: options.Dataset, at: At = None, db: Db = DEFAULT_DB, json: Json = False
) -> None:
    """Show a dataset's summary, tags and dataset events."""
    with to_read(db) as store:
        found = store.dataset(dataset_id, at)
        DatasetRecord(store.log, dataset_id).require_known()  # which also checks its chains
    if json:
        print_json(found)
    else:
        console().print(views.dataset_view(found), crop=False)
