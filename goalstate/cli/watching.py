"""Follow the log live."""

import json as json_module
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer
from rich.text import Text

from goalstate.cli.options import DEFAULT_DB, Db, to_read
from goalstate.cli.terminal import console, line
from goalstate.errors import BusyError
from goalstate.projections.feed import NOW, START, FeedEntry
from goalstate.projections.narration import describe
from goalstate.store.feed import Feed
from goalstate.store.plain import as_data
from goalstate.times import when


def watch(
    after: Annotated[
        str | None,
        typer.Option(
            metavar="CURSOR",
            help="An entry's cursor, 'start' or 'now'.",
            show_default="now, or start with --no-wait",
        ),
    ] = None,
    thread: Annotated[str | None, typer.Option(help="Show only this thread.")] = None,
    wait: Annotated[bool, typer.Option(help="Keep waiting once it has caught up.")] = True,
    db: Db = DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print a line of JSON an entry.")] = False,
) -> None:
    """Show entries as they are committed, until Ctrl-C."""
    screen = console()
    with to_read(db) as store, suppress(KeyboardInterrupt):
        feed = store.follow((NOW if wait else START) if after is None else after, wait=wait)
        if wait:
            typer.echo(f"Watching after {feed.cursor}. Ctrl-C stops.", err=True)
        for entry in _through_outages(feed) if wait else feed:
            if thread not in (None, entry.thread_id):
                continue
            if json:
                print(json_module.dumps(as_data(entry)), flush=True)
            else:
                screen.print(_row(entry), soft_wrap=True)


def _through_outages(feed: Feed) -> Iterator[FeedEntry]:
    while True:
        try:
            yield from feed
        except BusyError:
            typer.echo(f"The store is out of reach. Trying again after {feed.cursor}.", err=True)
            time.sleep(1)


def _row(entry: FeedEntry) -> Text:
    parts = [
        Text(when(entry.at), "dim"),
        line(f"{entry.thread_id} #{entry.seq}", "bold"),
        Text(entry.type.replace("_", " ")),
        line(entry.actor and f"by {entry.actor}", "dim"),
        line(describe(entry)),
    ]
    return Text("  ").join(filter(None, parts))
