"""`goalstate mcp`."""

import asyncio
from typing import Annotated

import typer

from goalstate.cli.goal_code import Imports
from goalstate.cli.options import DEFAULT_DB, Actor, Db, to_change, to_read


def mcp(
    db: Db = DEFAULT_DB,
    actor: Actor = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Offer only the tools that read.")
    ] = False,
    imports: Imports = None,
) -> None:
    """Serve open turns to a coding agent, over MCP on stdio."""
    from goalstate.servers.mcp import mcp_server, serve_stdio

    with to_read(db) if read_only else to_change(db) as store:
        asyncio.run(serve_stdio(mcp_server(store, actor=actor)))
