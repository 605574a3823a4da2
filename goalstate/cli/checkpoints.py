"""Commands that make a signing key, and sign the log with it."""

from typing import Annotated

import typer

from goalstate.audit import notes
from goalstate.cli.options import DEFAULT_DB, Actor, Db, Json, print_json, to_change
from goalstate.cli.terminal import say
from goalstate.values import counted


def keygen(
    out: Annotated[str, typer.Option(metavar="NAME", help="Write NAME.key and NAME.pub.")],
    db: Annotated[str | None, typer.Option(hidden=True)] = None,  # as every command takes it
    json: Json = False,
) -> None:
    """Make a key pair for signing checkpoints."""
    private, public = notes.keygen(out)
    if json:
        print_json({"private_key": str(private), "public_key": str(public)})
    else:
        say(f"✓ Wrote {private} and {public}.", "green")
        say(f"Keep {private} from whoever runs the database. Give {public} to auditors.")


def checkpoint(
    key: Annotated[str, typer.Option(metavar="NAME.key", help="The private key.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="Where to write the checkpoint.")],
    actor: Actor = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Sign every commit so far. Exits 1 if the store contradicts its last checkpoint."""
    with to_change(db) as store:
        signed = store.checkpoint(key, out, actor=actor)
    if json:
        print_json(signed)
    else:
        say(f"✓ Signed {counted(signed.size, 'commit')} into {out}.", "green")
        say("Keep a copy where whoever runs the database cannot change it.")
