"""The options that commands share, and opening the store that they name."""

import json
from typing import Annotated

import typer

from goalstate.store.plain import as_data
from goalstate.store.store import DEFAULT_LOCATION, Store

DEFAULT_DB = DEFAULT_LOCATION
Db = Annotated[
    str, typer.Option("--db", envvar="GOALSTATE_DB", metavar="STORE", help="The store to use.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Thread = Annotated[str, typer.Argument(metavar="THREAD", help="A thread's id.")]
Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's id.")]
At = Annotated[str | None, typer.Option(help="As it stood at this ISO 8601 time, with an offset.")]
Actor = Annotated[str | None, typer.Option(help="Who to record as doing this.")]


def to_read(db: str) -> Store:
    return Store(db, read_only=True)


def to_change(db: str) -> Store:
    """For a command that makes sense only on a store that exists, so that a typo creates none."""
    to_read(db).close()
    return Store(db)


def print_json(report: object) -> None:
    # ASCII only, so no control character in recorded text reaches a terminal as itself.
    print(json.dumps(as_data(report), indent=2))
